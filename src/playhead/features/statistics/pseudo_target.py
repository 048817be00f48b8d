"""Pseudo-targets: the best real-valued features, summarised per key as the target is."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, ClassVar, override

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, Arrays, gather, rows_where
from playhead.base.sorting import float_order, sort_rows
from playhead.data.ids import Ids
from playhead.features.context import FeatureContext, View
from playhead.features.engine import dense_features
from playhead.features.generator import GENERATORS, Keyed, Part, feature_name
from playhead.features.layout import FeatureLayout
from playhead.features.lookup import distinct_keys, find_keys
from playhead.features.plan import Plan
from playhead.features.state import Key
from playhead.features.table import Features

FOREST_ROWS = 20_000
"""The forest learns from at most so many rows, evenly spaced over the snapshot."""


@GENERATORS.register
class PseudoTarget(Keyed):
    """A random forest picks the `top` real-valued features. Each gives its min, max, mean and
    `quantiles` per key.

    The candidates are the config's other features, except those that come from the snapshot. The
    forest and the tables see the snapshot alone, so a label that sits in a later row's smoothed
    mean cannot come back to its own row.
    """

    kind: str = "pseudo_target"
    top: int = Field(5, ge=1, le=100)
    quantiles: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.25, 0.5, 0.75)

    on_snapshot: ClassVar[bool] = True
    learns_from_features: ClassVar[bool] = True
    example: ClassVar[dict[str, object]] = {"keys": ["item", ["user", "genre"]], "top": 2}

    @override
    def load(self) -> None:
        import sklearn.ensemble  # noqa: F401

    @override
    def fit(self, context: FeatureContext) -> Arrays:
        rows = rows_where(context.snapshot)
        names = sorted(self._choose(context))
        chosen = _features_named(context, rows, names)
        fitted = {"names": np.array(names, str)}
        for i, key in enumerate(self.all_keys()):
            distinct, places = distinct_keys(_ids_of_columns(context, key, rows))
            key_count = distinct.shape[1]
            tables = [self._summarise(values, places, key_count) for values in chosen]
            fitted[f"keys{i}"] = distinct
            fitted[f"table{i}"] = np.array(tables, np.float32).reshape(-1, key_count + 1)
        return fitted

    @override
    def parts(self, context: FeatureContext) -> Iterator[Part]:
        for i, key in enumerate(self.all_keys()):
            names = [
                feature_name(statistic, key, f"of {name}")
                for name in context.fitted(self)["names"]
                for statistic in self._statistics
            ]
            yield Part(names, partial(self._fill, i, key), key)

    @property
    def _statistics(self) -> list[str]:
        """The names of the lines that `_summarise` gives."""
        quantiles = ["median" if q == 0.5 else f"q{100 * q:g}" for q in self.quantiles]
        return ["mean", "min", "max", *quantiles]

    def _choose(self, context: FeatureContext) -> set[str]:
        """Return the names of the real-valued features that the forest finds most important."""
        from sklearn.ensemble import RandomForestRegressor

        log = context.log
        rows = rows_where(context.snapshot & ~np.isnan(log.target))
        stride = len(rows) // FOREST_ROWS + 1
        rows = rows[::stride]
        texts = {name for name in log.facts.types if log.facts.role(name, "plain") == "id"}
        features = _snapshot_features(context, rows, lambda part: texts.isdisjoint(part.names))
        candidates = [i for i, values in enumerate(features.dense) if _is_real_valued(values)]
        if not candidates:
            return set()
        # A regressor serves a 0/1 target too, since its variance is the Gini impurity.
        forest = RandomForestRegressor(
            n_estimators=40,
            max_depth=8,
            min_samples_leaf=min(20, len(rows) // 20 + 1),
            max_features="sqrt",
            random_state=context.plan.seed,
        )
        forest.fit(np.nan_to_num(features.dense[candidates].T, nan=-1), log.target[rows])
        best = np.argsort(-forest.feature_importances_, kind="stable")[: self.top]
        return {features.columns[candidates[i]].name for i in best}

    def _summarise(self, values: Array, places: Array, key_count: int) -> Array:
        """Return a line for each statistic, with an entry for each key and then a blank one.

        A key that the snapshot lacks has the place -1, which is that blank.
        """
        is_known = ~np.isnan(values)
        values = values[is_known]
        places = places[is_known]
        ordered = values[sort_rows(places, float_order(values))]
        all_counts = np.bincount(places, minlength=key_count + 1)
        has_values = all_counts > 0
        counts = all_counts[has_values]
        starts = np.cumsum(counts) - counts

        table = np.full((len(self._statistics), key_count + 1), np.nan)
        means, *quantile_lines = table
        means[has_values] = np.bincount(places, values, key_count + 1)[has_values] / counts
        # The minimum and the maximum are the quantiles 0 and 1.
        for line, quantile in zip(quantile_lines, [0, 1, *self.quantiles], strict=True):
            position = starts + quantile * (counts - 1)
            below = ordered[np.floor(position).astype(int)]
            above = ordered[np.ceil(position).astype(int)]
            line[has_values] = below + (above - below) * (position % 1)
        return table

    def _fill(self, key_number: int, key: Key, view: View, _: Ids, out: Array) -> None:
        fitted = view.context.fitted(self)
        columns = _ids_of_columns(view.context, key, view.rows)
        places = find_keys(fitted[f"keys{key_number}"], columns)
        for line, values in zip(out, fitted[f"table{key_number}"], strict=True):
            line[:] = gather(values, places)


def _is_real_valued(values: Array) -> bool:
    return len(np.unique(values[~np.isnan(values)])) > 2


def _ids_of_columns(context: FeatureContext, key: Key, rows: Array) -> list[Ids]:
    return [replace(ids, codes=gather(ids.codes, rows)) for ids in map(context.ids, key)]


def _features_named(context: FeatureContext, rows: Array, names: list[str]) -> list[Array]:
    """Return the values of these features, for rows of the snapshot."""
    # A part does not know that the layout has added " #2" to a name that is taken.
    names_in_parts = {*names, *(name.rpartition(" #")[0] for name in names)}

    def is_wanted(part: Part) -> bool:
        return not names_in_parts.isdisjoint(part.names)

    features = _snapshot_features(context, rows, is_wanted)
    lines = {column.name: i for i, column in enumerate(features.columns)}
    return [features.dense[lines[name]] for name in names]


def _snapshot_features(
    context: FeatureContext, rows: Array, only: Callable[[Part], bool]
) -> Features:
    """Return other generators' features for rows of the snapshot, which see the snapshot alone."""
    assert isinstance(context.plan, Plan)
    layout = FeatureLayout.of(context.plan, context, only)
    return dense_features(context, context.timeline.reads_at(rows, context.snapshot), layout)
