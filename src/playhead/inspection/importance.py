"""`importance`: how much a run's models rely on each feature, generator or key."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from playhead.base.arrays import Array
from playhead.base.errors import InputError, nearest
from playhead.base.settings import as_list
from playhead.base.work import Stopwatch, progress, thread_limit
from playhead.features.table import Features
from playhead.inspection.contributions import (
    BASELINE,
    blend_weights,
    contributions,
    describe_terms,
    gain_shares,
    used_terms,
)
from playhead.pipelines.holdout import Holdout
from playhead.pipelines.loading import RunLike, load
from playhead.pipelines.run import TrainedRun
from playhead.validation.metrics import METRICS, Truth
from playhead.validation.paired import advantage

By = Literal["feature", "generator", "key"]
METHODS = ("gain", "shap", "permutation")

FEWEST_SHAP_ROWS = 50
MOST_SHAP_ROWS = 1000
MOST_SHAP_CELLS = 20_000_000
"""Contributions take models × rows × features of memory, so a wide run gets fewer rows."""
MOST_PERMUTED_ROWS = 4000
MOST_PERMUTED_GROUPS = 200
"""Each group costs a prediction by every model, so only the best by `shap` are shuffled."""
BLEND = 0
"""In an array of importances, the blend's row. The models' rows follow it."""


def importance(
    run: RunLike,
    by: By = "feature",
    *,
    methods: Collection[str] = METHODS,
    ablate: bool = False,
    allow_plugins: bool = False,
) -> pd.DataFrame:
    """Return the importance of each feature to the blend and to each model, on validation rows.

    Args:
        run: A run, or the folder that it was saved to.
        by: What each line stands for: one "feature", or all those of a "generator" or a "key".
        methods: The measures to give. "gain" is a share of the trees' total gain. "shap" is the
            mean size of the contribution to a prediction. "permutation" is the loss in the metric
            when the values are shuffled. Lines are sorted by the first that is named, or by
            "shap" if all three are.
        ablate: In place of `by` and `methods`, train the models again without each generator,
            and give the loss in the metric with the margin of its 95% interval.
        allow_plugins: Import the plugins that a saved run names, which runs their code.
    """
    methods = as_list(methods)
    _require_choice(by, get_args(By))
    for method in methods:
        _require_choice(method, METHODS)
    inspection = Inspection(load(run, allow_plugins=allow_plugins))
    with thread_limit(inspection.run.config.threads):
        return inspection.ablation() if ablate else inspection.importance(by, methods)


def _require_choice(choice: str, valid: Collection[str]) -> None:
    if choice not in valid:
        raise InputError(f"importance: unknown choice {choice!r}. {nearest(choice, valid)}")


class _Groups:
    """A run's terms (see `contributions`), taken together by feature, generator or key."""

    def __init__(self, terms: pd.DataFrame, by: By) -> None:
        self.terms = terms
        self.by = by
        self.of_term, self.names = pd.factorize(terms[by])

    def sum(self, values: Array) -> Array:
        """Sum the last axis of `values`, which has the terms, within each group."""
        order = np.argsort(self.of_term, kind="stable")
        group_starts = np.flatnonzero(np.diff(self.of_term[order], prepend=-1))
        return np.add.reduceat(values[..., order], group_starts, axis=-1)

    def any(self, term_mask: Array) -> Array:
        """Return a mask of the groups that have any of the marked terms."""
        return np.bincount(self.of_term, term_mask) > 0

    def describe(self) -> pd.DataFrame:
        """Return a line for each group, with the columns that say what it is."""
        if self.by == "feature":
            return self.terms.drop_duplicates("feature").reset_index(drop=True)
        return pd.DataFrame({self.by: self.names, "features": np.bincount(self.of_term)})


class _Ablation(NamedTuple):
    """What a run loses without one generator."""

    generator: str
    features: int
    loss: float
    margin: float
    is_beyond_noise: bool


