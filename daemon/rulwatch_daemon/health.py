"""Why the daemon cannot be relied on now.

Every part reports here, and only here is it decided. `/healthz` and so the page, the retained
status, `rulwatch status`, systemd and the metrics all show this one list.
"""

import time
from collections.abc import Sequence

from rulwatch_daemon import systemd

STALLED = 60  # seconds without a turn of the main loop
NOT_TURNING = "the main loop is not turning"

_problems: dict[str, str] = {}


def report(subject: str, problem: str | None) -> None:
    """Say what is wrong with one part, and what to do about it, or None once it is well.

    For example: `report("store", "the store cannot be written; check the disk")`. Each change of
    the words publishes the status again, so leave out figures that keep changing.
    """
    if (problem or None) == _problems.get(subject):
        return
    if problem:
        _problems[subject] = problem
    else:
        _problems.pop(subject, None)
    found = verdict(time.time(), problems())
    line = " ".join(f"unhealthy: {found}".split()) if found else "online"
    systemd.notify(f"STATUS={line}")


def is_reported(subject: str) -> bool:
    return subject in _problems


def problems() -> tuple[str, ...]:
    """All that is wrong, oldest first. Any thread may ask."""
    return tuple(_problems.copy().values())


def verdict(heartbeat: float, reported: Sequence[str]) -> str | None:
    """What is wrong with a daemon, or None. Another process may ask, with what it last heard.

    `heartbeat` is the Unix time of the main loop's last turn, since a hung loop cannot report.
    """
    if time.time() - heartbeat > STALLED and NOT_TURNING not in reported:
        reported = [*reported, NOT_TURNING]  # what was reported may be the cause, such as a repair
    return "; and ".join(reported) or None
