"""One phase of training on a cluster, validation or the refit: its features, its models and their predictions."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from playhead.base.arrays import Array, Arrays, gather, rows_where
from playhead.data.labels import LabelSummary
from playhead.data.log import Log
from playhead.distributed.boosting import boost
from playhead.distributed.chunks import Pass
from playhead.distributed.ordering import LATER, PAST, arrange, later_slices, slice_rows
from playhead.distributed.partitions import Partition, discard
from playhead.distributed.reading import Job
from playhead.distributed.schedule import Schedule
from playhead.distributed.splitting import TRAINS, flags_of
from playhead.distributed.sweeping import SliceFeatures, sweep
from playhead.distributed.workers import Shared, Workers
from playhead.features.table import Features
from playhead.models import Examples
from playhead.models.boosters import Rows, can_stop, rows_of, some_rows
from playhead.models.calibration import with_correction
from playhead.models.lgbm import LightGBM
from playhead.models.xgb import XGBoost
from playhead.pipelines.ensemble import Ensemble, require_features

SAMPLED_ROWS = 30_000
MOST_STOPPING_ROWS = 100_000


@dataclass(frozen=True)
class Phase:
    workers: Workers
    shared: Shared
    job: Job
    schedule: Schedule
    train: list[SliceFeatures]
    later: list[SliceFeatures]
    is_skewed: bool = False

    def swept(
        self, shards: list[Partition], later: Log | None, wanted: Array, live: bool = False
    ) -> Self:
        """For shards that have their choices, and rows to predict of which some are `wanted`."""
        partitions = list(shards)
        if later:
            partitions += later_slices(
                self.workers, self.shared, self.job, shards, later, wanted, live
            )
        slices = arrange(
            self.workers, self.shared, partitions, slice_rows(len(self.schedule.columns))
        )

        def harvests(flags: Pass) -> list[SliceFeatures]:
            return sweep(self.workers, self.shared, self.schedule, slices, flags)

        later_harvests = harvests(Pass(None if live else PAST, LATER)) if later else []
        return replace(self, train=harvests(Pass(PAST, TRAINS)), later=later_harvests)

    def with_loss_chosen(self) -> Self:
        """By the labels of this phase's training rows. The refit keeps the choice."""
        if self.job.blank.is_classification:
            return self
        parts = [LabelSummary.of(harvest.arrays("target")["target"]) for harvest in self.train]
        return replace(self, is_skewed=LabelSummary.of_parts(parts).is_skewed)

    def discard(self) -> None:
        discard(
            partition
            for harvest in self.train + self.later
            for partition in (harvest.rows, *harvest.partitions)
        )

    def count(self, flag: str) -> list[int]:
        return [int(harvest.rows.read_one(flag).sum()) for harvest in self.train]

    def sample(self, flag: str, rows: int = SAMPLED_ROWS) -> tuple[Features, Arrays]:
        """At most about so many of the rows with a flag, evenly along the timeline."""
        harvests = self.later if flag == LATER else self.train
        stride = sum(self.count(flag)) // rows + 1
        settings = {"schedule": self.schedule, "flag": flag, "stride": stride}
        features, arrays = zip(
            *self.workers.map("sampling", _sample, self.shared, harvests, **settings), strict=True
        )
        return _stacked(features), {
            name: np.concatenate([own[name] for own in arrays]) for name in arrays[0]
        }

    def fit(self, i: int, validated: Arrays | None) -> Arrays:
        model = self.job.config.models[i]
        (trains, stops) = flags_of(i)
        assert isinstance(model, XGBoost | LightGBM)
        sample = self.sample(trains)
        unit = float(sample[1]["weight"].mean() or 1) if "weight" in sample[1] else 1.0
        given = _examples(self.job, i, *sample, unit, self.is_skewed)
        examples = model.prepared(given)
        sizes = self.count(trains)
        require_features(model, examples)
        params = model.settings(examples, sum(sizes))
        trees = model.planned(sum(sizes), validated)
        watch = model.watch(trees, stops_early=False)
        watched = some_rows(examples)
        next(
            model.grow(params, rows_of(examples), watched)
        )  # a wrong setting shows here, by its name
        if not trees and any(aside := self.count(stops)):
            stopping = _examples(
                self.job, i, *self.sample(stops, MOST_STOPPING_ROWS), unit, self.is_skewed
            )
            stopping = model.prepared(stopping)
            if can_stop(
                sum(sizes), sum(aside), examples.labels[~sample[1][stops]], stopping.labels
            ):
                watch = model.watch(trees, stops_early=True)
                watched = rows_of(stopping)
                sizes = np.subtract(sizes, aside).tolist()
        settings = {
            "schedule": self.schedule,
            "i": i,
            "unit": unit,
            "stops": watch.stops_early,
            "is_skewed": self.is_skewed,
        }
        filled = [harvest for harvest, size in zip(self.train, sizes, strict=True) if size]
        parts = list(
            zip(
                self.workers.spread(_rows, self.shared, filled, **settings),
                filter(None, sizes),
                strict=True,
            )
        )
        fitted = boost(self.workers.client, model, params, parts, watched, watch)
        return with_correction(model, fitted, given, self._mean_label(trains))

    def _mean_label(self, flag: str) -> float:
        """Of all the rows with a flag. A sample would have too few of a rare class."""
        sums = np.zeros(2)
        for harvest in self.train:
            arrays = harvest.arrays(*harvest.rows.tapes.keys() & {"target", "weight", flag})
            labels = arrays["target"][arrays[flag]]
            weights = arrays["weight"][arrays[flag]] if "weight" in arrays else np.ones(len(labels))
            sums += labels @ weights, weights.sum()
        return float(sums[0] / sums[1])

    def predict(self, ensemble: Ensemble) -> tuple[Array, Array, Features]:
        """The rows to predict, in the timeline's order; each model's predictions; and what the last steps need."""
        shared = self.workers.share((self.job, Ensemble(self.job.config, ensemble.fitted)))
        found = self.workers.map("predicting", _predict, shared, self.later, schedule=self.schedule)
        places, members, features = zip(*found, strict=True)
        return np.concatenate(places) - self.job.rows, np.hstack(members), _stacked(features)


