import io
import json
import subprocess
import sys
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rulwatch as api
from rulwatch_replay import simulate

BOUNDS = ["rul", "lower", "upper"]


@pytest.fixture(scope="module")
def model():
    return api.load("lite")


@pytest.fixture
def fleet():
    return simulate.turbofans(3, seed=1).to_frame()


def test_the_command_the_frame_and_the_feed_give_the_same_numbers(rulwatch, model, fleet):
    output = rulwatch("predict", "-", "--bundle", "lite", stdin=fleet.to_csv(index=False)).stdout
    written, predicted = pd.read_csv(io.StringIO(output)), model.predict(fleet)
    assert list(written)[:6] == ["engine", "cycle", *BOUNDS, "flags"]
    np.testing.assert_allclose(written[BOUNDS], predicted[BOUNDS], atol=0.05)

    first, engine = fleet[fleet["engine"] == fleet["engine"][0]], model.engine()
    fed = [engine.feed(row["cycle"], row) for row in first.to_dict("records")]
    expected = predicted.loc[first.index]
    np.testing.assert_allclose(
        [[p.rul, p.lower, p.upper] for p in fed], expected[BOUNDS], atol=0.05
    )
    assert [" ".join(p.flags) for p in fed] == expected["flags"].tolist()


def test_risk_comes_after_the_released_columns_and_follows_the_threshold(rulwatch, fleet):
    options = ("--bundle", "lite", "--threshold", 50)
    output = rulwatch("predict", "-", *options, stdin=fleet.to_csv(index=False)).stdout
    written = pd.read_csv(io.StringIO(output))
    own = [f"summary_mlp_{bound}" for bound in BOUNDS]
    assert list(written)[5:] == ["flags", "capped", *own, "detail", "risk"]
    clear = (written["lower"] - 50).abs() > 0.01  # `lower` is rounded
    assert (written["risk"] > 0.05)[clear].equals((written["lower"] < 50)[clear])
    expected = api.load("lite", threshold=50).predict(fleet)["risk"]
    np.testing.assert_allclose(written["risk"], expected, atol=0.002)


def test_a_table_and_a_feed_give_any_quantile_and_any_risk(model, fleet):
    life, engine = fleet[fleet["engine"] == "1"], model.engine()
    table = model.predict(life, quantiles=[0.05, 0.33, 0.95], within=[model.threshold, 12.5])
    assert table["risk"].equals(table["risk_within_30"])
    assert (table["risk_within_12.5"] <= table["risk"]).all()
    assert (table["risk"].iloc[0], table["risk"].iloc[-1]) == pytest.approx((0, 1), abs=0.05)
    near = table[table["rul"] < 100]
    np.testing.assert_allclose(
        near[["quantile_0.05", "quantile_0.95"]], near[BOUNDS[1:]], atol=0.02
    )

    fed = [engine.feed(row["cycle"], row) for row in life.to_dict("records")]
    np.testing.assert_allclose([p.quantile(0.33) for p in fed], table["quantile_0.33"], atol=0.05)
    risks = [[p.risk, p.risk_within(12.5)] for p in fed]
    np.testing.assert_allclose(risks, table[["risk", "risk_within_12.5"]], atol=0.002)
    assert fed[-40].risk_within(fed[-40].quantile(0.33)) == pytest.approx(0.33, abs=0.002)
    assert json.loads(json.dumps(asdict(fed[-1])))["risk"] == fed[-1].risk


def test_what_the_bundle_cannot_answer_is_refused_with_what_it_can(model, fleet):
    prediction = model.engine().feed(1, fleet.iloc[0].to_dict())
    assert prediction.quantile(0.005) <= prediction.quantile(0.995)
    for level in (0, 0.001, 1, 10, np.nan):
        for ask in (prediction.quantile, lambda level: model.predict(fleet, quantiles=[level])):
            with pytest.raises(api.BundleError, match=r"a level from 0\.005 to 0\.995"):
                ask(level)
    for cycles in (0, -1, model.cap + 1, np.nan):
        for ask in (
            prediction.risk_within,
            lambda cycles: model.predict(fleet, within=[cycles]),
            lambda cycles: api.load("lite", threshold=cycles),
        ):
            with pytest.raises(api.BundleError, match="at most its RUL cap, 125"):
                ask(cycles)


