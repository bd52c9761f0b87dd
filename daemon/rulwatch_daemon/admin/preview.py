"""What a new bundle or threshold would do, found by really reloading a copy of the store."""

import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from rulwatch_daemon.core.inherited import is_handed_over
from rulwatch_daemon.core.monitor import Monitor
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.inputs.json_cycles import CycleReader
from rulwatch_daemon.messages import Alert
from rulwatch_daemon.store import FILE_NAME, Store, open_store, read_store, reports


@dataclass(frozen=True)
class Change:
    fleet: str
    engine: str
    lower_before: float | None
    lower_after: float | None
    change: str


@dataclass(frozen=True)
class Preview:
    before: dict[str, Any] | None  # the policies, as `Policy.summary` gives them
    after: dict[str, Any]
    engines: int
    changes: list[Change]


class _Standing(NamedTuple):
    lower: float | None
    low_rul: str | None  # the severity of each open alert
    data_quality: str | None
    anomaly: str | None  # the open alert's JSON


def preview(policy: Policy) -> Preview:
    with TemporaryDirectory(prefix="rulwatch-") as folder:
        with read_store(policy.settings.state) as live:
            live.copy_to(Path(folder, FILE_NAME))
        with open_store(Path(folder)) as store:
            policy.check_intended(store)
            old, before = store.recall("policy"), _standings(store)
            monitor, more = Monitor(store, policy, CycleReader.of(policy)), True
            while more:
                with monitor.transaction(time.time(), 0):
                    more = monitor.judge_stale()
            after = _standings(store)
    changes, new = [], policy.summary()
    for (fleet, name), was in before.items():
        will = after[fleet, name]
        thresholds = (one["fleets"].get(fleet, one)["threshold"] for one in (old, new))
        both = _change(was, will, *thresholds), _anomaly_change(was, will)
        if change := "; ".join(filter(None, both)):
            changes.append(Change(fleet, name, was.lower, will.lower, change))
    return Preview(old, new, len(before), changes)


def _standings(store: Store) -> dict[tuple[str, str], _Standing]:
    rows = reports.alert_severities(store)
    return {(fleet, name): _Standing(*standing) for fleet, name, *standing in rows}


def _change(
    was: _Standing, will: _Standing, old_threshold: float | None, threshold: float | None
) -> str | None:
    if will.data_quality == "critical" != was.data_quality:
        return "data_quality would be raised: the bundle cannot judge this engine"
    if was.low_rul and not will.low_rul:
        return "low_rul would clear, since the cycles stored with no RUL are calm"
    if will.low_rul != was.low_rul:
        verb = "escalated to" if was.low_rul else "raised as"
        return f"low_rul would be {verb} {will.low_rul}"
    if was.low_rul and old_threshold and not threshold:
        return "low_rul would stay open, with no prediction to escalate or clear it"
    if old_threshold and threshold and was.lower is not None and will.lower is not None:
        no_longer_due = was.lower < old_threshold and will.lower >= threshold
        if was.low_rul and no_longer_due:
            return (
                "low_rul would no longer be due, but stays open until it is acknowledged and calm"
            )
    return None


def _anomaly_change(was: _Standing, will: _Standing) -> str | None:
    old, new = (
        Alert.model_validate_json(one) if one else None for one in (was.anomaly, will.anomaly)
    )
    if not new:
        return "anomaly would clear" if old else None
    if not old or (old.id, old.reason) != (new.id, new.reason):
        return f"anomaly would be raised as {new.severity} ({new.reason})"
    if is_handed_over(new) and not is_handed_over(old):
        return "anomaly would no longer be found, but stays open until it is acknowledged"
    return None
