"""A small neural net over the features. It errs differently from trees, so the two blend well."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, override

import numpy as np
from pydantic import BeforeValidator, Field
from threadpoolctl import threadpool_limits

from playhead.base.arrays import Array, Arrays
from playhead.base.settings import as_list
from playhead.base.work import in_parallel, progress
from playhead.data.labels import RARE
from playhead.features.table import Features
from playhead.models.model import MODELS, Examples, Model, centre_and_scale, sigmoid, through_link
from playhead.models.net_inputs import fit_inputs, net_inputs

BATCH_ROWS = 256
"""The rows of one gradient step."""
CHUNK_ROWS = 16_384
"""The most rows that scikit-learn is given at a time."""
PREDICTED_ROWS = 16_384
"""The most rows that are predicted at a time, since the layers take some kilobytes for each."""
SKEWED_PENALTY = 100

LayerSize = Annotated[int, Field(ge=1, le=4096)]


@MODELS.register
class Net(Model):
    """The mean of `nets` multilayer perceptrons (scikit-learn's), each with the given `layers`.

    A dense feature goes in as a normal score, by its quantiles, and one more input marks where it
    is missing. Each net is the average of its weights over the second half of training, which needs
    no stopping rule. On skewed amounts it has the Poisson loss and a log link, and 100 times the
    penalty `l2`, or it would learn the largest by heart.
    """

    kind: str = "net"
    layers: Annotated[tuple[LayerSize, ...], BeforeValidator(as_list)] = (64, 32)
    epochs: int | None = Field(None, ge=1)
    """By default from 2 to 100: for 30,000 rows 10, or 20 under squared error, and fewer for more
    rows."""
    step: float = Field(0.002, gt=0, le=1)
    l2: float = Field(0.03, ge=0)
    nets: int = Field(2, ge=1)

    @override
    def fit(self, examples: Examples) -> Arrays:
        # `threadpool_limits` reaches only the libraries that are already loaded.
        import sklearn.neural_network  # noqa: F401

        labels = examples.labels
        if examples.is_skewed:  # the Poisson loss takes no negative amounts
            labels = np.maximum(labels, 0)
            centre = 0.0
            scale = float(labels.mean())
        else:
            centre, scale = centre_and_scale(labels, examples.is_classification)
        fitted = fit_inputs(examples.features) | {
            "scale": np.array([centre, scale]),
            "is_logistic": np.array(examples.is_classification),
            "is_logarithmic": np.array(examples.is_skewed),
        }
        inputs = net_inputs(fitted, examples.features)
        targets = ((labels - centre) / scale).astype(np.float32)
        # With one thread for each net, the result is the same on any machine.
        with progress(self.name or self.kind, None) as advance, threadpool_limits(1):
            train = partial(self._train, inputs, targets, examples, advance)
            nets = in_parallel(train, np.random.default_rng(examples.seed).spawn(self.nets))
        for layer, weights in enumerate(zip(*nets, strict=True)):
            fitted[f"weights{layer}"] = np.array(weights)
        return fitted

    def _train(
        self,
        inputs: Array,
        targets: Array,
        examples: Examples,
        advance: Callable[[], None],
        random: np.random.Generator,
    ) -> list[Array]:
        """Train one net, and return each layer's mean weights over the second half of training."""
        from sklearn import config_context

        net = self._untrained(examples, seed=int(random.integers(2**31)))
        fit_options = {"classes": [0, 1]} if examples.is_classification else {}
        if examples.is_skewed or (examples.is_classification and targets.mean() < RARE):
            # A first batch makes scikit-learn create the weights.
            net.partial_fit(inputs[:BATCH_ROWS], targets[:BATCH_ROWS], **fit_options)
            _start_at_the_mean(net, targets.mean(), examples.is_classification)

        chunks = []
        for _ in range(self.epochs or _default_epochs(examples)):
            order = random.permutation(len(targets))
            chunks += np.array_split(order, len(order) // CHUNK_ROWS + 1)
        snapshots = []
        with config_context(assume_finite=True):
            for i, rows in enumerate(chunks):
                row_weights = None if examples.weights is None else examples.weights[rows]
                net.partial_fit(inputs[rows], targets[rows], row_weights, **fit_options)
                advance()
                if i >= len(chunks) // 2:
                    snapshots.append(_weights_of(net))
        return [np.mean(layer, axis=0) for layer in zip(*snapshots, strict=True)]

    def _untrained(self, examples: Examples, seed: int) -> Any:
        from sklearn.neural_network import MLPClassifier, MLPRegressor

        estimator = MLPClassifier if examples.is_classification else MLPRegressor
        net = estimator(
            hidden_layer_sizes=self.layers,
            alpha=self.l2,
            batch_size=min(BATCH_ROWS, len(examples.labels)),
            shuffle=False,
            learning_rate_init=self.step,
            random_state=seed,
        )
        if examples.is_skewed:
            net.set_params(loss="poisson", alpha=SKEWED_PENALTY * self.l2)
        return net

    @override
    def predict(self, loaded: Arrays, features: Features) -> Array:
        if len(features) > PREDICTED_ROWS:
            parts = np.array_split(np.arange(len(features)), len(features) // PREDICTED_ROWS + 1)
            return np.concatenate([self.predict(loaded, features.take(rows)) for rows in parts])
        outputs = self._forward(loaded, net_inputs(loaded, features))[-1]
        return _link(loaded, outputs[:, :, 0].mean(axis=0))

    def _forward(self, fitted: Arrays, inputs: Array) -> list[Array]:
        """Return each layer's sums z = aW + b, as nets × rows × units.

        The activations a are the inputs for the first layer, and max(z, 0) after that.
        """
        sums: list[Array] = []
        for layer in range(len(self.layers) + 1):
            activations = np.maximum(sums[-1], 0) if sums else inputs.astype(float)
            weights, biases = _layer_weights(fitted, layer)
            sums.append(activations @ weights + biases)
        return sums

    @override
    def explain(self, loaded: Arrays, features: Features) -> Array:
        """Apply DeepLIFT's rescale rule, against a reference row whose inputs are all zero."""
        inputs = net_inputs(loaded, features)
        sums = self._forward(loaded, inputs)
        reference_sums = self._forward(loaded, 0 * inputs[:1])

        # This is backpropagation, with each ReLU's secant in place of its derivative.
        slopes = np.ones_like(sums[-1])
        for layer in reversed(range(len(sums))):
            weights, _ = _layer_weights(loaded, layer)
            slopes = slopes @ weights.swapaxes(1, 2)
            if layer > 0:
                slopes *= _relu_secants(sums[layer - 1], reference_sums[layer - 1])
        of_inputs = slopes.mean(axis=0) * inputs

        feature_count = len(features.all)
        contributions = np.zeros((len(inputs), feature_count + len(features.ids) + 1))
        contributions[:, :feature_count] = of_inputs[:, :feature_count]
        contributions[:, -1] = reference_sums[-1].mean()
        # An input that marks blanks counts for the feature that it was taken from.
        contributions[:, loaded["gaps"]] += of_inputs[:, feature_count:]
        return through_link(partial(_link, loaded), contributions)


def _default_epochs(examples: Examples) -> int:
    has_squared_error = not (examples.is_classification or examples.is_skewed)
    usual = 20 if has_squared_error else 10
    epochs = round(usual * (30_000 / len(examples.labels)) ** 0.4)
    return int(np.clip(epochs, 2, 100))


def _start_at_the_mean(net: Any, mean: float, is_logistic: bool) -> None:
    """Make the net predict `mean` for every row.

    Otherwise the first steps would bend every weight just to find that level, and overshoot it.
    """
    net.coefs_[-1][:] = 0
    net.intercepts_[-1][:] = np.log(mean / (1 - mean) if is_logistic else mean)


def _weights_of(net: Any) -> list[Array]:
    """Return a copy of each layer's weights, as inputs × units, with the biases as a last row."""
    return [np.vstack(layer) for layer in zip(net.coefs_, net.intercepts_, strict=True)]


def _layer_weights(fitted: Arrays, layer: int) -> tuple[Array, Array]:
    """Return a layer's weights, as nets × inputs × units, and its biases."""
    stacked = fitted[f"weights{layer}"]
    return stacked[:, :-1], stacked[:, -1:]


def _relu_secants(sums: Array, reference_sums: Array) -> Array:
    """Return (max(z, 0) − max(z₀, 0)) / (z − z₀), or 0 where z is the reference z₀."""
    rise = np.maximum(sums, 0) - np.maximum(reference_sums, 0)
    change = sums - reference_sums
    return rise / np.where(change != 0, change, 1)


def _link(fitted: Arrays, outputs: Array) -> Array:
    """Turn the nets' mean output into a probability, or a value on the target's scale."""
    if fitted.get("is_logarithmic", False):
        outputs = np.exp(outputs)
    if fitted["is_logistic"]:
        return sigmoid(outputs)
    centre, scale = fitted["scale"]
    return centre + scale * outputs
