"""`score` and `leaderboard`: how runs do on test rows, and against each other."""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from playhead.base.errors import InputError, nearest
from playhead.base.files import locked
from playhead.base.places import Url, place
from playhead.base.settings import as_list
from playhead.data.settings import as_source
from playhead.data.sources import read_table
from playhead.inspection.answers import (
    add_test_scores,
    label_test_rows,
    predict_labelled_file,
    read_external_predictions,
)
from playhead.inspection.board import rank_runs
from playhead.pipelines.loading import RunLike, load, results_of
from playhead.pipelines.results import Results
from playhead.pipelines.run import TrainedRun
from playhead.pipelines.saving import save_scores
from playhead.validation.metrics import METRICS, metrics_for

RANKINGS = ("validation", "test")


class Entrants(NamedTuple):
    """What was entered in a leaderboard."""

    runs: list[RunLike]
    external: list[Any]
    """Files and frames of other tools' predictions."""


def score(run: RunLike, answers: Any, *, allow_plugins: bool = False) -> dict[str, Any]:
    """Add the test score to a run, and return the run's metrics.

    Args:
        run: A run, or the folder that it was saved to. A saved run keeps the score.
        answers: A file or frame with the labels of the run's test rows, matched by `data.id` or
            else by their order. For a run without a test file it has whole labelled rows, which
            are predicted as the validation rows were: live, or frozen.
        allow_plugins: Import the plugins that a saved run names, which runs their code.
    """
    path = run.path if isinstance(run, TrainedRun) else place(run)
    with locked(path) if path else nullcontext():
        results = results_of(run)
        if results.test is None:
            live = results.config["validation"]["live"]
            loaded = load(run, allow_plugins=allow_plugins)
            rows = predict_labelled_file(loaded, answers, live).answers
        else:
            rows = label_test_rows(run, results, read_table(answers))
        add_test_scores(results, rows)
        if path:
            save_scores(results, path)
    return results.metrics


def leaderboard(
    *runs: Any,
    answers: Any = None,
    on: Any = None,
    live: bool = False,
    by: str | None = None,
    metric: str | None = None,
    allow_plugins: bool = False,
) -> pd.DataFrame:
    """Return a table that ranks runs and their models, with paired intervals for the gaps.

    `behind` is the gap to the best run, and `margin` is half its 95% interval. The notes on the
    table are in its `attrs["notes"]`. No run is changed.

    Args:
        *runs: Runs, their folders, or lists of these. A file or frame of another tool's
            predictions for the test rows may stand among them.
        answers: The labels of the runs' test rows, as `score` takes them, to add test scores.
        on: A later file or frame of labelled rows, to score all the runs on in place of `answers`.
        live: Predict the rows of `on` as `replay` does, and not frozen, as `predict` does.
        by: The score to rank by: "validation" or "test". The default is "validation", unless
            `on` or another tool's predictions are given.
        metric: The metric to rank by, in place of each run's own.
        allow_plugins: Import the plugins that saved runs name, which runs their code.
    """
    entrants = split_entrants(runs)
    if not entrants.runs:
        raise InputError(
            "Name at least one run: it says which column is the target, and who the users are."
        )
    copies = [results_of(run).copy() for run in entrants.runs]
    for number, (run, results) in enumerate(zip(entrants.runs, copies, strict=True), 1):
        if results.name == "unsaved":
            results.name = f"run {number}"
        if on is not None:
            loaded = load(run, allow_plugins=allow_plugins)
            results.tables["answers"] = predict_labelled_file(loaded, on, live).answers
        elif answers is not None:
            answers = read_table(answers)  # later runs get the table, so the file is read once
            results.tables["answers"] = label_test_rows(run, results, answers)
        if metric:
            _require_suitable_metric(metric, results)

    if not by:
        by = "test" if entrants.external or on is not None else "validation"
    _require_scores_to_rank_by(by, copies, has_external=bool(entrants.external))
    external = [read_external_predictions(source, copies[0]) for source in entrants.external]
    return rank_runs([*copies, *external], by, metric)


def split_entrants(arguments: Iterable[Any]) -> Entrants:
    """Tell runs from files and frames of predictions. Each argument is one of them, or a list."""
    entrants = Entrants(runs=[], external=[])
    for argument in arguments:
        for entrant in as_list(argument):
            if _is_run(entrant):
                entrants.runs.append(entrant)
            else:
                entrants.external.append(entrant)
    return entrants


def _is_run(entrant: Any) -> bool:
    if isinstance(entrant, TrainedRun):
        return True
    source = as_source(entrant)
    return isinstance(source, Path | Url) and not source.is_file()


def _require_suitable_metric(metric: str, results: Results) -> None:
    is_classification = METRICS[results.metrics["metric"]].for_classification
    suitable = metrics_for(is_classification)
    if metric not in suitable:
        raise InputError(
            f"--metric: {metric!r} does not suit {results.name}. {nearest(metric, suitable)}"
        )


def _require_scores_to_rank_by(by: str, runs: list[Results], has_external: bool) -> None:
    if by not in RANKINGS:
        raise InputError(f"--by: {nearest(by, RANKINGS)}")
    if by == "validation" and has_external:
        raise InputError("--by: a file of predictions has no validation score. Rank by test.")
    unscored = [run.name for run in runs if run.answers is None]
    if by == "test" and unscored:
        raise InputError(
            f"{unscored[0]} has no test score. Pass --answers FILE, or run `playhead score` first."
        )
