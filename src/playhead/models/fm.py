"""A factorization machine with user × item factors and a linear part, trained by plain SGD."""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, Arrays, fast_kernel
from playhead.base.errors import InputError
from playhead.base.prefetch import prefetch
from playhead.base.settings import Settings
from playhead.base.work import progress
from playhead.features.table import Features
from playhead.models.design import fit_design, id_places, relations
from playhead.models.model import MODELS, Examples, Model, sigmoid, through


class Penalties(Settings):
    user_factors: float = Field(0.05, ge=0)
    item_factors: float = Field(0.05, ge=0)
    user_bias: float = Field(0.02, ge=0)
    item_bias: float = Field(0.02, ge=0)
    linear: float = Field(0.002, ge=0)


@MODELS.register
class Fm(Model):
    """μ + b_user + b_item + q_item · p_user + Σ β x, or its sigmoid for a 0/1 target.

    For each row, in shuffled order, its active weights move by step · (error · gradient − λ · weight), with a λ for
    each group in `l2`. With `standardise`, a rating is first divided by its standard deviation, so that one `step`
    suits any scale.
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

    def fit(self, examples: Examples) -> Arrays:
        labels = examples.labels.astype(np.float64)
        is_logistic = examples.is_classification
        fitted: dict[str, Any] = fit_design(examples.features)
        random = np.random.default_rng(examples.seed)
        users, items, sizes, x = _inputs(fitted, examples.features)
        mean = labels.mean()
        scale = (labels.std() or 1.0) if self.standardise and not is_logistic else 1.0
        fitted |= {
            "mean": np.log(mean / (1 - mean)) if is_logistic else mean / scale,
            "scale": scale,
        }
        fitted |= {"is_logistic": is_logistic, "linear": np.zeros(x.shape[1], np.float32)}
        for side, size in zip(("user", "item"), sizes, strict=True):
            factors = random.normal(
                0, self.start, (size, self.factors * (len(examples.features.ids) > 1))
            )
            factors[-1] = 0
            fitted |= {
                f"{side}_factors": factors.astype(np.float32),
                f"{side}_bias": np.zeros(size, np.float32),
            }
        row_weights = np.ones(len(labels)) if examples.weights is None else examples.weights
        l2 = np.array([getattr(self.l2, group) for group in WEIGHTS], np.float32)
        with progress(self.name or self.kind, self.epochs) as step:
            for epoch in range(1, self.epochs + 1):
                order = random.permutation(len(labels))
                loss = sgd(
                    order,
                    labels / scale,
                    row_weights,
                    np.float32(self.step),
                    l2,
                    *_arguments(fitted, users, items, x),
                )
                if not all(
                    np.abs(fitted[group]).max(initial=0) < 1e6 * (1 + labels.std())
                    for group in WEIGHTS
                ):
                    raise InputError(
                        f"step: the fit diverged in epoch {epoch}. Lower it, or scale the features."
                    )
                fitted["curve"] = np.append(fitted.get("curve", []), loss * scale)
                step()
        return {name: np.asarray(values) for name, values in fitted.items()}

    def predict(self, loaded: Arrays, features: Features) -> Array:
        users, items, _, x = _inputs(loaded, features)
        return _predict(*_arguments(loaded, users, items, x)) * loaded["scale"]

    def explain(self, loaded: Arrays, features: Features) -> Array:
        """The user and the item each get their bias and half of their factors' product."""
        users, items, _, x = _inputs(loaded, features)
        half = (loaded["user_factors"][users] * loaded["item_factors"][items]).sum(axis=1) / 2
        ids = [loaded["user_bias"][users] + half, loaded["item_bias"][items] + half]
        places = np.argsort(
            np.concatenate([np.zeros(0, int), *(r.columns for r in relations(loaded, features))])
        )
        linear = (x.toarray() * loaded["linear"])[:, places]
        if len(features.ids) == 1:
            return self._on_scale(loaded, [linear, ids[0], loaded["mean"] + ids[1]])
        return self._on_scale(loaded, [linear, *ids, np.full(len(users), loaded["mean"])])

    def _on_scale(self, fitted: Arrays, parts: list[Array]) -> Array:
        return (
            through(sigmoid, np.column_stack(parts))
            if fitted["is_logistic"]
            else np.column_stack(parts) * fitted["scale"]
        )


WEIGHTS = ("user_factors", "item_factors", "user_bias", "item_bias", "linear")


def _inputs(fitted: Arrays, features: Features) -> tuple[Array, Array, tuple[int, int], Any]:
    from scipy import sparse

    no_item = np.zeros(len(features), np.int32), 1
    (users, user_count), (items, item_count) = [*id_places(fitted, features), no_item][:2]
    joined = [relation.matrix[relation.index] for relation in relations(fitted, features)]
    x = sparse.hstack(
        [sparse.csr_array((len(features), 0)), *joined], format="csr", dtype=np.float32
    )
    return users, items, (user_count, item_count), x


def _arguments(fitted: Arrays, users: Array, items: Array, x: Any) -> tuple[Any, ...]:
    rows = users, items, x.indptr.astype(np.int64), x.indices.astype(np.int32, copy=False), x.data
    return (
        rows,
        tuple(fitted[group] for group in WEIGHTS),
        float(fitted["mean"]),
        bool(fitted["is_logistic"]),
    )


@fast_kernel
def _estimate(row: int, rows: Any, weights: Any, mean: float, is_logistic: bool) -> float:
    (users, items, starts, columns, x) = rows
    (p, q, user_bias, item_bias, linear) = weights
    user = users[row]
    item = items[row]
    total = user_bias[user] + item_bias[item]
    for f in range(p.shape[1]):
        total += p[user, f] * q[item, f]
    for j in range(starts[row], starts[row + 1]):
        total += linear[columns[j]] * x[j]
    return 1 / (1 + np.exp(-mean - total)) if is_logistic else mean + total


@fast_kernel
def _predict(rows: Any, weights: Any, mean: float, is_logistic: bool) -> Array:
    return np.array(
        [_estimate(row, rows, weights, mean, is_logistic) for row in range(len(rows[0]))]
    )


@fast_kernel
def sgd(
    order: Array,
    labels: Array,
    row_weights: Array,
    step: np.float32,
    l2: Array,
    rows: Any,
    weights: Any,
    mean: float,
    is_logistic: bool,
) -> float:
    """One epoch. Returns the root of its mean squared error."""
    squares = 0.0
    (users, items, starts, columns, x) = rows
    (p, q, user_bias, item_bias, linear) = weights
    for i, row in enumerate(order):
        ahead = order[min(i + 4, len(order) - 1)]
        prefetch(p, users[ahead])
        prefetch(columns, starts[ahead])
        prefetch(x, starts[ahead])
        user = users[row]
        item = items[row]
        error = np.float32(
            row_weights[row] * (labels[row] - _estimate(row, rows, weights, mean, is_logistic))
        )
        squares += float(error) ** 2
        own = p[user]
        other = q[item]
        move = step * error
        keep_own = np.float32(1 - step * l2[0])
        keep_other = np.float32(1 - step * l2[1])
        for f in range(len(own)):
            own[f], other[f] = (
                keep_own * own[f] + move * other[f],
                keep_other * other[f] + move * own[f],
            )
        user_bias[user] += step * (error - l2[2] * user_bias[user])
        item_bias[item] += step * (error - l2[3] * item_bias[item])
        for j in range(starts[row], starts[row + 1]):
            linear[columns[j]] += step * (error * x[j] - l2[4] * linear[columns[j]])
    return np.sqrt(squares / len(order))
