"""`importance`: what a run's models lean on, and why one row got its prediction."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from playhead.base.arrays import Array
from playhead.base.errors import InputError, nearest
from playhead.base.settings import as_list
from playhead.base.work import Stopwatch, progress, thread_limit
from playhead.features.table import Features
from playhead.models.blends import apply_blend
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.history import History
from playhead.pipelines.run import Run
from playhead.pipelines.store import RunLike, load
from playhead.pipelines.trial import Trial
from playhead.validation.metrics import METRICS
from playhead.validation.paired import advantage

By = Literal["feature", "generator", "key"]
METHODS = ("gain", "shap", "permutation")
SHAP_ROWS, SHAP_CELLS, PERMUTED_ROWS, MOST_PERMUTED = 1000, 20_000_000, 4000, 200


def importance(
    run: RunLike,
    by: By = "feature",
    *,
    methods: Collection[str] = METHODS,
    ablate: bool = False,
    allow_plugins: bool = False,
) -> pd.DataFrame:
    """For the blend and for each model, on validation rows, the most important first.

    `gain` is a share of the trees' total. `shap` is the mean size of the contribution to a prediction. `permutation`
    is the loss in the metric when the values are shuffled. With `ablate`, the models are trained again without each
    generator, and the loss comes with the margin of its 95% interval.
    """
    for name, valid in [(by, ("feature", "generator", "key")), *((method, METHODS) for method in as_list(methods))]:
        if name not in valid:
            raise InputError(f"importance: unknown choice {name!r}. {nearest(name, valid)}")
    inspection = Inspection(load(run, allow_plugins=allow_plugins))
    with thread_limit(inspection.run.config.threads):
        return inspection.ablation() if ablate else inspection.importance(by, as_list(methods))


def explain(run: Run, row: Any) -> pd.DataFrame:
    features = run.features(row)[2]
    if len(features) != 1:
        raise InputError(f"explain takes one row, and was given {len(features)}.")
    names, parts = _describe(run, features), np.nan_to_num(_contributions(run.final, features)[:, 0])
    parts = _weights(run) @ parts
    values = np.append(features.array()[0], [np.nan] * len(features.ids))
    frame = names.assign(value=values, contribution=parts[:-1]).query("contribution != 0")
    frame = frame.sort_values("contribution", key=np.abs, ascending=False)[["feature", "value", "contribution"]]
    rest = {"(baseline)": parts[-1], "(other steps)": run.estimate(features)[1][0] - parts.sum()}
    ends = pd.DataFrame([{"feature": name, "contribution": value} for name, value in rest.items() if abs(value) > 1e-6])
    return pd.concat([frame, ends], ignore_index=True)


class Inspection:
    """A run with its validation made again."""

    def __init__(self, run: Run) -> None:
        self.run, self.metric = run, str(run.config.metric)
        self.history = History.of(run.config, run.log.take(np.arange(run.record["read"]["rows"])))

    @cached_property
    def trial(self) -> Trial:
        return Trial.of(self.history, Stopwatch(quiet=True), self.run.learnt)

    @cached_property
    def _order(self) -> Array:
        return np.random.default_rng(self.run.config.seed).permutation(len(self.trial.validation))

    @cached_property
    def _contributions(self) -> Array:
        validation = self.trial.validation
        count = max(50, min(SHAP_ROWS, SHAP_CELLS // (1 + len(validation.all) * len(self.run.config.models))))
        return _contributions(self.run.validated, validation.take(self._order[:count]))[:, :, :-1]

    def importance(self, by: By, methods: Collection[str]) -> pd.DataFrame:
        run, validation = self.run, self.trial.validation
        names = _describe(run, validation)
        groups, labels = pd.factorize(names[by])
        together = np.argsort(groups, kind="stable")

        def summed(values: Array) -> Array:
            return np.add.reduceat(
                values[..., together], np.flatnonzero(np.diff(groups[together], prepend=-1)), axis=-1
            )

        def with_blend(values: Array) -> Array:
            """The blend's line, from the models that have a value, above theirs."""
            weights = _weights(run) * ~np.isnan(values.reshape(len(values), -1)).all(axis=1)
            blend = np.tensordot(
                weights / weights.sum() if weights.any() else weights + np.nan, np.nan_to_num(values), 1
            )
            return np.concatenate([blend[None], values])

        parts = with_blend(summed(self._contributions))
        found = {"shap": np.abs(parts - parts.mean(axis=1, keepdims=True)).mean(axis=1)}
        if "gain" in methods:
            found["gain"] = with_blend(summed(_gains(run.validated, validation)))
        if "permutation" in methods:
            found["permutation"] = np.full_like(found["shap"], np.nan)
            chosen = np.argsort(-np.nan_to_num(found["shap"][0]), kind="stable")[:MOST_PERMUTED]
            found["permutation"][:, chosen] = self._permuted(
                self._order[:PERMUTED_ROWS], [groups == group for group in chosen]
            )
        described = (
            names.drop_duplicates(by).reset_index(drop=True)
            if by == "feature"
            else pd.DataFrame({by: labels, "features": np.bincount(groups)})
        )
        frames = []
        for i, model in enumerate(["blend", *run.config.model_names]):
            frame = described.assign(**{method: found[method][i] for method in METHODS if method in methods})
            used = np.bincount(groups, _used_by(run.validated, i - 1, validation, names)) > 0
            frames.append(
                frame[used].iloc[np.argsort(-np.nan_to_num(found["shap"][i][used]), kind="stable")].assign(model=model)
            )
        frame = pd.concat(frames[len(frames) == 2 :], ignore_index=True)
        return frame[["model", *frame.columns[:-1]]]

    def _permuted(self, rows: Array, groups: list[Array]) -> Array:
        """The blend's and each model's loss, for each group of features shuffled together."""
        run, metric, truth = self.run, METRICS[self.metric], self.trial.truth.take(rows)
        features, order = (
            self.trial.validation.take(rows),
            np.roll(np.arange(len(rows)), 1),
        )  # the rows are in random order

        def scores(features: Features) -> Array:
            members = run.validated.members(features)
            lines = [run.validated.finish(apply_blend(run.blend, members), features), *members]
            return metric.sign * np.array([metric(truth, line).value for line in lines])

        whole, losses = scores(features), []
        with progress("permuting", len(groups)) as step:
            for group in groups:
                losses.append(whole - scores(_shuffled(features, group, order)))
                step()
        return np.array(losses).T

    def ablation(self) -> pd.DataFrame:
        trial, config = self.trial, self.run.config
        whole, lines = trial.predict(self.run.validated)[1], []
        for label in dict.fromkeys(generator.label for generator in config.features):
            kept = [
                path
                for path, g in config.plan().generators.items()
                if g.label != label or path not in config.generators()
            ]
            without = trial.with_only(kept)
            if count := len(trial.validation.all) - len(without.validation.all):
                try:
                    with Stopwatch()(f"without {label}"):
                        others = without.predict(without.fit(Stopwatch(quiet=True)))[1]
                except InputError:  # it leaves a model no features
                    others = np.full(len(whole), self.run.metrics["mean_label"])
                loss = advantage(self.metric, trial.truth, whole, others)
                lines.append((label, count, loss.value, loss.margin, loss.excludes_zero))
        frame = pd.DataFrame(lines, columns=["generator", "features", "loss", "margin", "beyond noise"])
        return frame.sort_values("loss", ascending=False, ignore_index=True)


