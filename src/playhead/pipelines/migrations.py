"""What a run of format 1 lacks, worked out as it is opened. Its files stay as they are."""

import numpy as np

from playhead.data.ids import Vocabulary, spell
from playhead.pipelines.results import Results
from playhead.pipelines.run import Run


def upgrade_results(results: Results, classes: list[str] | None) -> None:
    """For what is read without the history."""
    results.record["warnings"] = []
    results.metrics["positive"] = classes[1] if classes else None
    for rows in (results.validation, results.test, results.answers):
        if rows is not None and "period" not in rows:
            rows["period"] = 0


def upgrade_run(run: Run) -> None:
    if run.config.data.id:  # it holds the ids' hashes alone, which then order its ties
        run.log.arrays["serial"] = np.zeros(len(run.log), np.int64)
    for (
        name,
        vocabulary,
    ) in run.log.vocabularies.items():  # instants and decimals had a spelling for each resolution
        run.log.vocabularies[name] = Vocabulary(spell(vocabulary.labels), vocabulary.known)
    run.note_usual_gaps()
