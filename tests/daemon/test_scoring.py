"""The scorecard's arithmetic, on records that are written by hand."""

from math import exp

import numpy as np
import pytest
from scipy import stats

from rulwatch_daemon.core import trials
from rulwatch_daemon.core.objecting import LAPSES_AFTER, OPTIMISM, standing_objection
from rulwatch_daemon.core.scoring import Life, score
from rulwatch_daemon.store.scores import AlertChange, Ending, Said
from rulwatch_daemon.store.trials import Miss
from rulwatch_daemon.web.scorecard import _wilson
from tests.daemon.bench import life
from tests.daemon.test_scorecard import fail_until_objection


def record(predictions, last, ending, alerts=()):
    """Cycle n came at time n."""
    return Life(predictions, alerts, {n: n for n in range(1, last + 1)}, last, ending)


def said(cycle, lower=10, upper=20, capped=False):
    return Said(cycle, True, "north", "b", lower, upper, capped, 0.9)


@pytest.mark.parametrize(
    ("ran", "capped", "if_failed", "if_not"),
    [
        (9, False, "failed_early", "undecided"),
        (10, False, "held", "undecided"),
        (20, False, "held", "undecided"),
        (21, False, "outlived", "outlived"),
        (9, True, "failed_early", "undecided"),
        (10, True, "held", "held"),
        (500, True, "held", "held"),
    ],
)
def test_an_interval_is_decided_only_by_what_is_known(ran, capped, if_failed, if_not):
    endings = {Ending(999, True): if_failed, Ending(999, False): if_not, None: if_not}
    for ending, outcome in endings.items():
        (one,) = score(record([said(1, capped=capped)], 1 + ran, ending), "north", "b")
        assert (
            getattr(one, outcome) == 1 == one.held + one.failed_early + one.outlived + one.undecided
        )


def test_a_life_that_ended_under_a_bundle_without_rul_is_no_miss():
    failed = Ending(99, True)
    assert [one.fate for one in score(record([], 50, failed), "north", "none")] == ["unscored"]
    found = score(record([said(1)], 50, failed), "north", "none")
    assert [(one.bundle, one.fate) for one in found] == [("b", "continued"), ("none", "unscored")]


def test_an_alert_that_cleared_by_itself_was_false_and_warned_of_nothing():
    changes = [(5, "raised", 5, False), (20, "cleared", 20, True)]
    alerts = [AlertChange(*change, "north", "b", 30) for change in changes]
    (one,) = score(record([said(50)], 50, Ending(99, True), alerts), "north", "b")
    assert (one.fate, one.false_alarm) == ("missed", True)


def misses_of(allowed, missed):
    positions = np.cumsum(allowed) - allowed
    return [Miss(positions[i], allowed[i], i) for i in np.flatnonzero(missed)]


@pytest.mark.parametrize("seed", range(5))
def test_leaping_from_miss_to_miss_gives_what_every_trial_in_turn_does(seed):
    rng = np.random.default_rng(seed)
    allowed = rng.uniform(0.01, 0.05, 3000)
    missed = rng.random(3000) < allowed * np.repeat(rng.choice([1, 6], 30), 100)
    expected, evidence = [], [1] * 3
    for index in range(3000):
        evidence = [
            max(so_far, 1) * factor ** missed[index] * exp((1 - factor) * allowed[index])
            for so_far, factor in zip(evidence, trials.FACTORS, strict=True)
        ]
        if np.mean(evidence) >= trials.LIMIT:
            expected.append(index)
            evidence = [1] * 3
    assert trials.objections(misses_of(allowed, missed)) == expected != []


def test_trials_that_miss_exactly_as_often_as_allowed_seldom_object():
    rng, allowed = np.random.default_rng(0), np.full(500, 0.05)  # about 100 lives
    runs = [trials.objections(misses_of(allowed, rng.random(500) < 0.05)) for _ in range(1000)]
    assert sum(map(bool, runs)) < 50


def test_an_objection_lapses_after_many_more_lives(bench):
    fail_until_objection(bench)
    for number in range(LAPSES_AFTER):
        assert standing_objection(bench.store, "north", bench.policy.label, OPTIMISM)
        bench.send(life()[0] | {"life": number + 1}, engine="north/other")
        bench.obey("overhaul", "north/other")
    assert not standing_objection(bench.store, "north", bench.policy.label, OPTIMISM)


@pytest.mark.parametrize(("held", "lives"), [(0, 3), (9, 10), (40, 40)])
def test_the_interval_of_coverage_is_wilsons(held, lives):
    expected = stats.binomtest(held, lives).proportion_ci(method="wilson")
    assert _wilson(held / lives, lives) == pytest.approx(tuple(expected), abs=1e-4)
