"""An additive model that learns along the sweep, as Elo ratings do."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, kernel
from playhead.base.prefetch import prefetch_key
from playhead.data.ids import Ids
from playhead.data.settings import Data, Need
from playhead.features.context import FeatureContext, Stream, View
from playhead.features.generator import GENERATORS, Keyed, Part, feature_name


@GENERATORS.register
class Additive(Keyed):
    """The target as a constant plus one bias per key, on the logit scale for a 0/1 target.

    Each bias has a variance, which starts as that of a mean of `alpha` labels. A label moves the biases in proportion
    to their variances (a diagonal Kalman filter), so a well-known item leaves the surprise to a new user. `drift` is
    the part of the first variance that comes back with each label, for keys with the user in them: tastes move.

    The features are the estimate and, with `biases`, each bias. Other generators can use two values:
    `additive.estimate`, as it stood just before each label, and `additive.residual`, the label minus that.
    """

    kind: str = "additive"
    alpha: float = Field(10, gt=0)
    drift: float = Field(0.002, ge=0, le=1)
    biases: bool = True
    of: str | None = None
    """The target by default, or an outcome."""

    example: ClassVar[dict[str, object]] = {"keys": ["user", "item"], "order": 2}

    def needs(self, data: Data) -> Iterator[Need]:
        yield from super().needs(data)
        if self.of and self.of != data.target:
            yield Need(self.of, "number", "of", own_row=False)

    def provides(self) -> Iterator[Need]:
        return (Need(f"{self.label}.{value}", "number") for value in ("residual", "estimate"))

    def parts(self, context: FeatureContext) -> Iterator[Part]:
        names = [
            f"{self.label}.estimate",
            *(feature_name(f"{self.label}.bias", key) for key in self.all_keys()),
        ]
        yield Part(
            names if self.biases else names[:1],
            self._fill,
            uses=tuple(name for key in self.keys for name in key),
        )

    def _fill(self, view: View, _: Ids, out: Array) -> None:
        out[:] = self._learn(view)[0]

    def stream(self, view: View, name: str) -> Stream:
        labels = view.stream(self.of)
        (features, residuals) = self._learn(view)
        if name.endswith(".residual"):
            return Stream(labels.steps, residuals)
        return Stream(labels.steps, labels.values - residuals, lambda: features[0])

    def _learn(self, view: View) -> tuple[Array, Array]:
        def learn() -> tuple[Array, Array]:
            ids = view.context.stack(self, self.all_keys())
            keys = ids.codes
            labels = view.stream(self.of)
            data = view.log.data
            is_logistic = view.log.is_classification and self.of in (None, data.target)
            out = np.empty((keys.shape[1] * self.biases + 1, len(view.rows)), np.float32)
            residuals = np.full(len(keys), np.nan, np.float32)
            variance = (
                4 if is_logistic else 1
            ) / self.alpha  # a label near even odds says 1/4 about a logit
            state = view.state(ids, 0, variance, dtype=np.float32, name="biases")
            constant = view.state(None, 0, 4 if is_logistic else 1e9, name="constant")
            drifts = np.array(
                [self.drift * variance * (set(data.user) <= set(key)) for key in self.all_keys()]
            )
            _learn(
                labels.steps,
                keys,
                labels.values,
                is_logistic,
                drifts,
                state,
                constant,
                residuals,
                out,
            )
            return out, residuals

        return view.memo(("additive", self.label), learn)


@kernel
def _learn(
    steps: Array, keys: Array, labels: Array, is_logistic: bool, drifts: Array, state: Array, constant: Array,
    residuals: Array, out: Array,
) -> None:  # fmt: skip
    i = 0
    for j, step in enumerate(steps):
        row = max(step, ~step)
        total = constant[0, 0]
        variance = constant[0, 1]
        for k in range(keys.shape[1]):
            prefetch_key(state, keys[:, k], steps, j)
            total += state[keys[row, k], 0]
            variance += state[keys[row, k], 1]
        estimate = 1 / (1 + np.exp(-total)) if is_logistic else total
        if step < 0:
            out[0, i] = estimate
            for k in range(len(out) - 1):
                out[k + 1, i] = state[keys[row, k], 0]
            i += 1
            continue
        error = labels[row] - estimate
        residuals[row] = (
            error if constant[0, 1] < 1e9 else 0.0
        )  # the first rating has no estimate to differ from
        curvature = estimate * (1 - estimate) if is_logistic else 1.0
        gain = 1 / (1 + curvature * variance)
        constant[0, 0] += constant[0, 1] * gain * error
        constant[0, 1] *= 1 - constant[0, 1] * curvature * gain
        for k in range(keys.shape[1]):
            key = keys[row, k]
            own = state[key, 1]
            state[key, 0] += own * gain * error
            state[key, 1] = own * (1 - own * curvature * gain) + drifts[k]
