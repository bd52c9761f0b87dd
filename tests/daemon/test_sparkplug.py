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

from rulwatch_daemon import health
from rulwatch_daemon.admin.doctor import check_broker
from rulwatch_daemon.inputs.sparkplug_payload import Payload
from rulwatch_daemon.mqtt.link import Delivery
from rulwatch_daemon.store import missed
from rulwatch_models.cycles.turbofan import CHANNELS
from tests.broker import wait_until
from tests.conftest import need
from tests.daemon.bench import changed, life, named
from tests.daemon.test_gateways import PAGE
from tests.daemon.test_samples import assert_same, stored

FOLDER = Path(__file__).parent / "sparkplug"
ADVISED = tomllib.loads(re.search(r"(?s)### Sparkplug B.*?```toml\n(.*?)```", PAGE)[1])
RECIPE = {key: value for key, value in ADVISED.items() if key != "sparkplug_rebirth"}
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


def packet(kind, day=0, metrics=(), device="/17", seq=None, start=int(1.8e12) - 30 * DAY):
    payload = Payload(timestamp=start + day * DAY, metrics=metrics, seq=seq)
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


def swapped(metrics):
    """As a node sends them once a birth has given T24 the alias of T50, and the reverse."""
    other = {ALIASES["T24"]: ALIASES["T50"], ALIASES["T50"]: ALIASES["T24"]}
    return [one | {"alias": other.get(one["alias"], one["alias"])} for one in metrics]


def born(bench):
    bench.deliver([packet("NBIRTH", seq=255), packet("DBIRTH", 0, metrics(0, birth=True), seq=0)])
    return bench


def test_after_a_gap_in_the_sequence_no_alias_is_used_until_the_birth_that_is_asked_for(make_bench):
    bench = born(make_bench(**ADVISED))
    assert not bench.receiver.take_requests()
    assert not missed.current(bench.store)
    bench.deliver([packet("DDATA", day, swapped(metrics(day)), seq=1 + day) for day in (1, 2)])
    assert bench.reasons() == ["no_birth"] * 2
    assert "node north/edge sent data that never came" in missed.current(bench.store).cause
    assert [topic for topic, _ in bench.receiver.take_requests()] == ["spBv1.0/north/NCMD/edge"]

    birth = packet("DBIRTH", 1, swapped(metrics(1, birth=True)), seq=1)
    bench.deliver([packet("NBIRTH", seq=0), birth, packet("DDATA", 2, swapped(metrics(2)), seq=2)])
    bench.wait(61)
    assert_same(bench.store, life()[:3])


def test_if_that_birth_never_comes_there_is_an_alert_and_nothing_is_lost(make_bench):
    bench = born(make_bench(**ADVISED))
    for day in range(1, 13):
        bench.wait(1000)  # a held sample counts once there has been no good one for 15 minutes
        bench.deliver([packet("DDATA", day, metrics(day), seq=1 + day)])
    assert bench.retained("alert/data_quality")["reason"] == "no_birth"
    bench.restart(sparkplug_rebirth=False)
    bench.follow("reprocess")
    bench.deliver([packet("DDATA", 13, metrics(13), seq=14)])
    bench.wait(61)
    assert_same(bench.store, life()[:14])
    assert bench.retained("alert/data_quality")["state"] == "cleared"


@pytest.mark.parametrize(
    ("numbers", "is_gap"),
    [([1, 2], False), ([0, 0], False), ([None, None], False), ([257, 258], False), ([9, 10], True)],
)
def test_where_no_birth_can_be_asked_for_a_gap_is_told_and_watching_goes_on(
    make_bench, numbers, is_gap
):
    bench = born(make_bench(**RECIPE))
    bench.deliver([packet("DDATA", day, metrics(day), seq=n) for day, n in enumerate(numbers, 1)])
    bench.wait(61)
    assert_same(bench.store, life()[:3])
    assert bool(missed.current(bench.store)) == is_gap
    assert not bench.receiver.take_requests()


@pytest.mark.parametrize("settings", [RECIPE, ADVISED])
def test_a_gap_costs_metrics_by_name_neither_their_values_nor_their_types(make_bench, settings):
    bench = make_bench(**settings, bundle="none")
    flow = {"name": "flow", "alias": 1, "double_value": 1}
    temp = {"name": "temp", "alias": 2, "int_value": 2**32 - 40}
    birth = packet("DBIRTH", 0, [flow, temp | {"datatype": 3}], seq=1)  # 3 is Int32
    bench.deliver([birth, packet("DDATA", 1, [temp], seq=3)])
    bench.wait(61)
    assert bench.recorded() == [{"flow": 1, "temp": -40}] * 2


@pytest.mark.parametrize("is_queued", [False, True])
def test_a_birth_while_the_daemon_is_away_is_either_kept_or_known_to_be_possible(
    make_broker, subscribe, make_daemon, is_queued
):
    broker = make_broker(f"queue_qos0_messages {str(is_queued).lower()}")
    client = subscribe(broker)

    def send(kind, day, metrics, seq):
        client.client.publish(*packet(kind, day, metrics, seq=seq, start=START)[:2])
        client.publish("flush", {})

    daemon = make_daemon(broker, **ADVISED).until_online(client)
    assert ("queue_qos0_messages" in check_broker(daemon.settings)) != is_queued
    send("DBIRTH", 0, metrics(0, birth=True), 1)
    daemon.until(lambda: daemon.store.value("SELECT count(*) FROM steps"))
    daemon.close()
    send("NBIRTH", 1, [], 0)
    send("DBIRTH", 1, swapped(metrics(1, birth=True)), 1)

    daemon = make_daemon(broker, **ADVISED).until_online(client, 2)
    send("DDATA", 2, swapped(metrics(2)), 2)  # the very number that was due
    if is_queued:
        daemon.until(lambda: len(stored(daemon.store)) == 2)
        assert_same(daemon.store, life()[:2])
    else:
        daemon.until(lambda: client.payloads("rul/north/17/rejected", reason="no_birth"))
        daemon.until(lambda: client.on("spBv1.0/north/NCMD/edge"))
    assert not health.problems()  # a restart alone shows no loss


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
    assert tomllib.loads(advice) == ADVISED
    (config := tmp_path / "rulwatch.toml").write_text(advice)
    assert cli("doctor", "--bundle", "lite", "--config", config, "--message", birth).exit_code == 0
