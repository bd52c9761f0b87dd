"""From `bundle = "none"` to a bundle, held against a daemon that had it all along; and back."""

import random

import pytest

from rulwatch_daemon.admin.preview import preview
from rulwatch_daemon.core import backfill
from rulwatch_daemon.core.inherited import UNJUDGED
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.settings import Settings
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.turbofan import CHANNELS
from tests.daemon.bench import TOLERANCE, bounds, changed, implausible, life, named
from tests.daemon.test_gateways import SHAPES, flat
from tests.daemon.test_recording import HOURLY, START
from tests.daemon.test_records import variant

SWAP = {"T24": "T30", "T30": "T24"}


def renamed(names):
    return lambda cycle: {names.get(key, key): one for key, one in flat(cycle).items()}


def standing(bench, engine="north/17"):
    alerts = [bench.retained(f"alert/{k}", engine) for k in ("low_rul", "data_quality", "anomaly")]
    return [(a["state"], a["severity"]) if a and a["state"] != "cleared" else None for a in alerts]


def assert_alike(bench, all_along, engine="north/17"):
    ours, theirs = bench.retained(engine=engine), all_along.retained(engine=engine)
    assert bounds(ours) == pytest.approx(bounds(theirs), abs=TOLERANCE), engine
    for key in ("cycle", "flags", "outdated"):
        assert ours[key] == theirs[key], engine
    assert standing(bench, engine) == standing(all_along, engine), engine


def test_every_shape_that_the_bundle_reads_is_read_from_the_record_too(make_bench):
    shapes = SHAPES | {
        "positional": dict,
        "lower case": renamed({name: name.lower() for name in CHANNELS.names}),
        "numbered": renamed({name: f"sensor_{n}" for n, name in enumerate(CHANNELS.sensors, 1)}),
        "a limit for a missing one": lambda c: flat(c, T24=None, limits={"T24": 643}),
    }
    bench, all_along = make_bench(bundle="none"), make_bench()
    for name, shape in shapes.items():
        for one in (bench, all_along):
            one.send(*map(shape, life()[:4]), engine=f"north/{name}")
    assert not bench.published
    bench.reload(bundle="lite")
    for name in shapes:
        assert_alike(bench, all_along, f"north/{name}")


@pytest.mark.parametrize(
    ("shape", "then", "now"),
    [
        (renamed({"T50": "EGT"}), {}, {"EGT": "T50"}),
        (renamed({"T50": "EGT"}), {"EGT": "exhaust"}, {"EGT": "T50"}),
        (renamed({"T50": "101"}), {"101": "t50"}, {"101": "ignore"}),
        (renamed(SWAP), {}, SWAP),
        (renamed(SWAP), SWAP, SWAP),
        (lambda c: renamed({"T50": "EGT"})(c) | {"T50": 0}, {}, {"EGT": "T50", "T50": "ignore"}),
        (lambda c: {"fields": renamed({"T50": "EGT"})(c)}, *[{"fields.EGT": "T50"}] * 2),
        (lambda c: {"fields": renamed({"T50": "EGT"})(c)}, *[{"EGT": "T50"}] * 2),
        (lambda c: {"values": renamed({"T50": "EGT"})(c)}, {}, {"values.EGT": "T50"}),
    ],
)
def test_the_map_applies_to_each_recorded_name_once(make_bench, shape, then, now):
    bench = make_bench(bundle="none", columns=then)
    bench.send([*map(shape, life()[:40])])
    bench.reload(bundle="lite", columns=now)
    bench.assert_follows(life()[:40])


def test_a_bundle_that_cannot_read_the_record_says_so_until_the_map_is_fixed(make_bench):
    bench, names = make_bench(bundle="none"), {name: f"my {name}" for name in CHANNELS.names}
    bench.send([*map(renamed(names), life())])
    bench.reload(bundle="lite")
    assert (bench.retained(), standing(bench)) == (None, [None, ("raised", "critical"), None])
    bench.reload(columns={theirs: ours for ours, theirs in names.items()})
    bench.assert_follows(life())
    assert standing(bench) == [("raised", "critical"), None, None]


@pytest.mark.parametrize("live_first", [False, True])
def test_an_alert_that_an_earlier_cycle_raised_is_not_lost(make_bench, live_first):
    all_along = make_bench()
    lower = all_along.offline(life())["lower"].tolist()
    dip = next(n for n, low in enumerate(lower) if min(lower[: n + 1]) == low < lower[n + 1] < 80)
    threshold, cycles = (lower[dip] + lower[dip + 1]) / 2, life()[: dip + 2]
    all_along.restart(threshold=threshold)
    all_along.send(*cycles)
    bench = make_bench(bundle="none", threshold=threshold)
    bench.send(*cycles[: len(cycles) - live_first])
    bench.restart(bundle="lite")
    bench.send(cycles[-1])
    bench.tend()
    assert bench.retained()["lower"] > threshold
    assert bench.retained("alert/low_rul")["id"] == all_along.retained("alert/low_rul")["id"]
    assert_alike(bench, all_along)
    assert len(bench.on("prediction")) == 1 + live_first  # housekeeping may revise it
    assert {entry.cycle for entry in bench.history("prediction")} == {*range(1, len(cycles) + 1)}


def test_an_engine_that_ran_out_of_the_bundles_range_has_all_its_alerts(make_bench):
    bench, all_along = make_bench(bundle="none"), make_bench()
    for one in (bench, all_along):
        one.send(*life()[:-3], *map(implausible, life()[-3:]))
    bench.reload(bundle="lite")
    assert standing(bench) == [("raised", "critical")] * 3
    assert_alike(bench, all_along)


