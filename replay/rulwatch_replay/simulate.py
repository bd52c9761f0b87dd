"""Simulated fleets, so that demos, tests and benchmarks need no download.

Wear grows exponentially from 0 when new to 1 at failure. Each sensor moves in step with it, from
a starting point that is the engine's own, under white noise.
"""

from dataclasses import dataclass, replace

import numpy as np

from rulwatch_models.arrays import Floats, Ints
from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.table import Table


@dataclass(frozen=True)
class Sensor:
    """How one channel reads. The spreads are standard deviations between engines."""

    new: float
    failed: float
    new_spread: float = 0.0
    failed_spread: float = 0.0
    noise: float = 0.0
    decimals: int = 2


# Fitted to NASA's train_FD001.txt: one operating condition, and a wearing compressor.
_TURBOFAN = {
    "setting_1": Sensor(0.0, 0.0, noise=0.0022, decimals=4),
    "setting_2": Sensor(0.0, 0.0, noise=0.0003, decimals=4),
    "setting_3": Sensor(100.0, 100.0),
    "T2": Sensor(518.67, 518.67),
    "T24": Sensor(642.384, 643.727, 0.208, 0.006, 0.30),
    "T30": Sensor(1586.98, 1603.03, 2.16, 1.28, 4.0),
    "T50": Sensor(1402.92, 1429.96, 4.19, -0.10, 4.0),
    "P2": Sensor(14.62, 14.62),
    "P15": Sensor(21.61, 21.61),
    "P30": Sensor(553.939, 551.375, -0.439, 0.211, 0.41),
    "Nf": Sensor(2388.056, 2388.23, 0.045, -0.058, 0.030),
    "Nc": Sensor(9056.06, 9099.82, -5.89, 55.6, 4.2),
    "epr": Sensor(1.3, 1.3),
    "Ps30": Sensor(47.3586, 48.1802, 0.133, -0.028, 0.10),
    "phi": Sensor(521.902, 519.716, -0.379, 0.215, 0.30),
    "NRf": Sensor(2388.056, 2388.23, 0.046, -0.059, 0.030),
    "NRc": Sensor(8137.38, 8168.24, -6.58, 50.1, 3.1),
    "BPR": Sensor(8.41833, 8.52566, 0.016, 0.0007, 0.020, decimals=4),
    "farB": Sensor(0.03, 0.03),
    "htBleed": Sensor(392.28, 396.474, 0.575, 0.336, 0.90, decimals=0),
    "Nf_dmd": Sensor(2388.0, 2388.0),
    "PCNfR_dmd": Sensor(100.0, 100.0),
    "W31": Sensor(38.9291, 38.4225, -0.076, 0.0, 0.10),
    "W32": Sensor(23.3573, 23.053, -0.046, -0.004, 0.060, decimals=4),
}

# Invented: a centrifugal pump with a wearing bearing, as it reads at full speed.
_PUMP = {
    "flow": Sensor(120.0, 111.0, -1.0, 0.8, 1.2),
    "pressure": Sensor(6.0, 5.5, -0.05, 0.04, 0.07, decimals=3),
    "vibration": Sensor(2.2, 5.0, 0.15, 0.25, 0.2, decimals=3),
    "bearing_temp": Sensor(58.0, 71.0, 1.2, -1.0, 1.3),
    "current": Sensor(42.0, 45.0, 0.4, 0.3, 0.5),
}
_PUMP_SPEEDS = np.array([2100.0, 2500.0, 2950.0])
_PUMP_SPEED_POWERS = np.array([1.0, 2.0, 1.0, 0.4, 2.2])  # each sensor goes as speed to this power


def turbofans(engines: int, seed: int) -> Table:
    """Engines like those of C-MAPSS's FD001, with lives of about 200 cycles."""
    random = np.random.default_rng(seed)
    lives = 110 + random.lognormal(4.45, 0.5, engines).clip(max=260).astype(np.int64)
    return _fleet(turbofan.CHANNELS, _TURBOFAN, lives, random)


