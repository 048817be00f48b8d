"""Training sets and query sets whose features lie in a cluster's slices.

This process holds only even samples of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, override

import numpy as np

from playhead.base.arrays import Array, Arrays, gather, rows_where
from playhead.base.sorting import inverse
from playhead.data.labels import LabelSummary
from playhead.distributed.boosting import RemoteRows, boost
from playhead.distributed.ordering import TICK
from playhead.distributed.partitions import discard
from playhead.distributed.reading import Job
from playhead.distributed.schedule import Schedule
from playhead.distributed.splitting import TRAINS, flags_of
from playhead.distributed.sweeping import SliceFeatures
from playhead.distributed.workers import Shared, Workers
from playhead.features.table import Features
from playhead.history.clocks import Ticks
from playhead.history.queries import Queries
from playhead.models import Examples
from playhead.models.boosters import Rows, can_stop, rows_of, some_rows
from playhead.models.calibration import with_correction
from playhead.models.lgbm import LightGBM
from playhead.models.xgb import XGBoost
from playhead.pipelines.config import Config
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.fitting import QuerySet, TrainingSet, require_features

SAMPLED_ROWS = 30_000
MOST_STOPPING_ROWS = 100_000


class Sample(NamedTuple):
    """Some rows of the slices, with their features."""

    features: Features
    arrays: Arrays


@dataclass(frozen=True)
class Slices:
    """The rows that one sweep has read, with their features, on the workers' disk."""

    workers: Workers
    shared: Shared
    job: Job
    schedule: Schedule
    parts: list[SliceFeatures]

    def count(self, flag: str) -> list[int]:
        """Return how many rows of each slice have a flag."""
        return [int(part.rows.read_one(flag).sum()) for part in self.parts]

    def sample(self, flag: str, rows: int = SAMPLED_ROWS) -> Sample:
        """Return at most about so many of the rows with a flag, evenly along the timeline."""
        stride = sum(self.count(flag)) // rows + 1
        settings = {"schedule": self.schedule, "flag": flag, "stride": stride}
        samples = self.workers.map("sampling", _sample, self.shared, self.parts, **settings)
        arrays = {
            name: np.concatenate([sample.arrays[name] for sample in samples])
            for name in samples[0].arrays
        }
        return Sample(_stacked([sample.features for sample in samples]), arrays)

    def has_skewed_labels(self) -> bool:
        """Return whether the labels are amounts with a long upper tail."""
        if self.job.schema.is_classification:
            return False
        summaries = [LabelSummary.of(part.arrays("target")["target"]) for part in self.parts]
        return LabelSummary.of_parts(summaries).is_skewed

    def mean_label(self, flag: str) -> float:
        """Return the mean label of all the rows with a flag. A sample may miss a rare class."""
        total = 0.0
        weight = 0.0
        for part in self.parts:
            arrays = _answers(part, flag)
            labels = arrays["target"][arrays[flag]]
            weights = arrays["weight"][arrays[flag]] if "weight" in arrays else np.ones(len(labels))
            total += float(labels @ weights)
            weight += weights.sum()
        return float(total / weight)

    def discard(self) -> None:
        """Delete their files."""
        discard(partition for part in self.parts for partition in (part.rows, *part.partitions))


@dataclass(frozen=True)
class ClusterTrainingSet(TrainingSet):
    """A training set on a cluster. Its `queries`, `features` and `chosen` are a sample's."""

    slices: Slices

    @classmethod
    def of(cls, config: Config, slices: Slices, is_skewed: bool) -> Self:
        """Return the training set of slices whose rows have the flags of `with_choices`."""
        features, arrays = slices.sample(TRAINS)
        queries = Queries.of(slices.job.log(arrays), Ticks(arrays[TICK], arrays[TICK]))
        chosen = [arrays[flags_of(index).trains] for index in range(len(config.models))]
        return cls(config, queries, features, chosen, is_skewed, slices)

    def __len__(self) -> int:
        return sum(self.slices.count(TRAINS))

    @override
    def fit(self, index: int, validated: Arrays | None) -> Arrays:
        slices = self.slices
        model = _booster(slices.job, index)
        flags = flags_of(index)
        sample = slices.sample(flags.trains)
        maker = _ExampleMaker(index, _mean_weight(sample), self.is_skewed)
        given = maker.examples(slices.job, sample)
        examples = model.prepared(given)
        require_features(model, examples)

        sizes = slices.count(flags.trains)
        params = model.settings(examples, sum(sizes))
        trees = model.planned(sum(sizes), validated)
        watched = some_rows(examples)
        next(model.grow(params, rows_of(examples), watched))  # a wrong setting shows here, by name

        stops_early = False
        aside = [] if trees else slices.count(flags.stops)
        if any(aside):
            stopping_sample = slices.sample(flags.stops, MOST_STOPPING_ROWS)
            stopping = model.prepared(maker.examples(slices.job, stopping_sample))
            other_labels = examples.labels[~sample.arrays[flags.stops]]
            stops_early = can_stop(sum(sizes), sum(aside), other_labels, stopping.labels)
            if stops_early:
                watched = rows_of(stopping)
                sizes = np.subtract(sizes, aside).tolist()

        parts = _load_on_workers(slices, sizes, maker, stops_early)
        watch = model.watch(trees, stops_early=stops_early)
        fitted = boost(slices.workers.client, model, params, parts, watched, watch)
        return with_correction(model, fitted, given, slices.mean_label(flags.trains))


