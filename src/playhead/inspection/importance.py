"""`importance`: what a run's models lean on."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from playhead.base.arrays import Array
from playhead.base.errors import InputError, nearest
from playhead.base.settings import as_list
from playhead.base.work import Stopwatch, progress, thread_limit
from playhead.features.table import Features
from playhead.inspection.contributions import (
    blend_weights,
    contributions,
    described,
    gains_of,
    used_by,
)
from playhead.pipelines.history import History
from playhead.pipelines.run import Run
from playhead.pipelines.store import RunLike, load
from playhead.pipelines.trial import Trial
from playhead.validation.metrics import METRICS
from playhead.validation.paired import advantage

By = Literal["feature", "generator", "key"]
METHODS = ("gain", "shap", "permutation")
SHAP_ROWS = 1000
SHAP_CELLS = 20_000_000
PERMUTED_ROWS = 4000
MOST_PERMUTED = 200


def importance(
    run: RunLike,
    by: By = "feature",
    *,
    methods: Collection[str] = METHODS,
    ablate: bool = False,
    allow_plugins: bool = False,
) -> pd.DataFrame:
    """For the blend and for each model, on validation rows, sorted by the first of `methods`; by `shap` for all three.

    `gain` is a share of the trees' total. `shap` is the mean size of the contribution to a prediction. `permutation`
    is the loss in the metric when the values are shuffled. With `ablate`, the models are trained again without each
    generator, and the loss comes with the margin of its 95% interval.
    """
    for name, valid in [
        (by, ("feature", "generator", "key")),
        *((method, METHODS) for method in as_list(methods)),
    ]:
        if name not in valid:
            raise InputError(f"importance: unknown choice {name!r}. {nearest(name, valid)}")
    inspection = Inspection(load(run, allow_plugins=allow_plugins))
    with thread_limit(inspection.run.config.threads):
        return inspection.ablation() if ablate else inspection.importance(by, as_list(methods))


class Inspection:
    """A run with its validation made again."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.metric = str(run.config.metric)
        self.history = History.of(run.config, run.training_log)

    @cached_property
    def trial(self) -> Trial:
        return self.run.trial()

    @cached_property
    def _order(self) -> Array:
        return np.random.default_rng(self.run.config.seed).permutation(len(self.trial.validation))

    @cached_property
    def _contributions(self) -> Array:
        validation = self.trial.validation
        count = max(
            50,
            min(SHAP_ROWS, SHAP_CELLS // (1 + len(validation.all) * len(self.run.config.models))),
        )
        rows = validation.take(self._order[:count])
        with_baseline = contributions(self.run.validated, rows, self.run.metrics["mean_label"])
        return with_baseline[:, :, :-1]

    def importance(self, by: By, methods: Collection[str]) -> pd.DataFrame:
        run = self.run
        validation = self.trial.validation
        names = described(run, validation)
        groups, labels = pd.factorize(names[by])
        together = np.argsort(groups, kind="stable")

        def summed(values: Array) -> Array:
            return np.add.reduceat(
                values[..., together],
                np.flatnonzero(np.diff(groups[together], prepend=-1)),
                axis=-1,
            )

        def with_blend(values: Array) -> Array:
            """The blend's line, from the models that have a value, above theirs."""
            weights = blend_weights(run) * ~np.isnan(values.reshape(len(values), -1)).all(axis=1)
            blend = np.tensordot(
                weights / weights.sum() if weights.any() else weights + np.nan,
                np.nan_to_num(values),
                1,
            )
            return np.concatenate([blend[None], values])

        parts = with_blend(summed(self._contributions))
        found = {"shap": np.abs(parts - parts.mean(axis=1, keepdims=True)).mean(axis=1)}
        if "gain" in methods:
            found["gain"] = with_blend(summed(gains_of(run.validated, validation)))
        if "permutation" in methods:
            found["permutation"] = np.full_like(found["shap"], np.nan)
            count = len(labels) - len(run.config.models)  # the models' own lines cannot be shuffled
            chosen = np.argsort(-found["shap"][0, :count], kind="stable")[:MOST_PERMUTED]
            found["permutation"][:, chosen] = self._permuted(
                self._order[:PERMUTED_ROWS], [groups == group for group in chosen]
            )
        lines = (
            names.drop_duplicates(by).reset_index(drop=True)
            if by == "feature"
            else pd.DataFrame({by: labels, "features": np.bincount(groups)})
        )
        ranking = found["shap" if set(methods) >= set(METHODS) else next(iter(methods), "shap")]
        frames = []
        for i, model in enumerate(["blend", *run.config.model_names]):
            frame = lines.assign(
                **{method: found[method][i] for method in METHODS if method in methods}
            )
            used = np.bincount(groups, used_by(run.validated, i - 1, validation, names)) > 0
            order = np.lexsort(
                (-found["shap"][i][used], -np.nan_to_num(ranking[i][used], nan=-np.inf))
            )
            frames.append(frame[used].iloc[order].assign(model=model))
        frame = pd.concat(frames[len(frames) == 2 :], ignore_index=True)
        return frame[["model", *frame.columns[:-1]]]

    def _permuted(self, rows: Array, groups: list[Array]) -> Array:
        """The blend's and each model's loss, for each group of features shuffled together."""
        run = self.run
        metric = METRICS[self.metric]
        truth = self.trial.truth.take(rows)
        features, order = (
            self.trial.validation.take(rows),
            np.roll(np.arange(len(rows)), 1),
        )  # `rows` are shuffled

        def scores(features: Features) -> Array:
            members = run.validated.members(features)
            lines = [run.validated.blended(run.blend, members, features), *members]
            return metric.sign * np.array([metric(truth, line).value for line in lines])

        whole = scores(features)
        losses = []
        with progress("permuting", len(groups)) as step:
            for group in groups:
                losses.append(whole - scores(_shuffled(features, group, order)))
                step()
        return np.array(losses).T

    def ablation(self) -> pd.DataFrame:
        trial = self.trial
        config = self.run.config
        whole = trial.predict(self.run.validated)[1]
        lines = []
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
        frame = pd.DataFrame(
            lines, columns=["generator", "features", "loss", "margin", "beyond noise"]
        )
        return frame.sort_values("loss", ascending=False, ignore_index=True)


def _shuffled(features: Features, chosen: Array, order: Array) -> Features:
    """With the `chosen` of the features and ids taken from other rows."""
    own = chosen[: len(features.columns)]
    blocks = []
    start = len(features.columns)
    dense = features.dense.copy()
    dense[own] = dense[own][:, order]
    for block in features.blocks:
        own = chosen[start : (start := start + len(block.names))]
        matrix = block.matrix[block.index]
        matrix = (matrix * ~own + matrix[order] * own).tocsr() if own.any() else matrix
        blocks.append(replace(block, matrix=matrix, index=np.arange(len(order))))
    ids = {
        name: codes[order] if moves else codes
        for (name, codes), moves in zip(features.ids.items(), chosen[start:], strict=False)
    }
    return Features(features.columns, dense, blocks, ids)
