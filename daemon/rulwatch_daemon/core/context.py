"""The parts of the core, as intake and every command get them."""

from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.core.judges import judge_for
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.core.scorekeeper import Scorekeeper
from rulwatch_daemon.cycle import Reader
from rulwatch_daemon.store import Store
from rulwatch_daemon.store.archive import Archive
from rulwatch_daemon.store.engines import Engines
from rulwatch_daemon.store.journal import Journal
from rulwatch_daemon.store.quarantine import Quarantine
from rulwatch_daemon.store.steps import Steps
from rulwatch_daemon.store.unpredicted import Unpredicted


class Context:
    def __init__(self, store: Store, policy: Policy, reader: Reader) -> None:
        self.store, self.policy, self.reader = store, policy, reader
        self.archive = Archive(store, policy.channels)
        self.quarantine = Quarantine(store, reader, policy.channels)
        self.steps = Steps(store, policy.sampling, policy.channels)
        self.journal = Journal(store)
        self.alerts = Alerts(self.journal, policy)
        self.unpredicted = Unpredicted(store)
        self.forecaster, self.jobs = judge_for(
            policy, self.archive, self.journal, self.alerts, self.unpredicted
        )
        self.engines = Engines(store, self.forecaster.catch_up)
        self.scorekeeper = Scorekeeper(store, self.journal, self.engines, self.alerts, policy.label)
