"""The one training step: queries with their features in, fitted models out.

Validation, the refit, backtests, the search and the cluster all go through `fit_models`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.base.errors import InputError
from playhead.base.work import Stopwatch
from playhead.features.table import Features
from playhead.history.queries import Queries
from playhead.models import Examples, Model
from playhead.models.calibration import with_correction
from playhead.models.model import ModelError
from playhead.models.offset import fit_offset, relative
from playhead.pipelines.config import Config
from playhead.pipelines.ensemble import Ensemble


@dataclass(frozen=True)
class TrainingSet:
    """What a config's models learn from."""

    config: Config
    queries: Queries
    features: Features
    chosen: list[Array]
    """For each model, marks on the rows of the queries' table that it trains on."""
    is_skewed: bool
    """Whether the labels have a long upper tail. The refit keeps what validation found, so that
    it has the loss that was validated."""

    def __len__(self) -> int:
        return len(self.queries)

    def fit(self, index: int, validated: Arrays | None) -> Arrays:
        """Fit one model. In the refit, `validated` is what that model learnt in validation."""
        model = self.config.models[index]
        places = rows_where(self.chosen[index][self.queries.rows])
        queries = self.queries.take(places)
        has_all_rows = len(queries) == len(self.queries)
        weights = queries.weights
        examples = Examples(
            features=self.features.take(
                rows=None if has_all_rows else places, generators=self.config.generators(model)
            ),
            labels=queries.labels,
            weights=None if weights is None else weights / weights.mean(),
            is_classification=queries.table.is_classification,
            seed=self.config.seed + index,
            stopping=partial(self.config.task().stopping, queries),
            validated=validated,
            is_skewed=self.is_skewed,
        )
        require_features(model, examples)
        of_offset = {}
        if model.offset:
            of_offset = fit_offset(model, examples)
            examples = relative(model, of_offset, examples)
        mean = float(np.average(examples.labels, weights=examples.weights))
        return with_correction(model, model.fit(examples), examples, mean) | of_offset


@dataclass(frozen=True)
class QuerySet:
    """Queries to predict, with their features."""

    queries: Queries
    features: Features

    @property
    def file_rows(self) -> Array:
        """Each query's number in its file."""
        return self.queries.rows

    def predict(self, ensemble: Ensemble) -> tuple[Array, Features]:
        """Return each model's predictions, and the features that post-processing then needs."""
        return ensemble.members(self.features), self.features


def fit_models(
    training: TrainingSet,
    stage: Stopwatch,
    validated: Ensemble | None = None,
    known: Mapping[int, Arrays] = {},
) -> Ensemble:
    """Fit each of the config's models.

    Args:
        training: The queries and their features.
        stage: It times each model, under its `stage_name`.
        validated: In the refit, the models of the validation.
        known: By their places in the config, models that are fitted already.
    """
    fitted = []
    for index, name in enumerate(training.config.model_names):
        if index in known:
            fitted.append(known[index])
            continue
        earlier = validated.fitted[index] if validated else None
        with stage(stage_name(name, is_refit=validated is not None)):
            try:
                fitted.append(training.fit(index, earlier))
            except ModelError as error:
                raise InputError(f"models[{index}] {error}") from None
            except InputError as error:  # it begins with the name of a setting
                raise InputError(f"models[{index}].{error}") from None
    return Ensemble(training.config, fitted)


def stage_name(model_name: str, is_refit: bool = False) -> str:
    """Return what the fitting of a model is called among a run's stages."""
    return f"refitting {model_name}" if is_refit else f"fitting {model_name}"


def require_features(model: Model, examples: Examples) -> None:
    """Raise ModelError if a model has nothing to learn from."""
    if not (model.has_factors or examples.features.all):
        raise ModelError("has no features. Declare some, or widen `use`.")
