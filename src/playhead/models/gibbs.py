"""The Gibbs sampler of the Bayesian factorization machine.

The method is Rendle's, "Scaling Factorization Machines to Relational Data" (2013). A log row's
estimate is

    w₀ + Σⱼ wⱼxⱼ + ½ Σ_factors (q² − Σⱼ vⱼ²xⱼ²),  where q = Σⱼ vⱼxⱼ is the factor's sum,

and its error e is the estimate minus the target. The estimate is linear in any one weight v, with
the slope h = x (q − vx). So, given all other weights, v is normal:

    variance = 1 / (λ + α Σ h²)
    mean = variance · (α (v Σ h² − Σ he) + λμ)

Here α is the precision of the noise, μ and λ are the mean and precision of the prior of v's group,
and the sums run over the log. A linear weight has the slope h = x: it is drawn like a factor whose
q − vx is always 1.

Each row of a table caches a few sums over the log rows that link to it, from which Σ h² and Σ he
follow. So a sweep costs the tables' entries plus the log's rows, per factor. The kernels are scalar
on purpose: vector gathers are twice as slow.
"""

from typing import NamedTuple

import numpy as np

from playhead.base.arrays import Array, kernel
from playhead.models.design import Relation

FACTOR_START = 0.1
"""The standard deviation of the first factors."""
LINEAR_START = 0.25
"""That of the first linear weights. A sparse group's prior leaves a tight start only slowly."""
HYPERPRIOR_SQUARES = 0.01
"""What the hyperprior adds to a group's sum of squares, which keeps its precision finite."""

LINEAR = 0
"""The layer of the linear weights. Each further layer is a factor."""
CONSTANT = (LINEAR, -1)
"""The place of w₀ among the weights."""

# The cache of one table row, for the layer that is being drawn. A linked log row's q splits into
# `own`, from this table, and o, from all other tables. The first five fields sum over those rows.
_CACHE_FIELDS = (
    "links",  # Σ 1
    "others",  # Σ o
    "others_squared",  # Σ o²
    "errors",  # Σ e
    "errors_others",  # Σ eo
    "own",  # Σ vx over the table row's features
    "own_before",  # `own` before this table's weights were drawn
    "inner_change",  # how far the draws have moved the products among the table row's features
)
CACHE = np.dtype((np.record, [(name, np.float32) for name in _CACHE_FIELDS]))


class GibbsTable(NamedTuple):
    """One table's features as compressed sparse columns, and the log's links to its rows."""

    starts: Array
    """Feature j has the entries of `rows` and `values` from `starts[j]` up to `starts[j + 1]`."""
    rows: Array
    values: Array
    linked_rows: Array
    """The table row that each log row links to."""
    cache: Array
    """A `CACHE` record for each table row."""


class GibbsPrior(NamedTuple):
    """The normal priors of some weights of one layer."""

    groups: Array
    """The group of each weight."""
    means: Array
    """μ, for each group."""
    precisions: Array
    """λ, for each group."""


class GibbsLayer(NamedTuple):
    """One table's part of a layer. Each array has an entry for each of the table's features."""

    is_factor: bool
    weights: Array
    expected: Array
    """Receives the mean of each weight's conditional distribution."""
    normals: Array
    """Standard normal draws."""