def test_lists_are_read_in_the_order_of_a_bundle_with_its_own_names(make_bench, tmp_path):
    lite = make_bench().policy.manifest

    def own(channels):
        return Channels(channels.settings, tuple(f"my_{name}" for name in channels.sensors))

    bench, all_along = make_bench(bundle="none"), make_bench()
    for one in (bench, all_along):
        one.send(life()[:40])
    bench.reload(bundle=variant(tmp_path, channels=own(lite.channels), used=own(lite.used)))
    assert_alike(bench, all_along)


def test_lists_still_fit_a_bundle_that_was_trained_without_an_empty_place(make_bench, tmp_path):
    lite = make_bench().policy.manifest

    def numbered(channels):
        places = (CHANNELS.sensors.index(name) + 1 for name in channels.sensors)
        return Channels(channels.settings, tuple(f"sensor_{n}" for n in places if n > 1))

    bundle = variant(tmp_path, channels=numbered(lite.channels), used=numbered(lite.used))
    bench, all_along = make_bench(bundle=bundle), make_bench()
    for one in (bench, all_along):
        one.send([changed(cycle, T2=None) for cycle in life()[:40]])
    assert_alike(bench, all_along)
    bench.send(life()[40])
    assert bench.reasons() == ["wrong_length"]


@pytest.mark.parametrize("settings", [HOURLY, {"cycle_from": "hours", "cycle_step": 1}])
@pytest.mark.parametrize("seed", range(3))
def test_samples_make_the_same_cycles_wherever_the_bundle_comes_in(make_bench, settings, seed):
    rng, rows = random.Random(seed), []
    for hour, cycle in enumerate(life()[:3]):
        for minute in range(0, 60, 10):
            pairs = rng.sample(sorted(named(cycle).items()), 24 if minute == 0 else 9)
            when = {"time": START + hour * 3600 + minute * 60, "hours": hour + 1 + minute / 60}
            rows.append({k.lower(): v * rng.gauss(1, 1e-4) for k, v in pairs} | when | {"rssi": 1})
    rows.append(rows.pop(3))  # late, for a step that has closed
    settings = settings | {"cycle_rules": {"T50": "most", "T24": "last"}}
    bench, all_along = make_bench(bundle="none", **settings), make_bench(**settings)
    cut = rng.randrange(7, len(rows))
    bench.send(*rows[:cut])
    bench.reload(bundle="lite")
    bench.send(*rows[cut - 2 :])  # two come twice
    all_along.send(*rows)
    lives = []
    for one in (bench, all_along):
        one.wait(86_400)
        assert not one.reasons()
        lives.append([row.readings for row in one.monitor._context.archive.life(1, 1)])
    assert lives[0] == lives[1]
    assert_alike(bench, all_along)


def test_a_held_cycle_joins_under_the_bundles_names(make_bench):
    bench = make_bench(bundle="none", cycle_from="cycle", cycle_step=1)
    cycles, shape = [life()[0], *life()[90:93]], renamed({"T50": "EGT"})
    bench.send(*map(shape, cycles))
    assert bench.held() == 2
    bench.reload(bundle="lite", columns={"EGT": "T50"})
    bench.wait(3600)
    bench.assert_follows(cycles)


def test_unloading_withdraws_the_prediction_and_keeps_the_alert_open(bench):
    due = bench.until_warning(life())
    bench.send(life()[:due])
    bench.obey("ack", revision=1, by="ada")
    settings = Settings(**bench.settings | {"bundle": "none"})
    (change,) = preview(Policy.load(settings)).changes
    assert "would stay open" in change.change
    bench.reload(bundle="none")
    assert bench.retained() is None
    bench.send(life())  # what the bundle stored is known again under the lists' own names
    bench.reload(columns={"x": "ignore"})
    alert = bench.retained("alert/low_rul")
    assert (alert["state"], alert["by"], alert["revision"]) == ("acknowledged", "ada", 3)
    assert UNJUDGED in alert["detail"]
    assert (bench.retained(), bench.reasons()) == (None, [])

    (change,) = preview(Policy.load(settings.model_copy(update={"bundle": "lite"}))).changes
    assert change.change == "low_rul would be escalated to critical"
    bench.reload(bundle="lite")
    bench.assert_follows(life())
    assert bench.changes()[3:] == [("raised", "critical")]
    assert len(bench.history("prediction")) == len(life())


def test_a_live_cycle_and_a_late_one_may_come_before_the_record_is_predicted(bench):
    bench.send([*life()[:20], *life()[21:40]])
    bench.restart(bundle="none")
    bench.send(life()[40:60])
    bench.restart(bundle="lite")
    bench.send([life()[20], life()[60]], life()[61])
    bench.assert_follows(life()[:62])
    firsts = [entry.cycle for entry in bench.history("prediction") if not entry.content["revised"]]
    assert sorted(firsts) == [*range(1, 63)]


def test_a_long_life_is_predicted_from_its_start_for_its_last_cycles(make_bench, monkeypatch):
    monkeypatch.setattr(backfill, "MAX_BACKFILLED", 5)
    bench = make_bench(bundle="none")
    bench.send(life()[:140])
    bench.reload(bundle="lite")
    bench.assert_follows(life()[:140])
    assert [entry.cycle for entry in bench.history("prediction")] == [*range(136, 141)]


def test_a_faulty_sensor_is_not_called_sound_by_a_daemon_that_cannot_tell(bench):
    bench.send([changed(cycle, T50=None) for cycle in life()[:20]])
    bench.restart(bundle="none")
    bench.send(*life()[20:40])
    assert bench.changes("data_quality") == [("raised", "warning")] * 2
    bench.reload(bundle="lite")
    assert bench.changes("data_quality")[-1] == ("cleared", "warning")
