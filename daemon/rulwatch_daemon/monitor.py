"""The daemon without its broker: messages and the time go in, and one transaction comes out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b

from rulwatch_daemon import metrics
from rulwatch_daemon.alerts import Alerts
from rulwatch_daemon.archive import Archive
from rulwatch_daemon.commands import Commands
from rulwatch_daemon.engines import REPLAYED, WATCHED, Engine, Engines
from rulwatch_daemon.forecast import Forecaster
from rulwatch_daemon.intake import Intake, Sorted
from rulwatch_daemon.journal import Journal
from rulwatch_daemon.link import Delivery
from rulwatch_daemon.messages import Rejection
from rulwatch_daemon.parsing import Cycle, CycleReader
from rulwatch_daemon.policy import Policy
from rulwatch_daemon.quarantine import Quarantine
from rulwatch_daemon.store import Store
from rulwatch_daemon.topics import NAME_RULE, Route, is_name

DAY = 86_400
CHORE_SIZE = 250  # engines handled by one round of chores, so that live cycles never wait long


def _never() -> bool:
    return False


class Monitor:
    """All its memory is a cache of the store. After a failed transaction, make a new one."""

    def __init__(self, store: Store, policy: Policy) -> None:
        channels = policy.manifest.channels
        self.store, self.policy, self.topics = store, policy, policy.settings.topics
        self.engines = Engines(store)
        self._reader = CycleReader(channels, policy.settings.columns)
        self._journal = Journal(store, self.topics)
        self._alerts = Alerts(self._journal, policy)
        self._quarantine = Quarantine(store, self._reader)
        archive = Archive(store, channels.names)
        self._forecaster = Forecaster(store, policy, archive, self._journal, self._alerts)
        self._intake = Intake(
            store, policy, archive, self._quarantine, self._journal, self._alerts, self._forecaster
        )
        self._commands = Commands(self.engines, self._reader, self._intake)
        self._policy_is_stored = store.recall("policy") == policy.summary()

    @contextmanager
    def transaction(self, now: float, watch: float) -> Iterator[None]:
        """`now` is Unix time. `watch` is the seconds that the daemon has ever spent online."""
        with self.store.transaction():
            self._journal.set_time(now, watch)
            if not self._policy_is_stored:
                self.store.remember("policy", self.policy.summary())
                self.store.execute(f"UPDATE engines SET stale = 1, drift = NULL WHERE {WATCHED}")
                self._policy_is_stored = True
            yield
            self._forecaster.settle()
            self.engines.save()

    def take(self, messages: Sequence[Delivery], enough: Callable[[], bool] = _never) -> int:
        """Handle a batch, with the results of taking its messages one at a time.

        Return how many were taken: all, unless `enough` says that it is time to commit.
        """
        routes = [self.topics.route(message.topic) for message in messages]
        cycles = [
            self._reader.read(message.payload) if route and route.kind == "cycle" else []
            for message, route in zip(messages, routes, strict=True)
        ]
        # Screening needs no history, so the whole batch takes one call.
        self._intake.screen([cycle for array in cycles for cycle in array])
        for taken, (message, route, array) in enumerate(zip(messages, routes, cycles, strict=True)):
            if taken and enough():
                return taken
            if self._is_new(message):
                self._dispatch(message, route, array)
        return len(messages)

    def load(self, fleet: str, name: str, sources: Sequence[object]) -> Sorted:
        """Take an engine's past, as if it had come in one array."""
        cycles = [self._reader.read_own(source) for source in sources]
        self._intake.screen(cycles)
        engine = self.engines.find(fleet, name) or self._create(fleet, name)
        return self._intake.take(engine, cycles)

    def tend(self, enough: Callable[[], bool] = _never) -> bool:
        """Do a share of the work that time or a new policy brings. Return whether more is left."""
        self.store.remember("watch", self._journal.watch)
        # A list, so that each chore gets its turn even if the one before has more to do.
        return any([self.judge_stale(enough), self._notice_silence(), self._expire_replays()])

    def judge_stale(self, enough: Callable[[], bool] = _never) -> bool:
        """Judge some of the engines that today's policy has not. Return whether more are left."""
        engines = self.engines.where("stale", limit=CHORE_SIZE)
        for engine in engines:
            self.store.execute("UPDATE engines SET stale = 0 WHERE id = ?", (engine.id,))
            self._forecaster.revise(engine)
            if enough():
                return True
        return len(engines) == CHORE_SIZE

    def _is_new(self, message: Delivery) -> bool:
        """Note a message, and say whether it is more than the redelivery of a committed one.

        A crash can come between commit and acknowledgement. Stored cycles would then be known as
        repeats, but the rejected ones between them would count again, and seem to be in a row.
        """
        if not message.qos:
            return True
        digest = blake2b(message.topic.encode() + b"\0" + message.payload, digest_size=16).digest()
        query = "SELECT digest FROM packets WHERE id = ?"
        if message.dup and self.store.value(query, message.mid) == digest:
            self.store.after_commit(metrics.REPEATS.inc)
            return False
        self.store.execute("REPLACE INTO packets VALUES (?, ?)", (message.mid, digest))
        return True

    def _dispatch(self, message: Delivery, route: Route | None, cycles: list[Cycle]) -> None:
        if route is None or not (is_name(route.fleet) and is_name(route.engine)):
            rule = f"each name is {NAME_RULE}" if route else "this daemon does not take it"
            self._turn_away(None, "bad_topic", f"{message.topic[:300]!r}: {rule}")
        elif route.kind == "cycle":
            if engine := self.engines.find(route.fleet, route.engine) or self._admit(route):
                self._intake.take(engine, cycles)
        elif message.payload:  # an empty one only removes a retained command
            response = self._commands.obey(route.fleet, route.engine, message.payload)
            topic = self.topics.of_engine(route.fleet, route.engine, "response")
            self._journal.notice(topic, response.model_dump_json())

    def _admit(self, route: Route) -> Engine | None:
        limit = self.policy.settings.max_engines
        if self.engines.census().watched < limit:
            return self._create(route.fleet, route.engine)
        detail = f"the daemon watches {limit} engines already; retire some, or raise max_engines"
        self._turn_away(route, "too_many_engines", detail)
        return None

    def _create(self, fleet: str, name: str) -> Engine:
        return self.engines.create(fleet, name, self._journal.now, self._journal.watch)

    def _turn_away(self, route: Route | None, reason: str, detail: str) -> None:
        topic = (
            self.topics.of_engine(route.fleet, route.engine, "rejected")
            if route
            else self.topics.of_daemon("rejected")
        )
        self._journal.rejection(topic, Rejection(reason=reason, detail=detail))

    def _notice_silence(self) -> bool:
        days = self.policy.settings.silent_days
        deadline = self._journal.watch - days * DAY
        engines = self.engines.where(
            f"status = 'running' AND heard_watch < ? AND NOT {REPLAYED} AND NOT EXISTS (SELECT 1"
            " FROM alerts WHERE engine = engines.id AND kind = 'silent' AND state != 'cleared')",
            deadline,
            limit=CHORE_SIZE,
        )
        for engine in engines:
            self._alerts.raise_(engine, "silent", "warning", f"no report for {days:g} days")
        return len(engines) == CHORE_SIZE

    def _expire_replays(self) -> bool:
        deadline = self._journal.now - self.policy.settings.replay_days * DAY
        engines = self.engines.where(f"{REPLAYED} AND heard < ?", deadline, limit=CHORE_SIZE)
        for engine in engines:
            self._forecaster.settle_for(engine)
            self._journal.withdraw_all(engine)
            self.store.execute(
                "DELETE FROM commands WHERE fleet = ? AND name = ?", (engine.fleet, engine.name)
            )
            self.engines.delete(engine)
            self._quarantine.recount()
        return len(engines) == CHORE_SIZE
