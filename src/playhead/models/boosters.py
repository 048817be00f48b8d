"""What gradient-boosted trees share, whatever the library: how many to grow, and how to explain them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.base.errors import InputError, nearest
from playhead.base.work import progress, threads
from playhead.features.table import Features
from playhead.models.model import Examples, Model, ModelError, sigmoid, through
from playhead.validation.metrics import TWEEDIE_POWER

MOST_TREES = 3000
UNSTOPPED_TREES = 100
PATIENCE = 40
FEWEST_STOPPING_ROWS = 100
WATCHED_ROWS = 2000
TREES = "num_iterations"
STOPPING_ROUNDS = "early_stopping_round"
"""Two parameters that the libraries' own training loops read, and so does ours. These are LightGBM's names for them."""
REWEIGHTING = {
    "objective",
    "scale_pos_weight",
    "is_unbalance",
    "pos_bagging_fraction",
    "neg_bagging_fraction",
}

LINKS: list[Callable[[Array], Array]] = [np.positive, sigmoid, np.exp]
Rows = tuple[Any, Array, Array | None]
Growth = Iterator[tuple[float, Callable[[int], bytes]]]


def threads_for(features: Features) -> int:
    """On a small table, threads would mostly wait for each other."""
    return (
        threads()
        if features.dense.size + 10 * len(features) * len(features.blocks) > 200_000
        else 1
    )


def imported(library: str) -> Any:
    """XGBoost or LightGBM, whose wheels for macOS lack the OpenMP runtime that they need."""
    try:
        return import_module(library)
    except (OSError, ValueError) as error:  # XGBoost's own error is a ValueError
        remedy = "On macOS, run `brew install libomp`. On Debian, install libgomp1."
        raise ModelError(
            f"has no working {library}: {str(error).strip().splitlines()[0]} {remedy}"
        ) from None


@dataclass
class Watch:
    """The loss after each tree, and the rule for when there are enough."""

    most: int
    stops_early: bool
    patience: int | None = None
    """How many trees may pass without a gain. By default 40, and a fifth of those that came before."""
    losses: list[float] = field(default_factory=list)

    @property
    def best(self) -> int:
        return int(np.argmin(self.losses)) + 1 if self.stops_early else len(self.losses)

    def is_done(self, loss: float) -> bool:
        if self.stops_early and not self.losses and np.isnan(loss):
            raise InputError(
                "params: the metric has no value, so nothing says when to stop. Name one, or set `trees`."
            )
        self.losses.append(loss if np.isfinite(loss) or not self.losses else max(self.losses))
        return len(self.losses) in (
            self.most,
            self.best + (self.patience or PATIENCE + self.best // 5),
        )

    def fitted(self, model: bytes, rows: int) -> Arrays:
        numbers = {"trees": self.best, "rows": rows, "curve": self.losses}
        return {"model": np.frombuffer(model, np.uint8)} | {
            name: np.array(value) for name, value in numbers.items()
        }


def can_stop(rows: int, aside: int, *labels: Array) -> bool:
    """Whether so many rows kept aside can tell when to stop. `labels` are theirs, and the others'."""
    return FEWEST_STOPPING_ROWS <= aside < rows / 2 and all(
        len(part) and np.ptp(part) for part in labels
    )


def rows_of(examples: Examples, chosen: Array | None = None) -> Rows:
    own = slice(None) if chosen is None else rows_where(chosen)
    features = examples.features if isinstance(own, slice) else examples.features.take(own)
    return (
        features.matrix(),
        examples.labels[own],
        None if examples.weights is None else examples.weights[own],
    )


