"""A trained run, and what it does: `predict` and `replay`."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from playhead.base.arrays import Arrays
from playhead.base.work import logger, thread_limit
from playhead.data.log import Log
from playhead.data.reader import Reader
from playhead.data.tables import Table
from playhead.features.scene import Learnt
from playhead.features.table import Features
from playhead.models.blends import apply_blend
from playhead.pipelines.config import Config
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.history import History
from playhead.validation.shapes import WORDS, shape_of

FEWEST_ROWS_WITH_A_SHAPE = 50


@dataclass(repr=False)
class Run:
    config: Config
    reader: Reader
    log: Log
    learnt: Learnt
    validated: Ensemble
    """The models that the validation score is for."""
    final: Ensemble
    """The refit, which predicts."""
    blend: Arrays
    metrics: dict[str, Any]
    record: dict[str, Any]
    """Notes, versions and the inputs' fingerprints."""
    validation: pd.DataFrame
    """Each validation row's number in the training file, its label, and the blend's and the models' predictions."""
    predictions: pd.DataFrame | None = None
    """For the test file."""
    path: Path | None = None

    def __repr__(self) -> str:
        return f"Run({str(self.path or 'unsaved')!r}, {self.metrics['metric']}={self.metrics['validation']:.4f})"

    def predict(self, rows: Any) -> pd.DataFrame:
        """A prediction for each row of a file or frame. Their labels, if any, are ignored."""
        return self._predict(rows, live=False)

    def replay(self, rows: Any) -> pd.DataFrame:
        """Tick by tick: predict labelled rows, then add them to history. The run itself does not change."""
        return self._predict(rows, live=True)

    def _predict(self, rows: Any, live: bool) -> pd.DataFrame:
        with thread_limit(self.config.threads):
            table = self.reader.table(rows)
            later = self.reader.later_log(table, self.log, labelled=live)
            for doubt in [] if live else self.doubts(later):
                logger.warning("%s", doubt)
            return self.submission(table, History.of(self.config, self.log).features(self.learnt, later, live))

    def submission(self, table: Table, features: Features) -> pd.DataFrame:
        data, columns = self.config.data, {}
        if data.id and table.find(data.id):
            ids = table.cells(data.id).values
            with contextlib.suppress(pa.ArrowException):  # numbers stay numbers, and 007 stays 007
                ids = ids.cast(pa.int64()) if ids.cast(pa.int64()).cast(pa.string()).equals(ids) else ids
            columns[data.id] = ids.to_pandas(integer_object_nulls=True)
        elif data.id:
            logger.warning("%s has no column %r, so the predictions have no id.", table.source, data.id)
        columns[data.target] = self.final.finish(apply_blend(self.blend, self.final.members(features)), features)
        return pd.DataFrame(columns)

    def doubts(self, later: Log) -> list[str]:
        """How rows to predict are unlike the validation rows."""
        if len(later) < FEWEST_ROWS_WITH_A_SHAPE:
            return []
        validated, found = self.record["shape"], shape_of(self.log, later)
        crowded = self.config.the_validation.live and len(later) > 1.5 * len(np.unique(later.users.codes))
        if found == validated and not crowded:
            return []
        words = "several events of each user at once" if found == validated else WORDS[found]
        return [
            f"The rows to predict are unlike the validation rows: they are {words}, and the run was validated on "
            f"{WORDS[validated]}. Its score may not hold. Name them as data.test and leave out `clock` and `validation`."
        ]
