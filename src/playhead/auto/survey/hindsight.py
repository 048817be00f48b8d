"""Tests of whether a column was worked out with hindsight, from labels that came after its row.

A key's mean label is its true rate plus sampling noise. A real attribute can at best match the rate, so keys that are
alike in it still differ by their noise. A total over the whole period matches the noise too, and such keys differ
less. That shows however well a real attribute predicts, and needs no model: line the keys up by the column, and
compare each key's mean with what its two neighbours suggest (Gasser's difference estimator of residual variance).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, rows_where
from playhead.base.sorting import sort_rows

SAMPLED_ROWS = 200_000
FEWEST_KEYS = 12
NOISE_LEFT = 0.7
"""A column must leave less than this share of the sampling noise ..."""
FALSE_ALARM = 1e-6
"""... with at most this chance of doing so by accident. A log may need thousands of these tests."""
GIVEAWAY = 0.9
"""Where there is no noise to go by, no real attribute explains this share of the labels' variance."""


class Means(NamedTuple):
    """For the keys that have at least two values."""

    keys: Array
    counts: Array
    means: Array
    noise: Array
    """The variance of each mean, if its values were drawn independently."""


@dataclass
class Totals:
    """What a total by one key would have to match."""

    key: Array
    """Each row's code, or -1 for a row that does not count."""
    measures: Sequence[Array]
    """The labels, then any outcomes."""
    other_keys: Sequence[Array]
    """What else moves a label. Where every key meets the same items or dates, their effects are not noise."""
    times: Array | None = None

    @cached_property
    def rows(self) -> Array:
        """All the rows of some keys."""
        stride = len(self.key) // SAMPLED_ROWS + 1
        stride = min(stride, self.key.max() // (10 * FEWEST_KEYS) + 1) if self.key.max() >= 0 else 1
        return rows_where((self.key >= 0) & (self.key % stride == 0))

    @cached_property
    def _codes(self) -> tuple[Array, Array]:
        """For each sampled key one of its rows, and for each sampled row its key's place among them."""
        _, first, codes = np.unique(self.key[self.rows], return_index=True, return_inverse=True)
        return self.rows[first], codes

    @cached_property
    def _means(self) -> list[Means]:
        return [self._means_of(measure[self.rows].astype(float)) for measure in self.measures]

    def _means_of(self, values: Array) -> Means:
        known = ~np.isnan(values)
        codes = self._codes[1][known]
        values = values[known]
        counts = np.bincount(codes)
        squares = _squares_within(codes, values)
        residuals = values
        for other in self.other_keys:
            residuals = _less_others_mean(other[self.rows][known], residuals)
            squares = min(squares, _squares_within(codes, residuals), key=np.sum)
        keys = np.random.default_rng(0).permutation(
            np.flatnonzero(counts > 1)
        )  # so that ties come in no order
        own = counts[keys]
        return Means(
            keys, own, np.bincount(codes, values)[keys] / own, squares[keys] / (own - 1) / own
        )

    def match(self, values: Array) -> bool:
        """Whether a column, with one value for each key, is a mean or a sum of a measure. `values` are by row."""
        by_key = values[self._codes[0]]
        by_key = np.where(
            np.isnan(by_key), 0, by_key
        )  # where a total has no rows to go by, it is often blank
        return any(_beats_noise(by_key[means.keys], means) for means in self._means)

    def count_rows(self, values: Array) -> bool:
        """Whether a column follows each key's number of rows more closely than a rate could, under Poisson's law."""
        counts = np.bincount(self._codes[1])
        by_key = np.nan_to_num(values[self._codes[0]])
        if (
            len(counts) < FEWEST_KEYS
            or counts.std() < 0.5
            or not 0.8 < by_key.sum() / counts.sum() < 2.5
        ):
            return False
        squares = np.square(counts - by_key * counts.sum() / by_key.sum()).sum()
        return bool(squares < min(counts.sum() / 2, counts.var() * len(counts) / 3))

    def match_one_end(self, values: Array) -> bool:
        """Whether a column settles the label of each key's last row, or its first, and not that of the other end."""
        known = rows_where(~np.isnan(self.measures[0][self.rows]))
        rows = self.rows[known]
        codes = self._codes[1][known]
        order = sort_rows(codes, rows if self.times is None else self.times[rows])
        counts = np.bincount(codes)
        ends = np.cumsum(counts)[counts > 1]
        if len(ends) < 4 * FEWEST_KEYS:
            return False
        firsts = rows[order[ends - counts[counts > 1]]]
        lasts = rows[order[ends - 1]]
        bins = in_bins(values[lasts])
        shares = [explained(bins, self.measures[0][own]) for own in (firsts, lasts)]
        return max(shares) > GIVEAWAY and min(shares) < GIVEAWAY / 2

    def give_away(self, values: Array) -> bool:
        """For keys with one row each, or with one label throughout: whether a column all but settles it."""
        rows, codes = self._codes
        labels = self.measures[0][self.rows]
        known = ~np.isnan(labels)
        if known.sum() < 2 * FEWEST_KEYS:
            return False
        within = _squares_within(codes[known], labels[known]).sum()
        if within > 0.1 * np.var(labels[known]) * known.sum():
            return False
        return settles_labels(in_bins(values[rows]), self.measures[0][rows])


def _squares_within(codes: Array, values: Array) -> Array:
    means = np.bincount(codes, values) / np.maximum(np.bincount(codes), 1)
    return np.bincount(codes, np.square(values - means[codes]))


def _less_others_mean(codes: Array, values: Array) -> Array:
    """Less the mean of the other rows with the same code, drawn toward the mean of all."""
    centred = values - values.mean() if len(values) else values
    return centred - (np.bincount(codes, centred)[codes] - centred) / (
        np.bincount(codes)[codes] + 4
    )


def _beats_noise(column: Array, means: Means) -> bool:
    from scipy.special import chdtr

    if len(column) < FEWEST_KEYS or not means.noise.sum() > 0 or not np.ptp(column):
        return False
    counts = means.counts.astype(float)
    # Some logs have less noise than independent draws would, as when users leave after a bad event.
    usual = min(1.0, _noise_left(np.argsort(counts, kind="stable"), counts, means)[0])
    as_mean = np.argsort(column, kind="stable"), column
    as_sum = np.argsort(column / counts, kind="stable"), column / counts
    among_equal_counts = np.lexsort((column, counts)), column
    for order, position in (as_mean, as_sum, among_equal_counts):
        share, freedom = _noise_left(order, position, means)
        if share < NOISE_LEFT * usual and chdtr(freedom, freedom * share / usual) < FALSE_ALARM:
            return True
    return False


def _noise_left(order: Array, position: Array, means: Means) -> tuple[float, float]:
    """The means' distance from the line between their neighbours, as a share of their noise; and its freedom."""
    before = order[:-2]
    own = order[1:-1]
    after = order[2:]
    width = position[after] - position[before]
    toward_after = np.divide(
        position[own] - position[before], width, out=np.full(len(own), 0.5), where=width > 0
    )
    toward_after = toward_after.clip(0, 1)

    def spread(variances: Array) -> Array:
        return (
            variances[own]
            + (1 - toward_after) ** 2 * variances[before]
            + toward_after**2 * variances[after]
        )

    gaps = (
        means.means[own]
        - (1 - toward_after) * means.means[before]
        - toward_after * means.means[after]
    )
    weights = 1 / spread(1 / means.counts)
    expected = weights * spread(means.noise)
    freedom = (
        expected.sum() ** 2 / np.square(expected).sum() / 2
    )  # halved, since neighbouring gaps share their keys
    return float((weights * gaps**2).sum() / expected.sum()), float(freedom)


def in_bins(values: Array) -> Array:
    """Codes for at most 64 ranges of equally many values. Blanks have one of their own."""
    if not len(values):
        return np.zeros(0, int)
    values = np.nan_to_num(values, nan=-np.inf)
    count = min(64, len(values) // 10 + 2)
    edges = np.sort(values)[np.arange(1, count) * len(values) // count]
    return np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")


def explained(codes: Array, labels: Array) -> float:
    """The share of the labels' variance that the other rows with the same code explain."""
    known = ~np.isnan(labels)
    if known.sum() < 2 or not np.ptp(labels[known]):
        return 0.0
    codes = codes[known]
    centred = labels[known] - labels[known].mean(dtype=float)
    others = (np.bincount(codes, centred)[codes] - centred) / np.maximum(
        np.bincount(codes)[codes] - 1, 1
    )
    return float(1 - np.square(centred - others).sum() / np.square(centred).sum())


def settles_labels(codes: Array, labels: Array) -> bool:
    """Whether the codes explain nearly all of the labels, or mark a good part of the rarer class with certainty."""
    if explained(codes, labels) > GIVEAWAY:
        return True
    known = ~np.isnan(labels)
    if not np.isin(labels[known], (0, 1)).all() or not known.any():
        return False
    is_rarer = labels[known] == (labels[known].mean() < 0.5)
    counts = np.bincount(codes[known])
    is_pure = (np.bincount(codes[known], is_rarer) == counts) & (counts >= 20)
    return bool(counts[is_pure].sum() > 0.2 * is_rarer.sum())
