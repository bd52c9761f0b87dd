"""The usual ways of saying which engines failed are understood, and labels are not misread."""

import pandas as pd
import pytest

from rulwatch_models.cycles.channels import Channels
from rulwatch_models.errors import DataError
from rulwatch_models.files import text as text_files
from rulwatch_models.files.reading import read_table, table_from_frame

PUMPS = pd.DataFrame({"engine": list("AAAABBBB"), "cycle": [1, 2, 3, 4] * 2, "flow": 3.5})
FLOW = Channels((), ("flow",))
A_FAILED = {"A": "failed", "B": "running"}
FAILS_SOON = [0, 0, 1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("channels", [None, FLOW], ids=["to train", "to predict"])
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("failure", [0, 0, 0, 1, 0, 0, 0, 0]),
        ("Failed", [True] * 4 + [False] * 4),
        ("event", [1.0] * 4 + [0.0] * 4),
        ("machine failure", ["no"] * 3 + ["YES"] + ["no"] * 4),
        ("failure", [None, None, None, 1, None, None, None, None]),
        ("censored", [0] * 4 + [1] * 4),
        ("censored", [0] * 7 + [1]),
        ("censored", [1, 1, 1, 0, 1, 1, 1, 1]),
        ("event", ["failed"] * 4 + ["running"] * 4),
    ],
)
def test_a_flag_gives_the_statuses_in_any_order_of_rows(name, cells, channels, save, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", 60)
    frame = PUMPS.assign(**{name: cells}).sample(frac=1, random_state=0)
    path = save(frame.to_csv(index=False))
    for table in (table_from_frame(frame, channels=channels), read_table(path, channels=channels)):
        assert (table.statuses, table.status_column) == (A_FAILED, name)
        assert (table.channels, table.unused) == (FLOW, ())


def test_a_repeated_last_row_changes_nothing():
    frame = PUMPS.assign(failure=[0, 0, 0, 1, 0, 0, 0, 0])
    assert table_from_frame(pd.concat([frame, frame])).statuses == A_FAILED


def test_a_flag_that_is_never_set_means_running_but_an_empty_column_means_nothing():
    assert table_from_frame(PUMPS.assign(failure=0)).unfailed == {"A", "B"}
    table = table_from_frame(PUMPS.assign(failure=None))
    assert (table.statuses, table.status_column, table.unused) == ({}, None, ())


def test_a_status_in_words_beats_a_flag():
    table = table_from_frame(PUMPS.assign(failure=1, status="removed"))
    assert (table.unfailed, table.status_column, table.unused) == (
        {"A", "B"},
        "status",
        ("failure",),
    )


@pytest.mark.parametrize(
    ("name", "cells", "channels"),
    [
        ("failure", [0, 0, 1, 1] * 2, None),
        ("failure", [0, 0, 0, 1, 1, 1, 1, 1], None),
        ("failure", FAILS_SOON, FLOW),
        ("event", [0, 0, 0, 2, 0, 0, 0, 0], FLOW),
        ("fails within 30 cycles", [1] * 4 + [0] * 4, None),
        ("failure_30d", FAILS_SOON, None),
    ],
)
def test_a_label_is_neither_a_status_nor_a_sensor(name, cells, channels):
    table = table_from_frame(PUMPS.assign(**{name: cells}), channels=channels)
    assert (table.statuses, table.status_column) == ({}, None)
    assert (table.channels, table.unused) == (FLOW, (name,))


def test_training_refuses_a_label_that_shows_survivors_and_both_remedies_work():
    frame = PUMPS.assign(failure=FAILS_SOON)
    with pytest.raises(DataError, match=r"failure=status if .* or failure=ignore if"):
        table_from_frame(frame)
    assert table_from_frame(frame, columns={"failure": "status"}).statuses == A_FAILED
    assert table_from_frame(frame, columns={"failure": "ignore"}).statuses == {}


def test_training_refuses_a_flag_that_is_neither_0_nor_1():
    with pytest.raises(DataError, match="row 3, column event: '2' is not a status; write 0 or 1"):
        table_from_frame(PUMPS.assign(event=[0, 0, 0, 2, 0, 0, 0, 0]))


@pytest.mark.parametrize(("name", "first"), [("broke", 1), ("status", 1), ("is_censored", 0)])
def test_any_flag_may_be_mapped_to_the_status(name, first):
    frame = PUMPS.assign(**{name: [first] * 4 + [1 - first] * 4})
    table = table_from_frame(frame, columns={name: "status"})
    assert (table.statuses, table.status_column, table.channels) == (A_FAILED, name, FLOW)


def test_a_status_of_0_or_1_is_not_guessed_at():
    with pytest.raises(DataError, match="'1' is not a status"):
        table_from_frame(PUMPS.assign(status=1))


def test_a_channel_that_is_named_like_a_flag_stays_a_channel():
    frame = PUMPS.assign(event=[1] * 4 + [0] * 4)
    to_predict = table_from_frame(frame, channels=Channels(("event",), ("flow",)))
    for table in (to_predict, table_from_frame(frame, settings=["event"])):
        assert (table.statuses, table.readings[:, 0].tolist()) == ({}, frame["event"].tolist())
