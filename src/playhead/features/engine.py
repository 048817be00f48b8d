"""Runs the generators: fits those that learn, then fills the features, a key per task."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from playhead.base.arrays import Array, gather
from playhead.base.errors import InputError
from playhead.base.shuffle import Shuffle
from playhead.base.work import in_parallel, require_memory
from playhead.features.generator import MOST_FEATURES, Part
from playhead.features.plan import Plan
from playhead.features.scene import Learnt, Scene, View
from playhead.features.table import Feature, Features
from playhead.history.timeline import Timeline

FEW_ROWS = 10_000
"""Below this, features are put in order all at once, at the cost of a copy."""


def fit(plan: Plan, timeline: Timeline, oldest_window: int | None = None) -> Learnt:
    """Fit on a timeline of the training file, whose rows to predict, if any, are the validation rows.

    The snapshot is the older half of the other rows, or all before the tick of the oldest window if that is more.
    """
    learnt, snapshot = Learnt(), None
    if any(generator.on_snapshot for generator in plan.generators.values()):
        ticks, trains = timeline.ticks, timeline.origin < timeline.first_later
        middle = ticks.events[trains][trains.sum() // 2]
        snapshot = trains & (ticks.events < (middle if oldest_window is None else max(middle, oldest_window)))
        learnt.edge = int(ticks.labels[snapshot].max(initial=ticks.events.min() - 1))
    return fit_on(plan, timeline, snapshot, learnt)


def fit_on(plan: Plan, timeline: Timeline, snapshot: Array | None, learnt: Learnt) -> Learnt:
    """Fit whatever `learnt` lacks."""
    scene = Scene(plan, timeline, learnt, snapshot)
    for generator in plan.learners:
        generator.load()
    if plan.learners:
        with threadpool_limits(1):  # results must not depend on the number of threads
            in_parallel(scene.fitted, plan.learners, "fitting generators")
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

    @classmethod
    def of(cls, scene: Scene, only: Callable[[Part], bool] | None = None) -> Self:
        """A generator that fits on other features picks their parts with `only`. None of them needs the snapshot."""
        plan, distinct = scene.plan, _Names()
        columns: list[Feature] = []
        tasks: dict[object, list[Placed]] = {}
        for path, generator in plan.generators.items():
            for part in () if only and generator.on_snapshot else generator.parts(scene):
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
        by_size = sorted(tasks.values(), key=lambda task: -sum(len(p.part.names) + len(p.part.key) for p in task))
        return cls(columns, by_size, not only)


def compute(
    scene: Scene, rows: Array, live: bool = False, within: Array | None = None, layout: Layout | None = None
) -> Features:
    """The features of the timeline's `rows`, in that order. With `within`, those rows alone are history."""
    log, layout = scene.log, layout or Layout.of(scene)
    remedy = "Declare fewer features, or give the models a window."
    require_memory(
        4 * len(layout.columns) * len(rows), f"{len(layout.columns):,} features of {len(rows):,} rows", remedy
    )
    wanted = np.zeros(len(log), bool)
    wanted[rows] = True
    views = [View(scene, sweep) for sweep in scene.sweeps(wanted, live, within)]
    reads, source = np.concatenate([view.rows for view in views]), rows
    if len(reads) < len(log) or len(views) > 1:
        places = np.empty(len(log), np.int32)
        places[reads] = np.arange(len(reads))
        source = gather(places, rows)
    in_order = len(views) == 1 and len(source) == len(reads) and bool((source[1:] > source[:-1]).all())
    is_direct = in_order or (len(views) == 1 and len(reads) < FEW_ROWS)
    dense, local = np.empty((len(layout.columns), len(reads if is_direct else rows)), np.float32), threading.local()

    back = Shuffle(source, 0 if is_direct else len(reads))

    def buffers(width: int) -> list[Array]:
        """One for each view. Each thread reuses its memory."""
        if len(getattr(local, "buffer", ())) <= width * len(reads):
            local.buffer = np.empty(width * len(reads) + 1, np.float32)
        ends = np.cumsum([width * len(view.rows) for view in views])
        return [
            part.reshape(width, len(view.rows)) for part, view in zip(np.split(local.buffer, ends), views, strict=False)
        ]

    def fill(task: list[Placed]) -> None:
        ids = scene.key(task[0].part.key)
        for part, start, on_snapshot in task:
            outs = [dense[start : start + len(part.names)]] if is_direct else buffers(len(part.names))
            for view, out in zip(views, outs, strict=True):
                part.fill(view, ids, out)
                if on_snapshot:
                    out[:, view.own(view.ticks.events) <= scene.learnt.edge] = np.nan
            for line, values in enumerate(() if is_direct else outs[0] if len(outs) == 1 else np.hstack(outs), start):
                back(values, dense[line])

    in_parallel(fill, layout.tasks, "features")
    dense = dense.take(source, axis=1) if is_direct and not in_order else dense
    generators = scene.plan.generators.items() if layout.has_blocks else ()
    blocks = [
        replace(block, generator=path) for path, generator in generators for block in generator.blocks(scene, rows)
    ]
    distinct = _Names(column.name for column in layout.columns if blocks)
    blocks = [replace(block, names=list(map(distinct, block.names))) for block in blocks]
    ids = {role: gather(scene.ids(role).codes, rows) for role in (log.data.user_column, log.data.item) if role}
    return Features(layout.columns, dense, blocks, ids)


class _Names(Counter[str]):
    def __call__(self, name: str) -> str:
        """The second feature of a name, say a mean with another alpha, gets ` #2`."""
        self[name] += 1
        return name if self[name] == 1 else self(f"{name} #{self[name]}")
