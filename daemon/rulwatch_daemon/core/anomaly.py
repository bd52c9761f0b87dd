"""The rules of `anomaly`: an engine is unlike anything the bundle knows, or unlike its own past."""

from typing import Any

from rulwatch_daemon.core.alerts import Alerts
from rulwatch_daemon.core.finding import Finding, overhaul_command
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.cycle import UnusableError
from rulwatch_daemon.engine import Engine
from rulwatch_models.cycles.admission import longest_step
from rulwatch_models.low_rul import CLEAR_CYCLES

RECOVERED = "recovered"  # the `reason` of the warning

# The refusals that are about an engine's readings, and not about the form of a message.
CANNOT_JUDGE = ("implausible_readings", "unknown_condition", "too_many_missing")


def raise_unjudgeable(
    alerts: Alerts, engine: Engine, problem: UnusableError, last: int | None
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
    """Clear what is over, and ask about a recovery, once."""
    open_, cycle = engine.alerts.get("anomaly"), newest.recovered_at
    if open_ and open_.severity == "critical":
        if engine.anomaly_countdown:
            return
        detail = f"its last {CLEAR_CYCLES} cycles could be judged again"
        alerts.clear(engine, "anomaly", detail, cycle=newest.prediction.cycle)
        open_ = None
    if cycle is None:
        # Another bundle may merely be unable to see it, so the question waits to be answered.
        if open_ and (open_.bundle == policy.label or open_.state == "acknowledged"):
            alerts.clear(engine, "anomaly", "its cycles no longer show a recovery")
        return
    fields = question(engine, cycle) | {"bundle": policy.label}
    if not open_:
        alerts.raise_(engine, "anomaly", "warning", onset=cycle, **fields)
    # A late cycle or a new bundle can shift one recovery a little. Only another is asked about.
    elif abs(cycle - (open_.cycle or 0)) > longest_step(policy.lives):
        alerts.change(engine, open_, state="raised", **fields)


def question(engine: Engine, cycle: int) -> dict[str, Any]:
    """The fields of the alert about an engine that has read like new since this cycle."""
    command = overhaul_command(engine, cycle)
    detail = (
        f"it reads like new since cycle {cycle}, and is predicted afresh from there. Was it "
        f"overhauled? If so, run `{command}`; if not, check its sensors and acknowledge this alert"
    )
    return {"detail": detail, "cycle": cycle, "reason": RECOVERED, "remedy": command}
