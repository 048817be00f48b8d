"""A config's models taken together: choosing their rows, fitting them, and predicting with them."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.base.errors import InputError
from playhead.base.work import Stopwatch
from playhead.features.table import Features
from playhead.history.rounds import count_rounds
from playhead.models import Examples
from playhead.models.post import Steps
from playhead.pipelines.config import Config
from playhead.pipelines.history import History


def training_rows(history: History) -> list[Array]:
    """For each model, which rows of the history it trains on: the labelled, matching rows in its window."""
    config, log, clock = history.config, history.log, history.config.the_clock
    matching = clock.matching(log)
    usable, chosen = matching & ~np.isnan(log.target), []
    if any(model.window for model in config.models):
        rounds = count_rounds(log.users.codes, clock.position(log), matching)
    for i, model in enumerate(config.models):
        rows = usable & (rounds >= model.window[0]) & (rounds <= model.window[1]) if model.window else usable
        if not rows.any() and model.window and usable.any():
            raise InputError(f"models[{i}].window: no row falls in it. No user has over {rounds.max()} rounds to train on.")
        if not rows.any():
            raise InputError("validation: it leaves no labelled row to train on. Hold out less, say {kind: random}.")
        if log.is_classification and not np.ptp(log.target[rows]):
            raise InputError(f"models[{i}]: its {rows.sum()} training rows have one class only. Give it more rows.")
        chosen.append(rows)
    return chosen


@dataclass(frozen=True)
class Ensemble:
    config: Config
    fitted: list[Arrays]

    @classmethod
    def fit(
        cls, history: History, features: Features, rows: Array, chosen: list[Array], stage: Stopwatch,
        validated: "Ensemble | None" = None,
    ) -> "Ensemble":  # fmt: skip
        """`features` start with those of the history's `rows`, among which are each model's `chosen` rows."""
        config, log, fitted = history.config, history.log, []
        for i, (model, name) in enumerate(zip(config.models, config.model_names, strict=True)):
            with stage(f"{'refitting' if validated else 'fitting'} {name}"):
                own = rows_where(chosen[i][rows])
                examples = Examples(
                    features.take(own, config.generators(model)),
                    log.target[rows[own]],
                    log.is_classification,
                    config.seed + i,
                    partial(_stopping, history, rows[own]),
                    validated.fitted[i] if validated else None,
                )
                try:
                    fitted.append(model.fit(examples))
                except InputError as error:
                    raise InputError(f"models[{i}]{' ' if str(error).startswith('has ') else '.'}{error}") from None
        return cls(config, fitted)

    def members(self, features: Features) -> Array:
        """A line of predictions for each model."""
        lines = np.empty((len(self.fitted), len(features)))
        for i, (model, fitted) in enumerate(zip(self.config.models, self.fitted, strict=True) if len(features) else ()):
            raw = model.predict(fitted, features.take(generators=self.config.generators(model)))
            lines[i] = _adjust(raw.astype(np.float64), model.post, f"models[{i}].", features)
            if not np.isfinite(lines[i]).all():
                raise InputError(f"models[{i}]: some predictions are not finite. Check its settings, and the features' scale.")
        return lines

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
