"""Which events each model trains on: its `window`, `last`, `where` and `negatives`."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.settings import nanoseconds
from playhead.data.ids import uniform
from playhead.data.log import Log
from playhead.history.events import Events
from playhead.history.rounds import count_rounds
from playhead.models import Model

NOTHING_LEFT = (
    "validation: it leaves no labelled row to train on. Hold out less, say {kind: random}."
)
NOTHING_KNOWN = (
    "validation: with clock.delay, no training label is known when it begins. "
    "Hold out less, or add rows."
)


class Check(NamedTuple):
    """That some row is of a kind that training needs."""

    is_met: bool
    problem: str


class _Limit(NamedTuple):
    """One of a model's conditions on its rows."""

    allows: Array
    problem: str
    """What to say if it leaves no row."""


def choose_rows(
    events: Events,
    models: Sequence[Model],
    position_from_end: Callable[[int], int],
    deadline: int | None,
) -> tuple[list[Array], list[Check]]:
    """Mark the events that each model trains on, with checks that enough are left.

    Args:
        events: All the events of a log, or all those of some of its users.
        models: The config's models.
        position_from_end: Gives the position on the clock of the whole log's n-th latest row.
        deadline: No model trains on a label that enters history at this tick or later.
    """
    log = events.log
    matching = events.clock.matching(log)
    is_usable = matching & log.is_labelled
    checks = [Check(bool(is_usable.any()), NOTHING_LEFT)]
    if deadline is not None:
        is_usable &= events.ticks.labels < deadline
        checks.append(Check(bool(is_usable.any()), NOTHING_KNOWN))

    positions = events.clock.position(log)
    rounds = None
    if any(model.window for model in models):
        rounds = count_rounds(log.users.codes, positions, matching)

    chosen = []
    for index, model in enumerate(models):
        marks = is_usable
        for limit in _limits(model, index, log, rounds, positions, position_from_end):
            marks = marks & limit.allows
            checks.append(Check(bool(marks.any()), f"models[{index}].{limit.problem}."))
        checks += _checks_of_labels(log, marks, f"models[{index}]")
        chosen.append(marks)
    return chosen, checks


def require(shards: Sequence[list[Check]]) -> None:
    """Raise InputError unless each check is met in some shard of the log."""
    for checks in zip(*shards, strict=True):
        if not any(check.is_met for check in checks):
            # The messages differ at most by a count, and the largest count is the true one.
            problems = [check.problem for check in checks]
            raise InputError(max(problems, key=lambda problem: (len(problem), problem)))


def _limits(
    model: Model,
    index: int,
    log: Log,
    rounds: Array | None,
    positions: Array,
    position_from_end: Callable[[int], int],
) -> Iterator[_Limit]:
    if model.window and rounds is not None:
        first, last = model.window
        problem = f"window: no row falls in it. No user has over {rounds.max()} rounds to train on"
        yield _Limit((rounds >= first) & (rounds <= last), problem)
    if isinstance(model.last, str):
        yield _Limit(log.when > log.end.when - nanoseconds(model.last), "last: no row falls in it")
    elif model.last:
        yield _Limit(positions >= position_from_end(model.last), "last: no row falls in it")
    if model.where:
        yield _Limit(log.matches(model.where), "where: no training row matches it")
    if model.negatives < 1:
        if not log.is_classification:
            raise InputError(f"models[{index}].negatives: needs a 0/1 target.")
        is_drawn = uniform(log.draws(), f"keep {index}") < model.negatives
        yield _Limit((log.target > 0) | is_drawn, "negatives: no row is left")


def _checks_of_labels(log: Log, marks: Array, model: str) -> Iterator[Check]:
    """A model needs both classes, and some weight."""
    if log.is_classification:
        problem = f"{model}: its training rows have one class only. Give it more rows."
        for label in (0, 1):
            yield Check(bool((marks & (log.target == label)).any()), problem)
    if log.weights is not None:
        problem = f"data.weight: it is 0 in every training row of {model}."
        yield Check(bool(log.weights[marks].any()), problem)
