"""A running fleet with no status column must not be learnt as failures. All are simulated."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.watching import nameless, sound_engines
from rulwatch.commands import train as command
from rulwatch_models.errors import DataError
from rulwatch_models.files.reading import read_table
from rulwatch_replay import simulate
from rulwatch_training.data.endings import unmarked_look_failed
from rulwatch_training.data.runs import runs_of, table_of
from tests.training.test_own_machines import invoke


def stopped_at_random(runs):
    rng = np.random.default_rng(0)
    return [run.keeping(run.ages <= rng.uniform(0.1, 1) * run.end) for run in runs]


@pytest.fixture
def running():
    """Twelve engines that do not wear, of uneven ages."""
    runs = stopped_at_random(sound_engines("normal", 12, 300, 3, np.random.default_rng(0)))
    return table_of(runs, nameless(runs)).to_frame()


@pytest.fixture
def train(tmp_path):
    def train(frame, *options):
        frame.to_csv(tmp_path / "history.csv", index=False)
        return invoke(
            "train", tmp_path / "history.csv", "--output", tmp_path / "b", *options
        ).output

    return train


@pytest.mark.parametrize("fleet", [simulate.turbofans, simulate.pumps])
def test_whole_lives_are_told_from_wearing_engines_that_still_run(fleet):
    runs = runs_of(fleet(20, seed=0))
    channels = nameless(runs)  # so the settings have to be found
    assert unmarked_look_failed([table_of(runs, channels)])
    assert unmarked_look_failed([table_of(runs[:3], channels)])
    assert not unmarked_look_failed([table_of(stopped_at_random(runs), channels)])


def test_a_file_of_failures_does_not_vouch_for_one_of_running_engines():
    fleet = simulate.turbofans(60, seed=0)
    runs = runs_of(fleet)
    groups = runs[:48], stopped_at_random(runs[48:])
    failed, running = (table_of(group, fleet.channels) for group in groups)
    assert unmarked_look_failed([failed])
    assert not unmarked_look_failed([failed, running])


def test_nasas_training_engines_look_failed_even_in_small_files(nasa):
    table = read_table(nasa / "train_FD003.txt")  # they fail in two ways
    assert unmarked_look_failed([table])
    assert unmarked_look_failed([table_of(runs_of(table)[6::7], table.channels)])


def test_a_fleet_that_shows_no_failure_is_refused_unless_the_user_insists(
    running, train, monkeypatch
):
    with pytest.raises(DataError, match="do not look as if they failed"):
        train(running)
    monkeypatch.setattr(command, "_train_to_predict", lambda *_: None)
    monkeypatch.setattr("rulwatch.commands.bundle.show", lambda _: None)
    assert "12 are taken as failed" in train(running, "--all-failed")


def test_a_column_that_marks_only_the_failures_does_not_make_the_others_fail(running, train):
    running["status"] = np.where(running["engine"] == "e0", "failed", "")
    with pytest.raises(DataError, match="do not look as if they failed"):
        train(running)
    assert "1 failed and 11 censored" in train(running, "--recipe", "watch")


def test_blank_statuses_are_failures_if_the_survivors_are_marked(running, train):
    running["status"] = np.where(running["engine"] == "e0", "", "running")
    assert "1 failed and 11 censored" in train(running, "--recipe", "watch")


def test_samples_that_end_together_by_the_clock_are_of_running_engines(running, train):
    days = running["cycle"] - running.groupby("engine")["cycle"].transform("max")
    days -= 5 * (running["engine"] == "e0")  # one has gone quiet
    running["time"] = pd.Timestamp("2026-06-01") + pd.to_timedelta(days, "D")
    said = train(running.drop(columns="cycle"), "--cycle-from", "time", "--cycle-step", "1d")
    assert "most end at the same time" in said
    assert "0 failed and 12 censored" in said
