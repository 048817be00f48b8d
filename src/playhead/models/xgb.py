"""XGBoost as a booster."""

import itertools
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, override

import numpy as np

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
from playhead.models.boosters import (
    STOPPING_ROUNDS,
    TREES,
    Booster,
    Iteration,
    Rows,
    imported,
    threads_for,
)
from playhead.models.model import MODELS, Examples
from playhead.validation.metrics import TWEEDIE_POWER

ALIASES = {
    "learning_rate": "eta",
    "reg_lambda": "lambda",
    "reg_alpha": "alpha",
    "min_split_loss": "gamma",
    "random_state": "seed",
    "n_jobs": "nthread",
    "early_stopping_rounds": STOPPING_ROUNDS,
    "n_estimators": TREES,
    "num_boost_round": TREES,
    "num_round": TREES,
    "num_trees": TREES,
}
UNSUPPORTED_OBJECTIVES = "(rank|multi|survival):.*|binary:(logitraw|hinge)"
HIGHER_IS_BETTER = r"(auc|aucpr|map|ndcg|pre|ams)(@.*|-)?"
KEEPS_ZEROS = "playhead_keeps_zeros"
"""Marks a booster whose sparse rows told 0 from a blank. Those of run format 1 did not."""


@MODELS.register
class XGBoost(Booster):
    """XGBoost."""

    kind: str = "xgboost"

    @override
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
        if self.uses_tweedie(examples):  # a leaf's mean of skewed amounts is very noisy
            fewest_rows = min(200, rows / 50)
        else:
            fewest_rows = min(5 if examples.is_classification else 20, rows / 400)
        return common | {
            "eta": 0.06 if rows < 500_000 else 0.12,
            "max_depth": 6,
            "min_child_weight": fewest_rows * self.curvature(examples),
            "lambda": min(20, rows / 100) * self.curvature(examples),
            "subsample": 0.8,
            "colsample_bytree": 0.6 if len(examples.features.columns) > 10 else 1.0,
            "max_bin": 64,
        }

    @override
    def main_name(self, name: str) -> str:
        return ALIASES.get(name, name)

    @override
    def rescales_earlier_trees(self) -> bool:
        drops_trees = self.params.get("rate_drop") or self.params.get("one_drop")
        return self.params.get("booster") == "dart" or bool(drops_trees)

    @override
    def checked(self, params: dict[str, Any], examples: Examples) -> dict[str, Any]:
        features = examples.features
        if params["objective"] == "reg:linear":
            # XGBoost takes this older name, but cannot cut such a model's trees.
            params["objective"] = "reg:squarederror"
        require_suitable_objective(
            params["objective"], examples, binary="binary:.*", unsupported=UNSUPPORTED_OBJECTIVES
        )
        if len(as_list(params.get("quantile_alpha"))) > 1:
            raise InputError(
                "params.quantile_alpha: a model gives one value for each row. Name one quantile."
            )
        if "monotone_constraints" in params:
            signs = monotone_constraints(params["monotone_constraints"], features)
            params["monotone_constraints"] = f"({','.join(map(str, signs))})"
        groups = params.get("interaction_constraints")
        if isinstance(groups, list | tuple):
            numbers = feature_numbers("interaction_constraints", groups, features)
            params["interaction_constraints"] = str(numbers)
        # It would silence the check for misspelt names, here and in the whole process.
        params.pop("verbosity", None)
        return params

    @staticmethod
    def is_binned(params: dict[str, Any]) -> bool:
        """Return whether training needs only the features' bins, and not their values."""
        uses_histograms = params.get("tree_method", "hist") in ("hist", "auto")
        return uses_histograms and params.get("booster") != "gblinear"

    @staticmethod
    def loss(metric: str, value: float) -> float:
        """Return a metric's value as a loss, of which less is better."""
        return -value if re.fullmatch(HIGHER_IS_BETTER, metric.removeprefix("eval-")) else value

    @staticmethod
    def saved(booster: Any, trees: int) -> bytes:
        """Serialise a booster's first `trees`, or the whole of a linear one."""
        kept = booster if _is_linear(booster) else booster[:trees]
        kept.set_attr(**{KEEPS_ZEROS: "1"})
        return bytes(kept.save_raw("ubj"))

    @staticmethod
    @contextmanager
    def own_errors() -> Iterator[None]:
        """Report XGBoost's errors as faults of `params`."""
        xgboost = imported("xgboost")
        try:
            yield
        except (xgboost.core.XGBoostError, TypeError) as error:
            # A message begins with a time and a place in XGBoost's source: "[12:00:00] a.cc:1: ".
            message = re.sub(r"^\[[\d:]+] \S+: ", "", str(error).splitlines()[0])
            raise InputError(f"params: {message}") from None

    @override
    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Iterator[Iteration]:
        with self.own_errors():
            train_data = _dmatrix(train, params, is_binned=self.is_binned(params))
            watched_data = _dmatrix(watched, params, is_binned=False)
            booster = _new_booster(params, [train_data, watched_data])
            for tree in itertools.count():
                booster.update(train_data, tree)
                yield Iteration(self._loss_on(booster, watched_data), partial(self.saved, booster))

    def _loss_on(self, booster: Any, data: Any) -> float:
        """Return the last metric on `data`, as a loss, or NaN if there is no metric."""
        # XGBoost reports "[0]", then a field such as "eval-auc:0.71" for each metric.
        last_field = booster.eval(data).split("\t")[-1]
        metric, _, value = last_field.rpartition(":")
        return self.loss(metric, float(value)) if metric else np.nan

    @override
    def load(self, fitted: Arrays) -> Any:
        xgboost = imported("xgboost")
        with xgboost.config_context(nthread=threads()):
            return xgboost.Booster({"nthread": threads()}, model_file=bytearray(fitted["model"]))

    @override
    def predict(self, loaded: Any, features: Features, **options: bool) -> Array:
        # Setting a parameter makes XGBoost configure itself again, so do it only for a change.
        if getattr(loaded, "threads", None) != threads():
            loaded.set_param("nthread", threads())
            loaded.threads = threads()
        matrix = features.matrix(keep_zeros=loaded.attr(KEEPS_ZEROS) is not None)
        return loaded.predict(imported("xgboost").DMatrix(matrix, nthread=threads()), **options)

    @override
    def contributions(self, loaded: Any, features: Features) -> Array:
        return self.predict(loaded, features, pred_contribs=True)

    @override
    def gains(self, loaded: Any) -> Array:
        if _is_linear(loaded):
            return np.zeros(loaded.num_features())
        gains = loaded.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{i}", 0.0) for i in range(loaded.num_features())])


