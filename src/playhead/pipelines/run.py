"""A trained run, and what it does: `predict`, `replay` and `observe`."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from playhead.base.arrays import Array, Arrays
from playhead.base.errors import InputError, nearest
from playhead.base.places import Place
from playhead.base.work import logger, thread_limit
from playhead.data.further import as_events, under_its_own_settings
from playhead.data.ids import spell
from playhead.data.log import Log
from playhead.data.merge import FEWEST_ROWS_OF_A_BATCH
from playhead.data.reader import Reader
from playhead.data.settings import NO_TARGET
from playhead.data.tables import Table
from playhead.data.writing import as_written
from playhead.features.table import Features
from playhead.history.clocks import Ticks
from playhead.history.events import Events
from playhead.history.queries import Queries
from playhead.pipelines.config import Config
from playhead.pipelines.doubts import changed_gaps, doubts_about, stale_logs, warn_of
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.history import Added, History
from playhead.pipelines.holdout import LocalHoldout, Predictions
from playhead.pipelines.results import Results, scored_rows
from playhead.tasks.forecast import query_index


class Frames(NamedTuple):
    """Each has the features and then the target, under the rows' numbers in the training file.

    Those of a forecast have a `label`, under the user and the cut-off.
    """

    train: pd.DataFrame
    validation: pd.DataFrame


class Asked(NamedTuple):
    """A file of rows to predict, at three steps of its way."""

    table: Table
    log: Log
    features: Features


@dataclass(repr=False)
class TrainedRun:
    """A config with its history, its fitted models and its scores."""

    config: Config
    reader: Reader
    history: History
    validated: Ensemble
    """The models that the validation score is for."""
    final: Ensemble
    """The refit, which predicts."""
    blend: Arrays
    results: Results
    intervals: Arrays = field(default_factory=dict)
    """For a forecast of amounts, the models of its `low` and `high`."""
    path: Place | None = None
    versions: dict[Path, str | None] = field(default_factory=dict)
    """Each folder that this run, or one that it came from, was read from or saved to, with its
    digest at that time."""

    def __repr__(self) -> str:
        name = str(self.path or "unsaved")
        return f"Run({name!r}, {self.metrics['metric']}={self.metrics['validation']:.4f})"

    @property
    def metrics(self) -> dict[str, Any]:
        """The scores, as in the run's `metrics.json`."""
        return self.results.metrics

    @property
    def record(self) -> dict[str, Any]:
        """Notes, versions, the inputs' fingerprints, and what was read and observed."""
        return self.results.record

    @property
    def predictions(self) -> pd.DataFrame | None:
        """The predictions for the config's test file, if it has one."""
        return self.results.table("predictions")

    @property
    def positive(self) -> str | None:
        """The target's value whose chance the predictions are. None where they are amounts."""
        return self.metrics["positive"]

    @property
    def log(self) -> Log:
        """All the events of its history. This reads them all."""
        return self.history.log

    @property
    def training_log(self) -> Log:
        """The same, without the rows that it has observed since training."""
        return self.log.head(self.record["read"]["rows"])

    @property
    def training_logs(self) -> dict[str, Log]:
        """The further logs, likewise."""
        return {
            name: further.log.head(self.record["logs"][name]["rows"])
            for name, further in self.history.further.items()
        }

    @property
    def knows_rows_by_content(self) -> bool:
        """Whether two rows with equal contents must be one event.

        If not, only an id or a whole file shows that something is sent again.
        """
        return self.record["knows_rows_by_content"]

    def predict(self, rows: Any, join: Any = (), log: Mapping[str, Any] = {}) -> pd.DataFrame:
        """Return a prediction for each row, under the frame's index if it has one.

        Args:
            rows: A file or a frame. Labels in it are ignored, and no row sees another.
            join: Newer side tables: files named like those that they replace, or a mapping from
                a join's name.
            log: By a further log's name, a file or a frame of its newer events. Those that the
                run has count once.
        """
        run = self._with_events_of(log)
        asked = run.features(rows, join=join)
        warn_of(doubts_about(self.config, self.record, run.history, asked.log))
        return self.submission(asked.table, self.estimate(asked.features).blended)

    def replay(self, rows: Any, join: Any = (), log: Mapping[str, Any] = {}) -> pd.DataFrame:
        """Predict labelled rows tick by tick, each after the earlier ones have entered history.

        The run itself does not change. The arguments are those of `predict`.
        """
        run = self._with_events_of(log)
        asked = run.features(rows, live=True, join=join)
        warn_of(changed_gaps(self.record, self.history.schema, asked.log, outcomes=True))
        warn_of(stale_logs(self.record, run.history, asked.log))
        return self.submission(asked.table, self.estimate(asked.features).blended)

    def observe(self, rows: Any, join: Any = (), log: str | None = None) -> Self:
        """Return a run with the same models, and with the rows added to its history.

        A row that it has already counts once. With `log`, the rows and any side tables belong to
        that further log. The other arguments are those of `predict`.
        """
        run = replace(self, history=self.history.copy(), results=self.results.copy(), path=None)
        with thread_limit(self.config.threads):
            if log is None:
                run._observe_in_main_log(rows, join)
            else:
                reader = self.reader_of(log).with_sides(join)
                run.reader = replace(self.reader, further=self.reader.further | {log: reader})
                added = run.add_to(log, rows)
                logger.info("The log %s has %d new events.", log, added.added)
        return run

    def _observe_in_main_log(self, rows: Any, join: Any) -> None:
        reader = self.reader.with_sides(join)
        table = reader.table(rows)
        events = reader.events(table, self.history.schema)
        if events.has_events:
            warn_of(changed_gaps(self.record, self.history.schema, events))
        digest = self.batch_digest(events, rows)
        added = self.add_events(events, table.source, digest)
        message = "%s: of %d rows, %d are new and %d fill in a label or an outcome."
        logger.info(message, table.source, len(table), *added)
        self.note_batch(table.source, digest, len(table), added)
        self.reader = reader.settled() if events.has_events else reader

    def _with_events_of(self, logs: Mapping[str, Any]) -> Self:
        if not isinstance(logs, Mapping):
            raise InputError("log: should be a mapping from a further log's name to its events.")
        run = self
        for name, rows in logs.items():
            run = run.observe(rows, log=name)
        return run

    def reader_of(self, log: str) -> Reader:
        """Return a further log's reader. Raise InputError if the run has no such log."""
        readers = self.reader.further
        if log not in readers:
            raise InputError(f"--log: the run has no further log {log!r}. {nearest(log, readers)}")
        return readers[log]

    def add_to(self, log: str, rows: Any) -> Added:
        """Change this run's own history, by a file or a frame of a further log's events."""
        reader = self.reader_of(log)
        with under_its_own_settings(log):
            table = reader.table(rows)
            events = as_events(reader.later_log(table, self.history.further[log].schema))
        by_content = self.record["logs"][log]["knows_rows_by_content"]
        digest = None if by_content else _digest(events, rows, log)
        if self._has_observed(digest):
            events = events.head(0)
        added = self.history.add_to(log, events, table.source, by_content)
        if digest and added.added:
            self.note_batch(table.source, digest, len(table), added)
        return added

    def frames(self) -> Frames:
        """Return the features and labels that the validated models were trained and scored on."""
        with thread_limit(self.config.threads):
            holdout = self.holdout()

        def frame(queries: Queries, features: Features) -> pd.DataFrame:
            own = features.take(generators=self.config.generators()).frame()
            own[self.config.data.target] = queries.labels
            if self.config.forecast:
                return own.rename(columns={NO_TARGET: "label"}).set_axis(query_index(queries))
            return own.set_axis(pd.Index(queries.rows, np.int64, name="row")).sort_index()

        return Frames(
            train=frame(holdout.training.queries, holdout.training.features),
            validation=frame(holdout.validation.queries, holdout.validation.features),
        )

    def holdout(self, config: Config | None = None) -> LocalHoldout:
        """Make the validation again, on the very rows that it scored, or with other features."""
        events = Events.of(self.config.the_clock, self.training_log)
        is_held = None if self.config.forecast else self.held_out()
        fitted = None if config else self.history.engine.fitted
        return LocalHoldout.of(
            config or self.config,
            events,
            self.training_logs,
            is_held=is_held,
            fitted=fitted,
        )

    def held_out(self) -> Array:
        """Mark the rows of the training file that were held out."""
        log = self.training_log
        clock = self.config.the_clock
        is_held = self.config.the_validation.held(log, clock, self.config.seed)
        # Labels that came later could move the split, so the scored rows are taken from the record.
        is_held &= ~(log.is_labelled & clock.matching(log))
        is_held[self.results.validation["row"]] = True
        return is_held

    def add_events(self, events: Log, source: str, digest: str | None) -> Added:
        """Change this run's own history, unless it has had the batch with this `batch_digest`."""
        if self._has_batch(digest, len(events)):
            events = events.take(np.zeros(0, np.int32))
        return self.history.add(events, source, self.knows_rows_by_content)

    def note_batch(self, source: str, digest: str | None, rows: int, added: Added) -> None:
        """Put a batch of events on record."""
        batch = {"source": source, "digest": digest, "rows": rows, **added._asdict()}
        self.record["observed"] = [*self.record["observed"], batch]

    def batch_digest(self, events: Log, source: Any) -> str | None:
        """Return what shows that these events, as a whole, were sent before.

        It is None where each row shows that for itself.
        """
        return None if self.knows_rows_by_content else _digest(events, source)

    def require_target(self) -> None:
        """Raise InputError unless it predicts rows."""
        if self.config.forecast:
            raise InputError(
                "This run makes a forecast for each user, and predicts no rows. Use `forecast`, "
                "after `observe` if there are newer events."
            )

    def features(self, rows: Any, live: bool = False, join: Any = ()) -> Asked:
        """Read rows to predict, and make their features: as `predict` does, or `live`."""
        self.require_target()
        with thread_limit(self.config.threads):
            reader = self.reader.with_sides(join)
            table = reader.table(rows)
            log = reader.later_log(table, self.history.schema, "required" if live else "ignored")
            if live:
                features = self.history.replayed(log, table.source, self.knows_rows_by_content)
            else:
                features = self.history.features(log)
        return Asked(table, log, features)

    def estimate(self, features: Features) -> Predictions:
        """Return what the final models make of these features."""
        with thread_limit(self.config.threads):
            members = self.final.members(features)
        return Predictions(members, self.final.blended(self.blend, members, features))

    def scored(self, table: Table, rows: Log, members: Array, predictions: Array) -> pd.DataFrame:
        """Return predicted rows as the leaderboard wants them."""
        no_ticks = np.zeros(len(rows), np.int64)
        truth = self.config.task().truth(Queries.of(rows, Ticks(no_ticks, no_ticks)))
        frame = scored_rows(rows, truth, self.config.model_names, members, predictions)
        id_column = self.config.data.id
        if id_column and table.find(id_column):
            frame["id"] = spell(table.cells(id_column).values).to_pandas()
        return frame

    def submission(self, table: Table, predictions: Array) -> pd.DataFrame:
        """Return predictions as users get them: under the target's name, beside any ids."""
        data = self.config.data
        columns = {}
        if data.id and table.find(data.id):
            columns[data.id] = as_written(table.cells(data.id).values)
        elif data.id:
            message = "%s has no column %r, so the predictions have no id."
            logger.info(message, table.source, data.id)
        frame = pd.DataFrame(columns | {data.target: predictions})
        return frame if table.index is None else frame.set_axis(table.index)

    def _has_observed(self, digest: str | None) -> bool:
        digests = (batch["digest"] for batch in self.record["observed"])
        return digest is not None and digest in digests

    def _has_batch(self, digest: str | None, rows: int) -> bool:
        """Return whether it has had a batch of so many rows, as its training file or since."""
        if digest is None:
            return False
        if self._has_observed(digest):
            return True
        is_as_long = rows == self.record["read"]["rows"]
        return is_as_long and digest == self.batch_digest(self.training_log, None)


def _digest(events: Log, source: Any, log: str = "") -> str | None:
    """A few rows can equal an earlier batch by chance, so they count only as the same file."""
    if events.row_ids.any():
        return None
    hashes = events.row_hashes()
    contents = hashes.tobytes() + log.encode()
    if len(np.unique(hashes)) >= FEWEST_ROWS_OF_A_BATCH:
        return hashlib.sha256(contents).hexdigest()
    if isinstance(source, str | Path):
        return hashlib.sha256(contents + str(source).encode()).hexdigest()
    return None
