"""What each feature adds to each model, in one table for all; and why one row got its prediction."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.features.table import Features
from playhead.models import Model
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.run import Run


def explain(run: Run, row: Any) -> pd.DataFrame:
    features = run.features(row)[2]
    if len(features) != 1:
        raise InputError(f"explain takes one row, and was given {len(features)}.")
    names = described(run, features)
    parts = blend_weights(run) @ contributions(run.final, features, run.metrics["mean_label"])[:, 0]
    values = np.append(features.array()[0], [np.nan] * (len(names) - len(features.all)))
    frame = names.assign(value=values, contribution=parts[:-1]).query("contribution != 0")
    frame = frame.sort_values("contribution", key=np.abs, ascending=False)[
        ["feature", "value", "contribution"]
    ]
    rest = {"(baseline)": parts[-1], "(other steps)": run.estimate(features)[1][0] - parts.sum()}
    ends = pd.DataFrame(
        [
            {"feature": name, "contribution": value}
            for name, value in rest.items()
            if abs(value) > 1e-6
        ]
    )
    return pd.concat([frame, ends], ignore_index=True)


def blend_weights(run: Run) -> Array:
    return run.blend.get("weights", np.full(len(run.config.models), 1 / len(run.config.models)))


def described(run: Run, features: Features) -> pd.DataFrame:
    """A line for each feature; for the user and the item, whose factors a model may hold itself; and for each model.

    A model's line stands for all that it adds, where it cannot say which features that comes from.
    """
    labels = {path: generator.label for path, generator in run.config.generators().items()}
    lines = [
        (f.name, labels.get(f.generator, "(post)"), ",".join(f.key) or "(none)")
        for f in features.all
    ]
    lines += [(f"factors({name})", "(model)", name) for name in features.ids]
    lines += [(f"(model {name}, not explained)",) * 3 for name in run.config.model_names]
    return pd.DataFrame(lines, columns=["feature", "generator", "key"])


def _places(ensemble: Ensemble, i: int, features: Features) -> Array:
    """Where model i's features lie among all."""
    paths = ensemble.config.generators(ensemble.config.models[i] if i >= 0 else None)
    return np.flatnonzero([feature.generator in paths for feature in features.all])


def used_by(ensemble: Ensemble, i: int, features: Features, names: pd.DataFrame) -> Array:
    """For model i, or with -1 for any."""
    used = np.zeros(len(names), bool)
    models = ensemble.config.models
    used[_places(ensemble, i, features)] = True
    own = range(len(models)) if i < 0 else [i]
    first_model = len(names) - len(models)
    used[len(features.all) : first_model] = any(models[j].has_factors for j in own)
    for j in own:
        used[first_model + j] = type(models[j]).explain is Model.explain
    return used


def _spread_out(
    ensemble: Ensemble,
    features: Features,
    shape: tuple[int, ...],
    own: Callable[[int], Array | None],
) -> Array:
    """Each model's values for its own features, then any more that it has, in their places among all."""
    width = len(features.all)
    values = np.zeros((len(ensemble.fitted), *shape), np.float32)
    for i, line in enumerate(values):
        if (found := own(i)) is None:
            line[:] = np.nan
        else:
            places = _places(ensemble, i, features)
            line[
                ..., np.concatenate([places, width + np.arange(found.shape[-1] - len(places))])
            ] = found
    return values


def contributions(ensemble: Ensemble, features: Features, mean_label: float) -> Array:
    """Models × rows × (the lines of `described`, then the baseline)."""
    models = ensemble.config.models
    width = len(features.all) + len(features.ids)

    def explained(i: int) -> Array | None:
        return models[i].explain(ensemble.loaded[i], ensemble.own(i, features))

    parts = _spread_out(ensemble, features, (len(features), width + 1), explained)
    parts = np.insert(parts, [width] * len(models), 0, axis=2)
    for i, line in enumerate(parts):
        if np.isnan(line[:, -1]).all():
            line[:] = 0
            line[:, width + i] = ensemble.member(i, features) - mean_label
            line[:, -1] = mean_label
    return parts


def gains_of(ensemble: Ensemble, features: Features) -> Array:
    """Models × the lines of `described`. A model without trees has no gains."""
    models = ensemble.config.models
    shape = (len(features.all) + len(features.ids) + len(models),)
    gains = _spread_out(ensemble, features, shape, lambda i: models[i].gains(ensemble.loaded[i]))
    return gains / np.maximum(gains.sum(axis=1, keepdims=True), 1e-30)
