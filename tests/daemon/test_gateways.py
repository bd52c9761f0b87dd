"""The shapes that gateways send, the recipes of docs/gateways.md, and the remedies of errors."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.mqtt.link import Delivery
from rulwatch_daemon.settings import load_settings
from rulwatch_models.errors import RulwatchError
from tests.daemon.bench import changed, life, message, named

PAGE = (Path(__file__).parents[2] / "docs/gateways.md").read_text("utf-8")
RECIPES = {
    section.partition("\n")[0]: (
        re.search(r"(?s)```toml\n(.*?)```", section)[1],
        re.findall(r"(?s)```text\n(.*?)\n(.*?)```", section),
    )
    for section in PAGE.split("\n### ")
    if "```text" in section
}
CYCLES = life()[:4]
KEPWARE = "values[].{tag: id, value: v, quality: q, time: t}"


def flat(cycle, **more):
    return {"cycle": cycle["cycle"], **named(cycle), **more}


def tags(cycle, owner="Line.A"):
    pairs = enumerate(flat(cycle).items())
    return [
        {"id": f"{owner}.{k}", "v": v, "q": True, "t": 1798884000000 + n} for n, (k, v) in pairs
    ]


def nested(cycle, key, **beside):
    return {"cycle": cycle["cycle"], key: named(cycle), **beside}


def halves(cycle):
    pairs = list(named(cycle).items())
    return dict(pairs[:12]), dict(pairs[12:])


SHAPES = {
    "byte order mark": lambda c: b"\xef\xbb\xbf" + json.dumps(flat(c)).encode(),
    "framed": lambda c: b"\x02" + json.dumps(flat(c)).encode() + b"\x03\r\n\0",
    "numbers as text": lambda c: {key: f" {value}" for key, value in flat(c).items()},
    "positional text": lambda c: c | {"sensors": list(map(str, c["sensors"]))},
    "text in an unused channel": lambda c: flat(c, P2="I/O Timeout", T2=[1], epr=True),
    "sensors as an object": lambda c: nested(c, "sensors"),
    "cycle inside values": lambda c: {"ts": 1798884000000, "values": flat(c)},
    "cycle spelt otherwise": lambda c: {"time_cycles": float(c["cycle"]), **named(c)},
    "a cycle time beside the cycle": lambda c: flat(c, cycle_time=12.5),
    "nanoseconds": lambda c: flat(c, time=1798884000 * 10**9),
    "no zone": lambda c: flat(c, time="2027-01-02 10:00:00"),
    "deep": lambda c: {"d": {"data": flat(c)}},
    "two objects": lambda c: dict(zip("ab", halves(c), strict=True), cycle=c["cycle"]),
    "limits beside": lambda c: flat(c, limits={"T50": 1500, "cycle": 999}),
    "errors beside": lambda c: nested(c, "data", errors={"T50": 2014}),
    "with quality": lambda c: (
        {k: {"Value": v, "q": 192} for k, v in named(c).items()} | {"cycle": c["cycle"]}
    ),
}


def test_every_shape_gives_the_same_predictions_with_no_configuration(bench):
    for name, shape in SHAPES.items():
        bench.send(*map(shape, CYCLES), engine=f"north/{name}")
        assert not bench.on("rejected", f"north/{name}"), name
        bench.assert_follows(CYCLES, f"north/{name}")
    for name in ("nanoseconds", "no zone", "cycle inside values"):
        assert bench.retained(engine=f"north/{name}")["time"] == "2027-01-02T10:00:00Z"


def test_nan_and_bad_quality_are_missing_readings(bench):
    bad = [{"value": 9.0, "quality": q} for q in ("Bad", False, 24, 0x80310000, "Uncertain")]
    for index, value in enumerate([float("nan"), "NaN", "N/A", "", "Bad", *bad]):
        bench.send(flat(CYCLES[0], T50=value), engine=f"north/{index}")
        bench.assert_follows([changed(CYCLES[0], T50=None)], f"north/{index}")


@pytest.mark.parametrize("name", RECIPES)
def test_each_recipe_reads_its_own_example(name, make_bench, cli, tmp_path):
    toml, examples = RECIPES[name]
    bench = make_bench(**tomllib.loads(toml))
    bench.deliver([Delivery(topic, payload.encode()) for topic, payload in examples])
    assert not bench.published
    bench.wait(2 * 86_400)
    (held,) = bench.history("held", "north/P7")  # two sensors are too few to predict from
    readings = {k: v for k, v in held.content["sent"]["values"].items() if v is not None}
    number = 512 if "hour meter" in name else 1
    assert (held.cycle, readings) == (number, {"T24": 641.9, "T50": 1401.5})

    (config := tmp_path / "rulwatch.toml").write_text('bundle = "lite"\n' + toml)
    (sample := tmp_path / "message.json").write_text(examples[0][1])
    result = cli("doctor", "--config", config, "--message", sample, "--topic", examples[0][0])
    assert result.exit_code == 0
    assert re.search(r"T24 +641.9", result.output)


@pytest.mark.parametrize(
    "name", [name for name in RECIPES if not re.match("A topic|Tasmota|Siemens", name)]
)
def test_the_settings_that_doctor_prints_read_the_message(name, cli, tmp_path):
    (sample := tmp_path / "message.json").write_text(RECIPES[name][1][0][1])
    advice = cli("doctor", "--bundle", "lite", "--message", sample)
    assert advice.exit_code == 1
    (config := tmp_path / "rulwatch.toml").write_text(advice.output.partition("[table]:")[2])
    result = cli("doctor", "--bundle", "lite", "--config", config, "--message", sample)
    assert result.exit_code == 0
    assert re.search(r"T24 +641.9\nT50 +1401.5", result.output)


def test_doctor_knows_siemens_and_says_that_its_ids_need_mapping(cli, tmp_path):
    toml, [(_, bulk)] = RECIPES["Siemens Industrial Edge"]
    select = tomllib.loads(toml)["select"]
    for text, expected in ((bulk, select), (f'{{"records": [{bulk}]}}', f"records[].{select}")):
        (sample := tmp_path / "message.json").write_text(text)
        advice = cli("doctor", "--bundle", "lite", "--message", sample).output
        assert tomllib.loads(advice.partition("[table]:")[2])["select"] == expected
        assert "[columns]" in advice


def test_a_list_of_tags_is_held_until_select_is_right(bench):
    bench.send({"values": tags(CYCLES[0])})
    bench.restart(select="values[].{tag: q, value: v}")
    bench.send({"values": tags(CYCLES[1])})
    bench.restart(select="valves[]")
    bench.send({"values": tags(CYCLES[2])})
    assert bench.reasons() == ["unmapped"] * 3
    bench.restart(select=KEPWARE)
    bench.follow("reprocess")
    bench.send({"values": tags(CYCLES[3])})
    bench.assert_follows(CYCLES)
    assert not bench.held()


@pytest.mark.parametrize("name", ["x_{}", "Line.A.x_{}"])
def test_held_tags_can_be_mapped_by_their_last_part_or_whole(make_bench, name):
    bench, others = make_bench(select=KEPWARE), list(named(CYCLES[0]))[5:]
    sent = tags(CYCLES[0])
    for tag in sent[6:]:
        tag["id"] = tag["id"].replace("A.", "A.x_")
    bench.send({"values": sent})
    assert bench.reasons() == ["too_many_missing"]
    bench.restart(columns={name.format(channel): channel for channel in others})
    bench.follow("reprocess")
    bench.assert_follows(CYCLES[:1])


def test_cycles_that_begin_to_come_in_halves_keep_their_numbers(bench):
    bench.send(*CYCLES[:2])
    bench.restart(cycle_from="cycle", cycle_step=1)
    bench.send(*[{"cycle": c["cycle"], **half} for c in CYCLES[1:] for half in halves(c)])
    bench.wait(61)
    bench.assert_follows(CYCLES)


def test_large_unreadable_messages_are_held_while_there_is_room(bench, monkeypatch):
    monkeypatch.setattr("rulwatch_daemon.store.quarantine.MAX_LARGE_BYTES", 100_000)
    bench.send(*[{"values": tags(cycle), "note": "x" * 40_000} for cycle in CYCLES[:3]])
    assert [rejection["held"] for rejection in bench.on("rejected")] == [True, True, False]
    bench.restart(select=KEPWARE)
    bench.obey("reprocess")
    bench.assert_follows(CYCLES[:2])


def test_tags_name_their_engines_where_the_topic_does_not(make_bench):
    bench = make_bench(select=KEPWARE, cycle_topic="iotgateway", fleets=["north"])
    other = life(1)[:4]
    for a, b in zip(CYCLES, other, strict=True):
        bench.deliver([message("iotgateway", {"values": tags(a) + tags(b, "Line.B")})])
    bench.assert_follows(CYCLES, "north/Line.A")
    bench.assert_follows(other, "north/Line.B")


def test_two_engines_on_one_topic_are_held_apart_until_the_field_is_mapped(bench):
    other = life(1)[:8]
    bench.send(*[flat(c, engine="17") for c in CYCLES], *[flat(c, engine="B") for c in other])
    assert set(bench.reasons()) == {"other_engine"}
    assert len(bench.on("prediction")) == 5  # the last says that it is outdated
    bench.restart(columns={"engine": "engine"})
    bench.follow("reprocess")
    bench.assert_follows(other, "north/B")
    assert not bench.held()


@pytest.mark.parametrize("remedy", ["reprocess", "overhaul"])
def test_a_changed_label_can_be_ignored_or_begin_a_life(bench, remedy):
    after = CYCLES[2:] if remedy == "reprocess" else life(1)[:2]
    bench.send(*[flat(c, device="a") for c in CYCLES[:2]], *[flat(c, device="b") for c in after])
    bench.restart(columns={"device": "ignore"} if remedy == "reprocess" else {})
    bench.follow(remedy)
    bench.assert_follows(CYCLES if remedy == "reprocess" else after)


def test_the_payload_beats_the_topic_which_stands_in_where_it_is_silent(make_bench):
    bench = make_bench(columns={"unit_nr": "engine", "site": "fleet"})
    bench.send(flat(CYCLES[0], unit_nr=3.0, site="south"), flat(CYCLES[0]))
    bench.assert_follows(CYCLES[:1], "south/3")
    bench.assert_follows(CYCLES[:1])


def test_a_message_that_names_no_engine_is_held_and_later_handed_to_its_own(make_bench):
    bench = make_bench(cycle_topic="plant/{fleet}", columns={"tail": "engine"})
    bench.deliver([message("plant/north", flat(cycle, reg="17")) for cycle in CYCLES])
    assert bench.changes("data_quality", "north/unnamed") == [("raised", "critical")]
    bench.restart(columns={"reg": "engine"})
    bench.follow("reprocess", "north/unnamed")
    bench.assert_follows(CYCLES)
    assert bench.retained("alert/data_quality", "north/unnamed") is None
    assert bench.store.value("SELECT count(*) FROM engines") == 1


def test_a_cycle_in_two_messages_is_joined_once_the_remedy_is_followed(bench):
    bench.send(*[{"cycle": c["cycle"], **half} for c in CYCLES for half in halves(c)])
    assert 'cycle_from = "cycle" and cycle_step = 1' in bench.on("rejected")[-1]["remedy"]
    bench.restart(cycle_from="cycle", cycle_step=1)
    bench.follow("reprocess")
    bench.wait(61)
    bench.assert_follows(CYCLES)
    assert not bench.held()


@pytest.mark.parametrize("bad", [b"\xff\xfe{", flat(CYCLES[0], T50="1,5")])
def test_what_cannot_be_read_is_held_once_and_counted_each_time(bench, bad):
    bench.send(bad, bad, bad)
    assert (bench.held(), bench.changes("data_quality")) == (1, [("raised", "critical")])
    bench.obey("reprocess")
    assert bench.held() == 1
    bench.send(CYCLES[0])
    bench.follow("reprocess --discard")
    assert (bench.held(), bench.changes("data_quality")[-1][0]) == (0, "cleared")


def test_one_name_written_three_ways_is_one_engine_in_topics_payloads_and_commands(make_bench):
    bench = make_bench(columns={"asset": "engine"})
    bench.send(CYCLES[0], engine="north/Su\u0308d 1")
    bench.send(CYCLES[1], engine="north/Süd\u00a01\u200b")
    bench.send(flat(CYCLES[2], asset="\ufeffSüd 1\0\0"))
    bench.assert_follows(CYCLES[:3], "north/Süd 1")
    bench.obey("move", "north/Su\u0308d 1", to="north/O\u0308st")
    bench.assert_follows(CYCLES[:3], "north/Öst")


def test_a_name_that_an_older_release_stored_is_found_by_either_form(bench):
    bench.send(CYCLES[0])
    bench.store.execute("UPDATE engines SET name = ?", ("Su\u0308d",))
    bench.restart()
    bench.send(CYCLES[1], engine="north/Su\u0308d")
    bench.send(CYCLES[2], engine="north/Süd")
    bench.assert_follows(CYCLES[:3], "north/Su\u0308d")
    assert len(bench.history("cycle", "north/Süd")) == 3


@pytest.mark.parametrize(
    ("text", "cause", "remedy"),
    [
        ('cycle_step = "1h"', "set cycle_from", 'cycle_from = "time"'),
        ('cycle_from = "time"', "set cycle_step", 'cycle_step = "1h"'),
        ('cycle_wait = "1h"', "set cycle_from", 'cycle_from = "n"\ncycle_step = 5'),
        ('cycle_rules = {T50 = "most"}', "set cycle_from", 'cycle_from = "n"\ncycle_step = 5'),
        ('cycle_topic = "a/{fleet}/{engine}/{channel}"', "set cycle_from", None),
        ('cycle_topic = "a/{fleet}"', "map a field to engine", 'columns = {n = "engine"}'),
        ('cycle_topic = "a/{engine}"', "field to fleet", 'columns = {n = "fleet"}'),
        ('[columns]\nv = "value"', "to tag too", 'id = "tag"'),
        ("sparkplug_rebirth = true", "must begin spBv1.0/", None),
        ('cycle_topic = "spBv1.0/{fleet}/DDATA/+/{engine}"', "/+/+/{engine}", None),
        ('select = "values[.x"', "not JMESPath", None),
        ('cycle_from = "time"\ncycle_step = "daily"', "such as 30s", None),
        ('cycle_from = "time"\ncycle_step = "1d"\ncycle_wait = 30', '"30s"', None),
        ('cycle_from = "time"\ncycle_step = "1d"\ncycle_rules = {EGT = "most"}', "EGT", None),
        ('[columns]\ncycle_from = "time"', "move it above", None),
        ('[columns]\nDS.Temperature = "T50"', "quotes", None),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_a_remedy(text, cause, remedy, tmp_path):
    (config := tmp_path / "rulwatch.toml").write_text(text)
    with pytest.raises(RulwatchError, match=re.escape(cause)) as caught:
        Policy.load(load_settings(config, bundle="lite"))
    assert "\n" not in str(caught.value)
    if remedy:
        config.write_text(f"{text}\n{remedy}")
        Policy.load(load_settings(config, bundle="lite"))


KEYS = st.sampled_from(
    [
        *("time", "ts", "hours", "cycle", "life", "engine", "asset", "values", "sensors", "each"),
        *("T50", "T24", "id", "v", "q", "t", "tag", "value", "quality", "a.T50"),
    ]
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | KEYS
LEAVES |= st.sampled_from([1798884000, 1798984000, 3, 40, 9e9, "0001-01-01T00:00+23:59", "a/b"])
JSON = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8
)
PAYLOADS = JSON | st.dictionaries(KEYS, LEAVES, max_size=3).map(flat(CYCLES[0], hours=5).__or__)
COMMANDS = [("reprocess", {}), ("reprocess", {"trust": True}), ("overhaul", {}), ("park", {})]
COMMANDS += [("overhaul", {"at_cycle": 3}), ("retire", {}), ("amend", {"cycle": 1, "held": True})]
COMMANDS += [("move", {"to": "north/18", "merge": True})]


@pytest.mark.parametrize(
    "config",
    [
        {"cycle_from": "time", "cycle_step": "1h", "select": "@"},
        {"cycle_from": "hours", "cycle_step": 0.5, "columns": {"asset": "engine", "id": "tag"}},
        {"cycle_from": "cycle", "cycle_step": 1, "cycle_topic": "rul/{fleet}/{engine}/x/{channel}"},
    ],
)
def test_no_payloads_and_commands_stop_the_daemon_or_leave_a_step_open(make_bench, config):
    bench, fleets = make_bench(**config), iter(range(10**6))
    leaf = "x/T50" if "cycle_topic" in config else "cycle"

    @settings(
        max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
    )
    @given(st.lists(st.tuples(PAYLOADS, st.sampled_from(COMMANDS + [None] * 8)), max_size=6))
    def play(events):
        fleet = f"f{next(fleets)}"
        for index, (payload, command) in enumerate(events):
            bench.deliver([message(f"rul/{fleet}/{17 + index % 3 // 2}/{leaf}", payload)])
            if command:
                fields = command[1] | ({"to": f"{fleet}/18"} if "to" in command[1] else {})
                bench.command(command[0], f"{fleet}/17", **fields)
        bench.wait(10**6)
        assert not bench.store.value("SELECT count(*) FROM steps WHERE due < ?", bench.now)

    play()
