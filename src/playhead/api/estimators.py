"""Playhead inside scikit-learn: the features as a transformer, and the validations as `cv=` objects."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.validation import check_is_fitted

from playhead.base.arrays import Array, rows_where
from playhead.base.errors import InputError
from playhead.data.arrow import as_arrow, is_text
from playhead.data.reader import Reader
from playhead.data.sources import read_table
from playhead.features import engine
from playhead.features.generator import portable
from playhead.pipelines.config import load_config
from playhead.pipelines.history import History, features_of, open_history

LABEL = "(label)"


def _read(
    rows: Any, labels: Any, data: Mapping[str, Any], **sections: Any
) -> tuple[History, Reader]:
    table = read_table(rows, what="X")
    column = pa.nulls(len(table)) if labels is None else as_arrow(np.ravel(labels))
    if len(column) != len(table):
        raise InputError(f"X has {len(table)} rows, and y {len(column)}.")
    data = {**data, "train": table.arrow.append_column(LABEL, column), "target": LABEL}
    if is_text(column.type) and len(classes := pc.unique(column).drop_null()) == 2:
        data.setdefault(
            "positive", max(classes.to_pylist())
        )  # as scikit-learn's classifiers take it
    given = {name: value for name, value in sections.items() if value is not None}
    return open_history(load_config({"data": data, **given}))[:2]


class Featurizer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """`features` and `clock` as in a config, and `data` with its roles, such as `{"user": "user_id", "time": "ts"}`.

    `fit_transform` gives each row the features of its own past. `transform` takes rows as rows to predict, so the two
    differ on the training rows, as with scikit-learn's `TargetEncoder`.
    """

    def __init__(
        self, features: Any, data: Mapping[str, Any], clock: Any = None, seed: int = 0
    ) -> None:
        self.features = features
        self.data = data
        self.clock = clock
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> pd.DataFrame:
        self.history_, self.reader_ = _read(
            X, y, self.data, features=self.features, clock=self.clock, seed=self.seed
        )
        config = self.history_.config
        timeline = self.history_.timeline()
        self.learnt_ = engine.fit(config.plan(), timeline)
        frame = features_of(config, timeline, self.learnt_, np.arange(len(timeline.log))).frame()
        self.names_ = np.array([portable(name) for name in frame.columns], object)
        self.feature_names_in_ = np.array(
            [name for name in self.reader_.facts.columns if name != LABEL], object
        )
        self.n_features_in_ = len(self.feature_names_in_)
        return _indexed_like(frame.set_axis(self.names_, axis=1), X)

    def transform(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        later = self.reader_.later_log(self.reader_.table(X), self.history_.log)
        return _indexed_like(
            self.history_.features(self.learnt_, later).frame().set_axis(self.names_, axis=1), X
        )

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self)
        return self.names_


def _indexed_like(frame: pd.DataFrame, rows: Any) -> pd.DataFrame:
    return frame.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else frame


@dataclass
class Splitter(BaseCrossValidator):  # type: ignore[misc]
    """A `validation`, with `data` and `clock` as for `Featurizer`. A cut gives a split for each of its `periods`."""

    validation: Any
    data: Mapping[str, Any] = field(default_factory=dict)
    clock: Any = None
    seed: int = 0

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.validation.get("periods", 1) if isinstance(self.validation, Mapping) else 1

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        table = read_table(X, what="X")
        labels = np.zeros(len(table))  # every row is there to be scored
        history = _read(
            table, labels, self.data, features=[], clock=self.clock, validation=self.validation
        )[0]
        clock = history.config.the_clock
        validation = history.config.the_validation
        rows = np.arange(len(history.log))
        for _ in range(self.get_n_splits()):
            log = history.log.take(rows)
            held = validation.held(log, clock, self.seed)
            yield rows[~held], rows[rows_where(held & clock.matching(log))]
            rows = rows[~held]
