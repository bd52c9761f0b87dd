"""One table, saved the ways that people save it, always reads the same."""

import csv
import sys
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rulwatch import load
from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.table import Table
from rulwatch_models.errors import DataError
from rulwatch_models.files import text as text_files
from rulwatch_models.files.reading import read_files, read_table, table_from_frame
from rulwatch_models.files.request import Dialect, Request
from rulwatch_models.files.spreadsheet import as_text


def as_csv(frame, **options):
    return frame.to_csv(**{"index": False, **options})


def nasa_text(frame):
    return as_csv(frame, sep=" ", header=False, lineterminator="  \n")


def numbered(frame, engine, cycle, setting, sensor):
    settings = [setting.format(n) for n in range(1, 4)]
    return frame.set_axis([engine, cycle, *settings, *map(sensor.format, range(1, 22))], axis=1)


def grouped(frame, thousands, decimal):
    marks = str.maketrans(",.", thousands + decimal)
    return frame.map(lambda x: f"{x:,}".translate(marks) if isinstance(x, float) else x)


TEXT_FORMS = {
    "nasa": nasa_text,
    "nasa under a title": lambda f: "Bench 4, March\n\n" + nasa_text(f),
    "nasa with decimal commas": lambda f: nasa_text(f).replace(".", ","),
    "nasa split at every space": lambda f: nasa_text(f).replace(" ", ","),
    "nasa with numbered columns": lambda f: as_csv(f.set_axis(range(26), axis=1)),
    "aligned": lambda f: f.to_string(index=False),
    "tabs": lambda f: as_csv(f, sep="\t"),
    "bars": lambda f: as_csv(f, sep="|"),
    "space after comma": lambda f: as_csv(f).replace(",", ", "),
    "separator after each row": lambda f: as_csv(f, lineterminator=",\n"),
    "quoted": lambda f: as_csv(f, quoting=csv.QUOTE_ALL),
    "european": lambda f: "\ufeff" + as_csv(f, sep=";", decimal=",", lineterminator="\r\n"),
    "quoted decimal commas": lambda f: as_csv(f, decimal=","),
    "thousands commas": lambda f: as_csv(grouped(f, ",", ".")),
    "thousands points": lambda f: as_csv(grouped(f, ".", ","), sep=";"),
    "thousands spaces": lambda f: as_csv(grouped(f, "\u202f", ","), sep=";"),
    "typeset minus": lambda f: as_csv(f).replace("-", "\u2212"),
    "title": lambda f: "sep=,\nEngine trend export,,\n\n" + as_csv(f),
    "units row": lambda f: as_csv(f).replace("\n", "\n,," + ",".join("K" * 24) + "\n", 1),
    "empty rows": lambda f: as_csv(f, lineterminator="\n\n,,,\n"),
    "joined files": lambda f: as_csv(f[:12]) + "\ufeff" + as_csv(f[12:]),
    "index column": lambda f: f.to_csv(),
    "labels": lambda f: as_csv(f.assign(RUL=7, label1=0, note='two\nlines, "quoted"')),
    "columns reversed": lambda f: as_csv(f[f.columns[::-1]]),
    "upper case": lambda f: as_csv(f.rename(columns=str.upper)),
    "physical names": lambda f: as_csv(
        f.rename(columns={"setting_1": "Altitude (ft)", "setting_3": "TRA", "BPR": "Bypass ratio"})
    ),
    "short numbered names": lambda f: as_csv(numbered(f, "id", "cycle", "setting{}", "s{}")),
    "long numbered names": lambda f: as_csv(
        numbered(f, "Unit Number", "time, in cycles", "Op Setting {}", "sensor_measurement_{:02}")
    ),
    "empty sensors 22 and 23": lambda f: as_csv(
        numbered(f, "unit_nr", "time", "os{}", "sensor_{}").assign(sensor_22="", sensor_23="")
    ),
}


