"""Intervals that treat users, or stretches of time, as the independent draws. Rows are not independent."""

from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array
from playhead.validation.metrics import METRICS, Score, Truth

Z = 1.959964
FEWEST_PERIODS = 5


class Interval(NamedTuple):
    value: float
    margin: float
    """Half the width of the 95% interval."""

    @property
    def excludes_zero(self) -> bool:
        return abs(self.value) > self.margin


def interval(metric: str, truth: Truth, predictions: Array) -> Interval:
    return _interval(METRICS[metric](truth, predictions), truth, metric)


def advantage(metric: str, truth: Truth, predictions: Array, others: Array) -> Interval:
    """By how much `predictions` score better than `others` do on the same rows."""
    measure = METRICS[metric]
    a = measure(truth, predictions)
    b = measure(truth, others)
    return _interval(
        Score(measure.sign * (a.value - b.value) + 0.0, a.influence - b.influence), truth, metric
    )


def _interval(score: Score, truth: Truth, metric: str) -> Interval:
    """The wider of the spreads that resampling users and resampling periods would show."""
    by_user = np.bincount(truth.users, score.influence)
    by_period = np.bincount(truth.periods, score.influence)
    draws = [
        sums for sums, fewest in ((by_user, 2), (by_period, FEWEST_PERIODS)) if len(sums) >= fewest
    ]
    most_freedom = np.inf
    if METRICS[metric].for_classification:  # a ranking is no surer than its rarer class is large
        most_freedom = min(truth.labels.sum(), (1 - truth.labels).sum()) - 1
    if not draws or most_freedom < 1:
        return Interval(score.value, np.inf)
    return Interval(score.value, max(_margin(sums, most_freedom) for sums in draws))


def _margin(influences: Array, most_freedom: float) -> float:
    """From the root of the sum of the draws' squared influences, by Student's t.

    Where a few draws hold most of that sum, it is itself uncertain. Satterthwaite's degrees of freedom allow for that.
    """
    count = len(influences)
    squares = np.square(influences)
    if not squares.sum() > 0:
        return float(squares.sum())
    freedom = min(count - 1, most_freedom, 2 / max(count * (squares / squares.sum()).var(), 1e-12))
    return _student(freedom) * float(np.sqrt(squares.sum() * count / (count - 1)))


def _student(freedom: float) -> float:
    if freedom > 1000:  # as good as normal, and scipy is slow to import
        return Z
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))
