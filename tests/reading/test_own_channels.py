"""A table of another kind of machine keeps its own names."""

import subprocess
import sys

import pandas as pd
import pytest

from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import match_channel, parse_columns
from rulwatch_models.errors import DataError
from rulwatch_models.files.reading import table_from_frame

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
