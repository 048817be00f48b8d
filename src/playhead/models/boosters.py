"""What gradient-boosted trees share, whatever the library: early stopping and explanations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, NamedTuple, override

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.base.errors import InputError
from playhead.base.work import progress, threads
from playhead.features.table import Features
from playhead.models.model import Examples, Model, ModelError, sigmoid, through_link
from playhead.validation.metrics import TWEEDIE_POWER

MOST_TREES = 3000
UNSTOPPED_TREES = 100
"""The default number of trees where early stopping is not possible."""
PATIENCE = 40
FEWEST_STOPPING_ROWS = 100
WATCHED_ROWS = 2000
"""The most training rows on which a learning curve is measured."""
SMALL_TABLE_CELLS = 200_000
CELLS_PER_BLOCK = 10
"""A sparse block counts as this many dense features toward the size of a table."""

# Two parameters that the libraries' own training loops read, and so does ours. These are
# LightGBM's names for them.
TREES = "num_iterations"
STOPPING_ROUNDS = "early_stopping_round"

REWEIGHTING = {
    "objective",
    "scale_pos_weight",
    "is_unbalance",
    "pos_bagging_fraction",
    "neg_bagging_fraction",
}
"""Parameters with which a user may move the mean prediction away from the mean label."""
LINKS: list[Callable[[Array], Array]] = [np.positive, sigmoid, np.exp]
"""How an objective may turn a raw score into a prediction. `np.positive` is the identity."""


class Rows(NamedTuple):
    """Examples in the form that the libraries take."""

    matrix: Any
    labels: Array
    weights: Array | None


class Iteration(NamedTuple):
    """The state of a booster after it has added a tree."""

    loss: float
    """The loss on the watched rows. Lower is better, whatever the metric."""
    save: Callable[[int], bytes]
    """Serialises the first so many trees."""


@dataclass
class Watch:
    """The loss after each tree, and the rule for when there are enough trees."""

    most: int
    stops_early: bool
    patience: int | None = None
    """How many trees may pass without a gain. By default 40, and a fifth of those before them."""
    losses: list[float] = field(default_factory=list)

    @property
    def best(self) -> int:
        """The number of trees to keep."""
        return int(np.argmin(self.losses)) + 1 if self.stops_early else len(self.losses)

    def is_done(self, loss: float) -> bool:
        """Record the loss after one more tree, and return whether to stop."""
        if self.stops_early and not self.losses and np.isnan(loss):
            raise InputError(
                "params: the metric has no value, so nothing says when to stop. "
                "Name one, or set `trees`."
            )
        if self.losses and not np.isfinite(loss):
            loss = max(self.losses)  # `argmin` would take a NaN for the best
        self.losses.append(loss)
        patience = self.patience or PATIENCE + self.best // 5
        return len(self.losses) in (self.most, self.best + patience)

    def fitted(self, model: bytes, rows: int) -> Arrays:
        """Return what a run saves of a serialised `model` that was trained on so many `rows`."""
        return {
            "model": np.frombuffer(model, np.uint8),
            "trees": np.array(self.best),
            "rows": np.array(rows),
            "curve": np.array(self.losses),
        }


def threads_for(features: Features) -> int:
    """Return how many threads to train with. On a small table they would mostly wait."""
    cells = features.dense.size + CELLS_PER_BLOCK * len(features) * len(features.blocks)
    return threads() if cells > SMALL_TABLE_CELLS else 1


def imported(library: str) -> Any:
    """Import XGBoost or LightGBM, whose wheels for macOS lack the OpenMP runtime that they need."""
    try:
        return import_module(library)
    except (OSError, ValueError) as error:  # XGBoost's own error is a ValueError
        cause = str(error).strip().splitlines()[0]
        remedy = "On macOS, run `brew install libomp`. On Debian, install libgomp1."
        raise ModelError(f"has no working {library}: {cause} {remedy}") from None


def can_stop(rows: int, aside: int, *labels: Array) -> bool:
    """Return whether early stopping can work with `aside` of so many `rows` kept aside.

    `labels` are those of the rows kept aside, and those of the others. Both must vary.
    """
    if not FEWEST_STOPPING_ROWS <= aside < rows / 2:
        return False
    return all(len(part) and np.ptp(part) for part in labels)


def rows_of(examples: Examples, chosen: Array | None = None) -> Rows:
    """Return the examples that the mask `chosen` marks, or by default all."""
    if chosen is None:
        return Rows(examples.features.matrix(), examples.labels, examples.weights)
    rows = rows_where(chosen)
    weights = None if examples.weights is None else examples.weights[rows]
    return Rows(examples.features.take(rows).matrix(), examples.labels[rows], weights)


def some_rows(examples: Examples) -> Rows:
    """Return evenly spaced examples, for a learning curve where no rows are kept aside."""
    count = len(examples.labels)
    stride = count // WATCHED_ROWS + 1
    return rows_of(examples, np.arange(count) % stride == 0)


class Booster(Model):
    """Gradient-boosted trees. A subclass adapts one library."""

    trees: int | None = Field(None, ge=1)
    """By default, trees are added until they stop helping on a part of the training rows."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The library's own parameters."""

    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Iterator[Iteration]:
        """Add one tree at a time, without end, and yield the loss on `watched` after each."""
        raise NotImplementedError

    def defaults(self, examples: Examples, rows: int) -> dict[str, Any]:
        """Return our defaults for so many rows, by main name, less any that `params` rules out."""
        raise NotImplementedError

    def main_name(self, name: str) -> str:
        """Return the one name for a parameter that has aliases."""
        raise NotImplementedError

    def checked(self, params: dict[str, Any], examples: Examples) -> dict[str, Any]:
        """Return the parameters as the library's core takes them, or raise InputError."""
        raise NotImplementedError

    def rescales_earlier_trees(self) -> bool:
        """Return whether each tree rescales earlier ones, as in DART.

        The first trees alone are then no model, so training cannot stop early.
        """
        raise NotImplementedError

    def contributions(self, loaded: Any, features: Features) -> Array:
        """Return the library's own SHAP values, with the bias last."""
        raise NotImplementedError

    @override
    def fit(self, examples: Examples) -> Arrays:
        examples = self.prepared(examples)
        labels = examples.labels
        trees = self.planned(len(labels), examples.validated)
        is_aside = np.zeros(len(labels), bool) if trees else examples.stopping()
        stops_early = can_stop(
            len(labels), int(is_aside.sum()), labels[is_aside], labels[~is_aside]
        )
        watch = self.watch(trees, stops_early)
        if stops_early:
            train = rows_of(examples, ~is_aside)
            watched = rows_of(examples, is_aside)
        else:
            train = rows_of(examples)
            watched = some_rows(examples)
        iterations = self.grow(self.settings(examples, len(labels)), train, watched)
        with progress(self.name or self.kind, None if stops_early else watch.most) as advance:
            while True:
                iteration = next(iterations)
                advance()
                if watch.is_done(iteration.loss):
                    return watch.fitted(iteration.save(watch.best), len(train.labels))

    @override
    def predicts_the_mean(self) -> bool:
        return REWEIGHTING.isdisjoint(self.given)

    @override
    def explain(self, loaded: Any, features: Features) -> Array:
        contributions = self.contributions(loaded, features)
        predictions = self.predict(loaded, features)
        scores = contributions.sum(axis=1, dtype=float)
        # The objective may be any of the library's, so take the link that gives its predictions.
        with np.errstate(over="ignore"):
            link = min(LINKS, key=lambda link: np.abs(link(scores) - predictions).max())
        # Trees do not see the ids, so each id gets a column of zeros before the baseline.
        return np.insert(through_link(link, contributions), [-1] * len(features.ids), 0, axis=1)

    @property
    def given(self) -> dict[str, Any]:
        """`params`, by their main names."""
        found: dict[str, Any] = {}
        for name, value in self.params.items():
            first_value = found.setdefault(self.main_name(name), value)
            if first_value != value:
                raise InputError(
                    f"params.{name}: another of its names has another value. Keep one."
                )
        return found

    def settings(self, examples: Examples, rows: int) -> dict[str, Any]:
        """Return the library's parameters for so many rows, each by its main name."""
        given = self.given
        for name in (TREES, STOPPING_ROUNDS):
            given.pop(name, None)
        return self.checked(self.defaults(examples, rows) | given, examples)

    def uses_tweedie(self, examples: Examples) -> bool:
        """Return whether the loss is Tweedie's: on skewed amounts, unless `params` names one."""
        return examples.is_skewed and "objective" not in self.given

    def curvature(self, examples: Examples) -> float:
        """Return the loss's second derivative at a typical row.

        Penalties are scaled by it, so that the unit of the amounts does not matter.
        """
        if not self.uses_tweedie(examples):
            return 1.0
        return float(np.maximum(examples.labels, 0).mean() ** (2 - TWEEDIE_POWER))

    def prepared(self, examples: Examples) -> Examples:
        """Return the examples with labels that the loss can take.

        Tweedie's takes no negative amounts. The ensemble corrects the mean for them afterwards.
        """
        if not self.uses_tweedie(examples):
            return examples
        return replace(examples, labels=np.maximum(examples.labels, 0))

    def planned(self, rows: int, validated: Arrays | None) -> int | None:
        """Return the number of trees for so many rows, or None if early stopping is to find it."""
        asks_to_stop_early = self._count_in_params(STOPPING_ROUNDS) is not None
        if asks_to_stop_early and self.rescales_earlier_trees():
            raise InputError(
                "params: DART cannot stop early, since each tree rescales earlier ones. "
                "Set `trees`."
            )
        if not asks_to_stop_early and self._most_trees():
            return self._most_trees()
        if self.rescales_earlier_trees():
            return UNSTOPPED_TREES
        if not validated:
            return None
        # A refit has more rows. The number of trees grows with the square root of theirs.
        trees = round(int(validated["trees"]) * (rows / int(validated["rows"])) ** 0.5)
        return min(trees, self._most_trees() or trees)

    def watch(self, trees: int | None, stops_early: bool) -> Watch:
        """Return the stopping rule, given the result of `planned`.

        As in the libraries, a number of trees that comes with stopping rounds is an upper limit.
        """
        usual = MOST_TREES if stops_early else UNSTOPPED_TREES
        return Watch(
            most=trees or self._most_trees() or usual,
            stops_early=stops_early,
            patience=self._count_in_params(STOPPING_ROUNDS),
        )

    def _most_trees(self) -> int | None:
        """Return the number of trees that the user gave, in `trees` or in `params`."""
        in_params = self._count_in_params(TREES)
        if self.trees and in_params and in_params != self.trees:
            raise InputError("trees: `params` gives another number of trees. Keep one.")
        return self.trees or in_params

    def _count_in_params(self, name: str) -> int | None:
        count = self.given.get(name)
        least = 1 if name == TREES else 0  # to the libraries, 0 stopping rounds means no early stop
        if count is not None and not (type(count) is int and count >= least):
            as_written = next(alias for alias in self.params if self.main_name(alias) == name)
            raise InputError(f"params.{as_written}: must be a whole number above 0.")
        return count or None
