import numpy as np
import pytest
from scipy import stats

from rulwatch_training.calibrate import quantiles
from rulwatch_training.calibrate.age import age_weights, fit_weibull
from rulwatch_training.calibrate.censoring import kaplan_meier, truth_weights
from rulwatch_training.data.runs import Run
from rulwatch_training.data.scaling import Recorded, find_conditions, fit_scaling, varying


def bounds(errors, engine, history=None, exact=None):
    """The 5% and 95% quantiles of the next engine's errors: (histories, 2)."""
    everyone = np.ones(len(errors), bool)
    exact = everyone if exact is None else exact
    history = 0 * engine if history is None else history
    scores = quantiles.Scores(errors, exact, 1.0 * everyone, engine, history)
    return quantiles.by_history(scores)[:, np.searchsorted(quantiles.LEVELS, [0.05, 0.95])]


@pytest.mark.parametrize("engines", [3, 5, 9, 15, 40])
@pytest.mark.parametrize("law", [stats.norm(), stats.expon()], ids=["normal", "skewed"])
def test_new_engines_are_covered_though_an_engines_cycles_err_together(engines, law):
    rng, engine = np.random.default_rng(0), np.repeat(np.arange(engines), 5)
    covered = []
    for _ in range(100):
        below, above = bounds(law.rvs(engines, random_state=rng)[engine], engine)[0]
        covered.append(law.cdf(above) - law.cdf(below))
    assert 0.86 < np.mean(covered) < 0.97


def test_survivors_keep_the_upper_bound_from_being_too_low():
    rng = np.random.default_rng(0)
    errors, seen_until = rng.normal(size=4000), rng.normal(1, 1, 4000)
    found = bounds(np.minimum(errors, seen_until), np.arange(4000), exact=errors < seen_until)
    np.testing.assert_allclose(found[0], [-1.645, 1.645], atol=0.12)


def test_a_long_lived_engine_does_not_decide():
    engine = np.r_[np.arange(100), np.full(5000, 100)]
    assert bounds(np.r_[np.linspace(-1, 1, 100), np.full(5000, 9)], engine)[0, 1] <= 1


def test_each_kind_of_history_has_its_own_factors():
    engine, history = np.tile(np.arange(50), 2), np.repeat([0, 1], 50)
    whole, late, *_ = bounds(np.linspace(-1, 1, 50)[engine] * (1 + 4 * history), engine, history)
    np.testing.assert_allclose(late, 5 * whole, rtol=0.01)


def test_a_history_seen_only_once_near_a_failure_takes_the_factors_of_all():
    errors = np.r_[np.linspace(-1, 1, 100), -3, -3, -3, 0.5]
    engine, history = np.r_[np.arange(100), 0, 1, 2, 2], np.repeat([0, 1], [100, 4])
    _, rare, never_seen, _ = bounds(errors, engine, history, exact=errors > -3)
    np.testing.assert_array_equal(rare, never_seen)
    np.testing.assert_allclose(rare, [-0.9, 0.9], atol=0.03)


def test_nine_failures_put_the_5_percent_quantile_where_students_t_does():
    errors = stats.norm.ppf((np.arange(9000) + 0.5) / 9000)
    found = bounds(errors, np.arange(9000) % 9)[0]
    np.testing.assert_allclose(found, np.array([-1.860, 1.860]) * (1 + 1 / 9) ** 0.5, atol=0.005)


def test_kaplan_meier_matches_a_hand_computed_case():
    values, exact = np.array([1.0, 2, 3, 3, 5]), np.array([True, False, True, False, True])
    times, beyond = kaplan_meier(values, exact, np.ones(5))
    assert times.tolist() == [1, 2, 3, 5]
    np.testing.assert_allclose(beyond, [4 / 5, 4 / 5, 4 / 5 * 2 / 3, 0])


def test_weighted_known_truths_stand_for_all():
    rng = np.random.default_rng(0)
    rul, watched = rng.uniform(0, 200, 20_000), rng.exponential(100, 20_000)
    seen = np.minimum(rul, watched)
    weights = truth_weights(seen, rul < watched, 125, np.ones(len(rul)))
    estimate = np.average(np.minimum(seen, 125), weights=weights)
    assert estimate == pytest.approx(np.minimum(rul, 125).mean(), rel=0.01)


def test_the_age_model_finds_the_lives_of_a_fleet_seen_only_in_part():
    rng = np.random.default_rng(0)
    lives, first = 300 * rng.weibull(3, 4000), rng.integers(1, 250, 4000)
    runs = [
        Run("", np.array([start]), np.zeros((1, 1)), min(life // 1, start + 80), life < start + 80)
        for life, start in zip(lives, first, strict=True)
        if life > start
    ]
    np.testing.assert_allclose(fit_weibull(runs), [3, 300], rtol=0.08)


def test_age_gets_the_bands_in_which_it_knows_better():
    rng = np.random.default_rng(0)
    truth, band = rng.uniform(0, 100, 2000), np.repeat([0, 1], 1000)
    sensors, age = (truth + rng.normal(0, 1 + 20 * (band == worse)) for worse in (1, 0))
    shares = age_weights(sensors, age, truth, np.ones(2000), np.eye(2)[band], failures=500)
    np.testing.assert_allclose(shares, [0, 1], atol=0.03)


@pytest.mark.parametrize("count", [1, 2, 6, 11])
def test_operating_conditions_are_found_in_any_number(count):
    rng = np.random.default_rng(count)
    regime = rng.integers(count, size=3000)
    settings = np.column_stack([regime % 4, regime // 4]) + rng.normal(0, 0.002, (3000, 2)).round(3)
    sensors = 30 * rng.normal(size=(count, 3))[regime] + rng.normal(size=(3000, 3)) * [1, 1, 0]
    conditions = find_conditions(settings, sensors)
    assert sorted(np.unique(regime[rows]).tolist() for rows in conditions) == [
        [n] for n in range(count)
    ]
    assert varying(sensors, conditions).tolist() == [True, True, False]


def test_a_wear_indicator_means_the_same_in_conditions_where_sensors_move_opposite_ways():
    rng = np.random.default_rng(0)
    engines, wear = np.repeat(np.arange(20), 200), np.tile(np.linspace(-1, 1, 200), 20)
    regime = rng.integers(2, size=len(wear))
    response = np.array([[1, 1], [1, -1]])[regime]
    sensors = wear[:, None] * response + rng.normal(0, 0.1, response.shape)
    conditions = [np.flatnonzero(regime == n) for n in range(2)]
    recorded = Recorded(regime[:, None] * 1.0, sensors, engines, 100 * (1 - wear), 5, 0)
    scaling = fit_scaling(recorded, conditions, cap=125, robust=True)
    standard = np.column_stack(
        [(sensors - scaling.mean[regime]) / scaling.std[regime], 1 + 0 * wear]
    )
    strongest = np.einsum("ns,ns->n", standard, scaling.wear[regime, :, -1])
    assert abs(np.corrcoef(strongest, wear)[0, 1]) > 0.99


def test_a_survivor_outlasts_a_failure_in_its_last_cycle():
    weights = truth_weights(np.array([1.0, 1, 2]), np.array([True, False, True]), 10, np.ones(3))
    assert weights.tolist() == [1, 0, 2]
