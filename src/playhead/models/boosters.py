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


class Booster(Model):
    trees: int | None = Field(None, ge=1)
    """By default, trees are added until they stop helping on a part of the training rows."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The library's own parameters."""

    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Growth:
        """Add a tree at a time. Yield the loss on `watched`, and a way to save the first so many trees."""
        raise NotImplementedError

    def defaults(self, examples: Examples) -> dict[str, Any]:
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

    def fit(self, examples: Examples) -> Arrays:
        features, labels = examples.features, examples.labels
        trees = self.trees or next((self.params[name] for name in TREE_COUNTS if name in self.params), None)
        train, stop = None, None

        def rows(chosen: Array | None = None) -> Rows:
            own = slice(None) if chosen is None else rows_where(chosen)
            part = features if isinstance(own, slice) else features.take(own)
            return part.matrix(), labels[own], None if examples.weights is None else examples.weights[own]

        if not trees and examples.validated:
            trees = round(int(examples.validated["trees"]) * (len(labels) / int(examples.validated["rows"])) ** 0.5)
        elif not trees:
            marked = examples.stopping()
            if (
                FEWEST_STOPPING_ROWS <= marked.sum() < len(labels) / 2
                and np.ptp(labels[marked])
                and np.ptp(labels[~marked])
            ):
                train, stop = rows(~marked), rows(marked)
            trees = MOST_TREES if stop else UNSTOPPED_TREES
        params = self.defaults(examples) | {k: v for k, v in self.params.items() if k not in TREE_COUNTS}
        train = train or rows()
        losses: list[float] = []
        with progress(self.name or self.kind, None if stop else trees) as step:
            watched = stop or rows(np.arange(len(labels)) % (len(labels) // WATCHED_ROWS + 1) == 0)
            for loss, save in self.grow(params, train, watched):  # noqa: B007
                losses.append(loss)
                step()
                best = int(np.argmin(losses)) + 1 if stop else len(losses)
                if len(losses) in (trees, best + PATIENCE + best // 5):
                    break
            model = np.frombuffer(save(best), np.uint8)
        return {"model": model, "trees": np.array(best), "rows": np.array(len(train[1])), "curve": np.array(losses)}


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
            "nthread": _threads_for(examples.features),
        }

    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Growth:
        import xgboost

        params = {self.ALIASES.get(name, name): value for name, value in params.items()}
        binned = params.get("tree_method", "hist") in ("hist", "auto") and params.get("booster") != "gblinear"
        data: xgboost.DMatrix
        try:
            if binned:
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

            def save(trees: int) -> bytes:
                return bytes((booster if params.get("booster") == "gblinear" else booster[:trees]).save_raw("ubj"))

            for tree in itertools.count():
                booster.update(data, tree)
                metric, value = booster.eval(aside).rpartition("\t")[2].split(":")
                yield float(value) * (-1 if re.search("-(auc|map|ndcg|pre)", metric) else 1), save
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
            "bin_construct_sample_cnt": 30_000,
            "deterministic": True,
            "force_col_wise": True,
            "seed": examples.seed,
            "num_threads": _threads_for(examples.features),
            "verbosity": -1,
        }

    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Growth:
        import lightgbm

        # With its log silenced, LightGBM passes over a misspelt name, and prefers our default to a user's alias.
        aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
        names = {alias: name for name, others in aliases.items() for alias in (name, *others)}
        for name in params.keys() - names.keys():
            raise InputError(f"params.{name}: LightGBM has no such parameter. {nearest(name, names)}")
        params = {names[name]: value for name, value in params.items()}
        try:
            data = lightgbm.Dataset(*train[:2], weight=train[2], params=params)
            booster = lightgbm.Booster(params, data)
            booster.add_valid(data.create_valid(*watched, params=params), "watched")
            while True:
                booster.update()
                value, is_gain = found[-1][2:4] if (found := booster.eval_valid()) else (0.0, False)
                yield -value if is_gain else value, lambda trees: booster.model_to_string(trees).encode()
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
