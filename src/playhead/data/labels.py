"""What kind of target a log has: whether its positives are rare, or its amounts skewed."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from playhead.base.arrays import Array

RARE = 0.02
"""Below this share of positives, AUC says little about the top of the ranking."""
SKEWED = 2.5
"""Above this skewness, amounts are skewed. An exponential has 2, a log-normal with σ = 1 has 6."""
REFUNDS = 0.05
"""Negative amounts up to this share of the positive ones still leave a target of amounts."""


class LabelSummary(NamedTuple):
    """Sums over the labels of a log. The summaries of a log's parts can be combined."""

    rows: int
    """How many rows have a label."""
    least: float
    greatest: float
    total: float
    squares: float
    """The sum of the labels' squares."""
    cubes: float
    """The sum of the labels' cubes."""
    negative_total: float
    """The sum of the negative labels, as a positive number."""

    @classmethod
    def of(cls, labels: Array) -> Self:
        """Summarise the labels, leaving out the missing ones."""
        labels = labels[~np.isnan(labels)].astype(np.float64)
        squares = labels * labels
        return cls(
            rows=len(labels),
            least=labels.min(initial=np.inf),
            greatest=labels.max(initial=-np.inf),
            total=labels.sum(),
            squares=squares.sum(),
            cubes=(squares * labels).sum(),
            negative_total=-labels[labels < 0].sum(),
        )

    @classmethod
    def of_parts(cls, parts: Sequence[Self]) -> Self:
        """Combine the summaries of a log's parts into that of the whole log."""
        sums = cls._make(sum(field) for field in zip(*parts, strict=True))
        return sums._replace(
            least=min(part.least for part in parts), greatest=max(part.greatest for part in parts)
        )

    @property
    def mean(self) -> float:
        """The mean label."""
        return self.total / self.rows

    @property
    def has_rare_positives(self) -> bool:
        """Whether the positives of a 0/1 target are rare."""
        return self.mean < RARE

    @property
    def is_skewed(self) -> bool:
        """Whether the labels are amounts with a long upper tail.

        On those, squared error would chase the largest few.
        """
        variance = self.squares / self.rows - self.mean**2
        are_not_amounts = self.negative_total > REFUNDS * self.total
        vary_little = variance < 0.8 * self.mean**2
        if are_not_amounts or vary_little:
            return False
        third_moment = self.cubes / self.rows - 3 * self.mean * variance - self.mean**3
        return bool(third_moment > SKEWED * variance**1.5)
