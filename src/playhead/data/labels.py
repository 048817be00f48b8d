"""What kind of target a log has: whether its positives are rare, or its amounts skewed."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from playhead.base.arrays import Array

RARE = 0.02
"""Below this share of positives, AUC says little about the top of the ranking."""
SKEWED = 2.5
"""In skewness. An exponential distribution has 2, and a log-normal with σ = 1 has 6."""
REFUNDS = 0.05
"""Negative amounts up to this share of the positive ones still leave a target of amounts."""


class LabelSummary(NamedTuple):
    """Sums over the labels, so that those of a log's parts add up."""

    rows: int
    least: float
    greatest: float
    total: float
    squares: float
    cubes: float
    negative_total: float

    @classmethod
    def of(cls, labels: Array) -> Self:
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
        sums = cls._make(map(sum, zip(*parts, strict=True)))
        return sums._replace(
            least=min(part.least for part in parts), greatest=max(part.greatest for part in parts)
        )

    @property
    def mean(self) -> float:
        return self.total / self.rows

    @property
    def has_rare_positives(self) -> bool:
        """For a 0/1 target."""
        return self.mean < RARE

    @property
    def is_skewed(self) -> bool:
        """Whether these are amounts with a long upper tail, on which squared error would chase the largest few."""
        variance = self.squares / self.rows - self.mean**2
        if self.negative_total > REFUNDS * self.total or variance < 0.8 * self.mean**2:
            return False
        third_moment = self.cubes / self.rows - 3 * self.mean * variance - self.mean**3
        return bool(third_moment > SKEWED * variance**1.5)
