"""A table of another kind of machine keeps its own names."""

import subprocess
import sys

import pandas as pd
import pytest

from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import match_channel, parse_columns
from rulwatch_models.errors import DataError
from rulwatch_models.files.reading import read_table, table_from_frame

PUMPS = pd.DataFrame(
    {"Pump": list("AABBCC"), "cycle": [2, 1] * 3, "speed": 2100.0, "Flow (l/s)": 3.5, "ruler": 1.0}
)


def test_settings_are_those_named_or_spelt_so():
    table = table_from_frame(PUMPS.assign(op_setting_1=0.5), settings=["SPEED"])
    assert table.channels == Channels(("speed", "op_setting_1"), ("Flow (l/s)", "ruler"))


def test_a_setting_that_is_not_there_is_an_error():
    with pytest.raises(DataError, match="no column load to take as a setting"):
        table_from_frame(PUMPS, settings=["load"])


@pytest.mark.parametrize(
    "name",
    [
        *("RUL", "rul_capped", "trueRUL", "Remaining Cycles", "label2", "time_to_failure"),
        *("max_cycle", "failed", "Unnamed: 0", "index", "id", "timestamp", "Time (s)"),
    ],
)
def test_labels_counters_and_times_are_never_sensors(name):
    table = table_from_frame(PUMPS.assign(**{name: range(6)}))
    assert name not in table.channels.names
    assert table.unused == (name,)


def test_columns_of_text_are_reported_as_unused():
    assert table_from_frame(PUMPS.assign(site="north")).unused == ("site",)


def test_the_map_renames_leaves_out_and_beats_any_spelling():
    columns = parse_columns("tag=engine, Pump=ignore, flow (l/s)=flow, ruler=ignore")
    table = table_from_frame(PUMPS.assign(tag="P7", unit="bar"), columns=columns)
    assert (table.names, table.channels.sensors) == (("P7",), ("speed", "flow"))


def test_a_few_numbered_sensors_are_not_taken_for_a_turbofans():
    table = table_from_frame(PUMPS[["Pump", "cycle"]].assign(s1=1.0, s2=2.0))
    assert table.channels == Channels((), ("s1", "s2"))


def test_21_numbered_sensors_are_the_turbofans_only_if_they_read_like_it(frame):
    numbered = [f"sensor_{number}" for number in range(1, 22)]
    turbofans = frame.rename(columns=dict(zip(turbofan.CHANNELS.sensors, numbered, strict=True)))
    turbofans.loc[3, "sensor_4"] = 9999  # one wild reading does not make it another machine
    assert turbofan.describes(table_from_frame(turbofans).channels)

    pumps = turbofans.assign(**{name: turbofans[name] / 10 for name in numbered})
    table = table_from_frame(pumps)
    assert table.channels.sensors == tuple(numbered)
    assert not turbofan.describes(table.channels)
    assert match_channel("T24", table.channels, {}) is None


def test_26_columns_of_another_machine_need_a_header(frame, save):
    frame[list(turbofan.CHANNELS.sensors)] /= 10
    with pytest.raises(DataError, match="has 26 columns and no header"):
        read_table(save(frame.to_csv(header=False, index=False)))


@pytest.mark.parametrize("subset", turbofan.SUBSETS)
def test_each_of_nasas_operating_conditions_reads_like_the_turbofan(subset, nasa):
    frame = pd.read_csv(nasa / f"train_{subset}.txt", sep=r"\s+", names=turbofan.HEADER, nrows=300)
    for _, condition in frame.groupby(frame["setting_1"].round()):
        assert turbofan.describes(table_from_frame(condition).channels)


def test_three_of_the_turbofans_names_are_just_three_sensors(frame):
    channels = table_from_frame(frame[["engine", "cycle", "T2", "P2", "Nf"]]).channels
    assert channels == Channels((), ("T2", "P2", "Nf"))
    assert not turbofan.describes(channels)


def test_a_bundle_with_some_of_the_turbofans_channels_keeps_their_aliases(frame, save):
    channels = Channels(("setting_1",), ("T50", "BPR"))
    assert match_channel("sensor_4", channels, {}) == "T50"
    table = read_table(save(frame.to_csv(header=False, index=False)), channels=channels)
    assert table.readings.tolist() == frame[list(channels.names)].to_numpy().tolist()


@pytest.mark.parametrize("channels", [None, Channels((), ("speed",))])
def test_the_status_of_an_engines_latest_cycle_counts(channels):
    frame = PUMPS.assign(status=["Failed", "running", "running", None, None, "removed"])
    assert table_from_frame(frame, channels=channels).unfailed == {"B", "C"}


def test_a_status_of_another_kind_does_not_hinder_predicting():
    table = table_from_frame(PUMPS.assign(status="OK"), channels=Channels((), ("speed",)))
    assert "status" in table.unused


@pytest.mark.parametrize(
    ("name", "channel"),
    [
        *(("t24", "T24"), ("Sensor 02", "T24"), ("s_2", "T24"), ("T24 [°R]", "T24")),
        *(("PCNFR_DMD", "PCNfR_dmd"), ("Mach", "setting_2"), ("op3", "setting_3")),
        *(("egt", "T50"), ("s22", None), ("s0", None), ("RUL", None), ("Nf", None)),
    ],
)
def test_names_are_matched_by_spelling_and_by_the_map(name, channel):
    assert match_channel(name, turbofan.CHANNELS, {"EGT": "s4", "Nf": "ignore"}) == channel


def test_channels_that_share_a_spelling_match_only_exactly():
    channels = Channels((), ("T (in)", "T (out)"))
    assert match_channel("T (out)", channels, {}) == "T (out)"
    assert match_channel("t (out)", channels, {}) is None


def test_a_map_may_use_ranges():
    assert parse_columns("c09..10=s1..2,x1..2=ignore") == {
        "c09": "s1",
        "c10": "s2",
        "x1": "ignore",
        "x2": "ignore",
    }


@pytest.mark.parametrize("text", ["EGT", "EGT=", "c1..3=s1..2", "a=T2,a=T24"])
def test_a_malformed_map_is_refused(text):
    with pytest.raises(DataError, match="--columns"):
        parse_columns(text)


def test_the_modules_that_the_daemon_needs_import_no_table_library():
    code = "import sys; from rulwatch_models.cycles import columns, table; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "pyarrow"} & set(modules)
