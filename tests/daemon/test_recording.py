"""`bundle = "none"`: what is recorded, what is refused, and the commands."""

import csv
import json
import tomllib

import numpy as np
import pytest

from rulwatch_daemon.channels import MAX_CHANNELS
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.errors import SettingsError
from rulwatch_daemon.inputs.sparkplug_payload import Payload
from rulwatch_daemon.mqtt.link import Delivery
from rulwatch_daemon.settings import Settings, load_settings
from rulwatch_daemon.web.detail import detail
from rulwatch_daemon.web.overview import Query, overview
from rulwatch_daemon.web.tables import csv_rows
from rulwatch_models.errors import BundleError, DataError
from rulwatch_models.files.reading import read_table
from tests.daemon.bench import life, named
from tests.daemon.test_gateways import KEPWARE, RECIPES

HOURLY = {"cycle_from": "time", "cycle_step": "1h"}
START = 1_799_900_000 // 3600 * 3600


def pump(number, **more):
    return {"cycle": number, "flow": 50.0 + number, "temp": 20.0 - number / 8, **more}


def pumps(first, last, **more):
    return [pump(number, **more) for number in range(first, last + 1)]


@pytest.fixture
def bench(make_bench):
    return make_bench(bundle="none")


@pytest.fixture
def on_store(bench, cli):
    return lambda *words: cli(*words, "--state", bench.settings["state"])


@pytest.fixture
def export(on_store):
    return lambda *words: list(csv.reader(on_store("export", *words).stdout.splitlines()))


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ({"Öl (°C)": "71.5", "n": 3, "fw": "1.2.3", "on": True}, {"Öl (°C)": 71.5, "n": 3}),
        ({"values": {"a": 1, "b": None}, "serial": 99, "ts": START, "life": 1}, {"a": 1}),
        ({"in": {"t": 1}, "out": {"t": 2}, "t": 3}, {"in.t": 1, "out.t": 2, "t": 3}),
        ({"a": {"value": 1, "q": 192, "max": 9}, "b": {"v": 2, "q": "Bad"}}, {"a": 1}),
        ({"mains": {"v": 230, "i": 5}, "errors": {"t": 2014}}, {"mains.v": 230, "mains.i": 5}),
        ({"settings": [1], "sensors": [None, 3]}, {"setting_1": 1, "sensor_2": 3}),
        ({"motor": 71, "settings": "auto", "wave": [1, 2], "": 1, "x": 1e39}, {"motor": 71}),
    ],
)
def test_every_number_is_recorded_under_the_gateways_name(bench, sent, expected):
    bench.send({"cycle": 1} | sent)
    assert bench.recorded() == [expected]
    assert not bench.published


def test_columns_rename_and_ignore(make_bench):
    columns = {"a": "flow", "in.t": "inlet", "seq": "ignore", "cfg": "ignore", "sensor_1": "rpm"}
    bench = make_bench(bundle="none", columns=columns)
    sent = {"values": {"a": 1}, "in": {"t": 2, "seq": 3}, "cfg": {"x": 4}, "sensors": [5]}
    bench.send({"cycle": 1} | sent)
    assert bench.recorded() == [{"flow": 1, "inlet": 2, "rpm": 5}]


@pytest.mark.parametrize("name", RECIPES)
def test_each_gateways_recipe_records_its_readings(make_bench, name):
    settings, messages = RECIPES[name]
    bench = make_bench(bundle="none", **tomllib.loads(settings))
    bench.deliver([Delivery(topic, payload.encode()) for topic, payload in messages])
    bench.wait(3 * 86_400)
    (cycle,) = bench.recorded("north/P7")
    assert {key.removeprefix("fields."): one for key, one in cycle.items()}.items() >= {
        ("T24", 641.9),
        ("T50", 1401.5),
    }
    assert not bench.published


def test_tags_with_one_last_part_stay_apart(make_bench):
    bench = make_bench(bundle="none", select=KEPWARE)
    tags = {"P7.cycle": 1, "P7.flow": 2, "P7.In.temp": 3, "P7.Out.temp": 4}
    bench.send({"values": [{"id": tag, "v": value} for tag, value in tags.items()]})
    assert bench.recorded() == [{"flow": 2, "P7.In.temp": 3, "P7.Out.temp": 4}]


