"""Every form of a good message, and every kind of bad one."""

import json

import pytest
import structlog
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rulwatch_daemon import metrics
from rulwatch_daemon.inputs.payload import MAX_ARRAY_CYCLES, MAX_MESSAGE_BYTES
from rulwatch_daemon.logs import BURST, Throttle
from tests.daemon.bench import changed, life, message, named

FIRST = life()[0]


def numbered(cycle):
    settings_ = {f"op_setting_{n}": v for n, v in enumerate(cycle["settings"], 1)}
    return settings_ | {f"S{n:02}": v for n, v in enumerate(cycle["sensors"], 1)}


@pytest.mark.parametrize(
    "form",
    [
        lambda cycle: {"cycle": cycle["cycle"], "values": named(cycle)},
        lambda cycle: {"cycle": cycle["cycle"], "values": numbered(cycle)},
        lambda cycle: {"Cycle": cycle["cycle"], **{k.lower(): v for k, v in named(cycle).items()}},
        lambda cycle: cycle | {"gateway": "g7"},
        lambda cycle: cycle | {"cycle": float(cycle["cycle"])},
    ],
    ids=["named", "numbered", "flat", "with an extra field", "with a decimal point"],
)
def test_every_form_of_a_cycle_gives_the_same_prediction(bench, form):
    bench.send(*map(form, life()[:5]))
    bench.assert_follows(life()[:5])


def test_an_existing_gateway_keeps_its_topic_and_its_names(make_bench):
    columns = {"n": "cycle", "EGT": "T50", "ts": "time"}
    bench = make_bench(cycle_topic="site/+/{engine}/data", fleets=["north"], columns=columns)
    values = named(FIRST)
    sent = {"n": 1, "ts": "2027-01-02T10:00:00Z", "EGT": values.pop("T50"), "fw": "1.2", **values}
    bench.deliver([message("site/hangar/17/data", sent)])
    bench.assert_follows([FIRST])
    assert bench.retained()["time"] == "2027-01-02T10:00:00Z"
    assert bench.history("cycle")[0].content["unread"] == {"fw": "1.2"}


@pytest.mark.parametrize("field", [{"time": "10:00"}, {"life": 87.5}])
def test_a_field_of_our_name_and_another_meaning_is_stored_and_costs_nothing(bench, field):
    bench.send(FIRST | field)
    bench.assert_follows([FIRST])
    assert bench.history("cycle")[0].content["unread"] == field


def test_null_is_a_missing_reading(bench):
    bench.send(changed(FIRST, T50=None))
    assert "missing_sensor" in bench.retained()["flags"]


