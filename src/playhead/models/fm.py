"""A factorization machine with user × item factors and a linear part, trained by plain SGD."""

from typing import Any, ClassVar, NamedTuple, Self, override

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, Arrays, fast_kernel
from playhead.base.errors import InputError
from playhead.base.prefetch import prefetch
from playhead.base.settings import Settings
from playhead.base.work import progress
from playhead.features.table import Features
from playhead.models.design import IdPlaces, fit_design, id_places, relations
from playhead.models.model import MODELS, Examples, Model, sigmoid, through_link

ROWS_AHEAD = 4
"""Shuffled rows lie all over memory, so each is prefetched this many steps before its turn."""
LARGEST_WEIGHT = 1e6
"""A fit has diverged once a weight passes this, relative to the spread of the labels."""


class Penalties(Settings):
    """The L2 penalty λ on each group of weights."""

    user_factors: float = Field(0.05, ge=0)
    item_factors: float = Field(0.05, ge=0)
    user_bias: float = Field(0.02, ge=0)
    item_bias: float = Field(0.02, ge=0)
    linear: float = Field(0.002, ge=0)


class KernelPenalties(NamedTuple):
    """`Penalties` in the form that a kernel can read."""

    user_factors: np.float32
    item_factors: np.float32
    user_bias: np.float32
    item_bias: np.float32
    linear: np.float32


class FmWeights(NamedTuple):
    """What SGD learns. A run saves each array under the name of its field."""

    user_factors: Array
    """p, as users × factors."""
    item_factors: Array
    """q, as items × factors."""
    user_bias: Array
    item_bias: Array
    linear: Array
    """β, one for each feature."""

    @classmethod
    def of(cls, fitted: Arrays) -> Self:
        """Return the weights of a fitted model, without copying them."""
        return cls(*(fitted[name] for name in cls._fields))


class FmRows(NamedTuple):
    """Each row's user and item, and its features as compressed sparse rows."""

    users: Array
    items: Array
    starts: Array
    """Row i has the entries of `columns` and `values` from `starts[i]` up to `starts[i + 1]`."""
    columns: Array
    values: Array


class _Design(NamedTuple):
    users: IdPlaces
    items: IdPlaces
    matrix: Any
    """Rows × features, sparse, with the columns of one relation after another."""

    def kernel_rows(self) -> FmRows:
        return FmRows(
            users=self.users.places,
            items=self.items.places,
            starts=self.matrix.indptr.astype(np.int64),
            columns=self.matrix.indices.astype(np.int32, copy=False),
            values=self.matrix.data,
        )


@MODELS.register
class Fm(Model):
    """μ + b_user + b_item + q_item · p_user + Σ β x, or its sigmoid for a 0/1 target.

    For each row, in shuffled order, its active weights move by
    step · (error · gradient − λ · weight), with a λ for each group in `l2`. With `standardise`, a
    rating is first divided by its standard deviation, so that one `step` suits any scale.
    """

    kind: str = "fm"
    factors: int = Field(16, ge=0, le=4096)
    step: float = Field(0.005, gt=0)
    epochs: int = Field(30, ge=1)
    l2: Penalties = Penalties()
    start: float = Field(0.1, ge=0)
    """The standard deviation of the first factors."""
    standardise: bool = True

    has_factors: ClassVar[bool] = True

    @override
    def fit(self, examples: Examples) -> Arrays:
        labels = examples.labels.astype(np.float64)
        random = np.random.default_rng(examples.seed)
        fitted = fit_design(examples.features)
        design = _design(fitted, examples.features)
        fitted |= self._fit_link(labels, examples.is_classification)
        fitted |= self._first_weights(design, len(examples.features.ids) > 1, random)

        weights = FmWeights.of(fitted)
        rows = design.kernel_rows()
        scale = float(fitted["scale"])
        row_weights = np.ones(len(labels)) if examples.weights is None else examples.weights
        l2 = KernelPenalties(**{group: np.float32(penalty) for group, penalty in self.l2})
        limit = LARGEST_WEIGHT * (1 + labels.std())
        curve = []
        with progress(self.name or self.kind, self.epochs) as advance:
            for epoch in range(1, self.epochs + 1):
                loss = sgd(
                    order=random.permutation(len(labels)),
                    labels=labels / scale,
                    row_weights=row_weights,
                    step=np.float32(self.step),
                    l2=l2,
                    rows=rows,
                    weights=weights,
                    mean=float(fitted["mean"]),
                    is_logistic=bool(fitted["is_logistic"]),
                )
                if not all(np.abs(group).max(initial=0) < limit for group in weights):
                    raise InputError(
                        f"step: the fit diverged in epoch {epoch}. Lower it, or scale the features."
                    )
                curve.append(loss * scale)
                advance()
        return fitted | {"curve": np.array(curve)}

    def _fit_link(self, labels: Array, is_logistic: bool) -> Arrays:
        """Return μ, and how a score becomes a prediction. SGD changes neither."""
        mean = labels.mean()
        scale = 1.0
        if is_logistic:
            mean = np.log(mean / (1 - mean))
        elif self.standardise:
            scale = labels.std() or 1.0
        return {
            "mean": np.array(mean / scale),
            "scale": np.array(scale),
            "is_logistic": np.array(is_logistic),
        }

    def _first_weights(
        self, design: _Design, has_items: bool, random: np.random.Generator
    ) -> Arrays:
        """Return random factors, and zeros for all other weights."""
        factor_count = self.factors if has_items else 0
        weights: Arrays = {"linear": np.zeros(design.matrix.shape[1], np.float32)}
        for side, ids in (("user", design.users), ("item", design.items)):
            factors = random.normal(0, self.start, (ids.size, factor_count))
            factors[-1] = 0  # an unseen id adds nothing to a prediction
            weights[f"{side}_factors"] = factors.astype(np.float32)
            weights[f"{side}_bias"] = np.zeros(ids.size, np.float32)
        return weights

    @override
    def predict(self, loaded: Arrays, features: Features) -> Array:
        rows = _design(loaded, features).kernel_rows()
        weights = FmWeights.of(loaded)
        estimates = _predict(rows, weights, float(loaded["mean"]), bool(loaded["is_logistic"]))
        return estimates * loaded["scale"]

    @override
    def explain(self, loaded: Arrays, features: Features) -> Array:
        """Give the user and the item each their bias and half of their factors' product."""
        design = _design(loaded, features)
        weights = FmWeights.of(loaded)
        users = design.users.places
        items = design.items.places
        product = (weights.user_factors[users] * weights.item_factors[items]).sum(axis=1)
        of_user = weights.user_bias[users] + product / 2
        of_item = weights.item_bias[items] + product / 2

        columns = [relation.columns for relation in relations(loaded, features)]
        feature_order = np.argsort(np.concatenate([np.zeros(0, int), *columns]))
        of_features = (design.matrix.toarray() * weights.linear)[:, feature_order]

        if len(features.ids) == 1:  # all rows share one item, so its bias is part of the baseline
            parts = [of_features, of_user, loaded["mean"] + of_item]
        else:
            parts = [of_features, of_user, of_item, np.full(len(users), loaded["mean"])]
        contributions = np.column_stack(parts)
        if loaded["is_logistic"]:
            return through_link(sigmoid, contributions)
        return contributions * loaded["scale"]


