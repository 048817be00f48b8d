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


class ModelError(InputError):
    """A fault of the model as a whole. Its message follows the model's name: "has no features"."""


@dataclass(frozen=True)
class Examples:
    features: Features
    labels: Array
    weights: Array | None
    """They average 1."""
    is_classification: bool
    seed: int
    stopping: Callable[[], Array]
    """Marks a part of these rows, shaped like the validation rows, that a model may keep aside to know when to stop."""
    validated: Arrays | None = None
    """In the refit, what the validated model learnt."""
    is_skewed: bool = False
    """Whether the labels are amounts with a long upper tail, which call for a loss with a log link."""


class Model(Settings):
    kind: str
    name: str | None = None
    window: tuple[Annotated[int, Field(ge=1)], int] | None = None
    """The first and last round to train on, counting each user's rounds back from the end. All rows by default."""
    last: Extent | None = None
    """Train on the log's last days or rows alone. As with all that chooses rows, history stays whole."""
    where: Where = Field(default_factory=dict)
    """Train on the rows that have these values alone."""
    negatives: float = Field(1, gt=0, le=1)
    """The share of the rows with label 0 to train on. Predicted probabilities are corrected for it."""
    use: Names | None = None
    """Generators, by name or kind. All by default."""
    post: Steps = ()

    has_factors: ClassVar[bool] = False
    """Whether it learns from the user's and the item's ids themselves."""

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window and self.window[0] > self.window[1]:
            raise wrong(
                "window", f"must be [first, last], like [{self.window[1]}, {self.window[0]}]."
            )
        return self

    def fit(self, examples: Examples) -> Arrays:
        raise NotImplementedError

    def predicts_the_mean(self) -> bool:
        """Whether its predictions should average what the labels do. On rare or skewed targets they are made to."""
        return True

    def load(self, fitted: Arrays) -> Any:
        """What `predict` and `explain` are given: whatever is slow to build from the arrays is built here, once."""
        return fitted

    def predict(self, loaded: Any, features: Features) -> Array:
        """A probability, or a value on the target's scale, for each row."""
        raise NotImplementedError

    def explain(self, loaded: Any, features: Features) -> Array | None:
        """Rows × (features, then `features.ids`, then the baseline): parts that sum to each row's prediction."""
        return None

    def gains(self, loaded: Any) -> Array | None:
        """How much each feature lowered the training loss."""
        return None


def sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logits))


def through(link: Callable[[Array], Array], parts: Array) -> Array:
    """Parts of a raw score, the baseline last, as parts of its `link`: they keep their proportions."""
    base = parts[:, -1:].astype(float)
    total = parts.sum(axis=1, keepdims=True, dtype=float)
    change = np.where(np.abs(total - base) > 1e-6, total - base, 1e-6)
    return np.hstack([parts[:, :-1] * (link(base + change) - link(base)) / change, link(base)])


MODELS = Registry[Model]("model")
