"""The Gibbs sampler of the Bayesian factorization machine.

The method is Rendle's, "Scaling Factorization Machines to Relational Data" (2013). Each table keeps a few sums over
the log's rows that link to each of its own, so a sweep costs the tables' entries plus the log's rows, per factor.
The kernels are scalar on purpose: vector gathers made them twice as slow.
"""

from typing import Any

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.models.design import Relation

START = 0.1
LINEAR_START = 0.25
"""The standard deviations of the first weights. The prior of a sparse group leaves a tight start only slowly."""


class Chain:
    """`weights` has a line for the linear terms, then one per factor, and a column per feature, then the constant."""

    def __init__(
        self, blocks: list[Relation], labels: Array, is_probit: bool, factors: int, random: Any
    ) -> None:
        self.labels = labels
        self.is_probit = is_probit
        self.random = random
        self.tables = []
        start = 0
        groups: list[Array] = []
        for block in blocks:
            x = block.matrix.tocsc()
            own = slice(start, start := start + block.matrix.shape[1])
            columns = x.indptr.astype(np.int64), x.indices.astype(np.uint32), x.data
            self.tables.append(
                (columns, block.index.astype(np.uint32), own, np.zeros((x.shape[0], 8), np.float32))
            )
            groups.append(block.groups + (groups[-1].max(initial=0) + 1 if groups else 0))
        self.groups = np.concatenate(groups)
        self.sizes = np.bincount(self.groups)
        self.weights = random.normal(0, START, (factors + 1, start + 1)).astype(np.float32)
        self.weights[0] = random.normal(0, LINEAR_START, start + 1)
        self.expected = np.zeros_like(self.weights)
        """The mean of each weight's last conditional: averaging these is less noisy than averaging the draws."""
        self.means = np.zeros((factors + 1, len(self.sizes)))
        self.targets = np.zeros(len(labels)) if is_probit else labels
        self.errors = -self.targets.astype(np.float32)
        self.errors += self._sums(self.weights[0]) + self.weights[0, -1]
        for line in self.weights[1:]:
            sums = self._sums(line)
            self.errors += sums**2 / 2
            for block, (_, index, own, _) in zip(blocks, self.tables, strict=True):
                self.errors -= (block.matrix.power(2) @ line[own] ** 2)[index] / 2

    def sweep(self) -> None:
        random = self.random
        rows = len(self.errors)
        if self.is_probit:
            self._draw_latent_targets()
        squares = np.square(self.errors).sum(dtype=float)
        precision = 1.0 if self.is_probit else random.gamma((1 + rows) / 2, 2 / (1 + squares))
        self.expected[0, -1] = self.weights[0, -1] - self.errors.mean(dtype=float)
        constant = np.float32(random.normal(self.expected[0, -1], (precision * rows) ** -0.5))
        self.errors += constant - self.weights[0, -1]
        self.weights[0, -1] = constant
        for layer, (line, expected, means) in enumerate(
            zip(self.weights, self.expected, self.means, strict=True)
        ):
            tightness = self._draw_prior(line[:-1], means)
            sums = self._sums(line) if layer else np.ones(rows, np.float32)
            noise = random.standard_normal(len(line), np.float32)
            for columns, index, own, cache in self.tables:
                prior = self.groups[own], means, tightness, precision, noise[own]
                _draw_table(
                    columns,
                    index,
                    cache,
                    layer > 0,
                    prior,
                    line[own],
                    expected[own],
                    sums,
                    self.errors,
                )

    def _sums(self, line: Array) -> Array:
        """Σ vx for each row of the log. Each table's share is left in its cache."""
        sums = np.zeros(len(self.errors), np.float32)
        for columns, index, own, cache in self.tables:
            _add_sums(columns, index, cache, line[own], sums)
        return sums

    def _draw_prior(self, weights: Array, means: Array) -> Array:
        """Each group's precision, and in place its mean, under a normal-gamma hyperprior."""
        total = np.bincount(self.groups, weights)
        squares = np.bincount(self.groups, weights * weights)
        spread = squares - 2 * means * total + (self.sizes + 1) * means**2
        tightness = self.random.gamma((self.sizes + 2) / 2, 2 / (spread + HYPER))
        means[:] = self.random.normal(
            total / (self.sizes + 1), ((self.sizes + 1) * tightness) ** -0.5
        )
        return tightness

    def _draw_latent_targets(self) -> None:
        """A normal around the estimate, cut to the label's side of zero."""
        from scipy.special import log_ndtr, ndtri_exp

        estimate = self.targets + self.errors
        side = 2 * self.labels - 1
        self.targets = estimate - side * ndtri_exp(
            log_ndtr(side * estimate) - self.random.exponential(size=len(side))
        )
        self.errors = (estimate - self.targets).astype(np.float32)


