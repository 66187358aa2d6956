"""A study's findings on the first page. templates/findings.html lays them out."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

from shaketable.core.findings import Chart, Findings, Table, TrialLink
from shaketable.report.chart import STYLE
from shaketable.support.derived import write_derived

TEMPLATE_TESTS = {
    "chart": lambda part: isinstance(part, Chart),
    "table": lambda part: isinstance(part, Table),
    "trial_link": lambda cell: isinstance(cell, TrialLink),
}


def write_charts(findings: Sequence[Findings], out: Path) -> dict[Chart, str]:
    """Each chart's file, relative to `out`."""
    files = {}
    for found in findings:
        charts = [part for section in found.sections for part in section.parts if isinstance(part, Chart)]
        for number, chart in enumerate(charts, start=1):
            files[chart] = f"findings/{found.study}-{number}.svg"
            write_derived(out / files[chart], [render(chart, "svg").decode()])
    return files


def render(chart: Chart, kind: str) -> bytes:
    import matplotlib.style
    from matplotlib.figure import Figure

    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=chart.inches, layout="constrained")
        chart.draw(figure)
        image = io.BytesIO()
        figure.savefig(image, format=kind, metadata={"Date": None, "Creator": None})
    return image.getvalue()
