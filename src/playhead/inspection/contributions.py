"""What each feature adds to each model's predictions, and why one row got its prediction.

The models of a run use different features. So that their values can be compared and blended, all
are laid out along one list of *terms*:

1. every feature;
2. the user and the item, whose factors a model may hold itself;
3. a term for each model, which stands for all that the model adds if it cannot say which
   features that comes from.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.features.table import Features
from playhead.models import Model
from playhead.models.offset import on_the_labels_scale
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.forecasting import features_of_user
from playhead.pipelines.run import TrainedRun

BASELINE = -1
"""The column of `contributions` that has the baseline, after all the terms."""
ROUNDING_ERROR = 1e-6


def explain(run: TrainedRun, row: Any) -> pd.DataFrame:
    """Return the contributions that sum to one row's prediction, the features' largest first."""
    features = features_of_user(run, row) if run.config.forecast else run.features(row).features
    if len(features) != 1:
        raise InputError(f"explain takes one row, and was given {len(features)}.")
    terms = describe_terms(run, features)
    by_model = contributions(run.final, features, run.metrics["mean_label"])[:, 0]
    blended = blend_weights(run) @ by_model

    values = np.full(len(terms), np.nan)  # only the features have a value
    values[: len(features.all)] = features.array()[0]
    table = terms[["feature"]].assign(value=values, contribution=blended[:BASELINE])
    table = table[table["contribution"] != 0]
    table = table.sort_values("contribution", key=np.abs, ascending=False)

    _, predictions = run.estimate(features)
    remainders = {"(baseline)": blended[BASELINE], "(other steps)": predictions[0] - blended.sum()}
    last_lines = [
        {"feature": name, "contribution": contribution}
        for name, contribution in remainders.items()
        if abs(contribution) > ROUNDING_ERROR
    ]
    return pd.concat([table, pd.DataFrame(last_lines)], ignore_index=True)


def blend_weights(run: TrainedRun) -> Array:
    """Return each model's weight in the blend. They are equal where the blend has none."""
    model_count = len(run.config.models)
    return run.blend.get("weights", np.full(model_count, 1 / model_count))


def describe_terms(run: TrainedRun, features: Features) -> pd.DataFrame:
    """Return a line for each term, with its name (as `feature`), its `generator` and its `key`."""
    labels = {path: generator.label for path, generator in run.config.generators().items()}
    lines = []
    for feature in features.all:
        generator = labels.get(feature.generator, "(post)")
        key = ",".join(feature.key) or "(none)"
        lines.append((feature.name, generator, key))
    for name in features.ids:
        lines.append((f"factors({name})", "(model)", name))
    for name in run.config.model_names:
        label = f"(model {name}, not explained)"
        lines.append((label, label, label))
    return pd.DataFrame(lines, columns=["feature", "generator", "key"])


def used_terms(ensemble: Ensemble, features: Features, model_index: int | None) -> Array:
    """Return a mask of the terms that one model uses or, with None, that the blend does."""
    models = ensemble.config.models
    first_model_term = _first_model_term(features)
    used = np.zeros(first_model_term + len(models), bool)
    used[_feature_places(ensemble, features, model_index)] = True
    for index, model in enumerate(models):
        if model_index is not None and index != model_index:
            continue
        if model.has_factors:
            used[len(features.all) : first_model_term] = True
        cannot_explain = type(model).explain is Model.explain
        used[first_model_term + index] = cannot_explain
    return used


def contributions(ensemble: Ensemble, features: Features, mean_label: float) -> Array:
    """Return the parts of each prediction, shaped models × rows × (terms, then the baseline)."""
    models = ensemble.config.models
    first_model_term = _first_model_term(features)
    explanations = (_explanation(ensemble, index, features) for index in range(len(models)))
    # A model explains by features, ids and a baseline. The models' own terms go before the last.
    parts = _align(ensemble, features, explanations, (len(features), first_model_term + 1))
    parts = np.insert(parts, np.full(len(models), first_model_term), 0, axis=2)

    for index, model_parts in enumerate(parts):
        is_unexplained = np.isnan(model_parts[:, BASELINE]).all()
        if is_unexplained:
            model_parts[:] = 0
            model_parts[:, first_model_term + index] = ensemble.member(index, features) - mean_label
            model_parts[:, BASELINE] = mean_label
    return parts


def _explanation(ensemble: Ensemble, index: int, features: Features) -> Array | None:
    model = ensemble.config.models[index]
    own = ensemble.own(index, features)
    parts = model.explain(ensemble.loaded[index], own)
    if parts is None or not model.offset:
        return parts
    return on_the_labels_scale(model, ensemble.fitted[index], own, parts)


def gain_shares(ensemble: Ensemble, features: Features) -> Array:
    """Return each term's share of the gain, shaped models × terms. Without trees it is NaN."""
    models = ensemble.config.models
    term_count = _first_model_term(features) + len(models)
    model_gains = (model.gains(ensemble.loaded[index]) for index, model in enumerate(models))
    gains = _align(ensemble, features, model_gains, (term_count,))
    return gains / np.maximum(gains.sum(axis=1, keepdims=True), 1e-30)


def _first_model_term(features: Features) -> int:
    return len(features.all) + len(features.ids)


def _feature_places(ensemble: Ensemble, features: Features, model_index: int | None) -> Array:
    """Return where one model's features lie among all or, with None, those open to any model."""
    model = None if model_index is None else ensemble.config.models[model_index]
    paths = ensemble.config.generators(model)
    return np.flatnonzero([feature.generator in paths for feature in features.all])


def _align(
    ensemble: Ensemble, features: Features, by_model: Iterable[Array | None], shape: tuple[int, ...]
) -> Array:
    """Stack an array of `shape` for each model, with its values moved to their terms' places.

    Along its last axis, a model has values for the features that it uses, and then perhaps more,
    which go after all the features. A model that has None gets NaN throughout.
    """
    aligned = np.zeros((len(ensemble.fitted), *shape), np.float32)
    for index, values in enumerate(by_model):
        if values is None:
            aligned[index] = np.nan
            continue
        feature_places = _feature_places(ensemble, features, index)
        further_places = len(features.all) + np.arange(values.shape[-1] - len(feature_places))
        places = np.concatenate([feature_places, further_places])
        aligned[index][..., places] = values
    return aligned
