"""One prediction from those of several models, given as a line for each model."""

from typing import Literal

import numpy as np

from playhead.base.arrays import Array, Arrays

Blend = Literal["mean", "rank", "weights"]
PARTS = 5
FEWEST_ROWS = 20


def fit_blend(kind: Blend, predictions: Array, labels: Array) -> Arrays:
    count = len(predictions)
    if kind == "mean" or count == 1 or len(labels) < FEWEST_ROWS:
        return {"weights": np.full(count, 1 / count)}
    if kind == "rank":
        levels = np.linspace(0, 1, min(len(labels), 10_000))
        return {
            "ranks": np.quantile(predictions, levels, axis=1).T,
            "scale": np.quantile(predictions.mean(axis=0), levels),
        }
    from scipy.optimize import nnls

    # Least squares over weights that sum to one. The ridge keeps the weights of near twins even.
    errors = predictions - labels
    gram = np.einsum("in,jn->ij", errors, errors)
    gram += np.eye(count) * (np.trace(gram) / count / len(labels) + 1e-12)
    root = np.linalg.cholesky(gram / np.trace(gram))
    weights = nnls(root.T, np.linalg.solve(root, np.ones(count)))[0]
    return {"weights": weights / weights.sum()}


def apply_blend(fitted: Arrays, predictions: Array) -> Array:
    """A rank is taken among the validation predictions, and the mean rank is put back on their scale."""
    if "weights" in fitted:
        return (fitted["weights"][:, None] * predictions).sum(axis=0)
    levels = np.linspace(0, 1, len(fitted["scale"]))
    ranks = [
        np.interp(line, known, levels)
        for line, known in zip(predictions, fitted["ranks"], strict=True)
    ]
    return np.interp(np.array(ranks).mean(axis=0), levels, fitted["scale"])


def cross_fit(kind: Blend, predictions: Array, labels: Array, ticks: Array, users: Array) -> Array:
    """Blend each part of the validation rows by a fit on other rows, none of which could see the part's labels.

    `ticks` are all equal where validation rows do not see each other.
    """
    blended = np.empty(len(labels))
    for part in np.array_split(np.lexsort((users, ticks)), min(PARTS, len(labels))):
        blind = ticks <= ticks[part].min()
        blind[part] = False
        blended[part] = apply_blend(
            fit_blend(kind, predictions[:, blind], labels[blind]), predictions[:, part]
        )
    return blended
