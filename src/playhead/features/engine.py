"""Runs the generators: fits those that learn, then fills the features, a key per task."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from playhead.base.arrays import Array, gather, gather_into
from playhead.base.work import in_parallel, require_memory
from playhead.features.generator import Part
from playhead.features.plan import Plan
from playhead.features.scene import Learnt, Scene, View
from playhead.features.table import Feature, Features
from playhead.history.timeline import Timeline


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
    scene = Scene(plan, timeline, learnt, snapshot)
    for generator in plan.learners:
        generator.load()
    if plan.learners:
        with threadpool_limits(1):  # results must not depend on the number of threads
            in_parallel(scene.fitted, plan.learners, "fitting generators")
    return learnt


def compute(
    scene: Scene, rows: Array, live: bool = False, within: Array | None = None, only: Callable[[Part], bool] | None = None
) -> Features:
    """The features of the timeline's `rows`, in that order.

    A generator that fits on other features passes the snapshot as `within`, and picks their parts with `only`. It
    gets dense features alone, and none that needs the snapshot.
    """
    timeline, plan, log = scene.timeline, scene.plan, scene.log
    wanted = np.zeros(len(log), bool)
    wanted[rows] = True
    views = [View(scene, sweep) for sweep in timeline.sweeps(wanted, live, within)]
    reads = np.concatenate([view.rows for view in views])
    source = rows
    if len(reads) < len(log) or len(views) > 1:
        places = np.empty(len(log), np.int32)
        places[reads] = np.arange(len(reads))
        source = gather(places, rows)

    generators = {path: g for path, g in plan.generators.items() if not (only and g.on_snapshot)}
    columns: list[Feature] = []
    tasks: dict[object, list[tuple[Part, int, bool]]] = {}
    for path, generator in generators.items():
        for part in generator.parts(scene):
            on_snapshot = generator.on_snapshot or plan.on_snapshot([*part.key, *part.uses])
            if only and (on_snapshot or not only(part)):
                continue
            tasks.setdefault(frozenset(part.key) or len(columns), []).append((part, len(columns), on_snapshot))
            columns += [Feature(name, path, part.key) for name in part.names]
    remedy = "Declare fewer features, or give the models a window."
    require_memory(4 * len(columns) * len(rows), f"{len(columns):,} features of {len(rows):,} rows", remedy)
    dense = np.empty((len(columns), len(rows)), np.float32)
    local = threading.local()

    def fill(task: list[tuple[Part, int, bool]]) -> None:
        ids = scene.key(task[0][0].key)
        for part, start, on_snapshot in task:
            width = len(part.names)
            if len(getattr(local, "buffer", ())) <= width * len(reads):
                local.buffer = np.empty(width * len(reads) + 1, np.float32)
            outs, used = [], 0
            for view in views:
                outs.append(local.buffer[used : used + width * len(view.rows)].reshape(width, len(view.rows)))
                used += outs[-1].size
                part.fill(view, ids, outs[-1])
                if on_snapshot:
                    outs[-1][:, view.own(timeline.ticks.events) <= scene.learnt.edge] = np.nan
            for line, values in enumerate(outs[0] if len(outs) == 1 else np.hstack(outs), start):
                gather_into(values, source, dense[line])

    in_parallel(fill, sorted(tasks.values(), key=lambda task: -sum(len(t[0].names) + len(t[0].key) for t in task)), "features")
    blocks = [replace(b, generator=path) for path, g in generators.items() if not only for b in g.blocks(scene, rows)]
    roles = filter(None, [log.data.user_column, log.data.item])
    return _with_distinct_names(Features(columns, dense, blocks, {r: gather(scene.ids(r).codes, rows) for r in roles}))


def _with_distinct_names(features: Features) -> Features:
    """The second feature of a name, say a mean with another alpha, gets ` #2`."""
    seen: Counter[str] = Counter()

    def distinct(name: str) -> str:
        seen[name] += 1
        return name if seen[name] == 1 else distinct(f"{name} #{seen[name]}")

    columns = [replace(column, name=distinct(column.name)) for column in features.columns]
    blocks = [replace(block, names=[distinct(name) for name in block.names]) for block in features.blocks]
    return replace(features, columns=columns, blocks=blocks)
