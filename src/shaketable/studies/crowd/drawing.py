"""What the crowd's figures have in common."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

COLOURS = ("#0b5cad", "#c4500a", "#0a7a5a", "#8a3f9e", "#6b5d00", "#555555")
MARKERS = "osD^v"


def tidy(axes: "Axes") -> None:
    axes.grid(color="#e8e8e8", linewidth=0.8)
    axes.set_axisbelow(True)
    axes.tick_params(which="both", length=0, labelsize=9)
    axes.spines[:].set_visible(False)


def legend(figure: "Figure", styles: Mapping[str, tuple[str, str]]) -> None:
    """`styles` gives each name's colour and marker."""
    from matplotlib.lines import Line2D

    marks = [Line2D([], [], color=colour, marker=marker, linestyle="") for colour, marker in styles.values()]
    columns = max(1, min(len(styles), 125 // (8 + max(map(len, styles)))))
    figure.legend(marks, list(styles), loc="outside lower center", ncols=columns, frameon=False, fontsize=9)


def plain_numbers(axis: "Axis") -> None:
    """For a logarithmic axis, however few powers of ten it spans."""
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

    low, high = axis.get_view_interval()
    steps = (1,) if high > 200 * low else (1, 3) if high > 20 * low else (1, 2, 5)
    spread = LogLocator(subs=steps, numticks=6 if steps == (1,) else 99)
    axis.set_major_locator(spread if high > 5 * low else MaxNLocator(4))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: _compact(value)))


def shortened(text: str, most: int) -> str:
    """Paths are an agent's to choose, and may hold anything."""
    text = "".join(letter if letter.isprintable() else "?" for letter in text)
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"


def _compact(value: float) -> str:
    return next(
        (f"{value / size:g}{unit}" for unit, size in (("M", 1e6), ("k", 1e3)) if value >= size), f"{value:g}"
    )
