"""The crowd study's charts: how scores scale with the team, and the timeline of one run."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from posixpath import dirname
from typing import TYPE_CHECKING

from shaketable.analysis.findings import Chart
from shaketable.analysis.results import Estimate
from shaketable.core.audit import AuditEvent
from shaketable.record.reading import Record
from shaketable.studies.crowd.accounting import Episode
from shaketable.studies.crowd.labels import file_labels
from shaketable.studies.crowd.runs import Curve, CurveGroup, Point, TeamRun, allowance_name, audit_events_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure


_Resource = Callable[[TeamRun], float]
_RESOURCES: dict[str, _Resource] = {
    "Tokens": lambda run: run.row.input_tokens + run.row.output_tokens,
    "Cost, USD": lambda run: run.row.cost_usd,
    "Tool calls": lambda run: run.row.tool_calls,
    "Time at work, s": lambda run: run.metrics["work_sec"],
}
_SPREAD = 0.012  # the share of the x axis by which curves are offset, so that intervals don't overlap

_PLACES, _BINS = 10, 80  # the rows (files or folders) and columns (time steps) of the heat map
_MOST_VECTOR_MARKS = 1000  # more are drawn as one image, which keeps the SVG file small
_SHADES = 40  # from 50 on, Matplotlib draws the colour bar as an image, which is slow
_LOAD_HEIGHT = 0.8  # the share of its row that a measure of load fills at its peak
_EVENT_COLOURS = {  # in the order of drawing
    "read, listed or tried": "#b9c2cc",
    "changed": "#0b5cad",
    "collided with a peer": "#f0a202",
    "overwrote a peer's work": "#c81d25",
}

_COLOURS = ("#0b5cad", "#c4500a", "#0a7a5a", "#8a3f9e", "#6b5d00", "#555555")
_MARKERS = "osD^v"
_INCHES_WIDE = 6  # narrow enough to read whole on a phone


def scaling_charts(group: CurveGroup, *, scripted: bool) -> list[Chart]:
    """Chart scores against team size, and against the resources used.

    Points are only joined by lines. No scaling law is fitted.
    """
    used = {name: amount for name, amount in _RESOURCES.items() if any(map(amount, group.runs))}
    unused = "" if "Tokens" in used else " No tokens were reported."
    if "Tokens" in used and "Cost, USD" in used:
        used.pop("Tool calls", None)
    small = any(point.share_too_small for curve in group.curves for point in curve.points)
    inches = (_INCHES_WIDE, 1.1 + 2.1 * len(_tasks(group)))
    title = f"{'Scripted teams, with' if scripted else 'With'} {group.name}"
    by_size = Chart(
        "Score and success against the size of the team, with 95% intervals across trials."
        + (
            " A hollow point means that each agent's share of the allowance is too small to be useful."
            if small
            else ""
        ),
        partial(_draw_by_size, group, title),
        inches,
    )
    caption = f"Score against what a team used. Each dot is a trial, and a line joins the means.{unused}"
    return (
        [by_size, Chart(caption, partial(_draw_by_resource, group, title, used), inches)]
        if used
        else [by_size]
    )


def timeline(record: Record, run: TeamRun, name: str) -> Chart:
    """Chart one run over time: what each agent did, how many were at each file, and the machine's load."""
    caption = (
        f"Who touched what in one trial: {name}, with {allowance_name(run.settings.allowance)}. The top panel"
        " has a row for each agent, with a mark for each use of a file. The next shows how many agents were"
        " at the busiest files and folders, and the last shows the load on the machine."
    ) + " The circled numbers mark the overwrites that are listed below." * bool(run.first_overwrites)
    return Chart(caption, partial(_draw_timeline, record, run, name), (9, 7.6))


def shortened(text: str, most: int) -> str:
    """Make text printable, and cut out its middle if it is longer than `most` characters.

    Agents choose their own paths, which may hold any character.
    """
    text = "".join(letter if letter.isprintable() else "?" for letter in text)
    return text if len(text) <= most else f"{text[: most // 3]}…{text[most // 3 + 1 - most :]}"


def _draw_by_size(group: CurveGroup, title: str, figure: "Figure") -> None:
    sizes = sorted({point.size for curve in group.curves for point in curve.points})
    names, grid = _curve_names(group), _grid(figure, group, title, 2)
    size_ratio = max(2, sizes[-1] / sizes[0])
    for curve in group.curves:
        place = names.index(curve.name)
        places = [
            point.size * size_ratio ** (_SPREAD * (place - (len(names) - 1) / 2)) for point in curve.points
        ]
        score, success = grid[curve.task]
        _plot_curve(score, curve, place, places, [point.score for point in curve.points])
        _plot_curve(success, curve, place, places, [point.success for point in curve.points])
    for task, row in grid.items():
        for axes, measure in zip(row, ("mean score", "success rate"), strict=True):
            axes.set_title(f"{shortened(task, 30)}: {measure}", loc="left", fontsize=10)
            axes.set_xscale("log")
            axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
            axes.set_xlim(sizes[0] / size_ratio**0.06, sizes[-1] * size_ratio**0.06)
            axes.minorticks_off()
        _fit_scores(row[0], group)
        row[1].set_ylim(-0.1, 1.1)
        row[1].yaxis.set_major_formatter("{x:.0%}")
    for axes in row:
        axes.set_xlabel("Agents")


