"""The plots of the reports.

Engines' names go in captions, never in the picture: a browser wraps a long name and has a font for
any script, and Matplotlib does neither.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rulwatch_training.evaluation.backtest import Backtest
from rulwatch_training.evaluation.evaluate import Evaluation

_BLUE, _RED = "#2563a8", "#c0392b"
_LIVES = 6  # shown in a group


@dataclass(frozen=True)
class Plot:
    figure: Figure
    caption: str


def plot_failures(frame: pd.DataFrame, cap: int, threshold: float) -> list[Plot]:
    """Some failures of `outcomes`, from best predicted to worst, among those seen near the end."""
    frame = frame[frame["failed"]]
    left = frame.groupby("run")["truth"].transform("min")
    frame = frame[left <= left[frame["last"]].median()]
    error = (frame["rul"] - frame["truth"].clip(upper=cap)).pow(2).groupby(frame["run"]).mean()
    return _some_lives(frame, error.dropna().sort_values().index, cap, threshold)


def plot_false_alarms(frame: pd.DataFrame, cap: int, threshold: float) -> list[Plot]:
    """Some alerted survivors of `outcomes`, beginning with the one that ran on longest."""
    low = frame[~frame["failed"] & (frame["lower"] < threshold)]
    ran_on = low.groupby("run")["truth"].max()
    return _some_lives(frame, ran_on.sort_values(ascending=False).index, cap, threshold)


def _some_lives(
    frame: pd.DataFrame, ranked: "pd.Index[int]", cap: int, threshold: float
) -> list[Plot]:
    places = np.linspace(0, len(ranked) - 1, min(_LIVES, len(ranked))).round().astype(int)
    plots = [_life(frame[frame["run"] == run], cap, threshold) for run in ranked[places]]
    for plot in plots[:1]:
        plot.figure.axes[0].legend(fontsize="small", loc="lower left")
    return plots


def _life(rows: pd.DataFrame, cap: int, threshold: float) -> Plot:
    figure = Figure(figsize=(3.9, 2.8), layout="constrained")
    axes = figure.add_subplot(xlabel="cycle", ylabel="RUL", ylim=(0, 1.05 * cap))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.fill_between(
        *(rows["cycle"], rows["lower"], rows["upper"]), color=_BLUE, alpha=0.2, label="interval"
    )
    axes.plot(rows["cycle"], rows["rul"], color=_BLUE, label="predicted")
    style, label = ("k--", "true") if rows["failed"].iloc[0] else ("k:", "true is above")
    axes.plot(rows["cycle"], rows["truth"].clip(upper=cap), style, lw=1, label=label)
    axes.axhline(threshold, color=_RED, lw=1, label="threshold")
    return Plot(figure, f"Engine {rows['engine'].iloc[0]}")


def plot_coverage(result: Evaluation) -> list[Plot]:
    names, scores = list(result.all_cycles), [s.coverage for s in result.all_cycles.values()]
    value, low, high = 100 * np.array([[s.value, s.low, s.high] for s in scores]).T
    figure = Figure(figsize=(8, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="coverage, %")
    axes.hlines(names, low, high, color=_BLUE)
    axes.plot(value, names, "o", color=_BLUE)
    axes.axvline(100 * result.confidence, color=_RED, lw=1)
    axes.invert_yaxis()
    return [Plot(figure, "How often the intervals held. The red line is what they promised.")]


def plot_notice(result: Backtest) -> list[Plot]:
    policies = [policy for policy in result.policies if policy.notice]
    if not policies:
        return []
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="notice, cycles", ylabel="share of failures")
    for policy in policies:
        width = 2.5 if policy.threshold == result.threshold else 1
        axes.ecdf(policy.notice, complementary=True, lw=width, label=f"{policy.threshold:.4g}")
    axes.axvline(result.costs.lead, color="k", ls="--", lw=1, label="lead time")
    axes.set(xlim=(0, None), ylim=(0, 1.03))
    figure.legend(title="threshold", frameon=False, loc="outside right upper")
    return [Plot(figure, "The share of failures given at least this much notice.")]
