"""One prediction from those of several models, which are given as models × rows."""

from typing import Literal

import numpy as np

from playhead.base.arrays import Array, Arrays

Blend = Literal["mean", "rank", "weights"]
FOLDS = 5
FEWEST_ROWS = 20
"""With fewer rows to fit on, every blend is the plain mean."""
MOST_QUANTILES = 10_000


def fit_blend(kind: Blend, predictions: Array, labels: Array) -> Arrays:
    """Fit a blend to the models' validation predictions, and return what `apply_blend` needs."""
    model_count = len(predictions)
    if kind == "mean" or model_count == 1 or len(labels) < FEWEST_ROWS:
        return {"weights": np.full(model_count, 1 / model_count)}
    if kind == "rank":
        levels = np.linspace(0, 1, min(len(labels), MOST_QUANTILES))
        return {
            "ranks": np.quantile(predictions, levels, axis=1).T,
            "scale": np.quantile(predictions.mean(axis=0), levels),
        }
    return {"weights": _least_squares_weights(predictions, labels)}


def _least_squares_weights(predictions: Array, labels: Array) -> Array:
    """Return the weights w ≥ 0, summing to 1, whose blend has the least squared error.

    That error is wᵀGw, where G is the Gram matrix of the models' errors. With G = LLᵀ, the best w
    is proportional to the non-negative least-squares solution of Lᵀw = L⁻¹1.
    """
    from scipy.optimize import nnls

    model_count = len(predictions)
    errors = predictions - labels
    gram = np.einsum("in,jn->ij", errors, errors)
    # A ridge of one row's squared error keeps the weights of near twins even.
    ridge = np.trace(gram) / model_count / len(labels) + 1e-12
    gram += np.eye(model_count) * ridge
    lower = np.linalg.cholesky(gram / np.trace(gram))
    weights, _ = nnls(lower.T, np.linalg.solve(lower, np.ones(model_count)))
    return weights / weights.sum()


def apply_blend(fitted: Arrays, predictions: Array) -> Array:
    """Return one prediction for each row.

    The rank blend ranks each prediction among its model's validation predictions, and puts the
    mean rank back on their scale.
    """
    if "weights" in fitted:
        return (fitted["weights"][:, None] * predictions).sum(axis=0)
    levels = np.linspace(0, 1, len(fitted["scale"]))
    ranks = [
        np.interp(of_model, quantiles, levels)
        for of_model, quantiles in zip(predictions, fitted["ranks"], strict=True)
    ]
    return np.interp(np.array(ranks).mean(axis=0), levels, fitted["scale"])


def cross_fit(kind: Blend, predictions: Array, labels: Array, ticks: Array, users: Array) -> Array:
    """Blend the validation rows out of fold.

    Each fold's blend is fitted on other rows, none of which could see the fold's labels. `ticks`
    are all equal where validation rows do not see each other.
    """
    blended = np.empty(len(labels))
    order = np.lexsort((users, ticks))
    for fold in np.array_split(order, min(FOLDS, len(labels))):
        is_usable = ticks <= ticks[fold].min()
        is_usable[fold] = False
        fitted = fit_blend(kind, predictions[:, is_usable], labels[is_usable])
        blended[fold] = apply_blend(fitted, predictions[:, fold])
    return blended