def test_sparkplug_metrics_are_recorded_whole_and_aliases_wait_for_a_birth(make_bench):
    bench = make_bench(bundle="none", cycle_topic="spBv1.0/{fleet}/+/{engine}", **HOURLY)

    def send(kind, hour, *metrics, node="17"):
        payload = Payload(timestamp=(START + hour * 3600) * 1000, metrics=metrics)
        bench.deliver([Delivery(f"spBv1.0/north/{kind}/{node}", payload.SerializeToString())])

    names = ("In/temp", "Out/temp", "bdSeq", "Node Control/Scan Rate")
    send("NBIRTH", 0, *({"name": n, "alias": i, "double_value": i} for i, n in enumerate(names)))
    send("NDATA", 1, {"alias": 1, "double_value": 5})
    send("NDATA", 1, {"alias": 1, "double_value": 5}, node="18")
    bench.wait(86_400)
    assert bench.recorded() == [{"In/temp": 0, "Out/temp": 1}, {"In/temp": 0, "Out/temp": 5}]
    assert bench.reasons("north/18") == ["no_birth"]


def test_channels_come_and_go_and_a_repeat_is_still_known(bench):
    cycles = [pump(1), pump(2, vib=0.5), {"cycle": 3, "vib": 0.25, "flow": None}, pump(4)]
    bench.send(*cycles)
    bench.send({"cycle": 1, "amps": 7}, engine="south/1")
    bench.restart()
    bench.send(*(dict(reversed(cycle.items())) for cycle in cycles), pump(5))
    assert [sorted(cycle) for cycle in bench.recorded()] == [
        ["flow", "temp"],
        ["flow", "temp", "vib"],
        ["vib"],
        *[["flow", "temp"]] * 2,
    ]
    assert bench.recorded("south/1") == [{"amps": 7}]
    assert not bench.published
    assert bench.store.value("SELECT count(*) FROM layouts") == 3


def test_samples_fold_by_their_rules_whenever_a_channel_first_comes(make_bench):
    rules = {"Vib": "most", "T (in)": "least", "elsewhere": "last"}
    bench = make_bench(bundle="none", cycle_rules=rules, **HOURLY)
    rows = [{"flow": 1}, {"vib": 3, "T (out)": 2}, {"flow": 2, "vib": 9, "T (out)": 4}, {"vib": 6}]
    rows = [row | {"time": START + index} for index, row in enumerate(rows)]
    for index in range(len(rows)):
        bench.send(*rows[: index + 1])  # all but the last are repeats
        bench.restart()
    bench.wait(86_400)
    assert bench.recorded() == [{"flow": 1.5, "vib": 9, "T (out)": 3}]
    bench.restart()
    bench.send({"time": START + 9, "flow": 6, "amps": 1})
    bench.wait(86_400)
    assert bench.recorded() == [{"flow": 3, "vib": 9, "T (out)": 3, "amps": 1}]
    assert not bench.published


@pytest.mark.parametrize("settings", [{}, HOURLY])
def test_a_channel_past_the_limit_is_held_until_there_is_room(make_bench, settings):
    bench = make_bench(bundle="none", **settings)

    def record(number, **fields):
        return {"cycle": number, "time": START + 3600 * number, **fields}

    half = {f"k{n}": n for n in range(MAX_CHANNELS // 2)}
    bench.send([record(1, a=half), record(2, junk=half), record(3, flow=1), record(4, a={"k1": 1})])
    (rejection,) = bench.on("rejected")
    assert (rejection["reason"], rejection["held"]) == ("too_many_channels", True)
    assert "at most 1000 channels" in rejection["detail"]
    bench.restart(columns={"junk": "ignore"})
    bench.follow("reprocess")
    bench.wait(86_400)
    assert {"flow": 1} in bench.recorded()
    assert not bench.held()


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        ({"flow": None}, "unmapped"),
        ({"state": "on"}, "unmapped"),
        ({"flow": "3,5", "temp": 2}, "invalid"),
        ({"sensors": [1, "x"]}, "invalid"),
        ({"sensors": [1] * (MAX_CHANNELS + 1)}, "too_many_channels"),
    ],
)
def test_unusable_cycles_raise_data_quality_until_a_good_one(bench, sent, reason):
    bench.send(pump(1), *({"cycle": number} | sent for number in (2, 3, 4)))
    assert bench.reasons() == [reason] * 3
    bench.send(pump(5))
    assert bench.changes("data_quality") == [("raised", "critical"), ("cleared", "critical")]
    assert not bench.changes("anomaly")


