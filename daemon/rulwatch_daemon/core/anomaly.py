"""The rules of `anomaly`: an engine is unlike anything the bundle knows, or unlike its own past."""

from typing import Any

from rulwatch_daemon.core import inherited
from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.core.finding import Finding, Observation, overhaul_command
from rulwatch_daemon.core.policy import Policy, WatchPolicy
from rulwatch_daemon.cycle import UnusableError
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.messages import Alert
from rulwatch_models import anomaly as watching
from rulwatch_models.cycles.admission import longest_step
from rulwatch_models.features.screening import Refusal
from rulwatch_models.low_rul import CLEAR_CYCLES
from rulwatch_models.watching.watcher import LEFT_OWN_NORMAL, UNLIKE_FLEET

RECOVERED = "recovered"  # the `reason` of the warning, from a bundle that predicts RUL
# Those from one that only watches, and what each says of the engine.
_WATCHED = {
    LEFT_OWN_NORMAL: "it has left its own normal",
    UNLIKE_FLEET: "it is unlike the engines that the bundle learnt from",
}

# The refusals that are about an engine's readings, and not about the form of a message.
CANNOT_JUDGE = ("implausible_readings", "unknown_condition", "too_many_missing")


def raise_unjudgeable(
    alerts: Alerts, engine: Engine, problem: UnusableError | Refusal, last: int | None
) -> None:
    """An engine that could be judged no longer can. It may be breaking down."""
    engine.anomaly_countdown = CLEAR_CYCLES
    detail = (
        f"it could be judged up to cycle {last} and now cannot, so it may be failing: "
        f"{problem.detail}"
    )
    alerts.raise_(engine, "anomaly", "critical", detail, reason=problem.reason, remedy=None)


def count_cycle(engine: Engine, *, usable: bool) -> None:
    """One good cycle must not clear the alert of an engine at the edge of what can be judged."""
    if engine.anomaly_countdown:
        engine.anomaly_countdown = engine.anomaly_countdown - 1 if usable else CLEAR_CYCLES


def judge(alerts: Alerts, policy: Policy, engine: Engine, newest: Finding) -> None:
    """Under a bundle that predicts RUL: clear what is over, and ask about a recovery, once."""
    if _stays_critical(alerts, engine, newest.cycle):
        return
    open_, cycle = engine.alerts.get("anomaly"), newest.recovered_at
    if cycle is None:
        # Whoever acknowledged it counted on a watch that has now ended, so it reopens.
        if open_ and open_.reason in _WATCHED:
            why = f"{policy.label} now predicts RUL, and does not watch for this"
            inherited.hand_over(alerts, engine, open_, why)
        # Another bundle may merely be unable to see it, so the question waits to be answered.
        elif open_ and _may_clear(policy, open_):
            alerts.clear(engine, "anomaly", "its cycles no longer show a recovery")
        return
    fields: dict[str, Any] = question(engine, cycle) | {"bundle": policy.label, "evidence": ()}
    if not open_:
        alerts.raise_(engine, "anomaly", "warning", onset=cycle, **fields)
    # A late cycle or a new bundle can shift one recovery a little. Only another is asked about.
    elif open_.reason != RECOVERED or abs(cycle - (open_.cycle or 0)) > longest_step(policy.lives):
        alerts.change(engine, open_, state="raised", **fields)
    elif inherited.is_handed_over(open_):
        alerts.reword(engine, open_, **fields)


def follow(alerts: Alerts, policy: WatchPolicy, engine: Engine, newest: Observation) -> None:
    """Under a bundle that only watches: keep the alert open for as long as the engine is anomalous.

    The debounce is in the watcher's state, so the newest cycle says all.
    """
    if _stays_critical(alerts, engine, newest.cycle):
        return
    open_ = engine.alerts.get("anomaly")
    if open_ and (newest.reason is None or _is_later_episode(policy, open_, newest)):
        if not _may_clear(policy, open_):
            inherited.hand_over(alerts, engine, open_, f"{policy.label} sees no anomaly")
            return
        is_ours = open_.bundle == policy.label
        detail = "it reads as normal again" if is_ours else f"{policy.label} sees no anomaly"
        alerts.clear(engine, "anomaly", detail, cycle=newest.cycle)
        open_ = None
    if newest.reason is None:
        return
    if not open_:
        alerts.raise_(engine, "anomaly", "warning", onset=newest.onset, **_seen(policy, newest))
    elif open_.reason != newest.reason:
        alerts.change(engine, open_, state="raised", **_seen(policy, newest))
    elif open_.bundle != policy.label or inherited.is_handed_over(open_):
        alerts.reword(engine, open_, **_seen(policy, newest))


def _stays_critical(alerts: Alerts, engine: Engine, cycle: int) -> bool:
    """Clear a critical alert whose countdown is over."""
    open_ = engine.alerts.get("anomaly")
    if not open_ or open_.severity != "critical":
        return False
    if not engine.anomaly_countdown:
        detail = f"its last {CLEAR_CYCLES} cycles could be judged again"
        alerts.clear(engine, "anomaly", detail, cycle=cycle)
    return bool(engine.anomaly_countdown)


def _may_clear(policy: Policy, alert: Alert) -> bool:
    return alert.bundle == policy.label or alert.state == "acknowledged"


def _is_later_episode(policy: WatchPolicy, alert: Alert, newest: Observation) -> bool:
    """One array can hold the end of an episode and the start of the next, which is news.

    A late cycle can also put off the onset, but by less than it takes to clear.
    """
    to_clear = watching.CLEAR_CYCLES * policy.manifest.pace.step
    return alert.bundle == policy.label and newest.onset > (alert.cycle or 0) + to_clear


def _seen(policy: WatchPolicy, newest: Observation) -> dict[str, Any]:
    assert newest.reason
    moved = ", ".join(sensor for sensor, _ in newest.evidence())
    return {
        "detail": f"since cycle {newest.onset} {_WATCHED[newest.reason]}"
        + f", most in {moved}" * bool(moved),
        "cycle": newest.cycle,
        "reason": newest.reason,
        "evidence": newest.sensors_moved(),
        "bundle": policy.label,
        "remedy": None,
    }


def question(engine: Engine, cycle: int) -> dict[str, Any]:
    """The fields of the alert about an engine that has read like new since this cycle."""
    command = overhaul_command(engine, cycle)
    detail = (
        f"it reads like new since cycle {cycle}, and is predicted afresh from there. Was it "
        f"overhauled? If so, run `{command}`; if not, check its sensors and acknowledge this alert"
    )
    return {"detail": detail, "cycle": cycle, "reason": RECOVERED, "remedy": command}
