"""The parts of the core, as intake and every command get them."""

from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.core.forecast import Forecaster
from rulwatch_daemon.core.jobs import Jobs
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.core.results import Results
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
        self.archive = Archive(store, policy.manifest.channels.names)
        self.quarantine = Quarantine(store, reader, policy.manifest.channels.names)
        rules = dict(zip(policy.manifest.channels.names, policy.rules, strict=True))
        self.steps = Steps(store, policy.sampling, rules)
        self.journal = Journal(store)
        self.alerts = Alerts(self.journal, policy)
        self.unpredicted, results = Unpredicted(store), Results(policy, self.journal, self.alerts)
        self.jobs = Jobs(policy, self.archive, self.unpredicted, results)
        self.forecaster = Forecaster(
            policy, self.archive, self.journal, self.unpredicted, self.jobs
        )
        self.engines = Engines(store, self.forecaster.catch_up)
