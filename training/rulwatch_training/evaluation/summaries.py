"""Evaluations and backtests in words and tables, for the terminal and the HTML report alike."""

from dataclasses import dataclass

from rulwatch_training.evaluation.backtest import Backtest
from rulwatch_training.evaluation.evaluate import Evaluation, Figure, Scores


@dataclass(frozen=True)
class Findings:
    """A heading, sentences to read first, and tables by title. A table's first row is its head."""

    title: str
    notes: list[str]
    tables: dict[str, list[list[str]]]


def summarise_evaluation(result: Evaluation) -> Findings:
    """Put an evaluation into words."""

    def cell(figure: Figure, form: str) -> str:
        return f"{figure.value:{form}} ({figure.low:{form}}-{figure.high:{form}})"

    def table(groups: dict[str, Scores]) -> list[list[str]]:
        return [
            ["", "Cycles", "RMSE", "RMSE, uncapped", "NASA score", "Coverage", "Width"],
            *(
                [
                    name,
                    f"{scores.cycles:,}",
                    cell(scores.rmse, ".2f"),
                    cell(scores.rmse_uncapped, ".1f"),
                    cell(scores.score, ".0f"),
                    cell(scores.coverage, ".1%"),
                    cell(scores.width, ".1f"),
                ]
                for name, scores in groups.items()
            ),
        ]

    notes = [
        f"Intervals are at {result.confidence:.0%}. Brackets hold 95% of resamples of the engines.",
        *_caveats(result),
    ]
    if len(result.last_cycle) > 1:
        notes.append(f"The mean of the files' RMSE at the last cycle is {result.mean_rmse:.2f}.")
    tables = {"Each engine's last cycle": table(result.last_cycle)}
    if len(result.models) > 1:
        tables["Each model, at the last cycle"] = table(result.models)
    tables["All cycles"] = table(result.all_cycles)
    return Findings(f"Evaluation of {result.bundle}", notes, tables)


def summarise_backtest(result: Backtest) -> Findings:
    """Put a backtest into words."""
    head = ["Threshold", "Least notice", "90% got", "Median", "Late", "Never", "Needless", "Twice"]
    rows = [
        [
            f"{each.threshold:.4g}",
            *(
                f"{n:g}"
                for n in (each.least_notice, each.tenth_percentile_notice, each.median_notice)
            ),
            *map(str, (each.late, each.never, each.needless, each.twice)),
            f"{each.life_unused:.1%}",
            f"{each.relative_cost:.2f}",
        ]
        for each in result.policies
    ]
    notes = [
        *_caveats(result),
        f"Notice is the true RUL at the first alert. It is late under {result.costs.lead:g} cycles,"
        f" the time taken to replace an engine, and needless over {result.needless_above:g}.",
        f"A failure costs {result.costs.failure:g} replacements. Cost is for each cycle of service,"
        f" where 1 is replacing every engine at age {result.fixed_age:g}. That is the best age in"
        f" hindsight, and leaves {result.fixed_age_life_unused:.1%} of life unused.",
    ]
    tables = {f"{result.engines:,} engines": [[*head, "Life unused", "Cost"], *rows]}
    return Findings(f"Backtest of {result.bundle}", notes, tables)


def _caveats(result: Evaluation | Backtest) -> list[str]:
    caveats = {
        f"The bundle was trained on {result.seen_in_training:,} of these engines,"
        " so new ones will do worse than this.": result.seen_in_training,
        f"{result.refused:,} cycles got no prediction and are left out;"
        " rulwatch predict gives the reasons.": result.refused,
    }
    return [text for text, count in caveats.items() if count]
