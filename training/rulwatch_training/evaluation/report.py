"""One self-contained HTML file: the tables of some findings, and plots."""

import base64
import io
from html import escape
from pathlib import Path

from rulwatch_training.evaluation.findings import Findings, Section
from rulwatch_training.evaluation.plots import Plot

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 76rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
p { margin: .3rem 0 }
.table { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; white-space: nowrap }
th, td { padding: .3rem .6rem; text-align: right; border-bottom: 1px solid #dde2e8 }
th:first-child, td:first-child { text-align: left }
.best { font-weight: bold; background: #e8f0fa }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 1rem; font-size: 14px }
dt { font-weight: bold }
dd { margin: 0 }
figure { display: inline-table; margin: 0 1rem 1rem 0; vertical-align: top }
figcaption { display: table-caption; caption-side: bottom; font-size: 14px }
img { max-width: 100% }
"""


def write_report(path: Path, findings: Findings, plots: dict[str, list[Plot]]) -> None:
    """Write the findings, and then the plots under their titles."""
    title = escape(findings.title)
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        *(f"<p>{escape(note)}</p>" for note in findings.notes),
        *map(_section, findings.sections),
    ]
    for heading, group in plots.items():
        if group:
            parts += [f"<h2>{escape(heading)}</h2>", *map(_figure, group)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(parts), "utf-8")


def _section(section: Section) -> str:
    def cells(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    rows = [
        ('<tr class="best">' if place == section.best else "<tr>") + cells("td", row) + "</tr>"
        for place, row in enumerate(section.rows)
    ]
    legend = "".join(cells("dt", [k]) + cells("dd", [v]) for k, v in section.legend.items())
    return (
        f'<h2>{escape(section.title)}</h2><div class="table"><table>'
        f"<tr>{cells('th', section.head)}</tr>{''.join(rows)}</table></div><dl>{legend}</dl>"
    )


def _figure(plot: Plot) -> str:
    plot.figure.savefig(picture := io.BytesIO(), format="svg")
    source = "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
    caption = escape(plot.caption)
    return (
        f'<figure><img alt="{caption}" src="{source}"><figcaption>{caption}</figcaption></figure>'
    )
