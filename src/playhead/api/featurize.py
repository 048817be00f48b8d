"""`featurize`: the features alone, for a model of the user's own."""

from typing import Any

import pandas as pd

from playhead.base.errors import InputError
from playhead.base.places import PathLike
from playhead.base.work import Stopwatch, thread_limit
from playhead.data.writing import check_writable, write_table
from playhead.pipelines.config import Config, ConfigLike, load_config
from playhead.pipelines.featurize import featurize_forecast, featurize_locally
from playhead.validation.splits import Random


def featurize(
    config: ConfigLike,
    out: PathLike | None = None,
    *,
    test: Any = False,
    train: Any = None,
    cluster: Any = None,
) -> pd.DataFrame:
    """Return the features of every training row, in the file's order.

    The config's validation and models play no part. A forecast gives a row for each user at each
    cut-off, with its label or, with `test`, at the log's end.

    Args:
        config: A YAML file, or a mapping of the same shape.
        out: A .parquet or .csv file to write.
        test: True for the features of the config's test file instead, or rows to predict.
        train: A file or a frame, in place of the config's training file.
        cluster: "local", the address of a Dask scheduler, or a Dask client. With `out` too, the
            result is a Dask frame that reads that file.
    """
    config = load_config(config, train=train, test=None if isinstance(test, bool) else test)
    wants_test = test is not False and test is not None
    if wants_test and config.data.test is None and not config.forecast:
        raise InputError("data.test: there is no test file. Name one, or leave out --test.")
    if out is not None:
        check_writable(out, config.data.sources)
    config = _without_training(config)
    stage = Stopwatch()
    with thread_limit(config.threads):
        if cluster is not None:
            from playhead.distributed.featurize import featurize_on

            frame = featurize_on(cluster, config, out, wants_test, stage)
        else:
            if config.forecast:
                frame = featurize_forecast(config, wants_test, stage)
            else:
                frame = featurize_locally(config, wants_test, stage).frame()
            if out is not None:
                with stage("writing"):
                    write_table(frame, out)
    rows = config.data.test if wants_test else config.data.train
    if isinstance(rows, pd.DataFrame) and isinstance(frame, pd.DataFrame) and not config.forecast:
        frame.index = rows.index
    return frame


def _without_training(config: Config) -> Config:
    unused: dict[str, Any] = {"post": (), "models": ()}
    if config.clock:  # with any validation at all, the test file need not be read to choose one
        unused["validation"] = Random()
    return config.model_copy(update=unused)
