"""What the demo shows: each alert as it comes, above a live table of the most urgent engines."""

import time
from collections.abc import Iterable
from itertools import islice
from typing import Any

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from rulwatch_daemon.messages import Alert
from rulwatch_replay.ledger import Ledger

ROWS = 10
BAR = 32  # characters
REDRAW, REPRINT = 0.2, 10.0  # seconds between tables, in a terminal and elsewhere
_COLOURS = {"warning": "yellow", "critical": "bold red"}


def watch(console: Console, ledger: Ledger, news: Iterable[None], *, keep: bool) -> None:
    """Show the ledger until `news` ends. With `keep`, the last table stays."""
    shown, drawn = 0, time.monotonic()
    with Live(console=console, auto_refresh=False, transient=True) as live:
        for _ in news:
            for alert in islice(ledger.alerts.values(), shown, None):
                console.print(_alert_line(alert))
                shown += 1
            if time.monotonic() - drawn > (REDRAW if console.is_terminal else REPRINT):
                drawn = time.monotonic()
                if console.is_terminal:
                    live.update(_table(ledger), refresh=True)
                else:
                    console.print(_table(ledger))
    if keep:
        console.print(_table(ledger))


def _alert_line(alert: Alert) -> Text:
    label = alert.severity if alert.state == "raised" else alert.state
    return Text.assemble(
        (f"{label:8}", _COLOURS.get(label, "green")),
        f" engine {alert.engine:>2}, cycle {alert.cycle}, {alert.kind}: {alert.detail}",
    )


def _table(ledger: Ledger) -> Table:
    predictions = sorted(ledger.newest.values(), key=lambda prediction: prediction["lower"])
    table = Table(
        box=box.SIMPLE_HEAD,
        caption=f"The most urgent of {len(predictions)} engines;"
        f" {ledger.answered:,} of {len(ledger.table):,} cycles",
    )
    for heading in ("Engine", "Cycle", "RUL", "Interval"):
        table.add_column(heading, justify="right")
    table.add_column("Cycles left", width=BAR, no_wrap=True)
    colours = {
        alert.engine: "" if alert.state == "cleared" else _COLOURS[alert.severity]
        for alert in ledger.alerts.values()
        if alert.kind == "low_rul"
    }
    scale = max((prediction["upper"] for prediction in predictions), default=0) or 1
    for one in predictions[:ROWS]:
        interval = f"{one['lower']:.0f} to {one['upper']:.0f}{'+' * one['capped']}"
        cells = (one["engine"], str(one["cycle"]), f"{one['rul']:.0f}", interval, _bar(one, scale))
        if one.get("outdated"):
            cells = (*cells[:4], "outdated")
        table.add_row(*map(Text, cells), style=colours.get(one["engine"]))
    return table


def _bar(prediction: dict[str, Any], scale: float) -> str:
    lower, rul, upper = (
        round(float(prediction[bound]) / scale * (BAR - 1)) for bound in ("lower", "rul", "upper")
    )
    return " " * lower + "-" * (rul - lower) + "o" + "-" * (upper - rul)
