"""The report's charts as plain data: points on a canvas of fixed size, which the page draws as SVG."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from playhead.base.arrays import Array
from playhead.validation.metrics import Truth, calibration_bins

LEFT = 52
RIGHT = 366
TOP = 8
BOTTOM = 208
MOST_POINTS = 200


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: list[tuple[str, str, str]]
    """Each one's name, style and points."""


def chart(
    title: str, caption: str, x_label: str, series: Mapping[str, tuple[Array, Array]], style: str = "line",
    guide: bool = False, x_names: Callable[[float], str] = "{:,g}".format,
) -> Chart:  # fmt: skip
    """With `guide`, the diagonal. An `area` is filled down to zero, each one over the one before."""
    xs, ys = (np.concatenate([points[axis] for points in series.values()]) for axis in (0, 1))
    xs, ys = (
        (np.append(xs, ys),) * 2 if guide else (xs, np.append(ys, 0) if style == "area" else ys)
    )
    (x_ticks, to_x) = _axis(xs, LEFT, RIGHT, 4)
    (y_ticks, to_y) = _axis(ys, BOTTOM, TOP, 5)

    def drawn(x: Array, y: Array) -> str:
        kept = np.unique(np.linspace(0, len(x) - 1, MOST_POINTS).round().astype(int))
        x, y = (
            (np.r_[x[0], x[kept], x[-1]], np.r_[0, y[kept], 0])
            if style == "area"
            else (x[kept], y[kept])
        )
        return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(to_x(x), to_y(y), strict=True))

    diagonal = np.array([xs.min(), xs.max()])
    lines = [(name, style, drawn(*points)) for name, points in series.items()] + [
        ("", "guide", drawn(diagonal, diagonal))
    ] * guide
    x_marks = [
        (float(place), x_names(tick)) for tick, place in zip(x_ticks, to_x(x_ticks), strict=True)
    ]
    y_marks = [
        (float(place), f"{tick:,g}") for tick, place in zip(y_ticks, to_y(y_ticks), strict=True)
    ]
    return Chart(title, caption, x_label, x_marks, y_marks, lines)


def _axis(
    values: Array, start: float, end: float, count: int
) -> tuple[Array, Callable[[Array], Array]]:
    """Round ticks within the values, and the map to the canvas."""
    low = float(values.min())
    span = float(np.ptp(values)) or 1.0
    step = next(
        s
        for s in np.array([1, 2, 2.5, 5, 10]) * 10 ** np.floor(np.log10(span / count))
        if s >= span / count
    )
    ticks = np.arange(np.ceil(low / step), np.floor((low + span) / step + 1e-9) + 1) * step + 0.0
    return ticks, lambda value: start + (value - low) / span * (end - start)


def roc(truth: Truth, predictions: Array) -> tuple[Array, Array]:
    order = np.argsort(-predictions, kind="stable")
    ends = np.append(np.diff(predictions[order]) != 0, True)
    x, y = (
        np.append(0, np.cumsum((labels * truth.weights)[order])[ends])
        for labels in (1 - truth.labels, truth.labels)
    )
    return x / max(x[-1], 1e-30), y / max(y[-1], 1e-30)


def calibration(truth: Truth, predictions: Array) -> tuple[Array, Array]:
    bins = calibration_bins(predictions)
    weights = np.bincount(bins, truth.weights)
    x, y = (
        np.bincount(bins, values * truth.weights)[weights > 0] / weights[weights > 0]
        for values in (predictions, truth.labels)
    )
    return x, y


def residuals(truth: Truth, predictions: Array) -> tuple[Array, Array]:
    errors = truth.labels - predictions
    heights, edges = np.histogram(
        errors, 40, tuple(np.quantile(errors, [0.002, 0.998])), weights=truth.weights
    )
    return (edges[1:] + edges[:-1]) / 2, heights / heights.sum()
