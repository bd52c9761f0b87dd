"""Whatever an error of the reader tells the user to do, doing it gives the right table."""

import re
import shlex
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import typer

from rulwatch.options import reads_files
from rulwatch_models.cycles.channels import Channels
from rulwatch_models.errors import DataError
from rulwatch_models.files.reading import read_files, read_truth
from rulwatch_models.files.request import Request

PUMP = Channels((), ("flow",))
HEAD = "engine,cycle,flow\n"
RIGHT = [["A", 1, 2.5], ["A", 2, 3.5]]


def read(path, options="", channels=PUMP, truth=None):
    """The rows of a table, or its engines' RULs, with options as they are typed in a shell."""
    app, results = typer.Typer(), []

    @app.command()
    @reads_files
    def command(file: Path, *, dialect):
        table = read_files([file], Request(dialect, channels, channels))
        found = read_truth(truth, table, dialect.encoding, dialect.columns) if truth else None
        results.append(
            table.to_frame().astype(object).fillna("NA").to_numpy().tolist()
            if found is None
            else found.tolist()
        )

    app([str(path), *shlex.split(options)], standalone_mode=False)
    return results[0]


def refusal(*arguments, **keywords):
    with pytest.raises(DataError) as error:
        read(*arguments, **keywords)
    assert "\n" not in str(error.value)
    return str(error.value)


DAILY = "--cycle-from time --cycle-step 1d"
METER = "--cycle-from hours --cycle-step 10"
DATED = "engine,time,flow\nA,2026-03-02,2.5\nA,2026-03-03,3.5"

# The table, the options that were given, and those that the error must spell out.
SPELT_OUT = [
    ("engine,Time [h],flow\nA,2,2.5\nA,4,3.5", "", "--cycle-from 'Time [h]' --cycle-step 2"),
    ("engine,time,flow\nA,0.5,2.5\nA,1.0,3.5", "", "--cycle-from time --cycle-step 0.5"),
    (DATED.replace("time", "Date"), "", "--cycle-from Date --cycle-step 1d"),
    ("engine,ts,flow\nA,1772409600,2.5\nA,1772496000,3.5", "", "--cycle-from ts --cycle-step 1d"),
    (DATED, "--cycle-step 1d", "--cycle-from time"),
    ("engine,time,flow\nA,02/03/26,2.5\nA,03/03/26,3.5", DAILY, "--date-order dmy"),
    (
        "[Data]\nTag,Stamp,Value\nA.flow,2.3.26,2.5\nA.flow,3.3.26,3.5",
        "",
        "--cycle-from Stamp --cycle-step 1d",
    ),
    (
        "engine,cycle,tag,value\nA,1,flow,2\nA,1,flow,3\nA,2,flow,3.5",
        "",
        "--cycle-from cycle --cycle-step 1",
    ),
    ('engine,cycle,flow,"Flow (a, b)"\nA,1,2.5,0\nA,2,3.5,0', "", "--columns 'Flow (a b)=ignore'"),
    ("Shift,cycle,flow\nearly,1,2.5\nlate,2,3.5", "", "--columns Shift=ignore"),
]


@pytest.mark.parametrize(
    ("text", "given", "remedy"), SPELT_OUT, ids=[case[2] for case in SPELT_OUT]
)
def test_options_that_an_error_spells_out_work_as_they_stand(text, given, remedy, save):
    path = save(text, "A.csv")
    assert remedy in refusal(path, given)
    assert read(path, f"{given} {remedy}") == RIGHT


