"""Tests of whether a column was worked out with hindsight, from labels that came after its row.

A key's mean label is its true rate plus sampling noise. A real attribute can at best match the
rate, so keys that are alike in it still differ by their noise. A total over the whole period
matches the noise too, and such keys differ less. That shows however well a real attribute predicts,
and needs no model: line the keys up by the column, and compare each key's mean with what its two
neighbours suggest (Gasser's difference estimator of residual variance).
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
"""A column counts as a total only if it leaves less than this share of the sampling noise."""
FALSE_ALARM = 1e-6
"""The highest chance that it leaves so little by accident. A log may need thousands of tests."""
GIVEAWAY = 0.9
"""No real attribute explains this share of the labels' variance."""
PRIOR_ROWS = 5
"""The mean of a code's rows is drawn toward the mean of all, as if by so many more rows."""
MOST_BINS = 64


class _Sample(NamedTuple):
    """The keys whose rows are looked at, numbered from 0."""

    keys: Array
    """The key of each sampled row."""
    first_rows: Array
    """The first row of each sampled key."""


class _KeyMeans(NamedTuple):
    """The means of one measure, for the sampled keys that have at least two values of it."""

    keys: Array
    counts: Array
    means: Array
    noise: Array
    """The variance of each mean, if its values were drawn independently."""


class _NoiseLeft(NamedTuple):
    """How far the keys' means lie from the line between their neighbours."""

    share: float
    """The squared distances, as a share of what sampling noise alone would give."""
    degrees_of_freedom: float


