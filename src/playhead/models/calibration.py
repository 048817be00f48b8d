"""One correction that brings a model's mean prediction to the mean label.

Few positives, or a few huge amounts, move a model so little that it stops before it has the level
right.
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
    """Return `fitted`, with a correcting factor if positives are rare or amounts are skewed.

    `mean` is the mean label of all training rows, of which `examples` may be a sample.
    """
    is_rare = examples.is_classification and mean < RARE
    if not ((is_rare or examples.is_skewed) and model.predicts_the_mean()):
        return fitted
    count = len(examples.labels)
    rows = np.arange(0, count, count // SAMPLED_ROWS + 1)
    predictions = model.predict(model.load(fitted), examples.features.take(rows))
    weights = None if examples.weights is None else examples.weights[rows]
    name = ODDS_FACTOR if is_rare else AMOUNT_FACTOR
    factor = np.array(1.0)
    # A factor on the odds moves the mean by a little less than itself, so it is found in rounds.
    with np.errstate(divide="ignore", invalid="ignore"):
        for _ in range(ROUNDS):
            predicted_mean = np.average(corrected({name: factor}, predictions), weights=weights)
            factor = factor * mean / predicted_mean
    if not 0 < factor < np.inf:
        return fitted
    return fitted | {name: np.array(factor)}


def corrected(fitted: Arrays, predictions: Array) -> Array:
    """Apply the factor that `with_correction` added to `fitted`, if it added one."""
    if ODDS_FACTOR in fitted:
        return with_odds_times(predictions, float(fitted[ODDS_FACTOR]))
    if AMOUNT_FACTOR in fitted:
        return np.maximum(predictions, 0) * fitted[AMOUNT_FACTOR]
    return predictions


def with_odds_times(chances: Array, factor: float) -> Array:
    """Return the probabilities whose odds, p / (1 − p), are `factor` times those of `chances`."""
    return chances * factor / (chances * factor + 1 - chances)
