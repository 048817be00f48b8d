"""Features as a neural net wants them: near a standard normal, and without blanks.

The inputs are the dense features as normal scores, then the sparse encodings, scaled, and last a
0/1 input for each pattern of blanks.
"""

from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, Arrays, kernel
from playhead.features.table import Features

KNOTS = 17
QUANTILE_ROWS = 20_000
"""The most rows from which quantiles and patterns of blanks are taken."""
SCALING_ROWS = 5000
"""The most rows from which the encodings' scales are taken."""
RAREST_BLANKS = 0.005
"""A feature that is blank, or filled, in no more than this share of rows gets no input for that."""
SMALLEST_DIVISOR = 0.2
"""Encodings are divided by two standard deviations, or by this, so that rare ones stay small."""
ROWS_PER_TILE = 256
"""Features are read by column and written by row. Tiles of this size keep both in the cache."""


class NormalScores(NamedTuple):
    """For each dense feature, a piecewise linear map to normal scores, as features × `KNOTS`."""

    knots: Array
    """Quantiles of the feature, in ascending order."""
    scores: Array
    """The score at each knot."""


def fit_inputs(features: Features) -> Arrays:
    """Return what `net_inputs` needs to know of the training rows."""
    sample = features.dense[:, :: len(features) // QUANTILE_ROWS + 1]
    normal = _fit_normal_scores(sample)
    return {
        "knots": normal.knots,
        "scores": normal.scores,
        "gaps": _features_with_blanks(sample),
        "scaling": _fit_scaling(features),
    }


def net_inputs(fitted: Arrays, features: Features) -> Array:
    """Return rows × inputs."""
    array = features.array()
    dense_count = len(features.columns)
    feature_count = array.shape[1]
    inputs = np.empty((len(array), feature_count + len(fitted["gaps"])), np.float32)
    _write_normal_scores(array, NormalScores(fitted["knots"], fitted["scores"]), inputs)
    centres, multipliers = fitted["scaling"]
    encodings = (array[:, dense_count:] - centres) * multipliers
    inputs[:, dense_count:feature_count] = np.nan_to_num(encodings)
    inputs[:, feature_count:] = np.isnan(features.dense[fitted["gaps"]]).T
    return inputs


def _fit_normal_scores(sample: Array) -> NormalScores:
    """Put the knots at the quantiles where a normal would be −3 to 3, in even steps."""
    from scipy.special import ndtr

    levels = np.linspace(-3, 3, KNOTS)
    knots = np.zeros((len(sample), KNOTS), np.float32)
    scores = np.zeros_like(knots)
    for j, values in enumerate(sample):
        known = values[~np.isnan(values)]
        if not len(known):
            continue
        knots[j] = np.quantile(known, ndtr(levels), method="nearest")
        # Tied knots share their mean level. That shifts and stretches the scores, so centre them
        # again, and shrink them if their standard deviation is above 1.
        scores[j] = [levels[knots[j] == knot].mean() for knot in knots[j]]
        scored = np.interp(known, knots[j], scores[j])
        scores[j] = (scores[j] - scored.mean()) / max(scored.std(), 1)
    return NormalScores(knots, scores)


def _features_with_blanks(sample: Array) -> Array:
    """Return one dense feature for each pattern of blanks. Many features share theirs."""
    by_pattern = {
        is_blank.tobytes(): feature
        for feature, is_blank in enumerate(np.isnan(sample))
        if RAREST_BLANKS < is_blank.mean() < 1 - RAREST_BLANKS
    }
    return np.array(list(by_pattern.values()), np.int32)


def _fit_scaling(features: Features) -> Array:
    """Return what to subtract from each column of the encodings, and what to multiply it by."""
    rows = np.arange(0, len(features), len(features) // SCALING_ROWS + 1)
    encodings = np.nan_to_num(features.take(rows).array()[:, len(features.dense) :])
    divisors = np.maximum(2 * encodings.std(axis=0), SMALLEST_DIVISOR)
    return np.array([encodings.mean(axis=0), 1 / divisors])


@kernel
def _write_normal_scores(array: Array, normal: NormalScores, out: Array) -> None:
    """Interpolate each dense feature between its knots. A blank gets 0, the mean score."""
    knots = normal.knots
    scores = normal.scores
    for start in range(0, len(array), ROWS_PER_TILE):
        for j in range(len(knots)):
            for i in range(start, min(start + ROWS_PER_TILE, len(array))):
                value = min(max(array[i, j], knots[j, 0]), knots[j, -1])

                # The value lies between knots k and k + 1. Counting finds k without a branch.
                k = 0
                for inner in range(1, KNOTS - 1):
                    k += knots[j, inner] <= value

                # score = sₖ + (value − tₖ) / (tₖ₊₁ − tₖ) · (sₖ₊₁ − sₖ), for knots t and scores s.
                width = max(knots[j, k + 1] - knots[j, k], np.float32(1e-30))  # knots may be tied
                share = (value - knots[j, k]) / width
                if np.isnan(array[i, j]):
                    out[i, j] = 0
                else:
                    out[i, j] = scores[j, k] + share * (scores[j, k + 1] - scores[j, k])
