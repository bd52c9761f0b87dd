"""Each command gives for samples, one file to an engine, what it gives for their cycles."""

import json
from io import StringIO
from types import SimpleNamespace

import pandas as pd
import pytest
from typer.testing import CliRunner

from rulwatch import load
from rulwatch.main import app
from rulwatch_models.bundles.bundle import load_bundle
from rulwatch_replay.simulate import turbofans

LITE = ("--bundle", "lite")
DAILY = ("--cycle-from", "time", "--cycle-step", "1d", "--cycle-rules", "T50=least")


def invoke(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Two samples a day, whose mean is the cycle, except that T50's least is."""
    folder = tmp_path_factory.mktemp("fleet")
    cycles = turbofans(4, seed=0).to_frame()
    cycles["time"] = pd.to_datetime(cycles["cycle"], unit="D", origin="2025-01-01")
    cycles.to_csv(file := folder / "cycles.csv", index=False)
    first = cycles
    second = first.assign(time=first["time"] + pd.Timedelta(hours=9), T50=first["T50"] + 30)
    samples = pd.concat([second, first]).drop(columns="cycle")
    (logs := folder / "logs").mkdir()
    for name, rows in samples.groupby("engine"):
        rows.drop(columns="engine").to_csv(logs / f"{name}.csv", index=False)
    files = sorted(logs.iterdir())
    return SimpleNamespace(cycles=cycles, samples=samples, file=file, folder=logs, files=files)


def test_predict(fleet):
    expected = invoke("predict", fleet.file, *LITE)
    assert invoke("predict", fleet.folder, *LITE, *DAILY) == expected
    assert invoke("predict", *fleet.files, *LITE, *DAILY) == expected


def test_predict_in_python(fleet):
    model, daily = load("lite"), {"cycle_from": "time", "cycle_step": "1d"}
    expected = model.predict(fleet.cycles)
    result = model.predict(fleet.samples, **daily, cycle_rules={"T50": "least"})
    pd.testing.assert_frame_equal(result, expected)
    # With one sample to a cycle there are as many rows, but not in the frame's order.
    backwards = fleet.samples.head(20)[::-1]
    assert model.predict(backwards, **daily).index.tolist() == [*range(len(backwards))]


@pytest.mark.parametrize("command", ["evaluate", "evaluate with truth", "backtest"])
def test_evaluate_and_backtest(command, fleet, save):
    options = [*LITE, "--json"]
    if command.endswith("truth"):
        truth = save("id,left\n1,0\n2,3\n3,5\n4,9\n")
        options += ["--truth", truth, "--columns", "left=RUL"]

    def figures(*inputs):
        result = json.loads(invoke(command.split()[0], *inputs, *options))
        text = json.dumps(
            {key: result[key] for key in result.keys() - {"files", "fates"}}, sort_keys=True
        )
        return text.replace("1.csv and 3 more", "cycles.csv")

    assert figures(*fleet.files, *DAILY) == figures(fleet.file)


def test_train(fleet, tmp_path):
    quick = ("--recipe", "lite", "--effort", 0.01, "--output", tmp_path / "bundle")
    invoke("train", *fleet.files, *DAILY, *quick)
    manifest = load_bundle(tmp_path / "bundle").manifest
    assert (manifest.oldest, manifest.sampling.step) == (fleet.cycles["cycle"].max(), "1d")


def test_import(fleet, tmp_path):
    def exported(state, *inputs):
        invoke("import", *inputs, "--fleet", "north", *LITE, "--state", tmp_path / state)
        return invoke("export", "--state", tmp_path / state)

    assert exported("samples", fleet.folder, *DAILY) == exported("cycles", fleet.file)


def test_the_newest_row_is_shown_even_if_it_is_refused(fleet, save):
    cycles = fleet.cycles
    rows = cycles[(cycles["engine"] == "2") | (cycles["cycle"] <= 5) | (cycles["cycle"] == 120)]
    newest = pd.read_csv(
        StringIO(invoke("predict", save(rows.to_csv(index=False)), *LITE, "--last"))
    )
    assert newest.loc[0, ["cycle", "flags"]].tolist() == [120, "wild_cycle"]
    assert newest["rul"].isna().tolist() == [True, False, True, True]
