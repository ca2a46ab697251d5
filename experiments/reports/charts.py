"""Charts, each with its legend: as SVG for the pages, and as PDF too for papers."""

import base64
import io
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter, NullLocator
from numpy.typing import ArrayLike

from ...pipeline.datasets.names import composed
from ...pipeline.drawing import PALETTE, colour_of

_LONG_NUMBER = 2000  # From here on, ticks in full would push the label out of the picture.
_BARS_WITH_FIGURES = 12
_WIDTH, _HEIGHT, _LEGEND_LINE = 4.6, 3.2, 0.2  # inches
_LEGEND_LETTERS, _TICK_LETTERS, _NAME_BYTES = 52, 18, 120
_MARKS: dict[str, Any] = {
    "baseline": {"color": "#1c2430", "ls": ":"},
    "chosen": {"color": "#e0a800", "ls": "-"},
}
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "pdf.fonttype": 42,  # Many publishers refuse the default, Type 3.
    "text.parse_math": False,  # A class may be called $x$.
    "font.size": 10,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
}
_NO_METADATA = {"svg": ("Date", "Creator", "Format", "Type"), "pdf": ("CreationDate",)}

Legend = list[tuple[str, Artist]]


class Chart(NamedTuple):
    title: str
    description: str  # for those who cannot see it
    figure: Figure
    svg: bytes

    @property
    def uri(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg).decode()


class Series(NamedTuple):
    name: str
    colour: int
    x: ArrayLike
    y: ArrayLike
    low: ArrayLike | None = None  # With `high`, it gives error bars.
    high: ArrayLike | None = None
    is_published: bool = False  # Someone else's few figures get no line between them.


def chart_files(charts: Iterable[Chart]) -> dict[str, bytes]:
    """In charts/, named for their titles."""
    files, seen = {}, Counter()
    for chart in charts:
        stem = "-".join(re.findall(r"[^\W_]+", composed(chart.title).casefold()))
        stem = stem.encode()[:_NAME_BYTES].decode(errors="ignore")
        seen[stem] += 1
        stem = f"charts/{stem}" if seen[stem] == 1 else f"charts/{stem}_{seen[stem]}"
        with _styled():
            files |= {f"{stem}.svg": chart.svg, f"{stem}.pdf": _saved(chart.figure, "pdf")}
    return files


def lines(
    title: str,
    series: Sequence[Series],
    x_label: str,
    y_label: str,
    *,
    markers: bool = False,
    named: bool = False,
    log_x: bool = False,
    ticks: Sequence[str] = (),
    marks: Mapping[str, float] | None = None,
    **limits: tuple[float | None, float | None],
) -> Chart:
    """`marks` has the places of "baseline" and "chosen" on the x axis."""
    with _axes(x_label, y_label, log_x) as axes:
        legend: Legend = []
        for name, index, x, y, low, high, is_published in series:
            style = "none" if is_published or named else "-" if index < len(PALETTE) else "--"
            marker = "D" if is_published else "o" if markers else ""
            y, colour = np.array(y, float), colour_of(index)
            [line] = axes.plot(x, y, color=colour, ls=style, lw=1.7, marker=marker, ms=4.5)
            legend.append((name, line))
            if low is not None and high is not None:
                axes.vlines(x, low, high, color=colour, lw=4, alpha=0.3)
            if named:  # beside its last point
                end = np.ravel(x)[-1], y[-1]
                axes.annotate(name, end, (6, -3), textcoords="offset points", color=colour)
                axes.margins(x=0.15)
        for name, x in reversed(dict(marks or {}).items()):  # Both show, where they coincide.
            legend.append((name, axes.axvline(x, lw=1.8, zorder=1, **_MARKS[name])))
        if ticks:
            axes.set_xticks(range(len(ticks)), _short(ticks))
        axes.set(**limits)
        return _finished(title, axes, legend)


def bars(title: str, groups: Sequence[str], values: Mapping[str, ArrayLike], y_label: str) -> Chart:
    with _axes("", y_label, log_x=False) as axes:
        width, legend = 0.8 / max(len(values), 1), []
        for index, (name, heights) in enumerate(values.items()):
            left = np.arange(len(groups)) - 0.4 + index * width
            hatch = "//" * (index >= len(PALETTE))
            drawn = axes.bar(left, heights, width, align="edge", fc=colour_of(index), hatch=hatch)
            legend.append((name, drawn[0]))
            if len(groups) * len(values) <= _BARS_WITH_FIGURES:  # A bar of zero then shows too.
                axes.bar_label(drawn, fmt="{:z.1f}", size=8)
        axes.set_ylim(min(0, axes.dataLim.y0), max(1, 1.1 * axes.dataLim.y1))
        axes.set_xticks(range(len(groups)), groups)
        axes.set_xlim(-0.5, len(groups) - 0.5)
        axes.grid(False, axis="x")
        return _finished(title, axes, legend)


