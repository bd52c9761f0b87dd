"""Overhauls, retirements, moves and corrections."""

import pytest

from tests.daemon.bench import changed, life, named, shifted


def test_an_overhaul_clears_the_alert_and_starts_a_new_life_but_keeps_the_old(bench):
    bench.send(life())
    bench.obey("overhaul", by="ada")
    assert bench.retained("alert/low_rul")["state"] == "cleared"
    assert bench.retained() is None
    bench.send(*life(1)[:40])
    bench.assert_follows(life(1)[:40])
    assert bench.retained()["life"] == 2
    assert sum(entry.life == 1 for entry in bench.history("cycle")) == len(life())


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize(
    "old",
    [life(), life()[150:], life()[:10], life()[:6] + life()[7:]],
    ids=["whole", "joined late", "shorter than the new", "with a gap"],
)
def test_new_life_cycles_that_came_before_the_overhaul_are_adopted(bench, old, as_array):
    new = life(1)[:15]
    bench.send(old)
    bench.send(*([new] if as_array else new))
    assert bench.retained("alert/data_quality")["state"] == "raised"
    bench.obey("overhaul")
    bench.assert_follows(new)
    assert bench.retained("alert/data_quality")["state"] == "cleared"
    assert not bench.history("held")


def test_an_old_correction_in_quarantine_stays_out_of_the_new_life(bench):
    bench.send(*life()[:5], changed(life()[0], T50=1410.0), *life()[5:40])
    bench.send(changed(life()[38], T50=1410.0))
    bench.obey("overhaul")
    bench.obey("reprocess")
    assert bench.retained() is None
    assert [(entry.life, entry.cycle) for entry in bench.history("held")] == [(1, 1), (1, 39)]


def test_redelivered_old_life_cycles_stay_in_the_old_life(bench):
    bench.send(life()[:30])
    bench.obey("overhaul")
    bench.send(*life(1)[:3])
    before = list(bench.published)
    bench.send(*life()[:30])
    assert bench.published == before


def test_a_life_number_settles_where_a_cycle_belongs(bench):
    bench.send(*(cycle | {"life": 3} for cycle in life()[:10]))
    bench.send(life()[0] | {"life": 4})
    assert bench.reasons() == ["unknown_life"]
    bench.obey("overhaul")
    bench.send(life()[10] | {"life": 3})
    bench.assert_follows(life()[:1])
    assert [entry.life for entry in bench.history("cycle")].count(3) == 11


def test_a_counter_that_runs_on_is_split_at_the_named_cycle(bench):
    old, new = life(), life(1)[:20]
    bench.send(old[:-1], *shifted(new[:5], len(old)))
    bench.obey("overhaul", at_cycle=len(old) + 1)
    bench.send(old[-1], old[0], *shifted(new[5:], len(old)))
    bench.assert_follows(new, offset=len(old))
    assert bench.reasons() == []
    assert len(bench.history("cycle")) == len(old) + len(new) + 5  # the five originals stay


def test_a_command_is_obeyed_once_ever(bench):
    bench.send(life()[:5])
    first = bench.command("overhaul", id="once")
    bench.send(life(1)[:5])
    bench.restart()
    assert bench.command("overhaul", id="once") == first
    assert "another command" in bench.command("retire", id="once")["error"]
    assert bench.retained()["life"] == 2


def test_a_refused_command_left_retained_does_not_take_effect_later(bench):
    assert "no engine north/17" in bench.command("retire", id="early")["error"]
    bench.send(life()[0])
    assert not bench.command("retire", id="early")["ok"]


@pytest.mark.parametrize(
    ("action", "fields", "error"),
    [
        ("overhaul", {"at_cylce": 5}, "at_cylce: unknown key"),
        ("ack", {}, "revision"),
        ("ack", {"revision": 1}, "no open low_rul alert"),
        ("explode", {}, "explode"),
        ("amend", {"cycle": 2}, "exactly one"),
        ("amend", {"cycle": 99, "void": True}, "no cycle 99"),
        ("amend", {"cycle": 2, "held": True}, "quarantine"),
        ("amend", {"cycle": 2, "values": {"T99": 1}}, "'T99' is none of"),
        ("amend", {"cycle": 2, "values": {"T50": "hot"}}, "T50"),
        ("amend", {"cycle": 2, "values": {"T50": 1, "T24": 1}}, "unusable"),
        ("move", {"to": "south/#"}, "FLEET/ENGINE"),
        ("move", {"to": "north/17"}, "already"),
        ("move", {"to": "replay-1/17"}, "replay"),
        ("retire", {"undo": True}, "not retired"),
    ],
)
def test_a_bad_command_says_why_and_changes_nothing(bench, action, fields, error):
    bench.send(life()[:5])
    before = list(bench.published)
    response = bench.command(action, **fields)
    assert error in response["error"]
    assert response["id"]
    assert bench.published[:-1] == before
    bench.send(life()[5])
    bench.assert_follows(life()[:6])


def test_a_redelivery_does_not_revive_a_retired_engine_and_a_new_cycle_raises_data_quality(bench):
    bench.send(life()[:-1])
    bench.obey("retire")
    bench.send(life()[-2])
    bench.tend(days=30)
    assert (bench.retained(), bench.reasons(), bench.changes("silent")) == (None, [], [])
    bench.send(life()[-1])
    assert bench.reasons() == ["retired"]
    assert bench.changes("data_quality") == [("raised", "critical")]


