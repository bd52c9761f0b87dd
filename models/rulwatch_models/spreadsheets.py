"""Writing CSV that is safe to open in a spreadsheet. Anyone who can publish can name an engine."""

from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def as_written(cell: str) -> str:
    """Undo `as_text`."""
    return cell.removeprefix("'") if cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def write_csv(frame: "pd.DataFrame", stream: TextIO) -> None:
    """Write a frame, guarding its columns of text."""
    texts = frame.select_dtypes(exclude=["number", "bool"])
    guarded = {
        str(name): cells.map({cell: as_text(cell) for cell in cells.dropna().unique()})
        for name, cells in texts.items()
    }
    frame.assign(**guarded).to_csv(stream, index=False, lineterminator="\n")
