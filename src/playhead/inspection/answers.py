"""A run's test rows with their labels, and the test scores that follow from them.

The frames here are those of `Results.answers`. Beside each row's label and predictions they say
whether it is `public`, its `place` among the test rows, and how many test rows it is one `of`.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.work import logger
from playhead.data.ids import spell_rows, uniform
from playhead.data.numbers import to_labels, to_numbers
from playhead.data.sources import read_table
from playhead.data.tables import Table
from playhead.data.writing import as_inert_text
from playhead.features.table import Features
from playhead.pipelines.doubts import changed_gaps, warn_of
from playhead.pipelines.loading import RunLike, classes_of
from playhead.pipelines.results import MEMBER, Results, truth_in
from playhead.pipelines.run import TrainedRun
from playhead.pipelines.scoring import add_baseline_scores
from playhead.tasks.forecast_settings import Forecast
from playhead.validation.metrics import METRICS, scores
from playhead.validation.paired import interval

PUBLIC_SHARE = 0.3
"""The share of the users whose rows are public, where no `Usage` column says which are."""


class PredictedFile(NamedTuple):
    """What a run makes of a file of whole, labelled rows."""

    answers: pd.DataFrame
    """The rows that have a label, with their predictions."""
    features: Features
    """The features of all the file's rows."""


def predict_labelled_file(run: TrainedRun, source: Any, live: bool) -> PredictedFile:
    """Predict a file or frame of labelled rows: `live` as `replay` does, or as `predict` does."""
    table, later, features = run.features(source, live)
    if live:
        labelled = later
        manner = "live, as by replay"
    else:  # the rows were read without their labels
        labelled = run.reader.later_log(table, run.history.schema, "required")
        manner = "frozen, as by predict"
    logger.info("%s is predicted %s.", table.source, manner)
    warn_of(changed_gaps(run.record, run.history.schema, later, outcomes=live))
    members, predictions = run.estimate(features)
    rows = run.scored(table, labelled, members, predictions)
    return PredictedFile(_as_answers(rows, table, np.arange(len(table))), features)


def label_test_rows(run: RunLike, results: Results, table: Table) -> pd.DataFrame:
    """Return the saved predictions for the run's test file, with their labels from `table`."""
    if results.test is None:
        raise InputError(
            f"{results.name} has no test file. "
            "To score it on a file of labelled rows, use --on FILE."
        )
    if results.forecast:
        return _label_forecasts(results.test, results.forecast, results.config["data"], table)
    data = results.config["data"]
    if _both_have_ids(table, results.test, data["id"]):
        table_rows = _match_ids(table, results.test, [data["id"]], allow_unknown=False)
    else:
        _require_length(table, len(results.test))
        table_rows = np.arange(len(results.test))

    classes = classes_of(run)
    labels = to_labels(table.cells(data["target"]), classes, data["decimal"])
    if data["weight"] and table.find(data["weight"]):
        weights = to_numbers(table.cells(data["weight"]), data["decimal"])
    else:
        weights = np.ones(len(table))
    rows = results.test.assign(
        label=_take(labels, table_rows, missing=np.nan),
        weight=_take(weights, table_rows, missing=0),
    )
    return _as_answers(rows, table, table_rows)


def _label_forecasts(
    rows: pd.DataFrame, forecast: Forecast, data: dict[str, Any], table: Table
) -> pd.DataFrame:
    """The table has a row for each user. The label is named like the value, or comes last."""
    try:
        table_rows = _match_ids(table, rows, data["user"], allow_unknown=True)
    except InputError as error:
        raise InputError(f"{error} A forecast's answers have one label for each user.") from None
    opposite = {"any": "none", "none": "any"}.get(forecast.how, "")
    named = table.find(forecast.how) or table.find("label")
    column = named or (opposite and table.find(opposite)) or table.names[-1]
    cells = table.cells(column)
    labels = to_numbers(cells, data["decimal"])
    is_neither = ~np.isin(labels, [0, 1]) & ~np.isnan(labels)
    if forecast.is_chance and is_neither.any():
        raise cells.error(int(is_neither.argmax()), f"but `{forecast.how}` is 0 or 1.")
    if forecast.how not in ("mean", "max") and np.isnan(labels).any():
        problem = "but a user with no event has a label too, such as 0. Fill it in."
        raise cells.error(int(np.isnan(labels).argmax()), problem)
    if opposite and not named and column == table.find(opposite):
        labels = 1 - labels
    if lacking := np.count_nonzero(table_rows < 0):
        message = "%s lacks %d of the users, who are not scored. List those with no event too."
        logger.warning(message, table.source, lacking)
    rows = rows.assign(label=_take(labels, table_rows, missing=np.nan), weight=1.0)
    return _as_answers(rows, table, table_rows)


