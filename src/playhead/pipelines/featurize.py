"""The features alone, for a model of the user's own."""

import pandas as pd

from playhead.base.work import Stopwatch, logger
from playhead.features.engine import Engine
from playhead.features.table import Features
from playhead.history.queries import Queries
from playhead.history.timeline import Timeline
from playhead.pipelines.config import Config
from playhead.pipelines.history import engine_with
from playhead.pipelines.opening import open_log
from playhead.tasks.cutoffs import first_midnight_after
from playhead.tasks.forecast import query_index


def featurize_locally(config: Config, wants_test: bool, stage: Stopwatch) -> Features:
    """Return the features of the training file's rows, or of the test file's, in their order."""
    with stage("reading"):
        config, events, reader, notes, further = open_log(config)
    for note in notes:
        logger.info("%s", note)
    engine = engine_with(config.plan(), further)
    with stage("features"):
        if wants_test:
            if engine.plan.learners:
                engine.fit(Timeline.of(events))
            rows = reader.later_log(reader.table(config.data.test), events.log)
            return engine.answer(events, Queries.to_predict(events, rows))
        timeline = Timeline.of(events, orders_ties=engine.plan.minds_ties(events.log))
        del events  # the timeline has its own copy
        return features_of_events(engine.fit(timeline), timeline)


def featurize_forecast(config: Config, wants_test: bool, stage: Stopwatch) -> pd.DataFrame:
    """Return each user and cut-off that the final models train on, with its features and label.

    With `wants_test` they are those of the forecast from the log's end, which has no labels.
    """
    with stage("reading"):
        opened = open_log(config)
    events = opened.events
    task = opened.config.forecast_task()
    with stage("features"):
        queries = task.training(events, opened.further).queries
        engine = opened.engine()
        if engine.plan.learners:
            engine.fit(Timeline.of(events), oldest_tick=int(queries.log.when.min()))
        if wants_test:
            time = first_midnight_after(events.log.end.when)
            queries = task.queries_at(events.log, opened.further, time)
        frame = engine.answer(events, queries).frame().set_axis(query_index(queries))
    return (frame if wants_test else frame.assign(label=queries.labels)).reset_index()


def features_of_events(engine: Engine, timeline: Timeline) -> Features:
    """Return each event's features from its own past, in the order of the file."""
    reads = timeline.reads_at(timeline.places)
    return engine.features(engine.context(timeline), reads, with_ids=False)
