"""Fleets that are nothing like NASA's, from a file to the daemon's alerts."""

import io
import json
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import rulwatch as api
from benchmarks import alerts_foretold
from rulwatch.main import app
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.bundles.manifest import Provenance
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.errors import DataError
from rulwatch_replay import simulate
from rulwatch_training.data.describe import Shape, describe
from rulwatch_training.data.disturbances import stretch
from rulwatch_training.data.runs import runs_of
from rulwatch_training.evaluation.validation import cautions, describe_scores
from rulwatch_training.recipes import RECIPES


def described(table):
    origin = Provenance(recipe="lite", seed=0, data={})
    return describe("own", table.channels, runs_of(table), Shape(), RECIPES["lite"], origin)


def test_pumps_train_a_bundle_that_the_daemon_serves(rulwatch, broker, subscribe, tmp_path):
    for name, options in {
        "history": ["--engines", 24, "--running", 0.2],
        "new": ["--engines", 1, "--seed", 1],
    }.items():
        (tmp_path / f"{name}.csv").write_text(
            rulwatch("data", "simulate", "pumps", *options).stdout
        )
    shape = ["--settings", "speed", "--window", 40, "--cap", 600, "--threshold", 150]
    training = rulwatch(
        "train", "history.csv", "--recipe", "lite", "--output", "pumps", "--effort", 0.1, *shape
    )
    assert "19 are taken as failed and 5 as censored" in training.stderr
    manifest = json.loads(rulwatch("bundle", "show", "pumps", "--json").stdout)
    assert (manifest["window"], manifest["cap"], len(manifest["scaling"]["mean"])) == (40, 600, 3)

    listener = subscribe(broker, "rul/#")
    rulwatch.start("run", "--broker", broker.url, "--bundle", "pumps", "--http", "off")
    listener.wait_for("rul/daemon/+/status", state="online")
    rulwatch("replay", "new.csv", "--broker", broker.url, "--check")
    alert = listener.wait_for("rul/+/+/alert/low_rul")[0]
    predicted = pd.read_csv(io.StringIO(rulwatch("predict", "new.csv", "--bundle", "pumps").stdout))
    assert alert["cycle"] == predicted["cycle"][predicted["lower"] < 150].min()
    assert 100 < len(predicted) - alert["cycle"] < 400
    assert "NASA" not in rulwatch("evaluate", "new.csv", "--bundle", "pumps").stdout


def invoke(*arguments):
    """Run a subcommand in this process, which spares each test the import of torch."""
    arguments = list(map(str, arguments))
    result = CliRunner().invoke(app, arguments, catch_exceptions=False, env={"COLUMNS": "300"})
    assert result.exit_code == 0, result.output
    return result


def trained(frame, folder, *options):
    frame.to_csv(file := folder / "train.csv", index=False)
    quick = ("--recipe", "lite", "--effort", 0.05, "--output", folder / "bundle")
    result = invoke("train", file, *quick, *options)
    return SimpleNamespace(file=file, bundle=folder / "bundle", said=result.output)


def with_failure_column(fleet):
    """The usual way to mark a failure: a 1 on its last row."""
    failed = ~np.isin(fleet.names, [*fleet.unfailed])
    last = fleet.cycles == fleet.last_cycles()[fleet.engines]
    return fleet.to_frame().assign(failure=1 * (failed[fleet.engines] & last))


@pytest.fixture(scope="module")
def young(tmp_path_factory):
    """A bundle from a fleet whose long-lived engines are the survivors, and a second such fleet."""
    folder, fleet = tmp_path_factory.mktemp("young"), simulate.young_fleet(200, seed=0)
    options = ("--cap", 40, "--threshold", 12, "--confidence", 0.8)
    young = trained(with_failure_column(fleet), folder, *options)
    young.survivors, young.unseen = len(fleet.unfailed), folder / "unseen.csv"
    with_failure_column(simulate.young_fleet(100, seed=1)).to_csv(young.unseen, index=False)
    return young


def test_train_counts_the_survivors_of_a_failure_column_and_shows_age_alone(young):
    assert young.survivors > 150
    failures = 200 - young.survivors
    assert f"{failures} are taken as failed and {young.survivors} as censored" in young.said
    for text in (young.said, invoke("bundle", "show", young.bundle).stdout):
        assert f"{failures} failed and {young.survivors} censored" in text
        assert re.search(r"Cross-validated +This bundle +errs by .*\s+80% intervals", text)
        assert re.search(r"Age alone +errs by", text)


def test_the_confidence_of_training_does_not_limit_what_is_served(young):
    for options in ((), ("--confidence", 0.99)):
        output = invoke("predict", young.unseen, "--bundle", young.bundle, "--last", *options)
        assert pd.read_csv(io.StringIO(output.stdout))["rul"].notna().sum() == 100


def test_the_daemon_raises_exactly_the_alerts_that_the_backtest_foretold(
    young, mosquitto_installed, tmp_path
):
    result = alerts_foretold.compare(young.bundle, young.unseen, 12, tmp_path)
    assert result.published == result.foretold
    backtest, policy = result.backtest, result.policy
    assert backtest["censored"] > 4 * backtest["failures"] > 40
    assert policy["warned"] == backtest["failures"]
    assert policy["false_alarms"] <= 0.15 * backtest["censored"]
    alerted = {engine for engine, _, _ in result.published}
    assert len(alerted) == policy["warned"] + policy["false_alarms"]


