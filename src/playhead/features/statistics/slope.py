"""A straight line through each key's labels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, kernel
from playhead.base.errors import InputError
from playhead.base.prefetch import prefetch_key
from playhead.data.ids import Ids
from playhead.data.settings import Data, Need
from playhead.features.context import FeatureContext, Overall, View
from playhead.features.generator import GENERATORS, Part, Statistic


@GENERATORS.register
class Slope(Statistic):
    """How the key's labels rise against a number: a column, or an estimate such as `additive.estimate`.

    `slope` is that of the least-squares line, drawn toward the slope of all rows as if by `alpha` more labels.
    `deviation` is this row's number minus the key's mean number, and `tilt` what the key's own slope adds there.
    """

    kind: str = "slope"
    against: str
    alpha: float = Field(10, gt=0)

    example: ClassVar[dict[str, object]] = {"keys": ["user"], "against": "duration"}

    def needs(self, data: Data) -> Iterator[Need]:
        yield from super().needs(data)
        yield Need(self.against, "number", "against", own_row=False)

    def overall(self, data: Data) -> list[Overall]:
        return [Overall(_trends, self.against)]

    def outputs(self) -> list[str]:
        return ["slope", "deviation", "tilt"]

    def options(self) -> list[str]:
        return [f"against {self.against}"]

    def parts(self, context: FeatureContext) -> Iterator[Part]:
        return (replace(part, uses=(self.against,)) for part in super().parts(context))

    def advance(self, view: View, ids: Ids, out: Array) -> None:
        labels = view.stream()
        numbers = view.stream(self.against)
        if numbers.own is None:
            raise InputError(
                f"slope: {self.against} is known only after the event, so it would leak. Name another in `against`."
            )
        trend = view.overall(Overall(_trends, self.against))
        state = view.state(ids, 0, 0, 0, 0, 0)
        x = numbers.values
        alpha = float(self.alpha)
        _slope(labels.steps, ids.codes, x, labels.values, numbers.own(), alpha, trend, state, out)


def _trends(view: View, against: str | None) -> Array:
    """For each read, the slope of all rows, their sum of dx·dx, and their count."""
    labels = view.stream()
    out = np.empty((3, len(view.rows)))
    _trend(
        labels.steps,
        view.stream(against).values,
        labels.values,
        view.state(None, 0, 0, 0, 0, 0),
        out,
    )
    return out


@kernel
def _trend(steps: Array, x: Array, y: Array, state: Array, out: Array) -> None:
    i = 0
    for step in steps:
        if step < 0:
            out[0, i] = state[0, 4] / state[0, 3]
            out[1, i] = state[0, 3]
            out[2, i] = state[0, 0]
            i += 1
        elif not np.isnan(x[step]):
            _add_point(state, 0, x[step], y[step])


@kernel
def _slope(
    steps: Array,
    keys: Array,
    x: Array,
    y: Array,
    own: Array,
    alpha: float,
    trend: Array,
    state: Array,
    out: Array,
) -> None:
    i = 0
    for j, step in enumerate(steps):
        prefetch_key(state, keys, steps, j)
        key = keys[max(step, ~step)]
        if step < 0:
            overall = trend[0, i]
            weight = alpha * trend[1, i] / trend[2, i]
            slope = (state[key, 4] + weight * overall) / (state[key, 3] + weight)
            deviation = own[i] - state[key, 1]
            out[0, i] = slope
            out[1, i] = deviation if state[key, 0] else np.nan
            out[2, i] = (slope - overall) * deviation
            i += 1
        elif not np.isnan(x[step]):
            _add_point(state, key, x[step], y[step])


@kernel
def _add_point(state: Array, key: int, x: float, y: float) -> None:
    """A line of state has the count, the means of x and y, and the sums of dx·dx and dx·dy."""
    state[key, 0] += 1
    dx = x - state[key, 1]
    state[key, 1] += dx / state[key, 0]
    state[key, 2] += (y - state[key, 2]) / state[key, 0]
    state[key, 3] += dx * (x - state[key, 1])
    state[key, 4] += dx * (y - state[key, 2])