# The same, for errors that leave the user to fill something in: their words, and what is typed.
TO_FILL_IN = [
    ("tail,cycle,flow\nA,1,2.5\nB,2,3.5", "", "--columns YOURS=engine", "--columns tail=engine"),
    ("cycle,tail,flow\n1,A,2.5\n1,B,3.5", "", "--columns YOURS=engine", "--columns tail=engine"),
    ("hours,tail,flow\n0,A,1\n30,A,1\n0,B,1", METER, "YOURS=engine", "--columns tail=engine"),
    ("engine,run,flow\nA,1,2.5", "", "--columns YOURS=cycle", "--columns run=cycle"),
    ("engine,hours,flow\nA,7,2.5", "", "with --cycle-from and --cycle-step", METER),
    ("tail,cycle,Q\nA,1,2.5", "--columns tail=engine", "YOURS=flow", "--columns Q=flow"),
    (DATED, "--cycle-from time", "add --cycle-step with a length such as 1h", "--cycle-step 1h"),
    (DATED, "--cycle-from time --cycle-step 24", "a length such as 1d", "--cycle-step 1d"),
    (DATED, "--cycle-from time --cycle-step daily", "such as 30s", "--cycle-step 30s"),
    (DATED, "--cycle-from when --cycle-step 1d", "one of engine, time", "--cycle-from time"),
    (DATED, "--cycle-from time --cycle-step 1e-5s", "a longer --cycle-step", "--cycle-step 1h"),
    ("engine,time,flow\nA,7,2.5", DAILY, "--cycle-step as a bare number", "--cycle-step 24"),
    (HEAD + "A,1,2.5", "--encoding utf-9", "try utf-8", "--encoding utf-8"),
    (f"{HEAD}Ä,1,2.5".encode("cp1252"), "", r"--encoding \(such as cp1252", "--encoding cp1252"),
]


@pytest.mark.parametrize(
    ("text", "given", "words", "typed"), TO_FILL_IN, ids=[c[2] for c in TO_FILL_IN]
)
def test_options_that_an_error_describes_work(text, given, words, typed, save):
    path = save(text)
    assert re.search(words, refusal(path, given))
    rows = read(path, f"{given} {typed}")
    assert rows[0][:2] in (["A", 1], ["Ä", 1])


@pytest.mark.parametrize("word", ["I/O Timeout", "-inf", "---", "it's off"])
def test_a_word_can_be_declared_missing(word, save):
    path = save(f"{HEAD}A,1,2.5\nA,2,{word}")
    remedy = refusal(path).partition(", add ")[2]
    assert read(path, remedy) == [["A", 1, 2.5], ["A", 2, "NA"]]


def test_a_time_that_does_hold_cycles_can_be_declared_so(save):
    path = save("engine,time,flow\nA,151,2.5\nA,152,3.5")
    assert read(path, refusal(path).partition(", add ")[2]) == [["A", 151, 2.5], ["A", 152, 3.5]]


@pytest.mark.parametrize(
    "text",
    [
        "engine,cycle,flow,Engine status\nA,1,2.5,ok\nA,2,3.5,ok",
        "engine,cycle,tag,value\nA,1,flow,2.5\nA,2,flow,3.5\nA,2,status,idle",
    ],
)
def test_a_status_that_training_cannot_read_can_be_left_out(text, save):
    remedy = refusal(save(text), channels=None).partition("--columns")[2]
    assert read(save(text), f"--columns {remedy}", channels=None) == RIGHT


SAMPLED = "engine,time,hours,flow\nA,2026-03-02,10,2.5\nA,2026-03-03,20,3.5\n"
# The table, the options, the error's words, and the edit that they ask for.
EDITS = [
    (HEAD + "A,1,2.5\nA,2,3.5x", "", "correct it", ("3.5x", "3.5")),
    (HEAD + 'A,1,"1,234"', "", "write it like 1234.5", ('"1,234"', "2.5\nA,2,3.5")),
    (HEAD + "A,1,2.5\n,2,3.5", "", "give every row its engine", ("\n,", "\nA,")),
    (HEAD + "A,1,2.5\nA,2,3.5\nTotal,2,6", "", "remove the row", ("Total,2,6", "")),
    (HEAD + "A,1,2.5\nA,2,3.5\nby J. Doe", "", "remove notes", ("by J. Doe", "")),
    ("engine,cycle,flow,note\nA,1,2.5,\nA,2,3.5,a,b", "", "quote a cell", ("a,b", '"a,b"')),
    ("engine,cycle,flow,note\nA,1,2.5,\nA,2,3.5", "", "as NA", ("3.5", "3.5,NA")),
    ("A,1,2.5\nA,2,3.5", "", "add one that names the engine", ("A,1", HEAD + "A,1")),
    (DATED + "\nA,1970-01-01,9", DAILY, "remove the rows whose clock", ("A,1970-01-01,9", "")),
    (
        DATED.replace("2026-03-03", "Tue"),
        DAILY,
        "like 2026-03-02 06:00",
        ("Tue", "2026-03-03 06:00"),
    ),
    (SAMPLED + "A,2026-03-04,0,3.5", METER, "falls from 20 to 0; correct it", (",0,", ",21,")),
    ("engine,hours,flow\nA,10,2.5\nA,,3.5", METER, "fill it in", (",,", ",20,")),
    (
        "engine,cycle,tag,value\nA,1,flow,2.5\nA,2,flow,3.5\nA,2,flow,9",
        "",
        "remove one",
        ("A,2,flow,9", ""),
    ),
]


