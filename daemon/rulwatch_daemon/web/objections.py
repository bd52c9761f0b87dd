"""The scorecard's standing objections, which every view that shows a figure must show too."""

from typing import Literal

from pydantic import AwareDatetime

from rulwatch_daemon.core.objecting import OPTIMISM, PESSIMISM, standing_objection
from rulwatch_daemon.messages import Message
from rulwatch_daemon.store import Store, reports
from rulwatch_daemon.web.times import moment

Finding = Literal["too_optimistic", "too_pessimistic"]


class Objection(Message):
    """The scorecard's verdict on one fleet, under the bundle in force."""

    fleet: str
    finding: Finding
    found: AwareDatetime
    """When the sequential test last found it."""


# The test goes through every miss on record, which is too slow for each update of the page.
# So the last answer is kept, under a summary of what it was worked out from.
_last: dict[object, list[Objection]] = {}


def objections_in_force(store: Store, fleet: str = "") -> list[Objection]:
    """Of this fleet or, if it is empty, of all. Within a fleet, the graver comes first."""
    bundle = (store.recall("policy") or {}).get("bundle", "")
    misses = tuple(reports.sum_up_misses(store, bundle))
    key = bundle, misses, reports.sum_up_endings(store)
    if key not in _last:
        _last.clear()
        _last[key] = [
            Objection(fleet=name, finding=finding, found=found)
            for name, *_ in misses
            for finding, found in findings(store, name, bundle).items()
        ]
    return [one for one in _last[key] if fleet in ("", one.fleet)]


def findings(store: Store, fleet: str, bundle: str) -> dict[Finding, AwareDatetime]:
    found: dict[Finding, float | None] = {
        "too_optimistic": standing_objection(store, fleet, bundle, OPTIMISM),
        "too_pessimistic": standing_objection(store, fleet, bundle, PESSIMISM),
    }
    return {name: moment(time) for name, time in found.items() if time is not None}
