"""Bringing a store of an older format up to date."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from rulwatch_daemon.admin.doctor import check_store
from rulwatch_daemon.admin.recovery import restore
from rulwatch_daemon.errors import DamageError, StoreError
from rulwatch_daemon.messages import Prediction
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.store import FILE_NAME, migration, open_store, read_store
from rulwatch_daemon.store.database import Store
from tests.broker import DEADLINE
from tests.daemon.test_format_1 import STORE

# Opens the store in each of the folders 0, 1, 2 ... in a process of its own. That for folder N is
# killed as SQLite begins its Nth statement. It prints their exit codes, until one gets through.
KILL_AT_EACH_STATEMENT = """
import itertools, os, shutil, signal, sqlite3, sys
from pathlib import Path
from rulwatch_daemon.store import FILE_NAME, open_store

def connect(*args, real=sqlite3.connect, **kwargs):
    connection = real(*args, **kwargs)
    connection.set_trace_callback(lambda _: next(begun) < n or os.kill(os.getpid(), signal.SIGKILL))
    return connection

sqlite3.connect, begun = connect, itertools.count()
for n in itertools.count():
    (state := Path(str(n))).mkdir()
    shutil.copyfile(sys.argv[1], state / FILE_NAME)
    if not os.fork():
        with open_store(state):
            os._exit(0)
    print(code := os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    if code >= 0:
        break
"""
# Runs the daemon, which gets SIGTERM in the middle of the migration.
STOP_THE_DAEMON = """
import signal
from rulwatch.main import main
from rulwatch_daemon.store import migration

migration.checksum = lambda *_: signal.raise_signal(signal.SIGTERM) or 0
main()
"""


def contents(file) -> list:
    with closing(sqlite3.connect(file)) as connection:
        return [*connection.execute("PRAGMA user_version"), *connection.iterdump()]


@pytest.fixture
def state(tmp_path):
    (folder := tmp_path / "state").mkdir()
    shutil.copyfile(STORE, folder / FILE_NAME)
    return folder


def test_a_migrated_store_has_the_tables_of_a_new_one(state, tmp_path):
    def layout(folder) -> list:
        queries = (
            "SELECT name, type, wr, strict FROM pragma_table_list",
            "SELECT t.name, c.* FROM sqlite_schema AS t, pragma_table_info(t.name) AS c",
            "SELECT name, tbl_name, sql FROM sqlite_schema WHERE type = 'index'",
            "SELECT * FROM subscriptions",
            "PRAGMA user_version",
        )
        with open_store(folder) as store:
            return [set(store.execute(query)) for query in queries]

    assert layout(state) == layout(tmp_path / "new")
    assert not list((tmp_path / "new").glob("*backup*"))


def test_a_prediction_that_rejections_had_outdated_says_so_after_migrating(bench, state):
    with closing(sqlite3.connect(state / FILE_NAME)) as connection, connection:
        connection.execute("UPDATE engines SET strikes = 110 WHERE name = 'quiet'")
    bench.restart(state=state)
    bench.deliver([])
    assert Prediction.model_validate(bench.retained(engine="north/quiet")).outdated


def test_a_kill_at_any_statement_leaves_the_old_store_and_the_next_start_migrates(state, tmp_path):
    old = contents(state / FILE_NAME)
    with open_store(state):
        new = contents(state / FILE_NAME)
    command = [sys.executable, "-c", KILL_AT_EACH_STATEMENT, STORE]
    *killed, last = map(int, subprocess.check_output(command, cwd=tmp_path).split())
    assert (set(killed), last) == ({-signal.SIGKILL}, 0)
    folders = [tmp_path / str(n) for n in range(len(killed))]
    assert sum((folder / "format-1-backup.db").exists() for folder in folders) > 10  # in mid-script
    for folder in folders:
        assert contents(folder / FILE_NAME) == old
        with open_store(folder):
            assert contents(folder / FILE_NAME) == new
        assert contents(folder / "format-1-backup.db") == old


@pytest.mark.parametrize("function", ["pack_message", "checksum"])
@pytest.mark.parametrize("words", [["prune", "--before", "2000-01-01"], ["status"]])
def test_ctrl_c_in_a_migration_is_not_damage(state, cli, monkeypatch, function, words):
    def interrupt(*_):
        raise KeyboardInterrupt

    old = contents(state / FILE_NAME)
    monkeypatch.setattr(migration, function, interrupt)
    assert cli(*words, "--state", state).exit_code == 130
    assert contents(state / FILE_NAME) == old


def test_a_value_that_a_migration_cannot_take_is_damage_and_not_ctrl_c(state):
    with closing(sqlite3.connect(state / FILE_NAME)) as connection:
        connection.executescript(
            "ALTER TABLE cycles RENAME layout TO was; ALTER TABLE cycles ADD layout INTEGER"
        )
    with pytest.raises(DamageError, match="NOT NULL"), read_store(state):
        pass


def test_the_daemon_logs_a_migration_and_can_be_stopped_in_it(state, broker, cli):
    old = contents(state / FILE_NAME)
    options = ["--state", state, "--bundle", "none", "--http", "off", "--broker", broker.url]
    command = [sys.executable, "-c", STOP_THE_DAEMON, "run", *options]
    stopped = subprocess.run(command, capture_output=True, timeout=DEADLINE)
    assert stopped.returncode == -signal.SIGTERM  # which to systemd is a clean stop
    assert json.loads(stopped.stderr)["event"].startswith("migrating the store from format 1")
    assert contents(state / FILE_NAME) == old
    lines = cli("prune", "--before", "2000-01-01", "--state", state).stderr.splitlines()
    assert [line.split()[0] for line in lines] == ["migrating", "migrated"]


def test_a_store_is_not_migrated_unless_its_copy_is_kept(state, monkeypatch):
    old, copy_to = contents(state / FILE_NAME), Store.copy_to
    monkeypatch.setattr(Store, "copy_to", lambda store, _: copy_to(store, state / "no/folder"))
    with pytest.raises(StoreError, match="cannot write"), open_store(state):
        pass
    assert contents(state / FILE_NAME) == old


@pytest.mark.parametrize("name", ["alert", "response", 'a"b\\', "Å, 'x'"])
def test_unsent_messages_keep_their_topics_whatever_the_prefix_and_names(bench, state, name):
    base = f"plant/7/rul/{name}/{name}"
    sent = [
        ("alert", f"{base}/alert/silent", "", 1),
        ("prediction", f"{base}/prediction", "{}", 0),
        ("notice", f"{base}/rejected", "{}", 0),
        ("notice", f"{base}/response", "{}", 0),
    ]
    with closing(sqlite3.connect(state / FILE_NAME)) as connection, connection:
        connection.execute("DELETE FROM outbox")
        connection.executemany("INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?)", sent)
    bench.restart(state=state, prefix="plant/7/rul")
    bench.deliver([])
    assert [(topic, retain) for topic, _, retain in bench.published] == [row[1::2] for row in sent]


def test_doctor_and_preview_read_an_older_store_and_leave_it_so(state, cli):
    options = ("--state", state, "--bundle", STORE.parents[1] / "bundles-1/lite")
    assert "low_rul would be raised" in cli("preview", *options, "--threshold", 124).stdout
    assert "13 messages to send" in check_store(Settings(state=state))
    assert (state / FILE_NAME).read_bytes() == STORE.read_bytes()


def test_migrating_does_not_hide_that_unsent_messages_were_lost(state, tmp_path):
    file = state / FILE_NAME
    with closing(sqlite3.connect(file)) as connection:
        query = "SELECT (rootpage - 1) * page_size FROM sqlite_schema, pragma_page_size"
        (start,) = connection.execute(f"{query} WHERE name = 'outbox'").fetchone()
    damaged = bytearray(file.read_bytes())
    damaged[start + 3 : start + 5] = (1).to_bytes(2)  # the page now says that it has one cell
    file.write_bytes(damaged)
    with pytest.raises(StoreError, match="damaged"):
        restore(file, tmp_path / "restored")
    with pytest.raises(StoreError, match="damaged"):
        check_store(Settings(state=state))
    with pytest.raises(StoreError, match="damaged"), open_store(state):
        pass
    with read_store(state) as store:  # what is left can still be exported
        assert store.value("SELECT count(*) FROM cycles")
    assert contents(file)[0] == (1,)


def test_a_newer_store_is_not_read_or_restored_either(state, tmp_path):
    with closing(sqlite3.connect(state / FILE_NAME)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(StoreError, match="upgrade rulwatch"), read_store(state):
        pass
    with pytest.raises(StoreError, match="upgrade rulwatch"):
        restore(state / FILE_NAME, tmp_path / "restored")
    assert not (tmp_path / "restored").exists()
