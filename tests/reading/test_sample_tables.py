"""The same readings give the same cycles as samples, as long tables and as many files."""

import numpy as np
import pandas as pd
import pytest

from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.samples import Sampling
from rulwatch_models.errors import DataError
from rulwatch_models.files import text as text_files
from rulwatch_models.files.reading import read_files, read_tables, table_from_frame
from rulwatch_models.files.request import Dialect, Request

NAMES = list(turbofan.CHANNELS.names)
DAILY, METER = Sampling.parse("time", "1d"), Sampling.parse("hours", 24)
FLOW = Channels((), ("flow",))


def read(paths, sampling=None, channels=turbofan.CHANNELS, **dialect):
    paths = paths if isinstance(paths, list) else [paths]
    return read_files(paths, Request(Dialect(sampling=sampling, **dialect), channels, channels))


def assert_has_cycles(table, frame):
    found = table.to_frame().sort_values(["engine", "cycle"], ignore_index=True)
    pd.testing.assert_frame_equal(found, frame, rtol=1e-12, atol=1e-12)


@pytest.fixture
def samples(frame):
    """Three samples around each cycle's readings, on a day of its own. Engine 2 starts later."""
    days = frame["cycle"] + 40 * (frame["engine"] == "2")
    parts = [
        frame.assign(hours=24 * days + hour, **{n: frame[n] + shift for n in NAMES})
        for hour, shift in ((0, -0.5), (9.5, 0.125), (23, 0.375))
    ]
    table = pd.concat(parts).sort_values(["engine", "hours"]).drop(columns="cycle")
    table.insert(1, "time", pd.Timestamp("2026-03-02") + pd.to_timedelta(table["hours"], "h"))
    return table.reset_index(drop=True)


def written(pattern):
    return lambda f: f.assign(time=f["time"].dt.strftime(pattern))