def _design(fitted: Arrays, features: Features) -> _Design:
    """Join the relations into one matrix. In a log without items, all rows share one."""
    from scipy import sparse

    ids = id_places(fitted, features)
    if len(ids) == 1:
        ids.append(IdPlaces(np.zeros(len(features), np.int32), size=1))
    users, items = ids
    no_columns = sparse.csr_array((len(features), 0))  # `hstack` refuses an empty list
    joined = [relation.matrix[relation.index] for relation in relations(fitted, features)]
    matrix = sparse.hstack([no_columns, *joined], format="csr", dtype=np.float32)
    return _Design(users, items, matrix)


@fast_kernel
def _estimate(row: int, rows: FmRows, weights: FmWeights, mean: float, is_logistic: bool) -> float:
    """Return μ + b_user + b_item + p_user · q_item + Σ β x, or its sigmoid."""
    user = rows.users[row]
    item = rows.items[row]
    total = weights.user_bias[user] + weights.item_bias[item]
    for f in range(weights.user_factors.shape[1]):
        total += weights.user_factors[user, f] * weights.item_factors[item, f]
    for j in range(rows.starts[row], rows.starts[row + 1]):
        total += weights.linear[rows.columns[j]] * rows.values[j]
    return 1 / (1 + np.exp(-mean - total)) if is_logistic else mean + total


@fast_kernel
def _predict(rows: FmRows, weights: FmWeights, mean: float, is_logistic: bool) -> Array:
    count = len(rows.users)
    return np.array([_estimate(row, rows, weights, mean, is_logistic) for row in range(count)])


@fast_kernel
def sgd(
    order: Array,
    labels: Array,
    row_weights: Array,
    step: np.float32,
    l2: KernelPenalties,
    rows: FmRows,
    weights: FmWeights,
    mean: float,
    is_logistic: bool,
) -> float:
    """Update `weights` in place for each row in `order`, and return the root mean squared error."""
    squares = 0.0
    for i, row in enumerate(order):
        ahead = order[min(i + ROWS_AHEAD, len(order) - 1)]
        prefetch(weights.user_factors, rows.users[ahead])
        prefetch(rows.columns, rows.starts[ahead])
        prefetch(rows.values, rows.starts[ahead])
        user = rows.users[row]
        item = rows.items[row]

        # Squared error and log loss have the same slope in the score: −(label − estimate).
        estimate = _estimate(row, rows, weights, mean, is_logistic)
        error = np.float32(row_weights[row] * (labels[row] - estimate))
        squares += float(error) ** 2

        # p ← (1 − step · λ) p + step · error · q, and q likewise from the p before this step.
        p = weights.user_factors[user]
        q = weights.item_factors[item]
        move = step * error
        user_decay = np.float32(1 - step * l2.user_factors)
        item_decay = np.float32(1 - step * l2.item_factors)
        for f in range(len(p)):
            new_p = user_decay * p[f] + move * q[f]
            new_q = item_decay * q[f] + move * p[f]
            p[f] = new_p
            q[f] = new_q

        # b ← b + step · (error − λ b)
        weights.user_bias[user] += step * (error - l2.user_bias * weights.user_bias[user])
        weights.item_bias[item] += step * (error - l2.item_bias * weights.item_bias[item])

        # β ← β + step · (error · x − λ β), for the features that the row has.
        for j in range(rows.starts[row], rows.starts[row + 1]):
            column = rows.columns[j]
            penalty = l2.linear * weights.linear[column]
            weights.linear[column] += step * (error * rows.values[j] - penalty)
    return np.sqrt(squares / len(order))
