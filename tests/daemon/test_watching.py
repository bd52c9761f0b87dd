"""The daemon under a bundle that only watches, and on its way to and from the other kinds."""

import csv
import io
import json
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from rulwatch_daemon.admin.preview import preview
from rulwatch_daemon.admin.transfer import import_table
from rulwatch_daemon.core import forecast, jobs
from rulwatch_daemon.core.inherited import HANDED_OVER, UNJUDGED
from rulwatch_daemon.core.policy import Policy
from rulwatch_daemon.settings import Settings
from rulwatch_daemon.web.detail import detail
from rulwatch_daemon.web.scorecard import ScoreQuery, scorecard
from rulwatch_replay.simulate import pumps, turbofans
from rulwatch_training.watching.train import WatchJob, train_watch
from tests.daemon.backlog import ORDERS, send_backlog
from tests.daemon.bench import as_table, changed, implausible, life, message, named
from tests.watching.test_commands import NO_TRAIN_EXTRA

RAISED, SEEN, CLEARED = [(state, "warning") for state in ("raised", "acknowledged", "cleared")]


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    """Two that have seen the first 70 cycles of simulated turbofans. One is hard to impress."""
    fleet, folder = turbofans(20, seed=5), tmp_path_factory.mktemp("bundles")
    young = replace(fleet.take(fleet.cycles <= 70), statuses=dict.fromkeys(fleet.names, "running"))
    bundle = train_watch([("young", young)], WatchJob("watch"))
    bundle.save(folder / "watch")
    lax = bundle.manifest.model_copy(update={"name": "lax", "tolerance": 100})
    replace(bundle, manifest=lax).save(folder / "lax")
    return str(folder / "watch"), str(folder / "lax")


@pytest.fixture
def watch(bundles):
    return bundles[0]


@pytest.fixture
def bench(make_bench, watch):
    return make_bench(bundle=watch)


@pytest.fixture
def offline(cli, watch, tmp_path):
    """The rows of `rulwatch predict`."""

    def predict(cycles):
        as_table(cycles).to_frame().to_csv(file := tmp_path / "cycles.csv", index=False)
        return list(csv.DictReader(io.StringIO(cli("predict", file, "--bundle", watch).stdout)))

    return predict


def heated(cycles, *spans, by=40):
    """With T50 too high from each span's first cycle to its last."""
    return [
        changed(cycle, T50=named(cycle)["T50"] + by)
        if any(first <= cycle["cycle"] <= last for first, last in spans)
        else cycle
        for cycle in cycles
    ]


def anomaly(bench, engine="north/17"):
    alert = bench.retained("alert/anomaly", engine)
    return alert if alert and alert["state"] != "cleared" else None


def acknowledge(bench, kind="anomaly"):
    bench.obey("ack", kind=kind, revision=bench.retained(f"alert/{kind}")["revision"], by="ada")


def previewed(bench, bundle):
    policy = Policy.load(Settings(**bench.settings | {"bundle": bundle}))
    return [one.change for one in preview(policy).changes]


def test_the_alert_stands_exactly_while_predict_says_anomalous(bench, offline):
    cycles, stood = heated(life(), (45, 55)), []
    for cycle in cycles:
        bench.send(cycle)
        stood.append(anomaly(bench))
    rows = offline(cycles)
    assert [alert and alert["reason"] for alert in stood] == [row["reason"] or None for row in rows]
    assert bench.changes("anomaly") == [RAISED, CLEARED, RAISED]
    for alert in (one for one in bench.on("alert/anomaly") if one["state"] == "raised"):
        moved = "; ".join(f"{one['sensor']} {one['drift']:+.1f}" for one in alert["evidence"])
        assert moved == rows[alert["cycle"] - 1]["sensors"]
        assert alert["id"] == f"north/17/1/anomaly/{alert['cycle']}"
        assert (alert["rul"], alert["lower"], alert["due"]) == (None, None, None)
    assert {topic for topic, *_ in bench.published} == {"rul/north/17/alert/anomaly"}
    assert not bench.history("prediction")


def test_another_reason_reopens_the_alert(bench):
    cycles = heated(heated(life()[:70], (1, 70), by=60), (50, 70))
    bench.send(*cycles[:40])
    acknowledge(bench)
    bench.send(*cycles[40:])
    said = [(one["state"], one["reason"]) for one in bench.on("alert/anomaly")]
    assert said[1:] == [("acknowledged", "unlike_fleet"), ("raised", "left_own_normal")]
    assert len({one["id"] for one in bench.on("alert/anomaly")}) == 1