BAD = {
    "empty": (b"", "not_json"),
    "not UTF-8": (b'{"cycle": "\xff"}', "not_json"),
    "lone surrogate": (b'{"cycle": 1, "\\ud800": 1}', "not_json"),
    "deep": (b"[" * 100_000, "not_json"),
    "oversize": (b" " * (MAX_MESSAGE_BYTES + 1), "too_large"),
    "long array": ([{}] * (MAX_ARRAY_CYCLES + 1), "too_large"),
    "empty array": ([], "invalid"),
    "number": (b"7", "invalid"),
    "overflow": (json.dumps(FIRST).replace(str(named(FIRST)["T50"]), "1e999").encode(), "invalid"),
    "huge integer": (changed(FIRST, T50=10**400), "invalid"),
    "text reading": (changed(FIRST, T50="1400,5"), "invalid"),
    "boolean reading": ({"cycle": 1, "T50": True}, "invalid"),
    "cycle -1": (FIRST | {"cycle": -1}, "invalid"),
    "cycle 1.5": (FIRST | {"cycle": 1.5}, "invalid"),
    "cycle 2**63": (FIRST | {"cycle": 2**63}, "invalid"),
    "named and positional": (FIRST | {"T50": 1400}, "invalid"),
    "short": (FIRST | {"sensors": FIRST["sensors"][1:]}, "wrong_length"),
    "a channel twice": ({"cycle": 1, **named(FIRST), "s4": 1400}, "unmapped"),
    "no known channel": ({"cycle": 1, "EGT": 1400}, "unmapped"),
    "one sensor": ({"cycle": 1, "T50": 1400}, "too_many_missing"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_message_is_rejected_and_counted_and_the_next_one_is_served(bench, case):
    payload, reason = BAD[case]

    def count():
        return metrics.REGISTRY.get_sample_value("rulwatch_rejections_total", {"reason": reason})

    before = count() or 0
    bench.send(payload, FIRST)
    assert bench.reasons() == [reason]
    assert count() == before + 1
    bench.assert_follows([FIRST])


def test_one_bad_cycle_does_not_cost_an_array_the_others(bench):
    cycles = life()[:5]
    bench.send([*cycles[:2], "oops", *cycles[2:]])
    assert bench.reasons() == ["invalid"]
    bench.assert_follows(cycles)


def test_an_array_of_junk_is_not_amplified(bench):
    bench.send([1] * MAX_ARRAY_CYCLES)
    bench.send([1] * MAX_ARRAY_CYCLES)
    assert len(bench.reasons()) == 200
    assert len(bench.history("rejection")) == 100


@pytest.mark.parametrize("topic", ["", "rul//17/cycle", f"rul/north/{'x' * 129}/cycle", "a/b"])
def test_an_odd_topic_is_rejected_on_the_daemons_own(bench, topic):
    bench.deliver([message(topic, FIRST)])
    assert bench.reasons("daemon/main") == ["bad_topic"]


def test_names_stay_text(bench):
    for engine in ("007", "7", "ESN-Ä12", "x'); DROP TABLE cycles;--", "{engine}"):
        bench.send(FIRST, changed(FIRST, T50=1410.0), engine=f"north/{engine}")
        assert bench.retained(engine=f"north/{engine}")["engine"] == engine


def test_a_flood_of_new_names_is_turned_away_and_known_engines_go_on(make_bench):
    bench = make_bench(max_engines=3)
    bench.deliver([message(f"rul/north/{n}/cycle", FIRST) for n in range(17, 27)])
    assert bench.reasons("north/20") == ["too_many_engines"]
    assert bench.store.value("SELECT count(*) FROM engines") == 3
    bench.send(life()[1])
    bench.assert_follows(life()[:2])
    bench.obey("retire")
    bench.send(FIRST, engine="north/20")
    bench.assert_follows([FIRST], "north/20")


def test_a_flood_of_rejections_is_not_a_flood_of_log_lines(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("rulwatch_daemon.logs.monotonic", lambda: clock[0])
    capture = structlog.testing.LogCapture()
    log = structlog.wrap_logger(None, processors=[Throttle(), capture])
    for _ in range(100):
        log.warning("rejected", reason="not_json")
    log.warning("rejected", reason="conflict")
    clock[0] += 60
    log.warning("rejected", reason="not_json")
    assert len(capture.entries) == BURST + 2
    assert capture.entries[-1]["not_logged_since"] == 100 - BURST


KEYS = st.sampled_from(
    [
        *("cycle", "life", "time", "settings", "sensors", "values", "T50", "s4", "Cycle"),
        *("id", "action", "revision", "to", "at_cycle", "void", "kind", "by"),
    ]
) | st.text(max_size=5)
WORDS = st.sampled_from(["amend", "move", "ack", "overhaul", "a/b", "9999-12-31T23:59:59-23:59"])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=9) | WORDS
JSON = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8
)
GOOD = st.sampled_from(
    [
        FIRST,
        {"cycle": 2, **named(life()[1])},
        {"action": "amend", "cycle": 1, "values": {"T50": 1404}},
        {"action": "ack", "revision": 1},
    ]
)
MUTATED = st.builds(
    lambda good, id_, junk: good | {"id": id_} | junk,
    GOOD,
    st.uuids().map(str),
    st.dictionaries(KEYS, JSON, max_size=2),
)


@settings(
    max_examples=250, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
@given(st.binary(min_size=1, max_size=30) | JSON | MUTATED | st.lists(MUTATED, max_size=3))
def test_no_payload_stops_the_daemon_or_goes_unanswered(bench, payload):
    engine = f"fuzz/{len(bench.published)}"
    bench.send(payload, engine=engine)
    assert bench.on("prediction", engine) or bench.on("rejected", engine)
    bench.deliver([message(f"rul/{engine}/command", payload)])
    assert len(bench.on("response", engine)) == 1
    bench.obey("reprocess", engine)
