"""The boosters' own Dask training, with the settings and the stopping rule that they have in one process."""

import contextlib
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array
from dask.delayed import delayed

from playhead.base.arrays import Array, Arrays
from playhead.models.boosters import Rows, Watch
from playhead.models.lgbm import LightGBM
from playhead.models.xgb import XGBoost

Parts = list[tuple[Any, int]]
"""Futures of `Rows`, each with its length."""
NOTICING_SECONDS = 5
"""How long the scheduler may take to notice that a worker is gone."""


def boost(
    client: Any,
    model: XGBoost | LightGBM,
    params: dict[str, Any],
    parts: Parts,
    watched: Rows,
    watch: Watch,
) -> Arrays:
    def column(i: int, like: Array) -> Any:
        pieces = [(delayed(future)[i], (size, *like.shape[1:])) for future, size in parts]
        return dask.array.concatenate(
            [dask.array.from_delayed(*piece, like.dtype) for piece in pieces]
        )

    rows = [like if like is None else column(i, like) for i, like in enumerate(watched)]
    params = {
        name: value for name, value in params.items() if name not in ("nthread", "num_threads")
    }
    train = _xgboost if isinstance(model, XGBoost) else _lightgbm
    with client.as_current(), model.own_errors(), _blaming_lost_workers(client):
        saved = train(client, params, rows, watched, watch)
    return watch.fitted(saved, sum(size for _, size in parts))


@contextlib.contextmanager
def _blaming_lost_workers(client: Any) -> Iterator[None]:
    """The libraries report a lost worker as they do a wrong setting, so look at the workers first."""
    workers = set(client.nthreads())
    try:
        yield
    except Exception as error:
        deadline = time.monotonic() + NOTICING_SECONDS
        while not (lost := workers - set(client.nthreads())):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
        raise ConnectionError(
            f"--cluster: a worker died while the trees were being grown ({', '.join(sorted(lost))}). The config is "
            "not at fault. Check that worker's log and memory, and train again."
        ) from error


def _xgboost(
    client: Any, params: dict[str, Any], rows: list[Any], watched: Rows, watch: Watch
) -> bytes:
    import xgboost
    import xgboost.dask as spread

    def losses(history: dict[str, Any]) -> list[float]:
        metric, values = list(history["watched"].items())[-1]
        return [XGBoost.loss(metric, value) for value in values]

    class Stop(xgboost.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: dict[str, Any]) -> bool:
            so_far = losses(evals_log)
            return replace(watch, losses=so_far[:-1]).is_done(so_far[-1])

    binned = partial(spread.DaskQuantileDMatrix, max_bin=params.get("max_bin"))
    matrix: Any = binned if XGBoost.is_binned(params) else spread.DaskDMatrix
    own = [part if part is None else dask.array.from_array(part, chunks=-1) for part in watched]
    train = matrix(client, *rows[:2], weight=rows[2])
    aside = spread.DaskDMatrix(client, *own[:2], weight=own[2])
    with xgboost.config_context(verbosity=0):
        found = spread.train(
            client,
            params,
            train,
            watch.most,
            evals=[(aside, "watched")],
            callbacks=[Stop()],
            verbose_eval=False,
        )
    watch.losses = losses(found["history"])
    return XGBoost.saved(found["booster"], watch.best)


def _lightgbm(
    client: Any, params: dict[str, Any], rows: list[Any], watched: Rows, watch: Watch
) -> bytes:
    import lightgbm

    def begin(state: Any) -> None:
        if not state.iteration:
            state.model.add_valid(state.model.train_set.create_valid(*watched), "watched")
            state.model.watch = replace(watch, losses=[])

    def stop(state: Any) -> None:
        """Every worker has the same trees and watches the same rows, so all stop together."""
        if state.model.watch.is_done(LightGBM.loss(state.model)):
            raise lightgbm.EarlyStopException(state.iteration, [])

    begin.before_iteration = True  # type: ignore[attr-defined]
    # The regressor passes labels on as they are. The classifier would number each worker's classes on their own.
    settings: dict[str, Any] = {"tree_learner": "data", "n_estimators": watch.most} | params
    model = lightgbm.DaskLGBMRegressor(client=client, **settings)
    (features, labels, weights) = rows
    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(None),
    ):  # it prints its steps
        booster: Any = model.fit(
            features, labels, sample_weight=weights, callbacks=[begin, stop]
        ).booster_
    watch.losses = booster.watch.losses
    return booster.model_to_string(watch.best).encode()
