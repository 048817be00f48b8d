"""What a task is: it makes queries from events, gives them labels, and says how to score them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from playhead.base.arrays import Array
from playhead.data.log import Log
from playhead.history.clocks import Clock
from playhead.history.events import Events
from playhead.history.queries import Queries
from playhead.models import Model
from playhead.validation.metrics import Truth
from playhead.validation.splits import Validation

Logs = Mapping[str, Log]
"""The further logs, by their names."""


class Training(NamedTuple):
    """The queries that the models learn from."""

    queries: Queries
    chosen: list[Array]
    """For each model, marks on the rows of the queries' table that it trains on."""


class Split(NamedTuple):
    """Queries to train on, and later or other ones to score."""

    events: Events
    """With the ticks that they have in validation."""
    training: Training
    validation: Queries


@dataclass(frozen=True)
class Task(ABC):
    """A kind of question. The engine, the models and the training step are the same for all."""

    clock: Clock
    validation: Validation
    models: Sequence[Model]
    seed: int

    @abstractmethod
    def split(self, events: Events, further: Logs, is_held: Array | None = None) -> Split:
        """Make the queries of a validation. `is_held` overrules its choice of events to hide."""

    @abstractmethod
    def training(self, events: Events, further: Logs) -> Training:
        """Make the queries of the refit, for which nothing is held out."""

    @abstractmethod
    def stopping(self, queries: Queries) -> Array:
        """Mark those of a model's queries that it may keep aside for early stopping."""

    @abstractmethod
    def truth(self, queries: Queries) -> Truth:
        """Return what the predictions for these queries are scored against."""

    @abstractmethod
    def constant(self, training: Queries) -> float:
        """Return the best constant prediction, which is the baseline of every task."""

    @abstractmethod
    def for_selection(self, events: Events, further: Logs) -> tuple[Array, Validation]:
        """Return the events that validation leaves, and how to split those again.

        Features and settings are chosen on that second split.
        """

    def baselines(self, training: Queries, queries: Queries) -> dict[str, Array]:
        """Return, by name, the predictions of any baselines other than the constant."""
        return {}

    def validates_as_it_refits(self) -> bool:
        """Return whether every query of a split gets the features that it gets in the refit."""
        return False
