"""A site of simulated pumps follows docs/first-day.md, by the page's own commands and settings."""

import json
import re
import shlex
import signal
from pathlib import Path

import structlog
from typer.testing import CliRunner

from rulwatch.main import app
from rulwatch_daemon.settings import Settings
from rulwatch_replay.simulate import pumps
from tests.broker import wait_until

PAGE = (Path(__file__).parents[2] / "docs/first-day.md").read_text("utf-8")
STATUS = "rul/daemon/main/status"


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL)


def simulated_lives():
    """By engine, from 11 on. One cycle here is ten of the simulator's."""
    frame = pumps(12, seed=0).to_frame().query("cycle % 10 == 0").eval("cycle = cycle // 10")
    return {
        f"north/{int(name) + 10}": own.drop(columns="engine").to_dict("records")
        for name, own in frame.groupby("engine", sort=False)
    }


class Site:
    """Takes the page's commands and settings in their order."""

    def __init__(self, client):
        self.client = client
        self.commands = [line for block in blocks("sh") for line in block.splitlines()]
        self.settings, self.lives = blocks("toml"), simulated_lives()
        self.sent = dict.fromkeys(self.lives, 0)

    def next_command(self, start):
        assert self.commands[0].startswith(start)
        return shlex.split(self.commands.pop(0))[1:]

    def follow(self, name, *more):
        return self.run(*self.next_command(f"rulwatch {name}"), *more)

    def run(self, *words):
        result = CliRunner().invoke(app, words, catch_exceptions=False, env={"COLUMNS": "200"})
        assert result.exit_code == 0, result.output
        return result.stdout

    def send(self, engine, upto=None):
        """In one message, what the engine has run since the last. It waits until that is stored."""
        cycles = self.lives[engine][self.sent[engine] : upto]
        self.sent[engine] += len(cycles)
        self.client.publish(f"rul/{engine}/cycle", cycles)
        wait_until(lambda: self.standings().get(engine, {}).get("cycle") == self.sent[engine])

    def standings(self):
        engines = json.loads(self.run("status", "--json"))["engines"]
        return {f"{one['fleet']}/{one['engine']}": one for one in engines}

    def load(self, daemon):
        config, line = Path("rulwatch.toml"), self.settings.pop(0)
        config.write_text(re.sub("bundle = .*\n", line, config.read_text()))
        name = line.split('"')[1].split("/")[-1]
        daemon.send_signal(signal.SIGHUP)
        wait_until(lambda: self.client.payloads(STATUS)[-1]["bundle"].startswith(f"{name}@"))


def test_a_site_goes_from_nothing_to_a_scored_model(
    broker, subscribe, rulwatch, tmp_path, monkeypatch, request
):
    request.addfinalizer(structlog.reset_defaults)
    monkeypatch.chdir(tmp_path)
    for key in Settings.model_fields:
        monkeypatch.delenv(f"RULWATCH_{key.upper()}", raising=False)
    client = subscribe(broker)
    site = Site(client)
    assert json.loads(blocks("json")[0]).keys() == site.lives["north/17"][0].keys()

    # Record.
    config = site.settings.pop(0).replace("mqtt://127.0.0.1:1883", broker.url)
    Path("rulwatch.toml").write_text(config + 'http = "off"\n')
    key, value = site.next_command("export")[0].split("=")
    monkeypatch.setenv(key, value)
    site.follow("doctor")
    daemon = rulwatch.start(*site.next_command("rulwatch run"), env={key: value})
    client.wait_for(STATUS, state="online")
    for engine in site.lives:
        site.send(engine, 70)
    assert site.follow("status").count("no prediction") == len(site.lives)

    # Watch.
    said = site.follow("candidate")
    assert re.search("Settings +speed", said)
    assert "only watches" in said
    site.load(daemon)
    failing, worn, later = (
        ["north/17", *(f"north/{n}" for n in range(11, 15))],
        "north/21",
        "north/22",
    )
    for engine in (*failing, worn):
        site.send(engine, -15)
        (alert,) = client.wait_for(f"rul/{engine}/alert/anomaly")
        assert "vibration" in [one["sensor"] for one in alert["evidence"]]
    assert len(client.on("rul/north/+/alert/+")) == len(failing) + 1
    assert site.follow("status").count("anomaly warning") == len(failing) + 1
    site.follow("ack")

    # The first failures.
    for engine in failing:
        site.send(engine)
    site.follow("overhaul")
    site.follow("retire")
    for engine in failing[1:]:
        site.run("retire", engine, "--failed")
    assert not client.on("rul/north/+/prediction")

    # Predict.
    said = site.follow("candidate", "--effort", "0.05")
    assert re.search(f"{worn} .*low_rul would be raised.*anomaly would no longer", said)
    site.load(daemon)
    client.wait_for(f"rul/{worn}/alert/low_rul")
    assert "now predicts RUL" in client.wait_for(f"rul/{worn}/alert/anomaly", 2)[-1]["detail"]
    site.run("ack", worn, "--kind", "anomaly")
    client.wait_for(f"rul/{worn}/alert/anomaly", state="cleared")

    # Check.
    site.send(later, -20)
    client.wait_for(f"rul/{later}/alert/low_rul")
    site.send(later)
    site.run("retire", later, "--failed")
    card = site.follow("scorecard")
    assert "1 warned of, 0 missed" in card
    assert re.search("by watch@.*\n.*None, since.*\n.* 6 ended while not predicted", card)
    assert not client.on("rul/north/+/alert/scorecard")
    assert not client.on("rul/north/+/rejected")
    assert (site.commands, site.settings) == ([], [])
