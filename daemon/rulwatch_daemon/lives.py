"""The commands that end, begin or rename a life: `overhaul`, `retire` and `move`."""

from rulwatch_daemon.archive import Stored
from rulwatch_daemon.engines import Engine, Engines
from rulwatch_daemon.errors import CommandError
from rulwatch_daemon.intake import Intake
from rulwatch_daemon.messages import Move, Overhaul, Retire
from rulwatch_daemon.parsing import Cycle
from rulwatch_daemon.quarantine import Held
from rulwatch_daemon.topics import REPLAY_PREFIX, split_engine
from rulwatch_models.cycles.admission import CONFLICT, WITNESSES


def overhaul(intake: Intake, engines: Engines, engine: Engine, command: Overhaul) -> str:
    """Start a new life, with whatever cycles of it came before the command."""
    life = intake.archive.life(engine.id, engine.life)
    held = intake.quarantine.held(engine)
    if command.at_cycle > engine.first_cycle:  # the counter runs on
        stored, adopted = [row for row in life if row.number >= command.at_cycle], held
    else:
        stored, adopted = [], _since_restart(engine, life, held, command.at_cycle)
    intake.quarantine.settle_life([row.id for row in set(held) - set(adopted)], engine.life)
    cycles = [intake.archive.supersede(row, intake.journal.now) for row in stored]
    cycles += intake.quarantine.release([row.id for row in adopted])

    _end_life(intake, engine, command, "the engine was overhauled")
    engine.life += 1
    engine.first_cycle = command.at_cycle
    engine.strikes = engine.troubles = engine.calm_cycles = 0
    intake.forecaster.revise(engine)
    taken = _watch_again(intake, engines, engine, cycles)
    return f"life {engine.life} began at cycle {command.at_cycle}, and has {taken} cycles so far"


def retire(intake: Intake, engines: Engines, engine: Engine, command: Retire) -> str:
    if command.undo:
        return _undo_retirement(intake, engines, engine)
    if not engine.watched:
        raise CommandError(f"{engine} has already {engine.status}")
    _end_life(intake, engine, command, "the engine was retired")
    intake.journal.withdraw_prediction(engine)
    engine.status = "retired"
    engines.recount()
    return f"{engine} is retired"


def move(intake: Intake, engines: Engines, engine: Engine, command: Move) -> str:
    """Rename the engine, and leave a marker under the old name for cycles that still go there."""
    fleet, name = split_engine(command.to)
    target = engines.find(fleet, name)
    if engine.status == "moved" and target and target.id == engine.moved_to:
        intake.forecaster.settle_for(target)
        intake.alerts.clear_all(engine, f"its cycles went to {target}", **command.signature())
        cycles = intake.quarantine.release_all(engine)
        return f"{intake.retake(target, cycles)} held cycles went to {target}"
    _check_move(intake, engine, target, fleet, command)

    old_fleet, old_name = engine.fleet, engine.name
    engine.moved_to = None
    cycles = _absorb(intake, engines, engine, target) if target else []
    intake.journal.withdraw_all(engine)
    engines.rename(engine, fleet, name)
    marker = engines.create(old_fleet, old_name, engine.heard, engine.heard_watch)
    # Its life number keeps the alerts of a next engine of this name apart from ours.
    marker.status, marker.moved_to, marker.life = "moved", engine.id, engine.life
    engines.recount()

    for alert in list(engine.alerts.values()):
        detail = f"moved from {marker}; {alert.detail}"[:500]
        # It keeps its signature, or the mover would seem to have acknowledged or raised it.
        intake.alerts.change(engine, alert, detail, by=alert.by, note=alert.note)
    intake.forecaster.revise(engine)
    intake.retake(engine, cycles)
    return f"{marker} is now {engine}"


def _since_restart(engine: Engine, life: list[Stored], held: list[Held], first: int) -> list[Held]:
    """The held cycles that belong to the next life, whose counter has restarted at `first`.

    They came once the old life had all but stopped, for a few of its last cycles may straggle.
    Before the counter was seen to restart, a second version of a cycle is only a correction.
    """
    stopped = life[-WITNESSES - 1].id if len(life) > WITNESSES else 0
    adopted, restarted = [], False
    for row in held:
        recent = row.follows >= stopped
        restarted |= recent and row.number is not None and row.number < first + WITNESSES
        if row.life == engine.life + 1 or (recent and (restarted or row.reason != CONFLICT)):
            adopted.append(row)
    return adopted


def _end_life(intake: Intake, engine: Engine, command: Overhaul | Retire, detail: str) -> None:
    # A retired engine's life has ended already, and keeps the outcome it was given then.
    intake.store.execute(
        "INSERT OR IGNORE INTO ended_lives VALUES (?, ?, ?, ?, ?)",
        (
            *(engine.id, engine.life, engine.first_cycle),
            *(intake.journal.now, "failed" if command.failed else "removed"),
        ),
    )
    intake.alerts.clear_all(engine, detail, **command.signature())


def _undo_retirement(intake: Intake, engines: Engines, engine: Engine) -> str:
    if engine.status != "retired":
        raise CommandError(f"{engine} is not retired")
    delete = "DELETE FROM ended_lives WHERE engine = ? AND life = ?"
    intake.store.execute(delete, (engine.id, engine.life))
    engine.status = "running"
    engine.strikes = engine.troubles = 0
    intake.forecaster.revise(engine)
    cycles = intake.quarantine.release_all(engine)
    _watch_again(intake, engines, engine, cycles)
    return f"{engine} is watched again"


def _watch_again(intake: Intake, engines: Engines, engine: Engine, cycles: list[Cycle]) -> int:
    if not engine.watched:
        engine.status = "running"
    engine.heard_watch = intake.journal.watch
    engines.recount()
    return intake.retake(engine, cycles)


def _check_move(
    intake: Intake, engine: Engine, target: Engine | None, fleet: str, command: Move
) -> None:
    if engine.status == "moved" or target is engine:
        raise CommandError(f"{engine} has already moved; `rulwatch history {engine}` says where")
    if not intake.journal.topics.takes(fleet):
        raise CommandError(f"this daemon does not take the fleet {fleet}; add it to `fleets`")
    if engine.replayed != fleet.startswith(REPLAY_PREFIX):
        raise CommandError("an engine cannot move between a replay and a real fleet")
    if target is None or target.status == "moved":
        return
    if intake.store.value("SELECT 1 FROM ended_lives WHERE engine = ?", target.id):
        raise CommandError(f"{target} is another engine, with lives of its own; move that first")
    if target.newest and not command.merge:
        raise CommandError(f"{target} already has cycles; add --merge if they are this engine's")


def _absorb(intake: Intake, engines: Engines, engine: Engine, target: Engine) -> list[Cycle]:
    """Free the name `target`. Its record passes to `engine`, and its cycles are returned."""
    intake.forecaster.settle_for(target)
    life = intake.archive.life(target.id, target.life)
    cycles = [intake.archive.supersede(row, intake.journal.now) for row in life]
    cycles += intake.quarantine.release_all(target)
    intake.alerts.clear_all(target, f"the name passed to {engine}")
    intake.journal.withdraw_all(target)
    for table in ("cycles", "predictions", "events"):
        update = f"UPDATE {table} SET engine = ?, life = ? WHERE engine = ?"
        intake.store.execute(update, (engine.id, engine.life, target.id))
    if target.moved_to != engine.id:
        engine.moved_to = target.moved_to
    engines.delete(target)
    return cycles
