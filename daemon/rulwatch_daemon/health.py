"""Why the daemon cannot be relied on now. `/healthz`, the status and the page all ask here."""

_problems: dict[str, str] = {}


def report(subject: str, problem: str | None) -> None:
    """Say what is wrong with one part, and what to do about it, or None once it is well.

    For example: `report("store", "the store cannot be written; check the disk")`.
    """
    if problem:
        _problems[subject] = problem
    else:
        _problems.pop(subject, None)


def problems() -> tuple[str, ...]:
    """All that is wrong, oldest first. Any thread may ask."""
    return tuple(_problems.copy().values())
