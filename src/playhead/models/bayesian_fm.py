"""A full second-order factorization machine, by Gibbs sampling over the blocks of a join."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, Arrays
from playhead.base.work import in_parallel, progress
from playhead.features.table import Features
from playhead.models.design import Relation, fit_design, id_places, relations
from playhead.models.gibbs import Chain
from playhead.models.model import MODELS, Examples, Model, ModelError, through


@MODELS.register
class BayesianFm(Model):
    """w₀ + Σ wⱼxⱼ + Σ ⟨vⱼ, vₖ⟩ xⱼxₖ over the user, the item and all features; a probit of it for a 0/1 target.

    The noise, and the prior of each group of features, are sampled too, so there is no step or penalty to tune.
    Each of the `chains` makes `sweeps` sweeps and drops the first quarter. The rest are averaged in `kept`
    stretches, short enough that the factors do not rotate within one, and the run holds those averages alone.
    """

    kind: str = "bayesian_fm"
    factors: int = Field(16, ge=0, le=1024)
    sweeps: int = Field(80, ge=1)
    chains: int = Field(2, ge=1)
    kept: int = Field(4, ge=1)

    has_factors: ClassVar[bool] = True

    def fit(self, examples: Examples) -> Arrays:
        if examples.weights is not None:
            raise ModelError(
                "has no use for data.weight: its noise is one number for all rows. Use fm, or trees."
            )
        fitted = fit_design(examples.features)
        labels = examples.labels.astype(np.float64)
        mean, scale = (
            (0.0, 1.0) if examples.is_classification else (labels.mean(), labels.std() or 1.0)
        )
        blocks = _blocks(fitted, examples.features)
        with progress(self.name or self.kind, self.sweeps * self.chains) as step:
            run = partial(
                self._run_chain, blocks, (labels - mean) / scale, examples.is_classification, step
            )
            chains = in_parallel(run, np.random.default_rng(examples.seed).spawn(self.chains))
        weights = np.concatenate(chains)
        return fitted | {
            "linear": weights[:, 0].astype(np.float32),
            "factors": weights[:, 1:].astype(np.float16),
            "scale": np.array([mean, scale]),
            "is_probit": np.array(examples.is_classification),
        }

    def _run_chain(
        self,
        blocks: list[Relation],
        labels: Array,
        is_probit: bool,
        step: Callable[[], None],
        random: Any,
    ) -> Array:
        chain = Chain(blocks, labels, is_probit, self.factors, random)
        burnt = self.sweeps // 4
        stretches = np.array_split(
            np.arange(burnt, self.sweeps), min(self.kept, self.sweeps - burnt)
        )
        averages = np.zeros((len(stretches), *chain.expected.shape), np.float32)
        for sweep in range(self.sweeps):
            chain.sweep()
            for average, stretch in zip(averages, stretches, strict=True):
                if sweep in stretch:
                    average += chain.expected / len(stretch)
            step()
        return averages

    def predict(self, loaded: Arrays, features: Features) -> Array:
        from scipy.special import ndtr

        blocks = _blocks(loaded, features)
        total = np.zeros(len(features))
        for linear, factors in zip(loaded["linear"], loaded["factors"], strict=True):
            estimate = np.zeros(len(features))
            sums = np.zeros((len(features), len(factors)))
            start = 0
            for block in blocks:
                own = slice(start, start := start + block.matrix.shape[1])
                vectors = factors[:, own].T.astype(np.float64)
                squares = block.matrix.power(2) @ (vectors**2).sum(axis=1)
                estimate += (block.matrix @ linear[own].astype(np.float64) - squares / 2)[
                    block.index
                ]
                sums += (block.matrix @ vectors)[block.index]
            estimate += linear[-1] + (sums**2).sum(axis=1) / 2
            total += ndtr(estimate) if loaded["is_probit"] else estimate
        return loaded["scale"][0] + loaded["scale"][1] * total / len(loaded["linear"])

    def explain(self, loaded: Arrays, features: Features) -> Array:
        """Shapley values: a feature gets its linear term, and half of each product that it is in."""
        from scipy import sparse
        from scipy.special import ndtr

        blocks = _blocks(loaded, features)
        width = len(features.all)
        x = sparse.hstack([block.matrix[block.index] for block in blocks], format="csr").astype(
            float
        )
        ids = [
            np.full(block.matrix.shape[1], width + i)
            for i, block in enumerate(blocks[: len(features.ids)])
        ]
        owners = np.concatenate([*ids, *(block.columns for block in blocks)])
        entries = x.tocoo()
        total = np.zeros((len(features), width + len(ids) + 1))
        for linear, factors in zip(loaded["linear"], loaded["factors"], strict=True):
            vectors = factors[:, :-1].T.astype(float)
            own = vectors[entries.col] * entries.data[:, None]
            shares = (
                linear[entries.col] * entries.data
                + (own * ((x @ vectors)[entries.row] - own)).sum(axis=1) / 2
            )
            parts = sparse.coo_array(
                (shares, (entries.row, owners[entries.col])), total.shape
            ).toarray()
            parts[:, -1] = linear[-1]
            total += through(ndtr, parts) if loaded["is_probit"] else parts
        total *= loaded["scale"][1] / len(loaded["linear"])
        total[:, -1] += loaded["scale"][0]
        return total


def _blocks(fitted: Arrays, features: Features) -> list[Relation]:
    from scipy.sparse import eye_array

    ids = [
        Relation(
            eye_array(size, format="csr", dtype=np.float32),
            places,
            np.zeros(0, int),
            np.zeros(size, np.int32),
        )
        for places, size in id_places(fitted, features)
    ]
    return [*ids, *relations(fitted, features)]