def some_rows(examples: Examples) -> Rows:
    """For a learning curve, where no rows are kept aside."""
    return rows_of(
        examples, np.arange(len(examples.labels)) % (len(examples.labels) // WATCHED_ROWS + 1) == 0
    )


def places_of(setting: str, given: Any, features: Features) -> Any:
    """The numbers of the features that a setting gives by name or by number, in lists of any depth."""
    if isinstance(given, list | tuple):
        return [places_of(setting, part, features) for part in given]
    names = [feature.name for feature in features.all]
    if given in names:
        return names.index(given)
    if type(given) is not int or not 0 <= given < len(names):
        raise InputError(
            f"params.{setting}: the model has no feature {given!r}. {nearest(str(given), names)}"
        )
    return given


def monotone_constraints(given: Any, features: Features) -> list[int]:
    """A sign for each feature, from a list of them, or from a mapping by the features' names."""
    signs = [0] * len(features.all)
    if isinstance(given, dict):
        for name, sign in given.items():
            signs[places_of("monotone_constraints", name, features)] = sign
    else:
        signs = [int(sign) for sign in re.findall(r"-?\d+", str(given))]
    if len(signs) != len(features.all) or not all(sign in (-1, 0, 1) for sign in signs):
        remedy = f"Give -1, 0 or 1 for each of the {len(features.all)} features, or a mapping by their names."
        raise InputError(f"params.monotone_constraints: {remedy}")
    return signs


def require_suitable(objective: Any, examples: Examples, of_classes: str, of_neither: str) -> None:
    """The last two are patterns for the objectives that need a 0/1 target, and for those that suit no target here."""
    if not isinstance(objective, str) or re.fullmatch(of_neither, objective):
        raise InputError(
            f"params.objective: {objective} gives no chance or amount for each row. Choose another."
        )
    if re.fullmatch(of_classes, objective) and not examples.is_classification:
        raise InputError(
            f"params.objective: {objective} needs a target of two classes. Choose another."
        )


class Booster(Model):
    trees: int | None = Field(None, ge=1)
    """By default, trees are added until they stop helping on a part of the training rows."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The library's own parameters."""

    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Growth:
        """Add a tree at a time. Yield the loss on `watched`, and a way to save the first so many trees."""
        raise NotImplementedError

    def defaults(self, examples: Examples, rows: int) -> dict[str, Any]:
        """Ours, by their main names, less those that `params` rules out."""
        raise NotImplementedError

    def main_name(self, name: str) -> str:
        """The one name for a parameter that has aliases."""
        raise NotImplementedError

    def checked(self, params: dict[str, Any], examples: Examples) -> dict[str, Any]:
        """The parameters as the library's core takes them. Raises InputError for those that cannot work here."""
        raise NotImplementedError

    def rescales_earlier_trees(self) -> bool:
        """As DART does. Its first trees are then no model, so it cannot stop early."""
        raise NotImplementedError

    @property
    def given(self) -> dict[str, Any]:
        """`params` by their main names."""
        found: dict[str, Any] = {}
        for name, value in self.params.items():
            if found.setdefault(self.main_name(name), value) != value:
                raise InputError(
                    f"params.{name}: another of its names has another value. Keep one."
                )
        return found

    def uses_tweedie(self, examples: Examples) -> bool:
        """It does on skewed amounts, unless `params` names an objective."""
        return examples.is_skewed and "objective" not in self.given

    def curvature(self, examples: Examples) -> float:
        """A typical row's second derivative. Penalties are scaled by it, so that the amounts' unit does not matter."""
        if not self.uses_tweedie(examples):
            return 1.0
        return float(np.maximum(examples.labels, 0).mean() ** (2 - TWEEDIE_POWER))

    def prepared(self, examples: Examples) -> Examples:
        """Tweedie's loss takes no negative amounts. The ensemble corrects the mean for them afterwards."""
        return (
            replace(examples, labels=np.maximum(examples.labels, 0))
            if self.uses_tweedie(examples)
            else examples
        )

    def predicts_the_mean(self) -> bool:
        return REWEIGHTING.isdisjoint(self.given)

    def contributions(self, loaded: Any, features: Features) -> Array:
        """The library's own SHAP values, with the bias last."""
        raise NotImplementedError

    def explain(self, loaded: Any, features: Features) -> Array:
        parts = self.contributions(loaded, features)
        predictions = self.predict(loaded, features)
        raw = parts.sum(axis=1, dtype=float)
        with np.errstate(over="ignore"):  # the objective may be any of the library's
            link = min(LINKS, key=lambda link: np.abs(link(raw) - predictions).max())
        return np.insert(through(link, parts), [-1] * len(features.ids), 0, axis=1)

    def planned(self, rows: int, validated: Arrays | None) -> int | None:
        """The number of trees, if it is known beforehand. A refit has more rows, and so a few more trees."""
        if self._count(STOPPING_ROUNDS) and self.rescales_earlier_trees():
            raise InputError(
                "params: DART cannot stop early, since each tree rescales earlier ones. Set `trees`."
            )
        trees = None if self._count(STOPPING_ROUNDS) else self._most_trees()
        if not trees and self.rescales_earlier_trees():
            return UNSTOPPED_TREES
        if not trees and validated:
            more = round(int(validated["trees"]) * (rows / int(validated["rows"])) ** 0.5)
            return min(more, self._most_trees() or more)
        return trees

    def watch(self, trees: int | None, stops_early: bool) -> Watch:
        """With a number of trees and of stopping rounds, the first is the most, as in the libraries."""
        usual = MOST_TREES if stops_early else UNSTOPPED_TREES
        return Watch(
            trees or self._most_trees() or usual, stops_early, self._count(STOPPING_ROUNDS)
        )

    def _most_trees(self) -> int | None:
        in_params = self._count(TREES)
        if self.trees and in_params and in_params != self.trees:
            raise InputError("trees: `params` gives another number of trees. Keep one.")
        return self.trees or in_params

    def _count(self, name: str) -> int | None:
        count = self.given.get(name)
        least = 1 if name == TREES else 0  # to the libraries, 0 stopping rounds means no early stop
        if count is not None and not (type(count) is int and count >= least):
            own = next(alias for alias in self.params if self.main_name(alias) == name)
            raise InputError(f"params.{own}: must be a whole number above 0.")
        return count or None

    def settings(self, examples: Examples, rows: int) -> dict[str, Any]:
        """The library's parameters for so many rows, each by its main name."""
        given = {
            name: value
            for name, value in self.given.items()
            if name not in (TREES, STOPPING_ROUNDS)
        }
        return self.checked(self.defaults(examples, rows) | given, examples)

    def fit(self, examples: Examples) -> Arrays:
        examples = self.prepared(examples)
        labels = examples.labels
        trees = self.planned(len(labels), examples.validated)
        marked = np.zeros(len(labels), bool) if trees else examples.stopping()
        watch = self.watch(
            trees, can_stop(len(labels), int(marked.sum()), labels[marked], labels[~marked])
        )
        train = rows_of(examples, ~marked if watch.stops_early else None)
        watched = rows_of(examples, marked) if watch.stops_early else some_rows(examples)
        growth = self.grow(self.settings(examples, len(labels)), train, watched)
        with progress(self.name or self.kind, None if watch.stops_early else watch.most) as step:
            while True:
                loss, save = next(growth)
                step()
                if watch.is_done(loss):
                    return watch.fitted(save(watch.best), len(train[1]))
