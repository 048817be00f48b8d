"""LightGBM as a booster."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, override

import numpy as np
from threadpoolctl import threadpool_limits

from playhead.base.arrays import Array, Arrays
from playhead.base.errors import InputError, nearest
from playhead.base.settings import as_list
from playhead.base.work import threads
from playhead.features.table import Features
from playhead.models.booster_params import (
    feature_numbers,
    monotone_constraints,
    require_suitable_objective,
)
from playhead.models.boosters import Booster, Iteration, Rows, imported, threads_for
from playhead.models.model import MODELS, Examples
from playhead.validation.metrics import TWEEDIE_POWER

UNSUPPORTED_OBJECTIVES = (
    "lambdarank|.*xe_?ndcg.*|multi.*|softmax|ova|ovr|cross_entropy_lambda|xentlambda|custom|[Nn]one"
)
UNREAD_PARAMS = {
    "config",
    "task",
    "data",
    "valid",
    "input_model",
    "output_model",
    "header",
    "label_column",
    "weight_column",
    "group_column",
    "ignore_column",
    "early_stopping_min_delta",
    "predict_raw_score",
    "num_iteration_predict",
}
"""Parameters that only LightGBM's command line, or its own training loop, reads."""
NO_METRIC = ("None", "na", "null", "custom")
"""The values of `metric` that switch evaluation off."""
METRICS_HINT = "It has binary_logloss, auc, average_precision, rmse, l1, mape and others."


@MODELS.register
class LightGBM(Booster):
    """LightGBM."""

    kind: str = "lightgbm"

    @override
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
            # A leaf's mean of skewed amounts is very noisy.
            defaults["min_data_in_leaf"] = min(300, rows // 30 + 1)
        if self.rescales_earlier_trees():
            # DART slows learning enough. With our penalty too, it would never regain the mean.
            defaults |= {"learning_rate": 0.1, "lambda_l2": 0}
        uses_goss = "goss" in (given.get("boosting"), given.get("data_sample_strategy"))
        if not uses_goss:  # GOSS samples rows in its own way
            defaults |= {"bagging_fraction": 0.8 if rows > 100 else 1.0, "bagging_freq": 1}
        return defaults

    @override
    def main_name(self, name: str) -> str:
        # With its log silenced, LightGBM would pass over a misspelt name, and would prefer our
        # default to a user's alias.
        main_names = _main_names()
        if name not in main_names:
            raise InputError(
                f"params.{name}: LightGBM has no such parameter. {nearest(name, main_names)}"
            )
        return main_names[name]

    @override
    def rescales_earlier_trees(self) -> bool:
        return self.given.get("boosting") == "dart"

    @override
    def checked(self, params: dict[str, Any], examples: Examples) -> dict[str, Any]:
        features = examples.features
        require_suitable_objective(
            params["objective"], examples, binary="binary", unsupported=UNSUPPORTED_OBJECTIVES
        )
        for name in params.keys() & UNREAD_PARAMS:
            raise InputError(
                f"params.{name}: has no meaning when Playhead gives LightGBM its rows. Remove it."
            )
        if "metric" in params:
            params["metric"] = _one_metric(params)
        if "monotone_constraints" in params:
            params["monotone_constraints"] = monotone_constraints(
                params["monotone_constraints"], features
            )
        categorical = params.get("categorical_feature")
        if isinstance(categorical, str) and categorical != "auto":
            params["categorical_feature"] = _listed_features(categorical)
        for name in ("interaction_constraints", "categorical_feature"):
            if isinstance(params.get(name), list | tuple):
                params[name] = feature_numbers(name, params[name], features)
        return params

    @staticmethod
    def loss(booster: Any) -> float:
        """Return the first metric on the watched rows, as a loss, or NaN if there is no metric."""
        evaluations = booster.eval_valid()
        if not evaluations:
            return np.nan
        _dataset, _metric, value, is_higher_better, *_ = evaluations[0]
        return -value if is_higher_better else value

    @staticmethod
    @contextmanager
    def own_errors() -> Iterator[None]:
        """Report LightGBM's errors as faults of `params`."""
        lightgbm = imported("lightgbm")
        try:
            yield
        except lightgbm.basic.LightGBMError as error:
            raise InputError(f"params: {str(error).splitlines()[0]}") from None

    @override
    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Iterator[Iteration]:
        with self.own_errors():
            booster = _new_booster(params, train, watched)

            def save(trees: int) -> bytes:
                return booster.model_to_string(trees).encode()

            while True:
                booster.update()
                yield Iteration(self.loss(booster), save)

    @override
    def load(self, fitted: Arrays) -> Any:
        lightgbm = imported("lightgbm")
        # It would parse the model on every core, whatever `num_threads` says.
        with threadpool_limits(threads(), "openmp"):
            return lightgbm.Booster(model_str=fitted["model"].tobytes().decode())

    @override
    def predict(self, loaded: Any, features: Features) -> Array:
        return loaded.predict(features.matrix(), num_threads=threads())

    @override
    def contributions(self, loaded: Any, features: Features) -> Array:
        values = loaded.predict(features.matrix(), pred_contrib=True, num_threads=threads())
        return values if isinstance(values, np.ndarray) else values.toarray()

    @override
    def gains(self, loaded: Any) -> Array:
        return loaded.feature_importance("gain")


def _new_booster(params: dict[str, Any], train: Rows, watched: Rows) -> Any:
    """Return a booster without trees, which learns from `train` and is evaluated on `watched`."""
    import lightgbm

    params = dict(params)
    categorical = params.pop("categorical_feature", "auto")
    data = lightgbm.Dataset(
        train.matrix,
        train.labels,
        weight=train.weights,
        params=params,
        categorical_feature=categorical,
    )
    booster = lightgbm.Booster(params, data)
    watched_data = data.create_valid(watched.matrix, watched.labels, watched.weights, params=params)
    booster.add_valid(watched_data, "watched")
    names_a_metric = "metric" in params and params["metric"] not in NO_METRIC
    if names_a_metric and not booster.eval_valid():
        raise InputError(
            f"params.metric: LightGBM has no metric {params['metric']!r}. {METRICS_HINT}"
        )
    return booster


def _listed_features(text: str) -> list[int | str]:
    """Read LightGBM's text for a list of features: "0,2" or "name:age,city"."""
    names = text.removeprefix("name:").split(",")
    return [int(name) if name.isdecimal() else name for name in names]


def _one_metric(params: dict[str, Any]) -> str:
    """Return the metric to stop on, however `params` writes it."""
    given = params["metric"]
    if isinstance(given, str):
        names = given.split(",")
    elif isinstance(given, set):
        names = sorted(given)
    else:
        names = as_list(given)
    if not names or (len(names) > 1 and not params.get("first_metric_only")):
        raise InputError(
            "params.metric: trees stop on one metric. Name one, or set first_metric_only."
        )
    return str(names[0]).strip()


@cache
def _main_names() -> dict[str, str]:
    """Return the main name for every name and alias of LightGBM's parameters."""
    aliases = imported("lightgbm").basic._ConfigAliases._get_all_param_aliases()
    return {alias: name for name, others in aliases.items() for alias in (name, *others)}
