"""Playhead: leak-free behavioural features and models for logs of who did what, when."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from playhead.api.estimators import Featurizer as Featurizer
    from playhead.api.estimators import Splitter as Splitter
    from playhead.api.featurize import featurize as featurize
    from playhead.api.reference import generators as generators
    from playhead.api.reference import schema as schema
    from playhead.api.run import Run as Run
    from playhead.api.run import load as load
    from playhead.api.run import observe as observe
    from playhead.api.run import train as train
    from playhead.auto.init import init as init
    from playhead.auto.search import search as search
    from playhead.base.errors import InputError as InputError
    from playhead.datasets.demo import demo as demo
    from playhead.datasets.demo import simulate as simulate
    from playhead.inspection.compare import leaderboard as leaderboard
    from playhead.inspection.compare import score as score
    from playhead.inspection.importance import importance as importance
    from playhead.inspection.report import report as report
    from playhead.inspection.slices import slices as slices
    from playhead.pipelines.forecasting import forecast as forecast
    from playhead.pipelines.predict import predict as predict
    from playhead.pipelines.predict import replay as replay

# Imported on first use, so that `playhead --help` does not wait for numba and pandas.
_HOMES = {
    "InputError": "base.errors",
    "Featurizer": "api.estimators",
    "Run": "api.run",
    "Splitter": "api.estimators",
    "demo": "datasets.demo",
    "featurize": "api.featurize",
    "forecast": "pipelines.forecasting",
    "generators": "api.reference",
    "importance": "inspection.importance",
    "init": "auto.init",
    "leaderboard": "inspection.compare",
    "load": "api.run",
    "observe": "api.run",
    "predict": "pipelines.predict",
    "replay": "pipelines.predict",
    "report": "inspection.report",
    "schema": "api.reference",
    "score": "inspection.compare",
    "search": "auto.search",
    "simulate": "datasets.demo",
    "slices": "inspection.slices",
    "train": "api.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'playhead' has no attribute {name!r}")
    return getattr(import_module(f"playhead.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
