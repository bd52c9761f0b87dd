"""A fleet that is nothing like NASA's, from its file to the daemon's alert."""

import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from rulwatch_models.bundles.manifest import Provenance
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.errors import DataError
from rulwatch_replay import simulate
from rulwatch_training.data.describe import Shape, describe
from rulwatch_training.data.disturbances import stretch
from rulwatch_training.data.runs import runs_of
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
    trained = rulwatch(
        "train", "history.csv", "--recipe", "lite", "--output", "pumps", "--effort", 0.5, *shape
    )
    assert "5 engines have not failed" in trained.stderr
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
    (run,) = runs_of(fleet.take(fleet.cycles % 5 == 0))
    stretched = stretch(run, np.random.default_rng(3))
    assert stretched.failure == stretched.ages[-1] != run.failure
    assert set(np.diff(stretched.ages)) == {5}
