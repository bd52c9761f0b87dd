"""The rules of `data_quality`: cycles that cannot be used, and sensors that stay faulty."""

from collections.abc import Mapping, Sequence

from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.core.finding import JudgedCycle
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Alert
from rulwatch_models.features.screening import Refusal

CRITICAL_REJECTIONS = 3  # so many cycles rejected in a row make the alert critical
RECENT = 10  # if half of so many cycles were unusable, it warns
SOUND_CYCLES = 10  # a sensor leaves the alert after so many in a row without a fault


def count_cycle(engine: Engine, *, usable: bool) -> None:
    engine.recent_unusable = (engine.recent_unusable << 1 | (not usable)) % 2**RECENT


def warn_if_many_unusable(alerts: Alerts, engine: Engine, reason: str, detail: str) -> bool:
    """Return whether there are so many."""
    if engine.recent_unusable.bit_count() < RECENT / 2:
        return False
    open_ = engine.alerts.get("data_quality")
    if open_ and open_.severity == "warning" and open_.sensors and not open_.reason:
        # An alert about a sensor, acknowledged long ago, must not hide this one.
        detail = f"{detail}; {_describe(None, open_.sensors)}"
        alerts.change(engine, open_, detail, state="raised", reason=reason, cycle=engine.newest)
    else:
        alerts.raise_(engine, "data_quality", "warning", detail, reason=reason)
    return True


def count_rejection(alerts: Alerts, engine: Engine, reason: str, detail: str) -> bool:
    """Note a cycle that gave no prediction. Return whether the alert is now critical."""
    engine.consecutive_rejections += 1
    if engine.watched and engine.consecutive_rejections < CRITICAL_REJECTIONS:
        count_cycle(engine, usable=False)
        warn_if_many_unusable(alerts, engine, reason, detail)
        return False
    engine.recent_unusable = 0  # so that the next good cycle ends the alert altogether
    alerts.raise_(engine, "data_quality", "critical", detail, reason=reason)
    return True


def judge(alerts: Alerts, policy: Policy, engine: Engine, findings: Sequence[JudgedCycle]) -> None:
    """Bring the alert in line with the cycles of one message. The last is the newest."""
    open_, newest = engine.alerts.get("data_quality"), findings[-1]
    if not (open_ or newest.faulty_sensors):
        return
    if not (open_ and engine.consecutive_rejections >= CRITICAL_REJECTIONS):
        sensors = _sensors_to_name(policy, engine, open_, findings)
        _bring_in_line(alerts, engine, newest.cycle, sensors)


def raise_unjudged(alerts: Alerts, label: str, engine: Engine, cycle: int, why: Refusal) -> None:
    """The newest cycle was stored under another bundle, and this one refuses it."""
    detail = f"{label} cannot judge the newest cycle: {why.detail}"
    fields = {"reason": why.reason, "cycle": cycle, "onset": cycle}
    alerts.raise_(engine, "data_quality", "critical", detail, **fields)


def judge_usable(alerts: Alerts, engine: Engine) -> None:
    """The same after cycles that nothing has judged, so that a faulty sensor stays named."""
    open_ = engine.alerts.get("data_quality")
    if open_ and engine.consecutive_rejections < CRITICAL_REJECTIONS:
        _bring_in_line(alerts, engine, engine.newest, open_.sensors)


def _bring_in_line(
    alerts: Alerts, engine: Engine, cycle: int | None, sensors: Mapping[str, str]
) -> None:
    open_ = engine.alerts.get("data_quality")
    unusable = bool(engine.recent_unusable or engine.behind)
    if open_ and (open_.severity == "critical" or not (sensors or unusable)):
        over = "its sensors are sound" if open_.sensors and not sensors else "cycles are usable"
        alerts.clear(engine, "data_quality", f"{over} again", cycle=cycle)
        open_ = None
    if open_:
        _revise(alerts, engine, open_, open_.reason if unusable else None, sensors, cycle)
    elif sensors:
        detail = _describe(None, sensors)
        alerts.raise_(
            engine, "data_quality", "warning", detail, cycle=cycle, onset=cycle, sensors=sensors
        )


def _sensors_to_name(
    policy: Policy, engine: Engine, open_: Alert | None, findings: Sequence[JudgedCycle]
) -> dict[str, str]:
    """Those that are faulty now, and those in the alert that have not been sound for long."""
    named = open_.sensors if open_ else {}
    sound_for = {sensor: engine.sound_for.get(sensor, 0) for sensor in named}
    for finding in findings:
        for sensor, count in sound_for.items():
            if finding.role != "late" and sensor in finding.faulty_sensors:
                sound_for[sensor] = 0
            elif finding.role == "next":
                sound_for[sensor] = count + 1
    engine.sound_for = {s: count for s, count in sound_for.items() if 0 < count < SOUND_CYCLES}
    lingering = {s: named[s] for s, count in sound_for.items() if count < SOUND_CYCLES}
    return {
        sensor: fault
        for sensor, fault in {**lingering, **findings[-1].faulty_sensors}.items()
        if not (fault == "missing" and sensor in policy.absent_sensors)
    }


def _revise(
    alerts: Alerts,
    engine: Engine,
    alert: Alert,
    reason: str | None,
    sensors: Mapping[str, str],
    cycle: int | None,
) -> None:
    """One more faulty sensor reopens an acknowledged alert. One fewer leaves it acknowledged."""
    if (reason, sensors.keys()) != (alert.reason, alert.sensors.keys()):
        worse = sensors.keys() - alert.sensors.keys()
        standing = {"state": "raised"} if worse else {"by": alert.by, "note": alert.note}
        fields = {"reason": reason, "sensors": sensors, "cycle": cycle}
        alerts.change(engine, alert, _describe(reason, sensors), **fields, **standing)


def _describe(reason: str | None, sensors: Mapping[str, str]) -> str:
    parts = []
    if reason or not sensors:
        parts.append("some of its recent cycles were unusable" + f" ({reason})" * bool(reason))
    if sensors:
        faults = ", ".join(f"{sensor} is {fault}" for sensor, fault in sensors.items())
        parts.append(f"{faults}, so it is judged by the other sensors")
    return "; ".join(parts)
