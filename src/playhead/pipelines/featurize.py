"""`featurize`: the features alone, for a model of the user's own."""

from dataclasses import replace
from typing import Any

import pandas as pd

from playhead.base.errors import InputError
from playhead.base.places import PathLike
from playhead.base.work import Stopwatch, logger, thread_limit
from playhead.data.writing import check_writable, write_table
from playhead.features import engine
from playhead.features.context import FeatureContext, FittedGenerators
from playhead.features.table import Features
from playhead.history.timeline import Timeline
from playhead.pipelines.config import Config, ConfigLike, load_config
from playhead.pipelines.history import open_history
from playhead.validation.splits import Random


def featurize(
    config: ConfigLike,
    out: PathLike | None = None,
    *,
    test: Any = False,
    train: Any = None,
    cluster: Any = None,
) -> pd.DataFrame:
    """The features of every training row, in the file's order. Validation and windows play no part.

    With `test=True`, those of the config's test file; or pass rows to predict as `test`. `train` replaces the
    config's training file. `out` names a .parquet or .csv file to write. `cluster` is "local", the address of a Dask
    scheduler, or a Dask client; with `out` too, the result is a Dask frame that reads that file.
    """
    config = load_config(config, train=train, test=None if isinstance(test, bool) else test)
    wants_test = test is not False and test is not None
    if wants_test and config.data.test is None:
        raise InputError("data.test: there is no test file. Name one, or leave out --test.")
    if out is not None:
        check_writable(out, config.data.sources)
    unused = {"post": (), "models": ()} | ({"validation": Random()} if config.clock else {})
    config = config.model_copy(update=unused)
    stage = Stopwatch()
    with thread_limit(config.threads):
        if cluster is not None:
            from playhead.distributed.featurize import featurize_on

            frame = featurize_on(cluster, config, out, wants_test, stage)
        else:
            frame = _features(config, wants_test, stage).frame()
            if out is not None:
                with stage("writing"):
                    write_table(frame, out)
    rows = config.data.test if wants_test else config.data.train
    if isinstance(rows, pd.DataFrame) and isinstance(frame, pd.DataFrame):
        frame.index = rows.index
    return frame


def _features(config: Config, wants_test: bool, stage: Stopwatch) -> Features:
    with stage("reading"):
        history, reader, notes = open_history(config)
        config = history.config
        plan = history.config.plan()
    for note in notes:
        logger.info("%s", note)
    with stage("features"):
        if wants_test:
            learnt = engine.fit(plan, history.timeline()) if plan.learners else FittedGenerators()
            return history.features(
                learnt, reader.later_log(reader.table(config.data.test), history.log)
            )
        timeline = Timeline.of(
            config.the_clock, history.log, history.ticks, orders_ties=plan.minds_ties(history.log)
        )
        del history
        context = FeatureContext(plan, timeline, engine.fit(plan, timeline))
        return engine.compute(
            context, timeline.places, layout=replace(engine.Layout.of(context), has_ids=False)
        )