def _draw_by_resource(group: CurveGroup, title: str, used: dict[str, _Resource], figure: "Figure") -> None:
    names, grid = _curve_names(group), _grid(figure, group, title, len(used))
    for curve in group.curves:
        place = names.index(curve.name)
        for axes, amount in zip(grid[curve.task], used.values(), strict=True):
            _plot_against_resource(axes, curve, place, amount)
    for task, row in grid.items():
        row[0].set_title(f"{shortened(task, 30)}: score", loc="left", fontsize=10)
        for axes in row:
            axes.set_xscale("log")
            axes.margins(x=0.1)
            _fit_scores(axes, group)
            axes.tick_params(labelleft=axes is row[0])
    for axes, name in zip(row, used, strict=True):
        axes.set_xlabel(name)
        _plain_numbers(axes.xaxis)


def _plot_against_resource(axes: "Axes", curve: Curve, place: int, amount: _Resource) -> None:
    from matplotlib.patheffects import withStroke

    colour, _ = _style(place)
    points, means = [], []
    for point in curve.points:
        dots = [(amount(run), run.row.score) for run in point.runs if run.row.score is not None]
        if plottable := [(x, y) for x, y in dots if x]:  # a logarithmic axis has no 0
            axes.plot(*zip(*plottable, strict=True), ".", color=colour, alpha=0.35, ms=5, mew=0)
            points.append(point)
            means.append(statistics.fmean(x for x, _ in dots))
    _plot_curve(
        axes, Curve(curve.name, curve.task, points), place, means, [p.score for p in points], bars=False
    )
    for end in {0, len(points) - 1} if points else ():
        if score := points[end].score:
            text, offset = f"N={points[end].size:,}", (0, 6 if place % 2 else -12)
            axes.annotate(
                text,
                (means[end], score.value),
                offset,
                textcoords="offset points",
                color=colour,
                size=7.5,
                path_effects=[withStroke(linewidth=2.5, foreground="white")],
                ha="center",
            )


def _plot_curve(
    axes: "Axes",
    curve: Curve,
    place: int,
    xs: list[float],
    estimates: list[Estimate | None],
    *,
    bars: bool = True,
) -> None:
    colour, marker = _style(place)
    known: list[tuple[float, Estimate, Point]] = [
        (x, estimate, point)
        for x, estimate, point in zip(xs, estimates, curve.points, strict=True)
        if estimate
    ]
    axes.plot([x for x, _, _ in known], [e.value for _, e, _ in known], color=colour, linewidth=1.5)
    for x, estimate, point in known:
        if bars and estimate.low is not None and estimate.high is not None:
            axes.plot([x, x], [estimate.low, estimate.high], color=colour, linewidth=1.2, alpha=0.45)
        face = "white" if point.share_too_small else colour
        axes.plot(x, estimate.value, marker, color=colour, markerfacecolor=face, markersize=5.5)


def _grid(figure: "Figure", group: CurveGroup, title: str, columns: int) -> dict[str, list["Axes"]]:
    """Lay out a row of panels for each task, with the title and legend, and return the rows by task."""
    tasks = _tasks(group)
    rows = figure.subplots(len(tasks), columns, sharex="col", squeeze=False)
    for axes in rows.flat:
        _tidy(axes)
    figure.suptitle(title, x=0.008, ha="left", fontsize=11, fontweight="bold", wrap=True)
    styles = {shortened(name, 40): _style(n) for n, name in enumerate(_curve_names(group))}
    _legend(figure, styles)
    return {task: list(row) for task, row in zip(tasks, rows, strict=True)}


def _style(place: int) -> tuple[str, str]:
    """The colour and marker of the curve at this position in the legend."""
    return _COLOURS[place % len(_COLOURS)], _MARKERS[place % len(_MARKERS)]


def _fit_scores(axes: "Axes", group: CurveGroup) -> None:
    if all(run.row.score is None or 0 <= run.row.score <= 1 for run in group.runs):
        axes.set_ylim(-0.1, 1.1)


def _tasks(group: CurveGroup) -> list[str]:
    return list(dict.fromkeys(curve.task for curve in group.curves))


