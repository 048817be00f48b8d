"""Changes to the models' settings, which Optuna proposes. One model changes at a time, so only it trains again."""

import itertools
from typing import Any

from playhead.auto.search.document import label
from playhead.auto.search.proposals import Entry
from playhead.auto.search.selector import Selector

MOST_TUNINGS = 40
_BOOSTING = {"learning_rate": (0.02, 0.15)}
RANGES: dict[str, dict[str, tuple[Any, Any]]] = {
    "xgboost": _BOOSTING
    | {"max_depth": (3, 9), "colsample_bytree": (0.1, 1.0), "min_child_weight": (1, 200)},
    "lightgbm": _BOOSTING
    | {"num_leaves": (7, 127), "feature_fraction": (0.1, 1.0), "min_data_in_leaf": (10, 1000)},
    "net": {"step": (0.0005, 0.005), "l2": (0.005, 1.0), "epochs": (2, 12)},
    "fm": {"factors": (2, 64), "step": (0.001, 0.02), "epochs": (5, 60)},
    "bayesian_fm": {"factors": (4, 24), "sweeps": (30, 120)},
}


def tune_models(selector: Selector) -> None:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    studies = {
        i: optuna.create_study(
            direction="maximize", sampler=optuna.samplers.TPESampler(seed=i, n_startup_trials=4)
        )
        for i, model in enumerate(selector.document.entries("models"))
        if model["kind"] in RANGES
    }
    kept = dict.fromkeys(studies, 0.0)  # a study's values are gains over its model's first settings
    for i, study in itertools.islice(itertools.cycle(studies.items()), MOST_TUNINGS):
        trial = study.ask()
        models = selector.document.entries("models")
        values = {
            name: _suggest(trial, name, *ends) for name, ends in RANGES[models[i]["kind"]].items()
        }
        models[i] = _with(models[i], values)
        change = f"tune {label(models[i])}: {', '.join(f'{name} {value}' for name, value in values.items())}"
        if line := selector.consider(change, selector.document.edited(models=models), MOST_TUNINGS):
            study.tell(trial, kept[i] + line.gain)
            kept[i] += line.gain * line.kept


def _suggest(trial: Any, name: str, low: float, high: float) -> float:
    if isinstance(low, int):
        return trial.suggest_int(name, low, high, log=True)
    return float(f"{trial.suggest_float(name, low, high, log=True):.2g}")


def _with(model: Entry, values: dict[str, float]) -> Entry:
    is_booster = model["kind"] in ("xgboost", "lightgbm")
    return model | ({"params": {**model.get("params", {}), **values}} if is_booster else values)
