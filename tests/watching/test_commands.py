"""A bundle that only watches, through the commands and the Python interface."""

import io
import json
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

import rulwatch as api
from rulwatch_replay import simulate
from tests.training.test_own_machines import invoke

NO_TRAIN_EXTRA = """
import sys
sys.modules.update(dict.fromkeys(["torch", "scipy", "onnx", "matplotlib"]))
from rulwatch.main import main
main()
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Simulated pumps, of which every tenth cycle is kept. It trains without the `train` extra."""
    folder = tmp_path_factory.mktemp("site")
    pumps = simulate.pumps(24, seed=0).to_frame().query("cycle % 10 == 0")
    known = pumps["engine"].astype(int) <= 20
    site = SimpleNamespace(history=folder / "history.csv", bundle=folder / "pumps")
    pumps[known].query("cycle <= 700").to_csv(site.history, index=False)
    site.others, site.file = pumps[~known], folder / "others.csv"
    site.others.to_csv(site.file, index=False)
    command = [sys.executable, "-c", NO_TRAIN_EXTRA, "train", site.history, "--output", site.bundle]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    site.said = " ".join((done.stderr + done.stdout).split())
    return site


def test_train_says_that_it_only_watches_and_what_more_it_needs(site):
    for words in ("all end at the same cycle", "Settings speed", "Conditions 3", "is 3 more"):
        assert words in site.said
    assert "RUL cap" not in site.said


def test_two_failures_watch_and_options_about_rul_are_said_to_be_unused(site, tmp_path):
    status = site.others["engine"].map(lambda name: "failed" if name < "23" else "running")
    site.others.assign(status=status).to_csv(file := tmp_path / "two.csv", index=False)
    options = ("--cap", 500, "--settings", "none", "--tolerance", 2)
    said = invoke("train", file, "--output", tmp_path / "two", *options).output
    for words in ("2 failed and 2 censored", "is 1 more", "there is no RUL: --cap"):
        assert words in said
    manifest = json.loads(invoke("bundle", "show", tmp_path / "two", "--json").stdout)
    assert (manifest["used"]["settings"], manifest["tolerance"]) == ([], 2)


def test_the_watch_recipe_takes_engines_without_a_status_as_running(site, tmp_path):
    said = invoke("train", site.file, "--recipe", "watch", "--output", tmp_path / "w").output
    assert "0 failed and 4 censored" in said


def test_predict_and_python_agree_and_give_no_rul(site):
    written = pd.read_csv(io.StringIO(invoke("predict", site.file, "--bundle", site.bundle).stdout))
    assert " ".join(written) == "engine cycle score anomalous reason sensors flags detail"
    assert written["anomalous"][:3].tolist()[2] is False
    assert written[["score", "anomalous"]][:2].isna().all(axis=None)

    model = api.load_watcher(site.bundle)
    frame = model.watch(site.others)
    pd.testing.assert_series_equal(frame["score"], written["score"].set_axis(site.others.index))
    newest = model.watch(site.others, last=True)
    assert newest["anomalous"].all()
    assert newest["sensors"].str.contains(r"vibration \+").all()

    engine, rows = model.engine(), site.others.query("engine == '21'")
    fed = [engine.feed(row["cycle"], row) for row in rows.to_dict("records")]
    assert [each.score for each in fed] == [None, None, *frame["score"][rows.index[2:]]]
    assert fed[-1].sensors["vibration"] > 0
    with pytest.raises(api.DataError, match="no training engine ran at speed=9000"):
        engine.feed(fed[-1].cycle + 10, rows.iloc[-1].to_dict() | {"speed": 9000})


def test_whatever_asks_for_a_rul_is_refused(site, tmp_path):
    for command in ("predict", "evaluate", "backtest"):
        with pytest.raises(api.BundleError, match="no RUL: leave out --threshold"):
            invoke(command, site.file, "--bundle", site.bundle, "--threshold", 30)
    with pytest.raises(api.BundleError, match="only watches"):
        invoke("train", site.file, "--from", site.bundle, "--output", tmp_path / "new")
    with pytest.raises(api.BundleError, match="load_watcher"):
        api.load(site.bundle)
    with pytest.raises(api.BundleError, match="predicts RUL"):
        api.load_watcher("lite")


def test_backtest_gives_the_notice_that_predict_shows(site, tmp_path):
    options = ("--bundle", site.bundle, "--lead", 10_000, "--json")
    result = json.loads(invoke("backtest", site.file, *options).stdout)
    frame = api.load_watcher(site.bundle).watch(site.others)
    raised = frame[frame["anomalous"]].groupby("engine")["cycle"].min()
    notices = frame.groupby("engine")["cycle"].max() - raised
    assert [each["notice"] for each in result["engines"]] == notices.tolist()
    assert [each["late"] for each in result["tolerances"]] == [4] * 5
    medians = [each["median_notice"] for each in result["tolerances"]]
    assert medians == sorted(set(medians), reverse=True)

    invoke("evaluate", site.file, "--bundle", site.bundle, "--report", tmp_path)
    assert "warned of 4 of 4 failures" in (tmp_path / "evaluation.html").read_text()
