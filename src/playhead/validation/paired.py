"""Intervals that treat users, not rows, as the independent draws."""

from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array
from playhead.validation.metrics import METRICS, Score, Truth

Z = 1.959964


class Interval(NamedTuple):
    value: float
    margin: float
    """Half the width of the 95% interval."""

    @property
    def excludes_zero(self) -> bool:
        return abs(self.value) > self.margin


def interval(metric: str, truth: Truth, predictions: Array) -> Interval:
    return _interval(METRICS[metric](truth, predictions), truth.users)


def advantage(metric: str, truth: Truth, predictions: Array, others: Array) -> Interval:
    """By how much `predictions` score better than `others` do on the same rows."""
    measure = METRICS[metric]
    a, b = measure(truth, predictions), measure(truth, others)
    return _interval(Score(measure.sign * (a.value - b.value) + 0.0, a.influence - b.influence), truth.users)


def _interval(score: Score, users: Array) -> Interval:
    """The spread that resampling users would show: the root of the sum of their squared influences."""
    by_user = np.bincount(users, score.influence)
    if len(by_user) < 2:
        return Interval(score.value, np.inf)
    return Interval(score.value, Z * float(np.sqrt(np.square(by_user).sum() * len(by_user) / (len(by_user) - 1))))
