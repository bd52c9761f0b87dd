"""The main job, as a user does it: NASA's test engines in, predictions and alerts out."""

import io
import json
import subprocess

import pandas as pd
import pytest

from tests.broker import DEADLINE


@pytest.mark.parametrize(("subset", "cycles"), [("FD001", 13_096), ("FD004", 41_214)])
def test_the_daemon_gives_every_prediction_that_predict_gives(
    subset, cycles, nasa, broker, rulwatch, tmp_path
):
    file, truth = nasa / f"test_{subset}.txt", nasa / f"RUL_{subset}.txt"
    rulwatch.start("run", "--broker", broker.url, "--http", "off")
    options = ("--check", "--truth", truth, "--output", "received.csv", "--json")
    summary = json.loads(rulwatch("replay", file, "--broker", broker.url, *options).stdout)

    assert summary["predicted"] == cycles
    errors = {name: model["rmse"] for name, model in summary["truth"]["models"].items()}
    assert errors.keys() == {"fused", "bilstm_gru_attention", "bayesian_ensemble"}
    assert max(errors.values()) < 11, errors

    expected = pd.read_csv(io.StringIO(rulwatch("predict", file).stdout))
    received = pd.read_csv(tmp_path / "received.csv")
    # Whether a bound reaches the cap can turn on its last digit.
    pd.testing.assert_frame_equal(
        received.drop(columns="capped"), expected.drop(columns="capped"), atol=0.05, rtol=0
    )
    assert (received["risk"] - expected["risk"]).abs().max(skipna=False) < 0.01

    low = set(received.loc[received["lower"] < 30, "engine"].astype(str))
    subscriber = ["mosquitto_sub", "-h", broker.host, "-p", str(broker.port), "-C", str(len(low))]
    alerts = subprocess.check_output([*subscriber, "-t", "rul/+/+/alert/low_rul"], timeout=DEADLINE)
    assert {json.loads(line)["engine"] for line in alerts.splitlines()} == low != set()