HYPER = 0.01

# A table row's cache. With o the rest of a log row's Σ vx, and e its error, these are sums over the linked log rows.
COUNT, OTHERS, OTHERS_SQUARED, ERRORS, ERRORS_OTHERS = range(5)
OWN, OWN_BEFORE, INNER_CHANGE = range(5, 8)


@kernel
def _add_sums(columns: Any, index: Array, cache: Array, weights: Array, sums: Array) -> None:
    starts, rows, x = columns
    own = np.zeros(len(cache), np.float32)
    for feature in range(len(weights)):
        weight = weights[feature]
        for j in range(np.uint64(starts[feature]), np.uint64(starts[feature + 1])):
            own[rows[j]] += weight * x[j]
    for row in range(len(cache)):
        cache[row, OWN] = own[row]
    for i in range(len(sums)):
        sums[i] += own[index[i]]


@kernel
def _draw_table(
    columns: Any, index: Array, cache: Array, is_factor: bool, prior: Any, weights: Array, expected: Array,
    sums: Array, errors: Array,
) -> None:  # fmt: skip
    """Draw one layer's weights for one table. The linear layer is a factor whose partner is always 1."""
    starts, rows, x = columns
    groups, means, tightness, precision, noise = prior
    zero = np.float32(0)
    one = np.float32(1)
    inner = one if is_factor else zero
    for row in range(len(cache)):
        own = cache[row, OWN] * inner
        for slot in range(8):
            cache[row, slot] = zero
        cache[row, OWN] = cache[row, OWN_BEFORE] = own
    for i in range(len(errors)):
        row = index[i]
        others = sums[i] - cache[row, OWN]
        cache[row, COUNT] += one
        cache[row, OTHERS] += others
        cache[row, OTHERS_SQUARED] += others * others
        cache[row, ERRORS] += errors[i]
        cache[row, ERRORS_OTHERS] += errors[i] * others
    for feature in range(len(weights)):
        weight = weights[feature]
        curvature = 0.0
        slope = 0.0
        first = np.uint64(starts[feature])
        last = np.uint64(starts[feature + 1])
        for j in range(first, last):
            row = rows[j]
            rest = inner * (cache[row, OWN] - weight * x[j])
            square = rest * (rest * cache[row, COUNT] + cache[row, OTHERS] + cache[row, OTHERS])
            curvature += x[j] * x[j] * (square + cache[row, OTHERS_SQUARED])
            slope += x[j] * (rest * cache[row, ERRORS] + cache[row, ERRORS_OTHERS])
        group = groups[feature]
        curvature = max(curvature, 0.0)
        variance = 1 / (tightness[group] + precision * curvature)
        expected[feature] = variance * (
            precision * (weight * curvature - slope) + tightness[group] * means[group]
        )
        weights[feature] = expected[feature] + np.sqrt(variance) * noise[feature]
        change = weights[feature] - weight
        for j in range(first, last):
            row = rows[j]
            moved = change * x[j]
            rest = inner * (cache[row, OWN] - weight * x[j])
            cache[row, ERRORS] += moved * (rest * cache[row, COUNT] + cache[row, OTHERS])
            cache[row, ERRORS_OTHERS] += moved * (
                rest * cache[row, OTHERS] + cache[row, OTHERS_SQUARED]
            )
            cache[row, OWN] += moved
            cache[row, INNER_CHANGE] += moved * rest
    for i in range(len(errors)):
        row = index[i]
        moved = cache[row, OWN] - cache[row, OWN_BEFORE]
        errors[i] += cache[row, INNER_CHANGE] + moved * (sums[i] - cache[row, OWN_BEFORE])
        sums[i] += inner * moved
