"""The WAL stays small, a read-only disk can be read, and backups rotate safely."""

import io
import os
import shutil
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from rulwatch.commands.records import export
from rulwatch_daemon.admin import upkeep
from rulwatch_daemon.errors import DamageError, StoreError
from rulwatch_daemon.store import FILE_NAME, read_store, writer
from rulwatch_daemon.store.files import read_file
from tests.daemon.bench import life
from tests.daemon.test_damage import HARMS
from tests.daemon.test_losses import NOBODY, WAL, as_killed, follow, loss_at_start


@pytest.fixture
def small_disk(monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=4 * 10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)


def largest_wal(bench, cycles) -> int:
    sizes = []
    for cycle in cycles:
        bench.send(cycle)
        sizes.append((bench.settings["state"] / WAL).stat().st_size)
    return max(sizes)


def test_the_wal_takes_a_small_share_of_a_small_disk(small_disk, bench):
    assert largest_wal(bench, life()[:60]) < 400_000  # unbounded, it would be 3 MB


def test_a_quiet_daemon_leaves_nothing_only_in_the_wal(bench, tmp_path, monkeypatch):
    bench.send(life()[:5])
    monkeypatch.setattr(writer, "CHECKPOINT_INTERVAL", 0)
    bench.store.tend()
    with read_file(Path(shutil.copy(bench.settings["state"] / FILE_NAME, tmp_path))) as alone:
        assert alone.value("SELECT count(*) FROM cycles") == 5


def test_a_checkpoint_that_another_program_prevented_does_not_count(bench, tmp_path, monkeypatch):
    """Else the next start would take the WAL for another file's, and set it aside."""
    bench.send(life()[:5])
    bench.store.checkpoint()
    bench.send(life()[5:10])
    execute, busy = bench.store.execute, "SELECT 1, -1, -1"  # as SQLite then answers
    with monkeypatch.context() as patch:
        patch.setattr(
            bench.store, "execute", lambda q, *a: execute(busy if "wal_checkpoint" in q else q, *a)
        )
        bench.store.checkpoint()
    assert loss_at_start(as_killed(bench.settings["state"], tmp_path / "killed")) == []


def test_a_stalled_export_does_not_hold_the_wal(small_disk, bench, monkeypatch):
    class StalledPipe(io.StringIO):
        def write(self, text):
            if not sizes:
                sizes.append(largest_wal(bench, life()[5:65]))
            return super().write(text)

    bench.send(life()[:5])
    sizes = []
    monkeypatch.setattr(sys, "stdout", pipe := StalledPipe())
    export(state=bench.settings["state"])
    assert sizes[0] < 400_000
    assert len(pipe.getvalue().splitlines()) == 1 + 5


def test_a_reader_that_holds_the_wal_is_reported_until_it_lets_go(small_disk, bench):
    with read_store(bench.settings["state"]):
        largest_wal(bench, life()[:120])
        assert "close the program" in bench.store.wal_problem()
    largest_wal(bench, life()[120:123])
    assert bench.store.wal_problem() is None


def test_a_full_disk_asks_for_room_and_not_for_a_backup(bench):
    bench.store.execute(f"PRAGMA max_page_count = {bench.store.value('PRAGMA page_count')}")
    with pytest.raises(StoreError, match="make room") as complaint:
        bench.send(life())
    assert "backup" not in str(complaint.value)


@contextmanager
def read_only(folder):
    """Permissions do not bind root, so root becomes somebody else meanwhile."""
    for path in (*folder.iterdir(), folder):
        path.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o755)


@pytest.mark.parametrize("left", ["WAL", "WAL and its index", "nothing"])
def test_a_store_can_be_read_where_nothing_can_be_written(bench, cli, left):
    bench.send(life()[:5])
    commands = [("export",), ("status", "--limit", 1)]
    expected = [cli(*words, "--state", bench.settings["state"]).stdout for words in commands]
    if left == "nothing":
        bench.close()
    with TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o777)
        copy = shutil.copytree if "index" in left else as_killed
        state = copy(bench.settings["state"], folder / "state")
        assert (state / WAL).exists() == (left != "nothing")
        with read_only(state):
            assert [cli(*words, "--state", state).stdout for words in commands] == expected
            upkeep.backup(state, folder / "backup.db")
        with read_file(folder / "backup.db") as backup:
            assert backup.value("SELECT count(*) FROM cycles") == 5


@pytest.fixture
def rotate(bench, cli, tmp_path, monkeypatch):
    """Makes a scheduled backup, a day after the last, and returns the days that are kept."""
    days = count(10)
    monkeypatch.setattr(upkeep, "timestamp", lambda: f"202701{next(days)}T030000Z")
    bench.send(life()[:60])

    def run() -> list[str]:
        cli("backup", tmp_path / "backups", "--keep", 2, "--state", bench.settings["state"])
        return sorted(file.name[15:17] for file in (tmp_path / "backups").glob("rulwatch-*Z.db"))

    return run


def test_rotation_keeps_the_newest_and_touches_no_other_file(rotate, tmp_path):
    assert rotate() == ["10"]
    (tmp_path / "backups/rulwatch-before-pruning.db").touch()
    assert (rotate(), rotate()) == (["10", "11"], ["11", "12"])
    assert len(list((tmp_path / "backups").iterdir())) == 3


def test_a_clock_that_was_set_back_does_not_cost_the_new_backup(rotate, monkeypatch):
    rotate(), rotate()
    monkeypatch.setattr(upkeep, "timestamp", lambda: "19700101T000000Z")
    assert rotate() == ["01", "11"]


def test_no_backup_of_a_store_with_a_loss_displaces_a_good_one(rotate, bench, cli):
    rotate(), rotate()
    bench.close()
    (bench.settings["state"] / FILE_NAME).write_bytes(b"")
    for _ in ("before the daemon has noticed", "after"):
        with pytest.raises(StoreError, match="no backup is made") as complaint:
            rotate()
        bench.restart()
    follow(cli, str(complaint.value), "accept-loss")
    assert rotate() == ["11", "12"]


def test_the_last_backup_before_a_loss_is_never_rotated_away_even_if_nobody_noticed(rotate, bench):
    rotate(), rotate()
    bench.close()
    shutil.rmtree(bench.settings["state"])  # with no broker to tell of it
    bench.restart()
    bench.send(life()[:3])
    rotate(), rotate()
    assert rotate() == ["11", "13", "14"]


def test_a_damaged_copy_never_joins_the_rotation_but_one_by_name_is_kept(rotate, bench, tmp_path):
    rotate()
    bench.close()
    HARMS["page"](state := bench.settings["state"])
    with pytest.raises(DamageError):
        rotate()
    assert [file.name[15:17] for file in (tmp_path / "backups").iterdir()] == ["10"]
    with pytest.raises(DamageError, match="wrote"):
        upkeep.backup(state, tmp_path / "rescue.db")
    assert (tmp_path / "rescue.db").exists()


def test_a_scheduled_backup_does_not_fill_the_daemons_disk(rotate, small_disk):
    with pytest.raises(StoreError, match="make room"):
        rotate()