def test_a_list_of_tags_is_not_passed_over_for_the_number_beside_it(make_bench):
    bench = make_bench(bundle="none", **HOURLY)
    bench.send({"seq": 7, "values": [{"id": "flow", "v": 3}]})
    bench.restart(select=KEPWARE)
    bench.follow("reprocess")
    bench.wait(86_400)
    assert bench.recorded() == [{"flow": 3}]


def test_silence_is_noticed(bench):
    bench.send(pump(1))
    bench.tend(days=8)
    bench.send(pump(2))
    assert bench.changes("silent") == [("raised", "warning"), ("cleared", "warning")]


def test_faults_of_numbering_and_commands_end_as_with_a_bundle(make_bench):
    def story(bench):
        old, new = life(0), life(1)
        bench.send(*old[:100], old[100] | {"cycle": 60_000}, old[101], old[5], old[100])
        bench.send(*new[3:20])  # the counter has restarted
        bench.obey("overhaul")
        bench.send(*new[90:93], new[20])
        bench.obey("amend", cycle=5, void=True)
        bench.obey("move", to="south/3")
        bench.send(new[93])
        bench.obey("move", to="south/3")
        bench.obey("overhaul", "south/3", at_cycle=92)
        bench.obey("retire", "south/3")
        bench.send(new[94], engine="south/3")
        bench.obey("retire", "south/3", undo=True)
        return (
            [(e.life, e.cycle, bool(e.content["superseded"])) for e in bench.history("cycle")],
            [response["detail"] for response in bench.on("response")],
            bench.reasons(),
            bench.held(),
        )

    recorded = story(recorder := make_bench(bundle="none"))
    assert recorded == story(make_bench())
    assert set(recorded[2]) == {"wild_cycle", "conflict", "moved"}
    assert not [topic for topic, *_ in recorder.published if topic.endswith("prediction")]


def test_a_record_may_begin_at_any_number_until_others_outvote_it(bench):
    bench.send(pump(60_041))
    assert (len(bench.recorded()), bench.held()) == (1, 0)
    bench.send(*pumps(1, 3))
    assert ([cycle["flow"] for cycle in bench.recorded()], bench.held()) == ([51, 52, 53], 1)


def test_amend_changes_only_channels_that_the_life_has(bench):
    bench.send(pump(1), pump(2, vib=1))
    bench.obey("amend", cycle=1, values={"Flow": 3, "temp": None, "vib": 2})
    assert bench.recorded()[-1] == {"flow": 3, "vib": 2}
    assert "none of flow, temp, vib" in bench.command("amend", cycle=1, values={"flw": 1})["error"]
    assert "unusable" in bench.command("amend", cycle=1, values={"flow": "x"})["error"]


def test_an_export_is_a_table_to_train_on(bench, on_store, tmp_path):
    bench.send(*pumps(1, 3, status=2, **{"=vib": 1}))
    bench.obey("overhaul", failed=True)
    bench.send(*pumps(1, 2))
    bench.send({"cycle": 1, "Flow": 7, "temp": 1}, engine="north/18")
    bench.obey("retire", "north/18")
    (file := tmp_path / "lives.csv").write_text(on_store("export").stdout)
    table = read_table(file)
    assert table.channels.names == ("'=vib", "Flow", "temp")
    assert table.statuses == {
        "north:17:1": "failed",
        "north:17:2": "running",
        "north:18:1": "removed",
    }
    np.testing.assert_array_equal(table.readings[:, 1], [51, 52, 53, 51, 52, 7])


def test_an_export_has_only_its_fleets_channels_under_todays_names(bench, export):
    bench.send({"cycle": 1, "t1": 5, "seq": 1, "T (in)": 2})
    bench.send({"cycle": 1, "T (out)": 3}, engine="south/1")
    bench.reload(columns={"t1": "oil", "seq": "ignore"})
    bench.send({"cycle": 2, "t1": 6, "seq": 2})
    assert [row[1:-1] for row in export("--fleet", "north")] == [
        ["cycle", "oil", "T (in)"],
        ["1", "5.0", "2.0"],
        ["2", "6.0", ""],
    ]
    assert export()[0][2:-1] == ["oil", "T (in)", "T (out)"]


