"""Whether a store lacks something that the daemon once had, and what is done about it.

It keeps three values in `meta`:
- `loss`: the causes, in words, until someone accepts them or restores a backup.
- `settled`: the ids that this store had before a loss or a restore. A mark with one of them raises
  no new alarm. `restore` and `accept-loss` work without the broker, so they add `ANY`, which stands
  for whichever mark the broker has when the daemon next connects.
- `damaged`: engines that have lost rows, and are yet to get their alert.
"""

import shlex
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple
from uuid import uuid4

from rulwatch_daemon.messages import Alert
from rulwatch_daemon.store import kept, missed
from rulwatch_daemon.store.database import Store
from rulwatch_daemon.store.mark import Mark

ANY = "*"
REVISIONS_SKIPPED = 1000
_REVISIONS_EPOCH = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
_MAX_CAUSES, _MAX_SETTLED = 3, 100


class Loss(NamedTuple):
    kind: Literal["gone", "behind", "damaged", "rescued", "missed"]
    cause: str


# The gravest comes first, and gives its advice when there are several.
_ADVICE = {
    "gone": "Stop the daemon and run `{restore}` with the newest backup, or to go on with this "
    "store run `{accept}`",
    "behind": "If you have a later backup, stop the daemon and run `{restore}`. Otherwise have the "
    "gateways send those cycles again, and run `{accept}`",
    "damaged": "Have the gateways send the cycles of engines with a `damaged` alert again, and run "
    "`{accept}`. Or stop the daemon, and go back to a backup with `{restore}`",
    "rescued": "Find out what did it, and run `{accept}`",
}


def compare(own: Mark, settled: Iterable[str], copy: Mark | None) -> Loss | None:
    """What a store lacks, going by a copy of a mark that was kept outside it."""
    if not (copy and copy.changes) or copy.store in settled:
        return None
    until = f"the daemon had taken messages until {moment(copy.at)}"
    if not own.changes:
        return Loss("gone", f"the store is missing or empty, but {until}")
    if copy.store != own.store:
        return Loss("gone", f"the daemon was using another store until {moment(copy.at)}")
    if copy.changes > own.changes or copy.batches > own.batches:
        # After an import, or with a clock that was set back, the store's own time would mislead.
        lacks = f"ends at {moment(own.at)}" if own.at <= copy.at else "is an older copy"
        return Loss("behind", f"the store {lacks}, but {until}")
    return None


def compare_with_broker(own: Mark, settled: list[str], copy: Mark | None) -> Loss | None:
    """A trial with nothing but replays leaves a mark too, which must not alarm the next daemon."""
    if ANY in settled or (copy and not copy.real and copy.store != own.store):
        return None
    return compare(own, settled, copy)


def settled_stores(store: Store) -> list[str]:
    return list(store.recall("settled") or ())


def open_losses(store: Store) -> list[Loss]:
    return [Loss(*loss) for loss in store.recall("loss") or ()]


def describe(losses: list[Loss], state: Path) -> str | None:
    """The causes and the remedy, in a message."""
    if not losses:
        return None
    advice = next(text for kind, text in _ADVICE.items() if kind in dict(losses))
    commands = {
        "restore": command("restore BACKUP", state),
        "accept": command("accept-loss", state),
    }
    return f"{'; '.join(cause for _, cause in losses)}. {advice.format(**commands)}"


def command(words: str, state: Path) -> str:
    return f"rulwatch {words} --state {shlex.quote(str(state.absolute()))}"


def record(store: Store, loss: Loss, *copies: Mark | None) -> None:
    """Within a transaction, note a loss, and the marks that showed it."""
    losses = [*open_losses(store), loss]
    losses.sort(key=lambda one: list(_ADVICE).index(one.kind))
    store.remember("loss", losses[:_MAX_CAUSES])
    start_anew(store, *copies)


def start_anew(store: Store, *copies: Mark | None) -> None:
    """Within a transaction, give the store a new id, and settle the old one and those of `copies`.

    Under the old id, its count would catch up with theirs, and two histories would pass for one.
    """
    own = Mark.of(store)
    marks = [own, *filter(None, copies)]
    settle(store, *(mark.store for mark in marks))
    # Subscribers drop a revision that they have seen. The clock covers those that no mark tells of,
    # as when one backup is restored twice, and the marks cover a clock that is wrong.
    known = max(store.recall("revisions") or 0, *(mark.revisions for mark in marks))
    revisions = max(known + REVISIONS_SKIPPED, int(time.time() - _REVISIONS_EPOCH))
    store.remember("revisions", revisions)
    fresh = Mark(
        store=new_id(),
        changes=max(mark.changes for mark in marks) + 1,
        at=int(time.time()),
        real=any(mark.real for mark in marks),
        revisions=revisions,
    )
    store.remember("mark", fresh.model_dump())
    missed.recount_ids(store)  # those since its last one went to the store that it replaces


def settle(store: Store, *ids: str, without: str = "") -> None:
    """Add these ids to `settled`, and take out the one that is `without`."""
    known = dict.fromkeys([*settled_stores(store), *ids])
    store.remember("settled", [id_ for id_ in known if id_ not in ("", without)][-_MAX_SETTLED:])


def accept(store: Store) -> list[Loss]:
    """Within a transaction, go on without what was lost. Return what that was."""
    losses = open_losses(store)
    if found := missed.current(store):
        losses.append(Loss("missed", found.cause))
    store.remember("missed", None)
    store.remember("loss", None)
    store.remember("damaged", None)
    kept.drop_taken(store)
    return losses


def damaged_alerts(store: Store) -> list[Alert]:
    """The open ones."""
    query = "SELECT message FROM alerts WHERE kind = 'damaged' AND state != 'cleared'"
    return [Alert.model_validate_json(message) for (message,) in store.execute(query)]


def new_id() -> str:
    return uuid4().hex[:16]


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%F %T} UTC"
