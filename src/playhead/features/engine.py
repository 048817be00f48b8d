"""Runs the generators: fits those that learn, then fills the features, a key per task."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.work import in_parallel, require_memory
from playhead.features.context import FeatureContext, FittedGenerators, View
from playhead.features.generator import MOST_FEATURES, Part, portable
from playhead.features.output import Output
from playhead.features.plan import Plan
from playhead.features.table import Feature, Features
from playhead.history.timeline import Timeline


def fit(plan: Plan, timeline: Timeline, oldest_window: int | None = None) -> FittedGenerators:
    """Fit on a timeline of the training file, whose rows to predict, if any, are the validation rows.

    The snapshot is the older half of the other rows, or all before the tick of the oldest window if that is more.
    """
    learnt = FittedGenerators()
    snapshot = None
    if any(generator.on_snapshot for generator in plan.generators.values()):
        ticks = timeline.ticks
        trains = timeline.origin < timeline.first_later
        middle = ticks.events[trains][trains.sum() // 2]
        snapshot = trains & (
            ticks.events < (middle if oldest_window is None else max(middle, oldest_window))
        )
        learnt.edge = int(ticks.labels[snapshot].max(initial=ticks.events.min() - 1))
    return fit_on(plan, timeline, snapshot, learnt)


def fit_on(
    plan: Plan, timeline: Timeline, snapshot: Array | None, learnt: FittedGenerators
) -> FittedGenerators:
    """Fit whatever `learnt` lacks."""
    context = FeatureContext(plan, timeline, learnt, snapshot)
    for generator in plan.learners:
        generator.require_libraries()
        generator.load()
    if plan.learners:
        with threadpool_limits(1):  # results must not depend on the number of threads
            in_parallel(context.fitted, plan.learners, "fitting generators")
    return learnt


class Placed(NamedTuple):
    """A part, and the line of its first feature."""

    part: Part
    start: int
    on_snapshot: bool


@dataclass(frozen=True)
class Layout:
    """The dense features, and their parts grouped by key, the largest group first."""

    columns: list[Feature]
    tasks: list[list[Placed]]
    has_blocks: bool
    has_ids: bool

    @classmethod
    def of(cls, context: FeatureContext, only: Callable[[Part], bool] | None = None) -> Self:
        """A generator that fits on other features picks their parts with `only`. None of them needs the snapshot."""
        plan = context.plan
        distinct = _Names()
        columns: list[Feature] = []
        tasks: dict[object, list[Placed]] = {}
        for path, generator in plan.generators.items():
            for part in () if only and generator.on_snapshot else generator.parts(context):
                on_snapshot = generator.on_snapshot or plan.on_snapshot([*part.key, *part.uses])
                if not only or (only(part) and not on_snapshot):
                    tasks.setdefault(frozenset(part.key) or len(columns), []).append(
                        Placed(part, len(columns), on_snapshot)
                    )
                    columns += [Feature(distinct(name), path, part.key) for name in part.names]
                if len(columns) > MOST_FEATURES:
                    raise InputError(
                        f"{path}: with it there are over {MOST_FEATURES:,} features, the limit. Declare fewer."
                    )
        by_size = sorted(
            tasks.values(), key=lambda task: -sum(len(p.part.names) + len(p.part.key) for p in task)
        )
        return cls(columns, by_size, has_blocks=not only, has_ids=not only)


def compute(
    context: FeatureContext,
    rows: Array,
    live: bool = False,
    within: Array | None = None,
    layout: Layout | None = None,
) -> Features:
    """The features of the timeline's `rows`, in that order. With `within`, those rows alone are history."""
    log = context.log
    layout = layout or Layout.of(context)
    remedy = "Declare fewer features, or give the models a window."
    require_memory(
        4 * len(layout.columns) * len(rows),
        f"{len(layout.columns):,} features of {len(rows):,} rows",
        remedy,
    )
    wanted = np.full(len(log), len(rows) == len(log))
    if len(rows) < len(log):
        wanted[rows] = True
    views = [View(context, sweep) for sweep in context.sweeps(wanted, live, within)]
    out = Output(views, rows, len(layout.columns))

    def fill(task: list[Placed]) -> None:
        ids = context.key(task[0].part.key)
        for part, start, on_snapshot in task:
            with out.lines(start, len(part.names)) as buffers:
                for view, lines in zip(views, buffers, strict=True):
                    part.fill(view, ids, lines)
                    if on_snapshot:
                        lines[:, view.own(view.ticks.events) <= context.learnt.edge] = np.nan

    ids: dict[str, Array] = {}

    def note_ids() -> None:
        roles = filter(None, (log.data.user_column, log.data.item) if layout.has_ids else ())
        ids.update({role: out.of_rows(context.ids(role).codes) for role in roles})

    jobs: list[Callable[[], None]] = [note_ids, *(partial(fill, task) for task in layout.tasks)]
    in_parallel(lambda job: job(), jobs, "features")
    generators = context.plan.generators.items() if layout.has_blocks else ()
    blocks = [
        replace(block, generator=path)
        for path, generator in generators
        for block in generator.blocks(context, rows)
    ]
    distinct = _Names(column.name for column in layout.columns if blocks)
    blocks = [
        replace(block, names=[distinct(portable(name)) for name in block.names]) for block in blocks
    ]
    return Features(layout.columns, out.dense(), blocks, ids)


class _Names(Counter[str]):
    def __call__(self, name: str) -> str:
        """The second feature of a name, say a mean with another alpha, gets ` #2`."""
        self[name] += 1
        return name if self[name] == 1 else self(f"{name} #{self[name]}")
