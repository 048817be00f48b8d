"""Starting a model from an estimate, whatever the model's library.

Under the Poisson loss, an offset of log(e) is the same as the label y / e with the weight e.
"""

from dataclasses import replace

import numpy as np

from playhead.base.arrays import Array
from playhead.base.errors import InputError, nearest
from playhead.features.table import Features
from playhead.models.model import Examples, Model

LEAST_ESTIMATE = 1e-6


def offset_line(model: Model, features: Features) -> int:
    """Return the place of a model's `offset` among the dense features."""
    names = [column.name for column in features.columns]
    if model.offset not in names:
        advice = nearest(str(model.offset), names)
        raise InputError(f"offset: the model has no feature {model.offset!r}. {advice}")
    return names.index(model.offset)


def estimates(model: Model, features: Features) -> Array:
    """Return what to multiply a model's predictions by. A blank counts as next to nothing."""
    values = features.dense[offset_line(model, features)].astype(np.float64)
    return np.fmax(values, LEAST_ESTIMATE)


def relative(model: Model, examples: Examples) -> Examples:
    """Return the examples as a model with an `offset` learns them."""
    if examples.is_classification:
        raise InputError("offset: needs amounts to predict, and not two classes.")
    scale = estimates(model, examples.features)
    weights = scale if examples.weights is None else scale * examples.weights
    labels = examples.labels / scale
    return replace(examples, labels=labels, weights=weights / weights.mean(), is_skewed=True)


def on_the_labels_scale(model: Model, features: Features, contributions: Array) -> Array:
    """Turn contributions to the ratio into those to the prediction. The offset gets the rest."""
    scale = estimates(model, features)
    contributions = contributions * scale[:, None]
    contributions[:, offset_line(model, features)] += contributions[:, -1]
    contributions[:, -1] = 0
    return contributions