def test_evaluate_sets_the_bundle_beside_age_and_its_risk_beside_what_happened(young):
    result = json.loads(invoke("evaluate", young.unseen, "--bundle", young.bundle, "--json").stdout)
    ours, age = (result["compared"][name]["rmse"]["value"] for name in ("fused", "age_only"))
    assert ours < age / 2
    risk = result["risk"]["all"]
    assert risk["observed"]["low"] < risk["mean_risk"] < risk["observed"]["high"]
    assert (result["seen_in_training"], result["all_cycles"]["all"]["score"]) == (0, None)


def test_a_handful_of_failures_with_mute_sensors_leans_on_age_and_says_so(tmp_path):
    rng, lives = np.random.default_rng(0), [100, 102, 99, 101, 98, 100]
    frame = pd.concat(
        pd.DataFrame({"engine": i, "cycle": range(1, life + 1), "hum": rng.normal(size=life)})
        for i, life in enumerate(lives)
    )
    said = trained(frame, tmp_path, "--all-failed").said
    assert "6 are taken as failed and 0 as censored" in said
    assert "leans on age" in said
    assert "very wide" not in said


def test_three_unlike_failures_give_wide_intervals_and_a_warning(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.concat(
        pd.DataFrame({"engine": i, "cycle": range(1, life + 1), "hum": rng.normal(size=life)})
        for i, life in enumerate([40, 90, 150])
    )
    said = trained(frame, tmp_path, "--all-failed").said
    assert re.search("very wide.* only 3 engines failed", said)


def test_a_bundle_of_format_1_shows_its_held_out_scores():
    manifest = load_bundle(Path(__file__).parents[1] / "fixtures/bundles-1/lite").manifest
    assert describe_scores(manifest)["Held-out scores"].startswith("This bundle")
    assert not any("leans on age" in note for note in cautions(manifest))


@pytest.fixture(scope="module")
def counters(tmp_path_factory):
    """Lives of about 11 rows, numbered 0, 10, 20, with error counters that all start at zero."""

    def fleet(prefix, seed):
        rng = np.random.default_rng(seed)
        return pd.concat(
            pd.DataFrame({"engine": f"{prefix}{i}", "cycle": 10 * np.arange(life)}).assign(
                errors=rng.poisson(20 * (np.arange(life) >= life - 5)).cumsum()
            )
            for i, life in enumerate(rng.integers(9, 14, 30))
        )

    counters = trained(fleet("old", 0), tmp_path_factory.mktemp("counters"))
    counters.unseen = fleet("new", 1).reset_index(drop=True)
    return counters


def test_counters_that_start_at_zero_do_not_make_engines_one(counters, tmp_path):
    assert "30 failed and 0 censored" in counters.said
    counters.unseen.to_csv(unseen := tmp_path / "unseen.csv", index=False)
    for file, seen in ((counters.file, 30), (unseen, 0)):
        output = invoke("backtest", file, "--bundle", counters.bundle, "--json").stdout
        assert json.loads(output)["seen_in_training"] == seen


def test_short_lives_counted_in_tens_from_zero_are_predicted_without_false_flags(counters):
    model = api.load(counters.bundle)
    predicted = model.predict(counters.unseen)
    assert predicted["rul"].notna().all()
    assert not predicted["flags"].str.contains("gap|joined_late").any()
    assert predicted["flags"].str.contains("warming_up").mean() < 0.25

    engine, rows = model.engine(), counters.unseen.query("engine == 'new0'")
    fed = [engine.feed(row["cycle"], row).rul for row in rows.to_dict("records")]
    np.testing.assert_allclose(fed, predicted["rul"][rows.index], atol=0.05)


def test_without_settings_constant_channels_are_left_out_and_the_cap_suits_the_lives():
    fleet = simulate.turbofans(10, seed=0)
    readings = np.column_stack([fleet.readings[:, 4:6], np.full(len(fleet), 7.0)])
    own = replace(fleet, channels=Channels((), ("a", "b", "flat")), readings=readings)
    manifest = described(replace(own, cycles=10 * fleet.cycles))
    assert manifest.used == Channels((), ("a", "b"))
    assert manifest.cap == pytest.approx(6 * np.median(np.bincount(fleet.engines)), rel=0.05)


def test_a_stand_in_value_does_not_distort_the_scaling():
    fleet = simulate.turbofans(10, seed=0)
    clean = described(fleet).scaling.std
    fleet.readings[::500, 5] = -9999
    np.testing.assert_allclose(described(fleet).scaling.std, clean, rtol=0.01)


def test_a_garbled_last_cycle_number_is_not_learnt_as_a_long_life():
    fleet = simulate.turbofans(1, seed=0)
    fleet.cycles[-1] = 65535
    with pytest.raises(DataError, match="to 65535"):
        runs_of(fleet)


def test_stretching_keeps_the_spacing_of_sparse_cycles():
    fleet = simulate.turbofans(1, seed=0)
    (run,) = runs_of(fleet.take(fleet.cycles % 3 == 0))
    stretched = stretch(run, np.random.default_rng(3))
    assert stretched.end == stretched.ages[-1] != run.end
    assert set(np.diff(stretched.ages)) == {3}