def _weights(run: Run) -> Array:
    return run.blend.get("weights", np.full(len(run.config.models), 1 / len(run.config.models)))


def _describe(run: Run, features: Features) -> pd.DataFrame:
    """A line for each feature, then for the user and the item, whose factors a model may hold itself."""
    labels = {path: generator.label for path, generator in run.config.generators().items()}
    lines = [(f.name, labels.get(f.generator, "(post)"), ",".join(f.key) or "(none)") for f in features.all]
    lines += [(f"factors({name})", "(model)", name) for name in features.ids]
    return pd.DataFrame(lines, columns=["feature", "generator", "key"])


def _places(ensemble: Ensemble, i: int, features: Features) -> Array:
    """Where model i's features lie among all."""
    paths = ensemble.config.generators(ensemble.config.models[i] if i >= 0 else None)
    return np.flatnonzero([feature.generator in paths for feature in features.all])


def _used_by(ensemble: Ensemble, i: int, features: Features, names: pd.DataFrame) -> Array:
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


def _contributions(ensemble: Ensemble, features: Features) -> Array:
    """Models × rows × (features, ids, baseline)."""
    models, shape = ensemble.config.models, (len(features), len(features.all) + len(features.ids) + 1)
    return _spread_out(
        ensemble, features, shape, lambda i: models[i].explain(ensemble.loaded[i], ensemble.own(i, features))
    )


def _gains(ensemble: Ensemble, features: Features) -> Array:
    models, shape = ensemble.config.models, (len(features.all) + len(features.ids),)
    gains = _spread_out(ensemble, features, shape, lambda i: models[i].gains(ensemble.loaded[i]))
    return gains / np.maximum(gains.sum(axis=1, keepdims=True), 1e-30)


def _shuffled(features: Features, chosen: Array, order: Array) -> Features:
    """With the `chosen` of the features and ids taken from other rows."""
    own, blocks, start = chosen[: len(features.columns)], [], len(features.columns)
    dense = features.dense.copy()
    dense[own] = dense[own][:, order]
    for block in features.blocks:
        own, matrix = chosen[start : (start := start + len(block.names))], block.matrix[block.index]
        matrix = (matrix * ~own + matrix[order] * own).tocsr() if own.any() else matrix
        blocks.append(replace(block, matrix=matrix, index=np.arange(len(order))))
    ids = {
        name: codes[order] if moves else codes
        for (name, codes), moves in zip(features.ids.items(), chosen[start:], strict=True)
    }
    return Features(features.columns, dense, blocks, ids)
