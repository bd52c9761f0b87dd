"""A notifier on a real store. The clock and the sending process are stand-ins."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace

from rulwatch_daemon import health
from rulwatch_daemon.messages import Prediction
from rulwatch_daemon.outputs.notify import backlog, notifier, sender
from rulwatch_daemon.outputs.notify.answers import may_go_on
from rulwatch_daemon.settings import Settings

MAIL, CHAT, HOOK = "mailto://a.invalid", "mmost://b.invalid/x", "json://c.invalid"
HOUR = 3600


class Site:
    """A bench with a notifier. `refuses(url, notification)` says which get `status`."""

    def __init__(self, bench, monkeypatch, status: int = 500) -> None:
        self._refusal = f"it answered HTTP {status}"
        self.bench, self.sent, self.tries, self.problems = bench, [], 0, []
        self.refuses = lambda url, notification: False
        clock = SimpleNamespace(time=lambda: bench.now, monotonic=lambda: bench.now - 1.8e9)
        for module in (backlog, notifier, sender):
            monkeypatch.setattr(module, "time", clock)
        for module in (notifier, sender):
            monkeypatch.setattr(module, "Attempt", self._attempt)
        monkeypatch.setattr(health, "_problems", {})

    def _attempt(self, url, notifications):
        url, answers = url.get_secret_value(), []
        self.tries += bool(notifications)
        for one in notifications:
            answers.append(self._refusal if self.refuses(url, one) else "")
            if not answers[-1]:
                self.sent.append((url, one))
            if not may_go_on(answers[-1]):
                break
        return SimpleNamespace(answers=answers, is_over=True, wait=lambda _: None, cancel=list)

    def settings(self, *tables, **others) -> Settings:
        tables = [{"url": one} if isinstance(one, str) else one for one in tables]
        return Settings(notify=tables, **others)

    def start(self, *tables, **others) -> None:
        """As after a kill: the last notifier is dropped without a word."""
        self.notifier = notifier.Notifier(self.bench.store, self.settings(*tables, **others))
        self.run(1)

    def reload(self, *tables) -> None:
        self.notifier.configure(self.settings(*tables))

    def run(self, seconds: float = 10, step: float = 1) -> None:
        for _ in range(int(seconds / step)):
            self.bench.now += step
            self.notifier.turn(lambda: [*self.problems, *health.problems()])

    @contextmanager
    def alerts(self):
        with self.bench.monitor.transaction(self.bench.now, 0):
            yield self.bench.monitor._context.alerts

    def engine(self, name: str):
        engines, names = self.bench.monitor.engines, name.split("/")
        return engines.find(*names) or engines.create(*names, self.bench.now, 0)

    def raise_(self, *names, kind="low_rul", severity="warning", **fields) -> None:
        with self.alerts() as alerts:
            for name in names:
                alerts.raise_(engine := self.engine(name), kind, severity, "because", **fields)
                if "lower" in fields:
                    self._predict(engine, fields)

    def _predict(self, engine, fields: dict) -> None:
        """Store a prediction with an alert's figures."""
        prediction = Prediction.model_validate(
            {"fleet": engine.fleet, "engine": engine.name, "life": 1, "cycle": 1, "upper": 99}
            | {"time": None, "issued": datetime.now(UTC), "confidence": 0.9, "capped": False}
            | {"flags": [], "bundle": "lite", "models": {}}
            | fields
        )
        update = "UPDATE engines SET prediction = ? WHERE id = ?"
        self.bench.store.execute(update, (prediction.model_dump_json(), engine.id))

    def clear(self, name: str) -> None:
        with self.alerts() as alerts:
            alerts.clear_all(self.engine(name), "it is over")

    def to(self, url: str) -> list:
        return [one for where, one in self.sent if where == url]

    def engines(self, url: str) -> list[str]:
        return [json.loads(one.alert)["engine"] for one in self.to(url)]

    def unsent(self) -> int:
        return self.bench.store.value("SELECT count(*) FROM outbox WHERE output != 'mqtt'")
