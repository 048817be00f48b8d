"""A log in the order of its ticks, and the sweeps that give chosen rows their features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from playhead.base.arrays import Array, gather, rows_where
from playhead.base.sorting import inverse, sort_rows
from playhead.base.work import in_parallel
from playhead.data.log import Log
from playhead.history.clocks import Clock, Ticks
from playhead.history.sweep import Sweep


@dataclass(frozen=True)
class Timeline:
    clock: Clock
    log: Log
    ticks: Ticks
    origin: Array
    """Each row's number before sorting."""
    first_later: int
    """Rows with an origin from here on are rows to predict."""

    @classmethod
    def of(
        cls, clock: Clock, log: Log, ticks: Ticks, later: tuple[Log, Ticks] | None = None, by_content: bool = True
    ) -> Self:
        first_later = len(log)
        if later is not None:
            log, ticks = log.followed_by(later[0]), ticks.followed_by(later[1])
        origin = sort_rows(*sort_keys(clock, log, ticks.events, by_content))
        ordered, times = log.take(origin), log.arrays.get("time")
        ticks = ticks.map(lambda values: ordered.when if values is times else gather(values, origin))
        return cls(clock, ordered, ticks, origin, first_later)

    @cached_property
    def places(self) -> Array:
        """Where each row went: the inverse of `origin`."""
        return inverse(self.origin)

    def sweeps(self, wanted: Array, live: bool = False, within: Array | None = None) -> list[Sweep]:
        """Sweeps that read the `wanted` rows. Training rows see training rows, of those `within` if it is given.

        Rows to predict see training rows too, and each other only if they are `live`.
        """
        ticks, is_later = self.ticks.events, self.origin >= self.first_later
        history = rows_where(~is_later if within is None else within)
        apart = is_later if live or not self.clock.has_order else np.zeros_like(is_later)
        if self.clock.has_order:
            sweeps = [Sweep(history, rows_where(wanted & ~apart), ticks)]
        else:
            reads = rows_where(wanted & ~apart)
            folds = np.flatnonzero(np.bincount(ticks[reads]))
            sweeps = [Sweep(history[ticks[history] != fold], reads[ticks[reads] == fold], None) for fold in folds]
        sweeps.append(
            Sweep(np.arange(len(ticks), dtype=np.int32) if live else history, rows_where(wanted & apart), ticks)
        )
        return [sweep for sweep in sweeps if len(sweep.reads)] or sweeps[-1:]


def sort_keys(clock: Clock, log: Log, ticks: Array, by_content: bool = True) -> list[Array]:
    """By tick, then time, then content. Labels come last, so that they cannot move an unlike event."""
    if clock.kind == "order":
        return [ticks]
    if clock.kind == "peel" and not log.data.time:
        return [ticks, log.places]
    times = [log.when] if log.data.time and log.when is not ticks else []
    return [ticks, *times, *in_parallel(log.content, [False, True] * by_content)]
