"""A report's plots, as SVG images to embed."""

import contextlib
import io
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fashion_its.reports.cards import shortened
from fashion_its.reports.rendering import data_url

Values = Float[np.ndarray, " points"]

_COLOURS = "#3b6fb6 #e08a1e #2a9470 #cc4b4b #8a63b8 #8c6a50 #d874b4 #59616b #a3a524 #27a9c2 #1d2f5c"
_BETTER, _WORSE, _NEUTRAL, _INK = "#1f7a5a", "#b6433d", "#8b9099", "#23262b"
_WIDTH, _MOST_MARKED, _MAPS_A_ROW = 10.5, 25, 3
_LOG_RANGE = 15  # An axis whose values span this ratio is logarithmic.
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fashion-its",
    "text.parse_math": False,  # A dollar in a variant's name is a dollar.
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9.5,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c4c7cc",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ecedef",
    "text.color": _INK,
    **dict.fromkeys(("xtick.color", "ytick.color"), "#c4c7cc"),
    **dict.fromkeys(("xtick.labelcolor", "ytick.labelcolor", "axes.labelcolor"), "#555b64"),
}


class Line(NamedTuple):
    name: str
    x: Values
    y: Values
    low: Values  # NaN where there is no band
    high: Values
    labels: Sequence[str] = ()  # With one for each point, the points stand alone.


class Panel(NamedTuple):
    title: str
    x_label: str
    lines: list[Line]
    levels: Mapping[str, float] = {}  # drawn across the panel
    ring: tuple[float, float] | None = None


def lines(panels: Sequence[Panel]) -> str:
    """Panels side by side. A name has one colour in all of them."""
    names = list(dict.fromkeys(line.name for panel in panels for line in panel.lines))
    colours = dict(zip(names, itertools.cycle(_COLOURS.split())))
    legend_rows = -(-len(names) // 5) * any(names)
    with _figure(3.1 + 1.2 * any(p.levels for p in panels) + 0.25 * legend_rows) as figure:
        handles = {}
        for axes, panel in zip(_row(figure, len(panels)), panels, strict=True):
            for number, line in enumerate(panel.lines):
                handles[line.name] = _draw(axes, line, colours[line.name], beside=number > 0)
            for name, level in panel.levels.items():
                axes.axhline(level, color=_NEUTRAL, linewidth=0.8, linestyle=(0, (4, 3)), zorder=1)
                place: Any = {"xycoords": ("axes fraction", "data"), "ha": "right", "va": "bottom"}
                axes.annotate(shortened(name), (1, level), color=_NEUTRAL, fontsize=8, **place)
            axes.margins(0.07)
            if panel.ring:
                axes.scatter(*panel.ring, s=170, facecolors="none", edgecolors=_INK, zorder=4)
            axes.set(title=panel.title, xlabel=panel.x_label)
            _choose_scales(axes, panel)
        if legend_rows:
            labels = [shortened(name) for name in handles]
            figure.legend(
                handles.values(), labels, loc="outside lower center", ncols=5, frameon=False
            )
        return _svg(figure)


def _draw(axes: Axes, line: Line, colour: str, beside: bool) -> Any:
    x, y, low, high = np.array(line[1:5])[:, np.argsort(line.x)]
    marker, style = "o" if len(x) <= _MOST_MARKED else "", "" if line.labels else "-"
    if line.labels:
        axes.vlines(x, low, high, color=colour, linewidth=1)
    else:
        axes.fill_between(x, low, high, color=colour, alpha=0.13, linewidth=0)
    # Two lines' points are often close, so one is labelled above and the other beside.
    place: Any = {"xytext": (5, -6)} if beside else {"xytext": (0, 9), "ha": "center"}
    for label, left, up in zip(line.labels, line.x, line.y, strict=False):
        axes.annotate(label, (left, up), textcoords="offset points", color=colour, size=8, **place)
    return axes.plot(x, y, color=colour, marker=marker, markersize=4, linestyle=style)[0]


def _choose_scales(axes: Axes, panel: Panel) -> None:
    x = np.concatenate([line.x for line in panel.lines])
    y = np.concatenate([line.y for line in panel.lines])
    if panel.x_label != "step" and _spans_decades(x):
        axes.set_xscale("log")
        _plain_ticks(axes.xaxis)
    elif (x == x.round()).all():
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    if y.max() > 1 and _spans_decades(y):  # Measures, which end at 1, stay linear.
        axes.set_yscale("log")
        _plain_ticks(axes.yaxis)


def _spans_decades(values: Values) -> bool:
    return bool(0 < values.min() <= values.max() / _LOG_RANGE)


def _plain_ticks(axis: Any) -> None:
    axis.set_major_formatter("{x:,.10g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def differences(names: Sequence[str], columns: Mapping[str, Float[np.ndarray, "names 4"]]) -> str:
    """A panel for each measure, with each name's value, its interval's ends and its sign."""
    places = np.arange(len(names))
    with _figure(0.8 + 0.29 * len(names)) as figure:
        for axes, (title, rows) in zip(_row(figure, len(columns)), columns.items(), strict=True):
            value, low, high, sign = rows.T
            colours = np.select([sign > 0, sign < 0], [_BETTER, _WORSE], _NEUTRAL).tolist()
            axes.axvline(0, color=_INK, linewidth=0.8)
            axes.hlines(places, low, high, colors=colours, linewidth=2)
            axes.scatter(value, places, c=colours, s=28, zorder=3)
            axes.set(title=title, ylim=(len(names) - 0.5, -0.5))
            axes.set_yticks(places, [shortened(name) for name in names])
            axes.tick_params(left=False, labelleft=axes is figure.axes[0])
            axes.spines.left.set_visible(False)
            axes.locator_params("x", nbins=5)
        return _svg(figure)


def maps(posts: Mapping[str, Mapping[str, list]]) -> str:
    """A scatter of each variant's posts, coloured by owner."""
    columns = min(len(posts), _MAPS_A_ROW)
    rows = -(-len(posts) // columns)
    with _figure(3.7 * rows) as figure:
        for number, (name, own) in enumerate(posts.items(), 1):
            axes = figure.add_subplot(rows, columns, number, xticks=[], yticks=[], box_aspect=1)
            colours = np.take(_COLOURS.split(), np.unique(own["owner"], return_inverse=True)[1])
            axes.scatter(own["x"], own["y"], c=colours, s=26, edgecolors="white", linewidths=0.5)
            axes.set_title(shortened(name))
            axes.spines[:].set(visible=True, color="#e2e4e7")
        return _svg(figure)


def _row(figure: Figure, count: int) -> list[Axes]:
    return list(figure.subplots(1, count, squeeze=False)[0])


@contextlib.contextmanager
def _figure(height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, with its fonts.
        yield Figure((_WIDTH, height), layout="constrained")


def _svg(figure: Figure) -> str:
    figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    return data_url("image/svg+xml", content.getvalue())
