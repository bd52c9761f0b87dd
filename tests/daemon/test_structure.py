"""What the layout promises, where import-linter cannot see it."""

import ast
import re
from pathlib import Path

from rulwatch_daemon.store.outbox import Outbox
from tests.daemon.bench import life

ROOT = Path(__file__).parents[2]
DAEMON = ROOT / "daemon/rulwatch_daemon"
SQL = re.compile(
    r"\b(SELECT|INSERT|UPDATE|DELETE FROM|REPLACE INTO|PRAGMA|WHERE|VACUUM|ORDER BY)\b"
)
RUNS_SQL = re.compile(r"\.execute(many|script)?\b|store\.(value|connection)\b")


def has_sql(file: Path) -> bool:
    source = file.read_text("utf-8")
    texts = [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
    return bool(RUNS_SQL.search(source) or any(SQL.search(str(text)) for text in texts))


def test_only_the_store_holds_sql():
    packages = ("cli", "daemon", "models", "replay", "training")
    files = [file for package in packages for file in (ROOT / package).rglob("*.py")]
    assert {file.parent for file in files if has_sql(file)} == {DAEMON / "store"}


def test_the_core_does_not_reach_for_topics_through_the_settings():
    cores = {file.name: file.read_text("utf-8") for file in (DAEMON / "core").glob("*.py")}
    assert "monitor.py" in cores
    assert not [name for name, source in cores.items() if ".topics" in source]


def test_a_second_output_gets_the_events_that_it_asked_for_at_its_own_pace(bench):
    Outbox(bench.store, "pager").subscribe(["alert"])
    bench.restart()
    bench.send(*life())  # MQTT delivers all of its events, and the pager none
    pager = Outbox(bench.store, "pager")
    assert pager.read(alerts=False, after=0, limit=9) == []
    (first, warning), (_, critical) = pager.read(alerts=True, after=0, limit=9)
    assert (warning.fleet, warning.engine, warning.alert_kind) == ("north", "17", "low_rul")
    assert len(bench.on("alert/low_rul")) == 2

    Outbox(bench.store, "mqtt").mark_outdated()
    Outbox(bench.store, "mqtt").repost(everything=True)
    assert [event.latest for _, event in pager.read(alerts=True, after=0, limit=9)] == [1, 1]
    pager.remove([first])
    assert [event for _, event in pager.read(alerts=True, after=0, limit=9)] == [critical]
