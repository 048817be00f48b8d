"""The leaderboard: runs ranked on the rows that they share, with paired intervals for the gaps."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from playhead.base.arrays import Array
from playhead.inspection.changes import describe_changes
from playhead.inspection.grid import Grid
from playhead.pipelines.results import BASELINE, MEMBER, Results, truth_in
from playhead.validation.metrics import METRICS
from playhead.validation.paired import Interval, advantage

WHOLE_RUN = ""
"""The `model` of the line that stands for a run as a whole, and not for one of its models."""
INTEGER_COLUMNS = ("group", "rank", "seconds", "features")
LEGEND = (
    "Behind is the gap to the best. "
    "Margin is half its 95% interval, with users or periods resampled."
)


class _Scoring(NamedTuple):
    """How a run was scored. Only runs that agree on all of this can be ranked together."""

    rows_digest: str
    is_live: bool
    metric: str


def rank_runs(runs: list[Results], by: str, metric: str | None = None) -> pd.DataFrame:
    """Return the leaderboard: a line for each run, best first, with its models' lines below it.

    `by` is "validation" or "test". `metric` replaces each run's own. Runs that were not scored
    alike are ranked in separate groups. The notes for the reader are in the frame's `attrs`.
    """
    groups: dict[_Scoring, list[Results]] = defaultdict(list)
    for run in runs:
        groups[_scoring_of(run, by, metric)].append(run)

    lines = []
    notes = [LEGEND]
    for number, (scoring, group) in enumerate(groups.items(), 1):
        ranked = _best_first(group, by, scoring.metric)
        group_number = number if len(groups) > 1 else None
        for line in _group_lines(ranked, by, scoring.metric):
            lines.append({"group": group_number} | line)
        if note := _validation_against_test(ranked, scoring.metric):
            notes.append(note)
    if len(groups) > 1:
        note = (
            "These runs were scored on different rows, or in different ways, so they are ranked "
            f"in {len(groups)} separate groups."
        )
        if not any(run.forecast for run in runs):
            note += " To rank them together, score them all on one later file with --on FILE."
        notes.append(note)
    board = pd.DataFrame(lines).astype(dict.fromkeys(INTEGER_COLUMNS, "Int64"))
    board.attrs["notes"] = notes
    return board


def as_grid(board: pd.DataFrame) -> Grid:
    """Lay a leaderboard out for people: each model under its run, and the changes as notes."""
    is_model = board["model"] != WHOLE_RUN
    names = board["run"].mask(is_model, "· " + board["model"])
    shown = board.assign(run=names).drop(columns=["model", "changes"])
    metrics = board["metric"].unique()
    if len(metrics) == 1:  # the title names it
        shown = shown.drop(columns="metric")
    change_notes = [
        f"{run}: {changes}"
        for run, changes in zip(board["run"], board["changes"], strict=True)
        if changes
    ]
    title = f"Leaderboard, by {' or '.join(metrics)}"
    return Grid(title, shown, change_notes + board.attrs["notes"])


def _scoring_of(run: Results, by: str, metric: str | None) -> _Scoring:
    rows = _scored_rows(run, by)[["user", "label", "weight"]]
    row_hashes = pd.util.hash_pandas_object(rows, index=False)
    return _Scoring(
        rows_digest=hashlib.sha256(row_hashes.values).hexdigest(),
        is_live=by == "validation" and run.config["validation"]["live"],
        metric=metric or run.metrics["metric"],
    )


def _scored_rows(run: Results, part: str) -> pd.DataFrame:
    return run.validation if part == "validation" else run.answers


def _score(metric: str, rows: pd.DataFrame, column: str = "prediction") -> float:
    if column not in rows:
        return np.nan
    return METRICS[metric](truth_in(rows), rows[column].to_numpy()).value


def _best_first(runs: list[Results], by: str, metric: str) -> list[Results]:
    sign = METRICS[metric].sign
    return sorted(runs, key=lambda run: -sign * _score(metric, _scored_rows(run, by)))


def _group_lines(ranked: list[Results], by: str, metric: str) -> list[dict[str, Any]]:
    """Return the lines of runs that were scored alike, each with its gap to the first run."""
    best_rows = _scored_rows(ranked[0], by)
    truth = truth_in(best_rows)
    best_predictions = best_rows["prediction"].to_numpy()
    # Another tool's predictions have no config, so changes are from the best run that has one.
    best_config = next((run.config for run in ranked if run.config), {})

    lines = []
    for rank, run in enumerate(ranked, 1):
        for model in _models_to_list(run):
            is_whole_run = model == WHOLE_RUN
            line: dict[str, Any] = {
                "rank": rank if is_whole_run else None,
                "run": run.name,
                "model": model,
                "metric": metric,
            }
            line |= _saved_scores(run, model, metric)
            line |= _test_scores(run, model, metric)
            if rank == 1 and is_whole_run:
                line |= {"behind": np.nan, "margin": np.nan, "tied": False}
            else:
                predictions = _scored_rows(run, by)[_prediction_column(model)].to_numpy()
                gap = advantage(metric, truth, best_predictions, predictions)
                line |= _behind(gap)
            line |= _run_details(run, model, best_config)
            lines.append(line)
    best_run = next(run for run in ranked if run.config) if best_config else None
    if best_run and best_run.forecast:
        lines += _baseline_lines(best_run, best_predictions, by, metric)
    return lines


def _baseline_lines(
    best: Results, best_predictions: Array, by: str, metric: str
) -> Iterator[dict[str, Any]]:
    """Yield a line without a rank for each of the task's baselines."""
    rows = _scored_rows(best, by)
    baselines = {name: rows[BASELINE + name].to_numpy() for name in best.metrics["baselines"]}
    baselines["constant"] = np.full(len(rows), best.metrics["mean_label"])
    saved = best.metrics["baselines"] | {"constant": best.metrics["constant"]}
    for name, predictions in baselines.items():
        gap = advantage(metric, truth_in(rows), best_predictions, predictions)
        line: dict[str, Any] = {"run": f"({name})", "model": WHOLE_RUN, "metric": metric}
        line["validation"] = saved[name]["validation"][metric]
        if best.answers is not None:
            answers = best.answers.assign(**{BASELINE + "constant": best.metrics["mean_label"]})
            line["test"] = _score(metric, answers, BASELINE + name)
        yield line | _behind(gap) | {"changes": ""}


