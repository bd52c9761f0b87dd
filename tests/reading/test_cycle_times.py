"""A table of cycles may give their times. They add due dates, and never cost a prediction."""

import sqlite3
from contextlib import closing
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from rulwatch import DataError, load
from rulwatch.main import app
from rulwatch_models.files.reading import read_files, read_table, table_from_frame
from rulwatch_models.files.request import Dialect, Request
from rulwatch_replay.simulate import turbofans

DUE = {"due_earliest": "lower", "due_expected": "rul", "due_latest": "upper"}


@pytest.fixture(scope="module")
def daily():
    """One life, with a cycle at each midnight UTC, which runs into summer time."""
    frame = turbofans(1, seed=0).to_frame()
    days = pd.to_datetime(frame["cycle"], unit="D", origin="2025-03-20", utc=True)
    return frame.assign(time=days)


@pytest.fixture(scope="module")
def model():
    return load("lite")


def in_berlin(times):
    return times.dt.tz_convert("Europe/Berlin")


def seconds(times):
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()


FORMS = {
    "zoned": in_berlin,
    "naive": lambda times: times.dt.tz_localize(None),
    "date objects": lambda times: times.dt.date,
    "dates alone": lambda times: times.dt.strftime("%Y-%m-%d"),
    "day first": lambda times: times.dt.strftime("%d/%m/%y"),
    "offsets": lambda times: in_berlin(times).dt.strftime("%d.%m.%Y %H:%M %z"),
    "some offsets": lambda times: (
        in_berlin(times)
        .map(pd.Timestamp.isoformat)
        .where(times.dt.day % 2 == 0, times.dt.strftime("%Y-%m-%dT%H:%M:%S"))
    ),
    "categories": lambda times: times.astype("category"),
    "milliseconds": lambda times: seconds(times) * 1000,
}


@pytest.mark.parametrize("form", FORMS)
def test_times_are_read_in_any_form_and_order(daily, form):
    rows = daily.sample(frac=1, random_state=0)
    table = table_from_frame(rows.assign(time=FORMS[form](rows["time"])))
    np.testing.assert_array_equal(table.times, seconds(rows["time"]))


def test_each_date_is_so_many_days_after_its_own_row(daily, model):
    result = model.predict(daily.sample(frac=1, random_state=0)).sort_index()
    assert result[list(DUE)].iloc[:7].isna().all(axis=None)
    for column, bound in DUE.items():
        days = (pd.to_datetime(result[column]) - daily["time"]).dt.total_seconds() / 86_400
        expected = result[bound].where(result[bound] < model.cap)
        np.testing.assert_allclose(days[7:], expected[7:], atol=1e-4)
    assert result["due_latest"].iloc[-1].endswith("Z")


def predict(*files):
    result = CliRunner().invoke(app, ["predict", "--bundle", "lite", "--last", *map(str, files)])
    assert result.exit_code == 0, result.output
    return pd.read_csv(StringIO(result.stdout)), result.stderr


@pytest.mark.parametrize("cell", ["soon", "9999-12-31", "2025-02-30", "45000", "06:00"])
def test_an_unusable_time_costs_only_the_dates_and_is_named(daily, save, cell):
    rows = daily.tail(20).astype({"time": str})
    expected, _ = predict(save(rows.drop(columns="time").to_csv(index=False)))
    rows.loc[rows.index[3], "time"] = cell
    result, said = predict(save(rows.to_csv(index=False)))
    pd.testing.assert_frame_equal(result, expected)
    assert "Due dates are missing" in said and "line 5, column time" in said


@pytest.mark.parametrize("form", ["zoned", "day first", "milliseconds"])
def test_a_missing_time_costs_only_its_own_dates_and_python_warns(daily, model, form):
    rows = daily.tail(40)
    times, expected = FORMS[form](rows["time"]), model.predict(rows)
    with pytest.warns(UserWarning, match="due dates are missing: .* row 20, column time"):
        result = model.predict(rows.assign(time=times.mask(rows.index == rows.index[20])))
    assert expected["due_earliest"].notna().iloc[20]
    expected.loc[rows.index[20], list(DUE)] = None
    assert result.to_csv() == expected.to_csv()


def test_python_can_be_told_the_order_of_a_date(daily, model):
    rows = daily[daily["time"].between("2025-05-01", "2025-05-12")]
    unclear = rows.assign(time=FORMS["day first"](rows["time"]))
    with pytest.warns(UserWarning, match="may start with the day or the month"):
        model.predict(unclear)
    pd.testing.assert_frame_equal(model.predict(unclear, date_order="dmy"), model.predict(rows))
    with pytest.raises(DataError, match="dmy, mdy or ymd, not 'DMY'"):
        model.predict(unclear, date_order="DMY")


def test_dates_that_read_two_ways_name_the_option(daily, save):
    rows = daily.head(3).assign(time=["01/02/25", "02/02/25", "03/02/25"])
    assert "--date-order" in predict(save(rows.to_csv(index=False)))[1]


def test_a_file_without_times_among_others_is_named(daily, save):
    dated = save(daily.head(9).to_csv(index=False))
    undated = save(daily[9:12].drop(columns="time").to_csv(index=False), "later.csv")
    assert "later.csv has no column time" in predict(dated, undated)[1]
    assert np.isnan(read_files([dated, undated], Request(Dialect())).times).sum() == 3
    assert predict(dated)[1] == predict(undated)[1] == ""


def test_times_are_kept_without_a_bundle_and_are_no_sensor(save):
    table = read_table(save("engine,cycle,time,flow\nA,2,1970-01-03,5\nA,1,1970-01-02,6\n"))
    assert (table.times.tolist(), table.channels.names) == ([172_800, 86_400], ("flow",))


def test_a_long_tables_cycle_has_the_time_of_its_first_reading(save):
    file = save(
        "engine,cycle,time,tag,value\n"
        "A,2,1970-01-01 00:09,flow,1\n"
        "A,2,1970-01-01 00:08,heat,2\n"
        "A,1,1970-01-01 00:01,flow,3\n"
    )
    assert read_files([file], Request(Dialect())).times.tolist() == [60, 480]


def test_an_import_without_a_bundle_stores_the_times(save, tmp_path):
    file = save("engine,cycle,time,flow\nA,2,2025-03-02 07:00+01:00,5\nA,1,2025-03-01,6\nA,3,,7\n")
    options = ["--bundle", "none", "--fleet", "north", "--state", str(tmp_path / "state")]
    assert CliRunner().invoke(app, ["import", str(file), *options]).exit_code == 0
    with closing(sqlite3.connect(tmp_path / "state" / "rulwatch.db")) as store:
        times = [time for (time,) in store.execute("SELECT time FROM cycles ORDER BY cycle")]
    assert times == ["2025-03-01T00:00:00+00:00", "2025-03-02T06:00:00+00:00", None]
