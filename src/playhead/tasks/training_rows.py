"""Which rows of a history each model trains on."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.settings import nanoseconds
from playhead.data.ids import uniform
from playhead.history.rounds import count_rounds
from playhead.pipelines.history import History

NOTHING_LEFT = (
    "validation: it leaves no labelled row to train on. Hold out less, say {kind: random}."
)
NOTHING_KNOWN = "validation: with clock.delay, no training label is known when it begins. Hold out less, or add rows."
Latest = Callable[[int], int]
"""The position of the n-th latest row."""


class Check(NamedTuple):
    """That some row is of a kind that training needs."""

    is_met: bool
    problem: str


def training_rows(history: History) -> list[Array]:
    """For each model, which rows of the history it trains on."""
    if not len(history.log):
        raise InputError(NOTHING_LEFT)
    position = history.config.the_clock.position
    chosen, checks = choose(
        history, lambda n: np.sort(position(history.log))[-min(n, len(history.log))]
    )
    require([checks])
    return chosen


def choose(history: History, latest: Latest) -> tuple[list[Array], list[Check]]:
    """As `training_rows`, for all the rows of some users."""
    config = history.config
    log = history.log
    clock = history.config.the_clock
    matching = clock.matching(log)
    position = clock.position(log)
    usable = matching & log.is_labelled
    rounds = (
        count_rounds(log.users.codes, position, matching)
        if any(m.window for m in config.models)
        else position
    )

    def limits(i: int) -> Iterator[tuple[Array, str]]:
        model = config.models[i]
        if model.window:
            problem = (
                f"window: no row falls in it. No user has over {rounds.max()} rounds to train on"
            )
            yield (rounds >= model.window[0]) & (rounds <= model.window[1]), problem
        if isinstance(model.last, str):
            yield log.when > log.end.when - nanoseconds(model.last), "last: no row falls in it"
        elif model.last:
            yield position >= latest(model.last), "last: no row falls in it"
        if model.where:
            yield log.matches(model.where), "where: no training row matches it"
        if model.negatives < 1:
            if not log.is_classification:
                raise InputError(f"models[{i}].negatives: needs a 0/1 target.")
            is_drawn = uniform(log.draws(), f"keep {i}") < model.negatives
            yield (log.target > 0) | is_drawn, "negatives: no row is left"

    chosen = []
    checks = [Check(bool(usable.any()), NOTHING_LEFT)]
    if history.label_deadline is not None:
        usable &= history.ticks.labels < history.label_deadline
        checks.append(Check(bool(usable.any()), NOTHING_KNOWN))
    for i in range(len(config.models)):
        rows = usable
        for allowed, problem in limits(i):
            rows = rows & allowed
            checks.append(Check(bool(rows.any()), f"models[{i}].{problem}."))
        for label in (0, 1) if log.is_classification else ():
            problem = f"models[{i}]: its training rows have one class only. Give it more rows."
            checks.append(Check((rows & (log.target == label)).any(), problem))
        if log.weights is not None:
            problem = f"data.weight: it is 0 in every training row of models[{i}]."
            checks.append(Check(bool(log.weights[rows].any()), problem))
        chosen.append(rows)
    return chosen, checks


def require(shards: Sequence[list[Check]]) -> None:
    """Each check must be met in some shard of the log."""
    for checks in zip(*shards, strict=True):
        if not any(check.is_met for check in checks):
            problems = [
                check.problem for check in checks
            ]  # they differ at most by a count, and the largest is true
            raise InputError(max(problems, key=lambda problem: (len(problem), problem)))


def stopping_rows(history: History, rows: Array) -> Array:
    """Which of these rows a model may keep aside, to know when to stop."""
    config = history.config
    in_file_order = np.sort(rows)
    marked = config.the_validation.stopping(
        history.log.take(in_file_order), config.the_clock, config.seed
    )
    return marked[np.searchsorted(in_file_order, rows)]
