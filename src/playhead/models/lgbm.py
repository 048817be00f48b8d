"""LightGBM as a booster."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from playhead.base.arrays import Array, Arrays
from playhead.base.errors import InputError, nearest
from playhead.base.settings import as_list
from playhead.base.work import threads
from playhead.features.table import Features
from playhead.models.boosters import (
    Booster,
    Growth,
    Rows,
    imported,
    monotone_constraints,
    places_of,
    require_suitable,
    threads_for,
)
from playhead.models.model import MODELS, Examples
from playhead.validation.metrics import TWEEDIE_POWER

OTHER_OBJECTIVES = (
    "lambdarank|.*xe_?ndcg.*|multi.*|softmax|ova|ovr|cross_entropy_lambda|xentlambda|custom|[Nn]one"
)
OF_OTHER_PROGRAMS = {
    "config", "task", "data", "valid", "input_model", "output_model", "header", "label_column", "weight_column",
    "group_column", "ignore_column", "early_stopping_min_delta", "predict_raw_score", "num_iteration_predict",
}  # fmt: skip
"""Those that only LightGBM's command line, or its own training loop, reads."""
NO_METRIC = ("None", "na", "null", "custom")
METRICS_HINT = "It has binary_logloss, auc, average_precision, rmse, l1, mape and others."


@MODELS.register
class LightGBM(Booster):
    """LightGBM."""

    kind: str = "lightgbm"

    def defaults(self, examples: Examples, rows: int) -> dict[str, Any]:
        given = self.given
        defaults = {
            "objective": "binary" if examples.is_classification else "regression",
            "learning_rate": 0.05 if rows < 500_000 else 0.1,
            "num_leaves": 31,
            "min_data_in_leaf": min(100, rows // 50 + 1),
            "lambda_l2": min(20, rows / 100) * self.curvature(examples),
            "feature_fraction": 0.5 if len(examples.features.columns) > 10 else 1.0,
            "max_bin": 63,
            "bin_construct_sample_cnt": 30_000,
            "deterministic": True,
            "force_col_wise": not given.get("force_row_wise"),
            "seed": examples.seed,
            "num_threads": threads_for(examples.features),
            "verbosity": -1,
        }
        if self.uses_tweedie(examples):
            defaults |= {"objective": "tweedie", "tweedie_variance_power": TWEEDIE_POWER}
            defaults["min_data_in_leaf"] = min(
                300, rows // 30 + 1
            )  # a leaf's mean of skewed amounts is very noisy
        if (
            self.rescales_earlier_trees()
        ):  # which slows it enough: with our penalty it never regains the mean
            defaults |= {"learning_rate": 0.1, "lambda_l2": 0}
        if "goss" not in (
            given.get("boosting"),
            given.get("data_sample_strategy"),
        ):  # which samples in its own way
            defaults |= {"bagging_fraction": 0.8 if rows > 100 else 1.0, "bagging_freq": 1}
        return defaults

    def main_name(self, name: str) -> str:
        """With its log silenced, LightGBM passes over a misspelt name, and prefers our default to a user's alias."""
        if name not in (names := _lightgbm_names()):
            raise InputError(
                f"params.{name}: LightGBM has no such parameter. {nearest(name, names)}"
            )
        return names[name]

    def rescales_earlier_trees(self) -> bool:
        return self.given.get("boosting") == "dart"

    def checked(self, params: dict[str, Any], examples: Examples) -> dict[str, Any]:
        features = examples.features
        require_suitable(params["objective"], examples, "binary", OTHER_OBJECTIVES)
        for name in params.keys() & OF_OTHER_PROGRAMS:
            raise InputError(
                f"params.{name}: has no meaning when Playhead gives LightGBM its rows. Remove it."
            )
        if "metric" in params:
            params["metric"] = _one_metric(params)
        if "monotone_constraints" in params:
            params["monotone_constraints"] = monotone_constraints(
                params["monotone_constraints"], features
            )
        if isinstance(text := params.get("categorical_feature"), str) and text != "auto":
            names = text.removeprefix("name:").split(",")
            params["categorical_feature"] = [
                int(name) if name.isdecimal() else name for name in names
            ]
        for name in ("interaction_constraints", "categorical_feature"):
            if isinstance(params.get(name), list | tuple):
                params[name] = places_of(name, params[name], features)
        return params

    @staticmethod
    def loss(booster: Any) -> float:
        found = booster.eval_valid()
        if not found:
            return np.nan
        _, _, value, is_gain = found[0][:4]
        return -value if is_gain else value

    @staticmethod
    @contextmanager
    def own_errors() -> Iterator[None]:
        lightgbm = imported("lightgbm")
        try:
            yield
        except lightgbm.basic.LightGBMError as error:
            raise InputError(f"params: {str(error).splitlines()[0]}") from None

    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Growth:
        import lightgbm

        with self.own_errors():
            params = dict(params)
            categories = params.pop("categorical_feature", "auto")
            data = lightgbm.Dataset(
                *train[:2], weight=train[2], params=params, categorical_feature=categories
            )
            booster = lightgbm.Booster(params, data)
            booster.add_valid(data.create_valid(*watched, params=params), "watched")
            if params.get("metric", NO_METRIC[0]) not in NO_METRIC and not booster.eval_valid():
                raise InputError(
                    f"params.metric: LightGBM has no metric {params['metric']!r}. {METRICS_HINT}"
                )
            while True:
                booster.update()
                yield self.loss(booster), lambda trees: booster.model_to_string(trees).encode()

    def load(self, fitted: Arrays) -> Any:
        lightgbm = imported("lightgbm")
        with threadpool_limits(
            threads(), "openmp"
        ):  # it parses on every core, whatever `num_threads` says
            return lightgbm.Booster(model_str=fitted["model"].tobytes().decode())

    def predict(self, loaded: Any, features: Features) -> Array:
        return loaded.predict(features.matrix(), num_threads=threads())

    def contributions(self, loaded: Any, features: Features) -> Array:
        parts = loaded.predict(features.matrix(), pred_contrib=True, num_threads=threads())
        return parts if isinstance(parts, np.ndarray) else parts.toarray()

    def gains(self, loaded: Any) -> Array:
        return loaded.feature_importance("gain")


def _one_metric(params: dict[str, Any]) -> str:
    given = params["metric"]
    names = (
        given.split(",")
        if isinstance(given, str)
        else sorted(given)
        if isinstance(given, set)
        else as_list(given)
    )
    if len(names) != 1 and not (names and params.get("first_metric_only")):
        raise InputError(
            "params.metric: trees stop on one metric. Name one, or set first_metric_only."
        )
    return str(names[0]).strip()


@cache
def _lightgbm_names() -> dict[str, str]:
    aliases = imported("lightgbm").basic._ConfigAliases._get_all_param_aliases()
    return {alias: name for name, others in aliases.items() for alias in (name, *others)}
