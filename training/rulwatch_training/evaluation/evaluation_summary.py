"""An evaluation in words and tables."""

from dataclasses import replace

from rulwatch_models.bundles.manifest import AGE_ONLY, FUSED
from rulwatch_training.evaluation.evaluate import Evaluation, Scores
from rulwatch_training.evaluation.findings import Findings, Origin, Section, opening_notes
from rulwatch_training.evaluation.resampling import Figure
from rulwatch_training.evaluation.validation import LABELS

# Each column's field of `Scores`, the format of its figures, and its meaning.
_COLUMNS = {
    "RMSE": ("rmse", ".2f", "Root mean squared error in cycles, against the capped true RUL"),
    "RMSE, uncapped": ("rmse_uncapped", ".1f", "The same, against the true RUL however great"),
    "NASA score": ("score", ".0f", "A sum of penalties, higher for promising too much life"),
    "Coverage": ("coverage", ".1%", "How often the interval held the capped true RUL"),
    "Width": ("width", ".1f", "The interval's mean width, in cycles"),
}
_LONGEST_FIGURE = 1e7


def summarise_evaluation(result: Evaluation, origin: Origin) -> Findings:
    notes = [*opening_notes(result, origin), _against_age(result)]
    if result.censored:
        notes.append(
            "A survivor's cycle is scored if the engine ran on for the cap. The cycles with a known"
            " RUL are weighted to stand for the rest."
        )
    if result.mean_rmse is not None and len(result.last_cycle) > 1:
        notes.append(f"The mean of the files' RMSE at the last cycle is {result.mean_rmse:.2f}.")
    notes.append("Brackets hold 95% of resamples of the engines.")

    groups = {
        "Each engine's last cycle": result.last_cycle,
        "Each model, at the last cycle": result.models if len(result.models) > 1 else {},
        "Side by side, over all cycles": result.compared if len(result.compared) > 1 else {},
        "All cycles": result.all_cycles,
    }
    *sections, last = (_scores(title, scores) for title, scores in groups.items() if scores)
    legend = {head: meaning for head, (*_, meaning) in _COLUMNS.items() if head in last.head}
    legend["truth ..."] = (
        "Cycles chosen in hindsight. Where failures come without a sign, even honest intervals"
        " hold less often here."
    )
    sections += [replace(last, legend=legend), _risk(result)]
    return Findings(f"Evaluation of {result.bundle}", notes, sections)


def _against_age(result: Evaluation) -> str:
    if AGE_ONLY not in result.compared:
        return "This bundle has no age model to compare with. One that is trained now gets one."
    ours, age = (result.compared[name].rmse.value for name in (FUSED, AGE_ONLY))
    return f"Over all cycles the bundle errs by {ours:.4g} cycles, and age alone by {age:.4g}."


def _cell(figure: Figure, form: str) -> str:
    form = ".1e" if figure.high >= _LONGEST_FIGURE else form
    return f"{figure.value:{form}} ({figure.low:{form}}-{figure.high:{form}})"


def _scores(title: str, groups: dict[str, Scores]) -> Section:
    any_group = next(iter(groups.values()))
    columns = {head: spec for head, spec in _COLUMNS.items() if getattr(any_group, spec[0])}
    rows = [
        [
            LABELS.get(name, name),
            f"{scores.cycles:,}",
            *(_cell(getattr(scores, field), form) for field, form, _ in columns.values()),
        ]
        for name, scores in groups.items()
    ]
    return Section(title, ["", "Cycles", *columns], rows)


def _risk(result: Evaluation) -> Section:
    rows = [
        [
            LABELS.get(name, name),
            f"{scores.cycles:,}",
            f"{scores.failures:,}",
            f"{scores.mean_risk:.2%}",
            _cell(scores.observed, ".2%") if scores.observed else "not known yet",
        ]
        for name, scores in result.risk.items()
    ]
    legend = {
        "Failures": "Engines that failed within the threshold of one of these cycles",
        "Observed": "The share of these cycles that such a failure followed. Mean risk should"
        " be near it.",
    }
    head = ["", "Cycles", "Failures", "Mean risk", "Observed"]
    return Section(f"Risk of failure within {result.threshold:g} cycles", head, rows, legend)
