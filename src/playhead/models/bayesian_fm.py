"""A full second-order factorization machine, by Gibbs sampling over the blocks of a join."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, override

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, Arrays
from playhead.base.errors import InputError
from playhead.base.work import in_parallel, progress
from playhead.features.table import Features
from playhead.models.design import IdPlaces, Relation, fit_design, id_places, relations
from playhead.models.gibbs import LINEAR, Chain, column_spans
from playhead.models.model import (
    MODELS,
    Examples,
    Model,
    ModelError,
    centre_and_scale,
    through_link,
)


@MODELS.register
class BayesianFm(Model):
    """w₀ + Σ wⱼxⱼ + Σ ⟨vⱼ, vₖ⟩ xⱼxₖ over the user, the item and all features.

    For a 0/1 target, it is a probit of that. The noise, and the prior of each group of features,
    are sampled too, so there is no step or penalty to tune. Each of the `chains` makes `sweeps`
    sweeps and drops the first quarter. The rest are averaged in `kept` stretches, short enough that
    the factors do not rotate within one, and the run holds those averages alone.
    """

    kind: str = "bayesian_fm"
    factors: int = Field(16, ge=0, le=1024)
    sweeps: int = Field(80, ge=1)
    chains: int = Field(2, ge=1)
    kept: int = Field(4, ge=1)
    sets: bool = False
    """Whether a user's input also holds their items, and an item's its users, as in SVD++. The
    sets are those of the training rows, and each of n members weighs 1 / √n."""

    has_factors: ClassVar[bool] = True

    @override
    def fit(self, examples: Examples) -> Arrays:
        if examples.weights is not None:
            raise ModelError(
                "has no use for data.weight: its noise is one number for all rows. "
                "Use fm, or trees."
            )
        fitted = fit_design(examples.features)
        if self.sets:
            fitted |= _fit_sets(fitted, examples.features)
        labels = examples.labels.astype(np.float64)
        is_probit = examples.is_classification
        centre, scale = centre_and_scale(labels, is_probit)
        blocks = _blocks(fitted, examples.features)
        with progress(self.name or self.kind, self.sweeps * self.chains) as advance:
            run = partial(self._run_chain, blocks, (labels - centre) / scale, is_probit, advance)
            chains = in_parallel(run, np.random.default_rng(examples.seed).spawn(self.chains))
        samples = np.concatenate(chains)
        return fitted | {
            "linear": samples[:, LINEAR].astype(np.float32),
            "factors": samples[:, 1:].astype(np.float16),
            "scale": np.array([centre, scale]),
            "is_probit": np.array(is_probit),
        }

    def _run_chain(
        self,
        blocks: list[Relation],
        labels: Array,
        is_probit: bool,
        advance: Callable[[], None],
        random: np.random.Generator,
    ) -> Array:
        """Return the average weights of each stretch of sweeps, as stretches × layers × weights."""
        chain = Chain(blocks, labels, is_probit, self.factors, random)
        after_burn_in = np.arange(self.sweeps // 4, self.sweeps)
        stretches = np.array_split(after_burn_in, min(self.kept, len(after_burn_in)))
        averages = np.zeros((len(stretches), *chain.expected.shape), np.float32)
        for sweep in range(self.sweeps):
            chain.sweep()
            for average, stretch in zip(averages, stretches, strict=True):
                if sweep in stretch:
                    average += chain.expected / len(stretch)
            advance()
        return averages

    @override
    def predict(self, loaded: Arrays, features: Features) -> Array:
        from scipy.special import ndtr

        blocks = _blocks(loaded, features)
        total = np.zeros(len(features))
        for linear, factors in zip(loaded["linear"], loaded["factors"], strict=True):
            estimates = _estimates(blocks, linear, factors, len(features))
            total += ndtr(estimates) if loaded["is_probit"] else estimates
        centre, scale = loaded["scale"]
        return centre + scale * total / len(loaded["linear"])

    @override
    def explain(self, loaded: Arrays, features: Features) -> Array:
        """Return Shapley values: a feature gets its linear term, and half of each product of it."""
        from scipy import sparse
        from scipy.special import ndtr

        blocks = _blocks(loaded, features)
        joined = [block.matrix[block.index] for block in blocks]
        matrix = sparse.hstack(joined, format="csr").astype(float)
        entries = matrix.tocoo()
        places = (entries.row, _contribution_columns(blocks, features)[entries.col])
        total = np.zeros((len(features), len(features.all) + len(features.ids) + 1))
        for linear, factors in zip(loaded["linear"], loaded["factors"], strict=True):
            shares = _shapley_values(matrix, entries, linear, factors)
            contributions = sparse.coo_array((shares, places), total.shape).toarray()
            contributions[:, -1] = linear[-1]
            total += through_link(ndtr, contributions) if loaded["is_probit"] else contributions
        centre, scale = loaded["scale"]
        total *= scale / len(loaded["linear"])
        total[:, -1] += centre
        return total


def _fit_sets(fitted: Arrays, features: Features) -> Arrays:
    """Return each user's items and each item's users, as the arrays of compressed sparse rows."""
    from scipy.sparse import csr_array

    if len(features.ids) < 2:
        raise InputError("sets: needs data.item.")
    users, items = id_places(fitted, features)
    pairs = (np.ones(len(features), bool), (users.places, items.places))
    by_user = csr_array(pairs, shape=(users.size, items.size))
    arrays = {}
    for i, sets in enumerate([by_user, by_user.T.tocsr()]):
        arrays[f"set starts{i}"] = sets.indptr
        arrays[f"set members{i}"] = sets.indices
    return arrays


def _blocks(fitted: Arrays, features: Features) -> list[Relation]:
    """Return the machine's inputs: the user's and the item's, and then each table's features."""
    all_ids = id_places(fitted, features)
    of_ids = [_id_relation(fitted, number, all_ids) for number in range(len(all_ids))]
    return [*of_ids, *relations(fitted, features)]


def _id_relation(fitted: Arrays, number: int, all_ids: list[IdPlaces]) -> Relation:
    """Return the user's inputs or, as number 1, the item's: one-hot, and then any set."""
    from scipy import sparse

    ids = all_ids[number]
    used, index = np.unique(ids.places, return_inverse=True)
    ones = np.ones(len(used), np.float32)
    parts = [sparse.csr_array((ones, used, np.arange(len(used) + 1)), (len(used), ids.size))]
    if f"set starts{number}" in fitted:
        members = fitted[f"set members{number}"]
        entries = (np.ones(len(members), np.float32), members, fitted[f"set starts{number}"])
        sets = sparse.csr_array(entries, (ids.size, all_ids[1 - number].size))[used]
        sizes = np.diff(sets.indptr)
        sets.data /= np.sqrt(np.repeat(sizes, sizes))
        parts.append(sets)
    return Relation(
        matrix=sparse.hstack(parts, format="csr"),
        index=index.astype(np.int32),
        columns=np.zeros(0, int),
        groups=np.repeat(np.arange(len(parts), dtype=np.int32), [part.shape[1] for part in parts]),
    )


def _estimates(blocks: list[Relation], linear: Array, factors: Array, row_count: int) -> Array:
    """Return each row's estimate under one sample of the weights. The last of `linear` is w₀.

    The sum over all pairs is Σ ⟨vⱼ, vₖ⟩ xⱼxₖ = ½ (‖Σ vⱼxⱼ‖² − Σ ‖vⱼ‖² xⱼ²).
    """
    estimates = np.zeros(row_count)
    sums = np.zeros((row_count, len(factors)))
    for block, span in zip(blocks, column_spans(blocks), strict=True):
        vectors = factors[:, span].T.astype(np.float64)
        linear_terms = block.matrix @ linear[span].astype(np.float64)
        squares = block.matrix.power(2) @ (vectors**2).sum(axis=1)
        estimates += (linear_terms - squares / 2)[block.index]
        sums += (block.matrix @ vectors)[block.index]
    estimates += linear[-1] + (sums**2).sum(axis=1) / 2
    return estimates


def _shapley_values(matrix: Any, entries: Any, linear: Array, factors: Array) -> Array:
    """Return wⱼxⱼ + ½ ⟨vⱼxⱼ, Σ vₖxₖ − vⱼxⱼ⟩ for each of the `entries` that `matrix` stores."""
    vectors = factors[:, :-1].T.astype(float)
    own = vectors[entries.col] * entries.data[:, None]
    others = (matrix @ vectors)[entries.row] - own
    return linear[entries.col] * entries.data + (own * others).sum(axis=1) / 2


def _contribution_columns(blocks: list[Relation], features: Features) -> Array:
    """Return the column of `explain` that each input counts for. All users' inputs share one."""
    of_ids = [
        np.full(block.matrix.shape[1], len(features.all) + i)
        for i, block in enumerate(blocks[: len(features.ids)])
    ]
    return np.concatenate([*of_ids, *(block.columns for block in blocks)])
