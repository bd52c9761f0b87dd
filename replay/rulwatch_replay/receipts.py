"""The ledger for a daemon that only records or watches, and so answers no cycle that it takes.

It does answer a command, after the messages that came before. So the replay asks for a *receipt*
now and then, with a `reprocess`. That touches only the quarantine of the replay's own engine.
"""

from collections import deque
from uuid import uuid4

from rulwatch_daemon.messages import Reprocess, Response
from rulwatch_models.cycles.table import Table
from rulwatch_replay.ledger import Ledger

EVERY = 100  # rows; also the most receipts that are awaited at a time
_NONE_HELD = " 0 are still held"  # ends the `detail` of a response


class ReceiptLedger(Ledger):
    """A row counts as answered once a receipt for its engine has followed it."""

    def __init__(self, table: Table, *, by_name: bool) -> None:
        super().__init__(table, by_name=by_name)
        self._to_ask: deque[str] = deque()  # engines
        self._awaited: dict[str, int] = {}  # by each command's id, the rows sent before it
        self._unconfirmed: dict[str, deque[int]] = {name: deque() for name in table.names}

    @property
    def waiting(self) -> bool:
        return bool(self._awaited) or (self.sent == len(self.table) and super().waiting)

    @property
    def done(self) -> bool:
        return super().done and not (self._to_ask or self._awaited)

    def send(self) -> tuple[str, str]:
        engine, message = super().send()
        self._unconfirmed[engine].append(self.sent - 1)
        if self.sent == len(self.table):  # each engine's last receipt follows its alerts
            self._to_ask += (name for name, rows in self._unconfirmed.items() if rows)
        elif self.sent % EVERY == 0:
            self._to_ask.append(engine)
        return engine, message

    def ask(self) -> tuple[str, str] | None:
        if not self._to_ask or len(self._awaited) >= EVERY:
            return None
        command = Reprocess(id=uuid4().hex, by="replay")
        self._awaited[command.id] = self.sent
        return self._to_ask.popleft(), command.model_dump_json(exclude_none=True)

    def receive(self, engine: str, leaf: str, payload: bytes) -> None:
        if payload and leaf == "response":
            self._responded(engine, Response.model_validate_json(payload))
        else:
            super().receive(engine, leaf, payload)

    def _responded(self, engine: str, response: Response) -> None:
        before = self._awaited.pop(response.id or "", 0)
        self._last_answered = max(self._last_answered, before - 1)
        if not (before and response.ok):  # another's, or the daemon never heard of the engine
            return
        rows = self._unconfirmed[engine]
        while rows and rows[0] < before:
            row = rows.popleft()
            if row in self._waiting.get(key := (engine, int(self.table.cycles[row])), ()):
                self._answer(key)
        # Wild cycles are rejected, and later believed without a word.
        if (response.detail or "").endswith(_NONE_HELD):
            for wild, row in list(self._held.items()):
                if wild[0] == engine and self.rejections[row].held:
                    del self._held[wild], self.rejections[row]