def test_undoing_a_retirement_brings_back_the_life_and_its_alert(bench):
    bench.send(life()[:-1])
    bench.obey("retire")
    bench.send(life()[-1])
    bench.obey("retire", undo=True)
    bench.assert_follows(life())
    assert bench.retained("alert/low_rul")["state"] == "raised"
    assert bench.retained("alert/data_quality")["state"] == "cleared"


def test_a_move_takes_the_life_and_the_open_alert_and_leaves_nothing_retained(bench):
    bench.send(life()[:-2])
    alert = bench.retained("alert/low_rul")
    bench.obey("move", to="south/3")
    moved = bench.retained("alert/low_rul", "south/3")
    assert (moved["id"], moved["revision"], moved["fleet"]) == (alert["id"], 2, "south")
    assert bench.retained() is bench.retained("alert/low_rul") is None
    bench.send(life()[-3])
    bench.send(life()[-2], engine="south/3")
    bench.assert_follows(life()[:-1], "south/3")
    assert bench.reasons() == []


def test_a_moved_alert_still_names_who_acknowledged_it(bench):
    bench.send(life())
    bench.obey("ack", revision=1, by="ada")
    bench.obey("move", to="south/3", by="bob")
    assert bench.retained("alert/low_rul", "south/3")["by"] == "ada"


def test_cycles_sent_to_the_old_name_are_held_until_a_second_move(bench):
    bench.send(life()[:20])
    bench.obey("move", to="south/3")
    bench.send(life()[20])
    assert bench.reasons() == ["moved"]
    bench.obey("move", to="south/3")
    bench.assert_follows(life()[:21], "south/3")
    assert bench.retained("alert/data_quality")["state"] == "cleared"


def test_two_engines_can_swap_names(bench):
    bench.send(life(0)[:20], engine="north/a")
    bench.send(life(1)[:30], engine="north/b")
    for old, new in [("a", "spare"), ("b", "a"), ("spare", "b")]:
        bench.obey("move", f"north/{old}", to=f"north/{new}")
    bench.send(life(0)[19], life(1)[30], engine="north/a")
    bench.assert_follows(life(0)[:20], "north/b")
    bench.assert_follows(life(1)[:31], "north/a")
    assert bench.reasons("north/a") == []


def test_engines_that_held_one_name_in_turn_never_share_an_alerts_id_and_revision(bench):
    for other in ("north/a", "north/b"):
        bench.send(b"x", b"x", b"x")
        bench.obey("move", to=other)
        bench.obey("overhaul")
        bench.send(b"x", b"x", b"x")
        bench.obey("move", to=other + "2")
        bench.obey("move", other, to="north/17")
        bench.obey("overhaul")
    alerts = [body for topic, body, _ in bench.published if body and "/alert/" in topic]
    assert len({(alert["id"], alert["revision"]) for alert in alerts}) == len(alerts)


def test_cycles_that_came_under_the_new_name_first_are_merged_only_when_asked(bench):
    bench.send(life()[:20])
    bench.send(life()[20:25], engine="south/3")
    assert "--merge" in bench.command("move", to="south/3")["error"]
    bench.obey("move", to="south/3", merge=True)
    bench.assert_follows(life()[:25], "south/3")


def test_an_amendment_keeps_the_original_and_survives_its_redelivery(bench):
    cycles = life()[:140]
    bench.send(cycles)
    bench.obey("amend", cycle=139, values={"s4": 1425.0, "T24": None})
    bench.obey("amend", cycle=140, void=True)
    bench.send(*cycles[-2:])
    bench.assert_follows([*cycles[:-2], changed(cycles[-2], T50=1425.0, T24=None)])
    versions = [entry.content for entry in bench.history("cycle") if entry.cycle == 139]
    assert [bool(version["superseded"]) for version in versions] == [True, False]
    assert versions[0]["values"] == named(cycles[-2])
    assert bench.reasons() == []


def test_stored_readings_never_go_through_the_column_map_again(make_bench):
    bench = make_bench(columns={"T50": "ignore", "EGT": "T50", "cycle": "ignore", "n": "cycle"})
    for cycle in (life()[150], *life()[:3]):  # the first is stored, and then outvoted and held
        own_meanings = {"cycle": "cruise", "T50": 0}
        bench.send(named(cycle) | own_meanings | {"n": cycle["cycle"], "EGT": named(cycle)["T50"]})
    bench.obey("reprocess", trust=True)
    bench.obey("amend", cycle=151, values={"T24": 642.5})
    assert bench.history("cycle")[-1].content["values"] == named(changed(life()[150], T24=642.5))


def test_an_amendment_can_take_the_held_readings(bench):
    cycles = life()[:140]
    correction = changed(cycles[-1], T50=1425.0)
    bench.send(cycles, correction)
    bench.obey("amend", cycle=140, held=True)
    bench.assert_follows([*cycles[:-1], correction])
    assert not bench.history("held")


def test_reprocess_reads_the_quarantine_with_the_new_column_map(bench):
    cycles = life()[:10]
    bench.send(*({"n": cycle["cycle"], **named(cycle)} for cycle in cycles))
    bench.obey("reprocess")
    assert bench.reasons() == ["unmapped"] * 10
    bench.restart(columns={"n": "cycle"})
    bench.obey("reprocess")
    bench.assert_follows(cycles)
    assert bench.retained("alert/data_quality")["state"] == "cleared"


def test_reprocess_can_trust_a_wild_number_and_discard_the_rest(bench):
    bench.send(life()[0], life()[150], changed(life()[0], T50=1410.0))
    bench.obey("reprocess", trust=True, discard=True)
    assert bench.retained()["cycle"] == 151
    assert not bench.history("held")
