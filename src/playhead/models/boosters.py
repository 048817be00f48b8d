"""Gradient-boosted trees: XGBoost and LightGBM."""

import itertools
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.base.errors import InputError, nearest
from playhead.base.work import progress, threads
from playhead.features.table import Features
from playhead.models.model import MODELS, Examples, Model, sigmoid, through

MOST_TREES, UNSTOPPED_TREES, PATIENCE, FEWEST_STOPPING_ROWS = 3000, 100, 40, 100
WATCHED_ROWS = 2000
TREE_COUNTS = ("n_estimators", "num_boost_round", "num_iterations", "num_trees", "num_round")

LINKS: list[Callable[[Array], Array]] = [np.positive, sigmoid, np.exp]
Rows = tuple[Any, Array, Array | None]
Growth = Iterator[tuple[float, Callable[[int], bytes]]]


def _threads_for(features: Features) -> int:
    """On a small table, threads would mostly wait for each other."""
    return threads() if features.dense.size + 10 * len(features) * len(features.blocks) > 200_000 else 1


@dataclass
class Watch:
    """The loss after each tree, and the rule for when there are enough."""

    most: int
    stops_early: bool
    losses: list[float] = field(default_factory=list)

    @property
    def best(self) -> int:
        return int(np.argmin(self.losses)) + 1 if self.stops_early else len(self.losses)

    def is_done(self, loss: float) -> bool:
        self.losses.append(loss)
        return len(self.losses) in (self.most, self.best + PATIENCE + self.best // 5)

    def fitted(self, model: bytes, rows: int) -> Arrays:
        numbers = {"trees": self.best, "rows": rows, "curve": self.losses}
        return {"model": np.frombuffer(model, np.uint8)} | {name: np.array(value) for name, value in numbers.items()}


def can_stop(rows: int, aside: int, *labels: Array) -> bool:
    """Whether so many rows kept aside can tell when to stop. `labels` are theirs, and the others'."""
    return FEWEST_STOPPING_ROWS <= aside < rows / 2 and all(len(part) and np.ptp(part) for part in labels)


def rows_of(examples: Examples, chosen: Array | None = None) -> Rows:
    own = slice(None) if chosen is None else rows_where(chosen)
    features = examples.features if isinstance(own, slice) else examples.features.take(own)
    return features.matrix(), examples.labels[own], None if examples.weights is None else examples.weights[own]


def some_rows(examples: Examples) -> Rows:
    """For a learning curve, where no rows are kept aside."""
    return rows_of(examples, np.arange(len(examples.labels)) % (len(examples.labels) // WATCHED_ROWS + 1) == 0)


class Booster(Model):
    trees: int | None = Field(None, ge=1)
    """By default, trees are added until they stop helping on a part of the training rows."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The library's own parameters."""

    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Growth:
        """Add a tree at a time. Yield the loss on `watched`, and a way to save the first so many trees."""
        raise NotImplementedError

    def defaults(self, examples: Examples, rows: int) -> dict[str, Any]:
        raise NotImplementedError

    def main_name(self, name: str) -> str:
        raise NotImplementedError

    def contributions(self, loaded: Any, features: Features) -> Array:
        """The library's own SHAP values, with the bias last."""
        raise NotImplementedError

    def explain(self, loaded: Any, features: Features) -> Array:
        parts, predictions = self.contributions(loaded, features), self.predict(loaded, features)
        raw = parts.sum(axis=1, dtype=float)
        with np.errstate(over="ignore"):  # the objective may be any of the library's
            link = min(LINKS, key=lambda link: np.abs(link(raw) - predictions).max())
        return np.insert(through(link, parts), [-1] * len(features.ids), 0, axis=1)

    def planned(self, rows: int, validated: Arrays | None) -> int | None:
        """The number of trees, if it is known beforehand. A refit has more rows, and so a few more trees."""
        trees = self.trees or next((self.params[name] for name in TREE_COUNTS if name in self.params), None)
        if not trees and validated:
            return round(int(validated["trees"]) * (rows / int(validated["rows"])) ** 0.5)
        return trees

    def settings(self, examples: Examples, rows: int) -> dict[str, Any]:
        """The library's parameters for so many rows, each by its main name."""
        given = self.defaults(examples, rows) | {k: v for k, v in self.params.items() if k not in TREE_COUNTS}
        return {self.main_name(name): value for name, value in given.items()}

    def fit(self, examples: Examples) -> Arrays:
        labels = examples.labels
        trees = self.planned(len(labels), examples.validated)
        marked = np.zeros(len(labels), bool) if trees else examples.stopping()
        if can_stop(len(labels), int(marked.sum()), labels[marked], labels[~marked]):
            watch, train, watched = Watch(MOST_TREES, True), rows_of(examples, ~marked), rows_of(examples, marked)
        else:
            watch, train, watched = Watch(trees or UNSTOPPED_TREES, False), rows_of(examples), some_rows(examples)
        growth = self.grow(self.settings(examples, len(labels)), train, watched)
        with progress(self.name or self.kind, None if watch.stops_early else watch.most) as step:
            while True:
                loss, save = next(growth)
                step()
                if watch.is_done(loss):
                    return watch.fitted(save(watch.best), len(train[1]))


@MODELS.register
class XGBoost(Booster):
    """XGBoost."""

    kind: str = "xgboost"

    ALIASES: ClassVar[dict[str, str]] = {
        "learning_rate": "eta", "reg_lambda": "lambda", "random_state": "seed", "n_jobs": "nthread"
    }  # fmt: skip

    def defaults(self, examples: Examples, rows: int) -> dict[str, Any]:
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
            "nthread": _threads_for(examples.features),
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

    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Growth:
        import xgboost

        data: xgboost.DMatrix
        try:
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
        except (xgboost.core.XGBoostError, TypeError) as error:
            raise InputError("params: " + re.sub(r"^\[[\d:]+] \S+: ", "", str(error).splitlines()[0])) from None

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


@MODELS.register
class LightGBM(Booster):
    """LightGBM."""

    kind: str = "lightgbm"

    def defaults(self, examples: Examples, rows: int) -> dict[str, Any]:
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
            "bin_construct_sample_cnt": 30_000,
            "deterministic": True,
            "force_col_wise": True,
            "seed": examples.seed,
            "num_threads": _threads_for(examples.features),
            "verbosity": -1,
        }

    def main_name(self, name: str) -> str:
        """With its log silenced, LightGBM passes over a misspelt name, and prefers our default to a user's alias."""
        if name not in (names := _lightgbm_names()):
            raise InputError(f"params.{name}: LightGBM has no such parameter. {nearest(name, names)}")
        return names[name]

    @staticmethod
    def loss(booster: Any) -> float:
        value, is_gain = found[-1][2:4] if (found := booster.eval_valid()) else (0.0, False)
        return -value if is_gain else value

    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Growth:
        import lightgbm

        try:
            data = lightgbm.Dataset(*train[:2], weight=train[2], params=params)
            booster = lightgbm.Booster(params, data)
            booster.add_valid(data.create_valid(*watched, params=params), "watched")
            while True:
                booster.update()
                yield self.loss(booster), lambda trees: booster.model_to_string(trees).encode()
        except lightgbm.basic.LightGBMError as error:
            raise InputError(f"params: {str(error).splitlines()[0]}") from None

    def load(self, fitted: Arrays) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=fitted["model"].tobytes().decode())

    def predict(self, loaded: Any, features: Features) -> Array:
        return loaded.predict(features.matrix(), num_threads=threads())

    def contributions(self, loaded: Any, features: Features) -> Array:
        parts = loaded.predict(features.matrix(), pred_contrib=True, num_threads=threads())
        return parts if isinstance(parts, np.ndarray) else parts.toarray()

    def gains(self, loaded: Any) -> Array:
        return loaded.feature_importance("gain")


@cache
def _lightgbm_names() -> dict[str, str]:
    import lightgbm

    aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    return {alias: name for name, others in aliases.items() for alias in (name, *others)}
