"""Random service histories, checked against what the simulated engines really did.

For more of them: TEST_SEEDS=500 pytest tests/daemon/test_never_quiet.py
"""

import os
import random
from dataclasses import dataclass, field

import numpy as np
import pytest

from rulwatch_daemon.core.forecast import LONGEST_WAIT
from rulwatch_daemon.store import quarantine
from rulwatch_daemon.store.packing import unpack_readings
from rulwatch_models.cycles.faults import FAULTS, Cycles
from rulwatch_models.cycles.turbofan import CHANNELS
from tests.daemon.bench import TOLERANCE, as_table, bounds, implausible, life, shifted
from tests.daemon.test_format_1 import FIXTURES

SEEDS = int(os.environ.get("TEST_SEEDS", 8))
STEPS = 40
SENSOR_FAULTS = ("missing-sensor", "stuck-sensor", "spikes", "sensor-step", "sensor-drift")
SENSORS = [CHANNELS.names.index(name) for name in ("T24", "T50", "P30", "Ps30", "BPR")]
PATIENCE = 3  # so many cycles in a row without a prediction must raise an alert


@dataclass
class Machine:
    """What is true of one engine, whatever the daemon believes."""

    name: str
    future: list[dict] = field(default_factory=list)  # the cycles that this life has yet to run
    sent: dict[int, dict] = field(default_factory=dict)  # this life's, as they were meant
    skipped: list[dict] = field(default_factory=list)
    flown: list[int] = field(default_factory=list)  # the numbers sent, in any form, in order
    first: int = 1  # of the life on record
    unreported: int | None = None  # the first cycle of a life that is not on record