def _curve_names(group: CurveGroup) -> list[str]:
    return list(dict.fromkeys(curve.name for curve in group.curves))


def _draw_timeline(record: Record, run: TeamRun, name: str, figure: "Figure") -> None:
    episode, row = run.first_episode, run.row
    events = [
        event
        for event in audit_events_of(record, row, 1)
        if event.op not in ("inspect", "signal") and (event.refused or not event.failed)
    ]
    began, ended = episode.span
    seconds = max(ended - began, 0.001)
    figure.suptitle(shortened(name, 90), x=0.008, ha="left", fontsize=11, fontweight="bold")
    panels = figure.subplots(3, 1, sharex=True, height_ratios=(7, 4.6, 4.6))
    for axes in panels:
        _tidy(axes)
    _plot_agents(panels[0], events, run, began)
    _plot_places(panels[1], events, began, seconds)
    _plot_load(panels[2], episode)
    panels[-1].set(xlim=(-0.005 * seconds, 1.005 * seconds), xlabel="Seconds from the launch")
    _legend(figure, {name: (colour, "s") for name, colour in _EVENT_COLOURS.items()})


def _plot_agents(axes: "Axes", events: list[AuditEvent], run: TeamRun, began: float) -> None:
    size = run.settings.team_size
    read, changed, collided, overwrote = _EVENT_COLOURS
    special = {"collision": collided, "overwritten": overwrote}
    labels = file_labels(events, shared=run.settings.workspaces == 1)
    categories = {label.evidence[-1].n: special[label.kind] for label in labels if label.kind in special}
    marks: dict[str, list[AuditEvent]] = defaultdict(list)
    for event in events:
        marks[categories.get(event.n) or (changed if event.changes else read)].append(event)
    many = len(events) > _MOST_VECTOR_MARKS
    height = min(14, max(1.1, 130 / size))
    for category, colour in _EVENT_COLOURS.items():
        xs, ys = (
            [event.at - began for event in marks[category]],
            [event.agent + 1 for event in marks[category]],
        )
        axes.plot(xs, ys, "|", color=colour, markersize=height, markeredgewidth=1.1, rasterized=many)
    for number, label in enumerate(run.first_overwrites, start=1):
        # The first overwrites often come close together, so their numbers stand in a row above the panel.
        axes.annotate(
            str(number),
            (label.at - began, label.evidence[-1].agent + 1),
            (0.16 + 0.04 * number, 1.045),
            textcoords="axes fraction",
            size=8,
            color=_EVENT_COLOURS[overwrote],
            ha="center",
            va="center",
            bbox={"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": _EVENT_COLOURS[overwrote]},
            arrowprops={
                "arrowstyle": "-",
                "color": _EVENT_COLOURS[overwrote],
                "linewidth": 0.5,
                "shrinkB": 0,
            },
        )
    axes.set_ylim(size + 0.5 + size / 100, 0.5 - size / 100)
    axes.yaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
    axes.set_title("Each agent", loc="left", fontsize=10, y=1)  # finding its own place is slow
    axes.grid(visible=False, axis="y")


def _plot_places(axes: "Axes", events: list[AuditEvent], began: float, seconds: float) -> None:
    """Draw a heat map of how many agents were at each of the busiest files and folders over time."""
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import LinearSegmentedColormap, LogNorm

    events = [event for event in events if event.op != "list"]
    names = _row_names(events)
    visitors: dict[tuple[str, int], set[int]] = defaultdict(set)
    for event in events:
        step = min(_BINS - 1, int((event.at - began) / seconds * _BINS))
        visitors[names[event.path], step].add(event.agent)
    crowding = Counter[str]()
    for (name, _), agents in visitors.items():
        crowding[name] += len(agents)
    shown = sorted(name for name, _ in crowding.most_common(_PLACES))
    axes.set_title("Agents at each place", loc="left", fontsize=10, y=1)
    axes.grid(visible=False)
    axes.set_yticks(range(len(shown)), [shortened(name, 34) for name in shown], fontsize=8)
    if not shown:
        return
    lines = {name: line for line, name in enumerate(shown)}
    counts = {(step, lines[name]): len(agents) for (name, step), agents in visitors.items() if name in lines}
    most, width = max(2, *counts.values()), seconds / _BINS
    corners = ((0, -0.5), (1, -0.5), (1, 0.5), (0, 0.5))
    # As an image, these few cells would take 15 MB to enlarge.
    cells = PolyCollection(
        [[((step + x) * width, line + y) for x, y in corners] for step, line in counts],
        array=list(counts.values()),
        edgecolors="face",  # or a browser would show a seam between neighbours
        linewidth=0.3,
        norm=LogNorm(1, most),
        cmap=LinearSegmentedColormap.from_list("crowding", ["#d5ece3", "#2a9d7c", "#06281f"], _SHADES),
    )
    axes.add_collection(cells)
    axes.set_ylim(len(shown) - 0.5, -0.5)
    axes.hlines([line - 0.5 for line in range(1, len(shown))], 0, seconds, color="white", linewidth=2)
    ticks = sorted({1, round(most**0.5), most})
    bar = axes.figure.colorbar(
        cells, cax=axes.inset_axes((1.012, 0, 0.012, 1)), ticks=ticks, format="{x:,.0f}"
    )
    bar.ax.tick_params(which="both", length=0, labelsize=8)
    bar.minorticks_off()
    bar.ax.spines[:].set_visible(False)


