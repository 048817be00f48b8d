"""Steps that adjust predictions."""

from typing import Annotated, Self, override

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from playhead.base.arrays import Array
from playhead.base.settings import Names, Registry, Settings, as_list, wrong
from playhead.data.settings import Data
from playhead.features.generator import Generator
from playhead.features.statistics.means import Spread


class Step(Settings):
    """A step of post-processing. A subclass implements `apply`."""

    kind: str

    def generator(self, data: Data) -> Generator | None:
        """Return the generator of the features that `apply` needs, if it needs any.

        A step that asks a generator for history sees only what features may see, so it cannot leak.
        """
        return None

    def apply(self, predictions: Array, features: Array) -> Array:
        """Return adjusted predictions. `features` are those of `generator`, as features × rows."""
        raise NotImplementedError


STEPS = Registry[Step]("step")
Steps = Annotated[
    tuple[Annotated[SerializeAsAny[Step], BeforeValidator(STEPS.build)], ...],
    BeforeValidator(as_list),
]


@STEPS.register
class Clip(Step):
    """Keep predictions between `low` and `high`."""

    kind: str = "clip"
    low: float | None = None
    high: float | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low is None and self.high is None:
            raise wrong("low", "give `low`, `high` or both.")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise wrong("low", "must not be above `high`.")
        return self

    @override
    def apply(self, predictions: Array, features: Array) -> Array:
        return np.clip(predictions, self.low, self.high)


@STEPS.register
class Pull(Step):
    """Move a prediction a `share` of the way back to the range of its key's labels.

    Only those that lie more than `margin` outside that range are moved.
    """

    kind: str = "pull"
    key: Names = ()
    """The user by default."""
    margin: float = Field(5, ge=0)
    share: float = Field(0.3, ge=0, le=1)
    fewest: int = Field(1, ge=1)
    """Keys with fewer visible labels are left alone."""

    @override
    def generator(self, data: Data) -> Generator:
        return Spread(keys=(self.key or data.user,))

    @override
    def apply(self, predictions: Array, features: Array) -> Array:
        low, high, _, count = features
        is_outside = (predictions < low - self.margin) | (predictions > high + self.margin)
        pulled = predictions + self.share * (np.clip(predictions, low, high) - predictions)
        return np.where(is_outside & (count >= self.fewest), pulled, predictions)
