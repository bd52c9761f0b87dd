"""The rules of the `scorecard` alert: a failure came with no warning, or too many come early."""

from collections.abc import Sequence
from functools import partial

import structlog

from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.core.scoring import Life
from rulwatch_daemon.core.trials import objections
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.store import Store, scores, trials
from rulwatch_daemon.store.engines import Engines
from rulwatch_daemon.store.trials import Check, Series
from rulwatch_models.low_rul import Severity

MISSED_FAILURE, TOO_OPTIMISTIC = "missed_failure", "too_optimistic"  # the alert's `reason`
OPTIMISM: tuple[Check, ...] = ("lower", "risk")
PESSIMISM: tuple[Check, ...] = ("upper",)
LAPSES_AFTER = 100  # lives that end with no further objection

log = structlog.get_logger()


def standing_objection(
    store: Store, fleet: str, bundle: str, checks: Sequence[Check]
) -> float | None:
    """When one of these checks last objected, unless that has lapsed."""
    misses = (trials.misses(store, Series(fleet, bundle, check)) for check in checks)
    time = max((time for each in misses for time in objections(each)), default=None)
    if time is None or scores.count_ended_since(store, fleet, bundle, time) >= LAPSES_AFTER:
        return None
    return time


class Objector:
    """The alert is raised on the engine that failed, so it goes wherever other alerts go."""

    def __init__(self, store: Store, engines: Engines, alerts: Alerts, bundle: str) -> None:
        self._store, self._engines, self._alerts, self._bundle = store, engines, alerts, bundle

    def tell(
        self, engine: Engine, number: int, life: Life, objecting: list[Series], *, missed: bool
    ) -> str:
        """Raise what a life has brought to light, and return the alert's words, if there is one."""
        sentences = [f"it failed at cycle {life.last} with no low_rul open"] * missed
        # Nobody needs waking for a bundle that has been replaced.
        current = [series for series in objecting if series.bundle == self._bundle]
        for series in (one for one in current if one.check in PESSIMISM):
            event = "engines outlive their intervals more often than chance allows"
            self._store.after_commit(
                partial(log.warning, event, fleet=series.fleet, bundle=series.bundle)
            )
        fleet = next((series.fleet for series in current if series.check in OPTIMISM), None)
        if objects := bool(fleet and not self._bearers(fleet, self._bundle)):
            sentences.append(
                f"engines in {fleet} fail earlier than {self._bundle} predicts, more often than"
                " chance allows. Do not rely on its intervals; see `rulwatch scorecard`"
            )
        if sentences:
            self._raise(engine, number, life.last, "; ".join(sentences), objects=objects)
        return "; ".join(sentences)

    def withdraw(self, engine: Engine, number: int, lost: list[Series], *, missed: bool) -> None:
        """A correction has taken back objections, or that this life was a `missed` failure."""
        alert = engine.alerts.get("scorecard")
        if missed and alert and (alert.reason, alert.life) == (MISSED_FAILURE, number):
            self._alerts.clear(engine, "scorecard", "it is no longer a missed failure")
        for fleet, bundle, check in lost:
            if check in OPTIMISM and not standing_objection(self._store, fleet, bundle, OPTIMISM):
                for bearer in self._bearers(fleet, bundle):
                    detail = "after a correction, the misses are within what chance allows"
                    self._alerts.clear(bearer, "scorecard", detail)

    def _raise(self, engine: Engine, life: int, cycle: int, detail: str, *, objects: bool) -> None:
        reason = TOO_OPTIMISTIC if objects else MISSED_FAILURE
        severity: Severity = "critical" if objects else "warning"
        if earlier := engine.alerts.get("scorecard"):
            if earlier.reason == TOO_OPTIMISTIC and not objects:  # the graver news must stay
                self._alerts.change(engine, earlier, f"{detail}; before, {earlier.detail}"[:900])
                return
            self._alerts.clear(engine, "scorecard", "a newer alert takes its place")
        fields = {"life": life, "cycle": cycle, "reason": reason, "bundle": self._bundle}
        self._alerts.raise_(engine, "scorecard", severity, detail, onset=cycle, **fields)

    def _bearers(self, fleet: str, bundle: str) -> list[Engine]:
        """The engines on which an objection to this fleet's predictions is open."""
        return self._engines.with_open_alert(fleet, "scorecard", TOO_OPTIMISTIC, bundle)
