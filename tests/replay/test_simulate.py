import io

import numpy as np
import pandas as pd
import pytest

from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_models.files.reading import read_table, read_truth
from rulwatch_models.inference.batch import predict_table
from rulwatch_models.inference.predictor import Predictor
from rulwatch_replay.simulate import pumps, turbofans, young_fleet


@pytest.mark.parametrize("simulate", [turbofans, pumps, young_fleet])
def test_a_seed_gives_one_fleet(simulate):
    first, again, other = (simulate(3, seed).to_frame() for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_a_bundle_trained_on_nasas_engines_accepts_these_and_warns_before_they_fail():
    fleet, bundle = turbofans(40, seed=0), load_bundle("lite")
    predictions = predict_table(Predictor(bundle), fleet)
    assert predictions["rul"].notna().all()
    assert predictions["flags"].str.contains("outlier|stuck").mean() < 0.01
    assert not predictions["flags"].str.contains("shifted_sensor|recovered").any()
    low = predictions[predictions["lower"] < bundle.manifest.threshold]
    warned = low.groupby("engine")["cycle"].min()[list(fleet.names)]
    assert (fleet.last_cycles() - warned).between(15, 70).all()


def test_turbofans_read_like_nasas_training_engines(nasa):
    real, simulated = read_table(nasa / "train_FD001.txt"), turbofans(300, seed=0)
    spread = real.readings.std(axis=0)
    moving = spread > 0.01
    shift = (simulated.readings.mean(axis=0) - real.readings.mean(axis=0))[moving] / spread[moving]
    assert np.abs(shift).max() < 0.25
    np.testing.assert_allclose(simulated.readings.std(axis=0)[moving], spread[moving], rtol=0.2)


def test_pumps_have_six_channels_three_conditions_and_long_lives():
    fleet = pumps(20, seed=0)
    assert (len(fleet.channels.settings), len(fleet.channels.sensors)) == (1, 5)
    assert (np.diff(np.sort(fleet.readings[:, 0])) > 100).sum() == 2
    assert fleet.last_cycles().mean() == pytest.approx(2000, rel=0.15)


def test_a_fleet_stopped_early_comes_with_its_truth(invoke, tmp_path):
    path, truth = tmp_path / "pumps.csv", tmp_path / "truth.csv"
    path.write_text(invoke("data", "simulate", "pumps", "--engines", 3, "--truth", truth).stdout)
    table, whole = read_table(path, settings=["speed"]), pumps(3, seed=0)
    assert table.channels == whole.channels
    assert (read_truth(truth, table) > 0).all()
    assert (table.last_cycles() + read_truth(truth, table) == whole.last_cycles()).all()


def test_engines_that_are_still_running_are_marked(invoke):
    text = invoke("data", "simulate", "turbofans", "--engines", 10, "--running", 0.3).stdout
    last = pd.read_csv(io.StringIO(text)).groupby("engine").last()
    stopped_early = last["cycle"] < turbofans(10, seed=0).last_cycles()
    assert stopped_early.sum() == 3
    assert last["status"].eq("running").equals(stopped_early)
