"""Learns the operating conditions, and what each sensor normally reads in them."""

from dataclasses import dataclass

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Scaling
from rulwatch_models.features.screening import compress, expand

_SMALLEST_CONDITION = 30  # cycles
_WORTH_A_SPLIT = 0.1  # the share of the sensors' variance that a setting must explain
_FAINTEST_WEAR = 1e-3  # of the strongest indicator's variance
_LONG_TAIL = 3  # knees from the median, which is six deviations of a normal distribution
# How far outside the range seen in training a reading is believed, in such ranges.
_ROOM, _ROOM_FOR_WEAR, _ROOM_FOR_COUNTERS = 0.5, 10.0, 1e6
NEVER = 1e18


@dataclass(frozen=True)
class Recorded:
    """The cycles that have every reading, sorted by engine and then by age."""

    settings: Floats  # (cycles, settings)
    sensors: Floats  # (cycles, sensors)
    engines: Ints  # (cycles,)
    cycles_to_failure: Floats  # (cycles,) infinite if the engine did not fail
    neighbourhood: int  # the rows to each side of a cycle that share its wear
    often_missing: int  # how many sensors the other cycles commonly lack


def find_conditions(settings: Floats, sensors: Floats) -> list[Ints]:
    """Group cycles into operating conditions, and return the rows of each.

    The settings are cut wherever that explains the sensors, as in a regression tree. So distinct
    regimes are found in any number, a smooth setting is cut into steps, and jitter is left alone.
    """
    conditions: list[Ints] = []
    pending = [np.arange(len(settings))]
    while pending:
        rows = pending.pop()
        below = _best_cut(settings[rows], sensors[rows])
        if below is None:
            conditions.append(rows)
        else:
            pending += [rows[~below], rows[below]]
    return conditions


def varying(sensors: Floats, conditions: list[Ints]) -> Bools:
    """Which sensors, (sensors,), vary within the conditions of most cycles, and can show wear."""
    cycles = sum(len(rows) * (np.ptp(sensors[rows], axis=0) > 0) for rows in conditions)
    return np.asarray(2 * cycles > len(sensors))


def fit_knees(sensors: Floats, conditions: list[Ints]) -> tuple[Floats, Floats]:
    """Each sensor's median, and its knee if it has a long tail: both (conditions, sensors)."""
    medians, knees = np.zeros((2, len(conditions), sensors.shape[1]))
    long_tail = np.zeros(sensors.shape[1], bool)
    for condition, rows in enumerate(conditions):
        medians[condition] = np.median(sensors[rows], axis=0)
        for sensor, distances in enumerate(np.abs(sensors[rows] - medians[condition]).T):
            # A counter that is mostly at rest has no typical distance, so its small moves serve.
            if not len(moves := distances[distances > 0]):
                continue
            knees[condition, sensor] = 3 * np.median(distances) or np.quantile(moves, 0.25)
            far = np.quantile(moves, 0.99)
            long_tail[sensor] |= far > _LONG_TAIL * knees[condition, sensor]
    return medians, knees * long_tail