@pytest.mark.parametrize(
    ("text", "options", "words", "edit"), EDITS, ids=[case[2] for case in EDITS]
)
def test_edits_that_an_error_asks_for_work(text, options, words, edit, save):
    assert words in refusal(save(text), options)
    assert read(save(text.replace(*edit)), options) == RIGHT


def test_columns_of_one_name_are_not_told_to_be_mapped(save):
    assert refusal(save("engine,cycle,flow,Flow\nA,1,2,3")).endswith("; remove one")


@pytest.mark.parametrize(
    ("text", "words", "options", "edit"),
    [
        ("id,left\n1,48", "--columns YOURS=RUL", "--columns left=RUL", ("", "")),
        ("tail,RUL\n1,48", "--columns YOURS=engine", "--columns tail=engine", ("", "")),
        ("0\n48", "change it to RUL", "", ("0", "RUL")),
        ("1 48", "head two of them engine and RUL", "", ("1 48", "engine RUL\n1 48")),
        ("engine,RUL\nB,48", "no RUL for engine 1; add it", "", ("B", "1")),
    ],
)
def test_the_remedies_for_a_truth_file_work(text, words, options, edit, save):
    table = save(HEAD + "1,1,2.5")
    assert words in refusal(table, truth=save(text, "truth.csv"))
    assert read(table, options, truth=save(text.replace(*edit), "truth.csv")) == [48]


def test_files_that_do_not_agree_can_be_made_to(save, tmp_path):
    assert "name the files themselves" in refusal(tmp_path)
    save("cycle,flow,heat\n1,2.5,60", "A.csv")
    other = save("cycle,flow\n1,3.5", "A.txt")
    remedy = "--columns heat=ignore"
    assert remedy in refusal(tmp_path, channels=None)
    assert "both name the engine A; rename one" in refusal(tmp_path, remedy, channels=None)
    other.rename(tmp_path / "B.txt")
    assert read(tmp_path, remedy, channels=None) == [["A", 1, 2.5], ["B", 1, 3.5]]


def test_files_must_say_in_one_way_which_engines_failed(save, tmp_path):
    save("cycle,flow,failed\n1,2.5,1", "A.csv")
    save("cycle,flow,censored\n1,2.5,1", "B.csv")
    assert "give both a column status" in refusal(tmp_path)
    save("cycle,flow,status\n1,2.5,failed", "A.csv")
    save("cycle,flow,status\n1,2.5,running", "B.csv")
    assert len(read(tmp_path)) == 2


def test_an_archive_of_several_files_can_be_unpacked_and_read(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "fleet.zip", "w") as archive:
        archive.writestr("1.csv", HEAD + "A,1,2.5")
        archive.writestr("2.csv", HEAD + "A,2,3.5")
        archive.extractall(tmp_path / "fleet")
    assert "unpack it and name the folder" in refusal(path)
    assert read(tmp_path / "fleet") == RIGHT


def test_a_workbook_under_another_suffix_can_be_renamed(tmp_path):
    pd.DataFrame(RIGHT, columns=HEAD.strip().split(",")).to_excel(tmp_path / "a.xlsx", index=False)
    path = (tmp_path / "a.xlsx").rename(tmp_path / "a.csv")
    assert "the suffix of its format" in refusal(path)
    assert read(path.rename(tmp_path / "a.xlsx")) == RIGHT


def test_a_channel_may_have_another_rule_but_only_for_samples(save):
    path = save(DATED)
    weekly = "--cycle-from time --cycle-step 1w"
    assert read(path, weekly) == [["A", 1, 3]]
    assert read(path, f"{weekly} --cycle-rules FLOW=most") == [["A", 1, 3.5]]
    assert "add --cycle-from" in refusal(path, "--cycle-rules flow=most")
    assert "like flow=most" in refusal(path, f"{weekly} --cycle-rules most")
