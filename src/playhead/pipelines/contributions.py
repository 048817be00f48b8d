"""What each feature adds to each model, in one table for all; and why one row got its prediction."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.features.table import Features
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.run import Run


def explain(run: Run, row: Any) -> pd.DataFrame:
    features = run.features(row)[2]
    if len(features) != 1:
        raise InputError(f"explain takes one row, and was given {len(features)}.")
    names, parts = described(run, features), np.nan_to_num(contributions(run.final, features)[:, 0])
    parts = blend_weights(run) @ parts
    values = np.append(features.array()[0], [np.nan] * len(features.ids))
    frame = names.assign(value=values, contribution=parts[:-1]).query("contribution != 0")
    frame = frame.sort_values("contribution", key=np.abs, ascending=False)[["feature", "value", "contribution"]]
    rest = {"(baseline)": parts[-1], "(other steps)": run.estimate(features)[1][0] - parts.sum()}
    ends = pd.DataFrame([{"feature": name, "contribution": value} for name, value in rest.items() if abs(value) > 1e-6])
    return pd.concat([frame, ends], ignore_index=True)


def blend_weights(run: Run) -> Array:
    return run.blend.get("weights", np.full(len(run.config.models), 1 / len(run.config.models)))


def described(run: Run, features: Features) -> pd.DataFrame:
    """A line for each feature, then for the user and the item, whose factors a model may hold itself."""
    labels = {path: generator.label for path, generator in run.config.generators().items()}
    lines = [(f.name, labels.get(f.generator, "(post)"), ",".join(f.key) or "(none)") for f in features.all]
    lines += [(f"factors({name})", "(model)", name) for name in features.ids]
    return pd.DataFrame(lines, columns=["feature", "generator", "key"])


def _places(ensemble: Ensemble, i: int, features: Features) -> Array:
    """Where model i's features lie among all."""
    paths = ensemble.config.generators(ensemble.config.models[i] if i >= 0 else None)
    return np.flatnonzero([feature.generator in paths for feature in features.all])


def used_by(ensemble: Ensemble, i: int, features: Features, names: pd.DataFrame) -> Array:
    """For model i, or with -1 for any."""
    used, models = np.zeros(len(names), bool), ensemble.config.models
    used[_places(ensemble, i, features)] = True
    used[len(features.all) :] = any(model.has_factors for model in (models if i < 0 else models[i : i + 1]))
    return used


def _spread_out(
    ensemble: Ensemble, features: Features, shape: tuple[int, ...], own: Callable[[int], Array | None]
) -> Array:
    """Each model's values for its own features, then any more that it has, in their places among all."""
    width = len(features.all)
    values = np.zeros((len(ensemble.fitted), *shape), np.float32)
    for i, line in enumerate(values):
        if (found := own(i)) is None:
            line[:] = np.nan
        else:
            places = _places(ensemble, i, features)
            line[..., np.concatenate([places, width + np.arange(found.shape[-1] - len(places))])] = found
    return values


def contributions(ensemble: Ensemble, features: Features) -> Array:
    """Models × rows × (features, ids, baseline)."""
    models, shape = ensemble.config.models, (len(features), len(features.all) + len(features.ids) + 1)
    return _spread_out(
        ensemble, features, shape, lambda i: models[i].explain(ensemble.loaded[i], ensemble.own(i, features))
    )


def gains_of(ensemble: Ensemble, features: Features) -> Array:
    models, shape = ensemble.config.models, (len(features.all) + len(features.ids),)
    gains = _spread_out(ensemble, features, shape, lambda i: models[i].gains(ensemble.loaded[i]))
    return gains / np.maximum(gains.sum(axis=1, keepdims=True), 1e-30)
