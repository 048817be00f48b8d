"""Gradient-boosted trees: XGBoost and LightGBM."""

import itertools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.base.errors import InputError, nearest
from playhead.base.work import progress, threads
from playhead.features.table import Features
from playhead.models.model import MODELS, Examples, Model

MOST_TREES, UNSTOPPED_TREES, PATIENCE, FEWEST_STOPPING_ROWS = 3000, 100, 40, 100
TREE_COUNTS = ("n_estimators", "num_boost_round", "num_iterations", "num_trees", "num_round")

Rows = tuple[Any, Array]
Growth = Iterator[tuple[float, Callable[[int], bytes]]]


class Booster(Model):
    trees: int | None = Field(None, ge=1)
    """By default, trees are added until they stop helping on a part of the training rows."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The library's own parameters."""

    def grow(self, params: dict[str, Any], train: Rows, stop: Rows | None) -> Growth:
        """Add a tree at a time. Yield the loss on `stop`, and a way to save the first so many trees."""
        raise NotImplementedError

    def defaults(self, examples: Examples) -> dict[str, Any]:
        raise NotImplementedError

    def fit(self, examples: Examples) -> Arrays:
        features, labels = examples.features, examples.labels
        if not features.all:
            raise InputError("has no features. Declare some, or widen `use`.")
        trees = self.trees or next((self.params[name] for name in TREE_COUNTS if name in self.params), None)
        stop = None
        if not trees and examples.validated:
            trees = round(int(examples.validated["trees"]) * (len(labels) / int(examples.validated["rows"])) ** 0.5)
        elif not trees:
            marked = examples.stopping()
            if FEWEST_STOPPING_ROWS <= marked.sum() < len(labels) / 2 and np.ptp(labels[marked]) and np.ptp(labels[~marked]):
                stop = features.take(rows_where(marked)).matrix(), labels[marked]
                features, labels = features.take(rows_where(~marked)), labels[~marked]
            trees = MOST_TREES if stop else UNSTOPPED_TREES
        params = self.defaults(examples) | {k: v for k, v in self.params.items() if k not in TREE_COUNTS}
        losses: list[float] = []
        with progress(self.name or self.kind, None if stop else trees) as bar:
            for loss, save in self.grow(params, (features.matrix(), labels), stop):  # noqa: B007
                losses.append(loss)
                bar.update()
                best = int(np.argmin(losses)) + 1 if stop else len(losses)
                if len(losses) in (trees, best + PATIENCE):
                    break
            model = np.frombuffer(save(best), np.uint8)
        return {"model": model, "trees": np.array(best), "rows": np.array(len(labels)), "curve": np.array(losses if stop else [])}


