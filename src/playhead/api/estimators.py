"""Playhead inside scikit-learn: the features as a transformer, and validations for `cv=`."""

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

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.data.arrow import as_arrow, is_text
from playhead.data.sources import read_table
from playhead.features.generator import portable
from playhead.history.store import EventStore
from playhead.history.timeline import Timeline
from playhead.pipelines.config import load_config
from playhead.pipelines.featurize import features_of_events
from playhead.pipelines.history import History
from playhead.pipelines.opening import OpenedLog, open_log

LABEL = "(label)"


def _read(rows: Any, labels: Any, data: Mapping[str, Any], **sections: Any) -> OpenedLog:
    """Read X and y as the training file of a config with these sections."""
    table = read_table(rows, what="X")
    column = pa.nulls(len(table)) if labels is None else as_arrow(np.ravel(labels))
    if len(column) != len(table):
        raise InputError(f"X has {len(table)} rows, and y {len(column)}.")
    data = {**data, "train": table.arrow.append_column(LABEL, column), "target": LABEL}
    if is_text(column.type):
        classes = pc.unique(column).drop_null().to_pylist()
        if len(classes) == 2:
            data.setdefault("positive", max(classes))  # as scikit-learn's classifiers take it
    given = {name: value for name, value in sections.items() if value is not None}
    return open_log(load_config({"data": data, **given}))


class Featurizer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A config's features as a scikit-learn transformer.

    `fit_transform` gives each row the features of its own past. `transform` takes its rows as rows
    to predict. So the two differ on the training rows, as with scikit-learn's `TargetEncoder`.

    Args:
        features: The generators, as in a config.
        data: The columns' roles, such as `{"user": "user_id", "time": "ts"}`.
        clock: The clock, as in a config.
        seed: The seed of the generators that learn.
    """

    def __init__(
        self, features: Any, data: Mapping[str, Any], clock: Any = None, seed: int = 0
    ) -> None:
        self.features = features
        self.data = data
        self.clock = clock
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        """Take the rows of `X`, with the labels `y`, as history."""
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> pd.DataFrame:
        """As `fit`, and return each row's features from the rows before it."""
        opened = _read(X, y, self.data, features=self.features, clock=self.clock, seed=self.seed)
        timeline = Timeline.of(opened.events)
        engine = opened.engine().fit(timeline)
        frame = features_of_events(engine, timeline).frame()
        self.reader_ = opened.reader
        self.history_ = History(opened.events.clock, engine, EventStore.of(opened.events.log))
        self.names_ = np.array([portable(name) for name in frame.columns], object)
        inputs = [name for name in self.reader_.facts.columns if name != LABEL]
        self.feature_names_in_ = np.array(inputs, object)
        self.n_features_in_ = len(inputs)
        return self._labelled(frame, X)

    def transform(self, X: Any) -> pd.DataFrame:
        """Return the features of rows to predict. None of them sees another."""
        check_is_fitted(self)
        rows = self.reader_.later_log(self.reader_.table(X), self.history_.schema)
        return self._labelled(self.history_.features(rows).frame(), X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the features' names."""
        check_is_fitted(self)
        return self.names_

    def _labelled(self, frame: pd.DataFrame, rows: Any) -> pd.DataFrame:
        frame = frame.set_axis(self.names_, axis=1)
        return frame.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else frame


@dataclass
class Splitter(BaseCrossValidator):  # type: ignore[misc]
    """A config's validation as a `cv=` object. A cut gives a split for each of its `periods`.

    Args:
        validation: The validation, as in a config.
        data: The columns' roles, as for `Featurizer`.
        clock: The clock, as in a config.
        seed: The seed of a validation that draws its rows.
    """

    validation: Any
    data: Mapping[str, Any] = field(default_factory=dict)
    clock: Any = None
    seed: int = 0

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return how many splits there are. The arguments are ignored."""
        return self.validation.get("periods", 1) if isinstance(self.validation, Mapping) else 1

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Yield the numbers of the training rows and of the validation rows, the latest first."""
        table = read_table(X, what="X")
        labels = np.zeros(len(table))  # every row is there to be scored
        sections = {"features": [], "clock": self.clock, "validation": self.validation}
        config, events, *_ = _read(table, labels, self.data, **sections)
        rows = np.arange(len(events))
        for _ in range(self.get_n_splits()):
            log = events.log.take(rows)
            is_held = config.the_validation.held(log, events.clock, self.seed)
            yield rows[~is_held], rows[is_held & events.clock.matching(log)]
            rows = rows[~is_held]
