"""`rulwatch replay`, through a real Mosquitto."""

import io
import json
import subprocess
import time

import pandas as pd
import pytest

from rulwatch_daemon.errors import BrokerError
from rulwatch_daemon.messages import Status
from rulwatch_models.cycles import turbofan
from rulwatch_models.errors import RulwatchError
from rulwatch_models.metrics import rmse
from rulwatch_replay.ledger import WINDOW
from rulwatch_replay.mosquitto import free_port
from rulwatch_replay.simulate import pumps, turbofans
from tests.broker import DEADLINE


@pytest.fixture
def replay(invoke, served):
    """Replay at the shared daemon, and return the summary."""
    return lambda *arguments: json.loads(
        invoke("replay", *arguments, "--broker", served.url, "--json").stdout
    )


@pytest.fixture
def mute_daemon(broker, subscribe):
    """Leave a status on the broker with no daemon behind it. Returns a subscriber to everything."""
    subscriber = subscribe(broker)

    def announce(name="main", **fields):
        status = Status.model_construct(
            **{"state": "online", "name": name, "version": "0", "bundle": "b", "confidence": 0.9}
            | {"unused": turbofan.IDLE_SENSORS, "cap": 125}
            | {"cycle_topic": "rul/{fleet}/{engine}/cycle", "fleets": (), "real_engines": False}
            | vars(turbofan.CHANNELS)
            | fields
        )
        subscriber.publish(f"rul/daemon/{name}/status", status.model_dump(), retain=True)
        return subscriber

    return announce


def test_a_replay_gets_what_predict_gives(replay, invoke, fleet, tmp_path):
    summary = replay(fleet.file, "--check", "--output", tmp_path / "got.csv")
    assert summary["predicted"] == summary["cycles"] == len(fleet.table)
    expected = pd.read_csv(io.StringIO(invoke("predict", fleet.file, "--bundle", "lite").stdout))
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "got.csv"), expected, atol=0.05, rtol=0)


def test_a_files_times_give_the_dates_that_predict_gives(replay, invoke, fleet, tmp_path):
    frame = fleet.table.take(fleet.table.engines == 0).to_frame()
    frame["time"] = pd.to_datetime(frame["cycle"], unit="D", origin="2025-01-01")
    frame.to_csv(file := tmp_path / "dated.csv", index=False)
    replay(file, "--check", "--output", tmp_path / "got.csv")
    outputs = tmp_path / "got.csv", io.StringIO(invoke("predict", file, "--bundle", "lite").stdout)
    got, expected = (pd.to_datetime(pd.read_csv(one)["due_earliest"]) for one in outputs)
    assert got.count() == expected.count() > 0
    assert (got - expected).abs().max() <= pd.Timedelta(days=0.05)
    assert replay(file, "--check", "--disturb", "overhaul")["predicted"] > len(frame)


def test_a_file_whose_cycles_start_at_0_is_replayed_whole(replay, fleet, tmp_path):
    frame = fleet.table.to_frame().eval("cycle = cycle - 1").query("cycle < 20")
    frame.to_csv(tmp_path / "from_0.csv", index=False)
    summary = replay(tmp_path / "from_0.csv", "--check")
    assert summary["predicted"] == summary["cycles"] == 80


def test_samples_are_replayed_as_the_cycles_that_they_make(replay, fleet, tmp_path):
    frame = fleet.table.to_frame().query("cycle <= 20").rename(columns={"cycle": "hours"})
    frame.to_csv(tmp_path / "samples.csv", index=False)
    summary = replay(tmp_path / "samples.csv", "--cycle-from", "hours", "--cycle-step", 7)
    assert summary["predicted"] == summary["cycles"] == 4 * 3


def test_truth_is_compared_with_each_engines_last_prediction(replay, invoke, fleet):
    truth = replay(fleet.file, "--truth", fleet.truth)["truth"]
    last = invoke("predict", fleet.file, "--bundle", "lite", "--last").stdout
    true = pd.read_csv(fleet.truth, header=None)[0].clip(upper=125)
    assert (truth["engines"], truth["cap"]) == (4, 125)
    expected = rmse(pd.read_csv(io.StringIO(last))["rul"], true)
    assert truth["models"]["fused"]["rmse"] == pytest.approx(expected, abs=0.05)


def test_each_replay_is_a_fresh_fleet_whose_alerts_say_so(replay, fleet, served, subscribe):
    first, second = replay(fleet.file, "--check"), replay(fleet.file, "--check")
    assert first["fleet"] != second["fleet"]
    count = second["alerts"]["low_rul"]
    assert first["alerts"] == second["alerts"]
    assert count >= 2
    alerts = subscribe(served, f"rul/{second['fleet']}/+/alert/low_rul").wait_for("#", count)
    assert all(alert["replay"] for alert in alerts)