def since_1970(unit):
    return lambda f: f.assign(time=(f["time"] - pd.Timestamp(0)) // pd.Timedelta(1, unit))


def long(frame):
    keys = [name for name in frame if name not in NAMES]
    return frame.melt(keys, NAMES, var_name="tag")


TIME_FORMS = {
    "iso": lambda f: f,
    "shuffled and repeated": lambda f: pd.concat([f, f[::4]]).sample(frac=1, random_state=0),
    "zones": lambda f: f.assign(
        time=f["time"].dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")
    ),
    "utc in words": written("%Y/%m/%d %H:%M:%S.%f UTC"),
    "day first": written("%d/%m/%y %H:%M"),
    "month first": written("%m/%d/%Y %I:%M:%S %p"),
    "dots": written("%d.%m.%Y %H:%M:%S,000"),
    "month names": written("%d-%b-%y %H:%M:%S"),
    "month name first": written("%B %d, %Y %H:%M"),
    **{f"since 1970 in {unit}": since_1970(unit) for unit in ("s", "ms", "us", "ns")},
    "called timestamp": lambda f: f.rename(columns={"time": "TimeStamp (UTC)"}),
    "date and time of day": lambda f: f.assign(Date=f["time"].dt.date, time=f["time"].dt.time),
    "dates alone": lambda f: written("%F")(f).rename(columns={"time": "date"}),
    "dates as digits": written("%Y%m%d"),
    "long": long,
    "long with units": lambda f: long(f).assign(unit="K", Quality="Good"),
    "engines in tags": lambda f: (
        long(f)
        .assign(tag=lambda g: g.pop("engine") + "." + g["tag"])
        .drop(columns="engine", errors="ignore")
    ),
    "a few channels at a time": lambda f: pd.concat(
        [f.drop(columns=NAMES[:9]), f.drop(columns=NAMES[9:])]
    ).sort_index(),
}


@pytest.mark.parametrize("channels", [turbofan.CHANNELS, None], ids=["to predict", "to train"])
@pytest.mark.parametrize("form", TIME_FORMS)
def test_samples_by_the_clock(form, channels, samples, frame, save, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", 4_000)
    path = save(TIME_FORMS[form](samples.drop(columns="hours")).to_csv(index=False))
    assert_has_cycles(read(path, DAILY, channels), frame)


METER_FORMS = {
    "with times": lambda f: f,
    "without times": lambda f: f.drop(columns="time"),
    "with times that cannot be read": lambda f: f.assign(time="morning"),
    "idle in between": lambda f: pd.concat(
        [f.assign(time=f["time"] + pd.Timedelta(minutes=9), T50=290.0), f]
    ),
    "long": long,
    "the meter is a tag": lambda f: f.melt(["engine", "time"], var_name="tag"),
}


@pytest.mark.parametrize("channels", [turbofan.CHANNELS, None], ids=["to predict", "to train"])
@pytest.mark.parametrize("form", METER_FORMS)
def test_samples_by_an_hour_meter(form, channels, samples, frame, save):
    path = save(METER_FORMS[form](samples).to_csv(index=False, sep=";", decimal=","))
    numbers = frame["cycle"] + 40 * (frame["engine"] == "2")  # its meter had run before
    assert_has_cycles(read(path, METER, channels), frame.assign(cycle=numbers))


@pytest.mark.parametrize("sampling", [DAILY, METER])
@pytest.mark.parametrize("in_tags", [False, True])
@pytest.mark.parametrize(
    ("tag", "sound", "broken"), [("Status", "running", "failed"), ("failed", 0, 1)]
)
def test_a_tag_says_which_engines_failed(
    tag, sound, broken, in_tags, sampling, samples, save, monkeypatch
):
    """It is sent when it changes, so before the first reading and after the last."""
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", 4_000)
    rows = samples.melt(["engine", "time"], var_name="tag")
    told = [("1", "2026-01-01", sound), ("2", "2026-01-01", sound), ("1", "2027-01-01", broken)]
    told = pd.DataFrame(told, columns=["engine", "time", "value"]).astype({"time": "M8[ns]"})
    rows = pd.concat([rows, told[::-1].assign(tag=tag)])
    if in_tags:
        rows["tag"] = rows.pop("engine") + "." + rows["tag"]
    table = read(path := save(rows.to_csv(index=False)), sampling, None)
    assert table.statuses == {"1": "failed", "2": "running"}
    assert table.channels == turbofan.CHANNELS
    assert not read(path, sampling, None, columns={tag: "ignore"}).statuses


def test_a_status_tag_that_cannot_be_understood_stops_only_training(frame, save):
    path = save(
        frame.assign(status="idle").melt(["engine", "cycle"], var_name="tag").to_csv(index=False)
    )
    assert_has_cycles(read(path), frame)
    with pytest.raises(DataError, match=r"line \d+.*'idle' is not a status.*status=ignore"):
        read(path, channels=None)
    assert_has_cycles(read(path, channels=None, columns={"status": "ignore"}), frame)


def test_dates_in_frames_workbooks_and_parquet(samples, frame, tmp_path):
    samples.to_excel(tmp_path / "samples.xlsx", index=False)
    samples.to_parquet(tmp_path / "samples.parquet")
    for path in tmp_path.iterdir():
        assert_has_cycles(read(path, DAILY), frame)
    assert_has_cycles(table_from_frame(samples.set_index("time"), sampling=DAILY), frame)


def test_neither_the_meter_nor_an_old_cycle_column_becomes_a_sensor():
    frame = pd.DataFrame({"pump": "A", "cycle": 1, "hours": [3, 30], "flow": 2.5})
    assert table_from_frame(frame, sampling=METER).channels == FLOW


def test_a_long_tables_cycles_keep_their_numbers(frame, save):
    frame["cycle"] += 150
    assert_has_cycles(read(save(long(frame).to_csv(index=False))), frame)


def test_a_wide_table_may_have_columns_called_name_and_value(frame):
    table = table_from_frame(frame.assign(name="bench", value=3))
    assert_has_cycles(table, frame)


@pytest.mark.parametrize(("good", "bad"), [("Good", "Bad: timeout"), (192, 0), (0, 2**31)])
def test_a_value_of_bad_quality_is_missing(good, bad, save):
    text = f"time,tag,value,quality\n2026-03-02,flow,2.5,{good}\n2026-03-02,flow,off,{bad}\n"
    assert read(save(text), DAILY, FLOW).readings.tolist() == [[2.5]]


def test_one_tag_may_be_written_in_several_ways():
    frame = pd.DataFrame({"pump": "A", "cycle": [1, 2, 3], "tag": ["flow", "FLOW", "Flow."]})
    assert table_from_frame(frame.assign(value=2.5)).channels == FLOW


def test_tags_that_are_not_read_neither_fail_nor_start_a_life(save):
    text = "time,tag,value\n2026-01-01,mode,standby\n2026-03-02,flow,2.5\n"
    table = read(save(text, "P7.csv"), DAILY, FLOW)
    assert (table.names, table.cycles.tolist(), table.unused) == (("P7",), [1], ("mode",))
    with pytest.raises(DataError, match="line 4, column value: 'off' is not a number"):
        read(save(text + "2026-03-03,flow,off\n"), DAILY, FLOW)


@pytest.mark.parametrize(
    ("column", "cells"),
    [("status", "running running failed running running running"), ("failed", "0 0 1 0 0 0")],
)
def test_the_last_sample_says_whether_an_engine_failed(column, cells):
    frame = pd.DataFrame({"pump": list("AAABBB"), "hours": [1, 25, 26] * 2, "flow": 2.5})
    table = table_from_frame(frame.assign(**{column: cells.split()})[::-1], sampling=METER)
    assert table.statuses == {"A": "failed", "B": "running"}


@pytest.fixture
def folder(frame, tmp_path):
    """One file for each engine, with its columns in an order of its own."""
    (folder := tmp_path / "fleet").mkdir()
    first, second = (rows.drop(columns="engine") for _, rows in frame.groupby("engine"))
    first.to_csv(folder / "1.csv", index=False)
    second[second.columns[::-1]].to_csv(folder / "2.CSV.gz", index=False)
    for clutter in ("._1.csv", "README.txt", "plot.png"):
        (folder / clutter).write_text("not a table")
    return folder


@pytest.mark.parametrize("channels", [turbofan.CHANNELS, None], ids=["to predict", "to train"])
def test_a_files_name_gives_its_engine(channels, folder, frame):
    files = [folder / "1.csv", folder / "2.CSV.gz"]
    assert_has_cycles(read(folder, channels=channels), frame)
    [(sources, table)] = read_tables(files, Request(Dialect(), channels))
    assert sources == f"{files[0]} and 1 more"
    assert_has_cycles(table, frame)


def test_files_of_cycles_keep_their_engines_apart(frame, save):
    paths = [save(frame.to_csv(index=False), name) for name in ("north.csv", "south.csv")]
    assert [len(table) for _, table in read_tables(paths, Request(Dialect()))] == [24, 24]


def test_files_of_samples_continue_one_another(samples, frame, save):
    paths = [save(samples[start::2].to_csv(index=False), f"{start}.csv") for start in (0, 1)]
    [(_, table)] = read_tables(paths, Request(Dialect(sampling=DAILY)))
    assert_has_cycles(table, frame)


def test_a_long_table_may_have_a_file_for_each_tag(samples, frame, save):
    paths = [
        save(rows.to_csv(index=False), f"{tag}.csv") for tag, rows in long(samples).groupby("tag")
    ]
    assert_has_cycles(read(paths, DAILY), frame)


def test_lines_above_the_header_may_have_its_words(samples, frame, save):
    one = samples[samples["engine"] == "1"].drop(columns="engine")
    path = save("Export time 06:00\nUnit,1,Date,2026-03-02\n" + one.to_csv(index=False), "1.csv")
    assert_has_cycles(read(path, DAILY), frame[:12])


def test_a_first_sample_without_readings_is_not_taken_for_units(save):
    table = read(save("time,flow\n2026-03-02,NA\n2026-03-03,2.5\n"), DAILY, FLOW)
    np.testing.assert_array_equal(table.readings, [[np.nan], [2.5]])
