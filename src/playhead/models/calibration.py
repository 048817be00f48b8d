"""One correction that brings a model's mean prediction to the mean label.

Few positives, or a few huge amounts, move a model so little that it stops before it has the level right.
"""

import numpy as np

from playhead.base.arrays import Array, Arrays
from playhead.data.labels import RARE
from playhead.models.model import Examples, Model

SAMPLED_ROWS = 100_000
ROUNDS = 20
ODDS_FACTOR = "odds factor"
AMOUNT_FACTOR = "amount factor"


def with_correction(model: Model, fitted: Arrays, examples: Examples, mean: float) -> Arrays:
    """What a model has fitted, with a factor from its training rows if their positives are rare or amounts skewed.

    `mean` is the mean label of all those rows, of which `examples` may be a sample.
    """
    is_rare = examples.is_classification and mean < RARE
    if not ((is_rare or examples.is_skewed) and model.predicts_the_mean()):
        return fitted
    rows = np.arange(0, len(examples.labels), len(examples.labels) // SAMPLED_ROWS + 1)
    predictions = model.predict(model.load(fitted), examples.features.take(rows))
    weights = None if examples.weights is None else examples.weights[rows]
    name = ODDS_FACTOR if is_rare else AMOUNT_FACTOR
    factor = np.array(1.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        for _ in range(ROUNDS):  # a factor on the odds moves the mean by a little less than itself
            factor = (
                factor * mean / np.average(corrected({name: factor}, predictions), weights=weights)
            )
    return fitted | {name: np.array(factor)} if 0 < factor < np.inf else fitted


def corrected(fitted: Arrays, predictions: Array) -> Array:
    if ODDS_FACTOR in fitted:
        return with_odds_times(predictions, float(fitted[ODDS_FACTOR]))
    if AMOUNT_FACTOR in fitted:
        return np.maximum(predictions, 0) * fitted[AMOUNT_FACTOR]
    return predictions


def with_odds_times(chances: Array, factor: float) -> Array:
    return chances * factor / (chances * factor + 1 - chances)
