"""Engines' lives, from a table into the store and from the store into a table."""

import gc
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise, starmap
from urllib.parse import quote

import numpy as np

from rulwatch_daemon.admin.export_columns import ExportColumns
from rulwatch_daemon.core.monitor import ENGINES_AT_A_TIME, CyclesIn, Monitor
from rulwatch_daemon.core.policy import BundlePolicy, Policy
from rulwatch_daemon.errors import StoreError
from rulwatch_daemon.inputs.json_cycles import CycleReader
from rulwatch_daemon.inputs.table_rows import read_table_rows
from rulwatch_daemon.messages import CycleMessage
from rulwatch_daemon.names import split_engine
from rulwatch_daemon.store import Store, outbox, reports
from rulwatch_daemon.store.steps import Steps
from rulwatch_models.arrays import Ints
from rulwatch_models.bundles.steps import sampling_for
from rulwatch_models.cycles.columns import CYCLE, IGNORE
from rulwatch_models.cycles.samples import Rule, Sampling
from rulwatch_models.cycles.table import Sampled, Table
from rulwatch_models.errors import DataError
from rulwatch_models.files.request import Dialect, Request
from rulwatch_models.files.spreadsheet import as_text

ROWS_READ_TOGETHER, ROWS_IN_A_TRANSACTION = 250, 5000  # at least, where lives are short


@dataclass
class Imported:
    stored: int = 0
    refused: Counter[str] = field(default_factory=Counter)  # by reason


def file_request(policy: Policy, dialect: Dialect) -> Request:
    """What to ask of a table: the bundle's channels, or without one, all that it has."""
    columns = dialect.columns or _file_columns(policy.settings.columns)
    dialect = replace(dialect, columns=columns, sampling=_file_sampling(policy, dialect.sampling))
    known, used = policy.channels.known, policy.channels.used
    return Request(dialect, known, used) if known.names else Request(dialect)


def _file_columns(columns: Mapping[str, str]) -> dict[str, str]:
    """The daemon's column map, for a table, which has no place for `fleet` or `life`."""
    only_in_messages = {*CycleMessage.model_fields, "fleet"} - {CYCLE, "time"}
    return {old: IGNORE if new in only_in_messages else new for old, new in columns.items()}


def _file_sampling(policy: Policy, given: Sampling | None) -> Sampling | None:
    """How to cut a table's samples: as the daemon does. Only the column may have another name."""
    ours = policy.sampling
    if not ours and isinstance(policy, BundlePolicy):
        return sampling_for(policy.manifest, given, policy.settings.columns)
    if not (ours and given):
        return ours or given
    if given.step_text != ours.step_text:
        raise _cut_otherwise(ours)
    return replace(ours, source=given.source, rules=given.rules or ours.rules)


def _check_rules(store: Store, policy: Policy, table: Table) -> None:
    if table.sampled and policy.sampling:
        names, rules = table.channels.names, table.sampled.sampling.rules
        ours = Steps(store, policy.sampling, policy.channels).rules(names)
        if [rules.get(name, Rule.MEAN) for name in names] != ours:
            raise _cut_otherwise(policy.sampling)


def _cut_otherwise(ours: Sampling) -> DataError:
    return DataError(
        f"the daemon makes cycles of {ours.step_text} by its own rules; leave out"
        " --cycle-from, --cycle-step and --cycle-rules, and its settings apply"
    )