def _stacked(parts: tuple[Features, ...]) -> Features:
    return replace(parts[0], dense=np.hstack([part.dense for part in parts]))


def _sample(
    job: Job, harvest: SliceFeatures, schedule: Schedule, flag: str, stride: int
) -> tuple[Features, Arrays]:
    arrays = harvest.arrays()
    rows = np.ascontiguousarray(rows_where(arrays[flag])[::stride])
    return harvest.features(job, schedule, rows), {
        name: gather(values, rows) for name, values in arrays.items()
    }


def _examples(
    job: Job, i: int, features: Features, arrays: Arrays, unit: float, is_skewed: bool
) -> Examples:
    """`unit` is about the mean weight."""
    config = job.config
    log = job.log(arrays)
    features = features.take(generators=config.generators(config.models[i]))
    weights = None if log.weights is None else log.weights / unit
    stops = flags_of(i)[1]
    return Examples(
        features,
        log.target,
        weights,
        log.is_classification,
        config.seed + i,
        lambda: arrays[stops],
        None,
        is_skewed,
    )


def _rows(
    job: Job,
    harvest: SliceFeatures,
    schedule: Schedule,
    i: int,
    unit: float,
    stops: bool,
    is_skewed: bool,
) -> Rows:
    trains, aside = flags_of(i)
    arrays = harvest.arrays(*harvest.rows.tapes.keys() & {"target", "weight", trains, aside})
    rows = rows_where(arrays[trains] & ~(arrays[aside] & stops))
    arrays = {name: gather(values, rows) for name, values in arrays.items()}
    model = job.config.models[i]
    assert isinstance(model, XGBoost | LightGBM)
    return rows_of(
        model.prepared(
            _examples(job, i, harvest.features(job, schedule, rows), arrays, unit, is_skewed)
        )
    )


def _predict(
    shared: tuple[Job, Ensemble], harvest: SliceFeatures, schedule: Schedule
) -> tuple[Array, Array, Features]:
    job, ensemble = shared
    features = harvest.features(job, schedule)
    for_steps = [f"post[{i}]" for i in range(len(ensemble.config.post))]
    return (
        harvest.arrays("place")["place"],
        ensemble.members(features),
        features.take(generators=for_steps),
    )
