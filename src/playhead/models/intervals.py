"""An 80% interval for each amount, by quantile trees that are calibrated on held-out rows."""

from dataclasses import replace

import numpy as np

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.features.table import Features
from playhead.models.lgbm import LightGBM
from playhead.models.model import Examples

LEVELS = {"low": 0.1, "high": 0.9}
FEWEST_ROWS = 100
"""With fewer, every row gets the same two quantiles."""
TREES = {"objective": "quantile", "num_leaves": 8, "learning_rate": 0.12}


def fit_intervals(examples: Examples) -> Arrays:
    """Return what `intervals` needs. The examples' `stopping` rows set the final width.

    Quantiles survive any rising transformation. Trees find them sooner after asinh, which is a
    logarithm that also takes refunds.
    """
    unit = float(np.median(np.abs(examples.labels))) / 10 or 1.0
    labels = np.arcsinh(examples.labels / unit)
    fitted = {"unit": np.array(unit), "least": np.array(examples.labels.min())}
    is_aside = examples.stopping()
    if len(labels) < FEWEST_ROWS or is_aside.all() or not is_aside.any():
        return fitted | {f"{end} shift": np.quantile(labels, [LEVELS[end]]) for end in LEVELS}

    rows = rows_where(~is_aside)
    training = replace(examples, features=examples.features.take(rows), labels=labels[rows])
    aside = examples.features.take(rows_where(is_aside))
    for end, level in LEVELS.items():
        model = _trees(level)
        fitted[end] = model.fit(training)["model"]
        errors = labels[is_aside] - model.predict(model.load({"model": fitted[end]}), aside)
        fitted[f"{end} shift"] = np.quantile(errors, [level])
    return fitted


def intervals(fitted: Arrays, features: Features) -> Array:
    """Return a line of the low ends, and one of the high ends."""
    ends = np.zeros((len(LEVELS), len(features)))
    for line, (end, level) in zip(ends, LEVELS.items(), strict=True):
        line += fitted[f"{end} shift"]
        if end in fitted and len(features):
            model = _trees(level)
            line += model.predict(model.load({"model": fitted[end]}), features)
    # The two models can cross. Rounding lets an end equal a whole amount.
    ends = np.sinh(np.sort(ends, axis=0)) * fitted["unit"]
    return np.maximum(ends, fitted["least"]).round(9)


def _trees(level: float) -> LightGBM:
    return LightGBM(trees=60, params=TREES | {"alpha": level})
