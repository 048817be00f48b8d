"""XGBoost as a booster."""

import itertools
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

import numpy as np

from playhead.base.arrays import Array, Arrays
from playhead.base.errors import InputError, nearest
from playhead.base.work import threads
from playhead.features.table import Features
from playhead.models.boosters import Booster, Growth, Rows, threads_for
from playhead.models.model import MODELS, Examples
from playhead.validation.metrics import TWEEDIE_POWER


@MODELS.register
class XGBoost(Booster):
    """XGBoost."""

    kind: str = "xgboost"

    ALIASES: ClassVar[dict[str, str]] = {
        "learning_rate": "eta", "reg_lambda": "lambda", "random_state": "seed", "n_jobs": "nthread"
    }  # fmt: skip

    def defaults(self, examples: Examples, rows: int) -> dict[str, Any]:
        objective = "binary:logistic" if examples.is_classification else "reg:squarederror"
        common = {"objective": objective, "seed": examples.seed, "nthread": threads_for(examples.features)}
        if self.uses_tweedie(examples):
            common |= {"objective": "reg:tweedie", "tweedie_variance_power": TWEEDIE_POWER}
        if self.params.get("booster") == "gblinear":
            return common
        fewest_rows = min(5 if examples.is_classification else 20, rows / 400)
        if self.uses_tweedie(examples):  # a leaf's mean of skewed amounts is very noisy
            fewest_rows = min(200, rows / 50)
        return common | {
            "eta": 0.06 if rows < 500_000 else 0.12,
            "max_depth": 6,
            "min_child_weight": fewest_rows * self.curvature(examples),
            "lambda": min(20, rows / 100) * self.curvature(examples),
            "subsample": 0.8,
            "colsample_bytree": 0.6 if len(examples.features.columns) > 10 else 1.0,
            "max_bin": 64,
        }

    def main_name(self, name: str) -> str:
        return self.ALIASES.get(name, name)

    @staticmethod
    def is_binned(params: dict[str, Any]) -> bool:
        return params.get("tree_method", "hist") in ("hist", "auto") and params.get("booster") != "gblinear"

    @staticmethod
    def loss(metric: str, value: float) -> float:
        return -value if re.search("(^|-)(auc|map|ndcg|pre)", metric) else value

    @staticmethod
    def saved(booster: Any, trees: int) -> bytes:
        return bytes((booster if '"gblinear"' in booster.save_config() else booster[:trees]).save_raw("ubj"))

    @staticmethod
    @contextmanager
    def own_errors() -> Iterator[None]:
        import xgboost

        try:
            yield
        except (xgboost.core.XGBoostError, TypeError) as error:
            raise InputError("params: " + re.sub(r"^\[[\d:]+] \S+: ", "", str(error).splitlines()[0])) from None

    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Growth:
        import xgboost

        data: xgboost.DMatrix
        with self.own_errors():
            if self.is_binned(params):
                data = xgboost.QuantileDMatrix(
                    *train[:2], weight=train[2], max_bin=params["max_bin"], nthread=params["nthread"]
                )
            else:
                data = xgboost.DMatrix(*train[:2], weight=train[2], nthread=params["nthread"])
            aside = xgboost.DMatrix(*watched[:2], weight=watched[2], nthread=params["nthread"])
            with warnings.catch_warnings(record=True, action="always") as said:
                booster = xgboost.Booster(params | {"validate_parameters": True}, [data, aside])
                booster.save_config()
            for warning in said:
                if unused := re.search(r'Parameters: \{ "(.+?)"', str(warning.message)):
                    known = [*xgboost.XGBModel().get_params(), *params.keys() - {unused[1]}]
                    raise InputError(f"params.{unused[1]}: XGBoost has no use for it. {nearest(unused[1], known)}")
            for tree in itertools.count():
                booster.update(data, tree)
                metric, value = booster.eval(aside).rpartition("\t")[2].split(":")
                yield self.loss(metric, float(value)), partial(self.saved, booster)

    def load(self, fitted: Arrays) -> Any:
        import xgboost

        return xgboost.Booster({"nthread": threads()}, model_file=bytearray(fitted["model"]))

    def predict(self, loaded: Any, features: Features, **options: bool) -> Array:
        import xgboost

        return loaded.predict(xgboost.DMatrix(features.matrix(), nthread=threads()), **options)

    def contributions(self, loaded: Any, features: Features) -> Array:
        return self.predict(loaded, features, pred_contribs=True)

    def gains(self, loaded: Any) -> Array:
        gains = loaded.get_score(importance_type="total_gain") if "gblinear" not in loaded.save_config() else {}
        return np.array([gains.get(f"f{i}", 0.0) for i in range(loaded.num_features())])
