"""What a model is: typed settings that fit plain arrays to features, and predict from them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from playhead.base.arrays import Array, Arrays
from playhead.base.errors import InputError
from playhead.base.settings import Extent, Names, Registry, Settings, wrong
from playhead.features.table import Features
from playhead.history.clocks import Where
from playhead.models.post import Steps

SMALLEST_CHANGE = 1e-6
"""The shortest step over which the slope of a link is measured."""


class ModelError(InputError):
    """A fault of the model as a whole. Its message follows the model's name: "has no features"."""


@dataclass(frozen=True)
class Examples:
    """The rows that a model trains on."""

    features: Features
    labels: Array
    weights: Array | None
    """A weight for each row. They average 1."""
    is_classification: bool
    seed: int
    stopping: Callable[[], Array]
    """Marks the rows to keep aside for early stopping. They are shaped like the validation rows."""
    validated: Arrays | None = None
    """In the refit, what the validated model learnt."""
    is_skewed: bool = False
    """Whether the labels are amounts with a long upper tail, which call for a log link."""


class Model(Settings):
    """The settings that all models share. A subclass implements `fit` and `predict`."""

    kind: str
    name: str | None = None
    window: tuple[Annotated[int, Field(ge=1)], int] | None = None
    """The first and last round to train on, counting each user's rounds back from the end. All rows
    by default."""
    last: Extent | None = None
    """Train on the log's last days or rows alone. As with all that chooses rows, history stays
    whole."""
    where: Where = Field(default_factory=dict)
    """Train on the rows that have these values alone."""
    negatives: float = Field(1, gt=0, le=1)
    """The share of the rows with label 0 to train on. Predicted probabilities are corrected for
    it."""
    use: Names | None = None
    """Generators, by name or kind. All by default."""
    offset: str | None = None
    """A positive feature that estimates the label. The model learns the label's ratio to it, with a
    log link, so it starts from that estimate."""
    post: Steps = ()

    has_factors: ClassVar[bool] = False
    """Whether it learns from the user's and the item's ids themselves."""

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window:
            first, last = self.window
            if first > last:
                raise wrong("window", f"must be [first, last], like [{last}, {first}].")
        return self

    def fit(self, examples: Examples) -> Arrays:
        """Train on `examples`, and return what was learnt as the arrays that a run saves."""
        raise NotImplementedError

    def predicts_the_mean(self) -> bool:
        """Return whether the predictions should average what the labels do.

        If so, they are calibrated to that mean where the target is rare or skewed.
        """
        return True

    def load(self, fitted: Arrays) -> Any:
        """Turn `fitted`, the result of `fit`, into what `predict` and `explain` are given.

        Whatever is slow to build from the arrays is built here, once.
        """
        return fitted

    def predict(self, loaded: Any, features: Features) -> Array:
        """Return a probability, or a value on the target's scale, for each row of `features`.

        `loaded` is the result of `load`.
        """
        raise NotImplementedError

    def explain(self, loaded: Any, features: Features) -> Array | None:
        """Return contributions that sum to each row's prediction, or None if the model has none.

        The arguments are those of `predict`. The result has a column for each feature, then one
        for each of `features.ids`, and last the baseline.
        """
        return None

    def gains(self, loaded: Any) -> Array | None:
        """Return how much each feature lowered the training loss, or None if that is not known."""
        return None


def centre_and_scale(labels: Array, is_classification: bool) -> tuple[float, float]:
    """Return what to subtract from labels and divide them by. Classes stay 0 and 1."""
    if is_classification:
        return 0.0, 1.0
    return labels.mean(), labels.std() or 1.0


def sigmoid(logits: Array) -> Array:
    """Return 1 / (1 + exp(−logits)), without overflow."""
    return np.exp(-np.logaddexp(0, -logits))


def through_link(link: Callable[[Array], Array], contributions: Array) -> Array:
    """Turn contributions to a raw score, the baseline last, into contributions to its `link`.

    They keep their proportions: each is multiplied by the link's slope from baseline to score.
    """
    baseline = contributions[:, -1:].astype(float)
    change = contributions.sum(axis=1, keepdims=True, dtype=float) - baseline
    change = np.where(np.abs(change) > SMALLEST_CHANGE, change, SMALLEST_CHANGE)
    linked_change = link(baseline + change) - link(baseline)
    return np.hstack([contributions[:, :-1] * linked_change / change, link(baseline)])


MODELS = Registry[Model]("model")
