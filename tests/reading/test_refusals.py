"""What cannot be read for sure is refused, with its place and a remedy."""

import gzip
import io
import re
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rulwatch_models.cycles import turbofan
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.cycles.columns import parse_columns
from rulwatch_models.errors import DataError
from rulwatch_models.files import reading
from rulwatch_models.files import text as text_files
from rulwatch_models.files.reading import read_table, table_from_frame

TOP = "engine,cycle,flow,heat\n1,1,2.5,60.5\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOP + "\n1,2,high,61", "cycles.csv, line 4, column flow: 'high' is not a number"),
        (TOP + '"a\nb",1,2.5,60\n1,2,2.5,inf', "line 5, column heat: 'inf' is infinite"),
        (TOP + '1,2,"2,5",61.5', "line 3, column flow: '2,5' is not a number in a table with"),
        ('engine,cycle,flow\n1,1,"1,234"', "line 2, column flow: '1,234' is not a plain number"),
        ("engine,cycle,flow,tilt\n1,1,2.5,(0.5)", "line 2, column tilt: '(0.5)' is not a number"),
        ("engine,cycle,flow,tilt\n1,1,2.5,0.5-", "line 2, column tilt: '0.5-' is not a number"),
        (TOP + "1,2,61", "line 3: the table has 4 columns, but this row has 3"),
        (TOP + "1,2,2,5,61", "line 3: the table has 4 columns, but this row has 5"),
        (TOP + '1,2,"2.5,61\n1,3,2.5,61', "line 3: a quote is misplaced"),
        (TOP + ",2,2.5,61", "line 3, column engine: an empty cell names no engine"),
        (TOP + "1,2.5,2.5,61", "line 3, column cycle: '2.5' is not a cycle"),
        (TOP + "1,-1,2.5,61", "line 3, column cycle: '-1' is not a cycle"),
        (TOP + "1,,2.5,61", "line 3, column cycle: an empty cell is not a cycle"),
        (TOP + "Total,1,2.5,60.5", "line 3, column engine: 'Total' starts a summary row"),
        ("engine,cycle,flow,status\n1,1,2.5,ok", "line 2, column status: 'ok' is not a status"),
        ("engine,cycle,flow,flow\n1,1,2,3", "columns 3 (flow) and 4 (flow) both stand for flow"),
        ("unit,ESN,cycle,flow\n1,1,1,3", "columns 1 (unit) and 2 (ESN) both stand for engine"),
        ("tail,cycle,flow\n1,1,2.5", "is known as the engine; name it with --columns YOURS=engine"),
        ("engine,cycle,RUL\n1,1,5", "holds sensor readings"),
        ("1,1,2.5,60.5", "has 4 columns and no header"),
        ("engine,cycle,flow\n", "has no rows of numbers"),
        ("\n\n", "cycles.csv is empty"),
        ("engine,cycle,heat °C\n1,1,60".encode("cp1252"), "name its encoding with --encoding"),
        (TOP + "1," * 60_000, "line 3: over 100,000 characters"),
        ("engine,cycle" + ",x" * 2_000, "more than 2,000 columns"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_the_message_names_the_place_and_the_cause(text, message, save):
    with pytest.raises(DataError, match=re.escape(message)) as refusal:
        read_table(save(text))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("size", range(40, 60, 3))
def test_line_numbers_hold_across_blocks_and_quoted_line_breaks(size, save, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", size)
    text = TOP + '"a\nb",1,2.5,60\n1,2,2.5,61\n\n' * 20 + "1,2,high,61"
    with pytest.raises(DataError, match="line 83, column flow"):
        read_table(save(text))


@pytest.mark.parametrize("line", [1, 2, 24])
def test_a_value_left_out_of_nasas_format_shifts_nothing(line, frame, save):
    lines = frame.to_csv(sep=" ", header=False, index=False).splitlines()
    lines[line - 1] = lines[line - 1].replace(" 518.67", "")
    with pytest.raises(DataError, match=r"25 columns|this row has 25"):
        read_table(save("\n".join(lines)), channels=turbofan.CHANNELS)


def test_settings_numbered_as_sensors_are_refused_with_a_map_that_works(
    frame, save, assert_is_reference
):
    header = ["Engine", "Cycles", *(f"Sensor{n}" for n in range(1, 25))]
    path = save(frame.to_csv(index=False, header=header))
    with pytest.raises(DataError, match="Sensor22, Sensor23, Sensor24") as refusal:
        read_table(path, channels=turbofan.CHANNELS)
    columns = parse_columns(str(refusal.value).split("'")[1])
    assert_is_reference(read_table(path, channels=turbofan.CHANNELS, columns=columns))


def test_sensors_numbered_from_zero_are_refused(frame):
    renamed = frame.rename(
        columns={name: f"s{n}" for n, name in enumerate(turbofan.CHANNELS.sensors)}
    )
    with pytest.raises(DataError, match="with s0 the numbering is in doubt"):
        table_from_frame(renamed, channels=turbofan.CHANNELS)


def test_a_required_channel_must_be_there(frame):
    keywords = {"channels": turbofan.CHANNELS, "required": Channels((), ("T50",))}
    renamed = frame.rename(columns={"T50": "EGT"})
    with pytest.raises(DataError, match=r"no column for T50 \(EGT not recognised\)"):
        table_from_frame(renamed, **keywords)
    with pytest.raises(DataError, match="maps EGT to T55, which is none of"):
        table_from_frame(renamed, columns={"EGT": "T55"}, **keywords)


def test_two_sheets_of_cycles_are_not_chosen_between(frame, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "cycles.xlsx") as writer:
        frame.to_excel(writer, sheet_name="North")
        frame.to_excel(writer, sheet_name="South")
    with pytest.raises(DataError, match="has the sheets North, South"):
        read_table(path)


def test_a_workbook_with_a_far_stray_cell_is_refused_before_it_fills_memory(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save(path := tmp_path / "cycles.xlsx")
    with pytest.raises(DataError, match="reaches to cell XFD1048576"):
        read_table(path)


def test_an_archive_of_several_files_is_not_chosen_from(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "cycles.zip", "w") as archive:
        archive.writestr("a.csv", TOP)
        archive.writestr("b.csv", TOP)
    with pytest.raises(DataError, match="holds 2 files"):
        read_table(path)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "xlsx", "parquet"])
def test_a_damaged_file_is_named(suffix, save):
    with pytest.raises(DataError, match=f"cannot read .*cycles.{suffix}: it is damaged"):
        read_table(save(TOP, f"cycles.{suffix}"))


def test_a_download_that_was_cut_short_is_not_read_in_part(save):
    with pytest.raises(DataError, match="it is damaged"):
        read_table(save(gzip.compress(TOP.encode() * 500)[:-9], "cycles.csv.gz"))


def test_an_absent_file_and_an_unknown_encoding_are_named(tmp_path, save):
    with pytest.raises(DataError, match=r"absent\.csv: No such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="unknown encoding 'utf-9'"):
        read_table(save(TOP), encoding="utf-9")


@pytest.mark.parametrize(
    ("module", "limit", "what"),
    [
        (text_files, "MAX_ROWS", "lines"),
        (text_files, "MAX_BYTES", "characters"),
        (reading, "MAX_READINGS", "readings"),
    ],
)
def test_limits_hold_after_decompression(module, limit, what, save, monkeypatch):
    monkeypatch.setattr(module, limit, 1_000)
    path = save(gzip.compress((TOP + "1,2,2.5,61\n" * 1_000).encode()), "cycles.csv.gz")
    with pytest.raises(DataError, match=f"more than 1,000 {what}"):
        read_table(path)


@settings(
    max_examples=150,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.sampled_from([TOP, "engine", "cycle", "RUL", "1", "2.5", *',,;\t "\n\n\r\0é٣'])))
def test_any_text_is_read_or_refused_but_never_crashes(save, pieces):
    try:
        table = read_table(save("".join(pieces)))
    except DataError as error:
        assert "cycles.csv" in str(error)
    else:
        assert table.readings.shape == (len(table), len(table.channels.names))


@pytest.mark.parametrize("suffix", ["csv.zip", "xlsx", "parquet"])
def test_any_damaged_byte_of_an_archives_index_gives_a_table_or_a_clear_error(suffix, tmp_path):
    frame, path = pd.read_csv(io.StringIO(TOP)), tmp_path / f"cycles.{suffix}"
    write = {"csv.zip": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[suffix]
    write(path, index=False)
    sound, messages = path.read_bytes(), []
    for place in [*range(40), *range(len(sound) - 100, len(sound))]:
        for byte in (b"\0", b"\xff"):
            path.write_bytes(sound[:place] + byte + sound[place + 1 :])
            try:
                read_table(path)
            except DataError as error:
                messages.append(str(error))
    assert messages
    assert all(path.name in message and "--encoding" not in message for message in messages)
    assert not any("\n" in message for message in messages)


@pytest.mark.parametrize("cell", ["1_2", "0x10", "1e999", "2.5#", "2.5 1", "2.5,1", "1j"])
def test_a_faulty_cell_is_refused_in_a_later_block_as_in_the_first(cell, save, monkeypatch):
    path = save(TOP + "1,2,2.5,61\n" * 20 + f"1,3,61,{cell}\n")
    for size in (50, 5_000):
        monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", size)
        with pytest.raises(DataError, match="line 23"):
            read_table(path)
