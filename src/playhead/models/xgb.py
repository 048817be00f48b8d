"""XGBoost as a booster."""

import itertools
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from playhead.base.arrays import Array, Arrays
from playhead.base.errors import InputError, nearest
from playhead.base.settings import as_list
from playhead.base.work import threads
from playhead.features.table import Features
from playhead.models.boosters import (
    STOPPING_ROUNDS,
    TREES,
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

ALIASES = {
    "learning_rate": "eta", "reg_lambda": "lambda", "reg_alpha": "alpha", "min_split_loss": "gamma",
    "random_state": "seed", "n_jobs": "nthread", "early_stopping_rounds": STOPPING_ROUNDS,
    "n_estimators": TREES, "num_boost_round": TREES, "num_round": TREES, "num_trees": TREES,
}  # fmt: skip
OTHER_OBJECTIVES = "(rank|multi|survival):.*|binary:(logitraw|hinge)"
HIGHER_IS_BETTER = r"(auc|aucpr|map|ndcg|pre|ams)(@.*|-)?"
KEEPS_ZEROS = "playhead_keeps_zeros"
"""Marks a booster whose sparse rows told 0 from a blank. Those of run format 1 did not."""


@MODELS.register
class XGBoost(Booster):
    """XGBoost."""

    kind: str = "xgboost"

    def defaults(self, examples: Examples, rows: int) -> dict[str, Any]:
        objective = "binary:logistic" if examples.is_classification else "reg:squarederror"
        common = {
            "objective": objective,
            "seed": examples.seed,
            "nthread": threads_for(examples.features),
        }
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
        return ALIASES.get(name, name)

    def rescales_earlier_trees(self) -> bool:
        return self.params.get("booster") == "dart" or bool(
            self.params.get("rate_drop") or self.params.get("one_drop")
        )

    def checked(self, params: dict[str, Any], examples: Examples) -> dict[str, Any]:
        if (
            params["objective"] == "reg:linear"
        ):  # XGBoost takes this older name, but cannot cut such a model's trees
            params["objective"] = "reg:squarederror"
        require_suitable(params["objective"], examples, "binary:.*", OTHER_OBJECTIVES)
        if len(as_list(params.get("quantile_alpha"))) > 1:
            raise InputError(
                "params.quantile_alpha: a model gives one value for each row. Name one quantile."
            )
        if "monotone_constraints" in params:
            signs = monotone_constraints(params["monotone_constraints"], examples.features)
            params["monotone_constraints"] = f"({','.join(map(str, signs))})"
        if isinstance(groups := params.get("interaction_constraints"), list | tuple):
            params["interaction_constraints"] = str(
                places_of("interaction_constraints", groups, examples.features)
            )
        params.pop(
            "verbosity", None
        )  # it would silence the check for misspelt names, here and in the whole process
        return params

    @staticmethod
    def is_binned(params: dict[str, Any]) -> bool:
        return (
            params.get("tree_method", "hist") in ("hist", "auto")
            and params.get("booster") != "gblinear"
        )

    @staticmethod
    def loss(metric: str, value: float) -> float:
        return -value if re.fullmatch(HIGHER_IS_BETTER, metric.removeprefix("eval-")) else value

    @staticmethod
    def saved(booster: Any, trees: int) -> bytes:
        kept = booster if '"gblinear"' in booster.save_config() else booster[:trees]
        kept.set_attr(**{KEEPS_ZEROS: "1"})
        return bytes(kept.save_raw("ubj"))

    @staticmethod
    @contextmanager
    def own_errors() -> Iterator[None]:
        xgboost = imported("xgboost")
        try:
            yield
        except (xgboost.core.XGBoostError, TypeError) as error:
            raise InputError(
                "params: " + re.sub(r"^\[[\d:]+] \S+: ", "", str(error).splitlines()[0])
            ) from None

    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Growth:
        xgboost = imported("xgboost")
        with self.own_errors():
            if self.is_binned(params):
                data = xgboost.QuantileDMatrix(
                    *train[:2],
                    weight=train[2],
                    max_bin=params["max_bin"],
                    nthread=params["nthread"],
                )
            else:
                data = xgboost.DMatrix(*train[:2], weight=train[2], nthread=params["nthread"])
            aside = xgboost.DMatrix(*watched[:2], weight=watched[2], nthread=params["nthread"])
            booster = _configured(params, [data, aside])
            for tree in itertools.count():
                booster.update(data, tree)
                metric, _, value = booster.eval(aside).rpartition("\t")[2].rpartition(":")
                yield (
                    self.loss(metric, float(value)) if metric else np.nan,
                    partial(self.saved, booster),
                )

    def load(self, fitted: Arrays) -> Any:
        xgboost = imported("xgboost")
        with xgboost.config_context(nthread=threads()):
            return xgboost.Booster({"nthread": threads()}, model_file=bytearray(fitted["model"]))

    def predict(self, loaded: Any, features: Features, **options: bool) -> Array:
        if getattr(loaded, "threads", None) != threads():
            loaded.set_param("nthread", threads())
            loaded.threads = threads()
        matrix = features.matrix(keep_zeros=loaded.attr(KEEPS_ZEROS) is not None)
        return loaded.predict(imported("xgboost").DMatrix(matrix, nthread=threads()), **options)

    def contributions(self, loaded: Any, features: Features) -> Array:
        return self.predict(loaded, features, pred_contribs=True)

    def gains(self, loaded: Any) -> Array:
        gains = (
            loaded.get_score(importance_type="total_gain")
            if "gblinear" not in loaded.save_config()
            else {}
        )
        return np.array([gains.get(f"f{i}", 0.0) for i in range(loaded.num_features())])


def _configured(params: dict[str, Any], matrices: list[Any]) -> Any:
    """A booster that has taken every parameter as it was meant. XGBoost itself would only warn."""
    xgboost = imported("xgboost")
    with (
        warnings.catch_warnings(record=True, action="always") as said,
        xgboost.config_context(verbosity=1),
    ):
        booster = xgboost.Booster(params | {"validate_parameters": True}, matrices)
        device = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    for warning in said:
        if unused := re.search(r'Parameters: \{ "(.+?)"', str(warning.message)):
            known = {*xgboost.XGBModel().get_params(), *params} - {unused[1]}
            raise InputError(
                f"params.{unused[1]}: XGBoost has no use for it. {nearest(unused[1], sorted(known))}"
            )
    if device == "cpu" and params.get("device", "cpu") != "cpu":
        cause = (
            "finds no GPU" if xgboost.build_info()["USE_CUDA"] else "was built without GPU support"
        )
        raise InputError(
            f"params.device: this XGBoost {cause}, and would train on the CPU. Mend that, or remove it."
        )
    return booster
