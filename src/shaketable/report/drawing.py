"""Charts as SVG and PNG, the same to the byte each time."""

import io
import warnings

from shaketable.core.findings import Chart

KINDS = ("svg", "png")
_PNG_DPI = 200
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "shaketable",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.size": 10,
    "lines.solid_capstyle": "butt",  # any other cap draws an interval longer than it is
}
_METADATA: dict[str, dict[str, None]] = {"svg": {"Date": None, "Creator": None}, "png": {"Software": None}}
_LABEL_INCHES = 0.3


def render(chart: Chart, label: str = "") -> dict[str, bytes]:
    """`label` says that the results are scripted. It is added unless the chart says so itself."""
    import matplotlib.style
    from matplotlib.figure import Figure
    from matplotlib.transforms import Bbox

    images = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=chart.inches, layout="constrained")
        chart.draw(figure)
        frame = None
        if label and not any(text.get_text().startswith("Scripted") for text in figure.texts):
            # In a strip above the figure, where it can cover nothing.
            width, height = chart.inches
            figure.text(0.012, 1 + 0.08 / height, label, size=8.5, color="#7a4b00", in_layout=False)
            frame = Bbox.from_bounds(0, 0, width, height + _LABEL_INCHES)
        for kind in KINDS:
            image = io.BytesIO()
            figure.savefig(image, format=kind, dpi=_PNG_DPI, bbox_inches=frame, metadata=_METADATA[kind])
            figure.set_layout_engine(None)  # the next kind keeps this layout
            images[kind] = image.getvalue()
    return images
