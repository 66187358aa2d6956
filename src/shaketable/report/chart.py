"""The pass rate of each condition, with its interval."""

import io
import textwrap
import warnings

from shaketable.analysis.results import Summary
from shaketable.core.hashing import canonical
from shaketable.report.figures import printable

MOST_CONDITIONS = 40
_COLOURS = ("#0b5cad", "#c4500a", "#0a7a5a", "#8a3f9e", "#6b5d00")
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "shaketable",  # the same run gives the same bytes
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.size": 10,
}


def pass_rate_chart(summary: Summary) -> str:
    import matplotlib.style
    from matplotlib.figure import Figure

    shown = summary.conditions[:MOST_CONDITIONS]
    labels = [textwrap.fill(printable(c.name), 48, max_lines=2, placeholder="…") for c in shown]
    # Conditions that differ only in their last factor share a colour.
    groups = [canonical(list(condition.condition.values())[:-1]) for condition in shown]
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(9, 1.1 + 0.38 * len(shown)), layout="constrained")
        axes = figure.add_subplot()
        for place, condition in enumerate(shown):
            colour = _COLOURS[list(dict.fromkeys(groups)).index(groups[place]) % len(_COLOURS)]
            estimate = condition.pass_rate
            if estimate and estimate.low is not None and estimate.high is not None:
                axes.plot(
                    [estimate.low * 100, estimate.high * 100], [place, place], color=colour, linewidth=2
                )
                axes.plot(estimate.value * 100, place, "o", color=colour, markersize=7)
            axes.text(
                104, place, f"{condition.passed}/{condition.scored}" if estimate else "no data", va="center"
            )
        axes.set_yticks(range(len(shown)), labels)
        axes.set_xticks(range(0, 101, 25), [f"{tick}%" for tick in range(0, 101, 25)])
        axes.set(
            xlim=(-2, 102), ylim=(len(shown) - 0.5, -0.5), xlabel="Pass rate, with its Wilson 95% interval"
        )
        if summary.scripted:
            axes.set_title("Scripted models: not a measurement of any real model", loc="left", fontsize=10)
        axes.grid(axis="x", color="#e2e2e2")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