class Inspection:
    """A run with its validation made again, once, for all the measures that need it."""

    def __init__(self, run: TrainedRun) -> None:
        self.run = run
        self.metric = str(run.config.metric)

    @cached_property
    def holdout(self) -> Holdout:
        """The features of the rows that the validated models were trained and scored on."""
        return self.run.holdout()

    def importance(self, by: By, methods: Collection[str]) -> pd.DataFrame:
        """Return the table of `playhead.importance`: the blend's lines, then each model's."""
        run = self.run
        validation = self.holdout.validation.features
        groups = _Groups(describe_terms(run, validation), by)
        measures = self._measure(groups, methods)
        sort_method = _sort_method(methods)
        descriptions = groups.describe()

        tables = []
        for row, name in enumerate(["blend", *run.config.model_names]):
            columns = {method: measures[method][row] for method in METHODS if method in methods}
            table = descriptions.assign(**columns)
            table.insert(0, "model", name)
            model_index = None if row == BLEND else row - 1
            is_used = groups.any(used_terms(run.validated, validation, model_index))
            order = _greatest_first(measures[sort_method][row], tie_break=measures["shap"][row])
            tables.append(table.iloc[order[is_used[order]]])
        if len(run.config.models) == 1:  # the blend's lines would repeat the model's
            del tables[BLEND]
        return pd.concat(tables, ignore_index=True)

    def ablation(self) -> pd.DataFrame:
        """Return the loss in the metric when the models are trained without each generator."""
        holdout = self.holdout
        predictions = holdout.predict(self.run.validated).blended
        ablations = []
        for label in dict.fromkeys(generator.label for generator in self.run.config.features):
            reduced = holdout.with_only(self._generators_without(label))
            dropped = len(holdout.validation.features.all) - len(reduced.validation.features.all)
            if not dropped:  # it makes no features of its own
                continue
            reduced_predictions = self._fit_and_predict(reduced, f"without {label}")
            loss = advantage(self.metric, holdout.truth, predictions, reduced_predictions)
            ablations.append(_Ablation(label, dropped, loss.value, loss.margin, loss.excludes_zero))
        table = pd.DataFrame(ablations, columns=_Ablation._fields)
        table = table.rename(columns={"is_beyond_noise": "beyond noise"})
        return table.sort_values("loss", ascending=False, ignore_index=True)

    @cached_property
    def _shuffled_rows(self) -> Array:
        """The validation rows in a random order, so that the first few are a fair sample."""
        return np.random.default_rng(self.run.config.seed).permutation(
            len(self.holdout.validation.features)
        )

    @cached_property
    def _contributions(self) -> Array:
        """The contributions to a sample of the validation rows, shaped models × rows × terms."""
        validation = self.holdout.validation.features
        cells_per_row = 1 + len(validation.all) * len(self.run.config.models)
        row_count = max(FEWEST_SHAP_ROWS, min(MOST_SHAP_ROWS, MOST_SHAP_CELLS // cells_per_row))
        sample = validation.take(self._shuffled_rows[:row_count])
        with_baseline = contributions(self.run.validated, sample, self.run.metrics["mean_label"])
        return with_baseline[:, :, :BASELINE]

    def _measure(self, groups: _Groups, methods: Collection[str]) -> dict[str, Array]:
        """Return each method's importances, shaped (the blend, then the models) × groups.

        "shap" is always among them: it breaks ties, and chooses the groups to shuffle.
        """
        parts = self._with_blend(groups.sum(self._contributions))
        # What a group adds to every row alike tells no rows apart, so it does not count.
        centred = parts - parts.mean(axis=1, keepdims=True)
        measures = {"shap": np.abs(centred).mean(axis=1)}
        if "gain" in methods:
            gains = gain_shares(self.run.validated, self.holdout.validation.features)
            measures["gain"] = self._with_blend(groups.sum(gains))
        if "permutation" in methods:
            measures["permutation"] = self._permutation_importances(groups, measures["shap"])
        return measures

    def _with_blend(self, by_model: Array) -> Array:
        """Put the blend's values first: the weighted mean over the models that have any."""
        has_values = ~np.isnan(by_model.reshape(len(by_model), -1)).all(axis=1)
        weights = np.where(has_values, blend_weights(self.run), 0)
        shares = weights / weights.sum() if weights.any() else np.full_like(weights, np.nan)
        blend = np.tensordot(shares, np.nan_to_num(by_model), axes=1)
        return np.concatenate([blend[None], by_model])

    def _permutation_importances(self, groups: _Groups, shap: Array) -> Array:
        """Return the loss when each group's values are shuffled, or NaN if it is not tried."""
        # The last groups are the models' own terms, which have no values to shuffle.
        candidate_count = len(groups.names) - len(self.run.config.models)
        chosen = np.argsort(-shap[BLEND, :candidate_count], kind="stable")[:MOST_PERMUTED_GROUPS]

        rows = self._shuffled_rows[:MOST_PERMUTED_ROWS]
        truth = self.holdout.truth.take(rows)
        features = self.holdout.validation.features.take(rows)
        # The rows are in a random order already, so each can take its neighbour's values.
        donors = np.roll(np.arange(len(rows)), 1)
        intact_scores = self._signed_scores(truth, features)

        losses = np.full_like(shap, np.nan)
        with progress("permuting", len(chosen)) as step:
            for group in chosen:
                shuffled = _with_values_of(donors, features, groups.of_term == group)
                losses[:, group] = intact_scores - self._signed_scores(truth, shuffled)
                step()
        return losses

    def _signed_scores(self, truth: Truth, features: Features) -> Array:
        """Return the blend's score and then each model's, signed so that more is better."""
        metric = METRICS[self.metric]
        members = self.run.validated.members(features)
        blend = self.run.validated.blended(self.run.blend, members, features)
        scores = [metric(truth, predictions).value for predictions in [blend, *members]]
        return metric.sign * np.array(scores)

    def _generators_without(self, label: str) -> list[str]:
        """Return the paths of all generators but those that the config declares with this label."""
        config = self.run.config
        declared = config.generators()
        return [
            path
            for path, generator in config.plan().generators.items()
            if not (path in declared and generator.label == label)
        ]

    def _fit_and_predict(self, holdout: Holdout, stage_name: str) -> Array:
        try:
            with Stopwatch()(stage_name):
                return holdout.fit_and_predict()
        except InputError:  # a model is left with no features, so a constant stands in
            return np.full(len(holdout.validation.features), self.run.metrics["mean_label"])


def _sort_method(methods: Collection[str]) -> str:
    if not methods or set(methods) >= set(METHODS):
        return "shap"
    return next(iter(methods))


def _greatest_first(values: Array, tie_break: Array) -> Array:
    """Return the order that sorts `values` from the greatest down, with NaN last."""
    return np.lexsort((-tie_break, -np.nan_to_num(values, nan=-np.inf)))


def _with_values_of(donors: Array, features: Features, term_mask: Array) -> Features:
    """Return a copy in which row i has row `donors[i]`'s values for the marked terms.

    The mask covers the dense columns, each sparse block's columns and the ids, in that order.
    """
    start = len(features.columns)
    is_moved = term_mask[:start]
    dense = features.dense.copy()
    dense[is_moved] = dense[is_moved][:, donors]

    blocks = []
    for block in features.blocks:
        is_moved = term_mask[start : start + len(block.names)]
        start += len(block.names)
        matrix = block.matrix[block.index]
        if is_moved.any():  # multiplying by a mask picks columns, and keeps the matrix sparse
            matrix = (matrix * ~is_moved + matrix[donors] * is_moved).tocsr()
        blocks.append(replace(block, matrix=matrix, index=np.arange(len(donors))))

    ids = {}
    for term, (name, codes) in enumerate(features.ids.items(), start):
        ids[name] = codes[donors] if term_mask[term] else codes
    return Features(features.columns, dense, blocks, ids)
