import numpy as np
import pytest
from scipy import stats

from rulwatch_models.inference.calibrated import published
from rulwatch_models.inference.distribution import from_quantiles
from rulwatch_training.calibrate.quantiles import LEVELS


def normal(means, deviations, cap=125):
    return from_quantiles(LEVELS, stats.norm.ppf(LEVELS, means, deviations).clip(0, cap), cap)


def test_a_normal_distribution_keeps_its_mean_quantiles_and_probabilities():
    one = normal([[60]], [[10]])
    assert one.bounds(0.9).tolist() == [[60, 43.55, 76.45]]
    assert one.quantile(0.25) == pytest.approx(53.26, abs=0.15)
    assert one.cdf(50) == pytest.approx(0.1587, abs=0.003)


@pytest.mark.parametrize("seed", range(5))
def test_a_quantile_is_under_a_threshold_exactly_when_the_risk_is_over_its_level(seed):
    rng = np.random.default_rng(seed)
    many = normal(rng.uniform(-10, 150, (500, 1)), rng.lognormal(1.5, 1.2, (500, 1)))
    level, threshold = rng.uniform(0.005, 0.995), rng.uniform(1, 124)
    assert (np.diff(many.quantiles, axis=1) >= 0).all()
    np.testing.assert_array_equal(many.quantile(level) < threshold, many.cdf(threshold) > level)


def test_a_very_narrow_interval_holds_a_whole_number():
    assert normal([[3.2]], [[0.05]], cap=7).bounds(0.9).tolist() == [[3, 3, 3]]


@pytest.mark.parametrize("threshold", [10, 30, 77.5])
def test_risk_agrees_with_the_lower_bound(live, readings, threshold):
    made = live(readings)
    np.testing.assert_array_equal(made.risk(threshold) > 0.05, made.lower < threshold)
    assert made.risk(threshold)[0] < 0.05 < 0.95 < made.risk(threshold)[-1]


def test_age_gives_way_only_where_the_sensors_leave_far_less_life(lite):
    manifest = lite.bundle.manifest
    by_age = manifest.age.model_copy(update={"weight": np.ones_like(manifest.age.weight)})
    manifest, young = manifest.model_copy(update={"age": by_age}), np.array([5, 5, 5])
    sensors = normal([[20], [60], [110]], [[20], [40], [20]])
    worn, doubtful, unclear = published(manifest, sensors, young, history=0 * young).bounds(0.9)
    assert worn[0] == pytest.approx(20, abs=2)
    assert doubtful[1] < 30 < 120 < doubtful[0]  # it alerts, and its RUL is still by age
    assert min(unclear) > 100


def test_age_has_no_say_beyond_the_oldest_training_engine(lite):
    manifest = lite.bundle.manifest
    by_age = manifest.age.model_copy(update={"weight": np.ones_like(manifest.age.weight)})
    manifest = manifest.model_copy(update={"age": by_age})
    ages = (manifest.oldest * np.array([1, 1.05, 1.1])).round().astype(int)
    made = published(manifest, normal([[100]] * 3, 5), ages, history=0 * ages)
    by_age, halfway, by_sensors = made.mean
    assert by_age < 70
    assert halfway == pytest.approx((by_age + 100) / 2, abs=2)
    assert by_sensors == pytest.approx(100, abs=0.5)
