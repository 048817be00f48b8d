"""An additive model that learns along the sweep, as Elo ratings do."""

from collections.abc import Iterator
from typing import ClassVar, Literal, NamedTuple, override

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, kernel
from playhead.base.prefetch import prefetch_key
from playhead.data.ids import Ids
from playhead.data.settings import Data, Need
from playhead.features.context import FeatureContext, Stream, View
from playhead.features.generator import GENERATORS, Filtered, Part, feature_name

BIAS = np.dtype([("mean", np.float32), ("variance", np.float32)])
CONSTANT = np.dtype([("mean", np.float64), ("variance", np.float64)])
LOGIT_VARIANCE = 4
"""What one label near even odds leaves unknown about a logit: 1 / (p·(1 − p)), at p = 1/2."""
UNKNOWN_VARIANCE = 1e9
"""The first variance of the constant for ratings, whose level may be anything."""


class Learnt(NamedTuple):
    """What the model gives in one sweep."""

    features: Array
    """For each read: a line of estimates and then, with `biases`, a line for each key."""
    residuals: Array
    """For each row of the timeline."""

    @property
    def estimates(self) -> Array:
        """The estimate for each read."""
        return self.features[0]


@GENERATORS.register
class Additive(Filtered):
    """The target as a constant plus one bias per key, on the logit scale for a 0/1 target.

    Each bias has a variance, which starts as that of a mean of `alpha` labels. A label moves the
    biases in proportion to their variances (a diagonal Kalman filter), so a well-known item leaves
    the surprise to a new user. `drift` is the part of the first variance that comes back with each
    label, for keys with the user in them: tastes move.

    The features are the estimate and, with `biases`, each bias. Other generators can use two
    values: `additive.estimate`, as it stood just before each label, and `additive.residual`, the
    label minus that.
    """

    kind: str = "additive"
    alpha: float = Field(10, gt=0)
    drift: float = Field(0.002, ge=0, le=1)
    drifting: Literal["user", "all"] = "user"
    """With `all`, every key drifts, as where the item is the user's opponent."""
    biases: bool = True
    of: str | None = None
    """The target by default, or an outcome."""

    example: ClassVar[dict[str, object]] = {"keys": ["user", "item"], "order": 2}

    @property
    @override
    def reads_target(self) -> bool:
        return not self.of

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        yield from super().needs(data)
        if self.of and self.of != data.target:
            yield Need(self.of, "number", "of", own_row=False)

    @override
    def provides(self) -> Iterator[Need]:
        yield Need(f"{self.label}.residual", "number")
        yield Need(f"{self.label}.estimate", "number")

    @override
    def parts(self, context: FeatureContext) -> Iterator[Part]:
        names = [f"{self.label}.estimate"]
        if self.biases:
            names += [feature_name(f"{self.label}.bias", key) for key in self.all_keys()]
        columns = tuple(column for key in self.keys for column in key)
        yield Part(names, self._fill, uses=columns)

    @override
    def stream(self, view: View, name: str) -> Stream:
        labels = view.stream(self.of)
        learnt = self._learnt(view)
        if name.endswith(".residual"):
            return Stream(labels.steps, learnt.residuals)
        return Stream(labels.steps, labels.values - learnt.residuals, lambda: learnt.estimates)

    def _fill(self, view: View, _: Ids, out: Array) -> None:
        out[:] = self._learnt(view).features

    def _learnt(self, view: View) -> Learnt:
        """The features and both values share one pass, or a label would be learnt twice."""
        return view.memo(("additive", self.label), lambda: self._learn(view))

    def _learn(self, view: View) -> Learnt:
        data = view.log.data
        keys = self.all_keys()
        ids = view.context.stack(self, keys)
        labels = view.stream(self.of)
        is_logistic = view.log.is_classification and self.of in (None, data.target)

        bias_variance = (LOGIT_VARIANCE if is_logistic else 1) / self.alpha
        constant_variance = LOGIT_VARIANCE if is_logistic else UNKNOWN_VARIANCE
        biases = view.records(ids, "biases", BIAS, variance=bias_variance)
        constants = view.records(None, "constant", CONSTANT, variance=constant_variance)
        moves = [self.drifting == "all" or set(data.user) <= set(key) for key in keys]
        drifts = np.where(moves, self.drift * bias_variance, 0.0)

        width = 1 + len(keys) if self.biases else 1
        learnt = Learnt(
            features=np.empty((width, len(view.rows)), np.float32),
            residuals=np.full(len(ids.codes), np.nan, np.float32),
        )
        _kalman_filter(
            labels.steps, ids.codes, labels.values, is_logistic, drifts, biases, constants, *learnt
        )
        return learnt


@kernel
def _kalman_filter(
    steps: Array,
    keys: Array,
    labels: Array,
    is_logistic: bool,
    drifts: Array,
    biases: Array,
    constants: Array,
    features: Array,
    residuals: Array,
) -> None:
    """`keys[row, k]` is the place in `biases` of a row's k-th key."""
    constant = constants[0]
    read = 0
    for i, step in enumerate(steps):
        row = max(step, ~step)
        total = constant.mean
        total_variance = constant.variance
        for k in range(keys.shape[1]):
            prefetch_key(biases, keys[:, k], steps, i)
            total += biases[keys[row, k]].mean
            total_variance += biases[keys[row, k]].variance
        estimate = 1 / (1 + np.exp(-total)) if is_logistic else total

        if step < 0:
            features[0, read] = estimate
            for k in range(len(features) - 1):
                features[k + 1, read] = biases[keys[row, k]].mean
            read += 1
            continue

        error = labels[row] - estimate
        has_estimate = constant.variance < UNKNOWN_VARIANCE  # the first rating has none
        residuals[row] = error if has_estimate else 0.0
        curvature = estimate * (1 - estimate) if is_logistic else 1.0
        gain = 1 / (1 + curvature * total_variance)
        constant.mean += constant.variance * gain * error
        constant.variance *= 1 - constant.variance * curvature * gain
        for k in range(keys.shape[1]):
            bias = biases[keys[row, k]]
            variance = bias.variance
            bias.mean += variance * gain * error
            bias.variance = variance * (1 - variance * curvature * gain) + drifts[k]
