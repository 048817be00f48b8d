"""What gradient-boosted trees share, whatever the library: how many to grow, and how to explain them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.base.work import progress, threads
from playhead.features.table import Features
from playhead.models.model import Examples, Model, sigmoid, through
from playhead.validation.metrics import TWEEDIE_POWER

MOST_TREES, UNSTOPPED_TREES, PATIENCE, FEWEST_STOPPING_ROWS = 3000, 100, 40, 100
WATCHED_ROWS = 2000
TREE_COUNTS = ("n_estimators", "num_boost_round", "num_iterations", "num_trees", "num_round")

LINKS: list[Callable[[Array], Array]] = [np.positive, sigmoid, np.exp]
Rows = tuple[Any, Array, Array | None]
Growth = Iterator[tuple[float, Callable[[int], bytes]]]


def threads_for(features: Features) -> int:
    """On a small table, threads would mostly wait for each other."""
    return threads() if features.dense.size + 10 * len(features) * len(features.blocks) > 200_000 else 1


@dataclass
class Watch:
    """The loss after each tree, and the rule for when there are enough."""

    most: int
    stops_early: bool
    losses: list[float] = field(default_factory=list)

    @property
    def best(self) -> int:
        return int(np.argmin(self.losses)) + 1 if self.stops_early else len(self.losses)

    def is_done(self, loss: float) -> bool:
        self.losses.append(loss)
        return len(self.losses) in (self.most, self.best + PATIENCE + self.best // 5)

    def fitted(self, model: bytes, rows: int) -> Arrays:
        numbers = {"trees": self.best, "rows": rows, "curve": self.losses}
        return {"model": np.frombuffer(model, np.uint8)} | {name: np.array(value) for name, value in numbers.items()}


def can_stop(rows: int, aside: int, *labels: Array) -> bool:
    """Whether so many rows kept aside can tell when to stop. `labels` are theirs, and the others'."""
    return FEWEST_STOPPING_ROWS <= aside < rows / 2 and all(len(part) and np.ptp(part) for part in labels)


def rows_of(examples: Examples, chosen: Array | None = None) -> Rows:
    own = slice(None) if chosen is None else rows_where(chosen)
    features = examples.features if isinstance(own, slice) else examples.features.take(own)
    return features.matrix(), examples.labels[own], None if examples.weights is None else examples.weights[own]


def some_rows(examples: Examples) -> Rows:
    """For a learning curve, where no rows are kept aside."""
    return rows_of(examples, np.arange(len(examples.labels)) % (len(examples.labels) // WATCHED_ROWS + 1) == 0)


class Booster(Model):
    trees: int | None = Field(None, ge=1)
    """By default, trees are added until they stop helping on a part of the training rows."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The library's own parameters."""

    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Growth:
        """Add a tree at a time. Yield the loss on `watched`, and a way to save the first so many trees."""
        raise NotImplementedError

    def defaults(self, examples: Examples, rows: int) -> dict[str, Any]:
        raise NotImplementedError

    def main_name(self, name: str) -> str:
        raise NotImplementedError

    def uses_tweedie(self, examples: Examples) -> bool:
        """It does on skewed amounts, unless `params` names an objective."""
        return examples.is_skewed and self.predicts_the_mean()

    def curvature(self, examples: Examples) -> float:
        """A typical row's second derivative. Penalties are scaled by it, so that the amounts' unit does not matter."""
        if not self.uses_tweedie(examples):
            return 1.0
        return float(np.maximum(examples.labels, 0).mean() ** (2 - TWEEDIE_POWER))

    def prepared(self, examples: Examples) -> Examples:
        """Tweedie's loss takes no negative amounts. The ensemble corrects the mean for them afterwards."""
        return replace(examples, labels=np.maximum(examples.labels, 0)) if self.uses_tweedie(examples) else examples

    def predicts_the_mean(self) -> bool:
        return self.params.keys().isdisjoint(("objective", "objective_type", "app", "application", "loss"))

    def contributions(self, loaded: Any, features: Features) -> Array:
        """The library's own SHAP values, with the bias last."""
        raise NotImplementedError

    def explain(self, loaded: Any, features: Features) -> Array:
        parts, predictions = self.contributions(loaded, features), self.predict(loaded, features)
        raw = parts.sum(axis=1, dtype=float)
        with np.errstate(over="ignore"):  # the objective may be any of the library's
            link = min(LINKS, key=lambda link: np.abs(link(raw) - predictions).max())
        return np.insert(through(link, parts), [-1] * len(features.ids), 0, axis=1)

    def planned(self, rows: int, validated: Arrays | None) -> int | None:
        """The number of trees, if it is known beforehand. A refit has more rows, and so a few more trees."""
        trees = self.trees or next((self.params[name] for name in TREE_COUNTS if name in self.params), None)
        if not trees and validated:
            return round(int(validated["trees"]) * (rows / int(validated["rows"])) ** 0.5)
        return trees

    def settings(self, examples: Examples, rows: int) -> dict[str, Any]:
        """The library's parameters for so many rows, each by its main name."""
        given = self.defaults(examples, rows) | {k: v for k, v in self.params.items() if k not in TREE_COUNTS}
        return {self.main_name(name): value for name, value in given.items()}

    def fit(self, examples: Examples) -> Arrays:
        examples = self.prepared(examples)
        labels = examples.labels
        trees = self.planned(len(labels), examples.validated)
        marked = np.zeros(len(labels), bool) if trees else examples.stopping()
        if can_stop(len(labels), int(marked.sum()), labels[marked], labels[~marked]):
            watch, train, watched = Watch(MOST_TREES, True), rows_of(examples, ~marked), rows_of(examples, marked)
        else:
            watch, train, watched = Watch(trees or UNSTOPPED_TREES, False), rows_of(examples), some_rows(examples)
        growth = self.grow(self.settings(examples, len(labels)), train, watched)
        with progress(self.name or self.kind, None if watch.stops_early else watch.most) as step:
            while True:
                loss, save = next(growth)
                step()
                if watch.is_done(loss):
                    return watch.fitted(save(watch.best), len(train[1]))
