"""A config's models taken together: choosing their rows, fitting them, and predicting with them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.base.errors import InputError
from playhead.base.work import Stopwatch
from playhead.features.table import Features
from playhead.models import Examples, Model
from playhead.models.blends import apply_blend
from playhead.models.calibration import corrected, with_correction, with_odds_times
from playhead.models.model import ModelError
from playhead.models.post import Steps
from playhead.pipelines.config import Config
from playhead.pipelines.history import History
from playhead.tasks.training_rows import stopping_rows

Learn = Callable[[int, Arrays | None], Arrays]
"""Fits model i. In the refit it is given what the validated model learnt."""


@dataclass(frozen=True)
class TrainingSet:
    """What a config's models learn from: the `features` of the history's `rows`."""

    history: History
    features: Features
    rows: Array
    chosen: list[Array]
    """For each model, which rows of the history it trains on. All are among `rows`."""
    is_skewed: bool
    """Judged on the rows that validation leaves, so that the refit has the loss that was validated."""

    def fit(self, i: int, validated: Arrays | None = None) -> Arrays:
        config = self.history.config
        log = self.history.log
        model = config.models[i]
        places = rows_where(self.chosen[i][self.rows])
        own = self.rows[places]
        examples = Examples(
            self.features.take(
                places if len(own) < len(self.rows) else None, config.generators(model)
            ),
            log.target[own],
            None if log.weights is None else log.weights[own] / log.weights[own].mean(),
            log.is_classification,
            config.seed + i,
            partial(stopping_rows, self.history, own),
            validated,
            self.is_skewed,
        )
        require_features(model, examples)
        mean = float(np.average(examples.labels, weights=examples.weights))
        return with_correction(model, model.fit(examples), examples, mean)


def require_features(model: Model, examples: Examples) -> None:
    if not (model.has_factors or examples.features.all):
        raise ModelError("has no features. Declare some, or widen `use`.")


@dataclass(frozen=True)
class Ensemble:
    config: Config
    fitted: list[Arrays]

    @classmethod
    def fit(
        cls, config: Config, learn: Learn, stage: Stopwatch, validated: "Ensemble | None" = None
    ) -> "Ensemble":
        fitted = []
        for i, name in enumerate(config.model_names):
            with stage(f"{'refitting' if validated else 'fitting'} {name}"):
                try:
                    fitted.append(learn(i, validated.fitted[i] if validated else None))
                except ModelError as error:
                    raise InputError(f"models[{i}] {error}") from None
                except InputError as error:  # it begins with the name of a setting
                    raise InputError(f"models[{i}].{error}") from None
        return cls(config, fitted)

    @cached_property
    def loaded(self) -> list[Any]:
        return [
            model.load(fitted)
            for model, fitted in zip(self.config.models, self.fitted, strict=True)
        ]

    @cached_property
    def _used(self) -> list[set[str]]:
        return [set(self.config.generators(model)) for model in self.config.models]

    def own(self, i: int, features: Features) -> Features:
        """The features that model i uses."""
        return features.take(generators=self._used[i])

    def member(self, i: int, features: Features) -> Array:
        model = self.config.models[i]
        line = model.predict(self.loaded[i], self.own(i, features)).astype(np.float64)
        line = corrected(self.fitted[i], line)
        if model.negatives < 1:  # the odds were 1 / negatives times too high
            line = with_odds_times(line, model.negatives)
        if not np.isfinite(line).all():
            raise InputError(
                f"models[{i}]: some predictions are not finite. Check its settings, and the features' scale."
            )
        return _adjust(line, model.post, f"models[{i}].", features)

    def members(self, features: Features) -> Array:
        """A line of predictions for each model."""
        return np.array(
            [self.member(i, features) if len(features) else [] for i in range(len(self.fitted))]
        )

    def blended(self, blend: Arrays, members: Array, features: Features) -> Array:
        return self.finish(apply_blend(blend, members), features)

    def finish(self, blended: Array, features: Features) -> Array:
        return _adjust(blended, self.config.post, "", features)


def _adjust(predictions: Array, steps: Steps, owner: str, features: Features) -> Array:
    for i, step in enumerate(steps):
        predictions = step.apply(predictions, features.take(generators=[f"{owner}post[{i}]"]).dense)
    return predictions
