"""Playhead: leak-free behavioural features and models for logs of who did what, when."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from playhead.base.errors import InputError as InputError
    from playhead.pipelines.compare import leaderboard as leaderboard
    from playhead.pipelines.compare import score as score
    from playhead.pipelines.demo import demo as demo
    from playhead.pipelines.demo import simulate as simulate
    from playhead.pipelines.estimators import Featurizer as Featurizer
    from playhead.pipelines.estimators import Splitter as Splitter
    from playhead.pipelines.featurize import featurize as featurize
    from playhead.pipelines.importance import importance as importance
    from playhead.pipelines.init import init as init
    from playhead.pipelines.predict import observe as observe
    from playhead.pipelines.predict import predict as predict
    from playhead.pipelines.predict import replay as replay
    from playhead.pipelines.reference import generators as generators
    from playhead.pipelines.reference import schema as schema
    from playhead.pipelines.report import report as report
    from playhead.pipelines.run import Run as Run
    from playhead.pipelines.search import search as search
    from playhead.pipelines.slices import slices as slices
    from playhead.pipelines.store import load as load
    from playhead.pipelines.train import train as train

# Imported on first use, so that `playhead --help` does not wait for numba and pandas.
_HOMES = {
    "InputError": "base.errors",
    "Featurizer": "pipelines.estimators",
    "Run": "pipelines.run",
    "Splitter": "pipelines.estimators",
    "demo": "pipelines.demo",
    "featurize": "pipelines.featurize",
    "generators": "pipelines.reference",
    "importance": "pipelines.importance",
    "init": "pipelines.init",
    "leaderboard": "pipelines.compare",
    "load": "pipelines.store",
    "observe": "pipelines.predict",
    "predict": "pipelines.predict",
    "replay": "pipelines.predict",
    "report": "pipelines.report",
    "schema": "pipelines.reference",
    "score": "pipelines.compare",
    "search": "pipelines.search",
    "simulate": "pipelines.demo",
    "slices": "pipelines.slices",
    "train": "pipelines.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'playhead' has no attribute {name!r}")
    return getattr(import_module(f"playhead.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
