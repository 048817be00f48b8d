"""The report's charts as plain data, laid out for the page's template to draw."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from playhead.base.arrays import Array

# The edges of the plotting area on the SVG canvas. templates/macros.html has the same numbers.
LEFT = 52
RIGHT = 366
TOP = 8
BOTTOM = 208

X_INTERVALS = 4
Y_INTERVALS = 5
ROUND_STEPS = np.array([1, 2, 2.5, 5, 10])
"""Ticks are one of these apart, times a power of ten."""
MOST_POINTS = 200
"""A longer curve is thinned out, to keep the page small."""
MOST_BARS = 15

Style = Literal["line", "dots", "area", "guide"]
"""How a curve is drawn. Each is a CSS class of the page."""


class Curve(NamedTuple):
    """Points in the units of the data."""

    x: Array
    y: Array


class Tick(NamedTuple):
    """A labelled mark on an axis, at a position on the canvas."""

    position: float
    label: str


class Polyline(NamedTuple):
    """A curve on the canvas."""

    name: str
    style: Style
    points: str
    """As SVG takes them: "x,y x,y ..."."""


@dataclass(frozen=True)
class Chart:
    """Curves that share a pair of axes."""

    title: str
    caption: str
    x_label: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    polylines: list[Polyline]


class Bar(NamedTuple):
    """One bar of a bar chart."""

    name: str
    value: float
    width: float
    """As a percentage of the widest bar's."""


@dataclass(frozen=True)
class BarChart:
    """Named values, drawn as horizontal bars."""

    title: str
    caption: str
    bars: list[Bar]


@dataclass(frozen=True)
class _Axis:
    """Maps the values from `low` to `low + span` onto the canvas, from `start` to `end`."""

    low: float
    span: float
    start: float
    end: float

    @classmethod
    def covering(cls, values: Array, start: float, end: float) -> Self:
        return cls(float(values.min()), float(np.ptp(values)) or 1.0, start, end)

    def positions(self, values: Array) -> Array:
        return self.start + (values - self.low) / self.span * (self.end - self.start)

    def ticks(self, most_intervals: int, format_value: Callable[[float], str]) -> list[Tick]:
        """Return ticks at round values within the axis."""
        shortest_step = self.span / most_intervals
        steps = ROUND_STEPS * 10 ** np.floor(np.log10(shortest_step))
        step = next(step for step in steps if step >= shortest_step)
        first = np.ceil(self.low / step)
        last = np.floor((self.low + self.span) / step + 1e-9)  # rounding must not lose the end
        values = np.arange(first, last + 1) * step + 0.0  # adding 0.0 turns -0.0 into 0.0
        return [
            Tick(float(position), format_value(value))
            for value, position in zip(values, self.positions(values), strict=True)
        ]


def format_number(value: float) -> str:
    """Return a tick's label, short enough for the margin: 1,500 stays, and 250,000 is 250k."""
    for least, unit, suffix in ((1e9, 1e9, "B"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if abs(value) >= least:
            return f"{value / unit:,g}{suffix}"
    return f"{value:,g}"


def curve_chart(
    title: str,
    caption: str,
    x_label: str,
    curves: Mapping[str, Curve],
    *,
    style: Style = "line",
    diagonal: bool = False,
    format_x: Callable[[float], str] = format_number,
) -> Chart:
    """Lay named curves out on the canvas.

    In the "area" style each curve is filled down to zero, and drawn over the one before it. With
    `diagonal`, both axes have the same range and the line y = x is drawn as a guide.
    """
    x_values = np.concatenate([curve.x for curve in curves.values()])
    y_values = np.concatenate([curve.y for curve in curves.values()])
    if diagonal:
        x_values = np.append(x_values, y_values)
        y_values = x_values
    elif style == "area":
        y_values = np.append(y_values, 0)
    x_axis = _Axis.covering(x_values, LEFT, RIGHT)
    y_axis = _Axis.covering(y_values, BOTTOM, TOP)

    polylines = [_polyline(name, style, curve, x_axis, y_axis) for name, curve in curves.items()]
    if diagonal:
        ends = np.array([x_values.min(), x_values.max()])
        polylines.append(_polyline("", "guide", Curve(ends, ends), x_axis, y_axis))
    x_ticks = x_axis.ticks(X_INTERVALS, format_x)
    y_ticks = y_axis.ticks(Y_INTERVALS, format_number)
    return Chart(title, caption, x_label, x_ticks, y_ticks, polylines)


def bar_chart(title: str, caption: str, names: Iterable[str], values: pd.Series) -> BarChart:
    """Return a chart of the first `MOST_BARS` values, scaled to the greatest of them all."""
    greatest = values.max() or 1
    bars = [
        Bar(name, value, 100 * value / greatest) for name, value in zip(names, values, strict=True)
    ]
    return BarChart(title, caption, bars[:MOST_BARS])


def _polyline(name: str, style: Style, curve: Curve, x_axis: _Axis, y_axis: _Axis) -> Polyline:
    kept = np.unique(np.linspace(0, len(curve.x) - 1, MOST_POINTS).round().astype(int))
    x_values = curve.x[kept]
    y_values = curve.y[kept]
    if style == "area":  # the outline comes down to zero at both ends
        x_values = np.r_[x_values[0], x_values, x_values[-1]]
        y_values = np.r_[0, y_values, 0]
    positions = zip(x_axis.positions(x_values), y_axis.positions(y_values), strict=True)
    return Polyline(name, style, " ".join(f"{x:.1f},{y:.1f}" for x, y in positions))
