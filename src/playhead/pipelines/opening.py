"""Reading a config's training file, and filling in what the config leaves to the data."""

from typing import Any, NamedTuple

import pyarrow as pa

from playhead.base.errors import InputError
from playhead.data.further import read_further_log, under_its_own_settings
from playhead.data.labels import LabelSummary
from playhead.data.log import Log
from playhead.data.reader import Reader
from playhead.data.sources import read_table
from playhead.features.engine import Engine
from playhead.history.clocks import CLOCKS, Time
from playhead.history.events import Events
from playhead.pipelines.config import Config
from playhead.pipelines.history import engine_with
from playhead.tasks.label import require_something_to_learn
from playhead.validation.metrics import default_metric, metrics_for
from playhead.validation.mirror import default_mirror, mirror_test
from playhead.validation.splits import VALIDATIONS, Cut
from playhead.validation.widening import widened


class OpenedLog(NamedTuple):
    """A training file as events."""

    config: Config
    """With a clock and a validation."""
    events: Events
    reader: Reader
    """It reads further files in the same way."""
    notes: list[str]
    """On how the clock and the validation were chosen."""
    further: dict[str, Log]
    """The further logs."""

    def engine(self) -> Engine:
        """Return the config's engine, which is not fitted yet."""
        return engine_with(self.config.plan(), self.further)


def open_log(config: Config) -> OpenedLog:
    """Read the training file."""
    source = config.data.train
    if config.follows_test_file:
        source = read_table(source, form=config.data)  # once, since two steps need it
    config, notes = with_clock_and_validation(config, source)
    reader = Reader.open(config.data, config.needs())
    log = reader.training_log(reader.table(source))
    del source
    further = read_further_logs(config, reader, log)
    pa.default_memory_pool().release_unused()
    return OpenedLog(config, Events.of(config.the_clock, log), reader, notes, further)


def read_further_logs(config: Config, reader: Reader, main: Log) -> dict[str, Log]:
    """Read the further logs, and give the main log's reader their readers."""
    plan = config.plan()
    logs = {}
    for name, own in plan.further.items():
        with under_its_own_settings(name):
            reader.further[name] = Reader.open(own.data, config.needs_of(name))
        logs[name] = read_further_log(name, reader.further[name], main)
    return logs


def open_for_training(config: Config) -> OpenedLog:
    """As `open_log`, with a metric too. A default validation is made wide enough for the labels."""
    opened = open_log(config)
    log = opened.events.log
    filled = with_metric(opened.config, LabelSummary.of(log.target), log.is_classification)
    if config.validation is None and not config.forecast:
        validation = widened(filled.the_validation, log, filled.the_clock, filled.seed)
        filled = filled.model_copy(update={"validation": validation})
    return opened._replace(config=filled)


def with_metric(config: Config, labels: LabelSummary, is_classification: bool) -> Config:
    """Return the config with a metric that suits its labels."""
    if config.forecast:  # its labels are not the log's
        is_classification = config.forecast.is_chance
        default = "auc" if is_classification else "rmse"
    else:
        require_something_to_learn(config.data.target, labels)
        default = default_metric(labels, is_classification)
    suitable = metrics_for(is_classification)
    if config.metric and config.metric not in suitable:
        problem = f"{config.metric} does not suit this target"
        raise InputError(f"metric: {problem}. Choose from: {', '.join(suitable)}.")
    return config.model_copy(update={"metric": config.metric or default})


def with_clock_and_validation(config: Config, train: Any) -> tuple[Config, list[str]]:
    """Fill in both, with a note if a test file chose them. `train` may have been read already."""
    if config.clock and config.validation:
        return config, []
    if config.forecast:
        sections = {"clock": Time(), "validation": config.validation or Cut()}
        return config.model_copy(update=sections), []
    data = config.data
    named_clock = config.clock.kind if config.clock else None
    if data.test is None:
        mirror = default_mirror(data, named_clock)
    else:
        has_delay = bool(getattr(config.clock, "delay", None))
        tables = [read_table(file, form=data) for file in (train, data.test)]
        mirror = mirror_test(data, tables[0], tables[1], has_delay=has_delay)

    validation = config.validation
    if validation is None:
        suited = mirror.under(named_clock) if named_clock else mirror
        validation = VALIDATIONS.build(suited.validation)
    clock = config.clock or CLOCKS.build(mirror.clock)
    filled = config.model_copy(update={"clock": clock, "validation": validation})
    if not config.clock and data.time:
        try:
            filled.plan()
        except InputError:  # some generator needs what only the time clock gives
            filled = filled.model_copy(update={"clock": CLOCKS.build("time")})

    if not mirror.shape:
        return filled, []
    chosen = f"the {filled.the_clock.kind} clock and {validation.kind} validation"
    return filled, [f"{mirror.reason} This run has {chosen}."]
