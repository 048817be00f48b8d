"""A small neural net over the features. It errs differently from trees, so the two blend well."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field
from threadpoolctl import threadpool_limits

from playhead.base.arrays import Array, Arrays, kernel
from playhead.base.settings import as_list
from playhead.base.work import in_parallel, progress
from playhead.data.labels import RARE
from playhead.features.table import Features
from playhead.models.model import MODELS, Examples, Model, sigmoid, through

KNOTS = 17
BATCH = 256
CHUNK = 16_384
SKEWED_PENALTY = 100
PREDICTED_ROWS = 16_384
"""At a time, since the layers take some kilobytes for each row."""


@MODELS.register
class Net(Model):
    """The mean of `nets` multilayer perceptrons (scikit-learn's), each with the given `layers`.

    A dense feature goes in as a normal score, by its quantiles, and one more input marks where it is missing. Each
    net is the average of its weights over the second half of training, which needs no stopping rule. On skewed amounts
    it has the Poisson loss and a log link, and 100 times the penalty `l2`, or it would learn the largest by heart.
    """

    kind: str = "net"
    layers: Annotated[
        tuple[Annotated[int, Field(ge=1, le=4096)], ...], BeforeValidator(as_list)
    ] = (64, 32)
    epochs: int | None = Field(None, ge=1)
    """By default from 2 to 100: for 30,000 rows 10, or 20 under squared error, and fewer for more rows."""
    step: float = Field(0.002, gt=0, le=1)
    l2: float = Field(0.03, ge=0)
    nets: int = Field(2, ge=1)

    def fit(self, examples: Examples) -> Arrays:
        import sklearn.neural_network  # noqa: F401

        labels = examples.labels
        features = examples.features
        mean, scale = (
            (0.0, 1.0) if examples.is_classification else (labels.mean(), labels.std() or 1.0)
        )
        if examples.is_skewed:
            labels = np.maximum(labels, 0)
            mean = 0.0
            scale = labels.mean()
        fitted = _fit_inputs(features) | {
            "scale": np.array([mean, scale]),
            "is_logistic": np.array(examples.is_classification),
            "is_logarithmic": np.array(examples.is_skewed),
        }
        inputs = _inputs(fitted, features)
        targets = ((labels - mean) / scale).astype(np.float32)
        with (
            progress(self.name or self.kind, None) as step,
            threadpool_limits(1),
        ):  # the same result on any machine
            train = partial(self._train, inputs, targets, examples, step)
            nets = in_parallel(train, np.random.default_rng(examples.seed).spawn(self.nets))
        return fitted | {
            f"weights{i}": np.array(weights) for i, weights in enumerate(zip(*nets, strict=True))
        }

    def _train(
        self,
        inputs: Array,
        labels: Array,
        examples: Examples,
        step: Callable[[], None],
        random: Any,
    ) -> list[Array]:
        from sklearn import config_context
        from sklearn.neural_network import MLPClassifier, MLPRegressor

        net = (MLPClassifier if examples.is_classification else MLPRegressor)(
            hidden_layer_sizes=self.layers, alpha=self.l2, batch_size=min(BATCH, len(labels)), shuffle=False,
            learning_rate_init=self.step, random_state=int(random.integers(2**31)),
        )  # fmt: skip
        classes = {"classes": [0, 1]} if examples.is_classification else {}
        if examples.is_skewed:
            net.set_params(loss="poisson", alpha=SKEWED_PENALTY * self.l2)
        if examples.is_skewed or (classes and labels.mean() < RARE):
            _start_at_the_mean(net, inputs, labels, classes)
        usual = 10 if classes or examples.is_skewed else 20
        epochs = self.epochs or int(np.clip(round(usual * (30_000 / len(labels)) ** 0.4), 2, 100))
        chunks = [
            c
            for _ in range(epochs)
            for c in np.array_split(random.permutation(len(labels)), len(labels) // CHUNK + 1)
        ]
        later = []
        with config_context(assume_finite=True):
            for i, rows in enumerate(chunks):
                net.partial_fit(
                    inputs[rows],
                    labels[rows],
                    None if examples.weights is None else examples.weights[rows],
                    **classes,
                )
                step()
                if i >= len(chunks) // 2:
                    later.append(
                        [
                            np.vstack(layer)
                            for layer in zip(net.coefs_, net.intercepts_, strict=True)
                        ]
                    )
        return [np.mean(layer, axis=0) for layer in zip(*later, strict=True)]

    def predict(self, loaded: Arrays, features: Features) -> Array:
        if len(features) > PREDICTED_ROWS:
            parts = np.array_split(np.arange(len(features)), len(features) // PREDICTED_ROWS + 1)
            return np.concatenate([self.predict(loaded, features.take(rows)) for rows in parts])
        return _link(
            loaded, self._layers(loaded, _inputs(loaded, features))[-1][:, :, 0].mean(axis=0)
        )

    def _layers(self, fitted: Arrays, inputs: Array) -> list[Array]:
        """Each layer's sums, as nets × rows × units."""
        sums = [inputs.astype(float)]
        for i in range(len(self.layers) + 1):
            weights = fitted[f"weights{i}"]
            sums.append(
                (np.maximum(sums[-1], 0) if i else sums[-1]) @ weights[:, :-1] + weights[:, -1:]
            )
        return sums[1:]

    def explain(self, loaded: Arrays, features: Features) -> Array:
        """DeepLIFT's rescale rule, against a row whose inputs are all zero."""
        inputs = _inputs(loaded, features)
        width = len(features.all)
        sums = self._layers(loaded, inputs)
        zeros = self._layers(loaded, 0 * inputs[:1])
        slopes = np.ones_like(sums[-1])
        for i in range(len(self.layers), -1, -1):
            slopes = slopes @ loaded[f"weights{i}"][:, :-1].swapaxes(1, 2)
            if i:
                change = sums[i - 1] - zeros[i - 1]
                slopes *= (np.maximum(sums[i - 1], 0) - np.maximum(zeros[i - 1], 0)) / np.where(
                    change, change, 1
                )
        shares = slopes.mean(axis=0) * inputs
        parts = np.zeros((len(inputs), width + len(features.ids) + 1))
        parts[:, :width] = shares[:, :width]
        parts[:, -1] = zeros[-1].mean()
        parts[:, loaded["gaps"]] += shares[:, width:]
        return through(partial(_link, loaded), parts)


def _start_at_the_mean(net: Any, inputs: Array, labels: Array, classes: dict[str, Any]) -> None:
    """Otherwise the first steps would bend every weight just to find the level, and overshoot it."""
    net.partial_fit(inputs[:BATCH], labels[:BATCH], **classes)  # which makes the weights
    mean = labels.mean()
    net.coefs_[-1][:] = 0
    net.intercepts_[-1][:] = np.log(mean / (1 - mean) if classes else mean)


def _link(fitted: Arrays, sums: Array) -> Array:
    if fitted.get("is_logarithmic", False):
        sums = np.exp(sums)
    return (
        sigmoid(sums) if fitted["is_logistic"] else fitted["scale"][0] + fitted["scale"][1] * sums
    )


def _fit_inputs(features: Features) -> Arrays:
    """Each feature's knots and their scores, one feature for each pattern of gaps, and the encodings' scales."""
    from scipy.special import ndtr

    sample = features.dense[:, :: len(features) // 20_000 + 1]
    levels = np.linspace(-3, 3, KNOTS)
    knots, scores = np.zeros((2, len(sample), KNOTS), np.float32)
    for line, own_knots, own_scores in zip(sample, knots, scores, strict=True):
        if len(line := line[~np.isnan(line)]):
            own_knots[:] = np.quantile(line, ndtr(levels), method="nearest")
            own_scores[:] = [levels[own_knots == knot].mean() for knot in own_knots]
            values = np.interp(line, own_knots, own_scores)
            own_scores[:] = (own_scores - values.mean()) / max(values.std(), 1)
    gaps = {
        pattern.tobytes(): i
        for i, pattern in enumerate(np.isnan(sample))
        if 0.005 < pattern.mean() < 0.995
    }
    encoded = np.nan_to_num(
        features.take(np.arange(0, len(features), len(features) // 5000 + 1)).array()[
            :, len(sample) :
        ]
    )
    scaling = np.array([encoded.mean(axis=0), 1 / np.maximum(2 * encoded.std(axis=0), 0.2)])
    return {
        "knots": knots,
        "scores": scores,
        "gaps": np.array(list(gaps.values()), np.int32),
        "scaling": scaling,
    }


def _inputs(fitted: Arrays, features: Features) -> Array:
    array = features.array()
    dense = len(features.columns)
    inputs = np.empty((len(array), array.shape[1] + len(fitted["gaps"])), np.float32)
    _score(array, fitted["knots"], fitted["scores"], inputs)
    inputs[:, dense : array.shape[1]] = np.nan_to_num(
        (array[:, dense:] - fitted["scaling"][0]) * fitted["scaling"][1]
    )
    inputs[:, array.shape[1] :] = np.isnan(features.dense[fitted["gaps"]]).T
    return inputs


@kernel
def _score(array: Array, knots: Array, scores: Array, out: Array) -> None:
    for start in range(0, len(array), 256):
        for j in range(len(knots)):
            for i in range(start, min(start + 256, len(array))):
                value = min(max(array[i, j], knots[j, 0]), knots[j, -1])
                k = 0
                for inner in range(1, KNOTS - 1):
                    k += knots[j, inner] <= value
                share = (value - knots[j, k]) / max(
                    knots[j, k + 1] - knots[j, k], np.float32(1e-30)
                )
                out[i, j] = (
                    0
                    if np.isnan(array[i, j])
                    else scores[j, k] + share * (scores[j, k + 1] - scores[j, k])
                )
