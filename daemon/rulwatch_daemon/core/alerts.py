"""The life cycle of alerts: raised, escalated, acknowledged, cleared."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Alert, AlertKind, Prediction
from rulwatch_daemon.store.journal import Journal
from rulwatch_models.low_rul import CLEAR_CYCLES, LowRul, Severity

CRITICAL_REJECTIONS = 3  # so many cycles rejected in a row make `data_quality` critical
RECENT = 10  # if half of so many cycles were unusable, `data_quality` warns

# A cycle is the next of its life, or comes after later ones, or is the newest predicted again.
Role = Literal["next", "late", "revised"]


class Finding(NamedTuple):
    """A prediction for the rules to judge."""

    prediction: Prediction
    role: Role
    evidence: Callable[[], Sequence[tuple[str, float]]]  # lazy, since few predictions need it


class Alerts:
    """An engine has at most one open alert of each kind, kept in `Engine.alerts`."""

    def __init__(self, journal: Journal, policy: Policy) -> None:
        self._journal = journal
        self._policy = policy

    def judge(self, engine: Engine, findings: Sequence[Finding]) -> None:
        """Apply the rules to the predictions that came of one message.

        Only what still holds after the last of them is raised. If an array of an engine's past
        dips below the threshold and recovers, nobody is alerted.
        """
        self._judge_low_rul(engine, findings)
        if findings[-1].role != "late":
            self._judge_data_quality(engine, findings[-1].prediction)

    def count_good_cycles(self, engine: Engine, count: int) -> None:
        engine.consecutive_rejections = 0
        engine.recent_unusable = (engine.recent_unusable << min(count, RECENT)) % 2**RECENT

    def count_unusable(self, engine: Engine, detail: str) -> None:
        """Note a cycle that did not update the engine's prediction, and warn if many do not."""
        engine.recent_unusable = (engine.recent_unusable << 1 | 1) % 2**RECENT
        if engine.recent_unusable.bit_count() >= RECENT / 2:
            self.raise_(engine, "data_quality", "warning", detail)

    def count_rejection(self, engine: Engine, detail: str) -> bool:
        """Note a cycle that gave no prediction. Return whether `data_quality` is now critical."""
        engine.consecutive_rejections += 1
        if engine.watched and engine.consecutive_rejections < CRITICAL_REJECTIONS:
            self.count_unusable(engine, detail)
            return False
        engine.recent_unusable = 0  # so that the next good cycle ends the alert altogether
        self.raise_(engine, "data_quality", "critical", detail)
        return True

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
            self.change(engine, open_, detail, state="cleared", **fields)

    def clear_all(self, engine: Engine, detail: str, **fields: Any) -> None:
        for kind in list(engine.alerts):
            self.clear(engine, kind, detail, **fields)

    def change(self, engine: Engine, alert: Alert, detail: str, **fields: Any) -> None:
        """Make the next revision of an open alert."""
        fresh = {"detail": detail, "by": None, "note": None}
        self._add_revision(engine, dict(alert) | fresh | fields)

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

    def _judge_low_rul(self, engine: Engine, findings: Sequence[Finding]) -> None:
        """Step the rule through the findings, and record only where that leaves the engine."""
        rule = self._policy.rule(engine.fleet)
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
                detail = f"the lower bound stayed well above the threshold {CLEAR_CYCLES} cycles"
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

    def _judge_data_quality(self, engine: Engine, newest: Prediction) -> None:
        open_ = engine.alerts.get("data_quality")
        stuck = "stuck_sensor" in newest.flags
        sound = not (stuck or engine.recent_unusable)
        rejecting = engine.consecutive_rejections >= CRITICAL_REJECTIONS
        if open_ and not rejecting and (open_.severity == "critical" or sound):
            self.clear(engine, "data_quality", "cycles are usable again", cycle=newest.cycle)
        if stuck:
            detail = "a sensor keeps repeating one reading, so predictions may be off"
            self.raise_(
                engine, "data_quality", "warning", detail, cycle=newest.cycle, onset=newest.cycle
            )


def _figures(finding: Finding, threshold: float) -> dict[str, Any]:
    prediction, _, evidence = finding
    return prediction.model_dump(include={"cycle", "rul", "lower", "confidence", "bundle"}) | {
        "threshold": threshold,
        "evidence": [{"sensor": sensor, "drift": drift} for sensor, drift in evidence()],
    }
