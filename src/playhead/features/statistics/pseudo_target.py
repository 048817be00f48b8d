"""Pseudo-targets: the best real-valued features, summarised per key as the target is."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated, ClassVar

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


@GENERATORS.register
class PseudoTarget(Keyed):
    """A random forest picks the `top` real-valued features. Each gives its min, max, mean and `quantiles` per key.

    The candidates are the config's other features, except those that come from the snapshot. The forest and the
    tables see the snapshot alone, so a label that sits in a later row's smoothed mean cannot come back to its own row.
    """

    kind: str = "pseudo_target"
    top: int = Field(5, ge=1, le=100)
    quantiles: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = (0.25, 0.5, 0.75)

    on_snapshot: ClassVar[bool] = True
    learns_from_features: ClassVar[bool] = True
    example: ClassVar[dict[str, object]] = {"keys": ["item", ["user", "genre"]], "top": 2}

    def load(self) -> None:
        import sklearn.ensemble  # noqa: F401

    def fit(self, context: FeatureContext) -> Arrays:
        rows = rows_where(context.snapshot)
        names = self._choose(context)
        sources = names | {name.rpartition(" #")[0] for name in names}
        features = _snapshot_features(
            context, rows, lambda part: not sources.isdisjoint(part.names)
        )
        chosen = {
            column.name: line for column, line in zip(features.columns, features.dense, strict=True)
        }
        fitted = {"names": np.array(sorted(names), str)}
        for i, key in enumerate(self.all_keys()):
            fitted[f"keys{i}"], places = distinct_keys(_parts(context, key, rows))
            size = fitted[f"keys{i}"].shape[1]
            tables = [self._summarise(chosen[name], places, size) for name in sorted(names)]
            fitted[f"table{i}"] = np.array(tables, np.float32).reshape(-1, size + 1)
        return fitted

    def _choose(self, context: FeatureContext) -> set[str]:
        from sklearn.ensemble import RandomForestRegressor

        plan = context.plan
        log = context.log
        rows = rows_where(context.snapshot & ~np.isnan(log.target))
        rows = rows[:: len(rows) // FOREST_ROWS + 1]
        texts = {name for name in log.facts.types if log.facts.role(name, "plain") == "id"}
        features = _snapshot_features(context, rows, lambda part: texts.isdisjoint(part.names))
        real = [
            i for i, line in enumerate(features.dense) if len(np.unique(line[~np.isnan(line)])) > 2
        ]
        if not real:
            return set()
        forest = RandomForestRegressor(  # on a 0/1 target, variance is the Gini impurity
            40,
            max_depth=8,
            min_samples_leaf=min(20, len(rows) // 20 + 1),
            max_features="sqrt",
            random_state=plan.seed,
        ).fit(np.nan_to_num(features.dense[real].T, nan=-1), log.target[rows])
        best = np.argsort(-forest.feature_importances_, kind="stable")[: self.top]
        return {features.columns[real[i]].name for i in best}

    def _summarise(self, values: Array, places: Array, size: int) -> Array:
        """A line for each statistic, with one more entry, missing, for the keys that the snapshot lacks."""
        known = ~np.isnan(values)
        values = values[known]
        places = places[known]
        ordered = values[sort_rows(places, float_order(values))]
        counts = np.bincount(places, minlength=size + 1)
        filled = counts > 0
        starts = (np.cumsum(counts) - counts)[filled]
        table = np.full((3 + len(self.quantiles), size + 1), np.nan)
        table[0, filled] = np.bincount(places, values, size + 1)[filled] / counts[filled]
        for line, quantile in enumerate([0, 1, *self.quantiles], 1):
            place = starts + quantile * (counts[filled] - 1)
            below = ordered[np.floor(place).astype(int)]
            above = ordered[np.ceil(place).astype(int)]
            table[line, filled] = below + (above - below) * (place % 1)
        return table

    def parts(self, context: FeatureContext) -> Iterator[Part]:
        statistics = [
            "mean",
            "min",
            "max",
            *("median" if q == 0.5 else f"q{100 * q:g}" for q in self.quantiles),
        ]
        for i, key in enumerate(self.all_keys()):
            names = [
                feature_name(s, key, f"of {name}")
                for name in context.fitted(self)["names"]
                for s in statistics
            ]
            yield Part(names, partial(self._fill, i, key), key)

    def _fill(self, i: int, key: Key, view: View, _: Ids, out: Array) -> None:
        fitted = view.context.fitted(self)
        places = find_keys(fitted[f"keys{i}"], _parts(view.context, key, view.rows))
        for line, values in zip(out, fitted[f"table{i}"], strict=True):
            line[:] = gather(values, places)


def _parts(context: FeatureContext, key: Key, rows: Array) -> list[Ids]:
    return [replace(ids, codes=gather(ids.codes, rows)) for ids in map(context.ids, key)]


def _snapshot_features(
    context: FeatureContext, rows: Array, only: Callable[[Part], bool]
) -> Features:
    """Return other generators' features for rows of the snapshot, which see the snapshot alone."""
    assert isinstance(context.plan, Plan)
    layout = FeatureLayout.of(context.plan, context, only)
    return dense_features(context, context.timeline.reads_at(rows, context.snapshot), layout)
