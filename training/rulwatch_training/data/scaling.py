"""Learns the operating conditions, and what each sensor normally reads in them."""

import numpy as np

from rulwatch_models.arrays import Bools, Floats, Ints
from rulwatch_models.bundles.manifest import Scaling

_SMALLEST_CONDITION = 30  # cycles
_WORTH_A_SPLIT = 0.1  # the share of the sensors' variance that a setting must explain
_NEIGHBOURHOOD = 0.04  # of the cap, to each side of a cycle
_FAINTEST_WEAR = 1e-3  # of the strongest indicator's variance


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
    """Which sensors, (sensors,), vary within every condition. The rest cannot show wear."""
    return np.asarray(np.all([np.ptp(sensors[rows], axis=0) > 0 for rows in conditions], axis=0))


def fit_scaling(
    settings: Floats, sensors: Floats, conditions: list[Ints], engines: Ints, cap: int
) -> Scaling:
    """Describe complete cycles, which are sorted by engine and then by age."""
    mean = np.array([sensors[rows].mean(axis=0) for rows in conditions])
    std = np.array([sensors[rows].std(axis=0) for rows in conditions])
    standard = np.empty_like(sensors)
    for condition, rows in enumerate(conditions):
        standard[rows] = (sensors[rows] - mean[condition]) / std[condition]

    follows = np.diff(engines) == 0  # whether a row is of the same engine as the one before
    moves = np.abs(np.diff(standard, axis=0))[follows]
    repeated = (np.diff(sensors, axis=0) == 0) & follows[:, None]
    covariance = np.array([standard[rows].T @ standard[rows] / len(rows) for rows in conditions])
    return Scaling(
        condition_low=np.array([settings[rows].min(axis=0) for rows in conditions]),
        condition_high=np.array([settings[rows].max(axis=0) for rows in conditions]),
        mean=mean,
        std=std,
        low=standard.min(axis=0),
        high=standard.max(axis=0),
        jump=1.5 * np.quantile(moves, 0.999, axis=0),
        stuck_after=np.array([max(5, 1.5 * _longest_run(column)) for column in repeated.T]),
        precision=np.linalg.inv(covariance + 1e-3 * np.eye(sensors.shape[1])),
        wear=_fit_wear(standard, conditions, engines, reach=max(1, round(_NEIGHBOURHOOD * cap))),
    )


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
