import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing

import pytest

from rulwatch.demo import play
from rulwatch_daemon.admin.transfer import import_table
from rulwatch_daemon.web.outlook import OutlookQuery, outlook
from rulwatch_replay.simulate import turbofans
from tests.broker import DEADLINE, wait_until
from tests.daemon.bench import Bench

DEMO = ("demo", "--bundle", "lite")


def ports_in_use(output: str) -> list[int]:
    def listens(port: int) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    return [port for port in map(int, re.findall(r"127.0.0.1:(\d+)", output)) if listens(port)]


def test_the_demo_shows_nasas_engines_whatever_the_users_settings(
    rulwatch, nasa, mosquitto_installed
):
    settings = {"RULWATCH_PREFIX": "plant", "RULWATCH_FLEETS": "north"}
    output = rulwatch(*DEMO, "--data", nasa, "--seconds", 0.5, env=settings).stdout
    for expected in ("NASA's test_FD001.txt", "(Mosquitto)", "http://127.0.0.1:", "low_rul"):
        assert expected in output


def test_without_mosquitto_data_or_torch_the_demo_still_runs(tmp_path):
    code = (
        "import sys; sys.modules['torch'] = None;"
        "import rulwatch_replay.mosquitto as m; m.find_mosquitto = lambda: None;"
        "from rulwatch.main import main; main()"
    )
    command = [sys.executable, "-c", code, *DEMO, "--seconds", "0.5"]
    environment = os.environ | {"RULWATCH_DATA": str(tmp_path)}
    output = subprocess.check_output(command, env=environment, text=True, timeout=5 * DEADLINE)
    for expected in ("simulated engines", "amqtt", "critical engine", "The most urgent of 40"):
        assert expected in output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_nothing_behind(number, rulwatch, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    demo, log = rulwatch.start(*DEMO, env={"TMPDIR": str(scratch)}), tmp_path / "rulwatch.log"
    wait_until(lambda: "Page" in log.read_text(), "the demo to start")
    assert list(scratch.glob("rulwatch-demo-*"))
    demo.send_signal(number)
    assert demo.wait(DEADLINE) == 0
    assert not list(scratch.glob("rulwatch-demo-*"))
    assert not ports_in_use(log.read_text())


def test_a_data_folder_without_the_data_is_an_error(rulwatch, tmp_path):
    result = rulwatch(*DEMO, "--data", tmp_path, check=False)
    assert result.returncode == 1
    assert "test_FD001.txt: No such file" in result.stderr


def test_the_demos_engines_are_in_the_outlook_from_start_to_end(tmp_path):
    with closing(Bench(tmp_path)) as bench:
        for table in play._split(turbofans(3, seed=0)):
            import_table(bench.store, bench.policy, table, play.FLEET)
            assert outlook(bench.store, OutlookQuery(fleet=play.FLEET), time.time()).counted == 3