def test_a_fleet_may_go_on_but_not_start_over(replay, fleet, tmp_path):
    frame = fleet.table.to_frame()
    for name, rows in (("early", frame["cycle"] <= 5), ("later", frame["cycle"].between(6, 9))):
        frame[rows].to_csv(tmp_path / name, index=False)
        assert replay(tmp_path / name, "--fleet", "replay-named")["predicted"] == rows.sum()
    with pytest.raises(RulwatchError, match="replay-named/1 is at cycle 9 already"):
        replay(fleet.file, "--fleet", "replay-named")


def test_the_same_seed_gives_the_same_faults_and_the_daemon_flags_them(replay, fleet, tmp_path):
    faults = ("--drop", 0.05, "--repeat", 0.1, "--reorder", 0.1, "--stuck", 0.5, "--spike", 0.02)
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        summary = replay(
            fleet.file, "--check", *faults, "--seed", seed, "--output", tmp_path / name
        )
        assert summary["missing"] == 0
    a, b, c = (pd.read_csv(tmp_path / name) for name in "abc")
    pd.testing.assert_frame_equal(a, b, atol=0.05, rtol=0)
    assert a["cycle"].tolist() != c["cycle"].tolist()
    assert {"gap", "stuck_sensor", "outlier"} <= set(" ".join(a["flags"].dropna()).split())


def test_a_named_disturbance_reaches_every_engine(replay, fleet, tmp_path):
    options = ("--disturb", "missing-sensor", "--truth", fleet.truth, "--output", tmp_path / "out")
    assert replay(fleet.file, "--check", *options)["truth"]["engines"] == 4
    flags = pd.read_csv(tmp_path / "out").groupby("engine").tail(1)["flags"]
    assert flags.str.contains("missing_sensor", na=False).all()


def test_a_rejected_cycle_fails_the_check_with_its_reason(replay, fleet, tmp_path):
    frame = fleet.table.to_frame()[:5]
    frame.loc[2, ["T24", "T30"]] = 1.0
    frame.to_csv(path := tmp_path / "bad.csv", index=False)
    assert replay(path)["rejected"] == {"implausible_readings": 1}
    with pytest.raises(RulwatchError, match=r"1 of 5 cycles .* engine 1, cycle 3: T24=1, T30=1"):
        replay(path, "--check")


def test_engine_names_stay_text_in_topics_and_spreadsheets(replay, fleet, tmp_path):
    frame = fleet.table.to_frame()[:1]
    names = ["007", "ESN-Ä 12", "=1*1", "{fleet}"]
    pd.concat(frame.assign(engine=name) for name in names).to_csv(tmp_path / "in", index=False)
    replay(tmp_path / "in", "--check", "--output", tmp_path / "out")
    saved = pd.read_csv(tmp_path / "out", dtype=str)["engine"].tolist()
    assert saved == ["007", "ESN-Ä 12", "'=1*1", "{fleet}"]
    frame.assign(engine="a/b").to_csv(tmp_path / "in", index=False)
    with pytest.raises(RulwatchError, match="rename engine 'a/b'"):
        replay(tmp_path / "in")


def test_another_machines_file_is_refused_before_anything_is_sent(replay, tmp_path):
    pumps(1, seed=0).to_frame().to_csv(path := tmp_path / "pumps.csv")
    with pytest.raises(RulwatchError, match="has no column for"):
        replay(path)


def test_the_output_never_overwrites_the_input(replay, fleet):
    with pytest.raises(RulwatchError, match="would overwrite"):
        replay(fleet.file, "--output", fleet.file)


def test_the_rate_is_never_exceeded(replay, fleet, tmp_path):
    fleet.table.to_frame()[:11].to_csv(path := tmp_path / "few.csv")
    start = time.monotonic()
    assert replay(path, "--rate", 20)["predicted"] == 11
    assert time.monotonic() - start >= 0.5  # a slow machine can only make this truer


def test_no_more_is_sent_than_a_default_broker_queues(invoke, broker, mute_daemon, tmp_path):
    subscriber = mute_daemon(cycle_topic="plant/+/{engine}/{fleet}")
    turbofans(6, seed=0).to_frame().to_csv(path := tmp_path / "fleet.csv")
    with pytest.raises(RulwatchError, match=r"got no prediction; .* no answer in 2 s"):
        invoke("replay", path, "--broker", broker.url, "--timeout", 2, "--fleet", "replay-a")
    assert len(subscriber.wait_for("plant/replay/+/replay-a", WINDOW)) == WINDOW < 1000


