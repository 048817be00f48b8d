"""A config's models taken together: choosing their rows, fitting them, and predicting with them."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.base.errors import InputError
from playhead.base.settings import nanoseconds
from playhead.base.work import Stopwatch
from playhead.data.ids import uniform
from playhead.features.table import Features
from playhead.history.rounds import count_rounds
from playhead.models import Examples, Model
from playhead.models.post import Steps
from playhead.pipelines.config import Config
from playhead.pipelines.history import History


def training_rows(history: History) -> list[Array]:
    """For each model, which rows of the history it trains on."""
    config, log, clock = history.config, history.log, history.config.the_clock
    matching, position = clock.matching(log), clock.position(log)
    usable = matching & ~np.isnan(log.target)
    if not usable.any():
        raise InputError("validation: it leaves no labelled row to train on. Hold out less, say {kind: random}.")
    rounds = count_rounds(log.users.codes, position, matching) if any(m.window for m in config.models) else position

    def choose(i: int, model: Model) -> Array:
        rows, limits = usable, {}
        if model.window:
            limits[f"window: no row falls in it. No user has over {rounds.max()} rounds to train on"] = (
                rounds >= model.window[0]
            ) & (rounds <= model.window[1])
        if isinstance(model.last, str):
            limits["last: no row falls in it"] = log.when > log.when.max() - nanoseconds(model.last)
        elif model.last:
            limits["last: no row falls in it"] = position >= np.sort(position)[-min(model.last, len(log))]
        if model.where:
            limits["where: no training row matches it"] = log.matches(model.where)
        if model.negatives < 1:
            if not log.is_classification:
                raise InputError(f"models[{i}].negatives: needs a 0/1 target.")
            limits["negatives: no row is left"] = (log.target > 0) | (
                uniform(log.identity(), f"keep {i}") < model.negatives
            )
        for problem, allowed in limits.items():
            if not (rows := rows & allowed).any():
                raise InputError(f"models[{i}].{problem}.")
        if log.is_classification and not np.ptp(log.target[rows]):
            raise InputError(f"models[{i}]: its {rows.sum()} training rows have one class only. Give it more rows.")
        if log.weights is not None and not log.weights[rows].any():
            raise InputError(f"data.weight: it is 0 in every training row of models[{i}].")
        return rows

    return [choose(i, model) for i, model in enumerate(config.models)]


@dataclass(frozen=True)
class Lesson:
    """What a config's models learn from: the `features` of the history's `rows`."""

    history: History
    features: Features
    rows: Array
    chosen: list[Array]
    """For each model, which rows of the history it trains on. All are among `rows`."""

    def fit(self, i: int, validated: Arrays | None = None) -> Arrays:
        config, log = self.history.config, self.history.log
        model, places = config.models[i], rows_where(self.chosen[i][self.rows])
        own = self.rows[places]
        examples = Examples(
            self.features.take(places if len(own) < len(self.rows) else None, config.generators(model)),
            log.target[own],
            None if log.weights is None else log.weights[own] / log.weights[own].mean(),
            log.is_classification,
            config.seed + i,
            partial(_stopping, self.history, own),
            validated,
        )
        if not (model.has_factors or examples.features.all):
            raise InputError(f"models[{i}] has no features. Declare some, or widen `use`.")
        try:
            return model.fit(examples)
        except InputError as error:
            raise InputError(f"models[{i}]{' ' if str(error).startswith('has ') else '.'}{error}") from None


@dataclass(frozen=True)
class Ensemble:
    config: Config
    fitted: list[Arrays]

    @classmethod
    def fit(cls, lesson: Lesson, stage: Stopwatch, validated: "Ensemble | None" = None) -> "Ensemble":
        config, fitted = lesson.history.config, []
        for i, name in enumerate(config.model_names):
            with stage(f"{'refitting' if validated else 'fitting'} {name}"):
                fitted.append(lesson.fit(i, validated.fitted[i] if validated else None))
        return cls(config, fitted)

    @cached_property
    def loaded(self) -> list[Any]:
        return [model.load(fitted) for model, fitted in zip(self.config.models, self.fitted, strict=True)]

    @cached_property
    def _used(self) -> list[set[str]]:
        return [set(self.config.generators(model)) for model in self.config.models]

    def own(self, i: int, features: Features) -> Features:
        """The features that model i uses."""
        return features.take(generators=self._used[i])

    def member(self, i: int, features: Features) -> Array:
        model = self.config.models[i]
        line = model.predict(self.loaded[i], self.own(i, features)).astype(np.float64)
        if model.negatives < 1:  # the odds were 1 / negatives times too high
            line = line * model.negatives / (line * model.negatives + 1 - line)
        if not np.isfinite(line).all():
            raise InputError(
                f"models[{i}]: some predictions are not finite. Check its settings, and the features' scale."
            )
        return _adjust(line, model.post, f"models[{i}].", features)

    def members(self, features: Features) -> Array:
        """A line of predictions for each model."""
        return np.array([self.member(i, features) if len(features) else [] for i in range(len(self.fitted))])

    def finish(self, blended: Array, features: Features) -> Array:
        return _adjust(blended, self.config.post, "", features)


def _adjust(predictions: Array, steps: Steps, owner: str, features: Features) -> Array:
    for i, step in enumerate(steps):
        predictions = step.apply(predictions, features.take(generators=[f"{owner}post[{i}]"]).dense)
    return predictions


def _stopping(history: History, rows: Array) -> Array:
    config, in_file_order = history.config, np.sort(rows)
    marked = config.the_validation.stopping(history.log.take(in_file_order), config.the_clock, config.seed)
    return marked[np.searchsorted(in_file_order, rows)]
