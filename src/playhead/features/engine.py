"""The one engine: it fits the generators that learn, and runs them all along the sweeps.

Training, a saved run, a warm run and a cluster's shards differ only in the rows that they give it,
and in whether the states are kept afterwards.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Protocol, Self

import numpy as np
from threadpoolctl import threadpool_limits

from playhead.base.arrays import Array
from playhead.base.work import in_parallel, require_memory
from playhead.data.log import Log
from playhead.features.context import FeatureContext, FittedGenerators, FurtherHistory, View
from playhead.features.further import further_features
from playhead.features.generator import Part, portable
from playhead.features.layout import (
    DistinctNames,
    FeatureLayout,
    KeyGroup,
    PlacedFormula,
    PlacedLog,
    PlacedPart,
)
from playhead.features.output import Output
from playhead.features.plan import Plan
from playhead.features.state import States
from playhead.features.table import Block, Features
from playhead.history.events import Events
from playhead.history.queries import Queries
from playhead.history.timeline import Reads, Timeline


class Destination(Protocol):
    """Where the engine writes features."""

    def lines(self, start: int, part: Part) -> AbstractContextManager[list[Array]]:
        """Give, for each view, an array for a part's features, which begin at number `start`."""


class Engine:
    """A plan's generators, with what they have learnt, and the further logs that they read."""

    def __init__(
        self,
        plan: Plan,
        fitted: FittedGenerators | None = None,
        further: Mapping[str, FurtherHistory] | None = None,
    ) -> None:
        self.plan = plan
        self.fitted = fitted or FittedGenerators()
        self.further = further or {}
        self._layout: FeatureLayout | None = None

    def fit(
        self, timeline: Timeline, visible: Array | None = None, oldest_tick: int | None = None
    ) -> Self:
        """Fit the generators that learn, unless they are fitted already.

        Those that read labels learn from the *snapshot*: the older half of the `visible` events or,
        if that is more, all before `oldest_tick`, which is that of the oldest training query.
        """
        snapshot = np.zeros(0, bool)
        if any(generator.on_snapshot for generator in self.plan.generators.values()):
            ticks = timeline.ticks
            is_visible = timeline.marks(visible)
            end = ticks.events[is_visible][is_visible.sum() // 2]
            if oldest_tick is not None:
                end = max(end, oldest_tick)
            snapshot = is_visible & (ticks.events < end)
            self.fitted.edge = int(ticks.labels[snapshot].max(initial=ticks.events.min() - 1))
        return self.fit_on(timeline, snapshot)

    def fit_on(self, timeline: Timeline, snapshot: Array) -> Self:
        """As `fit`, with marks for the snapshot's rows of the timeline."""
        learners = self.plan.learners
        unfitted = [learners[path] for path in learners if path not in self.fitted.arrays]
        if not unfitted:
            return self
        for generator in unfitted:
            generator.require_libraries()
            generator.load()
        context = self.context(timeline)
        context.snapshot = snapshot
        with threadpool_limits(1):  # results must not depend on the number of threads
            in_parallel(context.fitted, unfitted, "fitting generators")
        return self

    def context(self, timeline: Timeline, states: States | None = None) -> FeatureContext:
        """Return the context of a timeline. By default its states begin empty, and are not kept."""
        states = states or States()
        return FeatureContext(self.plan, timeline, self.fitted, states, further=self.further)

    def layout(self, context: FeatureContext) -> FeatureLayout:
        """Return the dense features and their parts, which are the same in every context."""
        if self._layout is None:
            self._layout = FeatureLayout.of(self.plan, context)
        return self._layout

    def answer(self, events: Events, queries: Queries) -> Features:
        """Return the features of the queries, by a sweep over all the events."""
        timeline = Timeline.of(events, queries)
        return self.features(self.context(timeline), timeline.reads(queries))

    def features(
        self,
        context: FeatureContext,
        reads: Reads,
        known: Mapping[str, Features] | None = None,
        with_ids: bool = True,
    ) -> Features:
        """Return the features of the rows that are read.

        Args:
            context: The timeline, and the states that the sweeps go on from.
            reads: The rows, and the sweeps that read them.
            known: By a generator's path, features that it has given these rows already.
            with_ids: Whether to note each row's user and item, which some models learn from.
        """
        known = known or {}
        data = context.log.data
        id_columns = [name for name in (data.user_column, data.item) if name and with_ids]
        features = dense_features(context, reads, self.layout(context), known, id_columns)
        return replace(features, blocks=self._blocks(context, reads.rows, features, known))

    def fold(self, context: FeatureContext, reads: Reads) -> None:
        """Run the sweeps for their states alone."""
        context.wants_features = False
        dense_features(context, reads, replace(self.layout(context), further=[], formulas=[]))

    def _blocks(
        self, context: FeatureContext, rows: Array, dense: Features, known: Mapping[str, Features]
    ) -> list[Block]:
        blocks = []
        for path, generator in self.plan.generators.items():
            own = known[path].blocks if path in known else generator.blocks(context, rows)
            blocks += [replace(block, generator=path) for block in own]
        if not blocks:
            return []
        distinct = DistinctNames(column.name for column in dense.columns)
        return [
            replace(block, names=[distinct(portable(name)) for name in block.names])
            for block in blocks
        ]


def dense_features(
    context: FeatureContext,
    reads: Reads,
    layout: FeatureLayout,
    known: Mapping[str, Features] | None = None,
    id_columns: Sequence[str] = (),
) -> Features:
    """Compute a layout's features, a key to each thread. The arguments are as for `features`."""
    known = known or {}
    width = len(layout.columns)
    require_memory(
        4 * width * len(reads.rows),
        f"{width:,} features of {len(reads.rows):,} rows",
        "Declare fewer features, or give the models a window.",
    )
    views = [View(context, sweep) for sweep in reads.sweeps]
    output = Output(views, reads.rows, width)
    ids: dict[str, Array] = {}

    def note_ids() -> None:
        for name in id_columns:
            ids[name] = output.of_rows(context.ids(name).codes)

    jobs: list[Callable[[], None]] = [note_ids]
    for group in layout.groups:
        if unknown := [placed for placed in group if placed.generator not in known]:
            jobs.append(partial(run_group, unknown, views, output))
    in_parallel(lambda job: job(), jobs, "features")

    dense = output.dense()
    for path, features in known.items():
        lines = [i for i, column in enumerate(layout.columns) if column.generator == path]
        dense[lines] = features.dense
    unknown_logs = [
        placed
        for placed in layout.further
        if any(layout.columns[line].generator not in known for line in placed.lines)
    ]
    run_further(unknown_logs, context, reads.rows, dense)
    run_formulas(layout.formulas, context.log, reads.rows, dense)
    return Features(layout.columns, dense, [], ids)


def run_further(
    logs: Sequence[PlacedLog], context: FeatureContext, rows: Array, dense: Array
) -> None:
    """Fill in the further logs' lines of `dense`, for these rows of the timeline."""
    if not len(rows):
        return
    for name, keys, lines in logs:
        dense[lines] = further_features(context, name, keys, rows)


def run_formulas(formulas: Sequence[PlacedFormula], log: Log, rows: Array, dense: Array) -> None:
    """Fill in the formulas' lines of `dense`, which has the other features of these rows."""
    for formula, line, input_lines in formulas:
        inputs = {name: dense[input_line] for name, input_line in input_lines.items()}
        dense[line] = formula.compute(log, rows, inputs)


def run_group(group: KeyGroup, views: Sequence[View], destination: Destination) -> None:
    """Run the parts of one key along each sweep. Every dense feature is computed here."""
    context = views[0].context
    ids = context.key(group[0].part.key)
    for placed in group:
        with destination.lines(placed.start, placed.part) as outs:
            for view, out in zip(views, outs, strict=True):
                placed.part.fill(_view_for(placed, view), ids, out)
                if placed.on_snapshot:
                    sees_less = view.own(view.ticks.events) <= context.fitted_generators.edge
                    out[:, sees_less] = np.nan


def _view_for(placed: PlacedPart, view: View) -> View:
    return view.owned_by(placed.generator, f"feature {placed.start}", placed.filter_column)