@pytest.mark.parametrize("channels", [turbofan.CHANNELS, None], ids=["to predict", "to train"])
@pytest.mark.parametrize("form", TEXT_FORMS)
def test_every_text_form_reads_the_same(form, channels, frame, save, assert_is_reference):
    assert_is_reference(read_table(save(TEXT_FORMS[form](frame)), channels=channels))


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_block_boundaries_change_nothing(form, frame, save, assert_is_reference, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", 900)
    assert_is_reference(read_table(save(TEXT_FORMS[form](frame))))


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_files_are_read(suffix, frame, tmp_path, assert_is_reference):
    frame.to_csv(path := tmp_path / f"cycles.csv.{suffix}", index=False)
    assert_is_reference(read_table(path))


def test_a_workbook_may_have_a_title_and_a_sheet_of_notes(frame, tmp_path, assert_is_reference):
    with pd.ExcelWriter(path := tmp_path / "cycles.xlsx") as writer:
        pd.DataFrame({"Notes": ["from bench 4"]}).to_excel(writer, sheet_name="About")
        frame.astype({"engine": float}).to_excel(writer, sheet_name="Data", startrow=2, startcol=1)
        writer.sheets["Data"]["A1"] = "Engine trend export"
    assert_is_reference(read_table(path))


def test_parquet_is_read(frame, tmp_path, assert_is_reference):
    frame.astype({"engine": "category"}).to_parquet(path := tmp_path / "cycles.parquet")
    assert_is_reference(read_table(path))


def test_standard_input_is_read(frame, save, monkeypatch, assert_is_reference):
    path = save(as_csv(frame))
    with path.open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert_is_reference(read_table(type(path)("-")))


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f,
        lambda f: f.set_index(["engine", "cycle"]),
        lambda f: f.set_axis(range(26), axis=1),
        lambda f: f.astype({"engine": int}).convert_dtypes(),
        lambda f: f.astype(object).assign(seen=pd.Timestamp("2027-01-01"), spare=1j),
    ],
)
def test_frames_read_as_files_do(change, frame, assert_is_reference):
    assert_is_reference(table_from_frame(change(frame)))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_engine_names_stay_text(encoding, frame, save):
    names = ("007", "7", "ESN-Ä12", "NA", "1e3", "a, b")
    text = as_csv(frame.assign(engine=names * 4))
    assert read_table(save(text.encode(encoding)), encoding=encoding).names == names


def test_names_that_were_guarded_against_a_spreadsheet_read_back(frame, save):
    names = ("=1+1", "-x", "@a", "'b")
    path = save(as_csv(frame.assign(engine=[*map(as_text, names)] * 6)))
    assert read_table(path).names == names


def test_cycles_may_start_at_0_and_keep_their_numbers(frame, save, rulwatch):
    frame["cycle"] -= 1
    written = rulwatch("predict", save(as_csv(frame)), "--bundle", "lite").stdout
    for predictions in (pd.read_csv(StringIO(written)), load("lite").predict(frame)):
        assert predictions["cycle"].tolist() == [*range(12)] * 2
        assert predictions["rul"].between(100, 125).all()


def test_rows_keep_the_order_of_the_file(frame, save):
    table = read_table(save(as_csv(frame[::-1])))
    assert table.names == ("2", "1")
    assert table.cycles.tolist() == frame["cycle"][::-1].tolist()


@pytest.mark.parametrize("channels", [turbofan.CHANNELS, None])
def test_idle_sensors_may_be_left_out(channels, frame, save):
    idle = list(turbofan.IDLE_SENSORS)
    read = read_table(save(as_csv(frame.drop(columns=idle))), channels=channels).to_frame()
    pd.testing.assert_frame_equal(read, frame.assign(**dict.fromkeys(idle, np.nan)))


@pytest.mark.parametrize("mark", ["", "NA", "n/a", "NaN", "null", "-", "#DIV/0!"])
def test_a_missing_reading_stays_in_its_column(mark, frame, save):
    frame.loc[3, "T30"] = np.nan
    pd.testing.assert_frame_equal(read_table(save(as_csv(frame, na_rep=mark))).to_frame(), frame)