@dataclass
class Totals:
    """The true totals of a log by one key, with which a column can be compared.

    Each test takes the column's `values`, one for each row of the log and equal within a key.
    """

    key: Array
    """Each row's code, or -1 for a row that does not count."""
    measures: Sequence[Array]
    """What may have been totalled: the labels, and then any outcomes."""
    other_keys: Sequence[Array]
    """What else moves a label. Where all keys meet the same items or dates, those add no noise."""
    times: Array | None = None

    @cached_property
    def rows(self) -> Array:
        """The rows that the tests look at, which are all the rows of some keys."""
        stride_for_few_rows = len(self.key) // SAMPLED_ROWS + 1
        stride_for_enough_keys = max(self.key.max(), 0) // (10 * FEWEST_KEYS) + 1
        stride = min(stride_for_few_rows, stride_for_enough_keys)
        return rows_where((self.key >= 0) & (self.key % stride == 0))

    @property
    def _labels(self) -> Array:
        return self.measures[0]

    @cached_property
    def _sample(self) -> _Sample:
        _, firsts, keys = np.unique(self.key[self.rows], return_index=True, return_inverse=True)
        return _Sample(keys=keys, first_rows=self.rows[firsts])

    @cached_property
    def _means(self) -> list[_KeyMeans]:
        return [self._means_of(measure[self.rows].astype(float)) for measure in self.measures]

    def _means_of(self, values: Array) -> _KeyMeans:
        is_filled = ~np.isnan(values)
        keys = self._sample.keys[is_filled]
        values = values[is_filled]
        counts = np.bincount(keys)
        sums = np.bincount(keys, values)

        # The noise is the least that remains as the other keys' effects are taken out one by one.
        squares = _squares_within(keys, values)
        residuals = values
        for other_key in self.other_keys:
            residuals = _subtract_others_mean(other_key[self.rows][is_filled], residuals)
            squares = min(squares, _squares_within(keys, residuals), key=np.sum)

        # The keys are shuffled, so that those that tie in a column line up in no particular order.
        repeated = np.random.default_rng(0).permutation(np.flatnonzero(counts > 1))
        counts = counts[repeated]
        return _KeyMeans(
            keys=repeated,
            counts=counts,
            means=sums[repeated] / counts,
            noise=squares[repeated] / (counts - 1) / counts,
        )

    def is_mean_or_sum(self, values: Array) -> bool:
        """Return whether a column is each key's mean or sum of one of the measures."""
        by_key = values[self._sample.first_rows]
        by_key = np.where(np.isnan(by_key), 0, by_key)  # a total of no rows is often blank
        return any(_beats_noise(by_key[means.keys], means) for means in self._means)

    def is_row_count(self, values: Array) -> bool:
        """Return whether a column follows each key's number of rows closer than a rate could."""
        counts = np.bincount(self._sample.keys)
        by_key = np.nan_to_num(values[self._sample.first_rows])
        if len(counts) < FEWEST_KEYS or counts.std() < 0.5:
            return False
        if not 0.8 < by_key.sum() / counts.sum() < 2.5:
            return False
        expected_counts = by_key * counts.sum() / by_key.sum()
        squares = np.square(counts - expected_counts).sum()
        squares_of_true_rates = counts.sum()  # by Poisson's law, a count's variance is its mean
        squares_of_one_rate = counts.var() * len(counts)
        return bool(squares < min(squares_of_true_rates / 2, squares_of_one_rate / 3))

    def is_first_or_last_label(self, values: Array) -> bool:
        """Return whether a column settles the label at one end of each key's rows, but not both."""
        is_labelled = ~np.isnan(self._labels[self.rows])
        rows = self.rows[is_labelled]
        keys = self._sample.keys[is_labelled]
        order = sort_rows(keys, rows if self.times is None else self.times[rows])
        counts = np.bincount(keys)
        is_repeated = counts > 1
        ends = np.cumsum(counts)[is_repeated]
        if len(ends) < 4 * FEWEST_KEYS:
            return False
        starts = ends - counts[is_repeated]
        first_rows = rows[order[starts]]
        last_rows = rows[order[ends - 1]]
        bins = in_bins(values[last_rows])
        shares = [explained(bins, self._labels[end]) for end in (first_rows, last_rows)]
        return max(shares) > GIVEAWAY and min(shares) < GIVEAWAY / 2

    def gives_away_label(self, values: Array) -> bool:
        """Return whether each key has one label throughout, and a column all but settles it.

        Such keys, and those with one row each, have no noise for the other tests to go by.
        """
        labels = self._labels[self.rows]
        is_labelled = ~np.isnan(labels)
        labels = labels[is_labelled]
        if len(labels) < 2 * FEWEST_KEYS:
            return False
        squares_within_keys = _squares_within(self._sample.keys[is_labelled], labels).sum()
        if squares_within_keys > 0.1 * np.var(labels) * is_labelled.sum():
            return False
        first_rows = self._sample.first_rows
        return settles_labels(in_bins(values[first_rows]), self._labels[first_rows])


def _squares_within(codes: Array, values: Array) -> Array:
    """Return, for each code, the sum of its values' squared distances from their mean."""
    means = np.bincount(codes, values) / np.maximum(np.bincount(codes), 1)
    return np.bincount(codes, np.square(values - means[codes]))


def _subtract_others_mean(codes: Array, values: Array) -> Array:
    """Return each value less the smoothed mean of the other rows with the same code."""
    if not len(values):
        return values
    centred = values - values.mean()
    others_sum = np.bincount(codes, centred)[codes] - centred
    others_count = np.bincount(codes)[codes] - 1
    return centred - others_sum / (others_count + PRIOR_ROWS)


def _beats_noise(column: Array, means: _KeyMeans) -> bool:
    """Return whether keys that are alike in a column differ less than their noise allows."""
    from scipy.special import chdtr  # the chi-squared distribution function

    has_noise = means.noise.sum() > 0
    if len(column) < FEWEST_KEYS or not has_noise or not np.ptp(column):
        return False
    counts = means.counts.astype(float)
    # Some logs have less noise than independent draws would, as when users leave after a bad event.
    by_count = _noise_left(np.argsort(counts, kind="stable"), counts, means)
    usual_share = min(1.0, by_count.share)

    per_row = column / counts
    as_mean = (np.argsort(column, kind="stable"), column)
    as_sum = (np.argsort(per_row, kind="stable"), per_row)
    among_equal_counts = (np.lexsort((column, counts)), column)
    for order, positions in (as_mean, as_sum, among_equal_counts):
        share, freedom = _noise_left(order, positions, means)
        leaves_little = share < NOISE_LEFT * usual_share
        if leaves_little and chdtr(freedom, freedom * share / usual_share) < FALSE_ALARM:
            return True
    return False