def read_external_predictions(source: Any, reference: Results) -> Results:
    """Return another tool's predictions as results on the same test rows as `reference`.

    They are in the column that is named like the target, or else in the last one.
    """
    assert reference.answers is not None
    table = read_table(source)
    data = reference.config["data"]
    rows = reference.answers
    # The file may also predict test rows that have no label, and so are not among the answers.
    if reference.forecast:
        table_rows = _match_ids(table, rows, data["user"], allow_unknown=True)
    elif _both_have_ids(table, rows, data["id"]):
        table_rows = _match_ids(table, rows, [data["id"]], allow_unknown=True)
    else:
        _require_length(table, int(rows["of"].iloc[0]))
        table_rows = rows["place"].to_numpy()

    column = table.find("forecast" if reference.forecast else data["target"]) or table.names[-1]
    predictions = _take(to_numbers(table.cells(column)), table_rows, missing=np.nan)
    if missing := np.isnan(predictions).sum():
        raise InputError(f"{table.source} has no prediction for {missing:,} of the test rows.")
    answers = rows[["user", "label", "weight", "period", "public"]].assign(prediction=predictions)
    return Results(
        name=table.source,
        config={},
        metrics={"metric": reference.metrics["metric"]},
        record={},
        tables={"validation": answers[:0], "answers": answers},
    )


def add_test_scores(results: Results, answers: pd.DataFrame) -> None:
    """Put the answers and their scores into the results, in place of any that they had."""
    results.tables["answers"] = answers
    metrics = results.metrics
    metric = metrics["metric"]
    is_classification = METRICS[metric].for_classification
    truth = truth_in(answers)
    predictions = answers["prediction"].to_numpy()
    constant = np.full(len(answers), metrics["mean_label"])

    metrics["scores"]["test"] = scores(truth, predictions, is_classification)
    metrics["constant"]["test"] = scores(truth, constant, is_classification)
    for name, model_scores in metrics["models"].items():
        model_scores["test"] = scores(truth, answers[MEMBER + name].to_numpy(), is_classification)
    add_baseline_scores(metrics, answers, "test")

    margin = interval(metric, truth, predictions).margin
    metrics["test"] = metrics["scores"]["test"][metric]
    metrics["test_margin"] = margin if np.isfinite(margin) else None
    metrics["test_rows"] = len(answers)


def _as_answers(rows: pd.DataFrame, table: Table, table_rows: Array) -> pd.DataFrame:
    """Return the rows that have a label. `table_rows` says where each of `rows` is in `table`."""
    if table.find("usage") in table.arrow.column_names:
        usage = table.cells("usage").values.to_pandas().astype(str).str.lower()
        is_public = usage.to_numpy()[table_rows] == "public"
    else:
        is_public = uniform(rows["user"].to_numpy(), "public") < PUBLIC_SHARE
    numbered = rows.assign(public=is_public, place=np.arange(len(rows)), of=len(rows))
    labelled = numbered.dropna(subset="label")
    if labelled.empty:
        raise InputError(f"{table.source} has no label for any of the rows.")
    return labelled.reset_index(drop=True)


def _both_have_ids(table: Table, rows: pd.DataFrame, id_column: str | None) -> bool:
    return bool(id_column and "id" in rows and table.find(id_column))


def _match_ids(
    table: Table, rows: pd.DataFrame, id_columns: list[str], *, allow_unknown: bool
) -> Array:
    """Return, for each of `rows`, the row of `table` with the same id, or -1."""
    cells = table.cells(id_columns[0])
    places, labels = spell_rows([table.cells(name).values for name in id_columns])
    # A CSV file of predictions has its ids escaped against spreadsheet formulas, so both sides
    # are compared in that form.
    table_ids = pd.Index(labels.take(places).to_pandas().map(as_inert_text))
    row_ids = rows["id"].map(as_inert_text)
    if table_ids.has_duplicates:
        first_repeat = int(table_ids.duplicated().argmax())
        raise cells.error(first_repeat, "which an earlier row has too. Give each id once.")
    if not allow_unknown:
        is_unknown = ~table_ids.isin(row_ids)
        if is_unknown.any():
            problem = "which no test row of the run has. Are these its answers?"
            raise cells.error(int(is_unknown.argmax()), problem)
    return table_ids.get_indexer(row_ids)


def _require_length(table: Table, test_rows: int) -> None:
    """Without ids, rows are matched by their order, so there must be equally many."""
    if len(table) != test_rows:
        raise InputError(
            f"{table.source} has {len(table):,} rows, and the test file {test_rows:,}. "
            "Give both an id column."
        )


def _take(values: Array, rows: Array, missing: float) -> Array:
    """Return `values[rows]`, with `missing` where a row is -1."""
    return np.append(values, missing)[rows]
