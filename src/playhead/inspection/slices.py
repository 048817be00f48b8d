"""`slices`: the validation score by the length of users' and items' history, or by any column."""

from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.settings import as_list
from playhead.data.log import Log
from playhead.data.reader import Reader
from playhead.data.settings import Need
from playhead.features.statistics.counts import Count
from playhead.pipelines.loading import RunLike, load
from playhead.pipelines.results import truth_in
from playhead.pipelines.run import TrainedRun
from playhead.validation.paired import interval

HISTORY_LENGTHS = {"0 (cold)": 0, "1 to 4": 4, "5 to 19": 19, "20 to 99": 99, "100 or more": np.inf}
"""Each slice's name, and the most rows of history that it takes."""
MOST_VALUES = 12
"""With more values than this, rare ids share a slice, and numbers and dates are cut into ranges."""
RANGES = 5


def slices(
    run: RunLike, by: Any = (), *, train: Any = None, allow_plugins: bool = False
) -> pd.DataFrame:
    """Return the validation score in each slice of the rows, with the margin of its 95% interval.

    Args:
        run: A run, or the folder that it was saved to.
        by: A column to slice by, or a list of them. By default the rows are sliced by how many
            rows of history their user had, and then their item.
        train: The file or frame that the run was trained on. A run holds only the columns that
            its config reads, so this is needed to slice by any other.
        allow_plugins: Import the plugins that a saved run names, which runs their code.
    """
    run = load(run, allow_plugins=allow_plugins)
    metric = run.metrics["metric"]
    if columns := as_list(by):
        slicings = {column: _slice_by_column(run, column, train) for column in columns}
    else:
        slicings = _slice_by_history(run)

    lines = []
    for name, slice_of_row in slicings.items():
        for value, rows in run.results.validation.groupby(slice_of_row, observed=True):
            score = interval(metric, truth_in(rows), rows["prediction"].to_numpy())
            line = {
                "by": name,
                "slice": str(value),
                "rows": len(rows),
                "mean label": rows["label"].mean(),
                "mean prediction": rows["prediction"].mean(),
                metric: score.value,
                "margin": score.margin if np.isfinite(score.margin) else np.nan,
            }
            lines.append(line)
    return pd.DataFrame(lines)


def _slice_by_history(run: TrainedRun) -> dict[str, pd.Categorical]:
    """Return each validation row's slice by its user's history, and by its item's."""
    data = run.config.data
    keys = {"user's history": data.user}
    if data.item and not run.config.forecast:
        keys["item's history"] = (data.item,)
    counts = _history_lengths(run, tuple(keys.values()))
    edges = [-1, *HISTORY_LENGTHS.values()]
    return {
        name: pd.cut(lengths, edges, labels=list(HISTORY_LENGTHS))
        for name, lengths in zip(keys, counts, strict=False)
    }


def _history_lengths(run: TrainedRun, keys: tuple[tuple[str, ...], ...]) -> Array:
    """Return how many rows of history each validation row saw, shaped keys × rows."""
    # The validation is made again with counts as its only features. Post-processing steps would
    # bring generators of their own, so they go too.
    models = tuple(model.model_copy(update={"post": ()}) for model in run.config.models)
    config = run.config.model_copy(
        update={"features": (Count(keys=keys),), "models": models, "post": ()}
    )
    validation = run.holdout(config).validation
    places = pd.Index(validation.file_rows).get_indexer(run.results.validation["row"])
    return validation.features.dense[:, places]


def _slice_by_column(run: TrainedRun, column: str, train: Any) -> pd.Categorical:
    """Return each validation row's slice by its value in a column."""
    if run.config.forecast:  # a query has the columns of its user's latest event
        if train is not None:
            raise InputError("--train: a forecast is sliced only by the columns that it holds.")
        log = run.holdout().validation.queries.table
    else:
        log = run.log if train is None else _read_training_file(run, column, train)
    role = _role_of(column, log)
    rows = run.results.validation["row"].to_numpy()
    values = pd.Series(log.column(column, role).at(rows))
    if role == "id":
        names = pd.Series(log.vocabularies[column].names(values.to_numpy()))
        commonest = names.value_counts().index[:MOST_VALUES]
        return pd.Categorical(names.where(names.isin(commonest), "(others)"))

    if role == "date":
        values = pd.to_datetime(values, unit="s")
    if values.nunique() > MOST_VALUES:
        categories = pd.qcut(values, RANGES, duplicates="drop").array
    else:
        categories = pd.Categorical(values)
        categories = categories.rename_categories(lambda value: str(value).removesuffix(".0"))
    return categories.add_categories("missing").fillna("missing")


def _read_training_file(run: TrainedRun, column: str, train: Any) -> Log:
    """Read the training file again with one more column, and check that it is the same file."""
    reader = Reader.open(run.config.data, [Need(column, "plain", "--by", own_row=False)])
    log = reader.training_log(reader.table(train))
    validation = run.results.validation
    rows = validation["row"].to_numpy()
    is_same_length = len(log) == run.record["read"]["rows"]
    if not is_same_length or (log.user_hashes()[rows] != validation["user"]).any():
        raise InputError("--train: this is not the file that the run was trained on.")
    return log


def _role_of(column: str, log: Log) -> str:
    """Return what the log holds a column as: a number, an id or a date."""
    stored = {*log.arrays, *log.sides}
    for role in ("number", "id", "date"):
        if f"{role}:{column}" in stored:
            return role
    raise InputError(
        f"--by: the run does not hold a column {column!r}. "
        "Check the name, or pass the training file as --train."
    )