def test_a_replay_outlasts_a_crash_of_the_daemon(rulwatch, broker, subscribe, fleet):
    subscriber = subscribe(broker, "rul/+/+/prediction")
    run = ("run", "--broker", broker.url, "--bundle", "lite", "--http", "off")
    daemon = rulwatch.start(*run)
    replay = rulwatch.start("replay", fleet.file, "--broker", broker.url, "--check", "--rate", 400)
    subscriber.wait_for("#")
    daemon.kill()
    daemon.wait()
    rulwatch.start(*run)
    assert replay.wait(DEADLINE) == 0


def test_a_missing_prediction_fails_the_command(rulwatch, broker, mute_daemon, fleet):
    mute_daemon()
    arguments = ("replay", "-", "--broker", broker.url, "--timeout", 0.5, "--check")
    result = rulwatch(*arguments, stdin=fleet.table.to_frame()[:3].to_csv(), check=False)
    assert result.returncode == 1
    assert "Missing    3" in result.stdout
    assert "rulwatch: 3 of 3 cycles got no prediction" in result.stderr


@pytest.mark.parametrize("state", ["online", "offline"])
def test_a_daemon_with_real_engines_is_refused_unless_forced(
    state, invoke, broker, mute_daemon, fleet
):
    mute_daemon("bench")
    subscriber = mute_daemon("plant", real_engines=True, state=state)
    arguments = ("replay", fleet.file, "--broker", broker.url, "--timeout", 0.5)
    with pytest.raises(RulwatchError, match="daemon plant watches real engines"):
        invoke(*arguments)
    assert not subscriber.on("rul/+/+/cycle")
    with pytest.raises(RulwatchError, match="got no prediction"):
        invoke(*arguments, "--force")
    assert subscriber.wait_for("rul/+/+/cycle")


def test_a_daemon_of_other_fleets_neither_hinders_nor_serves(invoke, broker, mute_daemon, fleet):
    mute_daemon("plant", real_engines=True, fleets=("north",))
    with pytest.raises(RulwatchError, match="daemon plant takes only the fleets north"):
        invoke("replay", fleet.file, "--broker", broker.url, "--timeout", 0.1)


def test_a_fleet_name_that_looks_real_is_refused(replay, fleet):
    with pytest.raises(RulwatchError, match="use --fleet replay-north, or add --force"):
        replay(fleet.file, "--fleet", "north")


def test_an_absent_daemon_or_broker_is_named(invoke, broker, fleet):
    with pytest.raises(RulwatchError, match="no daemon is online"):
        invoke("replay", fleet.file, "--broker", broker.url, "--timeout", 0.1)
    broker.stop()
    with pytest.raises(BrokerError, match="cannot reach"):
        invoke("replay", fleet.file, "--broker", broker.url)


def test_the_daemons_configuration_gives_tls_and_a_password(
    invoke, rulwatch, make_broker, fleet, tmp_path
):
    (tmp_path / "password").write_text("secret\n")
    for command in (
        "mosquitto_passwd -c -b users site secret",
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
        " -out cert.pem -subj /CN=broker -addext subjectAltName=IP:127.0.0.1",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    port = free_port()
    make_broker(
        *("allow_anonymous false", f"password_file {tmp_path}/users"),
        *(f"listener {port} 127.0.0.1", f"certfile {tmp_path}/cert.pem"),
        f"keyfile {tmp_path}/key.pem",
    )
    (config := tmp_path / "site.toml").write_text(
        f'broker = "mqtts://127.0.0.1:{port}"\nca_file = "cert.pem"\nusername = "site"\n'
        'password_file = "password"\nbundle = "lite"\nhttp = "off"\nprefix = "plant/rul"\n'
    )
    rulwatch.start("run", "--config", config)
    result = invoke("replay", fleet.file, "--config", config, "--check")
    assert f"Predicted  {len(fleet.table)} of" in result.stdout
    (tmp_path / "password").write_text("wrong\n")
    with pytest.raises(BrokerError, match="check username and password_file"):
        invoke("replay", fleet.file, "--config", config)


def test_an_acl_that_forbids_cycles_is_named(
    invoke, make_broker, subscribe, fleet, served, tmp_path
):
    (tmp_path / "acl").write_text("topic readwrite rul/daemon/#\n")
    broker = make_broker(f"acl_file {tmp_path}/acl")
    (status,) = subscribe(served, "rul/daemon/+/status").wait_for("#")
    subscribe(broker).publish("rul/daemon/main/status", status, retain=True)
    with pytest.raises(BrokerError, match="refused a cycle"):
        invoke("replay", fleet.file, "--broker", broker.url)
