"""LightGBM as a booster."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from playhead.base.arrays import Array, Arrays
from playhead.base.errors import InputError, nearest
from playhead.base.work import threads
from playhead.features.table import Features
from playhead.models.boosters import Booster, Growth, Rows, threads_for
from playhead.models.model import MODELS, Examples
from playhead.validation.metrics import TWEEDIE_POWER


@MODELS.register
class LightGBM(Booster):
    """LightGBM."""

    kind: str = "lightgbm"

    def defaults(self, examples: Examples, rows: int) -> dict[str, Any]:
        objective: dict[str, Any] = {"objective": "binary" if examples.is_classification else "regression"}
        if self.uses_tweedie(examples):
            objective = {"objective": "tweedie", "tweedie_variance_power": TWEEDIE_POWER}
        return objective | {
            "learning_rate": 0.05 if rows < 500_000 else 0.1,
            "num_leaves": 31,
            "min_data_in_leaf": min(100, rows // 50 + 1),
            "lambda_l2": min(20, rows / 100) * self.curvature(examples),
            "bagging_fraction": 0.8 if rows > 100 else 1.0,
            "bagging_freq": 1,
            "feature_fraction": 0.5 if len(examples.features.columns) > 10 else 1.0,
            "max_bin": 63,
            "bin_construct_sample_cnt": 30_000,
            "deterministic": True,
            "force_col_wise": True,
            "seed": examples.seed,
            "num_threads": threads_for(examples.features),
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

    @staticmethod
    @contextmanager
    def own_errors() -> Iterator[None]:
        import lightgbm

        try:
            yield
        except lightgbm.basic.LightGBMError as error:
            raise InputError(f"params: {str(error).splitlines()[0]}") from None

    def grow(self, params: dict[str, Any], train: Rows, watched: Rows) -> Growth:
        import lightgbm

        with self.own_errors():
            data = lightgbm.Dataset(*train[:2], weight=train[2], params=params)
            booster = lightgbm.Booster(params, data)
            booster.add_valid(data.create_valid(*watched, params=params), "watched")
            while True:
                booster.update()
                yield self.loss(booster), lambda trees: booster.model_to_string(trees).encode()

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
