"""What a cluster can run of a config, and which features share a shuffle of the rows."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from playhead.base.errors import InputError
from playhead.data.log import Log
from playhead.distributed.reading import Job
from playhead.features.context import SHARD_REMEDY, Overall, View
from playhead.features.layout import FeatureLayout, KeyGroup, PlacedFormula, PlacedLog
from playhead.features.plan import Plan
from playhead.features.state import Key
from playhead.features.table import Feature
from playhead.history.clocks import Ticks
from playhead.history.sweep import Sweep
from playhead.history.timeline import Timeline
from playhead.models.lgbm import LightGBM
from playhead.models.xgb import XGBoost
from playhead.pipelines.config import Config


def refuse_what_does_not_split(config: Config) -> None:
    """Raise InputError if a cluster cannot run the config. The message lists every reason."""
    problems = [*_generator_problems(config), *_model_problems(config)]
    if config.forecast:
        problems.append("forecast: it runs in one process only.")
    if getattr(config.clock, "together", ()):
        problems.append(
            "clock.together: a cluster needs labels to enter history in the order of their events."
        )
    if config.models and getattr(config.validation, "periods", 1) > 1:
        problems.append("validation.periods: a cluster makes no backtest.")
    if problems:
        raise InputError("\n".join([*problems, SHARD_REMEDY]))


def _generator_problems(config: Config) -> Iterator[str]:
    lost_columns = set[str]()
    generators = {path: own for path, own in config.generators().items() if not own.further_log}
    for path, generator in generators.items():
        if not (generator.splits_by_key and generator.keeps_warm):
            named = f" (named {generator.name})" if generator.name else ""
            yield f"{path}: {generator.kind} cannot be partitioned by key{named}."
            lost_columns |= {offer.column for offer in generator.provides()}
    for path, generator in generators.items():
        if not generator.splits_by_key:
            continue
        lacking = lost_columns & {need.column for need in generator.needs(config.data)}
        if lacking:
            columns = ", ".join(sorted(lacking))
            yield f"{path}: {generator.kind} needs {columns}, from one of those."


def _model_problems(config: Config) -> Iterator[str]:
    for i, model in enumerate(config.models):
        if not isinstance(model, XGBoost | LightGBM):
            problem = "has no training on a cluster, as xgboost and lightgbm have"
            yield f"models[{i}]: {model.kind} {problem}."
        if model.offset:
            yield f"models[{i}].offset: a cluster cannot start a model from an estimate."
    for i, model in enumerate(config.models):
        if not isinstance(model, LightGBM):
            continue
        for name, value in model.params.items():
            if name in ("linear_tree", "linear_trees") and value:
                problem = "LightGBM would fit linear trees on one worker's rows alone"
                yield f"models[{i}].params.{name}: {problem}."


@dataclass(frozen=True)
class ColumnShuffle:
    """A shuffle of the rows by one column, and the parts whose keys all hold that column.

    Rows that differ in it share no state, so each shard can be swept on its own.
    """

    column: str
    groups: list[KeyGroup]
    arrays: list[str]
    """The arrays of the log that the parts read."""
    overall: list[Overall]
    """The statistics of all rows that they lean on."""

    @property
    def feature_numbers(self) -> Iterator[int]:
        """The places of its features among all the dense ones."""
        for placed in itertools.chain(*self.groups):
            yield from range(placed.start, placed.start + len(placed.part.names))


@dataclass(frozen=True)
class Schedule:
    """A config's features, by the shuffle of the rows that computes each."""

    columns: list[Feature]
    shuffles: list[ColumnShuffle]
    of_own_row: list[KeyGroup]
    """The parts with no key, which need no history."""
    further: list[PlacedLog]
    formulas: list[PlacedFormula]

    @classmethod
    def of(cls, job: Job) -> Self:
        """Return the schedule of a job's config."""
        plan = job.engine.plan
        layout = FeatureLayout.of(plan, view_without_history(job, job.schema).context)
        by_column: dict[str | None, list[KeyGroup]] = {}
        for group in layout.groups:
            by_column.setdefault(_column_of(group[0].part.key, job.schema), []).append(group)
        of_own_row = by_column.pop(None, [])
        shuffles = [
            _shuffle_for(job, plan, str(column), groups) for column, groups in by_column.items()
        ]
        return cls(layout.columns, shuffles, of_own_row, layout.further, layout.formulas)

    @property
    def overall(self) -> list[Overall]:
        """The statistics of all rows that any shuffle needs, each once."""
        needed = (statistic for shuffle in self.shuffles for statistic in shuffle.overall)
        return list(dict.fromkeys(needed))


def view_without_history(job: Job, log: Log) -> View:
    """Return a view that reads all these rows, and folds none in."""
    rows = np.arange(len(log), dtype=np.int32)
    ticks = np.zeros(len(log), np.int64)
    timeline = Timeline(job.config.the_clock, log, Ticks(ticks, ticks), rows, event_count=0)
    context = job.engine.context(timeline)
    return View(context, Sweep(history=rows[:0], reads=rows, ticks=ticks))


def _column_of(key: Key, log: Log) -> str | None:
    """Return the user, whom most keys share, or else the column with the most values."""
    if set(log.data.user) <= set(key):
        return log.data.user_column
    return max(key, key=lambda name: len(log.vocabularies.get(name, ())), default=None)


def _shuffle_for(job: Job, plan: Plan, column: str, groups: list[KeyGroup]) -> ColumnShuffle:
    data = job.schema.data
    columns = {column, data.user_column, data.item}
    overall: list[Overall] = []
    for placed in itertools.chain(*groups):
        generator = plan.generators[placed.generator]
        columns.update(placed.part.key)
        needs = generator.needs(data)
        columns.update(need.column for need in needs if not need.path.startswith("keys"))
        overall += [own._replace(where=placed.filter_column) for own in generator.overall(data)]
    return ColumnShuffle(column, groups, job.arrays_for(*columns), list(dict.fromkeys(overall)))
