"""A config's fitted models, taken together."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from playhead.base.arrays import Array, Arrays
from playhead.base.errors import InputError
from playhead.features.table import Features
from playhead.models.blends import apply_blend
from playhead.models.calibration import corrected, with_odds_times
from playhead.models.offset import estimates
from playhead.models.post import Steps
from playhead.pipelines.config import Config


@dataclass(frozen=True)
class Ensemble:
    """Predicts with each model, and applies the post-processing steps."""

    config: Config
    fitted: list[Arrays]
    """What each model has learnt."""

    @cached_property
    def loaded(self) -> list[Any]:
        """Each model in the form in which it predicts."""
        pairs = zip(self.config.models, self.fitted, strict=True)
        return [model.load(fitted) for model, fitted in pairs]

    @cached_property
    def _generators_used(self) -> list[set[str]]:
        return [set(self.config.generators(model)) for model in self.config.models]

    def own(self, index: int, features: Features) -> Features:
        """Return the features that one model uses."""
        return features.take(generators=self._generators_used[index])

    def member(self, index: int, features: Features) -> Array:
        """Return one model's predictions."""
        model = self.config.models[index]
        own = self.own(index, features)
        raw = model.predict(self.loaded[index], own)
        predictions = corrected(self.fitted[index], raw.astype(np.float64))
        if model.offset:
            predictions = predictions * estimates(model, self.fitted[index], own)
        if model.negatives < 1:  # the odds were 1 / negatives times too high
            predictions = with_odds_times(predictions, model.negatives)
        if not np.isfinite(predictions).all():
            raise InputError(
                f"models[{index}]: some predictions are not finite. "
                "Check its settings, and the features' scale."
            )
        return _post_process(predictions, model.post, f"models[{index}].", features)

    def members(self, features: Features) -> Array:
        """Return a line of predictions for each model."""
        if not len(features):
            return np.zeros((len(self.fitted), 0))
        return np.array([self.member(index, features) for index in range(len(self.fitted))])

    def blended(self, blend: Arrays, members: Array, features: Features) -> Array:
        """Return the final predictions, from the models' and a fitted blend."""
        return self.finish(apply_blend(blend, members), features)

    def finish(self, blended: Array, features: Features) -> Array:
        """Apply the config's own post-processing steps."""
        return _post_process(blended, self.config.post, "", features)


def _post_process(predictions: Array, steps: Steps, owner: str, features: Features) -> Array:
    for i, step in enumerate(steps):
        own = features.take(generators=[f"{owner}post[{i}]"])
        predictions = step.apply(predictions, own.dense)
    return predictions
