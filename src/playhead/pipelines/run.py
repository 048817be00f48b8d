"""A trained run, and what it does: `predict`, `replay` and `observe`."""

import contextlib
import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from playhead.base.arrays import Array, Arrays
from playhead.base.work import logger, thread_limit
from playhead.data.ids import spell
from playhead.data.log import Log
from playhead.data.merge import merge
from playhead.data.reader import Reader
from playhead.data.tables import Table
from playhead.features.scene import Learnt
from playhead.features.table import Features
from playhead.pipelines.config import Config
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.history import History
from playhead.reporting.results import Results, scored_rows
from playhead.validation.shapes import WORDS, shape_of

if TYPE_CHECKING:
    from playhead.pipelines.warm import Warm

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
    results: Results
    predictions: pd.DataFrame | None = None
    """For the test file."""
    path: Path | None = None

    @property
    def metrics(self) -> dict[str, Any]:
        return self.results.metrics

    @property
    def record(self) -> dict[str, Any]:
        """Notes, versions, the inputs' fingerprints, and what was read and observed."""
        return self.results.record

    @property
    def training_log(self) -> Log:
        """Without the rows that it has observed since."""
        rows = self.record["read"]["rows"]
        return replace(self.log, arrays={name: values[:rows] for name, values in self.log.arrays.items()})

    @property
    def knows_rows_by_content(self) -> bool:
        """Whether a row that equals one of the history must be that row. If not, only an id or a whole file tells."""
        return bool(self.config.data.time) and self.record["read"]["duplicates"] <= self.record["read"]["rows"] / 200

    def __repr__(self) -> str:
        return f"Run({str(self.path or 'unsaved')!r}, {self.metrics['metric']}={self.metrics['validation']:.4f})"

    def _repr_html_(self) -> str:
        return self.results.summary().html()

    def predict(self, rows: Any, join: Any = ()) -> pd.DataFrame:
        """A prediction for each row of a file or frame. Their labels, if any, are ignored."""
        table, later, features = self.features(rows, join=join)
        for doubt in self.doubts(later):
            logger.warning("%s", doubt)
        return self.submission(table, self.estimate(features)[1])

    def replay(self, rows: Any, join: Any = ()) -> pd.DataFrame:
        """Tick by tick: predict labelled rows, then add them to history. The run itself does not change."""
        table, _, features = self.features(rows, live=True, join=join)
        return self.submission(table, self.estimate(features)[1])

    def observe(self, rows: Any, join: Any = ()) -> Self:
        """The same models, with the rows added to history. A row that it has already counts once."""
        with thread_limit(self.config.threads):
            reader = self.reader.with_sides(join)
            table = reader.table(rows)
            events = reader.events(table, self.log)
            digest = hashlib.sha256(events.own_values().data).hexdigest()
            is_anonymous = not (self.knows_rows_by_content or np.any(events.arrays.get("row", 0)))
            if is_anonymous and digest in [earlier["digest"] for earlier in self.record["observed"]]:
                events = events.take(np.zeros(0, np.int32))
            merged = merge(self.log, events, table.source, self.knows_rows_by_content)
        added = len(merged.log) - len(self.log)
        counts = {"rows": len(table), "added": added, "filled": len(merged.filled)}
        logger.info("%s: of %d rows, %d are new and %d fill in a label or an outcome.", table.source, *counts.values())
        record = self.record | {
            "observed": [*self.record["observed"], {"source": table.source, "digest": digest, **counts}]
        }
        reader = reader.settled() if merged.log.sides is events.sides else reader
        return replace(self, reader=reader, log=merged.log, results=replace(self.results, record=record), path=None)

    def warm(self, late: str | None = None) -> "Warm":
        """The run with its statistics held in memory, to take events and score rows in milliseconds.

        Events and labels may come up to `late` out of order, such as `5m`, at no extra cost.
        """
        from playhead.pipelines.warm import Warm

        return Warm(self, late)

    def explain(self, row: Any) -> pd.DataFrame:
        """Why one row, given as a dict or a frame, got its prediction: contributions that sum to it."""
        from playhead.pipelines.contributions import explain

        return explain(self, row)

    def save(self, out: str | Path, force: bool = False) -> None:
        from playhead.pipelines.store import save

        save(self, Path(out), force)

    def features(self, rows: Any, live: bool = False, join: Any = ()) -> tuple[Table, Log, Features]:
        with thread_limit(self.config.threads):
            reader = self.reader.with_sides(join)
            table = reader.table(rows)
            later = reader.later_log(table, self.log, "required" if live else "ignored")
            return table, later, History.of(self.config, self.log).features(self.learnt, later, live)

    def estimate(self, features: Features) -> tuple[Array, Array]:
        """Each model's predictions, and the blend's."""
        members = self.final.members(features)
        return members, self.final.blended(self.blend, members, features)

    def keep_test(self, table: Table, later: Log, members: Array, predictions: Array) -> None:
        self.results.test = self.scored(table, later, members, predictions).drop(columns=["label", "weight"])
        self.predictions = self.submission(table, predictions)

    def scored(self, table: Table, later: Log, members: Array, predictions: Array) -> pd.DataFrame:
        """The rows, as the leaderboard wants them."""
        rows, name = scored_rows(later, self.config.model_names, members, predictions), self.config.data.id
        return rows.assign(id=spell(table.cells(name).values).to_pandas()) if name and table.find(name) else rows

    def submission(self, table: Table, predictions: Array) -> pd.DataFrame:
        data, columns = self.config.data, {}
        if data.id and table.find(data.id):
            ids = table.cells(data.id).values
            with contextlib.suppress(pa.ArrowException):  # numbers stay numbers, and 007 stays 007
                ids = ids.cast(pa.int64()) if ids.cast(pa.int64()).cast(pa.string()).equals(ids) else ids
            columns[data.id] = ids.to_pandas(integer_object_nulls=True)
        elif data.id:
            logger.info("%s has no column %r, so the predictions have no id.", table.source, data.id)
        return pd.DataFrame(columns | {data.target: predictions})

    def doubts(self, later: Log) -> list[str]:
        """How rows to predict are unlike the validation rows."""
        if len(later) < FEWEST_ROWS_WITH_A_SHAPE:
            return []
        validated, found, where = (
            self.record["shape"],
            shape_of(self.log, later),
            getattr(self.config.clock, "where", {}),
        )
        if found != validated:
            how = f"they are {WORDS[found]}, and the run was validated on {WORDS[validated]}"
        elif self.config.the_validation.live and len(later) > 1.5 * len(np.unique(later.users.codes)):
            how = "they hold several events of each user at once, and each validation row saw the ones before it"
        elif (share := later.matches(where).mean()) < 0.9:
            how = f"{1 - share:.0%} of them do not match clock.where"
        else:
            return []
        return [
            f"The rows to predict are unlike the validation rows: {how}. Its score may not hold. To mirror them, name "
            "them as data.test and leave out `clock` and `validation`. If they have labels, `replay` scores them live."
        ]