def test_an_export_joins_what_was_recorded_to_what_a_bundle_stored(bench, export):
    bench.send(life()[0] | {"rssi": -60})
    bench.restart(bundle="lite")
    bench.send(life()[1])
    header, *rows = export()
    assert header[2:-1] == [*named(life()[0]), "rssi"]
    assert [[*map(float, row[2:-2])] for row in rows] == [[*named(c).values()] for c in life()[:2]]


def test_import_takes_any_table_and_live_samples_carry_on_from_it(make_bench, cli, tmp_path):
    bench = make_bench(bundle="none", cycle_rules={"vib": "most"}, **HOURLY)
    rows = [f"17,{START + 1800 * n},{n},{n}" for n in range(3)]
    (file := tmp_path / "past.csv").write_text("\n".join(["pump,time,flow,vib", *rows]))
    (config := tmp_path / "rulwatch.toml").write_text(
        'bundle = "none"\ncycle_from = "time"\ncycle_step = "1h"\ncycle_rules = { vib = "most" }'
    )
    command = ["import", file, "--fleet", "north", "--config", config]
    command += ["--state", bench.settings["state"]]
    bench.close()
    assert "Stored 2 cycles" in cli(*command).stdout
    assert "2 more were there already" in cli(*command).stdout
    with pytest.raises(DataError, match="its settings apply"):
        cli(*command, "--cycle-from", "time", "--cycle-step", "1h", "--cycle-rules", "vib=last")
    bench.restart()
    bench.send({"time": START + 5400, "amps": 7, "flow": 4, "vib": 1})
    bench.wait(86_400)
    assert bench.recorded() == [{"flow": 0.5, "vib": 1}, {"flow": 3, "vib": 2, "amps": 7}]


def test_status_and_the_pages_api_show_an_engine_without_figures(bench, on_store):
    bench.send(pump(1))
    assert "no prediction" in (shown := on_store("status").stdout)
    assert "Bundle none, with no RUL." in shown
    assert "2 readings" in on_store("history", "north/17").stdout
    found = detail(bench.store, bench.monitor.engines.find("north", "17"), None)
    assert (found.cap, found.threshold, found.prediction, found.history) == (None, None, None, [])
    assert len(list(csv_rows(overview(bench.store, Query()).engines))) == 2


def test_doctor_shows_what_would_be_recorded(cli, tmp_path):
    (file := tmp_path / "message.json").write_text(json.dumps(pump(8, fw="1.2.3")))
    result = cli("doctor", "--bundle", "none", "--message", file)
    assert result.stdout.split() == [
        *("cycle", "8", "flow", "58.0", "temp", "19.0"),
        *("not", "read", '{"fw":"1.2.3"}', "usable"),
    ]
    file.write_text(RECIPES["Kepware IoT Gateway"][1][0][1])
    assert KEPWARE in cli("doctor", "--bundle", "none", "--message", file).stdout


@pytest.mark.parametrize("command", ["predict x --bundle", "evaluate x --bundle", "bundle show"])
def test_commands_that_need_a_bundle_say_so(cli, command):
    with pytest.raises(BundleError, match="this needs a bundle"):
        cli(*command.split(), "none")


def test_a_forgotten_bundle_does_not_hand_the_record_to_the_default(bench):
    bench.tend()
    with pytest.raises(SettingsError, match="last run with the bundle none"):
        Policy.load(Settings()).check_intended(bench.store)


def test_the_service_records_and_then_predicts_on_a_reload(
    broker, subscribe, make_daemon, tmp_path
):
    (config := tmp_path / "rulwatch.toml").write_text('bundle = "none"')
    client = subscribe(broker)
    daemon = make_daemon(broker, bundle=load_settings(config).bundle).until_online(client)
    client.publish("rul/north/17/cycle", life())
    daemon.until(lambda: daemon.store.value("SELECT count(*) FROM cycles"))
    (status,) = client.payloads("rul/daemon/main/status")
    assert (status["bundle"], status["cap"], status["sensors"]) == ("none", None, [])
    daemon.service.reload(lambda: daemon.settings.model_copy(update={"bundle": "lite"}))
    (alert,) = daemon.until(lambda: client.payloads("rul/north/17/alert/low_rul"))
    (prediction,) = daemon.until(lambda: client.payloads("rul/north/17/prediction"))
    assert (alert["severity"], prediction["cycle"]) == ("critical", len(life()))
