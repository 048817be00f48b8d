"""The boosters' own Dask training, with the settings and the stopping rule of one process."""

import contextlib
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask.array
from dask.delayed import delayed

from playhead.base.arrays import Array, Arrays
from playhead.models.boosters import Rows, Watch
from playhead.models.lgbm import LightGBM
from playhead.models.xgb import XGBoost

NOTICING_SECONDS = 5
"""How long the scheduler may take to notice that a worker is gone."""


class RemoteRows(NamedTuple):
    """Training rows that lie on a worker."""

    future: Any
    """Its result is a `Rows`."""
    size: int


class _DaskRows(NamedTuple):
    """The fields of `Rows`, as Dask arrays."""

    matrix: Any
    labels: Any
    weights: Any


def boost(
    client: Any,
    model: XGBoost | LightGBM,
    params: dict[str, Any],
    parts: list[RemoteRows],
    watched: Rows,
    watch: Watch,
) -> Arrays:
    """Grow trees on all `parts` until `watch` has enough, by the loss on the `watched` rows."""
    rows = _DaskRows(
        matrix=_dask_array(parts, "matrix", watched.matrix),
        labels=_dask_array(parts, "labels", watched.labels),
        weights=_dask_array(parts, "weights", watched.weights),
    )
    # Each worker has its own number of threads.
    params = {
        name: value for name, value in params.items() if name not in ("nthread", "num_threads")
    }
    train = _xgboost if isinstance(model, XGBoost) else _lightgbm
    with client.as_current(), model.own_errors(), _blaming_lost_workers(client):
        saved = train(client, params, rows, watched, watch)
    return watch.fitted(saved, sum(part.size for part in parts))


def _dask_array(parts: list[RemoteRows], field: str, like: Array | None) -> Any:
    """Return one field of all the parts, with the type and the width of `like`, or else None."""
    if like is None:
        return None
    pieces = []
    for part in parts:
        values = delayed(part.future)[Rows._fields.index(field)]
        pieces.append(dask.array.from_delayed(values, (part.size, *like.shape[1:]), like.dtype))
    return dask.array.concatenate(pieces)


@contextlib.contextmanager
def _blaming_lost_workers(client: Any) -> Iterator[None]:
    """Tell a lost worker from a wrong setting, which the libraries report in the same way."""
    workers = set(client.nthreads())
    try:
        yield
    except Exception as error:
        deadline = time.monotonic() + NOTICING_SECONDS
        while not (lost := workers - set(client.nthreads())):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
        addresses = ", ".join(sorted(lost))
        raise ConnectionError(
            f"--cluster: a worker died while the trees were being grown ({addresses}). "
            "The config is not at fault. Check that worker's log and memory, and train again."
        ) from error


def _xgboost(
    client: Any, params: dict[str, Any], rows: _DaskRows, watched: Rows, watch: Watch
) -> bytes:
    import xgboost
    import xgboost.dask

    def losses(history: dict[str, Any]) -> list[float]:
        metric, values = list(history["watched"].items())[-1]
        return [XGBoost.loss(metric, value) for value in values]

    class Stop(xgboost.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: dict[str, Any]) -> bool:
            so_far = losses(evals_log)
            return replace(watch, losses=so_far[:-1]).is_done(so_far[-1])

    make_matrix: Any = xgboost.dask.DaskDMatrix
    if XGBoost.is_binned(params):
        make_matrix = partial(xgboost.dask.DaskQuantileDMatrix, max_bin=params.get("max_bin"))
    training_matrix = make_matrix(client, rows.matrix, rows.labels, weight=rows.weights)
    watched_matrix = xgboost.dask.DaskDMatrix(
        client,
        _in_one_chunk(watched.matrix),
        _in_one_chunk(watched.labels),
        weight=_in_one_chunk(watched.weights),
    )
    with xgboost.config_context(verbosity=0):
        trained = xgboost.dask.train(
            client,
            params,
            training_matrix,
            watch.most,
            evals=[(watched_matrix, "watched")],
            callbacks=[Stop()],
            verbose_eval=False,
        )
    watch.losses = losses(trained["history"])
    return XGBoost.saved(trained["booster"], watch.best)


def _in_one_chunk(values: Array | None) -> Any:
    return None if values is None else dask.array.from_array(values, chunks=-1)


def _lightgbm(
    client: Any, params: dict[str, Any], rows: _DaskRows, watched: Rows, watch: Watch
) -> bytes:
    import lightgbm

    def begin(state: Any) -> None:
        """Give each worker's booster the watched rows, and a watch of its own."""
        if state.iteration == 0:
            state.model.add_valid(state.model.train_set.create_valid(*watched), "watched")
            state.model.watch = replace(watch, losses=[])

    def stop(state: Any) -> None:
        """Every worker has the same trees and watches the same rows, so all stop together."""
        if state.model.watch.is_done(LightGBM.loss(state.model)):
            raise lightgbm.EarlyStopException(state.iteration, [])

    begin.before_iteration = True  # type: ignore[attr-defined]
    # The regressor passes labels on as they are. The classifier would number each worker's
    # classes on their own.
    settings: dict[str, Any] = {"tree_learner": "data", "n_estimators": watch.most} | params
    model = lightgbm.DaskLGBMRegressor(client=client, **settings)
    # LightGBM prints its steps.
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(None):
        model.fit(rows.matrix, rows.labels, sample_weight=rows.weights, callbacks=[begin, stop])
    booster: Any = model.booster_
    watch.losses = booster.watch.losses
    return booster.model_to_string(watch.best).encode()
