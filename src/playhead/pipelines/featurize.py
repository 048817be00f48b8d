"""The features alone, for a model of the user's own."""

from playhead.base.work import Stopwatch, logger
from playhead.features.engine import Engine
from playhead.features.table import Features
from playhead.history.queries import Queries
from playhead.history.timeline import Timeline
from playhead.pipelines.config import Config
from playhead.pipelines.history import engine_with
from playhead.pipelines.opening import open_log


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


def features_of_events(engine: Engine, timeline: Timeline) -> Features:
    """Return each event's features from its own past, in the order of the file."""
    reads = timeline.reads_at(timeline.places)
    return engine.features(engine.context(timeline), reads, with_ids=False)
