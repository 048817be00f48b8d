"""A log in the order of its ticks, and the sweeps that give chosen rows their features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from playhead.base.arrays import Array, gather, rows_where
from playhead.base.sorting import inverse, sort_rows
from playhead.data.log import Log
from playhead.history.clocks import LATER, Clock, Ticks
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
    repeats: int = 0
    """How many of the last rows to predict repeat an earlier row. Even in a live sweep they do not enter history."""

    @classmethod
    def of(
        cls,
        clock: Clock,
        log: Log,
        ticks: Ticks,
        later: tuple[Log, Ticks] | None = None,
        orders_ties: bool = True,
    ) -> Self:
        first_later = len(log)
        if later is not None:
            log = log.followed_by(later[0])
            ticks = ticks.followed_by(later[1])
        origin = sort_rows(*sort_keys(clock, log, ticks.events, orders_ties))
        ordered = log.take(origin)
        times = log.arrays.get("time")
        ticks = ticks.map(
            lambda values: ordered.when if values is times else gather(values, origin)
        )
        return cls(clock, ordered, ticks, origin, first_later)

    @cached_property
    def places(self) -> Array:
        """Where each row went: the inverse of `origin`."""
        return inverse(self.origin)

    def sweeps(self, wanted: Array, live: bool = False, within: Array | None = None) -> list[Sweep]:
        """Sweeps that read the `wanted` rows. Training rows see training rows, of those `within` if it is given.

        Rows to predict see training rows too, and each other only if they are `live`.
        """
        ticks = self.ticks.events
        is_later = self.origin >= self.first_later
        history = rows_where(~is_later if within is None else within)
        if self.clock.has_order:
            apart = is_later & live
            sweeps = [Sweep(history, rows_where(wanted & ~apart), ticks)]
        else:
            apart = (
                ticks >= LATER
            )  # a row to predict that history holds already has that row's fold
            reads = rows_where(wanted & ~apart)
            folds = np.flatnonzero(np.bincount(ticks[reads]))
            sweeps = [
                Sweep(history[ticks[history] != fold], reads[ticks[reads] == fold], None)
                for fold in folds
            ]
        if live:
            history = rows_where(self.origin < len(ticks) - self.repeats)
        sweeps.append(Sweep(history, rows_where(wanted & apart), ticks))
        return [sweep for sweep in sweeps if len(sweep.reads)] or sweeps[-1:]


def sort_keys(clock: Clock, log: Log, ticks: Array, orders_ties: bool = True) -> list[Array]:
    """By tick, then time, then `Log.tie_keys`. Rows that are still equal keep the file's order."""
    if clock.kind == "order":
        return [ticks]
    if clock.kind == "peel" and not log.data.time:
        return [ticks, log.places]
    keys = [ticks]
    if log.data.time and log.when is not ticks:
        keys.append(log.when)
    if orders_ties:
        keys += log.tie_keys()
    return keys