class Chain:
    """One Markov chain over the weights.

    `weights` has a row for each layer: the linear weights, then the factors. It has a column for
    each feature, table after table, and a last one for the constant.
    """

    def __init__(
        self,
        relations: list[Relation],
        labels: Array,
        is_probit: bool,
        factors: int,
        random: np.random.Generator,
    ) -> None:
        self.labels = labels
        self.is_probit = is_probit
        self.random = random
        self.tables = [_table(relation) for relation in relations]
        self.spans = column_spans(relations)
        self.groups = _numbered_groups(relations)
        self.group_sizes = np.bincount(self.groups)
        self.prior_means = np.zeros((factors + 1, len(self.group_sizes)))

        width = len(self.groups) + 1
        self.weights = random.normal(0, FACTOR_START, (factors + 1, width)).astype(np.float32)
        self.weights[LINEAR] = random.normal(0, LINEAR_START, width)
        self.expected = np.zeros_like(self.weights)
        """The mean of each weight's last conditional. These average with less noise than draws."""

        self.targets = np.zeros(len(labels)) if is_probit else labels
        self.errors = self._first_errors(relations)
        """Each row's estimate minus its target. Every draw keeps them up to date."""

    def sweep(self) -> None:
        """Draw every unknown once, each given all the others."""
        if self.is_probit:
            self._draw_latent_targets()
        noise_precision = self._draw_noise_precision()
        self._draw_constant(noise_precision)
        for layer in range(len(self.weights)):
            self._draw_layer(layer, noise_precision)

    def _first_errors(self, relations: list[Relation]) -> Array:
        errors = -self.targets.astype(np.float32)
        errors += self._sums(self.weights[LINEAR]) + self.weights[CONSTANT]
        for factor in self.weights[1:]:
            errors += self._sums(factor) ** 2 / 2
            for relation, span in zip(relations, self.spans, strict=True):
                squares = relation.matrix.power(2) @ factor[span] ** 2
                errors -= squares[relation.index] / 2
        return errors

    def _sums(self, weights: Array) -> Array:
        """Return q = Σ vx for each log row, and leave each table's share of it in its cache."""
        sums = np.zeros(len(self.labels), np.float32)
        for table, span in zip(self.tables, self.spans, strict=True):
            _add_sums(table, weights[span], sums)
        return sums

    def _draw_latent_targets(self) -> None:
        """Draw each target from a unit normal around its estimate, on its label's side of 0."""
        from scipy.special import log_ndtr, ndtri_exp

        estimates = self.targets + self.errors
        signs = 2 * self.labels - 1
        # target = estimate − sign · Φ⁻¹(u · Φ(sign · estimate)), for a uniform u. In logarithms it
        # stays exact far into the tail, and −log u is exponential.
        log_levels = log_ndtr(signs * estimates) - self.random.exponential(size=len(signs))
        self.targets = estimates - signs * ndtri_exp(log_levels)
        self.errors = (estimates - self.targets).astype(np.float32)

    def _draw_noise_precision(self) -> float:
        """Draw α from a gamma of shape (1 + n) / 2 and rate (1 + Σ e²) / 2. A probit's is 1."""
        if self.is_probit:
            return 1.0
        squares = np.square(self.errors).sum(dtype=float)
        return self.random.gamma((1 + len(self.errors)) / 2, 2 / (1 + squares))

    def _draw_constant(self, noise_precision: float) -> None:
        """Draw w₀, whose prior is flat, from a normal of mean w₀ − Σ e / n and precision αn."""
        self.expected[CONSTANT] = self.weights[CONSTANT] - self.errors.mean(dtype=float)
        deviation = (noise_precision * len(self.errors)) ** -0.5
        constant = np.float32(self.random.normal(self.expected[CONSTANT], deviation))
        self.errors += constant - self.weights[CONSTANT]
        self.weights[CONSTANT] = constant

    def _draw_layer(self, layer: int, noise_precision: float) -> None:
        """Draw a layer's priors, and then its weights, table by table."""
        weights = self.weights[layer]
        is_factor = layer != LINEAR
        precisions = self._draw_prior_precisions(layer)
        self.prior_means[layer] = self._draw_prior_means(layer, precisions)
        sums = self._sums(weights) if is_factor else np.ones(len(self.errors), np.float32)
        normals = self.random.standard_normal(len(weights), np.float32)
        for table, span in zip(self.tables, self.spans, strict=True):
            part = GibbsLayer(is_factor, weights[span], self.expected[layer, span], normals[span])
            prior = GibbsPrior(self.groups[span], self.prior_means[layer], precisions)
            _fill_cache(table, is_factor, sums, self.errors)
            _draw_weights(table, part, prior, noise_precision)
            _update_log_rows(table, is_factor, sums, self.errors)

    def _draw_prior_precisions(self, layer: int) -> Array:
        """Draw each group's λ from a gamma of shape (n + 2) / 2 and rate (Σ (v − μ)² + μ²) / 2."""
        weights = self.weights[layer, :-1]
        means = self.prior_means[layer]
        totals = np.bincount(self.groups, weights)
        squares = np.bincount(self.groups, weights * weights)
        spreads = squares - 2 * means * totals + (self.group_sizes + 1) * means**2
        return self.random.gamma((self.group_sizes + 2) / 2, 2 / (spreads + HYPERPRIOR_SQUARES))

    def _draw_prior_means(self, layer: int, precisions: Array) -> Array:
        """Draw each group's μ from a normal of mean Σ v / (n + 1) and precision (n + 1) λ."""
        totals = np.bincount(self.groups, self.weights[layer, :-1])
        counts = self.group_sizes + 1  # the hyperprior counts as one more weight, at 0
        return self.random.normal(totals / counts, (counts * precisions) ** -0.5)


def column_spans(relations: list[Relation]) -> list[slice]:
    """Return which columns of the weights belong to each relation."""
    spans = []
    start = 0
    for relation in relations:
        end = start + relation.matrix.shape[1]
        spans.append(slice(start, end))
        start = end
    return spans


def _numbered_groups(relations: list[Relation]) -> Array:
    """Return each feature's group, numbered so that no two relations share one."""
    groups = []
    first_group = 0
    for relation in relations:
        groups.append(relation.groups + first_group)
        first_group = groups[-1].max(initial=0) + 1
    return np.concatenate(groups)


