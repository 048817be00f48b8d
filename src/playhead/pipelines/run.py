"""A trained run, and what it does: `predict`, `replay` and `observe`."""

import contextlib
import copy
import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from playhead.base.arrays import Array, Arrays
from playhead.base.places import Place, place
from playhead.base.work import Stopwatch, logger, thread_limit
from playhead.data.coverage import usual_gaps
from playhead.data.ids import spell
from playhead.data.log import Log
from playhead.data.merge import (
    FEWEST_ROWS_OF_A_BATCH,
    Merged,
    as_stretch_of,
    has_fine_times,
    merge,
    without_reused_ids,
)
from playhead.data.reader import Reader
from playhead.data.tables import Table
from playhead.features.context import FittedGenerators
from playhead.features.table import Features
from playhead.pipelines.config import Config
from playhead.pipelines.doubts import changed_gaps, doubts_about, warn_of
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.history import History
from playhead.pipelines.results import Results, periods_of, scored_rows, truth_of
from playhead.pipelines.trial import Trial

if TYPE_CHECKING:
    from playhead.serving.warm import Warm


class Frames(NamedTuple):
    """Each has the features and then the target, under the rows' numbers in the training file."""

    train: pd.DataFrame
    validation: pd.DataFrame


@dataclass(repr=False)
class Run:
    config: Config
    reader: Reader
    log: Log
    learnt: FittedGenerators
    validated: Ensemble
    """The models that the validation score is for."""
    final: Ensemble
    """The refit, which predicts."""
    blend: Arrays
    results: Results
    predictions: pd.DataFrame | None = None
    """For the test file."""
    path: Place | None = None
    versions: dict[Path, str | None] = field(default_factory=dict)
    """Each folder that this run, or one that it came from, was read from or saved to, with its digest at that time."""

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
        return replace(
            self.log, arrays={name: values[:rows] for name, values in self.log.arrays.items()}
        )

    @cached_property
    def knows_rows_by_content(self) -> bool:
        """Whether two rows with equal contents must be one event. If not, only an id or a whole file shows a retry."""
        return has_fine_times(self.training_log)

    @property
    def positive(self) -> str | None:
        """The target's value whose chance the predictions are. None where they are amounts."""
        return self.metrics["positive"]

    def __repr__(self) -> str:
        return f"Run({str(self.path or 'unsaved')!r}, {self.metrics['metric']}={self.metrics['validation']:.4f})"

    def _repr_html_(self) -> str:
        from playhead.inspection.summary import summary

        return summary(self.results).html()

    def predict(self, rows: Any, join: Any = ()) -> pd.DataFrame:
        """A prediction for each row of a file or frame, under the frame's index. Labels, if any, are ignored."""
        table, later, features = self.features(rows, join=join)
        warn_of(self.doubts(later))
        return self.submission(table, self.estimate(features)[1])

    def replay(self, rows: Any, join: Any = ()) -> pd.DataFrame:
        """Tick by tick: predict labelled rows, then add them to history. The run itself does not change."""
        table, later, features = self.features(rows, live=True, join=join)
        warn_of(changed_gaps(self.record, self.log, later, outcomes=True))
        return self.submission(table, self.estimate(features)[1])

    def observe(self, rows: Any, join: Any = ()) -> Self:
        """The same models, with the rows added to history. A row that it has already counts once."""
        with thread_limit(self.config.threads):
            reader = self.reader.with_sides(join)
            table = reader.table(rows)
            events = reader.events(table, self.log)
            warn_of(changed_gaps(self.record, self.log, events) if events.has_events else [])
            digest = self.batch_digest(events, rows)
            if self.has_batch(digest, len(events)):
                events = events.take(np.zeros(0, np.int32))
            merged = merge(self.log, events, table.source, self.knows_rows_by_content)
        counts = {
            "rows": len(table),
            "added": len(merged.log) - len(self.log),
            "filled": len(merged.filled),
        }
        logger.info(
            "%s: of %d rows, %d are new and %d fill in a label or an outcome.",
            table.source,
            *counts.values(),
        )
        reader = reader.settled() if merged.log.sides is events.sides else reader
        noted = self.with_batch({"source": table.source, "digest": digest, **counts})
        return replace(noted, reader=reader, log=merged.log, path=None)

    def batch_digest(self, events: Log, source: Any) -> str | None:
        """What shows that these events, as a whole, were sent before. None where each row shows that for itself.

        A few rows can equal an earlier batch by chance, so they are known again only as the same file.
        """
        if self.knows_rows_by_content or events.row_ids.any():
            return None
        hashes = events.row_hashes()
        if len(np.unique(hashes)) >= FEWEST_ROWS_OF_A_BATCH:
            return hashlib.sha256(hashes.data).hexdigest()
        if isinstance(source, str | Path):
            return hashlib.sha256(hashes.tobytes() + str(source).encode()).hexdigest()
        return None

    def has_batch(self, digest: str | None, rows: int) -> bool:
        """Whether the history holds a batch of so many `rows`, as the training file or as one that it observed."""
        known = [batch["digest"] for batch in self.record["observed"]]
        if digest and rows == self.record["read"]["rows"]:
            known.append(self.batch_digest(self.training_log, None))
        return digest is not None and digest in known

    def with_batch(self, batch: dict[str, Any]) -> Self:
        """With one more batch of events in its record."""
        record = self.record | {"observed": [*self.record["observed"], batch]}
        run = copy.copy(
            self
        )  # unlike `replace`, this keeps `knows_rows_by_content`, which reads the whole log
        run.results = replace(self.results, record=record)
        return run

    def frames(self) -> Frames:
        """The features and labels that the validated models were trained and scored on, for any other library."""
        with thread_limit(self.config.threads):
            trial = self.trial()

        def frame(features: Features, rows: Array) -> pd.DataFrame:
            own = features.take(generators=self.config.generators()).frame()
            own[self.config.data.target] = self.log.target[rows]
            return own.set_axis(pd.Index(rows, name="row")).sort_index()

        past_rows = np.flatnonzero(~self.held_out())
        return Frames(
            frame(trial.train, past_rows[trial.train_rows]),
            frame(trial.validation, trial.held_rows),
        )

    def trial(self) -> Trial:
        """The run's validation made again, on the very rows that it scored."""
        history = History.of(self.config, self.training_log)
        return Trial.of(history, Stopwatch(quiet=True), self.learnt, self.held_out())

    def held_out(self) -> Array:
        """Which rows of the training file were held out. The scored ones are on record, whatever labels came later."""
        log = self.training_log
        clock = self.config.the_clock
        is_held = self.config.the_validation.held(log, clock, self.config.seed)
        is_held &= ~(log.is_labelled & clock.matching(log))
        is_held[self.results.validation["row"]] = True
        return is_held

    def warm(self, late: str | None = None) -> "Warm":
        """The run with its statistics held in memory, to take events and score rows in milliseconds.

        Events and labels may come up to `late` out of order, such as `5m`, at no extra cost.
        """
        from playhead.serving.warm import Warm

        return Warm(self, late)

    def explain(self, row: Any) -> pd.DataFrame:
        """Why one row, given as a dict or a frame, got its prediction: contributions that sum to it."""
        from playhead.inspection.contributions import explain

        return explain(self, row)

    def save(self, out: str | Path, force: bool = False) -> None:
        from playhead.pipelines.store import save

        save(self, place(out), force)

    def features(
        self, rows: Any, live: bool = False, join: Any = ()
    ) -> tuple[Table, Log, Features]:
        with thread_limit(self.config.threads):
            reader = self.reader.with_sides(join)
            table = reader.table(rows)
            later = reader.later_log(table, self.log, "required" if live else "ignored")
            history = History.of(self.config, self.log)
            if not live:
                return table, later, history.features(self.learnt, later)
            return (
                table,
                later,
                history.replayed(self.learnt, later, self._with_replayed(later, table.source)),
            )

    def _with_replayed(self, rows: Log, source: str) -> Merged:
        """The history with the rows in it once, or else they would see their own labels."""
        rows = without_reused_ids(self.log, rows)
        is_known_row_by_row = self.knows_rows_by_content or rows.row_ids.any()
        stretch = None if is_known_row_by_row else as_stretch_of(self.log, rows)
        return stretch or merge(self.log, rows, source, self.knows_rows_by_content)

    def estimate(self, features: Features) -> tuple[Array, Array]:
        """Each model's predictions, and the blend's."""
        with thread_limit(self.config.threads):
            members = self.final.members(features)
        return members, self.final.blended(self.blend, members, features)

    def note_usual_gaps(self) -> None:
        """Record the unknown ids, missed joins and blanks of the validation rows, to compare later rows with."""
        self.record["gaps"] = usual_gaps(
            self.training_log, self.results.validation["row"].to_numpy()
        )

    def keep_test(self, table: Table, later: Log, members: Array, predictions: Array) -> None:
        self.results.test = self.scored(table, later, members, predictions).drop(
            columns=["label", "weight"]
        )
        self.predictions = self.submission(table, predictions)

    def scored(self, table: Table, later: Log, members: Array, predictions: Array) -> pd.DataFrame:
        """The rows, as the leaderboard wants them."""
        truth = truth_of(later, periods_of(later, self.config.the_validation))
        rows = scored_rows(later, truth, self.config.model_names, members, predictions)
        name = self.config.data.id
        return (
            rows.assign(id=spell(table.cells(name).values).to_pandas())
            if name and table.find(name)
            else rows
        )

    def submission(self, table: Table, predictions: Array) -> pd.DataFrame:
        data = self.config.data
        columns = {}
        if data.id and table.find(data.id):
            ids = table.cells(data.id).values
            with contextlib.suppress(pa.ArrowException):  # numbers stay numbers, and 007 stays 007
                ids = (
                    ids.cast(pa.int64())
                    if ids.cast(pa.int64()).cast(pa.string()).equals(ids)
                    else ids
                )
            columns[data.id] = ids.to_pandas(integer_object_nulls=True)
        elif data.id:
            logger.info(
                "%s has no column %r, so the predictions have no id.", table.source, data.id
            )
        frame = pd.DataFrame(columns | {data.target: predictions})
        return frame if table.index is None else frame.set_axis(table.index)

    def doubts(self, later: Log) -> list[str]:
        """How rows to predict are unlike the validation rows."""
        return doubts_about(self.config, self.record, self.log, later)
