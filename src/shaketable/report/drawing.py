"""Draws a chart as SVG and PNG. Matplotlib is imported only when there is something to draw."""

import io
import re
import warnings
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from shaketable.analysis.findings import Chart
from shaketable.core.base import Json
from shaketable.report import figures

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from matplotlib.text import Text

IMAGE_FORMATS = ("svg", "png")
_PNG_DPI = 200
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "shaketable",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.size": 10,
    "lines.solid_capstyle": "butt",  # any other cap draws an interval longer than it is
}
_SAVING: dict[str, Json] = {
    "svg": {"metadata": {"Date": None, "Creator": None}},
    "png": {"metadata": {"Software": None}, "pil_kwargs": {"compress_level": 3}},  # half the default's time
}
_NO_FONT = (
    "A number in square brackets stands for text that no installed font has.\nThe SVG file has the text."
)
_LABEL_LINE_INCHES = 0.16
_LABEL_CHARACTERS_PER_INCH = 15


def render(chart: Chart, label: str = "") -> dict[str, bytes]:
    """Draw a chart, and return its bytes in each image format.

    `label` warns that the results are scripted or interim. A chart may have its own warning of the first.
    """
    import matplotlib.style
    from matplotlib.figure import Figure
    from matplotlib.transforms import Bbox

    images = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=chart.inches, layout="constrained")
        chart.draw(figure)
        unwritable = _make_readable(figure)
        (width, height), above, below = chart.inches, 0.0, 0.0
        if any(text.get_text().startswith("Scripted") for text in figure.texts):
            label = "\n".join(line for line in label.splitlines() if "scripted:" not in line.lower())
        if label:
            # The label goes in an extra strip above the figure, so that it covers nothing.
            label = figures.wrapped(label, int(width * _LABEL_CHARACTERS_PER_INCH))
            figure.text(0.012, 1 + 0.08 / height, label, size=8.5, color="#7a4b00", in_layout=False)
            above = _LABEL_LINE_INCHES * (2 + label.count("\n"))
        # Laid out once, here. `savefig` would draw the whole figure an extra time to do so.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        for kind in IMAGE_FORMATS:
            if kind == "png" and unwritable:
                _number_gaps(figure, unwritable)
                figure.text(0.012, -0.02 / height, _NO_FONT, size=8, va="top", in_layout=False)
                below = 2 * _LABEL_LINE_INCHES
            frame = Bbox.from_extents(0, -below, width, height + above) if above or below else None
            image = io.BytesIO()
            figure.savefig(image, format=kind, dpi=_PNG_DPI, bbox_inches=frame, **_SAVING[kind])
            images[kind] = image.getvalue()
    return images


def _texts(figure: "Figure") -> list["Text"]:
    from matplotlib.text import Text

    return [text for text in figure.findobj(Text) if text.get_text()]


def _rewrite(figure: "Figure", change: Callable[[str], str]) -> None:
    """Apply a change to every text of a figure."""
    from matplotlib.ticker import FixedLocator

    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        # An axis sets its labels' text afresh each time that it is drawn, so it needs new ones.
        if isinstance(axis.get_major_locator(), FixedLocator):
            ticks = list(axis.get_majorticklocs())
            names = axis.get_major_formatter().format_ticks(ticks)
            if (changed := list(map(change, names))) != names:
                axis.set_ticks(ticks, changed)
    for text in _texts(figure):
        text.set_text(change(text.get_text()))


def _make_readable(figure: "Figure") -> set[str]:
    """Clean every text of a figure, and give it fonts for its script. Return the characters that none has."""
    from matplotlib.font_manager import FontProperties, findfont

    unwritable: set[str] = set()
    _rewrite(figure, lambda words: figures.in_reading_order(figures.readable(words)))
    for text in _texts(figure):
        if not (words := text.get_text()).isascii():
            usual = _characters_of(findfont(FontProperties()))
            families, left = _fonts_for(frozenset(filter(str.isprintable, words)) - usual)
            text.set_fontfamily([*text.get_fontfamily(), *families])
            unwritable |= left
    return unwritable


@cache
def _characters_of(font_file: str) -> frozenset[str]:
    from matplotlib.ft2font import FT2Font

    try:
        return frozenset(map(chr, FT2Font(font_file).get_charmap()))
    except (OSError, RuntimeError):  # Matplotlib's list of fonts is cached, and may name one that is gone
        return frozenset()


def _fonts_for(characters: frozenset[str]) -> tuple[list[str], frozenset[str]]:
    """Choose installed fonts that have these characters, and return them with the characters left over."""
    from matplotlib.font_manager import fontManager

    # "Last Resort" has a box for every character, and a name that starts with a dot is private to macOS.
    fonts = (f for f in fontManager.ttflist if f.style == "normal" and not f.name.startswith(("Last", ".")))
    families = []
    for font in sorted(fonts, key=lambda font: ("Sans" not in font.name, font.name, font.fname)):
        if not characters:
            break
        if found := characters & _characters_of(font.fname):
            families.append(font.name)
            characters -= found
    return families, characters


def _number_gaps(figure: "Figure", unwritable: set[str]) -> None:
    """Replace each stretch of text that no font has by a number, since empty boxes would all look alike."""
    stretch = re.compile(f"[{re.escape(''.join(unwritable))}]+")
    numbers: dict[str, str] = {}

    def number(found: re.Match[str]) -> str:
        return numbers.setdefault(found[0], f"[{len(numbers) + 1}]")

    _rewrite(figure, lambda words: stretch.sub(number, words))
