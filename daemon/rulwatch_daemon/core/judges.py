"""What the core asks of whatever judges stored cycles, and which judge each policy has."""

from typing import Protocol

from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.core.backfill import Backfill
from rulwatch_daemon.core.forecast import Forecaster
from rulwatch_daemon.core.policy import Policy, RulPolicy
from rulwatch_daemon.core.recorder import Recorder
from rulwatch_daemon.cycle import Cycle
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store.archive import Archive
from rulwatch_daemon.store.journal import Journal


class Judge(Protocol):
    """With `defer`, it may put its work off until `catch_up` or `predict_waiting`."""

    def predict_new(
        self, engine: Engine, cycles: dict[int, Cycle], previous: int | None, *, defer: bool
    ) -> None:
        """Judge `cycles`, just stored and in order. `previous` was the newest before them."""

    def revise(self, engine: Engine, *, defer: bool = False) -> None:
        """The policy or the stored life has changed. Also set `earliest` and `newest` from it."""

    def catch_up(self, engine: Engine) -> None:
        """Finish what was put off for this engine."""

    def predict_waiting(self) -> None:
        """Finish all that was put off."""


def judge_for(policy: Policy, archive: Archive, journal: Journal, alerts: Alerts) -> Judge:
    if isinstance(policy, RulPolicy):
        return Backfill(Forecaster(policy, archive, journal, alerts), policy, archive, alerts)
    return Recorder(archive, journal, alerts)