def _noise_left(order: Array, positions: Array, means: _KeyMeans) -> _NoiseLeft:
    """Line the keys up in `order`, at these `positions`, and compare each with its neighbours."""
    before = order[:-2]
    middle = order[1:-1]
    after = order[2:]

    # The weights of a straight line between the neighbours. If those tie, each counts half.
    width = positions[after] - positions[before]
    offset = positions[middle] - positions[before]
    after_weight = np.divide(offset, width, out=np.full(len(middle), 0.5), where=width > 0)
    after_weight = after_weight.clip(0, 1)
    before_weight = 1 - after_weight

    def variance_of_gaps(variances: Array) -> Array:
        return (
            variances[middle]
            + before_weight**2 * variances[before]
            + after_weight**2 * variances[after]
        )

    gaps = (
        means.means[middle]
        - before_weight * means.means[before]
        - after_weight * means.means[after]
    )
    gap_weights = 1 / variance_of_gaps(1 / means.counts)
    observed = gap_weights * gaps**2
    expected = gap_weights * variance_of_gaps(means.noise)
    if not expected.any():  # labels without noise give nothing to compare with
        return _NoiseLeft(np.inf, 0.0)
    # Satterthwaite's degrees of freedom, halved because neighbouring gaps share their keys.
    freedom = expected.sum() ** 2 / np.square(expected).sum() / 2
    return _NoiseLeft(float(observed.sum() / expected.sum()), float(freedom))


def in_bins(values: Array) -> Array:
    """Return a code for each value's quantile bin. Blanks sort below all other values."""
    if not len(values):
        return np.zeros(0, int)
    values = np.nan_to_num(values, nan=-np.inf)
    bin_count = min(MOST_BINS, len(values) // 10 + 2)
    edge_ranks = np.arange(1, bin_count) * len(values) // bin_count
    edges = np.sort(values)[edge_ranks]
    # With both searches, a value that is an edge, as any common one is, gets a code of its own.
    return np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")


def explained(codes: Array, labels: Array) -> float:
    """Return the share of the labels' variance that the other rows with the same code explain."""
    is_labelled = ~np.isnan(labels)
    labels = labels[is_labelled]
    if len(labels) < 2 or not np.ptp(labels):
        return 0.0
    codes = codes[is_labelled]
    centred = labels - labels.mean(dtype=float)
    others_sum = np.bincount(codes, centred)[codes] - centred
    others_count = np.bincount(codes)[codes] - 1
    others_mean = others_sum / np.maximum(others_count, 1)
    return float(1 - np.square(centred - others_mean).sum() / np.square(centred).sum())


def settles_labels(codes: Array, labels: Array) -> bool:
    """Return whether the codes give the labels away.

    They do if they explain nearly all of the labels' variance, or if they mark a good part of the
    rarer class with certainty.
    """
    if explained(codes, labels) > GIVEAWAY:
        return True
    is_labelled = ~np.isnan(labels)
    codes = codes[is_labelled]
    labels = labels[is_labelled]
    if not len(labels) or not np.isin(labels, (0, 1)).all():
        return False
    rarer_label = 1 if labels.mean() < 0.5 else 0
    is_rarer = labels == rarer_label
    counts = np.bincount(codes)
    has_only_rarer = (np.bincount(codes, is_rarer) == counts) & (counts >= 20)
    return bool(counts[has_only_rarer].sum() > 0.2 * is_rarer.sum())
