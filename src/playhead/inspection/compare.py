"""`score` and `leaderboard`."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.errors import InputError, nearest
from playhead.base.files import locked
from playhead.base.places import Url, place
from playhead.base.settings import as_list
from playhead.base.work import logger
from playhead.data.ids import spell, uniform
from playhead.data.numbers import to_labels, to_numbers
from playhead.data.settings import as_source
from playhead.data.sources import read_table
from playhead.data.tables import Table
from playhead.data.writing import as_inert_text
from playhead.features.table import Features
from playhead.inspection.board import board
from playhead.pipelines.doubts import changed_gaps, warn_of
from playhead.pipelines.results import MEMBER, Results, truth_in
from playhead.pipelines.run import Run
from playhead.pipelines.store import RunLike, classes_of, load, results_of, save_scores
from playhead.validation.metrics import METRICS, metrics_for, scores
from playhead.validation.paired import interval

PUBLIC_SHARE = 0.3


def score(run: RunLike, answers: Any, *, allow_plugins: bool = False) -> dict[str, Any]:
    """Add the test score to a run, and return its metrics.

    `answers` has the labels of the run's test rows, by `id` or else in their order. For a run without a test file
    it has whole rows, which are predicted as the validation rows were: live, or frozen.
    """
    path = run.path if isinstance(run, Run) else place(run)
    with locked(path) if path else nullcontext():
        results = results_of(run)
        if results.test is None:
            live = results.config["validation"]["live"]
            add_test_scores(
                results, predicted(load(run, allow_plugins=allow_plugins), answers, live)[0]
            )
        else:
            add_test_scores(results, answered(run, results, read_table(answers)))
        if path:
            save_scores(results, path)
    return results.metrics


def add_test_scores(results: Results, rows: pd.DataFrame) -> None:
    """`rows` have labels and predictions. They replace any that the results had."""
    results.answers = rows
    metrics = results.metrics
    metric = metrics["metric"]
    truth = truth_in(rows)
    is_classification = METRICS[metric].for_classification
    metrics["scores"]["test"] = scores(truth, rows["prediction"].to_numpy(), is_classification)
    metrics["constant"]["test"] = scores(
        truth, np.full(len(rows), metrics["mean_label"]), is_classification
    )
    for name, parts in metrics["models"].items():
        parts["test"] = scores(truth, rows[MEMBER + name].to_numpy(), is_classification)
    margin = interval(metric, truth, rows["prediction"].to_numpy()).margin
    metrics["test"] = metrics["scores"]["test"][metric]
    metrics["test_margin"] = margin if np.isfinite(margin) else None
    metrics["test_rows"] = len(rows)


def leaderboard(
    *runs: Any, answers: Any = None, on: Any = None, live: bool = False, by: str | None = None,
    metric: str | None = None, allow_plugins: bool = False,
) -> pd.DataFrame:  # fmt: skip
    """Runs and their models, ranked by validation score, with paired intervals.

    `answers` adds test scores, as `score` does, without changing the runs. `on` ranks them all on one later file of
    labelled rows, predicted frozen or `live`. A file or frame of another tool's predictions may stand among the runs.
    """
    given = [run for group in runs for run in as_list(group)]
    own = [run for run in given if is_run(run)]
    foreign = [run for run in given if not is_run(run)]
    if not own:
        raise InputError(
            "Name at least one run: it says which column is the target, and who the users are."
        )
    entries = [replace(results_of(run)) for run in own]
    for number, (run, entry) in enumerate(zip(own, entries, strict=True), 1):
        entry.name = f"run {number}" if entry.name == "unsaved" else entry.name
        if on is not None:
            entry.answers = predicted(load(run, allow_plugins=allow_plugins), on, live)[0]
        elif answers is not None:
            entry.answers = answered(run, entry, answers := read_table(answers))
        if metric and metric not in (
            suitable := metrics_for(METRICS[entry.metrics["metric"]].for_classification)
        ):
            raise InputError(
                f"--metric: {metric!r} does not suit {entry.name}. {nearest(metric, suitable)}"
            )
    by = by or ("test" if foreign or on is not None else "validation")
    if by not in ("validation", "test"):
        raise InputError(f"--by: {nearest(by, ['validation', 'test'])}")
    if by == "validation" and foreign:
        raise InputError("--by: a file of predictions has no validation score. Rank by test.")
    if by == "test" and (unscored := [entry.name for entry in entries if entry.answers is None]):
        raise InputError(
            f"{unscored[0]} has no test score. Pass --answers FILE, or run `playhead score` first."
        )
    return board([*entries, *(_foreign(source, entries[0]) for source in foreign)], by, metric)


def is_run(given: Any) -> bool:
    """As against a file or a frame of predictions."""
    source = as_source(given)
    return isinstance(given, Run) or (isinstance(source, Path | Url) and not source.is_file())


def predicted(run: Run, rows: Any, live: bool) -> tuple[pd.DataFrame, Features]:
    """Whole labelled rows with the run's predictions for them; and their features."""
    table, later, features = run.features(rows, live)
    labelled = later if live else run.reader.later_log(table, run.log, "required")
    logger.info(
        "%s is predicted %s.",
        table.source,
        "live, as by replay" if live else "frozen, as by predict",
    )
    warn_of(changed_gaps(run.record, run.log, later, outcomes=live))
    scored = run.scored(table, labelled, *run.estimate(features))
    return _labelled(scored, table, np.arange(len(table))), features