@settings(
    max_examples=40,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    names=st.lists(st.text('07Äe,;|\t" #=', min_size=1).map(str.strip).filter(bool), min_size=1),
    values=st.lists(st.floats(allow_infinity=False), min_size=1, max_size=20),
    style=st.sampled_from([(",", "."), (",", ","), (";", ","), ("\t", ","), ("|", ".")]),
)
def test_whatever_pandas_writes_comes_back(names, values, style, save):
    unique = tuple(dict.fromkeys(names[: len(values)]))
    index = np.arange(len(values))
    readings = np.column_stack([values, np.full(len(values), 0.5), np.full(len(values), 0.25)])
    table = Table(Channels((), ("a", "b", "c")), unique, index % len(unique), index + 1, readings)
    path = save(as_csv(table.to_frame(), sep=style[0], decimal=style[1]))
    read = read_table(path, channels=table.channels)
    pd.testing.assert_frame_equal(read.to_frame(), table.to_frame(), check_exact=True)


def test_nasas_files_read_as_numpy_reads_them(nasa):
    table = read_table(nasa / "train_FD001.txt")
    expected = np.loadtxt(nasa / "train_FD001.txt")
    np.testing.assert_array_equal(table.to_frame().astype(float), expected)


def test_one_name_is_one_engine_however_its_bytes_are_written(frame, save):
    names = ["S\u00fcd 1", "Su\u0308d 1", "S\u00fcd 1\0\0", "\u200bS\u00fcd\u00a01\u00a0"]
    assert read_table(save(as_csv(frame.assign(engine=names * 6)))).names == (names[0],)


def test_settings_may_be_absent_and_any_channel_may_be_left_out_on_purpose(frame):
    channels, absent = turbofan.CHANNELS, ["setting_1", "setting_2"]
    columns = {"setting_3": "ignore", "T50": "ignore"}
    table = table_from_frame(
        frame.drop(columns=absent), channels=channels, required=channels, columns=columns
    )
    expected = frame.assign(**dict.fromkeys([*absent, *columns], np.nan))
    pd.testing.assert_frame_equal(table.to_frame(), expected)


@pytest.mark.parametrize("required", [Channels((), ("T50",)), None], ids=["to predict", "to train"])
def test_a_word_in_a_channel_that_is_not_used_is_a_missing_reading(required, frame, save):
    frame.loc[3, "P2"] = np.nan
    path = save(as_csv(frame, na_rep="I/O Timeout"))
    table = read_table(path, channels=required and turbofan.CHANNELS, required=required)
    pd.testing.assert_frame_equal(table.to_frame(), frame)


@pytest.mark.parametrize("mark", ["I/O TIMEOUT", "-9999", "-9999.0"])
def test_the_user_may_say_what_else_is_missing(mark, frame, save, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", 900)
    frame.loc[[0, 20], "T30"] = np.nan
    request = Request(Dialect(missing=["I/O Timeout", "-9999"]))
    table = read_files([save(as_csv(frame, na_rep=mark))], request)
    pd.testing.assert_frame_equal(table.to_frame(), frame)


def test_a_title_is_skipped_even_if_no_column_is_known(save):
    with pytest.raises(DataError, match="none of the columns Point, When, Level, Grade is known"):
        read_table(save("[Data]\nPoint,When,Level,Grade\nP7.flow,03/02/26 06:00,2.5,Good\n"))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_frames_names_are_text_and_the_frame_is_left_as_it_was(dtype):
    names = pd.Series([" 7", "7", "007"], dtype=dtype)
    flows = pd.Series(["1.5", None, "2"], dtype=dtype)
    frame = pd.DataFrame({"engine": names, "cycle": [1, 2, 1], "flow": flows})
    frame["notes"] = [["a"], {}, None]
    before = frame.copy()
    table = table_from_frame(frame)
    assert (table.names, table.engines.tolist()) == (("7", "007"), [0, 0, 1])
    np.testing.assert_array_equal(table.readings, [[1.5], [np.nan], [2]])
    pd.testing.assert_frame_equal(frame, before)
