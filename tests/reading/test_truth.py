import pytest

from rulwatch_models.cycles import turbofan
from rulwatch_models.errors import DataError
from rulwatch_models.files.reading import read_table, read_truth, table_from_frame


@pytest.mark.parametrize(
    "text",
    ["10 \n20 \n", "RUL\n10\n20\n\n", "engine,RUL\n2,20\n1,10\n", "RUL;unit\n10,0;1\n20,0;2\n"],
)
def test_each_engine_gets_its_own_truth_however_the_rows_are_sorted(text, frame, save):
    assert read_truth(save(text), table_from_frame(frame[::-1])).tolist() == [20, 10]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("10\n", "has 1 values for 2 engines"),
        ("10\n20\n30\n", "has 3 values for 2 engines"),
        ("10\n-20\n", "line 2, column 1: '-20' is not a RUL"),
        ("10\nNA\n", "line 2, column 1: 'NA' is not a RUL"),
        ("engine,RUL\n1,\n2,20\n", "line 2, column RUL: an empty cell is not a RUL"),
        ("engine,RUL\n2,20\n", "has no RUL for engine 1"),
        ("0\n10\n20\n", "line 1, column 1: '0' may be the heading that pandas writes"),
        ("1 10\n2 20\n", "head two of them engine and RUL"),
        ("engine,RUL\n1,10\n1,20\n", "has no RUL for engine 2"),
    ],
)
def test_a_truth_file_that_does_not_fit_is_refused(text, message, frame, save):
    with pytest.raises(DataError, match=message):
        read_truth(save(text), table_from_frame(frame))


def test_named_engines_need_a_truth_file_that_names_them(frame, save):
    table = table_from_frame(frame.assign(engine="ESN-" + frame["engine"]))
    with pytest.raises(DataError, match="not numbered 1 to 2"):
        read_truth(save("10\n20\n"), table)
    assert read_truth(save("engine,RUL\nESN-2,20\nESN-1,10\n"), table).tolist() == [10, 20]


@pytest.fixture
def labelled(frame):
    """Engine 1 has 0 cycles left after its 12 rows, and engine 2 has 20."""
    return frame.assign(RUL=frame["engine"].map({"1": 12, "2": 32}) - frame["cycle"])


def test_a_rul_column_gives_the_truth_after_each_engines_last_row(labelled, save):
    table = read_table(save(labelled[::-1].to_csv(index=False)), channels=turbofan.CHANNELS)
    assert (table.names, table.truth.tolist()) == (("2", "1"), [20, 0])
    assert table.take(table.cycles <= 10).truth.tolist() == [22, 2]


def test_a_rul_column_may_be_mapped_and_may_have_empty_cells(labelled):
    frame = labelled.assign(left=labelled.pop("RUL").where(labelled["cycle"] == 12))
    assert table_from_frame(frame, columns={"left": "RUL"}).truth.tolist() == [0, 20]


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.drop(columns="RUL"),
        lambda f: f.assign(RUL=f["RUL"].clip(upper=25)),
        lambda f: f.assign(RUL=f["RUL"] * 1.5),
        lambda f: f.assign(RUL=f["RUL"] - 1),
        lambda f: f.assign(RUL=7),
        lambda f: f.assign(RUL="soon"),
        lambda f: f.assign(RUL=f["RUL"].where(f["engine"] == "1")),
        lambda f: f.assign(status="running"),
    ],
    ids=["absent", "capped", "hours", "negative", "constant", "text", "one engine", "running at 0"],
)
def test_a_rul_column_that_is_not_borne_out_gives_no_truth(change, labelled):
    assert table_from_frame(change(labelled)).truth is None


def test_the_truth_files_own_headings_may_be_mapped(frame, save):
    path, table = save("tail,left\n2,20\n1,10\n"), table_from_frame(frame)
    truth = read_truth(path, table, columns={"tail": "engine", "left": "RUL"})
    assert truth.tolist() == [10, 20]
