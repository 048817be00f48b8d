"""Intervals that treat users, or stretches of time, as the independent draws. Rows are not."""

from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array
from playhead.validation.metrics import METRICS, Score, Truth

Z = 1.959964
"""Half the width of a standard normal's 95% interval."""
FEWEST_USERS = 2
FEWEST_PERIODS = 5


class Interval(NamedTuple):
    """An estimate, with its 95% confidence interval."""

    value: float
    margin: float
    """Half the width of the 95% interval."""

    @property
    def excludes_zero(self) -> bool:
        """Whether the value differs significantly from 0."""
        return abs(self.value) > self.margin


def interval(metric: str, truth: Truth, predictions: Array) -> Interval:
    """Return the score of `predictions` by the named metric, with its interval."""
    return _interval(METRICS[metric](truth, predictions), truth, metric)


def advantage(metric: str, truth: Truth, predictions: Array, others: Array) -> Interval:
    """Return by how much `predictions` score better than `others` do on the same rows."""
    measure = METRICS[metric]
    score = measure(truth, predictions)
    other_score = measure(truth, others)
    gain = measure.sign * (score.value - other_score.value) + 0.0  # adding 0.0 turns −0.0 into 0.0
    return _interval(Score(gain, score.influence - other_score.influence), truth, metric)


def _interval(score: Score, truth: Truth, metric: str) -> Interval:
    """Take the wider of the spreads that resampling users and resampling periods would show."""
    by_user = np.bincount(truth.users, score.influence)
    by_period = np.bincount(truth.periods, score.influence)
    draws = []
    if len(by_user) >= FEWEST_USERS:
        draws.append(by_user)
    if len(by_period) >= FEWEST_PERIODS:
        draws.append(by_period)
    most_freedom = np.inf
    if METRICS[metric].for_classification:  # a ranking is no surer than its rarer class is large
        most_freedom = min(truth.labels.sum(), (1 - truth.labels).sum()) - 1
    if not draws or most_freedom < 1:
        return Interval(score.value, np.inf)
    return Interval(score.value, max(_margin(sums, most_freedom) for sums in draws))


def _margin(influences: Array, most_freedom: float) -> float:
    """Return the root of the sum of the draws' squared influences, times Student's t.

    Where a few draws hold most of that sum, it is itself uncertain. Satterthwaite's degrees of
    freedom allow for that.
    """
    count = len(influences)
    squares = np.square(influences)
    if not squares.sum() > 0:
        return float(squares.sum())
    satterthwaite = 2 / max(count * (squares / squares.sum()).var(), 1e-12)
    freedom = min(count - 1, most_freedom, satterthwaite)
    return _student(freedom) * float(np.sqrt(squares.sum() * count / (count - 1)))


def _student(freedom: float) -> float:
    if freedom > 1000:  # as good as normal, and scipy is slow to import
        return Z
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))
