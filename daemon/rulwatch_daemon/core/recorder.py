"""The judge when there is no bundle. It predicts nothing, and lets no old word pass for current."""

from rulwatch_daemon.core import data_quality, inherited
from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.cycle import Cycle
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import AlertKind
from rulwatch_daemon.store.archive import Archive
from rulwatch_daemon.store.journal import Journal


class Recorder:
    def __init__(self, archive: Archive, journal: Journal, alerts: Alerts) -> None:
        self._archive, self._journal, self._alerts = archive, journal, alerts

    def predict_new(
        self, engine: Engine, cycles: dict[int, Cycle], previous: int | None, *, defer: bool
    ) -> None:
        data_quality.judge_usable(self._alerts, engine)
        self._stand_down(engine)

    def revise(self, engine: Engine, *, defer: bool = False) -> None:
        engine.earliest, engine.newest = self._archive.span(engine.id, engine.life)
        self._stand_down(engine)

    def catch_up(self, engine: Engine) -> None:
        """Nothing is ever put off."""

    def predict_late(self, engine: Engine) -> None:
        """Nothing is ever set aside."""

    def _stand_down(self, engine: Engine) -> None:
        """Withdraw what a bundle last predicted. Its alerts stay open, and say so once."""
        self._journal.withdraw_prediction(engine)
        kinds: list[AlertKind] = ["low_rul", "anomaly"]
        if (open_ := engine.alerts.get("data_quality")) and open_.sensors:
            kinds.append("data_quality")
        inherited.mark_unjudged(self._alerts, engine, kinds)
