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
        *origin.fates,
    ]
    if origin.disturb:
        notes.append(f"Every history was first damaged, by --disturb {origin.disturb}.")
    if result.seen_in_training:
        notes.append(
            f"The bundle was trained on {result.seen_in_training:,} of these engines, so new ones"
            " will do worse than this."
        )
    else:
        notes.append(
            "The bundle recognises none of these engines from its fitting or calibration. They are"
            " held out only if you chose nothing by them, such as options or a threshold."
        )
    if result.refused:
        notes.append(
            f"{result.refused:,} cycles got no prediction and are left out; rulwatch predict gives"
            " the reasons."
        )
    return notes