class Site:
    """Each public method is something that can happen to an engine."""

    def __init__(self, bench, seed: int) -> None:
        self.bench, self.draw, self.rng = bench, random.Random(seed), np.random.default_rng(seed)
        self.expected = {}
        self.machines = [Machine(f"north/{number}") for number in range(2)]
        for machine in self.machines:
            self._begin_life(machine, 1)
            self.fly(machine, self.draw.randint(20, 110))

    def fly(self, machine, count: int = 0, spoil=lambda cycle: cycle) -> None:
        cycles = self._take(machine, count or self.draw.choice([1, 2, 5, 12, 30]))
        machine.sent |= {cycle["cycle"]: cycle for cycle in cycles}
        machine.flown += [cycle["cycle"] for cycle in cycles]
        self._send(machine, [spoil(cycle) for cycle in cycles])

    def break_down(self, machine) -> None:
        spoil = self.draw.choice([implausible, lambda cycle: cycle | {"sensors": [1.0]}])
        self.fly(machine, self.draw.randint(1, 6), spoil)

    def garble(self, machine) -> None:
        def spoil(cycle):
            number = self.draw.choice(["x", 1000 * self.draw.randint(10, 10**6)])
            return cycle | {"cycle": number} if self.draw.random() < 0.7 else cycle

        self.fly(machine, self.draw.randint(1, 10), spoil)

    def go_unheard(self, machine) -> None:
        machine.skipped += self._take(machine, self.draw.choice([1, 3, 70]))

    def send_late(self, machine) -> None:
        late, machine.skipped = machine.skipped[:4], machine.skipped[4:]
        machine.sent |= {cycle["cycle"]: cycle for cycle in late}
        # After garbled or wild numbers, nothing shows that these are not the engine's latest.
        if late and late[-1]["cycle"] > max(self._stored(machine), default=0):
            machine.flown = []
        self._send(machine, late)
        self.bench.wait(LONGEST_WAIT)  # some may have been set aside

    def send_again(self, machine) -> None:
        stored = self._stored(machine)
        self._send(machine, [c for c in list(machine.sent.values())[-5:] if c["cycle"] in stored])

    def overhaul(self, machine) -> None:
        """In the shop. The daemon is told now, or later."""
        stored = self._stored(machine)
        if machine.unreported or len(stored) < 30:
            return
        # A restarted counter can be told from a backlog only where it meets known numbers.
        can_restart = set(range(1, 21)) <= stored.keys() and not machine.skipped
        restarts = can_restart and self.draw.random() < 0.7
        machine.unreported = 1 if restarts else max(machine.sent) + 1
        self._begin_life(machine, machine.unreported)
        self._take(machine, self.draw.choice([0, 0, 5]))
        if self.draw.random() < 0.3:
            self.report_overhaul(machine)
        self.fly(machine, 10)

    def report_overhaul(self, machine) -> None:
        if machine.unreported:
            self.bench.obey("overhaul", machine.name, at_cycle=machine.unreported)
            machine.first, machine.unreported = machine.unreported, None

    def move(self, machine) -> None:
        old = machine.name
        machine.name = f"{self.draw.choice(['north', 'south'])}/{self.draw.getrandbits(40)}"
        if self.draw.random() < 0.5:  # the gateway is first
            self.fly(machine, self.draw.randint(1, 5))
        self.bench.obey("move", old, to=machine.name, merge=True)

    def retire_by_mistake(self, machine) -> None:
        self.bench.obey("retire", machine.name)
        self.draw.choice([self.fly, self.break_down, self.send_again])(machine)
        self.bench.obey("retire", machine.name, undo=True)

    def correct(self, machine) -> None:
        if numbers := sorted(self._stored(machine))[20:-1]:
            self.bench.obey("amend", machine.name, cycle=self.draw.choice(numbers), void=True)

    def fiddle(self, machine) -> None:
        self.bench.obey(self.draw.choice(["reprocess", "park"]), machine.name)
        for kind, alert in self._open_alerts(machine).items():
            self.bench.obey("ack", machine.name, kind=kind, revision=alert["revision"])

    def restart(self, _) -> None:
        bundles = [{"bundle": "lite"}, {"bundle": str(FIXTURES / "bundles-1/lite")}]
        changes = [{}, {}, {"threshold": self.draw.choice([20, 30, 45])}, *bundles]
        self.bench.restart(**self.draw.choice(changes))
        self.bench.tend(days=self.draw.choice([0, 0, 8]))

    def check(self, machine) -> None:
        said, alerts = self.bench.retained(engine=machine.name), self._open_alerts(machine)
        stored, explained = self._stored(machine), alerts.keys() & {"data_quality", "anomaly"}
        if not machine.unreported:
            assert stored.keys() <= machine.sent.keys()
            for number, readings in stored.items():
                own = as_table([machine.sent[number]]).readings[0]
                assert np.array_equal(readings, own, equal_nan=True), "a cycle of another life"

        # Until a restart is on record, the prediction is of the life before.
        newest = said["cycle"] if said and machine.unreported != 1 else -1
        missed = [number for number in machine.flown if number > newest]
        assert len(missed) < PATIENCE or explained
        if said is None:
            assert not stored
            return
        assert said["outdated"] or len(missed) < PATIENCE
        cycles = [
            {"cycle": number - machine.first + 1, "settings": [*row[:3]], "sensors": [*row[3:]]}
            for number, row in stored.items()
        ]
        # Most steps leave the life as it was, and predicting it again would only take time.
        key = (self.bench.policy.label, machine.first, np.array([*stored.values()]).tobytes())
        if key not in self.expected:
            self.expected[key] = self.bench.offline(cycles, last=True).iloc[-1]
        expected = self.expected[key]
        if np.isnan(expected["rul"]):
            assert said["outdated"]
            assert explained
            return
        assert said["cycle"] == max(stored)
        assert bounds(said) == pytest.approx(bounds(expected), abs=TOLERANCE)
        assert said["flags"] == expected["flags"].split()
        assert said["lower"] >= said["threshold"] or "low_rul" in alerts
        assert "recovered" not in said["flags"] or "anomaly" in alerts
        assert not {"stuck_sensor", "shifted_sensor"} & {*said["flags"]} or "data_quality" in alerts

    def _begin_life(self, machine, first: int) -> None:
        table = as_table(life(self.draw.randrange(8)))
        # No two lives have the same readings, so that a cycle in the wrong one shows.
        noise = self.rng.normal(0, 1e-5, table.readings.shape) * (table.readings.std(axis=0) > 0.01)
        cycles = Cycles(table.cycles, table.readings * (1 + noise))
        if self.draw.random() < 0.4:
            cycles = FAULTS[self.draw.choice(SENSOR_FAULTS)](cycles, SENSORS, self.rng)
        rows = np.where(np.isnan(cycles.readings), None, cycles.readings).tolist()
        whole = [{"cycle": n, "settings": r[:3], "sensors": r[3:]} for n, r in enumerate(rows, 1)]
        machine.future = shifted(whole, first - 1)
        machine.sent, machine.skipped, machine.flown = {}, [], []

    def _take(self, machine, count: int) -> list[dict]:
        taken, machine.future = machine.future[:count], machine.future[count:]
        return taken

    def _send(self, machine, cycles: list[dict]) -> None:
        if cycles:
            self.bench.send(*self.draw.choice([cycles, [cycles]]), engine=machine.name)

    def _stored(self, machine) -> dict[int, np.ndarray]:
        """The readings of the life that the daemon takes for the current one."""
        query = (
            "SELECT cycle, readings FROM cycles JOIN engines ON engines.id = engine"
            " AND engines.life = cycles.life WHERE superseded IS NULL AND fleet = ? AND name = ?"
        )
        rows = self.bench.store.execute(f"{query} ORDER BY cycle", machine.name.split("/"))
        return {number: np.frombuffer(unpack_readings(readings)) for number, readings in rows}

    def _open_alerts(self, machine) -> dict[str, dict]:
        kinds = ("low_rul", "data_quality", "anomaly", "silent")
        alerts = {kind: self.bench.retained(f"alert/{kind}", machine.name) for kind in kinds}
        return {kind: one for kind, one in alerts.items() if one and one["state"] != "cleared"}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_engine_has_a_true_prediction_or_an_alert_that_says_why_not(bench, monkeypatch, seed):
    if seed % 4 == 3:
        monkeypatch.setattr(quarantine, "MAX_HELD", 5)
    site = Site(bench, seed)
    events = [name for name in vars(Site) if not name.startswith("_") and name != "check"]
    for _ in range(STEPS):
        machine, event = site.draw.choice(site.machines), site.draw.choice([*events, "fly", "fly"])
        getattr(site, event)(machine)
        print(machine.name, event, machine.flown[-1:], machine.unreported)  # shown on failure
        site.check(machine)
    for machine in site.machines:
        site.check(machine)
