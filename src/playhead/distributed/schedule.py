"""What a cluster can run of a config, and which features share a deal of the rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.data.ids import Ids
from playhead.data.log import Log
from playhead.distributed.reading import Job
from playhead.features.context import WHOLE, FeatureContext, FittedGenerators, Overall, View
from playhead.features.engine import Layout, Placed
from playhead.features.plan import Plan
from playhead.features.table import Feature
from playhead.history.clocks import Ticks
from playhead.history.sweep import Sweep
from playhead.history.timeline import Timeline
from playhead.models.lgbm import LightGBM
from playhead.models.xgb import XGBoost
from playhead.pipelines.config import Config

REMEDY = "Remove what a cluster cannot run, or leave out --cluster."


def refuse_what_does_not_split(config: Config) -> None:
    problems = []
    lost = set[str]()
    for path, generator in config.generators().items():
        if not (generator.splits_by_key and generator.keeps_warm):
            called = f" (named {generator.name})" * bool(generator.name)
            problems.append(f"{path}: {generator.kind} cannot be partitioned by key{called}.")
            lost |= {offer.column for offer in generator.provides()}
    for path, generator in config.generators().items():
        if generator.splits_by_key and (
            needed := lost & {need.column for need in generator.needs(config.data)}
        ):
            problems.append(
                f"{path}: {generator.kind} needs {', '.join(sorted(needed))}, from one of those."
            )
    problems += [
        f"models[{i}]: {model.kind} has no training on a cluster, as xgboost and lightgbm have."
        for i, model in enumerate(config.models)
        if not isinstance(model, XGBoost | LightGBM)
    ]
    problems += [
        f"models[{i}].params.{name}: LightGBM would fit linear trees on one worker's rows alone."
        for i, model in enumerate(config.models)
        for name, value in (model.params.items() if isinstance(model, LightGBM) else ())
        if name in ("linear_tree", "linear_trees") and value
    ]
    if getattr(config.clock, "together", ()):
        problems.append(
            "clock.together: a cluster needs labels to enter history in the order of their events."
        )
    if config.models and getattr(config.validation, "periods", 1) > 1:
        problems.append("validation.periods: a cluster makes no backtest.")
    if problems:
        raise InputError("\n".join([*problems, REMEDY]))


@dataclass(frozen=True)
class Deal:
    """The parts whose keys all hold one column. Rows that differ in it never meet in their statistics."""

    column: str
    tasks: list[list[Placed]]
    arrays: list[str]
    """Those of the log that they read."""
    overall: list[Overall]


@dataclass(frozen=True)
class Schedule:
    columns: list[Feature]
    deals: list[Deal]
    of_own_row: list[Placed]

    @classmethod
    def of(cls, job: Job) -> Self:
        plan = job.config.plan()
        log = job.blank
        layout = Layout.of(view_of(job, plan, log).context)
        groups: dict[str | None, list[list[Placed]]] = {}
        for task in layout.tasks:
            groups.setdefault(_column_of(task[0].part.key, log), []).append(task)
        of_own_row = [placed for task in groups.pop(None, []) for placed in task]
        deals = [_deal(job, plan, layout, str(column), tasks) for column, tasks in groups.items()]
        return cls(layout.columns, deals, of_own_row)


def view_of(job: Job, plan: Plan, log: Log, context: type[FeatureContext] = FeatureContext) -> View:
    """One that reads all these rows, and has no history."""
    rows = np.arange(len(log), dtype=np.int32)
    ticks = np.zeros(len(log), np.int64)
    timeline = Timeline(job.config.the_clock, log, Ticks(ticks, ticks), rows, len(log))
    return View(context(plan, timeline, FittedGenerators()), Sweep(rows[:0], rows, ticks))


def _column_of(key: tuple[str, ...], log: Log) -> str | None:
    """The user, whom most keys share, or else the column with the most values."""
    if set(log.data.user) <= set(key):
        return log.data.user_column
    return max(key, key=lambda name: len(log.vocabularies.get(name, ())), default=None)


def _deal(job: Job, plan: Plan, layout: Layout, column: str, tasks: list[list[Placed]]) -> Deal:
    """A rehearsal on no rows shows what the parts ask of the whole log."""
    log = job.blank
    needed = {column, job.blank.data.user_column, job.blank.data.item}
    view = view_of(job, plan, log, _Rehearsal)
    assert isinstance(view.context, _Rehearsal)
    for part, start, _ in (placed for task in tasks for placed in task):
        generator = plan.generators[path := layout.columns[start].generator]
        needed |= {
            *part.key,
            *(n.column for n in generator.needs(log.data) if not n.path.startswith("keys")),
        }
        part.fill(view, view.context.key(part.key), np.empty((len(part.names), 0), np.float32))
        if view.context.spans_keys:
            raise InputError(
                f"{path}: {generator.kind} keeps a state for all rows, so it cannot be partitioned. {REMEDY}"
            )
    return Deal(column, tasks, job.arrays_for(*needed), view.context.asked)


class _Rehearsal(FeatureContext):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.asked: list[Overall] = []
        self.spans_keys = False

    def overall(self, statistic: Overall, view: View) -> Array:
        self.asked.append(statistic)
        return statistic.compute(
            View(FeatureContext(self.plan, self.timeline, self.learnt), view.sweep), statistic.of
        )

    def state(self, ids: Ids, start: tuple[float, ...], dtype: Any) -> Array:
        self.spans_keys |= ids is WHOLE
        return super().state(ids, start, dtype)
