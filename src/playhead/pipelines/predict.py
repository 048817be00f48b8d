"""`predict`, `replay` and `observe`, for a run in memory or on disk.

`join` gives newer side tables: files named like those that they replace, or a mapping from a join's name.
"""

from typing import Any

import pandas as pd

from playhead.base.files import locked
from playhead.base.places import PathLike, place
from playhead.base.work import logger, thread_limit
from playhead.data.writing import check_writable, write_table
from playhead.pipelines.run import Run
from playhead.pipelines.store import RunLike, check_destination, load


def predict(
    run: RunLike,
    rows: Any,
    out: PathLike | None = None,
    *,
    join: Any = (),
    allow_plugins: bool = False,
) -> pd.DataFrame:
    """A prediction for each row of a file or frame, in its order. Labels in it, if any, are ignored."""
    return _written(Run.predict, load(run, allow_plugins=allow_plugins), rows, out, join)


def replay(
    run: RunLike,
    rows: Any,
    out: PathLike | None = None,
    *,
    join: Any = (),
    allow_plugins: bool = False,
) -> pd.DataFrame:
    """Tick by tick: predict labelled rows, then add them to history. The run itself does not change."""
    return _written(Run.replay, load(run, allow_plugins=allow_plugins), rows, out, join)


def observe(
    run: RunLike,
    rows: Any,
    out: PathLike | None = None,
    *,
    join: Any = (),
    force: bool = False,
    allow_plugins: bool = False,
) -> Run:
    """The same models, with the rows added to history. A row that it has already counts once."""
    if out is None:
        return load(run, allow_plugins=allow_plugins).observe(rows, join)
    check_destination(place(out), force, [rows])
    with locked(place(out)):  # two commands that update one run take turns
        observed = load(run, allow_plugins=allow_plugins).observe(rows, join)
        observed.save(out, force)
    return observed


def _written(method: Any, run: Run, rows: Any, out: PathLike | None, join: Any) -> pd.DataFrame:
    if out is not None:
        check_writable(out, [rows, *run.config.data.sources])
    with thread_limit(run.config.threads):
        predictions = method(run, rows, join)
    if run.positive:
        logger.info(
            "Each prediction is the chance that %s is %s.", run.config.data.target, run.positive
        )
    if out is not None:
        write_table(predictions, out)
    return predictions
