import math
from itertools import accumulate

import numpy as np
import pytest

from rulwatch_models import metrics
from rulwatch_models.low_rul import LowRul, LowRulRule


def severities(lowers):
    states = accumulate(lowers, LowRulRule(30, 10).step, initial=LowRul())
    return "".join((state.severity or "-")[0] for state in states)[1:]


@pytest.mark.parametrize(
    ("lowers", "expected"),
    [
        ([31, 30, 29.99, 10, 9.99], "--wwc"),
        ([5, 20, 40], "ccc"),
        ([29, 45, 45, 45, 45, 45, 29], "wwwww-w"),
        ([29, 45, 45, 45, 45, 44.9, 45, 45, 45, 45, 45], "wwwwwwwwww-"),
    ],
)
def test_an_alert_rises_at_once_and_clears_only_after_five_calm_cycles(lowers, expected):
    assert severities(lowers) == expected


def test_metrics_match_hand_computed_values():
    rul, truth = np.array([60.0, 37.0]), np.array([50.0, 50.0])
    assert metrics.rmse(rul, truth) == pytest.approx(math.sqrt((100 + 169) / 2))
    assert metrics.nasa_score(rul, truth) == pytest.approx(2 * (math.e - 1))
    assert metrics.coverage(rul - 10, rul + 10, truth) == 0.5