def _behind(gap: Interval) -> dict[str, Any]:
    return {"behind": gap.value, "margin": gap.margin, "tied": not gap.excludes_zero}


def _models_to_list(run: Results) -> list[str]:
    models = run.metrics.get("models", {})
    if len(models) > 1:
        return [WHOLE_RUN, *models]
    return [WHOLE_RUN]


def _prediction_column(model: str) -> str:
    return "prediction" if model == WHOLE_RUN else MEMBER + model


def _saved_scores(run: Results, model: str, metric: str) -> dict[str, float]:
    """Return the scores that `train` recorded. Another tool's predictions have none."""
    saved = run.metrics.get("scores", {}) if model == WHOLE_RUN else run.metrics["models"][model]
    return {part: saved.get(part, {}).get(metric) or np.nan for part in ("train", "validation")}


def _test_scores(run: Results, model: str, metric: str) -> dict[str, float]:
    answers = run.answers
    if answers is None:
        return {"test": np.nan, "public": np.nan, "private": np.nan}
    column = _prediction_column(model)
    return {
        "test": _score(metric, answers, column),
        "public": _score(metric, answers[answers["public"]], column),
        "private": _score(metric, answers[~answers["public"]], column),
    }


def _run_details(run: Results, model: str, best_config: dict[str, Any]) -> dict[str, Any]:
    """Return the columns that are blank for a single model, and for another tool's predictions."""
    if model != WHOLE_RUN or not run.config:
        return {"seconds": None, "features": None, "changes": ""}
    return {
        "seconds": round(run.metrics["seconds"]),
        "features": run.metrics.get("features"),
        "changes": describe_changes(best_config, run.config),
    }


def _validation_against_test(runs: list[Results], metric: str) -> str | None:
    """Return a note on how well the validation scores foretold any test scores."""
    tested = [run for run in runs if run.answers is not None and run.config]
    if not tested:
        return None
    validation = np.array([_score(metric, run.validation) for run in tested])
    test = np.array([_score(metric, run.answers) for run in tested])
    note = f"Test {metric} lies {np.mean(test - validation):+.4f} from validation on average."

    # 1 where both scores put two runs in the same order, -1 where they differ, and 0 for a tie.
    # The matrix holds each pair twice.
    agreement = np.sign(validation[:, None] - validation) * np.sign(test[:, None] - test)
    pairs = np.count_nonzero(agreement) // 2
    if pairs:
        agreeing = (agreement > 0).sum() // 2
        note += f" Validation put {agreeing} of {pairs} pairs of runs in the test's order."
    return note
