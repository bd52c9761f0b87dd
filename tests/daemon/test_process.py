"""`rulwatch run` as a process: signals, systemd, crashes and a disk that fails."""

import json
import resource
import signal
import socket
from tempfile import TemporaryDirectory

import pytest

from rulwatch_daemon.errors import CommandError, StoreError
from rulwatch_daemon.store import open_store, read_store
from tests.broker import DEADLINE, wait_until
from tests.daemon.bench import life

CYCLE, PREDICTION = "rul/north/17/cycle", "rul/north/17/prediction"
ALERT, STATUS = "rul/north/17/alert/low_rul", "rul/daemon/main/status"


@pytest.fixture
def config(broker, tmp_path):
    path = tmp_path / "rulwatch.toml"
    path.write_text(f'broker = "{broker.url}"\nstate = "state"\nbundle = "lite"\nhttp = "off"\n')
    return path


def stored_cycles(tmp_path) -> int:
    with read_store(tmp_path / "state") as store:
        return store.value("SELECT count(*) FROM cycles")


def test_systemd_hears_of_start_health_and_stop_and_the_log_is_json(
    broker, subscribe, rulwatch, config, tmp_path
):
    client = subscribe(broker)
    with TemporaryDirectory() as short, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"{short}/notify")
        systemd.settimeout(DEADLINE)
        daemon = rulwatch.start("run", "--config", config, env={"NOTIFY_SOCKET": f"{short}/notify"})
        wait_until(lambda: systemd.recv(999) == b"READY=1")
        wait_until(lambda: systemd.recv(999) == b"STATUS=online")
        wait_until(lambda: systemd.recv(999) == b"WATCHDOG=1")
        with pytest.raises(StoreError, match="another rulwatch"), open_store(tmp_path / "state"):
            pass
        daemon.terminate()
        wait_until(lambda: systemd.recv(999) == b"STOPPING=1")
    assert daemon.wait(DEADLINE) == 0
    client.wait_for(STATUS, state="offline")
    lines = (tmp_path / "rulwatch.log").read_text().splitlines()
    assert {"started", "online", "stopped"} <= {json.loads(line)["event"] for line in lines}


def test_sighup_applies_a_new_threshold_and_a_bad_file_leaves_the_old_running(
    broker, subscribe, rulwatch, config, tmp_path
):
    client, sound = subscribe(broker), config.read_text()
    daemon = rulwatch.start("run", "--config", config)
    client.wait_for(STATUS, state="online")
    config.write_text(sound.replace("lite", "nowhere"))
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: "reload failed" in (tmp_path / "rulwatch.log").read_text())
    wait_until(lambda: "reload failed" in str(client.payloads(STATUS)[-1]["problems"]))
    client.publish(CYCLE, life()[:120])
    client.wait_for(PREDICTION, cycle=120)
    assert not client.on(ALERT)

    config.write_text(sound + "threshold = 124\n")
    daemon.send_signal(signal.SIGHUP)
    assert client.wait_for(ALERT)[0]["threshold"] == 124
    wait_until(lambda: not client.payloads(STATUS)[-1]["problems"])
    client.publish(CYCLE, life()[120])
    client.wait_for(PREDICTION, cycle=121)
    assert stored_cycles(tmp_path) == 121


def test_a_kill_loses_nothing_and_changes_nothing(broker, subscribe, rulwatch, config, bench):
    client, cycles = subscribe(broker), life()
    daemon = rulwatch.start("run", "--config", config)
    client.wait_for(STATUS, state="online")
    for cycle in cycles:
        client.publish(CYCLE, cycle)
        if cycle["cycle"] in (60, len(cycles) - 20):
            client.wait_for(PREDICTION, cycle=cycle["cycle"] - 10)
            daemon.kill()
            daemon.wait()
            daemon = rulwatch.start("run", "--config", config)
    client.wait_for(STATUS, state="offline")  # the will
    client.wait_for(PREDICTION, cycle=len(cycles))

    def essence(messages, *keys):
        return {tuple(message[key] for key in keys) for message in messages}

    bench.send(*cycles)
    undisturbed = essence(bench.on("alert/low_rul"), "id", "revision", "cycle")
    assert essence(client.payloads(ALERT), "id", "revision", "cycle") == undisturbed
    assert len(essence(client.payloads(PREDICTION), "cycle", "lower", "issued")) == len(cycles)


def test_a_store_that_cannot_be_written_takes_the_daemon_offline_until_it_can(
    broker, subscribe, rulwatch, config, tmp_path
):
    client = subscribe(broker)
    daemon = rulwatch.start("run", "--config", config)
    client.wait_for(STATUS, state="online")
    client.publish(CYCLE, life()[:10])
    client.wait_for(PREDICTION, cycle=10)

    # The kernel now refuses every write to a file, the log's included.
    _, unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (0, unlimited))
    for cycle in life()[10:]:
        client.publish(CYCLE, cycle)
    client.wait_for(STATUS, state="offline")
    assert stored_cycles(tmp_path) == 10
    assert daemon.poll() is None

    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    client.wait_for(ALERT, severity="critical")
    predictions = client.wait_for(PREDICTION, cycle=len(life())) and client.payloads(PREDICTION)
    assert {prediction["cycle"] for prediction in predictions} == set(range(1, len(life()) + 1))
    assert stored_cycles(tmp_path) == len(life())


def test_a_command_that_no_daemon_answers_says_how_to_try_again(broker, cli):
    with pytest.raises(CommandError, match=r"no daemon answered.*--id \w+"):
        cli("park", "north/17", "--broker", broker.url, "--wait", 0.1)
    with pytest.raises(CommandError, match="no alert on rul/north/17/alert/silent"):
        cli("ack", "north/17", "--broker", broker.url, "--kind", "silent")