def _table(relation: Relation) -> GibbsTable:
    matrix = relation.matrix.tocsc()
    # Unsigned indexes spare the kernels numba's check for negative ones.
    return GibbsTable(
        starts=matrix.indptr.astype(np.uint64),
        rows=matrix.indices.astype(np.uint32),
        values=matrix.data,
        linked_rows=relation.index.astype(np.uint32),
        cache=np.zeros(matrix.shape[0], CACHE),
    )


@kernel
def _add_sums(table: GibbsTable, weights: Array, sums: Array) -> None:
    """Cache each table row's Σ vx as `own`, and add it to the `sums` of the linked log rows."""
    own = np.zeros(len(table.cache), np.float32)
    for feature in range(len(weights)):
        weight = weights[feature]
        for j in range(table.starts[feature], table.starts[feature + 1]):
            own[table.rows[j]] += weight * table.values[j]
    for row in range(len(own)):
        table.cache[row].own = own[row]
    for i in range(len(sums)):
        sums[i] += own[table.linked_rows[i]]


@kernel
def _factor_mask(is_factor: bool) -> np.float32:
    """Return 1 for a factor and 0 for the linear layer, whose features form no products.

    Multiplying by it keeps branches out of the inner loops.
    """
    return np.float32(1) if is_factor else np.float32(0)


@kernel
def _fill_cache(table: GibbsTable, is_factor: bool, sums: Array, errors: Array) -> None:
    """Sum what each table row needs to know of the log rows that link to it."""
    mask = _factor_mask(is_factor)
    for row in range(len(table.cache)):
        cached = table.cache[row]
        cached.links = 0
        cached.others = 0
        cached.others_squared = 0
        cached.errors = 0
        cached.errors_others = 0
        cached.own *= mask
        cached.own_before = cached.own
        cached.inner_change = 0
    for i in range(len(errors)):
        cached = table.cache[table.linked_rows[i]]
        others = sums[i] - cached.own
        cached.links += np.float32(1)
        cached.others += others
        cached.others_squared += others * others
        cached.errors += errors[i]
        cached.errors_others += errors[i] * others


@kernel
def _draw_weights(
    table: GibbsTable, layer: GibbsLayer, prior: GibbsPrior, noise_precision: float
) -> None:
    """Draw a table's weights in turn, from its cache alone, and keep the cache up to date."""
    mask = _factor_mask(layer.is_factor)
    for feature in range(len(layer.weights)):
        weight = layer.weights[feature]
        first = table.starts[feature]
        end = table.starts[feature + 1]

        # With rest = own − vx, a linked log row has h = x (rest + o). So a table row adds
        #   to the curvature Σ h²:  x² (rest² Σ 1 + 2 rest Σ o + Σ o²)
        #   to the gradient Σ he:   x (rest Σ e + Σ eo)
        curvature = 0.0
        gradient = 0.0
        for j in range(first, end):
            cached = table.cache[table.rows[j]]
            x = table.values[j]
            rest = mask * (cached.own - weight * x)
            rest_terms = rest * (rest * cached.links + cached.others + cached.others)
            curvature += x * x * (rest_terms + cached.others_squared)
            gradient += x * (rest * cached.errors + cached.errors_others)
        curvature = max(curvature, 0.0)  # rounding can take it below 0

        # variance = 1 / (λ + α Σ h²), and mean = variance · (α (v Σ h² − Σ he) + λμ)
        group = prior.groups[feature]
        variance = 1 / (prior.precisions[group] + noise_precision * curvature)
        from_data = noise_precision * (weight * curvature - gradient)
        from_prior = prior.precisions[group] * prior.means[group]
        layer.expected[feature] = variance * (from_data + from_prior)
        deviation = np.sqrt(variance) * layer.normals[feature]
        layer.weights[feature] = layer.expected[feature] + deviation

        # Each linked log row's e moves by change · h = change · x (rest + o).
        change = layer.weights[feature] - weight
        for j in range(first, end):
            cached = table.cache[table.rows[j]]
            x = table.values[j]
            moved = change * x
            rest = mask * (cached.own - weight * x)
            cached.errors += moved * (rest * cached.links + cached.others)
            cached.errors_others += moved * (rest * cached.others + cached.others_squared)
            cached.own += moved
            cached.inner_change += moved * rest


@kernel
def _update_log_rows(table: GibbsTable, is_factor: bool, sums: Array, errors: Array) -> None:
    """Pass a table's draws on to the log: e moves by inner_change + Δown · o, and q by Δown."""
    mask = _factor_mask(is_factor)
    for i in range(len(errors)):
        cached = table.cache[table.linked_rows[i]]
        moved = cached.own - cached.own_before
        others = sums[i] - cached.own_before
        errors[i] += cached.inner_change + moved * others
        sums[i] += mask * moved
