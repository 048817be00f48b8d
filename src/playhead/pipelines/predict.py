"""`predict` and `replay`, for a run in memory or on disk."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from playhead.base.places import PathLike
from playhead.base.work import logger, thread_limit
from playhead.data.writing import check_writable, write_table
from playhead.pipelines.loading import RunLike, load
from playhead.pipelines.run import TrainedRun


def predict(
    run: RunLike,
    rows: Any,
    out: PathLike | None = None,
    *,
    join: Any = (),
    log: Mapping[str, Any] = {},
    allow_plugins: bool = False,
) -> pd.DataFrame:
    """Return a prediction for each row, in their order.

    Args:
        run: A run, or the folder that it was saved to.
        rows: A file or a frame. Labels in it are ignored, and no row sees another.
        out: A .csv or .parquet file to write the predictions to.
        join: Newer side tables: files named like those that they replace, or a mapping from a
            join's name.
        log: By a further log's name, a file or a frame of its newer events. Those that the run
            has count once.
        allow_plugins: Import the plugins that a saved run names, which runs their code.
    """
    run = load(run, allow_plugins=allow_plugins)
    return _written(run.predict, run, rows, out, join, log)


def replay(
    run: RunLike,
    rows: Any,
    out: PathLike | None = None,
    *,
    join: Any = (),
    log: Mapping[str, Any] = {},
    allow_plugins: bool = False,
) -> pd.DataFrame:
    """Predict labelled rows tick by tick, each after the earlier ones have entered history.

    The run itself does not change. The arguments are those of `predict`.
    """
    run = load(run, allow_plugins=allow_plugins)
    return _written(run.replay, run, rows, out, join, log)


def _written(
    method: Callable[[Any, Any, Mapping[str, Any]], pd.DataFrame],
    run: TrainedRun,
    rows: Any,
    out: PathLike | None,
    join: Any,
    log: Mapping[str, Any],
) -> pd.DataFrame:
    if out is not None:
        check_writable(out, [rows, *log.values(), *run.config.data.sources])
    with thread_limit(run.config.threads):
        predictions = method(rows, join, log)
    if run.positive:
        message = "Each prediction is the chance that %s is %s."
        logger.info(message, run.config.data.target, run.positive)
    if out is not None:
        write_table(predictions, out)
    return predictions