@MODELS.register
class XGBoost(Booster):
    """XGBoost."""

    kind: str = "xgboost"

    ALIASES: ClassVar[dict[str, str]] = {
        "learning_rate": "eta", "reg_lambda": "lambda", "random_state": "seed", "n_jobs": "nthread"
    }  # fmt: skip

    def defaults(self, examples: Examples) -> dict[str, Any]:
        rows = len(examples.labels)
        return {
            "objective": "binary:logistic" if examples.is_classification else "reg:squarederror",
            "eta": 0.06 if rows < 500_000 else 0.12,
            "max_depth": 6,
            "min_child_weight": min(5 if examples.is_classification else 20, rows / 400),
            "lambda": min(20, rows / 100),
            "subsample": 0.8,
            "colsample_bytree": 0.6 if len(examples.features.columns) > 10 else 1.0,
            "max_bin": 64,
            "seed": examples.seed,
            "nthread": threads(),
        }

    def grow(self, params: dict[str, Any], train: Rows, stop: Rows | None) -> Growth:
        import xgboost

        params = {self.ALIASES.get(name, name): value for name, value in params.items()}
        binned = params.get("tree_method", "hist") in ("hist", "auto") and params.get("booster") != "gblinear"
        try:
            if binned:
                data = xgboost.QuantileDMatrix(*train, max_bin=params["max_bin"], nthread=params["nthread"])
            else:
                data = xgboost.DMatrix(*train, nthread=params["nthread"])
            aside = [xgboost.DMatrix(*stop, nthread=params["nthread"])] if stop else []
            with warnings.catch_warnings(record=True, action="always") as said:
                booster = xgboost.Booster(params | {"validate_parameters": True}, [data, *aside])
                booster.save_config()
            for warning in said:
                if unused := re.search(r'Parameters: \{ "(.+?)"', str(warning.message)):
                    known = [*xgboost.XGBModel().get_params(), *params.keys() - {unused[1]}]
                    raise InputError(f"params.{unused[1]}: XGBoost has no use for it. {nearest(unused[1], known)}")

            def save(trees: int) -> bytes:
                return bytes((booster if params.get("booster") == "gblinear" else booster[:trees]).save_raw("ubj"))

            for tree in itertools.count():
                booster.update(data, tree)
                loss = 0.0
                if aside:
                    metric, value = booster.eval(aside[0]).rpartition("\t")[2].split(":")
                    loss = float(value) * (-1 if re.search("-(auc|map|ndcg|pre)", metric) else 1)
                yield loss, save
        except (xgboost.core.XGBoostError, TypeError) as error:
            raise InputError("params: " + re.sub(r"^\[[\d:]+] \S+: ", "", str(error).splitlines()[0])) from None

    def predict(self, fitted: Arrays, features: Features) -> Array:
        import xgboost

        booster = xgboost.Booster({"nthread": threads()}, model_file=bytearray(fitted["model"]))
        return booster.predict(xgboost.DMatrix(features.matrix(), nthread=threads()))


@MODELS.register
class LightGBM(Booster):
    """LightGBM."""

    kind: str = "lightgbm"

    def defaults(self, examples: Examples) -> dict[str, Any]:
        rows = len(examples.labels)
        return {
            "objective": "binary" if examples.is_classification else "regression",
            "learning_rate": 0.05 if rows < 500_000 else 0.1,
            "num_leaves": 31,
            "min_data_in_leaf": min(100, rows // 50 + 1),
            "lambda_l2": min(20, rows / 100),
            "bagging_fraction": 0.8 if rows > 100 else 1.0,
            "bagging_freq": 1,
            "feature_fraction": 0.5 if len(examples.features.columns) > 10 else 1.0,
            "max_bin": 63,
            "deterministic": True,
            "force_col_wise": True,
            "seed": examples.seed,
            "num_threads": threads(),
            "verbosity": -1,
        }

    def grow(self, params: dict[str, Any], train: Rows, stop: Rows | None) -> Growth:
        import lightgbm

        # With its log silenced, LightGBM passes over a misspelt name, and prefers our default to a user's alias.
        aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
        names = {alias: name for name, others in aliases.items() for alias in (name, *others)}
        for name in params.keys() - names.keys():
            raise InputError(f"params.{name}: LightGBM has no such parameter. {nearest(name, names)}")
        params = {names[name]: value for name, value in params.items()}
        try:
            data = lightgbm.Dataset(*train, params=params)
            booster = lightgbm.Booster(params, data)
            if stop:
                booster.add_valid(data.create_valid(*stop, params=params), "stop")
            while True:
                booster.update()
                _, _, value, is_gain = booster.eval_valid()[-1][:4] if stop else (0, 0, 0.0, False)
                yield -value if is_gain else value, lambda trees: booster.model_to_string(trees).encode()
        except lightgbm.basic.LightGBMError as error:
            raise InputError(f"params: {str(error).splitlines()[0]}") from None

    def predict(self, fitted: Arrays, features: Features) -> Array:
        import lightgbm

        booster = lightgbm.Booster(model_str=fitted["model"].tobytes().decode())
        return np.asarray(booster.predict(features.matrix(), num_threads=threads()))
