"""A store that release 0.1.0 wrote opens whole. tests/fixtures/store-1 says how it was made."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from rulwatch_daemon.store import FILE_NAME
from tests.daemon.bench import TOLERANCE, message

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORE = FIXTURES / "store-1" / FILE_NAME
RELEASED = json.loads(gzip.decompress(STORE.with_name("expected.json.gz").read_bytes()))
SETTINGS = {"bundle": str(FIXTURES / "bundles-1/lite"), "thresholds": {"south": {"threshold": 40}}}


@pytest.fixture
def state(tmp_path) -> Path:
    (folder := tmp_path / "main").mkdir()
    shutil.copyfile(STORE, folder / FILE_NAME)
    return folder


def assert_keeps(ours, released, tolerance: float = 0) -> None:
    """All that the release said is still said. A later one may add fields."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_keeps(ours[key], value, tolerance)
    elif isinstance(released, list):
        for pair in zip(ours, released, strict=True):
            assert_keeps(*pair, tolerance)
    elif isinstance(released, float):
        assert ours == pytest.approx(released, abs=tolerance, rel=0)
    else:
        assert ours == released


def assert_whole(cli, state: Path) -> None:
    def output(*words) -> str:
        return cli(*words, "--state", state).stdout

    assert output("export") == RELEASED["export"]
    status = json.loads(output("status", "--json"))
    # The release ranked a silent engine among the healthy ones.
    status["engines"].insert(9, status["engines"].pop(2))
    assert_keeps(status, RELEASED["status"])
    for engine, history in RELEASED["history"].items():
        assert_keeps(json.loads(output("history", engine, "--json")), history)


def test_reading_shows_the_whole_record_and_leaves_the_file_as_it_was(cli, state):
    assert_whole(cli, state)
    assert (state / FILE_NAME).read_bytes() == STORE.read_bytes()


def test_the_record_is_whole_after_the_daemon_has_opened_it(bench, cli, state):
    bench.restart(state=state, **SETTINGS)
    assert_whole(cli, state)


def test_a_backup_of_it_can_be_restored(cli, state, tmp_path):
    cli("backup", tmp_path / "backup.db", "--state", state)
    cli("restore", tmp_path / "backup.db", "--state", tmp_path / "restored")
    assert_whole(cli, tmp_path / "restored")


def test_the_next_messages_give_the_same_predictions_and_alerts(bench, state):
    bench.restart(state=state, **SETTINGS)
    bench.now, bench.online_seconds = RELEASED["clock"]
    bench.deliver([])
    assert_keeps(bench.published, RELEASED["unsent"])
    bench.published.clear()
    bench.deliver(
        [
            message(topic, payload)._replace(mid=mid, qos=int(again), dup=again)
            for topic, payload, mid, again in RELEASED["next"]
        ]
    )
    bench.tend()
    # An alert's detail quotes a lower bound, which may differ within the tolerance.
    expected = [
        [topic, body and {key: body[key] for key in body.keys() - {"detail"}}, retain]
        for topic, body, retain in RELEASED["published"]
    ]
    by_topic = (sorted(each, key=lambda one: one[0]) for each in (bench.published, expected))
    assert_keeps(*by_topic, TOLERANCE)


def test_its_unsent_messages_still_go_out(broker, subscribe, make_daemon, state):
    client = subscribe(broker)
    daemon = make_daemon(broker, **SETTINGS)

    def all_received() -> bool:
        received = [(one.topic, json.loads(one.payload or "null")) for one in client.messages]
        return all((topic, body) in received for topic, body, _ in RELEASED["unsent"])

    daemon.until(lambda: all_received() and not daemon.outbox())