def answered(run: RunLike, results: Results, table: Table) -> pd.DataFrame:
    """The predictions for the run's test file, with their labels from the table."""
    if results.test is None:
        raise InputError(
            f"{results.name} has no test file. To score it on a file of labelled rows, use --on FILE."
        )
    data = results.config["data"]
    places = _places(table, results.config["data"]["id"], results.test)
    classes = run.log.facts.classes if isinstance(run, Run) else classes_of(run)
    labels = to_labels(table.cells(data["target"]), classes, data["decimal"])
    weights = (
        to_numbers(table.cells(data["weight"]), data["decimal"])
        if data["weight"] and table.find(data["weight"])
        else np.ones(len(table))
    )
    rows = results.test.assign(
        label=np.append(labels, np.nan)[places], weight=np.append(weights, 0)[places]
    )
    return _labelled(rows, table, places)


def _labelled(rows: pd.DataFrame, table: Table, places: Any) -> pd.DataFrame:
    """The rows that have a label. The public ones are those that a `Usage` column names, or else some users' rows."""
    public = uniform(rows["user"].to_numpy(), "public") < PUBLIC_SHARE
    if table.find("usage") in table.arrow.column_names:
        public = (
            table.cells("usage").values.to_pandas().astype(str).str.lower().to_numpy()[places]
            == "public"
        )
    labelled = rows.assign(public=public, place=np.arange(len(rows)), of=len(rows)).dropna(
        subset="label"
    )
    if labelled.empty:
        raise InputError(f"{table.source} has no label for any of the rows.")
    return labelled.reset_index(drop=True)


def _places(table: Table, name: str | None, rows: pd.DataFrame, size: int | None = None) -> Any:
    """For each of `rows`, its row in the table, or -1."""
    if name and "id" in rows and table.find(name):
        cells = table.cells(name)
        ids = pd.Index(
            spell(cells.values).to_pandas().map(as_inert_text)
        )  # as a CSV file of predictions has them
        own = rows["id"].map(as_inert_text)
        if ids.has_duplicates:
            raise cells.error(
                int(ids.duplicated().argmax()), "which an earlier row has too. Give each id once."
            )
        if size is None and (strangers := ~ids.isin(own)).any():
            raise cells.error(
                int(strangers.argmax()), "which no test row of the run has. Are these its answers?"
            )
        return ids.get_indexer(own)
    if len(table) != (size or len(rows)):
        raise InputError(
            f"{table.source} has {len(table):,} rows, and the test file {size or len(rows):,}. Give both an id column."
        )
    return rows["place"].to_numpy() if size else np.arange(len(rows))


def _foreign(source: Any, like: Results) -> Results:
    """Another tool's predictions: the column named like the target, or else the last."""
    assert like.answers is not None
    table = read_table(source)
    data = like.config["data"]
    rows = like.answers
    places = _places(table, data["id"], rows, int(rows["of"].iloc[0]))
    predictions = np.append(
        to_numbers(table.cells(table.find(data["target"]) or table.names[-1])), np.nan
    )[places]
    if missing := np.isnan(predictions).sum():
        raise InputError(f"{table.source} has no prediction for {missing:,} of the test rows.")
    kept: Sequence[str] = ["user", "label", "weight", "period", "public"]
    answers = rows[kept].assign(prediction=predictions)
    return Results(
        table.source, {}, {"metric": like.metrics["metric"]}, {}, answers[:0], answers=answers
    )
