"""Starting a model from an estimate, whatever the model's library.

Under the Poisson loss, an offset of log(e) is the same as the label y / e with the weight e.
"""

from dataclasses import replace

import numpy as np

from playhead.base.arrays import Array, Arrays
from playhead.base.errors import InputError, nearest
from playhead.features.table import Features
from playhead.models.model import Examples, Model

BLANK_OFFSET = "blank offset"
"""The name, among a model's arrays, of the estimate that stands for a blank."""
LEAST_SHARE = 1e-4
"""No estimate counts as less than this share of that one."""


def offset_line(model: Model, features: Features) -> int:
    """Return the place of a model's `offset` among the dense features."""
    names = [column.name for column in features.columns]
    if model.offset not in names:
        advice = nearest(str(model.offset), names)
        raise InputError(f"offset: the model has no feature {model.offset!r}. {advice}")
    return names.index(model.offset)


def fit_offset(model: Model, examples: Examples) -> Arrays:
    """Return what `estimates` needs: the mean label where the offset is blank, or else of all."""
    if examples.is_classification:
        raise InputError("offset: needs amounts to predict, and not two classes.")
    is_blank = np.isnan(examples.features.dense[offset_line(model, examples.features)])
    sizes = np.abs(examples.labels)
    level = sizes[is_blank].mean() if sizes[is_blank].any() else sizes.mean()
    return {BLANK_OFFSET: np.array(level)}


def estimates(model: Model, fitted: Arrays, features: Features) -> Array:
    """Return what to multiply a model's predictions by."""
    values = features.dense[offset_line(model, features)].astype(np.float64)
    blank = float(fitted[BLANK_OFFSET])
    return np.maximum(np.nan_to_num(values, nan=blank), LEAST_SHARE * blank)


def relative(model: Model, fitted: Arrays, examples: Examples) -> Examples:
    """Return the examples as a model with an `offset` learns them."""
    scale = estimates(model, fitted, examples.features)
    weights = scale if examples.weights is None else scale * examples.weights
    labels = examples.labels / scale
    return replace(examples, labels=labels, weights=weights / weights.mean(), is_skewed=True)


def on_the_labels_scale(model: Model, fitted: Arrays, features: Features, parts: Array) -> Array:
    """Turn contributions to the ratio into those to the prediction. The offset gets the rest."""
    parts = parts * estimates(model, fitted, features)[:, None]
    parts[:, offset_line(model, features)] += parts[:, -1]
    parts[:, -1] = 0
    return parts