@dataclass(frozen=True)
class ClusterQuerySet(QuerySet):
    """A query set on a cluster. It holds all its `queries`, but only a sample's `features`."""

    slices: Slices
    table_rows: Array
    """For each row of the queries' table, its number in its file."""

    @property
    @override
    def file_rows(self) -> Array:
        return self.table_rows[self.queries.rows]

    @override
    def predict(self, ensemble: Ensemble) -> tuple[Array, Features]:
        slices = self.slices
        shared = slices.workers.share((slices.job, Ensemble(slices.job.config, ensemble.fitted)))
        found = slices.workers.map(
            "predicting", _predict, shared, slices.parts, schedule=slices.schedule
        )
        members, features = zip(*found, strict=True)
        # The slices have the rows in the timeline's order, which the queries may not.
        by_row = np.argsort(later_rows(slices))
        rank_of_query = inverse(np.argsort(self.queries.rows))
        order = by_row[rank_of_query]
        return np.hstack(members)[:, order], _stacked(features).take(order)


def later_rows(slices: Slices) -> Array:
    """Return the numbers of the rows to predict that the slices hold, in the timeline's order."""
    places = np.concatenate([part.arrays("place")["place"] for part in slices.parts])
    return (places - slices.job.rows).astype(np.int32)


class _ExampleMaker(NamedTuple):
    """Turns rows into one model's examples, in the same way on every worker."""

    model: int
    mean_weight: float
    is_skewed: bool

    def examples(self, job: Job, sample: Sample) -> Examples:
        config = job.config
        log = job.log(sample.arrays)
        return Examples(
            features=sample.features.take(generators=config.generators(config.models[self.model])),
            labels=log.target,
            weights=None if log.weights is None else log.weights / self.mean_weight,
            is_classification=log.is_classification,
            seed=config.seed + self.model,
            stopping=lambda: sample.arrays[flags_of(self.model).stops],
            is_skewed=self.is_skewed,
        )


def _mean_weight(sample: Sample) -> float:
    """Return what to divide the weights by, so that their mean is about 1."""
    if "weight" not in sample.arrays:
        return 1.0
    return float(sample.arrays["weight"].mean() or 1)


def _booster(job: Job, index: int) -> XGBoost | LightGBM:
    model = job.config.models[index]
    assert isinstance(model, XGBoost | LightGBM)
    return model


def _answers(part: SliceFeatures, *flags: str) -> Arrays:
    """Read a slice's labels and any weights, with these flags."""
    names = part.rows.arrays.keys() & {"target", "weight", *flags}
    return part.arrays(*names)


def _stacked(parts: Sequence[Features]) -> Features:
    return replace(parts[0], dense=np.hstack([part.dense for part in parts]))


def _take(job: Job, part: SliceFeatures, schedule: Schedule, arrays: Arrays, rows: Array) -> Sample:
    taken = {name: gather(values, rows) for name, values in arrays.items()}
    return Sample(part.features(job, schedule, rows), taken)


def _sample(job: Job, part: SliceFeatures, schedule: Schedule, flag: str, stride: int) -> Sample:
    arrays = part.arrays()
    rows = np.ascontiguousarray(rows_where(arrays[flag])[::stride])
    return _take(job, part, schedule, arrays, rows)


def _load_on_workers(
    slices: Slices, sizes: list[int], maker: _ExampleMaker, stops_early: bool
) -> list[RemoteRows]:
    """Have the workers load a model's training rows, of which each slice has so many."""
    filled = [part for part, size in zip(slices.parts, sizes, strict=True) if size]
    settings = {"schedule": slices.schedule, "maker": maker, "stops_early": stops_early}
    futures = slices.workers.spread(_training_rows, slices.shared, filled, **settings)
    filled_sizes = [size for size in sizes if size]
    return [RemoteRows(future, size) for future, size in zip(futures, filled_sizes, strict=True)]


def _training_rows(
    job: Job, part: SliceFeatures, schedule: Schedule, maker: _ExampleMaker, stops_early: bool
) -> Rows:
    """Return the rows of one slice that a model grows its trees on."""
    flags = flags_of(maker.model)
    arrays = _answers(part, *flags)
    is_used = arrays[flags.trains]
    if stops_early:
        is_used = is_used & ~arrays[flags.stops]
    examples = maker.examples(job, _take(job, part, schedule, arrays, rows_where(is_used)))
    return rows_of(_booster(job, maker.model).prepared(examples))


def _predict(
    shared: tuple[Job, Ensemble], part: SliceFeatures, schedule: Schedule
) -> tuple[Array, Features]:
    """Return each model's predictions for a slice, and the features that `post` needs."""
    job, ensemble = shared
    features = part.features(job, schedule)
    for_steps = [f"post[{i}]" for i in range(len(ensemble.config.post))]
    return ensemble.members(features), features.take(generators=for_steps)