def pumps(engines: int, seed: int) -> Table:
    """Pumps that run at one of three speeds in each cycle, with lives of about 2,000 cycles."""
    random = np.random.default_rng(seed)
    lives = random.lognormal(np.log(2_000), 0.18, engines).astype(np.int64)
    fleet = _fleet(Channels((), tuple(_PUMP)), _PUMP, lives, random)
    speeds = random.choice(_PUMP_SPEEDS, (len(fleet), 1))
    sensors = fleet.readings * (speeds / _PUMP_SPEEDS.max()) ** _PUMP_SPEED_POWERS
    measured_speeds = random.normal(speeds, 3.0).round()
    return replace(
        fleet,
        channels=Channels(("speed",), fleet.channels.sensors),
        readings=np.hstack([measured_speeds, sensors.round(3)]),
    )


def young_fleet(engines: int, seed: int) -> Table:
    """Small pumps after 100 cycles of service. The short-lived have failed, and most still run.

    Lives differ widely, about a median of 250 cycles. A fifth are first seen in mid-life.
    """
    random, service = np.random.default_rng(seed), 100
    lives = 25 + random.lognormal(np.log(225), 1.0, engines).clip(max=2000).astype(np.int64)
    fleet = _fleet(Channels((), tuple(_PUMP)), _PUMP, lives, random)
    joins_late = random.random(engines) < 0.2
    first = joins_late * random.uniform(0.2, 0.6, engines) * np.minimum(lives, service)
    statuses = dict(
        zip(fleet.names, np.where(lives > service, "running", "failed").tolist(), strict=True)
    )
    seen = (first[fleet.engines] < fleet.cycles) & (fleet.cycles <= service)
    return replace(fleet.take(seen), statuses=statuses)


def stop_early(fleet: Table, seed: int, share: float = 1.0) -> tuple[Table, Ints]:
    """Stop a share of the engines before they fail. Also return the true RULs, (engines,)."""
    random = np.random.default_rng(seed)
    lives = np.bincount(fleet.engines)
    stopped = random.permutation(len(lives)) < round(share * len(lives))
    ruls = np.where(stopped, lives * random.uniform(0.03, 0.7, len(lives)), 0).astype(np.int64)
    running = {name: "running" for name, rul in zip(fleet.names, ruls, strict=True) if rul}
    table = fleet.take(fleet.cycles <= (lives - ruls)[fleet.engines])
    return replace(table, statuses=running), ruls


def _fleet(
    channels: Channels, sensors: dict[str, Sensor], lives: Ints, random: np.random.Generator
) -> Table:
    engines = np.repeat(np.arange(len(lives)), lives)
    cycles = np.arange(1, len(engines) + 1) - (lives.cumsum() - lives)[engines]
    # Both have mean 0 and deviation 1. They are bounded, and the second is skewed, as in NASA's.
    build = random.uniform(-(3**0.5), 3**0.5, len(lives))[engines]
    failure = random.triangular(-(2**0.5), -(2**0.5), 8**0.5, len(lives))[engines]
    # The way in which an engine fails largely decides how late and how steeply it does.
    steepness = np.exp(0.14 * failure) * random.lognormal(np.log(4.1), 0.04, len(lives))[engines]
    wear = np.expm1(steepness * cycles / lives[engines]) / np.expm1(steepness)

    def read(sensor: Sensor) -> Floats:
        new = sensor.new + sensor.new_spread * build
        failed = sensor.failed + sensor.failed_spread * failure
        readings: Floats = random.normal(new + (failed - new) * wear, sensor.noise)
        return readings.round(sensor.decimals)

    readings = np.column_stack([read(sensors[name]) for name in channels.names])
    names = tuple(str(number) for number in range(1, len(lives) + 1))
    return Table(channels, names, engines, cycles, readings)
