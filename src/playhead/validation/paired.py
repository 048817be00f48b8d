"""Intervals that treat users, not rows, as the independent draws."""

from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array
from playhead.validation.metrics import Score

Z = 1.959964


class Interval(NamedTuple):
    value: float
    margin: float
    """Half the width of the 95% interval."""

    @property
    def excludes_zero(self) -> bool:
        return abs(self.value) > self.margin


def interval(score: Score, users: Array) -> Interval:
    """The spread that resampling users would show: the root of the sum of their squared influences."""
    by_user = np.bincount(np.unique(users, return_inverse=True)[1], score.influence)
    if len(by_user) < 2:
        return Interval(score.value, np.inf)
    return Interval(score.value, Z * float(np.sqrt(by_user @ by_user * len(by_user) / (len(by_user) - 1))))


def difference(a: Score, b: Score, users: Array) -> Interval:
    """a − b, where both scored the same rows."""
    return interval(Score(a.value - b.value, a.influence - b.influence), users)
