"""`predict` and `replay`, for a run in memory or on disk."""

from typing import Any

import pandas as pd

from playhead.base.files import PathLike
from playhead.data.tables import check_writable, write_table
from playhead.pipelines.run import Run
from playhead.pipelines.store import load

RunLike = Run | PathLike


def open_run(run: RunLike, allow_plugins: bool = False) -> Run:
    return run if isinstance(run, Run) else load(run, allow_plugins=allow_plugins)


def predict(run: RunLike, rows: Any, out: PathLike | None = None, *, allow_plugins: bool = False) -> pd.DataFrame:
    """A prediction for each row of a file or frame, in its order. Labels in it, if any, are ignored."""
    return _written(Run.predict, run, rows, out, allow_plugins)


def replay(run: RunLike, rows: Any, out: PathLike | None = None, *, allow_plugins: bool = False) -> pd.DataFrame:
    """Tick by tick: predict labelled rows, then add them to history. The run itself does not change."""
    return _written(Run.replay, run, rows, out, allow_plugins)


def _written(method: Any, run: RunLike, rows: Any, out: PathLike | None, allow_plugins: bool) -> pd.DataFrame:
    if out is not None:
        check_writable(out, [rows])
    predictions = method(open_run(run, allow_plugins), rows)
    if out is not None:
        write_table(predictions, out)
    return predictions