def shares(title: str, x: ArrayLike, values: Mapping[str, ArrayLike], x_label: str) -> Chart:
    """Percentages that add up to 100, stacked over a logarithmic axis."""
    with _axes(x_label, "share (%)", log_x=True) as axes:
        layers = axes.stackplot(x, *values.values(), colors=PALETTE)
        axes.margins(x=0)
        axes.set_ylim(0, 100)
        return _finished(title, axes, list(zip(values, layers)))


def heat_map(
    title: str,
    shades: np.ndarray,
    texts: Sequence[Sequence[str]],
    rows: tuple[str, Sequence[str]],
    columns: tuple[str, Sequence[str]],
    marks: Mapping[str, tuple[int, int]] | None = None,
) -> Chart:
    """`shades` lie from 0 to 1. An axis is its label and its ticks. `marks` names cells."""
    with _axes(columns[0], rows[0], log_x=False) as axes:
        is_large = max(shades.shape) > 8
        axes.pcolormesh(np.ma.masked_invalid(shades), cmap="Blues", vmin=0, vmax=1.15)
        for row, column in product(*map(range, shades.shape)):
            if text := texts[row][column]:
                style: Any = {
                    "color": "white" if shades[row, column] > 0.6 else "black",
                    "size": 9 - 2 * is_large,
                }
                axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", **style)
        legend: Legend = []
        for name, (row, column) in (marks or {}).items():
            inset = 0.04 if name == "chosen" else 0.12
            corner, side = (column + inset, row + inset), 1 - 2 * inset
            frame = Rectangle(corner, side, side, fill=False, lw=2, **_MARKS[name])
            legend.append((name, axes.add_patch(frame)))
        x_ticks, y_ticks = _short(columns[1]), _short(rows[1])
        is_turned = sum(map(len, x_ticks)) > 36
        axes.set_xticks(np.arange(len(x_ticks)) + 0.5, x_ticks, rotation=90 * is_turned)
        axes.set_yticks(np.arange(len(y_ticks)) + 0.5, y_ticks)
        axes.invert_yaxis()
        axes.grid(False)
        left = 0.5 + 0.08 * max(map(len, y_ticks))
        below = 0.5 + 0.08 * max(map(len, x_ticks)) * is_turned
        side = 0.26 * max(shades.shape)
        size = max(_WIDTH, left + side), max(_HEIGHT, below + side)
        return _finished(title, axes, legend, size, (left, below))


def _short(ticks: Sequence[str]) -> list[str]:
    return [text if len(text) <= _TICK_LETTERS else f"{text[:8]}…{text[-9:]}" for text in ticks]


@contextmanager
def _styled() -> Iterator[None]:
    # The browser draws an SVG's text, so letters that matplotlib's font lacks are no loss there.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def _axes(x_label: str, y_label: str, log_x: bool) -> Iterator[Axes]:
    with _styled():
        axes = Figure().add_subplot(xlabel=x_label, ylabel=y_label)
        if log_x:
            axes.set_xscale("log")
            axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_locator=NullLocator())
        yield axes


def _finished(
    title: str,
    axes: Axes,
    legend: Legend,
    size: tuple[float, float] = (_WIDTH, _HEIGHT),
    margins: tuple[float, float] = (0.7, 0.52),
) -> Chart:
    """The legend goes below. Matplotlib's own layout would draw every chart twice."""
    if axes.get_ylim()[1] > _LONG_NUMBER:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    names = [name for name, _ in legend]
    # Matplotlib leaves out a label that starts with an underscore.
    labels = [" " + textwrap.fill(name, _LEGEND_LETTERS) for name in names]
    columns = max(1, _LEGEND_LETTERS // (max(map(len, names), default=0) + 8))
    below = _LEGEND_LINE * -(-sum(label.count("\n") + 1 for label in labels) // columns)
    below += 0.1 * bool(legend)
    figure: Any = axes.figure
    width, height = size[0], size[1] + below
    figure.set_size_inches(width, height)
    left, bottom = margins[0] / width, (margins[1] + below) / height
    figure.subplots_adjust(left, bottom, 1 - 0.18 / width, 1 - 0.12 / height)
    if legend:
        handles = [handle for _, handle in legend]
        figure.legend(handles, labels, loc="lower center", ncols=columns, handletextpad=0.3)
    axis_labels = " against ".join(filter(None, (axes.get_ylabel(), axes.get_xlabel())))
    description = f"{title}: {axis_labels}" + f", for {', '.join(names)}" * bool(names)
    return Chart(title, description, figure, _saved(figure, "svg"))


def _saved(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, metadata=dict.fromkeys(_NO_METADATA[kind]))
    return file.getvalue()
