"""`slices`: the validation score among cold and warm users and items, by history length, or by any column."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.errors import InputError
from playhead.base.settings import as_list
from playhead.data.reader import Reader
from playhead.data.settings import Need
from playhead.features.context import FittedGenerators
from playhead.features.statistics.counts import Count
from playhead.pipelines.results import truth_in
from playhead.pipelines.run import Run
from playhead.pipelines.store import RunLike, load
from playhead.validation.paired import interval

LENGTHS = {"0 (cold)": 0, "1 to 4": 4, "5 to 19": 19, "20 to 99": 99, "100 or more": np.inf}
MOST_VALUES = 12


def slices(
    run: RunLike, by: Any = (), *, train: Any = None, allow_plugins: bool = False
) -> pd.DataFrame:
    """The validation score by how many rows of history the user and the item had, or `by` columns.

    A run holds the columns that its config reads. For any other, pass the training file as `train`.
    """
    run = load(run, allow_plugins=allow_plugins)
    rows = run.results.validation
    metric = run.metrics["metric"]
    lines = []
    parts = {name: _by_column(run, name, train) for name in as_list(by)} or _by_history(run)
    for name, values in parts.items():
        for value, own in rows.groupby(values, observed=True):
            found = interval(metric, truth_in(own), own["prediction"].to_numpy())
            margin = found.margin if np.isfinite(found.margin) else np.nan
            lines.append(
                (
                    name,
                    str(value),
                    len(own),
                    own["label"].mean(),
                    own["prediction"].mean(),
                    found.value,
                    margin,
                )
            )
    return pd.DataFrame(
        lines, columns=["by", "slice", "rows", "mean label", "mean prediction", metric, "margin"]
    )


def _by_history(run: Run) -> dict[str, pd.Categorical]:
    data = run.config.data
    keys = {"user's history": data.user} | ({"item's history": (data.item,)} if data.item else {})
    models = tuple(model.model_copy(update={"post": ()}) for model in run.config.models)
    config = run.config.model_copy(
        update={"features": (Count(keys=tuple(keys.values())),), "models": models, "post": ()}
    )
    trial = replace(run, config=config, learnt=FittedGenerators()).trial()
    counts = trial.validation.dense[
        :, pd.Index(trial.held_rows).get_indexer(run.results.validation["row"])
    ]
    return {
        name: pd.cut(line, [-1, *LENGTHS.values()], labels=list(LENGTHS))
        for name, line in zip(keys, counts, strict=False)
    }


def _by_column(run: Run, name: str, train: Any) -> pd.Categorical:
    log = run.log
    rows = run.results.validation["row"].to_numpy()
    if train is not None:
        reader = Reader.open(run.config.data, [Need(name, "plain", "--by", own_row=False)])
        log = reader.training_log(reader.table(train))
        if (
            len(log) != run.record["read"]["rows"]
            or (log.user_hashes()[rows] != run.results.validation["user"]).any()
        ):
            raise InputError("--train: this is not the file that the run was trained on.")
    role = next(
        (
            role
            for role in ("number", "id", "date")
            if f"{role}:{name}" in {*log.arrays, *log.sides}
        ),
        None,
    )
    if role is None:
        raise InputError(
            f"--by: the run does not hold a column {name!r}. Check the name, or pass the training file as --train."
        )
    values = pd.Series(log.column(name, role).at(rows))
    if role == "id":
        values = pd.Series(log.vocabularies[name].names(values.to_numpy()))
        return pd.Categorical(
            values.where(values.isin(values.value_counts().index[:MOST_VALUES]), "(others)")
        )
    values = pd.to_datetime(values, unit="s") if role == "date" else values
    if values.nunique() > MOST_VALUES:
        found = pd.qcut(values, 5, duplicates="drop").array
    else:
        found = pd.Categorical(values).rename_categories(
            lambda value: str(value).removesuffix(".0")
        )
    return found.add_categories("missing").fillna("missing")
