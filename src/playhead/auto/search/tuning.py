"""The stage that tunes the models' settings, which Optuna proposes.

One model changes at a time, so only that one is trained again.
"""

import itertools
from typing import Any

from playhead.auto.document import Entry, label
from playhead.auto.search.edits import with_models
from playhead.auto.search.selector import Selector

MOST_TUNINGS = 40
RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "xgboost": {
        "learning_rate": (0.02, 0.15),
        "max_depth": (3, 9),
        "colsample_bytree": (0.1, 1.0),
        "min_child_weight": (1, 200),
    },
    "lightgbm": {
        "learning_rate": (0.02, 0.15),
        "num_leaves": (7, 127),
        "feature_fraction": (0.1, 1.0),
        "min_data_in_leaf": (10, 1000),
    },
    "net": {"step": (0.0005, 0.005), "l2": (0.005, 1.0), "epochs": (2, 12)},
    "fm": {"factors": (2, 64), "step": (0.001, 0.02), "epochs": (5, 60)},
    "bayesian_fm": {"factors": (4, 24), "sweeps": (30, 120)},
}
"""For each kind of model, each setting's lowest and highest value. Integer ends give integers."""


def tune_models(selector: Selector) -> None:
    """Try other settings for each model in turn."""
    studies = _create_studies(selector.document.entries("models"))
    # A try's gain is over the best config so far, but a study needs values on one scale. So it is
    # told the gain over its model's first settings.
    gain_so_far = dict.fromkeys(studies, 0.0)
    for index in itertools.islice(itertools.cycle(studies), MOST_TUNINGS):
        study = studies[index]
        trial = study.ask()
        models = selector.document.entries("models")
        model = models[index]
        settings = {
            name: _suggest(trial, name, low, high)
            for name, (low, high) in RANGES[model["kind"]].items()
        }
        models[index] = _with_settings(model, settings)
        in_words = ", ".join(f"{name} {value}" for name, value in settings.items())
        document = with_models(selector.document, models)
        attempt = selector.consider(f"tune {label(model)}: {in_words}", document, MOST_TUNINGS)
        if attempt is None:
            continue
        study.tell(trial, gain_so_far[index] + attempt.gain)
        if attempt.kept:
            gain_so_far[index] += attempt.gain


def _create_studies(models: list[Entry]) -> dict[int, Any]:
    """Return an Optuna study for each model that can be tuned, by the model's index."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    studies = {}
    for index, model in enumerate(models):
        if model["kind"] in RANGES:
            sampler = optuna.samplers.TPESampler(seed=index, n_startup_trials=4)
            studies[index] = optuna.create_study(direction="maximize", sampler=sampler)
    return studies


def _suggest(trial: Any, name: str, low: float, high: float) -> float:
    if isinstance(low, int):
        return trial.suggest_int(name, low, high, log=True)
    value = trial.suggest_float(name, low, high, log=True)
    return float(f"{value:.2g}")  # Two digits keep the config readable.


def _with_settings(model: Entry, settings: dict[str, float]) -> Entry:
    if model["kind"] in ("xgboost", "lightgbm"):
        return model | {"params": model.get("params", {}) | settings}
    return model | settings
