"""The life cycle of alerts: raised, escalated, acknowledged, cleared. Also that of `low_rul`."""

import json
from collections.abc import Sequence
from typing import Any

from rulwatch_daemon.core.finding import Finding, overhaul_command
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Alert, AlertKind
from rulwatch_daemon.store.journal import Journal
from rulwatch_models.low_rul import CLEAR_CYCLES, LowRul, LowRulRule, Severity

_FROM_PREDICTION = ("cycle", "rul", "lower", "confidence", "bundle", "due")  # into `low_rul`


class Alerts:
    """An engine has at most one open alert of each kind, kept in `Engine.alerts`."""

    def __init__(self, journal: Journal, policy: Policy) -> None:
        self._journal = journal
        self._policy = policy

    def raise_(
        self, engine: Engine, kind: AlertKind, severity: Severity, detail: str, **fields: Any
    ) -> None:
        """Open an alert, or escalate an open one, which reopens it if it was acknowledged."""
        fields = {"cycle": engine.newest, "state": "raised", "severity": severity} | fields
        onset = fields.pop("onset", engine.newest or 0)
        if open_ := engine.alerts.get(kind):
            if (open_.severity, severity) == ("warning", "critical"):
                self.change(engine, open_, detail, **fields)
            return
        id_ = f"{engine}/{engine.life}/{kind}/{onset}"
        opening = {"id": id_, "kind": kind, "life": engine.life}
        self._add_revision(engine, opening | fields | {"detail": detail})

    def clear(self, engine: Engine, kind: AlertKind, detail: str, **fields: Any) -> None:
        if open_ := engine.alerts.get(kind):
            self.change(engine, open_, detail, state="cleared", remedy=None, **fields)

    def clear_all(self, engine: Engine, detail: str, **fields: Any) -> None:
        for kind in list(engine.alerts):
            self.clear(engine, kind, detail, **fields)

    def change(self, engine: Engine, alert: Alert, detail: str, **fields: Any) -> None:
        """Make the next revision of an open alert."""
        fresh = {"detail": detail, "by": None, "note": None}
        self._add_revision(engine, dict(alert) | fresh | fields)

    def reword(self, engine: Engine, alert: Alert, detail: str, **fields: Any) -> None:
        """A revision that leaves it as it stands, with the signature of whoever acknowledged it."""
        self.change(engine, alert, detail, by=alert.by, note=alert.note, **fields)

    def _add_revision(self, engine: Engine, fields: dict[str, Any]) -> None:
        names = {"fleet": engine.fleet, "engine": engine.name, "replay": engine.replayed}
        # Two episodes can begin at one cycle. Subscribers must not take the second for a repeat.
        stamp = {
            "revision": self._journal.last_revision(fields["id"]) + 1,
            "issued": self._journal.issued,
        }
        alert = Alert.model_validate(fields | names | stamp)
        if alert.state == "cleared":
            del engine.alerts[alert.kind]
        else:
            engine.alerts[alert.kind] = alert
        self._journal.alert(engine, alert)

    def judge_low_rul(self, engine: Engine, findings: Sequence[Finding], rule: LowRulRule) -> None:
        """Step the rule through the findings, and record only where that leaves the engine.

        If an array of an engine's past dips below the threshold and recovers, nobody is alerted.
        """
        open_ = engine.alerts.get("low_rul")
        standing = LowRul(open_.severity if open_ else None, engine.calm_cycles)
        onset, cause = 0, None  # the episode's first cycle, and the last finding of its severity
        for finding in findings:
            prediction = finding.prediction
            after = rule.step(standing, prediction.lower)
            if finding.role != "next" and (after.calm_cycles or not after.severity):
                continue  # a late or revised prediction can raise an alert, but not clear one
            if open_ and not after.severity:
                if self._is_unseen_from_old_policy(open_, rule.threshold):
                    continue
                detail = _why_calm(engine, open_, finding)
                self.clear(engine, "low_rul", detail, **_figures(finding, rule.threshold))
                open_ = None
            if not standing.severity:
                onset, cause = prediction.cycle, None
            if after.severity and rule.step(LowRul(), prediction.lower).severity == after.severity:
                cause = finding
            standing = after
        engine.calm_cycles = standing.calm_cycles
        if cause and standing.severity and not (open_ and open_.severity == standing.severity):
            limit = min(rule.critical, rule.threshold)
            limit = limit if standing.severity == "critical" else rule.threshold
            detail = f"the lower bound, {cause.prediction.lower:g} cycles, is below {limit:g}"
            figures = _figures(cause, rule.threshold)
            self.raise_(engine, "low_rul", standing.severity, detail, onset=onset, **figures)

    def _is_unseen_from_old_policy(self, alert: Alert, threshold: float) -> bool:
        """A new bundle or threshold must not make an alert vanish before anyone has seen it."""
        today = (self._policy.label, self._policy.settings.confidence, threshold)
        return (
            alert.state == "raised" and (alert.bundle, alert.confidence, alert.threshold) != today
        )


def _why_calm(engine: Engine, alert: Alert, finding: Finding) -> str:
    """Wear does not go away by itself, so a recovery that ends the alert is pointed out."""
    cycle = finding.recovered_at
    if cycle is None or cycle < (alert.cycle or 0):
        return f"the lower bound stayed well above the threshold {CLEAR_CYCLES} cycles"
    return (
        f"it reads like new since cycle {cycle}, but no overhaul is on record. If there was one, "
        f"run `{overhaul_command(engine, cycle)}`; if not, it may still be about to fail"
    )


def _figures(finding: Finding, threshold: float) -> dict[str, Any]:
    prediction = json.loads(finding.prediction.message)
    figures = {key: prediction[key] for key in _FROM_PREDICTION}
    return figures | {"threshold": threshold, "evidence": finding.sensors_moved()}
