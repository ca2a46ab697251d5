"""Charts, as SVG in a data URI. Legends are left to the page, where they can wrap."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator
from numpy.typing import ArrayLike

from ...pipeline.drawing import PALETTE, colour_of

_LONG_NUMBER = 2000  # From here on, ticks in full would push the label out of the picture.
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "text.parse_math": False,  # A class may be called $x$.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "figure.subplot.left": 0.15,
    "figure.subplot.right": 0.96,
    "figure.subplot.bottom": 0.16,
    "figure.subplot.top": 0.96,
}


class Chart(NamedTuple):
    title: str
    uri: str
    legend: list[tuple[str, str]]  # names and colours


class Series(NamedTuple):
    name: str
    colour: int
    x: ArrayLike
    y: ArrayLike
    low: ArrayLike | None = None
    high: ArrayLike | None = None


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
    **limits: tuple[float | None, float | None],
) -> Chart:
    """A series with `low` and `high` gets error bars; one called "paper" gets no line."""
    with _axes(x_label, y_label, log_x) as axes:
        for name, colour, x, y, low, high in series:
            style = "none" if name == "paper" else "-" if colour < len(PALETTE) else "--"
            marker = "D" if name == "paper" else "o" if markers else ""
            y = np.array(y, float)
            axes.plot(x, y, color=colour_of(colour), ls=style, lw=1.7, marker=marker, ms=4.5)
            if low is not None and high is not None:
                axes.vlines(x, low, high, color=colour_of(colour), lw=4, alpha=0.3)
            if named:  # beside its last point
                end = np.ravel(x)[-1], y[-1]
                axes.annotate(
                    name, end, (6, -3), textcoords="offset points", color=colour_of(colour)
                )
                axes.margins(x=0.15)
        if ticks:
            axes.set_xticks(range(len(ticks)), ticks)
        axes.set(**limits)
        return Chart(title, _uri(axes), [(each.name, colour_of(each.colour)) for each in series])


def bars(title: str, groups: Sequence[str], values: Mapping[str, ArrayLike], y_label: str) -> Chart:
    with _axes("", y_label, log_x=False) as axes:
        width = 0.8 / max(len(values), 1)
        for index, heights in enumerate(values.values()):
            left = np.arange(len(groups)) - 0.4 + index * width
            axes.bar(left, heights, width, align="edge", color=colour_of(index))
        axes.set_xticks(range(len(groups)), groups)
        axes.set_xlim(-0.5, len(groups) - 0.5)
        axes.grid(False, axis="x")
        return Chart(title, _uri(axes), _legend(values))


def shares(title: str, x: ArrayLike, values: Mapping[str, ArrayLike], x_label: str) -> Chart:
    """Percentages that add up to 100, stacked over a logarithmic axis."""
    with _axes(x_label, "share (%)", log_x=True) as axes:
        axes.stackplot(x, *values.values(), colors=PALETTE)
        axes.margins(x=0)
        axes.set_ylim(0, 100)
        return Chart(title, _uri(axes), _legend(values))


def _legend(names: Mapping[str, object]) -> list[tuple[str, str]]:
    return [(name, colour_of(index)) for index, name in enumerate(names)]


@contextmanager
def _axes(x_label: str, y_label: str, log_x: bool) -> Iterator[Axes]:
    # The browser draws the text, so letters that matplotlib's font lacks are no loss.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        axes = Figure(figsize=(4.6, 3.2)).add_subplot(xlabel=x_label, ylabel=y_label)
        if log_x:
            axes.set_xscale("log")
            axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_locator=NullLocator())
        yield axes


def _uri(axes: Axes) -> str:
    file = io.BytesIO()
    figure: Any = axes.figure
    if axes.get_ylim()[1] > _LONG_NUMBER:
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    figure.savefig(
        file, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
