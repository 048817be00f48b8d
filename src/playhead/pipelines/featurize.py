"""`featurize`: the features alone, for a model of the user's own."""

from typing import Any

import numpy as np
import pandas as pd

from playhead.base.errors import InputError
from playhead.base.files import PathLike
from playhead.base.work import Stopwatch, logger, thread_limit
from playhead.data.sources import check_writable, write_table
from playhead.features import engine
from playhead.features.scene import Learnt
from playhead.history.timeline import Timeline
from playhead.pipelines.config import ConfigLike, load_config
from playhead.pipelines.history import features_of, open_history


def featurize(
    config: ConfigLike,
    out: PathLike | None = None,
    *,
    test: Any = False,
    train: Any = None,
) -> pd.DataFrame:
    """The features of every training row, in the file's order. Validation and windows play no part.

    With `test=True`, those of the config's test file; or pass rows to predict as `test`. `train` replaces the
    config's training file. `out` names a .parquet or .csv file to write.
    """
    config = load_config(config, train=train, test=None if isinstance(test, bool) else test)
    wants_test, stage = test is not False and test is not None, Stopwatch()
    if wants_test and config.data.test is None:
        raise InputError("data.test: there is no test file. Name one, or leave out --test.")
    if out is not None:
        check_writable(out, config.data.sources)
    with thread_limit(config.threads):
        with stage("reading"):
            history, reader, notes = open_history(config.model_copy(update={"post": (), "models": ()}))
            config = history.config
        for note in notes:
            logger.info("%s", note)
        with stage("features"):
            plan = config.plan()
            if wants_test:
                learnt = engine.fit(plan, history.timeline()) if plan.learners else Learnt()
                features = history.features(learnt, reader.later_log(reader.table(config.data.test), history.log))
            else:
                minds_ties = any(generator.minds_ties(history.log) for generator in config.features)
                timeline = Timeline.of(config.the_clock, history.log, history.ticks, by_content=minds_ties)
                del history
                features = features_of(config, timeline, engine.fit(plan, timeline), np.arange(len(timeline.log)))
            frame = features.frame()
    if out is not None:
        with stage("writing"):
            write_table(frame, out)
    return frame