def fit_scaling(recorded: Recorded, conditions: list[Ints], cap: int, *, robust: bool) -> Scaling:
    """Describe the cycles. If not `robust`, sensors are only scaled, as the papers have them."""
    settings, engines = recorded.settings, recorded.engines
    median, knee = fit_knees(recorded.sensors, conditions)
    knee = knee * robust
    mean, std = np.empty_like(median), np.empty_like(median)
    standard = np.empty_like(recorded.sensors)
    for condition, rows in enumerate(conditions):
        sensors = compress(recorded.sensors[rows], median[condition], knee[condition])
        mean[condition] = sensors.mean(axis=0)
        std[condition] = sensors.std(axis=0) * (np.ptp(sensors, axis=0) > 0)
        standard[rows] = sensors - mean[condition]
    std = np.where(std > 0, std, std.max(axis=0))  # for a sensor that is at rest in some condition
    std = np.where(std > 0, std, 1)  # for one that never moved at all
    for condition, rows in enumerate(conditions):
        standard[rows] /= std[condition]

    follows = np.diff(engines) == 0  # whether a row is of the same engine as the one before
    moves = np.abs(np.diff(standard, axis=0))[follows]
    repeated = (np.diff(recorded.sensors, axis=0) == 0) & follows[:, None]
    # A counter stands still for most of the time, and then leaps. Neither is a fault.
    counter = repeated[follows].mean(axis=0) > 0.5
    stuck_after = np.array([max(5, 1.5 * _longest_run(column)) for column in repeated.T])
    covariance = np.array([standard[rows].T @ standard[rows] / len(rows) for rows in conditions])
    low, high = standard.min(axis=0), standard.max(axis=0)
    # Few engines show little of what is possible, and leave more room.
    usual = max(_ROOM, 5 / len(np.unique(engines))) if robust else _ROOM
    wears = np.array([_wears_upwards(side * standard, recorded, cap) for side in (-1, 1)])
    edges = expand(mean + std * np.array([low, high])[:, None], median, knee)

    def beyond_the_range(room: Floats | float) -> Floats:
        """`room` is in ranges of the raw readings, below and above."""
        outwards = np.where(counter, _ROOM_FOR_COUNTERS, room) * [[-1], [1]]
        raw = edges + outwards[:, None] * (edges[1] - edges[0])
        bounds: Floats = (compress(raw, median, knee) - mean) / std
        return bounds

    return Scaling(
        condition_low=np.array([settings[rows].min(axis=0) for rows in conditions]),
        condition_high=np.array([settings[rows].max(axis=0) for rows in conditions]),
        median=median,
        knee=knee,
        mean=mean,
        std=std,
        low=low,
        high=high,
        believed=beyond_the_range(np.where(robust & wears, max(_ROOM_FOR_WEAR, usual), usual)),
        ordinary=beyond_the_range(usual),
        clips=robust,
        jump=np.where(counter, NEVER, 1.5 * np.quantile(moves, 0.999, axis=0)),
        stuck_after=np.where(counter, NEVER, stuck_after),
        spare_sensors=min(len(low) - 1, max(1, len(low) // 4, recorded.often_missing)),
        precision=np.linalg.inv(covariance + 1e-3 * np.eye(len(low))),
        wear=_fit_wear(standard, conditions, engines, reach=recorded.neighbourhood),
    )


def _wears_upwards(standard: Floats, recorded: Recorded, cap: int) -> Bools:
    """The sensors whose highest readings come as engines fail: (sensors,).

    The next engine may wear further than any before it, so these are believed far beyond.
    """
    near_failure = recorded.cycles_to_failure < cap / 2
    extreme = standard >= np.quantile(standard, 0.995, axis=0)
    upwards: Bools = near_failure @ (extreme / extreme.sum(axis=0)) > 1.5 * near_failure.mean()
    return upwards


def _fit_wear(standard: Floats, conditions: list[Ints], engines: Ints, reach: int) -> Floats:
    """Learn, for each condition, to tell from one cycle what its neighbours read on average.

    Neighbours share a cycle's wear but neither its noise nor its condition, so the regression
    keeps only the wear. Its principal components are the indicators. No RUL is needed.
    """
    row = np.arange(len(engines))
    start = np.maximum(row - reach, np.searchsorted(engines, engines))
    stop = np.minimum(row + reach + 1, np.searchsorted(engines, engines, side="right"))
    totals = np.vstack([np.zeros(standard.shape[1]), standard.cumsum(axis=0)])
    around = (totals[stop] - totals[start] - standard) / np.maximum(stop - start - 1, 1)[:, None]

    inputs = np.column_stack([standard, np.ones(len(standard))])
    maps = [np.linalg.lstsq(inputs[rows], around[rows], rcond=1e-4)[0] for rows in conditions]
    wear = np.vstack([inputs[rows] @ map_ for rows, map_ in zip(conditions, maps, strict=True)])
    variance, directions = np.linalg.eigh(wear.T @ wear)
    kept: Floats = np.array(maps) @ directions[:, variance >= _FAINTEST_WEAR * variance.max()]
    return kept


def _best_cut(settings: Floats, sensors: Floats) -> Bools | None:
    """The rows below the best cut through one setting, if any cut is worth making."""
    count = len(settings)
    sensors = sensors[:, np.ptp(sensors, axis=0) > 0]
    if count < 2 * _SMALLEST_CONDITION or not sensors.size:
        return None
    standard = (sensors - sensors.mean(axis=0)) / sensors.std(axis=0)
    left = np.arange(1, count)
    roomy = np.minimum(left, count - left) >= _SMALLEST_CONDITION

    best, below = _WORTH_A_SPLIT, None
    for setting in settings.T:
        order = np.argsort(setting, kind="stable")
        explained = (standard[order].cumsum(axis=0)[:-1] ** 2).mean(axis=1) / (
            left * (count - left)
        )
        explained *= roomy & (np.diff(setting[order]) > 0)
        cut = explained.argmax()
        if explained[cut] > best:
            best, below = explained[cut], setting <= setting[order[cut]]
    return below


def _longest_run(repeated: Bools) -> int:
    breaks = np.flatnonzero(np.concatenate([[True], ~repeated, [True]]))
    return int(np.diff(breaks).max()) - 1
