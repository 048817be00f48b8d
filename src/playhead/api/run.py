"""The run that users hold, and the functions that give them one."""

import time
from dataclasses import fields
from typing import Any, Self

import pandas as pd

from playhead.base.files import locked
from playhead.base.places import PathLike, place
from playhead.base.work import Stopwatch, thread_limit
from playhead.pipelines import forecasting, loading, saving
from playhead.pipelines.config import ConfigLike, load_config
from playhead.pipelines.forecasting import ForecastBackend
from playhead.pipelines.loading import RunLike
from playhead.pipelines.local import LocalBackend
from playhead.pipelines.run import TrainedRun
from playhead.pipelines.train import train_run
from playhead.serving.warm import Warm


class Run(TrainedRun):
    """A trained run: a config with its history, its fitted models and its scores.

    `playhead.train` and `playhead.load` return one.
    """

    @classmethod
    def of(cls, run: TrainedRun) -> Self:
        """Return the same run, with the methods that need the layers above the pipelines."""
        if isinstance(run, cls):
            return run
        return cls(**{field.name: getattr(run, field.name) for field in fields(run)})

    def _repr_html_(self) -> str:
        from playhead.inspection.summary import summary

        return summary(self.results).html()

    def save(self, out: PathLike, force: bool = False) -> None:
        """Write it to the folder `out`, which must be new unless `force` is set."""
        saving.save(self, place(out), force)

    def warm(self, late: str | None = None) -> Warm[Self]:
        """Return the run held in memory, to take events and score rows in milliseconds.

        Events and labels may come up to `late` out of order, such as `5m`, at no extra cost.
        """
        return Warm(self, late)

    def forecast(self, at: Any = None, users: Any = None) -> pd.DataFrame:
        """Return a row for each user, as `playhead.forecast` does."""
        return forecasting.forecast(self, at=at, users=users)

    def explain(self, row: Any) -> pd.DataFrame:
        """Return why one row, a dict or a frame, got its prediction: parts that sum to it.

        For a forecast, `row` is a user's id.
        """
        from playhead.inspection.contributions import explain

        return explain(self, row)


def train(
    config: ConfigLike,
    out: PathLike | None = None,
    *,
    train: Any = None,
    test: Any = None,
    force: bool = False,
    cluster: Any = None,
) -> Run:
    """Validate the config's models, refit them on all rows, and predict any test file.

    Args:
        config: A YAML file, or a mapping of the same shape.
        out: A new folder to save the run in.
        train: A file or a frame, in place of the config's training file.
        test: The same for its test file.
        force: Replace a run that is in `out` already.
        cluster: "local", the address of a Dask scheduler, or a Dask client.
    """
    started = time.perf_counter()
    stage = Stopwatch()
    config = load_config(config, train=train, test=test)
    if out is not None:
        saving.check_destination(place(out), force, config.data.sources)
    with thread_limit(config.threads):
        if cluster is None:
            with stage("reading"):
                backend = ForecastBackend(config) if config.forecast else LocalBackend(config)
            run = Run.of(train_run(backend, stage))
            del backend  # with any features that it holds
        else:
            from playhead.distributed.train import train_on

            run = Run.of(train_on(cluster, config, out, stage))
    run.metrics.update(seconds=round(time.perf_counter() - started, 3), stages=stage.seconds)
    if out is not None:
        run.save(out, force)
    return run


def load(path: RunLike, *, allow_plugins: bool = False) -> Run:
    """Open a saved run. Its history is read, and checked, as it is needed.

    Args:
        path: The folder that it was saved to.
        allow_plugins: Import the plugins that it names, which runs their code.
    """
    return Run.of(loading.load(path, allow_plugins=allow_plugins))


def observe(
    run: RunLike,
    rows: Any,
    out: PathLike | None = None,
    *,
    join: Any = (),
    log: str | None = None,
    force: bool = False,
    allow_plugins: bool = False,
) -> Run:
    """Return a run with the same models, and with the rows added to its history.

    Args:
        run: A run, or the folder that it was saved to.
        rows: A file or a frame of events, or of late labels. A row that the run has counts once.
        out: A folder to save the new run in.
        join: Newer side tables, as for `predict`.
        log: The further log that the rows belong to. The main log by default.
        force: Replace a run that is in `out` already, which may be `run` itself.
        allow_plugins: Import the plugins that a saved run names, which runs their code.
    """
    if out is None:
        return load(run, allow_plugins=allow_plugins).observe(rows, join, log)
    saving.check_destination(place(out), force, [rows])
    with locked(place(out)):  # two commands that update one run take turns
        observed = load(run, allow_plugins=allow_plugins).observe(rows, join, log)
        observed.save(out, force)
    return observed
