"""The simplest model."""

from typing import override

import numpy as np

from playhead.base.arrays import Array, Arrays
from playhead.features.table import Features
from playhead.models.model import MODELS, Examples, Model


@MODELS.register
class Constant(Model):
    """The mean label. With an `offset`, it is that estimate, scaled to the labels' total."""

    kind: str = "constant"

    @override
    def fit(self, examples: Examples) -> Arrays:
        return {"mean": np.array(np.average(examples.labels, weights=examples.weights))}

    @override
    def predict(self, loaded: Arrays, features: Features) -> Array:
        return np.full(len(features), float(loaded["mean"]))

    @override
    def explain(self, loaded: Arrays, features: Features) -> Array:
        contributions = np.zeros((len(features), len(features.all) + len(features.ids) + 1))
        contributions[:, -1] = loaded["mean"]
        return contributions