def test_a_life_may_start_at_cycle_0(model, fleet):
    life, engine = fleet.head(40).assign(cycle=range(40)), model.engine()
    fed = [engine.feed(row["cycle"], row) for row in life.to_dict("records")]
    np.testing.assert_allclose([p.rul for p in fed], model.predict(life)["rul"], atol=0.05)
    with pytest.raises(api.DataError, match="from 0 up"):
        model.engine().feed(-1, life.iloc[0].to_dict())


def test_rows_keep_their_order_and_index_however_they_are_sorted(model, fleet):
    shuffled = fleet.sample(frac=1, random_state=0)
    result = model.predict(shuffled)
    assert result.index.equals(shuffled.index)
    np.testing.assert_allclose(result.sort_index()[BOUNDS], model.predict(fleet)[BOUNDS], atol=0.05)


def test_last_gives_each_engines_newest_cycle(model, fleet):
    expected = model.predict(fleet).groupby("engine", sort=False).tail(1)
    pd.testing.assert_frame_equal(model.predict(fleet, last=True), expected, atol=0.05)


def test_a_row_that_the_daemon_would_reject_has_a_reason_and_no_numbers(model, fleet):
    clean = fleet.head(60)
    row = clean.iloc[[10]]
    extra = [
        row,
        row.assign(T24=row["T24"] + 0.5),
        row.assign(cycle=9000),
        row.assign(cycle=61, setting_1=15),
    ]
    result = model.predict(pd.concat([clean, *extra], ignore_index=True))
    assert result["flags"].tolist()[60:] == [
        "warming_up",
        "conflict",
        "wild_cycle",
        "unknown_condition",
    ]
    assert result[[*BOUNDS, "risk"]].iloc[61:].isna().all(axis=None)
    assert result[BOUNDS].iloc[60].tolist() == result[BOUNDS].iloc[10].tolist()
    np.testing.assert_allclose(result[BOUNDS].head(60), model.predict(clean)[BOUNDS], atol=0.05)
    assert model.predict(pd.concat([clean, *extra[:3]]), last=True)["cycle"].tolist() == [9000]
    assert model.predict(pd.concat([clean[:11], *extra[:2]]), last=True)["rul"].notna().all()


def test_a_file_that_cannot_be_judged_at_all_fails_with_the_cause(rulwatch, fleet):
    text = fleet.head(5).assign(T30=880, T50=780).to_csv(index=False)
    result = rulwatch("predict", "-", "--bundle", "lite", stdin=text, check=False)
    assert result.returncode == 1
    assert "5 of 5 rows got no prediction (implausible_readings)" in result.stderr


def test_engine_names_stay_text_and_logs_stay_out_of_the_csv(rulwatch, fleet):
    text = fleet.head(3).assign(engine=["007", "=1+1", "ESN-Ä12"], cycle=1).to_csv(index=False)
    options, locale = ["--bundle", "lite", "--device", "auto"], {"PYTHONIOENCODING": "ascii"}
    output = rulwatch("predict", "-", *options, stdin=text, env=locale).stdout
    names = [line.split(",")[0] for line in output.splitlines()]
    assert names == ["engine", "007", "'=1+1", "ESN-Ä12"]


def test_a_refused_cycle_does_not_stop_the_feed(model, fleet):
    rows, engine = fleet.head(3).to_dict("records"), model.engine()
    engine.feed(1, rows[0])
    for cycle, values, cause in [
        (1, rows[1], "from 2 up"),
        (np.nan, rows[1], "whole number"),
        (9000, rows[1], "far from the others"),
        (2, {"T24": 642.0}, "no usable reading"),
        (2, rows[1] | {"s2": 642.0}, "second value for T24"),
    ]:
        with pytest.raises(api.DataError, match=cause):
            engine.feed(cycle, values)
    assert engine.feed(2, rows[1]).rul == model.predict(fleet.head(2))["rul"][1]


@pytest.mark.parametrize("subcommand", [(), ("evaluate",)])
def test_help_imports_no_numerical_library(subcommand):
    command = [sys.executable, "-X", "importtime", "-m", "rulwatch", *subcommand, "--help"]
    trace = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "onnxruntime", "torch", "pyarrow"}


def test_the_command_gives_its_version():
    printed = subprocess.check_output([sys.executable, "-m", "rulwatch", "--version"], text=True)
    assert printed == f"rulwatch {version('rulwatch')}\n"


def test_the_example_in_the_docs_runs(fleet, tmp_path):
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    fleet.to_csv(tmp_path / "fleet.csv", index=False)
    example = page.split("```python")[1].split("```")[0]
    printed = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, text=True)
    assert float(printed.splitlines()[-1].split()[0]) < 15  # the engine has just failed