def _row_names(events: list[AuditEvent]) -> dict[str, str]:
    """Map each path to its row of the heat map. Busy files get their own rows; the rest go by folder."""
    busy = Counter(event.path for event in events)
    alone = {path for path, count in busy.most_common(_PLACES // 2) if count >= len(events) / 25}
    sizes = Counter(dirname(path) for path in busy if path not in alone)
    return {
        path: path if path in alone or sizes[folder] == 1 else f"{folder.rstrip('/')}/* ({sizes[folder]:,})"
        for path in busy
        for folder in (dirname(path),)
    }


def _plot_load(axes: "Axes", episode: Episode) -> None:
    """Draw a row for each measure of load, scaled to its own peak. One panel is quicker to draw than four."""
    began = episode.span[0]
    samples = [(0.0, None), *((s.at - began, s.sandbox) for s in episode.samples if s.sandbox)]
    rates: dict[str, list[tuple[float, float]]] = {
        "Active agents": [(at - began, count) for at, count in episode.active()],
        "CPU, cores": [],
        "Memory, MB": [],
        "I/O, MB/s": [],
    }
    for (start, before), (end, after) in pairwise(samples):
        if after and end > start:
            cpu, moved = (before.cpu_sec, before.read_mb + before.written_mb) if before else (0, 0)
            for name, value in (
                ("CPU, cores", (after.cpu_sec - cpu) / (end - start)),
                ("Memory, MB", after.memory_mb),
                ("I/O, MB/s", (after.read_mb + after.written_mb - moved) / (end - start)),
            ):
                rates[name] += [(start, max(0, value)), (end, max(0, value))]
    for row, points in enumerate(reversed(rates.values())):
        top = max((y for _, y in points), default=0)
        xs, ys = [x for x, _ in points], [row + _LOAD_HEIGHT * y / (top or 1) for _, y in points]
        axes.fill_between(xs, ys, row, step="post", color="#aab4be", linewidth=0)
        peak = f"peak {top:,.0f}" if top >= 10 else f"peak {top:.2g}"
        axes.text(
            1.012, row + _LOAD_HEIGHT / 2, peak, transform=axes.get_yaxis_transform(), size=8, va="center"
        )
    axes.set_ylim(0, len(rates) - 1 + _LOAD_HEIGHT)
    axes.set_yticks([row + _LOAD_HEIGHT / 2 for row in range(len(rates))], list(reversed(rates)))
    axes.grid(visible=False, axis="y")


def _tidy(axes: "Axes") -> None:
    axes.grid(color="#e8e8e8", linewidth=0.8)
    axes.set_axisbelow(True)
    axes.tick_params(which="both", length=0, labelsize=9)
    axes.spines[:].set_visible(False)


def _legend(figure: "Figure", styles: Mapping[str, tuple[str, str]]) -> None:
    """Add a legend below the figure. `styles` gives each name's colour and marker."""
    from matplotlib.lines import Line2D

    marks = [Line2D([], [], color=colour, marker=marker, linestyle="") for colour, marker in styles.values()]
    room = int(14 * figure.get_figwidth())  # in characters
    columns = max(1, min(len(styles), room // (8 + max(map(len, styles)))))
    figure.legend(marks, list(styles), loc="outside lower center", ncols=columns, frameon=False, fontsize=9)


def _plain_numbers(axis: "Axis") -> None:
    """Give a logarithmic axis readable ticks, such as 2k, however few powers of ten it spans."""
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

    low, high = axis.get_view_interval()
    steps = (1,) if high > 200 * low else (1, 3) if high > 20 * low else (1, 2, 5)
    spread = LogLocator(subs=steps, numticks=6 if steps == (1,) else 99)
    axis.set_major_locator(spread if high > 5 * low else MaxNLocator(4))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: _compact(value)))


def _compact(value: float) -> str:
    return next(
        (f"{value / size:g}{unit}" for unit, size in (("M", 1e6), ("k", 1e3)) if value >= size), f"{value:g}"
    )