def import_table(store: Store, policy: Policy, table: Table, fleet: str) -> Imported:
    """Take each engine's rows as one array of cycles. Doing it twice changes nothing."""
    monitor = Monitor(store, policy, reader := CycleReader.of(policy))
    _check_rules(store, policy, table)
    _check_import(monitor, table, fleet)
    imported, online_seconds = Imported(), store.recall("online_seconds") or 0

    def pasts(part: Table) -> Iterator[CyclesIn]:
        if table.sampled and policy.sampling:
            for index, rows in _by_engine(part.engines):
                own = _align(monitor, fleet, index, part.take(rows), table.sampled)
                cycles = read_table_rows(reader, policy.channels, own)
                yield CyclesIn(fleet, table.names[index], cycles)
            return
        for piece in map(part.take, _parts(part.engines, ROWS_READ_TOGETHER)):
            cycles = read_table_rows(reader, policy.channels, piece)
            for index, rows in _by_engine(piece.engines):
                yield CyclesIn(fleet, table.names[index], cycles[rows])

    order = np.argsort(table.engines, kind="stable")
    with _seldom_collecting():
        for part in _parts(table.engines[order], ROWS_IN_A_TRANSACTION, ENGINES_AT_A_TIME):
            before = outbox.last_event_id(store)
            with monitor.transaction(time.time(), online_seconds):
                counts = monitor.load(pasts(table.take(order[part])))
            imported.stored += counts[None]
            imported.refused.update({reason: count for reason, count in counts.items() if reason})
            with store.transaction():
                # The past stays on record, and subscribers need only hear where each engine stands.
                outbox.drop_outdated_predictions(store, after=before)
    return imported


def _by_engine(engines: Ints) -> Iterator[tuple[int, slice]]:
    """Each engine in a sorted column of them, and its rows."""
    indices, starts = (one.tolist() for one in np.unique(engines, return_index=True))
    return zip(indices, starmap(slice, pairwise([*starts, len(engines)])), strict=True)


def _parts(engines: Ints, least_rows: int, least_engines: int = 1) -> Iterator[slice]:
    """Cut such a column between engines. Only the last part may be smaller than was asked."""
    start = count = 0
    for _, own in _by_engine(engines):
        count += 1
        if (own.stop - start >= least_rows and count >= least_engines) or own.stop == len(engines):
            yield slice(start, own.stop)
            start, count = own.stop, 0


def export_rows(store: Store, fleets: Sequence[str]) -> Iterator[list[object]]:
    """A header, then every life as corrected. Replays are left out unless they are named."""
    if not (lives := reports.lives(store, fleets)):
        raise StoreError("there are no cycles to export; replays need naming with --fleet")
    columns = ExportColumns(store, lives)
    yield ["engine", "cycle", *map(as_text, columns.header), "status"]
    for id_, fleet, name, life, _, first_cycle, status in lives:
        label = as_text(f"{_escaped(fleet)}:{_escaped(name)}:{life}")
        for number, values in columns.rows(fleet, id_, life):
            yield [label, number - first_cycle + 1, *values, status]


def _align(monitor: Monitor, fleet: str, index: int, own: Table, sampled: Sampled) -> Table:
    """One engine's cycles, numbered as its live samples are, which can then join its last step."""
    name, first_step = own.names[index], int(sampled.first_steps[index])
    by = monitor.align_steps(fleet, name, first_step)
    last_step, fold = first_step + int(own.cycles[-1]) - 1, sampled.last_step(index)
    readings = own.readings.copy()
    readings[-1] = fold.readings()  # the same to rounding error, and now to the byte
    own = replace(own, cycles=own.cycles + by, readings=readings)
    monitor.carry_on(fleet, name, last_step, own.channels.names, fold)
    return own.take(own.cycles >= 1) if by < 0 else own  # the rest came before an overhaul


def _check_import(monitor: Monitor, table: Table, fleet: str) -> None:
    for name in table.names:
        split_engine(f"{fleet}/{name}")
    if not monitor.policy.settings.takes(fleet):
        raise DataError(f"this daemon does not take the fleet {fleet}; add it to `fleets`")
    # Taken for running, an engine that failed long ago would page someone today.
    if ended := [name for name, status in table.statuses.items() if status != "running"]:
        raise DataError(
            f"the status column does not say that engine {ended[0]} is running; "
            "import only the rows of running engines, or move a whole store with `rulwatch backup`"
        )
    new = sum(monitor.engines.find(fleet, name) is None for name in table.names)
    if monitor.engines.census().watched + new > monitor.policy.settings.max_engines:
        raise DataError(f"{new} more engines are too many; raise max_engines")


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """An import holds many small objects, with hardly any reference loops to look for."""
    usual = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _escaped(name: str) -> str:
    """Keeps the labels of two engines apart, whatever their names hold."""
    return "".join(quote(char) if char in ":%" else char for char in name)
