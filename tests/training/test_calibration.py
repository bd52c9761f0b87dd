import numpy as np
import pytest
from rulwatch_training.calibrate.intervals import calibrate, engines_needed

from rulwatch_models.inference.monte_carlo import Estimate
from rulwatch_training.data.samples import Samples
from rulwatch_training.data.scaling import find_conditions, fit_scaling, varying


def factors(errors, engine, history=None):
    """The factors at 90% in one band, (histories, tails), for errors of unit scale."""
    ones = np.ones(len(errors))
    history = 0 * engine if history is None else history
    samples = Samples(ones, ones, 70 + errors, engine, history, engine, ones)
    calibration = calibrate({"model": Estimate(70 * ones, 0 * ones, ones)}, samples, cap=125)
    return calibration.factors["model"][calibration.confidences.index(0.9), :, :, 3]


@pytest.mark.parametrize(("confidence", "needed"), [(0.5, 1), (0.9, 9), (0.95, 19), (0.99, 99)])
def test_the_engines_needed_grow_with_the_confidence(confidence, needed):
    assert engines_needed(confidence) == needed


@pytest.mark.parametrize("engines", [9, 15, 40])
def test_new_engines_are_covered_though_an_engines_cycles_err_together(engines):
    rng, engine = np.random.default_rng(0), np.repeat(np.arange(engines), 5)
    covered = []
    for _ in range(60):
        errors = rng.exponential(size=engines)[engine] - 1 + 0.3 * rng.normal(size=len(engine))
        below, above = factors(errors, engine)[0]
        new = rng.exponential(size=2000) - 1 + 0.3 * rng.normal(size=2000)
        covered.append(np.mean((-below <= new) & (new <= above)))
    assert 0.885 < np.mean(covered) < 0.97


def test_a_long_lived_engine_counts_as_one():
    engine = np.r_[np.arange(60), np.full(5000, 60)]
    assert factors(np.r_[np.linspace(-1, 1, 60), np.full(5000, 9)], engine)[0, 1] <= 1


def test_each_kind_of_history_has_its_own_factors():
    engine, history = np.tile(np.arange(50), 2), np.repeat([0, 1], 50)
    whole, late, *_ = factors(np.linspace(-1, 1, 50)[engine] * (1 + 4 * history), engine, history)
    np.testing.assert_allclose(late, 5 * whole, rtol=0.01)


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
    scaling = fit_scaling(regime[:, None] * 1.0, sensors, conditions, engines, cap=125)
    standard = np.column_stack(
        [(sensors - scaling.mean[regime]) / scaling.std[regime], 1 + 0 * wear]
    )
    strongest = np.einsum("ns,ns->n", standard, scaling.wear[regime, :, -1])
    assert abs(np.corrcoef(strongest, wear)[0, 1]) > 0.99
