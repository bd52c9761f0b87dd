"""Sparkplug B: from Eclipse's own client through Mosquitto, and the rarer cases without either."""

import json
import re
import shutil
import subprocess
import time
import tomllib
from pathlib import Path

import numpy as np
import pytest

from rulwatch_daemon.inputs.sparkplug_payload import Payload
from rulwatch_daemon.mqtt.link import Delivery
from rulwatch_models.cycles.turbofan import CHANNELS
from tests.broker import wait_until
from tests.conftest import need
from tests.daemon.bench import changed, life, named
from tests.daemon.test_gateways import PAGE
from tests.daemon.test_samples import assert_same, stored

FOLDER = Path(__file__).parent / "sparkplug"
RECIPE = tomllib.loads(re.search(r"(?s)### Sparkplug B.*?```toml\n(.*?)```", PAGE)[1])
DAY, PREDICTION = 86_400_000, "rul/north/17/prediction"
START = (int(time.time()) * 1000 // DAY - 30) * DAY
ALIASES = {name: alias for alias, name in enumerate(CHANNELS.names)}


@pytest.fixture
def edge(broker):
    """Calls a method of Eclipse's client, in a process that is `edge.process`."""
    installed = shutil.which("node") and (FOLDER / "node_modules/sparkplug-client").exists()
    need(
        installed, "needs Node, and: npm install --prefix tests/daemon/sparkplug --no-package-lock"
    )
    command = ["node", FOLDER / "node.js", broker.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as process:

        def call(*words):
            print(json.dumps(words), file=process.stdin, flush=True)

        call.process = process
        yield call
        process.kill()


def report(day, *, birth=False):
    """A birth has every metric by name. Data has those that changed, by alias."""
    now, before = named(life()[day]), named(life()[day - 1])
    metrics = [
        {"alias": ALIASES[name], "type": "Double", "value": value}
        | ({"name": f"Sensors/{name}"} if birth else {})
        for name, value in now.items()
        if birth or value != before[name]
    ]
    return {"timestamp": START + day * DAY, "metrics": metrics}


def be_born(edge):
    edge("publishNodeBirth", {"timestamp": START, "metrics": []})
    edge("publishDeviceBirth", "17", report(0, birth=True))


def test_a_birth_a_restart_data_by_exception_and_a_death(broker, subscribe, make_daemon, edge):
    client, settings = subscribe(broker), RECIPE | {"cycle_wait": "1h"}
    daemon = make_daemon(broker, **settings).until_online(client)
    be_born(edge)
    daemon.until(lambda: daemon.store.value("SELECT count(*) FROM steps"))
    daemon.close()

    daemon = make_daemon(broker, **settings).until_online(client, 2)
    for day, algorithm in enumerate([None, "DEFLATE", "GZIP", None], 1):
        options = {"compress": bool(algorithm), "algorithm": algorithm}
        edge("publishDeviceData", "17", report(day), options)
    assert len(report(1)["metrics"]) < len(ALIASES)
    daemon.until(lambda: client.payloads(PREDICTION, cycle=4))
    assert_same(daemon.store, life()[:4])

    edge.process.kill()  # so that the broker sends its will
    daemon.until(lambda: not daemon.store.value("SELECT count(*) FROM sparkplug"))
    assert not client.on("spBv1.0/+/NCMD/#") + client.on("rul/+/+/rejected")


@pytest.mark.parametrize("allowed", [False, True])
def test_a_missed_birth_is_asked_for_only_if_allowed(broker, subscribe, make_daemon, edge, allowed):
    client = subscribe(broker)
    be_born(edge)
    wait_until(lambda: client.on("spBv1.0/north/DBIRTH/edge/17"))
    daemon = make_daemon(broker, **RECIPE, sparkplug_rebirth=allowed).until_online(client)
    edge("publishDeviceData", "17", report(1))
    (rejection,) = daemon.until(lambda: client.payloads("rul/north/17/rejected"))
    assert (rejection["reason"], rejection["held"]) == ("no_birth", True)
    if allowed:
        daemon.until(lambda: len(client.on("spBv1.0/north/DBIRTH/edge/17")) == 2)
        edge("publishDeviceData", "17", report(1))
        daemon.until(lambda: client.payloads(PREDICTION))
        assert_same(daemon.store, life()[:1])
    daemon.close()
    wait_until(lambda: client.payloads("rul/daemon/main/status", state="offline"))
    assert len(client.on("spBv1.0/+/NCMD/#")) == allowed


def test_eclipses_types_templates_nulls_and_qualities(broker, subscribe, make_daemon, edge):
    client = subscribe(broker)
    daemon = make_daemon(broker, **RECIPE).until_online(client)
    bad = {"Quality": {"type": "Int32", "value": 500}}
    odd = {
        "T2": {"type": "Int16", "value": -40},
        "P2": {"type": "Int32", "value": -70_000},
        "P15": {"type": "Float", "value": 21.5},
        "epr": {"type": "String", "value": "1.3"},
        "farB": {"type": "Double", "value": None},
        "Nf_dmd": {"type": "Double", "value": 7, "properties": bad},
        "PCNfR_dmd": {"type": "UInt64", "value": 2**40},
    }
    members = [
        {"name": name, "type": "Double", "value": value} | odd.get(name, {})
        for name, value in named(life()[0]).items()
    ]
    template = {"templateRef": "Engine", "isDefinition": False, "metrics": members}
    metrics = [{"name": "Core", "type": "Template", "value": template}]
    edge("publishDeviceBirth", "17", {"timestamp": START, "metrics": metrics})
    later = {"name": "Core/T50", "type": "Double", "value": 1400}
    edge("publishDeviceData", "17", {"timestamp": START + DAY, "metrics": [later]})
    daemon.until(lambda: client.payloads(PREDICTION))
    expected = dict(zip(odd, [-40, -70_000, 21.5, 1.3, np.nan, np.nan, 2**40], strict=True))
    assert_same(daemon.store, [changed(life()[0], **expected)])


def packet(kind, day=0, metrics=(), device="/17", seq=0):
    payload = Payload(timestamp=int(1.8e12) + (day - 30) * DAY, metrics=metrics, seq=seq)
    return Delivery(
        f"spBv1.0/north/{kind}/edge{device * (kind[0] == 'D')}", payload.SerializeToString()
    )


def metrics(day, *, birth=False, **more):
    return [
        {"alias": ALIASES[name], "double_value": value, **({"name": name} if birth else {}), **more}
        for name, value in named(life()[day]).items()
    ]


def bd_seq(number):
    return [{"name": "bdSeq", "long_value": number}]


@pytest.mark.parametrize(
    ("death", "is_dead"),
    [
        (packet("DDEATH"), True),
        (packet("NDEATH", 0, bd_seq(2)), True),
        (packet("NDEATH", 0, bd_seq(1)), False),
    ],
)
def test_a_death_ends_the_aliases_unless_it_is_an_old_connections(make_bench, death, is_dead):
    bench = make_bench(**RECIPE)
    birth = packet("DBIRTH", 0, metrics(0, birth=True))
    bench.deliver([packet("NBIRTH", 0, bd_seq(2)), birth, death, packet("DDATA", 1, metrics(1))])
    assert bench.reasons() == ["no_birth"] * is_dead
    if is_dead:
        bench.restart(columns={f"alias {alias}": name for name, alias in ALIASES.items()})
        bench.follow("reprocess")
    bench.wait(61)
    bench.assert_follows(life()[:2])


def test_history_goes_to_its_own_step_and_other_traffic_is_passed_over(make_bench):
    bench = make_bench(**RECIPE | {"cycle_topic": "spBv1.0/{fleet}/+/{engine}"})
    past = metrics(1, is_historical=True, timestamp=int(1.8e12) - 29 * DAY)
    bench.deliver(
        [
            packet("NBIRTH", 0, metrics(0, birth=True)),
            packet("NDATA", 2, metrics(2) + past),
            packet("NCMD", 3, metrics(3)),
            packet("DBIRTH", 4, metrics(4, birth=True)),
            packet("NDATA", 5, [{"name": "uptime", "long_value": 5}]),
            Delivery("spBv1.0/north/NDATA/edge", b"\xff\xff"),
        ]
    )
    bench.wait(61)
    assert bench.reasons("north/edge") == ["invalid"]
    assert_same(bench.store, life()[:3])


def test_a_gap_in_the_sequence_asks_for_one_rebirth(make_bench):
    bench = make_bench(**RECIPE, sparkplug_rebirth=True)
    bench.deliver([packet("NBIRTH", seq=255), packet("DBIRTH", 0, metrics(0, birth=True), seq=0)])
    assert not bench.receiver.take_requests()
    bench.deliver([packet("DDATA", day, metrics(day), seq=2 * day) for day in (1, 2)])
    assert [topic for topic, _ in bench.receiver.take_requests()] == ["spBv1.0/north/NCMD/edge"]
    assert len(stored(bench.store)) == 2


def test_two_folders_with_one_name_are_refused_until_one_is_ignored(make_bench):
    bench = make_bench(**RECIPE)
    limit = [{"name": "Limits/T50", "double_value": 1500}]
    bench.deliver([packet("DBIRTH", 0, metrics(0, birth=True) + limit)])
    assert "'Limits.T50'" in bench.on("rejected")[0]["detail"]
    bench.restart(columns={"Limits.T50": "ignore"})
    bench.follow("reprocess")
    bench.wait(61)
    bench.assert_follows(life()[:1])


def test_doctor_knows_a_birth(cli, tmp_path):
    (birth := tmp_path / "birth").write_bytes(packet("DBIRTH", 0, metrics(0, birth=True)).payload)
    advice = cli("doctor", "--bundle", "lite", "--message", birth).output.partition("[table]:")[2]
    assert tomllib.loads(advice) == RECIPE
    (config := tmp_path / "rulwatch.toml").write_text(advice)
    assert cli("doctor", "--bundle", "lite", "--config", config, "--message", birth).exit_code == 0
