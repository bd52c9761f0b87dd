"""What the core asks of whatever judges stored cycles, and which judge each policy has."""

from typing import Protocol

from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.core.forecast import Forecaster
from rulwatch_daemon.core.jobs import Jobs, NoJobs
from rulwatch_daemon.core.policy import Policy, RulPolicy, WatchPolicy
from rulwatch_daemon.core.recorder import Recorder
from rulwatch_daemon.core.results import Results
from rulwatch_daemon.core.watch import Watch
from rulwatch_daemon.cycle import Cycle
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store.archive import Archive
from rulwatch_daemon.store.journal import Journal
from rulwatch_daemon.store.unpredicted import Unpredicted


class Judge(Protocol):
    """With `defer`, it may leave its work to the jobs, or until `catch_up`."""

    def predict_new(
        self, engine: Engine, cycles: dict[int, Cycle], previous: int | None, *, defer: bool
    ) -> None:
        """Judge `cycles`, just stored and in order. `previous` was the newest before them."""

    def revise(self, engine: Engine, *, defer: bool = False) -> None:
        """The policy or the stored life has changed. Also set `earliest` and `newest` from it."""

    def catch_up(self, engine: Engine) -> None:
        """Finish what was put off for this engine."""

    def predict_late(self, engine: Engine) -> None:
        """Take in the late cycles that are set aside."""


def judge_for(
    policy: Policy, archive: Archive, journal: Journal, alerts: Alerts, stored: Unpredicted
) -> tuple[Judge, Jobs | NoJobs]:
    if isinstance(policy, RulPolicy):
        conclude = Results(policy, journal, alerts, stored).conclude
    elif isinstance(policy, WatchPolicy):
        conclude = Watch(policy, journal, alerts).conclude
    else:
        return Recorder(archive, journal, alerts), NoJobs()
    jobs = Jobs(policy, archive, stored, conclude)
    return Forecaster(policy, archive, journal, stored, jobs), jobs