def test_an_acknowledged_episode_does_not_hide_the_next_in_one_array(bench):
    cycles = heated(life(), (45, 55))
    bench.send(cycles[:55])
    acknowledge(bench)
    bench.send(cycles[55:])
    assert bench.changes("anomaly") == [RAISED, SEEN, CLEARED, RAISED]


@pytest.mark.parametrize("order", ORDERS)
def test_late_cycles_end_where_they_would_have_in_order(bench, order):
    cycles = heated(life()[:100], (60, 100))
    bench.send(cycles, engine="north/all")
    bench.send(cycles[:40])
    send_backlog(bench, cycles[40:], order, 2, 5, "north/17")
    assert anomaly(bench)["reason"] == anomaly(bench, "north/all")["reason"]
    drifts = bench.store.execute("SELECT drift FROM engines").fetchall()
    assert drifts[0] == drifts[1] != (None,)


@pytest.mark.parametrize("seed", range(3))
def test_neither_batches_nor_kills_in_mid_job_change_any_alert(
    make_bench, watch, monkeypatch, seed
):
    draw, stream = random.Random(seed), []
    for number in range(3):
        cycles = [changed(c, W31=None) if 70 < c["cycle"] < 100 else c for c in life(number)]
        cycles, cuts = heated(cycles, (45, 55)), sorted(draw.sample(range(1, 120), 8))
        parts = [cycles[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        parts.insert(6, parts.pop(5))
        stream.append([message(f"rul/north/{number}/cycle", part) for part in parts])
    batch = [one for turn in zip(*stream, strict=True) for one in turn]
    single, killed = make_bench(bundle=watch), make_bench(bundle=watch)
    for one in batch:
        single.deliver([one])
    monkeypatch.setattr(jobs, "FIRST_BUDGET", 500)
    monkeypatch.setattr(jobs, "MOST_BUDGET", 500)
    kills = 0
    killed.restart()
    while batch or killed.monitor.busy:
        with killed.monitor.transaction(killed.now, 0, finish=False):
            del batch[: killed.receiver.take(batch[: draw.randint(1, 9)])]
        if killed.monitor.busy and kills < 4 and draw.random() < 0.4:
            killed.restart()
            kills += 1

    def alerts(bench):
        bench.wait(forecast.LONGEST_WAIT)
        sent = [(topic, body | {"issued": None}) for topic, body, _ in bench.published]
        return sorted(sent, key=lambda pair: pair[0])

    assert kills
    assert alerts(killed) == alerts(single)
    assert {body.get("kind") for _, body in alerts(single)} >= {"anomaly", "data_quality"}


def test_a_correction_clears_the_alert_and_an_overhaul_starts_afresh(bench):
    bench.send(heated(life()[:60], (56, 60), by=100))
    for number in range(56, 61):
        bench.obey("amend", cycle=number, void=True)
    bench.send(life()[60:])
    bench.obey("overhaul", failed=True)
    assert bench.changes("anomaly") == [RAISED, CLEARED, RAISED, CLEARED]
    assert bench.store.value("SELECT drift FROM engines") is None
    bench.send(life(1)[:60])
    assert not anomaly(bench)
    (card,) = scorecard(bench.store, ScoreQuery()).scores
    assert (card.lives["unscored"], card.lives["missed"]) == (1, 0)
    assert not bench.on("alert/scorecard")


def test_faulty_sensors_rejections_and_silence_are_alerted(bench):
    bench.send([changed(cycle, T50=None) for cycle in life()[:30]])
    assert bench.retained("alert/data_quality")["sensors"] == {"T50": "missing"}
    bench.send(*life()[30:50])
    bench.send(*[cycle | {"sensors": [None] * 21} for cycle in life()[50:53]])
    assert anomaly(bench)["severity"] == "critical"
    bench.send(*life()[53:60])
    assert not anomaly(bench)
    critical = [("raised", "critical"), ("cleared", "critical")]
    assert bench.changes("data_quality") == [RAISED, CLEARED, *critical]
    bench.tend(days=100)
    assert bench.changes("silent") == [RAISED]


def test_what_was_recorded_is_watched_and_then_predicted(make_bench, watch):
    bench, cycles = make_bench(bundle="none"), life()
    bench.send(cycles[:-20])
    assert previewed(bench, watch) == ["anomaly would be raised as warning (left_own_normal)"]
    bench.reload(bundle=watch)
    bench.send(*cycles[-20:])
    assert bench.changes("anomaly") == [RAISED]
    bench.reload(bundle="lite")
    bench.assert_follows(cycles)
    assert bench.changes() == [("raised", "critical")]
    assert len(bench.history("prediction")) == len(cycles)
    assert bench.store.value("SELECT sum(timely) FROM predictions") == 0


def test_a_bundle_that_predicts_rul_lets_no_anomaly_go_quiet(bench):
    cycles = heated(life()[:90], (45, 90))
    bench.send(cycles[:60])
    acknowledge(bench)
    assert "stays open until it is acknowledged" in previewed(bench, "lite")[0]
    bench.reload(bundle="lite")
    bench.send(*cycles[60:80])
    assert not bench.changes()  # the RUL is fine, so nothing else speaks for this engine
    assert bench.changes("anomaly") == [RAISED, SEEN, RAISED]
    assert HANDED_OVER in anomaly(bench)["detail"]
    acknowledge(bench)
    bench.send(*cycles[80:])
    assert bench.changes("anomaly")[3:] == [CLEARED]


def test_another_watcher_clears_an_alert_only_once_it_is_seen(bench, bundles):
    bench.send(life())
    bench.reload(bundle=bundles[1])
    assert "sees no anomaly" in anomaly(bench)["detail"]
    bench.reload(bundle=bundles[0])
    assert HANDED_OVER not in anomaly(bench)["detail"]
    acknowledge(bench)
    bench.reload(bundle=bundles[1])
    assert bench.changes("anomaly") == [RAISED] * 3 + [SEEN, CLEARED]


@pytest.mark.parametrize("seed", range(4))
def test_through_any_changes_of_bundle_each_alert_says_how_it_stands(make_bench, watch, seed):
    draw, bench, cycles = random.Random(seed), make_bench(), life()
    bench.send(cycles[:-14])
    bench.reload(bundle=watch)
    for cycle in cycles[-14:]:
        bundle, before = draw.choice(["none", watch, "lite"]), len(bench.on("prediction"))
        (bench.reload if draw.random() < 0.5 else bench.restart)(bundle=bundle)
        bench.send(cycle)
        low_rul, detail = bench.retained("alert/low_rul"), anomaly(bench)["detail"]
        assert (UNJUDGED in low_rul["detail"]) == (bundle != "lite")
        marks = UNJUDGED in detail, HANDED_OVER in detail
        assert marks in {"lite": [(0, 1)], watch: [(0, 0)], "none": [(1, 0), (0, 1)]}[bundle]
        if bundle == "lite":
            assert bench.retained()["cycle"] == cycle["cycle"]
        else:
            assert (bench.retained(), len(bench.on("prediction"))) == (None, before)
    assert "cleared" not in dict(bench.changes() + bench.changes("anomaly"))


@pytest.mark.parametrize("between", ["none", "watch"])
def test_jobs_that_were_left_over_wait_for_the_next_bundle_with_rul(
    make_bench, watch, monkeypatch, between
):
    """The dip is on record when the bundle is unloaded, and the rules have not yet seen it."""
    cycles, bench = life()[:-50], make_bench()
    cycles[-4] = life()[-10] | {"cycle": cycles[-4]["cycle"]}
    lower = bench.offline(cycles)["lower"].tolist()
    assert lower[-4] + 0.1 < min(lower[:-4] + lower[-3:])
    bench.restart(threshold=lower[-4] + 0.1)
    bench.send(cycles[:-10])
    monkeypatch.setattr(bench.monitor._jobs, "_budget", 240)
    monkeypatch.setattr(bench.monitor._jobs._round, "_budget", 240)
    monkeypatch.setattr(bench.monitor._jobs, "work", lambda *_: 240)
    with bench.monitor.transaction(bench.now, 0, finish=False):
        bench.receiver.take([message("rul/north/17/cycle", cycles[-10:])])
    assert cycles[-4]["cycle"] <= bench.store.value("SELECT recorded FROM jobs")
    bench.reload(bundle={"watch": watch}.get(between, between))
    assert (bench.retained(), bench.changes()) == (None, [])
    bench.reload(bundle="lite")
    assert bench.retained("alert/low_rul")["id"] == f"north/17/1/low_rul/{cycles[-4]['cycle']}"
    bench.assert_follows(cycles)
    assert bench.store.value("SELECT count(*) FROM jobs") == 0


def test_a_backfill_and_held_cycles_stay_unscored_across_a_restart(make_bench, monkeypatch):
    bench, cycles = make_bench(bundle="none"), life()
    bench.send(cycles[:40], *cycles[100:102])
    assert bench.held() == 2
    monkeypatch.setattr(jobs, "FIRST_BUDGET", 250)
    monkeypatch.setattr(jobs, "MOST_BUDGET", 250)
    bench.restart(bundle="lite")
    with bench.monitor.transaction(bench.now, 0, finish=False):
        bench.receiver.take([message("rul/north/17/cycle", cycles[102:110])])
    assert bench.monitor.busy
    bench.restart()
    bench.wait(0)
    rows = bench.store.execute("SELECT DISTINCT cycle, timely FROM predictions").fetchall()
    assert [cycle for cycle, timely in rows if timely] == [*range(103, 111)]
    assert {cycle for cycle, _ in rows} == {*range(1, 41), *range(101, 111)}
    assert min(one["cycle"] for one in bench.on("prediction")) > 40


def test_an_engine_beyond_the_old_bundles_range_stays_alerted(make_bench, watch):
    bench, cycles = make_bench(), life()[:60]
    bench.send(cycles[:45], *map(implausible, cycles[45:50]))
    bench.reload(bundle=watch)
    assert anomaly(bench)["severity"] == "critical"
    bench.send(*map(implausible, cycles[50:]))
    assert (anomaly(bench)["severity"], anomaly(bench)["bundle"]) == ("warning", bench.policy.label)


def test_import_status_doctor_and_the_pages_api(bench, cli, watch, tmp_path):
    import_table(bench.store, bench.policy, as_table(life()), "north")
    options = ("--state", bench.settings["state"])
    assert "anomaly warning" in cli("status", *options).stdout
    (file := tmp_path / "cycle.json").write_text(json.dumps(life()[0]))
    assert "usable" in cli("doctor", *options, "--bundle", watch, "--message", file).stdout
    shown = detail(bench.store, bench.monitor.engines.find("north", "17"), None, may_acknowledge=0)
    (alert,) = json.loads(cli("status", "--json", *options).stdout)["engines"][0]["alerts"]
    assert shown.drift[0].model_dump() == alert["evidence"][0]


def test_the_status_has_no_cap(broker, subscribe, make_daemon, watch):
    client = subscribe(broker)
    make_daemon(broker, bundle=watch).until_online(client)
    assert client.payloads("rul/daemon/main/status")[0]["cap"] is None


@pytest.mark.parametrize("shape", ["named", "one list"])
def test_a_candidate_that_watches_needs_no_torch_and_reads_the_same_messages(
    make_bench, tmp_path, shape
):
    fleet, bench = pumps(6, seed=0), make_bench(bundle="none")

    def send(first, last):
        for number, name in enumerate(fleet.names):
            rows = fleet.readings[fleet.engines == number][first - 1 : last].tolist()
            as_sent = [
                dict(zip(fleet.channels.names, row, strict=True))
                if shape == "named"
                else {"sensors": row}
                for row in rows
            ]
            cycles = [one | {"cycle": n} for n, one in enumerate(as_sent, first)]
            bench.send(cycles, engine=f"north/{name}")

    send(1, 70)
    options = ("--state", bench.settings["state"], "--bundle", "none", "--output", tmp_path / "new")
    command = [sys.executable, "-c", NO_TRAIN_EXTRA, "candidate", "--json", *options]
    assert not json.loads(subprocess.check_output(command))["predicts_rul"]
    bench.reload(bundle=str(tmp_path / "new"))
    send(71, 75)
    assert len(bench.policy.manifest.used.settings) == 1
    assert not bench.published
    assert np.frombuffer(bench.store.value("SELECT drift FROM engines"), np.float32).any()


def test_a_candidate_warns_that_it_would_end_the_predictions(make_bench, cli, tmp_path):
    bench = make_bench()
    bench.send(life()[:70])
    options = ("--state", bench.settings["state"], "--bundle", "lite", "--output", tmp_path / "new")
    assert "would end all predictions" in cli("candidate", *options).stdout
