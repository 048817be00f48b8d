"""What a model is: typed settings that fit plain arrays to features, and predict from them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, model_validator

from playhead.base.arrays import Array, Arrays
from playhead.base.settings import Names, Registry, Settings, wrong
from playhead.features.table import Features
from playhead.models.post import Steps


@dataclass(frozen=True)
class Examples:
    features: Features
    labels: Array
    is_classification: bool
    seed: int
    stopping: Callable[[], Array]
    """Marks a part of these rows, shaped like the validation rows, that a model may keep aside to know when to stop."""
    validated: Arrays | None = None
    """In the refit, what the validated model learnt."""


class Model(Settings):
    kind: str
    name: str | None = None
    window: tuple[Annotated[int, Field(ge=1)], int] | None = None
    """The first and last round to train on, counting each user's rounds back from the end. All rows by default."""
    use: Names | None = None
    """Generators, by name or kind. All by default."""
    post: Steps = ()

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window and self.window[0] > self.window[1]:
            raise wrong("window", f"must be [first, last], like [{self.window[1]}, {self.window[0]}].")
        return self

    def fit(self, examples: Examples) -> Arrays:
        raise NotImplementedError

    def predict(self, fitted: Arrays, features: Features) -> Array:
        """A probability, or a value on the target's scale, for each row."""
        raise NotImplementedError


MODELS = Registry[Model]("model")
