"""What runs of earlier formats lack, worked out as they are opened. Their files stay as they are.

Formats 1 and 2 keep their events in one Parquet file, and no states. Those are built when the run
first predicts, and are written when it is saved again.
"""

from dataclasses import replace

import numpy as np

from playhead.data.coverage import usual_gaps
from playhead.data.ids import Vocabulary, spell
from playhead.data.log import Log
from playhead.data.merge import has_fine_times
from playhead.history.store import EventStore
from playhead.pipelines.folder import Folder
from playhead.pipelines.results import Results
from playhead.pipelines.run import TrainedRun

FIRST_WITH_STATES = 3


def upgrade_results(results: Results, folder: Folder) -> None:
    """Fill in what can be known without the history."""
    results.record.setdefault("logs", {})
    if folder.format > 1:
        return
    classes = folder.contents["facts"]["classes"]
    results.record["warnings"] = []
    results.metrics["positive"] = classes[1] if classes else None
    for rows in (results.validation, results.test, results.answers):
        if rows is not None and "period" not in rows:
            rows["period"] = 0


def events_in_parquet(folder: Folder, schema: Log) -> EventStore:
    """Read the events of a run in format 1 or 2."""
    rows = folder.table("history/rows")
    log = replace(schema, arrays={name: np.array(rows[name]) for name in rows.column_names})
    if folder.format == 1:
        if log.data.id:  # it holds the ids' hashes alone, which then order its ties
            log.arrays["serial"] = np.zeros(len(log), np.int64)
        # Instants and decimals had a spelling for each resolution.
        for name, vocabulary in log.vocabularies.items():
            log.vocabularies[name] = Vocabulary(spell(vocabulary.labels), vocabulary.known)
    return EventStore.of(log)


def upgrade_record(run: TrainedRun, run_format: int) -> None:
    """Fill in what takes the history to know."""
    if run_format == 1:
        validation_rows = run.results.validation["row"].to_numpy()
        run.record["gaps"] = usual_gaps(run.training_log, validation_rows)
    if run_format < FIRST_WITH_STATES:
        run.record["knows_rows_by_content"] = has_fine_times(run.training_log)