def _is_linear(booster: Any) -> bool:
    return '"gblinear"' in booster.save_config()


def _dmatrix(rows: Rows, params: dict[str, Any], is_binned: bool) -> Any:
    xgboost = imported("xgboost")
    options = {"label": rows.labels, "weight": rows.weights, "nthread": params["nthread"]}
    if is_binned:
        return xgboost.QuantileDMatrix(rows.matrix, max_bin=params["max_bin"], **options)
    return xgboost.DMatrix(rows.matrix, **options)


def _new_booster(params: dict[str, Any], matrices: list[Any]) -> Any:
    """Return a booster that has taken every parameter as it was meant.

    XGBoost itself would only warn of a misspelt name or a missing GPU.
    """
    xgboost = imported("xgboost")
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        xgboost.config_context(verbosity=1),
    ):
        booster = xgboost.Booster(params | {"validate_parameters": True}, matrices)
        device = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    for warning in caught:
        unused = re.search(r'Parameters: \{ "(?P<name>.+?)"', str(warning.message))
        if unused:
            name = unused["name"]
            known = {*xgboost.XGBModel().get_params(), *params} - {name}
            raise InputError(
                f"params.{name}: XGBoost has no use for it. {nearest(name, sorted(known))}"
            )
    if device == "cpu" and params.get("device", "cpu") != "cpu":
        has_cuda = xgboost.build_info()["USE_CUDA"]
        cause = "finds no GPU" if has_cuda else "was built without GPU support"
        raise InputError(
            f"params.device: this XGBoost {cause}, and would train on the CPU. "
            "Mend that, or remove it."
        )
    return booster
