"""One self-contained HTML file: a summary's tables, and plots."""

import base64
import io
from collections.abc import Sequence
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rulwatch_training.evaluation.backtest import Backtest
from rulwatch_training.evaluation.evaluate import Evaluation
from rulwatch_training.evaluation.summaries import Findings

_BLUE, _RED = "#2563a8", "#c0392b"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 76rem; margin: 2rem auto }
table { border-collapse: collapse; font-size: 14px; white-space: nowrap }
th, td { padding: .3rem .6rem; text-align: right; border-bottom: 1px solid #dde2e8 }
th:first-child, td:first-child { text-align: left }
img { max-width: 100% }
"""


def write_report(path: Path, summary: Findings, plots: dict[str, Figure]) -> None:
    """Write the summary, and then the plots under their titles."""
    parts = [f"<h1>{escape(summary.title)}</h1>", *(f"<p>{escape(n)}</p>" for n in summary.notes)]
    for title, (head, *rows) in summary.tables.items():
        table = pd.DataFrame(rows, columns=head).to_html(index=False, border=0)
        parts += [f"<h2>{escape(title)}</h2>", table]
    for title, plot in plots.items():
        plot.savefig(picture := io.BytesIO(), format="svg")
        source = "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
        parts += [f"<h2>{escape(title)}</h2>", f'<img alt="{escape(title)}" src="{source}">']
    head_html = (
        f'<meta charset="utf-8"><title>{escape(summary.title)}</title><style>{_STYLE}</style>'
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(['<!doctype html><html lang="en">', head_html, *parts]), "utf-8")


def plot_lives(frame: pd.DataFrame, cap: int, threshold: float) -> Figure:
    """Six engines of `outcomes`, from best predicted to worst, among those seen near failure."""
    left = frame.groupby("run")["truth"].transform("min")
    frame = frame[left <= left[frame["last"]].median()]
    error = (frame["rul"] - frame["truth"].clip(upper=cap)).pow(2).groupby(frame["run"]).mean()
    ranked = error.dropna().sort_values().index
    chosen = ranked[np.unique(np.linspace(0, len(ranked) - 1, 6).round().astype(int))]
    figure = Figure(figsize=(11, 6), layout="constrained")
    for place, run in enumerate(chosen, start=1):
        rows, axes = frame[frame["run"] == run], figure.add_subplot(2, 3, place)
        axes.fill_between(rows["cycle"], rows["lower"], rows["upper"], color=_BLUE, alpha=0.2, lw=0)
        axes.plot(rows["cycle"], rows["rul"], color=_BLUE, label="predicted")
        axes.plot(rows["cycle"], rows["truth"].clip(upper=cap), "k--", lw=1, label="true")
        axes.axhline(threshold, color=_RED, lw=1, label="threshold")
        axes.set_title(f"Engine {rows['engine'].iloc[0]}", parse_math=False)
        axes.set(xlabel="cycle", ylabel="RUL", ylim=(0, 1.05 * cap))
    figure.axes[0].legend(frameon=False)
    return figure


def plot_calibration(result: Evaluation) -> Figure:
    """Coverage of each group of cycles, against the confidence that was promised."""
    names = list(result.all_cycles)
    value, low, high = (
        100
        * np.array(
            [
                [s.coverage.value, s.coverage.low, s.coverage.high]
                for s in result.all_cycles.values()
            ]
        ).T
    )
    figure = Figure(figsize=(8, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="coverage, %")
    axes.hlines(names, low, high, color=_BLUE)
    axes.plot(value, names, "o", color=_BLUE)
    axes.axvline(100 * result.confidence, color=_RED, lw=1)
    axes.invert_yaxis()
    return figure


def plot_notice(result: Backtest) -> Figure:
    """How the notice is spread over the engines, at each threshold."""
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.add_subplot(
        xlabel="notice, cycles", ylabel="share of engines given at least this"
    )
    for policy in result.policies:
        notice: Sequence[float] = policy.notice
        width = 2.5 if policy.threshold == result.threshold else 1
        axes.ecdf(notice, complementary=True, lw=width, label=f"{policy.threshold:.4g}")
    axes.axvline(result.costs.lead, color="k", ls="--", lw=1, label="lead time")
    axes.legend(title="threshold", frameon=False)
    return figure
