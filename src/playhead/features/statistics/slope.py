"""A straight line through each key's labels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, override

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, kernel
from playhead.base.errors import InputError
from playhead.base.prefetch import prefetch_key
from playhead.data.ids import Ids
from playhead.data.settings import Data, Need
from playhead.features.context import FeatureContext, Overall, View
from playhead.features.generator import GENERATORS, Part, Statistic

MOMENTS = np.dtype(
    [
        ("count", np.float64),
        ("mean_x", np.float64),
        ("mean_y", np.float64),
        ("sum_xx", np.float64),
        ("sum_xy", np.float64),
    ]
)
"""x is the number and y the label. The sums are of products of deviations from the means, so the
least-squares slope is `sum_xy / sum_xx`."""


class Trend(NamedTuple):
    """For each read, the line through all the rows that it sees."""

    slope: Array
    sum_xx: Array
    rows: Array


@GENERATORS.register
class Slope(Statistic):
    """How the key's labels rise against a number: a column, or an estimate such as
    `additive.estimate`.

    `slope` is that of the least-squares line, drawn toward the slope of all rows as if by `alpha`
    more labels. `deviation` is this row's number minus the key's mean number, and `tilt` what the
    key's own slope adds there.
    """

    kind: str = "slope"
    against: str
    alpha: float = Field(10, gt=0)

    example: ClassVar[dict[str, object]] = {"keys": ["user"], "against": "duration"}

    @property
    @override
    def reads_target(self) -> bool:
        return True

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        yield from super().needs(data)
        yield Need(self.against, "number", "against", own_row=False)

    @override
    def overall(self, data: Data) -> list[Overall]:
        return [Overall(_trends, self.against)]

    @override
    def outputs(self) -> list[str]:
        return ["slope", "deviation", "tilt"]

    @override
    def options(self) -> list[str]:
        return [f"against {self.against}"]

    @override
    def parts(self, context: FeatureContext) -> Iterator[Part]:
        for part in super().parts(context):
            yield replace(part, uses=(self.against,))

    @override
    def advance(self, view: View, ids: Ids, out: Array) -> None:
        labels = view.stream()
        numbers = view.stream(self.against)
        if numbers.own is None:
            problem = f"{self.against} is known only after the event, so it would leak"
            raise InputError(f"slope: {problem}. Name another in `against`.")
        trend = Trend(*view.overall(Overall(_trends, self.against)))
        state = view.records(ids, "moments", MOMENTS)
        x = numbers.values
        y = labels.values
        _slope(labels.steps, ids.codes, x, y, numbers.own(), float(self.alpha), trend, state, *out)


def _trends(view: View, against: str | None) -> Array:
    """Return the lines of a `Trend`."""
    labels = view.stream()
    numbers = view.stream(against)
    out = np.empty((len(Trend._fields), len(view.rows)))
    state = view.records(None, "moments", MOMENTS)
    _trend(labels.steps, numbers.values, labels.values, state, Trend(*out))
    return out


@kernel
def _trend(steps: Array, x: Array, y: Array, state: Array, out: Trend) -> None:
    moments = state[0]
    read = 0
    for step in steps:
        if step < 0:
            out.slope[read] = moments.sum_xy / moments.sum_xx
            out.sum_xx[read] = moments.sum_xx
            out.rows[read] = moments.count
            read += 1
        elif not np.isnan(x[step]):
            _add_point(moments, x[step], y[step])


@kernel
def _slope(
    steps: Array,
    keys: Array,
    x: Array,
    y: Array,
    own_x: Array,
    alpha: float,
    trend: Trend,
    state: Array,
    slopes: Array,
    deviations: Array,
    tilts: Array,
) -> None:
    read = 0
    for i, step in enumerate(steps):
        prefetch_key(state, keys, steps, i)
        moments = state[keys[max(step, ~step)]]
        if step < 0:
            overall_slope = trend.slope[read]
            weight = alpha * trend.sum_xx[read] / trend.rows[read]  # that of `alpha` average rows
            slope = (moments.sum_xy + weight * overall_slope) / (moments.sum_xx + weight)
            deviation = own_x[read] - moments.mean_x
            slopes[read] = slope
            deviations[read] = deviation if moments.count else np.nan
            tilts[read] = (slope - overall_slope) * deviation
            read += 1
        elif not np.isnan(x[step]):
            _add_point(moments, x[step], y[step])


@kernel
def _add_point(moments: Any, x: float, y: float) -> None:
    """Update a record of `MOMENTS` in place, by Welford's method."""
    moments.count += 1
    dx = x - moments.mean_x
    moments.mean_x += dx / moments.count
    moments.mean_y += (y - moments.mean_y) / moments.count
    moments.sum_xx += dx * (x - moments.mean_x)
    moments.sum_xy += dx * (y - moments.mean_y)
