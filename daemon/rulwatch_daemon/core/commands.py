"""What each command does. A command that fails raises CommandError before it changes anything."""

from typing import assert_never

from rulwatch_daemon.core.context import Context
from rulwatch_daemon.core.decision import screen
from rulwatch_daemon.core.inherited import is_handed_over
from rulwatch_daemon.core.lives import move, overhaul, retire
from rulwatch_daemon.core.routing import reprocess
from rulwatch_daemon.cycle import Cycle, Form, in_our_names
from rulwatch_daemon.engine import Engine
from rulwatch_daemon.errors import CommandError
from rulwatch_daemon.messages import (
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
from rulwatch_daemon.names import UNNAMED
from rulwatch_daemon.store.archive import Stored
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.readings import NamedReadings
from rulwatch_models.errors import RulwatchError


def obey(context: Context, fleet: str, name: str, command: Command | Response) -> Response:
    """Obey a command once. Any later delivery gets the first one's response."""
    if isinstance(command, Response):  # it could not be read, and this says why
        return command
    journal, message = context.journal, command.model_dump_json()
    if earlier := journal.earlier_command(fleet, name, command.id):
        if earlier[0] != message:
            refusal = "this id was used for another command; choose a new one"
            return Response(id=command.id, ok=False, error=refusal)
        return Response.model_validate_json(earlier[1])

    engine = context.engines.find(fleet, name)
    try:
        if engine is None:
            raise CommandError(f"there is no engine {fleet}/{name}; `rulwatch status` lists them")
        response = Response(id=command.id, ok=True, detail=_do(context, engine, command))
    except RulwatchError as error:
        response = Response(id=command.id, ok=False, error=str(error))
    # A refusal is remembered too: left retained, the command must not take effect months later.
    answer = response.model_dump_json()
    journal.add_command(fleet, name, command.id, message, answer)
    if engine and context.engines.find(fleet, name, catch_up=False):  # it may have been removed
        journal.add_to_history(engine, "command", f'{{"command":{message},"response":{answer}}}')
    return response


def _do(context: Context, engine: Engine, command: Command) -> str:
    match command:
        case Ack():
            return _acknowledge(context, engine, command)
        case Overhaul():
            return overhaul(context, engine, command)
        case Retire():
            return retire(context, engine, command)
        case Move():
            return move(context, engine, command)
        case Park():
            return _park(context, engine, command)
        case Amend():
            return _amend(context, engine, command)
        case Reprocess():
            return _reprocess(context, engine, command)
        case _:
            assert_never(command)


def _acknowledge(context: Context, engine: Engine, ack: Ack) -> str:
    alert = engine.alerts.get(ack.kind)
    if alert is None:
        raise CommandError(f"{engine} has no open {ack.kind} alert")
    if alert.revision != ack.revision or ack.alert not in (None, alert.id):
        raise CommandError(
            f"the alert is now {alert.id} revision {alert.revision} "
            f"({alert.severity}, {alert.state}); read it, and acknowledge that"
        )
    if alert.state != "acknowledged":
        context.alerts.change(engine, alert, alert.detail, state="acknowledged", **ack.signature())
    if alert.kind == "scorecard" or is_handed_over(alert):  # nothing else would end it
        context.alerts.clear(engine, alert.kind, alert.detail, **ack.signature())
    return f"acknowledged {alert.id} ({alert.severity}): {alert.detail}"


def _park(context: Context, engine: Engine, park: Park) -> str:
    if not engine.watched:
        raise CommandError(f"{engine} has {engine.status}, so it cannot go silent")
    engine.status = "parked"
    context.alerts.clear(engine, "silent", "the engine is parked", **park.signature())
    return f"{engine} is parked until it next reports"


def _amend(context: Context, engine: Engine, amend: Amend) -> str:
    archive, quarantine = context.archive, context.quarantine
    life, now = amend.life or engine.life, context.journal.now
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
            quarantine.read(held[0]) if amend.held else _corrected(context, engine, stored, amend)
        )
        screen(context.policy, [correction])
        if correction.problem:
            raise CommandError(f"the correction is unusable: {correction.problem.detail}")
        if correction.number is None:
            raise CommandError(
                "it was held before cycle_from was set; give its readings with --set"
            )

    archive.supersede(stored, now)
    if amend.held:
        quarantine.remove(held)
    if correction:
        archive.add(engine.id, life, correction, now)
    if life == engine.life:
        if amend.cycle == engine.newest and amend.void and not engine.consecutive_rejections:
            engine.behind = False  # it was behind true cycles that lay far below this false one
        context.forecaster.revise(engine, defer=True)
    context.scorekeeper.score(engine, life)
    return f"{'voided' if amend.void else 'corrected'} cycle {amend.cycle} of life {life}"


def _corrected(context: Context, engine: Engine, stored: Stored, amend: Amend) -> Cycle:
    values = context.policy.channels.unpack(stored.readings)
    channels = tuple(dict.fromkeys([*context.archive.channels_of(engine.id, stored.life), *values]))
    named, changes = NamedReadings(Channels((), channels), context.policy.settings.columns), {}
    for name, reading in (amend.values or {}).items():
        if not (channel := name if name in channels else named.channel(name)):
            raise CommandError(f"{name[:80]!r} is none of {', '.join(channels)[:2000]}")
        if channel in changes:
            raise CommandError(f"{channel} is given twice")
        changes[channel] = reading
    source = in_our_names(amend.cycle, stored.time, values | changes)
    return context.reader.read_one(source, Form.OURS)


def _reprocess(context: Context, engine: Engine, command: Reprocess) -> str:
    quarantine = context.quarantine
    released, taken = reprocess(context, engine, trust=command.trust)
    left = [held.id for held in quarantine.held(engine)]
    if command.discard:
        quarantine.remove(left)
        if not engine.watched:
            detail = "its held cycles were discarded"
            context.alerts.clear(engine, "data_quality", detail, **command.signature())
    if engine.name == UNNAMED and not (engine.has_cycles or quarantine.held(engine)):
        _remove_stand_in(context, engine)
    fate = "discarded" if command.discard else "still held"
    return f"of {released} held cycles, {taken} joined the life and {len(left)} are {fate}"


def _remove_stand_in(context: Context, engine: Engine) -> None:
    """It was there only to hold messages that named no engine."""
    if engine.first_step is None and not context.engines.has_ended_life(engine):
        context.alerts.clear_all(engine, "nothing is held any more")
        context.journal.withdraw_all(engine)
        context.engines.delete(engine)
