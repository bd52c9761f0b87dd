"""What an evaluation or a backtest has to tell, for the terminal and the HTML report alike."""

from dataclasses import dataclass, field

from rulwatch_training.evaluation.backtest import Backtest
from rulwatch_training.evaluation.evaluate import Evaluation


@dataclass(frozen=True)
class Origin:
    """What was scored, and when, so that a report can be understood on its own."""

    files: list[str]
    date: str
    disturb: str | None
    fates: list[str]  # sentences on which engines were taken as failed


@dataclass(frozen=True)
class Section:
    """A table, and the meaning of those of its columns that need one."""

    title: str
    head: list[str]
    rows: list[list[str]]
    legend: dict[str, str] = field(default_factory=dict)
    best: int | None = None  # the row to draw attention to


@dataclass(frozen=True)
class Findings:
    """A heading, sentences to read first, and tables."""

    title: str
    notes: list[str]
    sections: list[Section]


def opening_notes(result: Evaluation | Backtest, origin: Origin) -> list[str]:
    """What both kinds of findings begin with."""
    notes = [
        f"Made on {origin.date} from {', '.join(origin.files)}, at a confidence of"
        f" {100 * result.confidence:g}% and a threshold of {result.threshold:g} cycles.",
    ]
    return notes + notes_on_engines(origin, result.seen_in_training, result.refused)


def notes_on_engines(origin: Origin, seen_in_training: int, refused: int) -> list[str]:
    """How the engines ended, whether the bundle knew them, and how many cycles it refused."""
    notes = [*origin.fates]
    if origin.disturb:
        notes.append(f"Every history was first damaged, by --disturb {origin.disturb}.")
    if seen_in_training:
        notes.append(
            f"The bundle was trained on {seen_in_training:,} of these engines, so new ones"
            " will do worse than this."
        )
    else:
        notes.append(
            "The bundle recognises none of these engines from its fitting or calibration. They are"
            " held out only if you chose nothing by them, such as options or a threshold."
        )
    if refused:
        notes.append(
            f"{refused:,} cycles got no prediction and are left out; rulwatch predict gives"
            " the reasons."
        )
    return notes
