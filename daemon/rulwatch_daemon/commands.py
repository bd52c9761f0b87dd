"""What each command does. A command that fails raises CommandError before it changes anything."""

from dataclasses import dataclass
from typing import Any, assert_never

from pydantic import ValidationError

from rulwatch_daemon.archive import by_name
from rulwatch_daemon.engines import Engine, Engines
from rulwatch_daemon.errors import CommandError, first_problem
from rulwatch_daemon.intake import Intake
from rulwatch_daemon.lives import move, overhaul, retire
from rulwatch_daemon.messages import (
    COMMAND,
    Ack,
    Amend,
    Command,
    Move,
    Overhaul,
    Park,
    Reprocess,
    Response,
    Retire,
)
from rulwatch_daemon.parsing import Cycle, CycleReader, UnusableError, decode
from rulwatch_models.errors import RulwatchError


@dataclass(frozen=True)
class Commands:
    engines: Engines
    reader: CycleReader
    intake: Intake

    def obey(self, fleet: str, name: str, payload: bytes) -> Response:
        """Obey a command once. Any later delivery gets the first one's response."""
        sent: Any = None
        try:
            command = COMMAND.validate_python(sent := decode(payload))
        except UnusableError as problem:
            return Response(id=None, ok=False, error=problem.detail)
        except ValidationError as error:
            id_ = sent.get("id") if isinstance(sent, dict) else None
            id_ = id_[:200] if isinstance(id_, str) else None
            return Response(id=id_, ok=False, error=first_problem(error))

        store = self.intake.store
        key, message = (fleet, name, command.id), command.model_dump_json()
        query = "SELECT message, response FROM commands WHERE fleet = ? AND name = ? AND id = ?"
        if before := store.execute(query, key).fetchone():
            if before[0] != message:
                refusal = "this id was used for another command; choose a new one"
                return Response(id=command.id, ok=False, error=refusal)
            return Response.model_validate_json(before[1])

        # A refusal is remembered too: left retained, the command must not take effect months later.
        response = self._attempt(fleet, name, command)
        store.execute(
            "INSERT INTO commands VALUES (?, ?, ?, ?, ?)",
            (*key, message, response.model_dump_json()),
        )
        return response

    def _attempt(self, fleet: str, name: str, command: Command) -> Response:
        engine = self.engines.find(fleet, name)
        if engine is None:
            error = f"there is no engine {fleet}/{name}; `rulwatch status` lists them"
            return Response(id=command.id, ok=False, error=error)
        self.intake.forecaster.settle_for(engine)
        try:
            response = Response(id=command.id, ok=True, detail=self._do(engine, command))
        except RulwatchError as error:
            response = Response(id=command.id, ok=False, error=str(error))
        self.intake.forecaster.settle()
        record = (
            f'{{"command":{command.model_dump_json()},"response":{response.model_dump_json()}}}'
        )
        self.intake.journal.event(engine, "command", record)
        return response

    def _do(self, engine: Engine, command: Command) -> str:
        match command:
            case Ack():
                return self._acknowledge(engine, command)
            case Overhaul():
                return overhaul(self.intake, self.engines, engine, command)
            case Retire():
                return retire(self.intake, self.engines, engine, command)
            case Move():
                return move(self.intake, self.engines, engine, command)
            case Park():
                return self._park(engine, command)
            case Amend():
                return self._amend(engine, command)
            case Reprocess():
                return self._reprocess(engine, command)
            case _:
                assert_never(command)

    def _acknowledge(self, engine: Engine, ack: Ack) -> str:
        alert = engine.alerts.get(ack.kind)
        if alert is None:
            raise CommandError(f"{engine} has no open {ack.kind} alert")
        if alert.revision != ack.revision or ack.alert not in (None, alert.id):
            raise CommandError(
                f"the alert is now {alert.id} revision {alert.revision} "
                f"({alert.severity}, {alert.state}); read it, and acknowledge that"
            )
        if alert.state != "acknowledged":
            self.intake.alerts.change(
                engine, alert, alert.detail, state="acknowledged", **ack.signature()
            )
        return f"acknowledged {alert.id} ({alert.severity}): {alert.detail}"

    def _park(self, engine: Engine, park: Park) -> str:
        if not engine.watched:
            raise CommandError(f"{engine} has {engine.status}, so it cannot go silent")
        engine.status = "parked"
        self.intake.alerts.clear(engine, "silent", "the engine is parked", **park.signature())
        return f"{engine} is parked until it next reports"

    def _amend(self, engine: Engine, amend: Amend) -> str:
        archive, quarantine = self.intake.archive, self.intake.quarantine
        life, now = amend.life or engine.life, self.intake.journal.now
        versions = archive.numbered(engine.id, amend.cycle)
        stored = next((one for one in versions if one.life == life and not one.superseded), None)
        if stored is None:
            raise CommandError(f"life {life} of {engine} has no cycle {amend.cycle}")
        held = [one.id for one in quarantine.held(engine) if one.number == amend.cycle][-1:]
        if amend.held and not held:
            raise CommandError(f"no cycle {amend.cycle} of {engine} is held in quarantine")

        correction = None
        if not amend.void:
            correction = (
                quarantine.read(held[0])
                if amend.held
                else self._corrected(stored.readings, stored.time, amend)
            )
            self.intake.screen([correction])
            if correction.problem:
                raise CommandError(f"the correction is unusable: {correction.problem.detail}")

        archive.supersede(stored, now)
        if amend.held:
            quarantine.release(held)
        if correction:
            archive.add(engine, life, correction, now)
        if life == engine.life:
            self.intake.forecaster.revise(engine)
        return f"{'voided' if amend.void else 'corrected'} cycle {amend.cycle} of life {life}"

    def _corrected(self, readings: bytes, time: str | None, amend: Amend) -> Cycle:
        channels = self.intake.policy.manifest.channels.names
        changes = {}
        for name, reading in (amend.values or {}).items():
            if not (channel := name if name in channels else self.reader.channel(name)):
                raise CommandError(f"{name[:80]!r} is none of {', '.join(channels)}")
            if channel in changes:
                raise CommandError(f"{channel} is given twice")
            changes[channel] = reading
        values = by_name(channels, readings) | changes
        return self.reader.read_own({"cycle": amend.cycle, "time": time, "values": values})

    def _reprocess(self, engine: Engine, command: Reprocess) -> str:
        quarantine = self.intake.quarantine
        released = quarantine.release_all(engine)
        taken = self.intake.retake(engine, released, trust=command.trust)
        left = [held.id for held in quarantine.held(engine)]
        if command.discard:
            quarantine.release(left)
            if not engine.watched:
                detail = "its held cycles were discarded"
                self.intake.alerts.clear(engine, "data_quality", detail, **command.signature())
        fate = "discarded" if command.discard else "still held"
        return f"of {len(released)} held cycles, {taken} joined the life and {len(left)} are {fate}"
