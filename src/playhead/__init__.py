"""Playhead: leak-free behavioural features and models for logs of who did what, when."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from playhead.base.errors import InputError as InputError
    from playhead.pipelines.demo import demo as demo
    from playhead.pipelines.demo import simulate as simulate
    from playhead.pipelines.featurize import featurize as featurize
    from playhead.pipelines.init import init as init
    from playhead.pipelines.predict import predict as predict
    from playhead.pipelines.predict import replay as replay
    from playhead.pipelines.run import Run as Run
    from playhead.pipelines.store import load as load
    from playhead.pipelines.train import train as train

# Imported on first use, so that `playhead --help` does not wait for numba and pandas.
_HOMES = {
    "InputError": "base.errors",
    "Run": "pipelines.run",
    "demo": "pipelines.demo",
    "featurize": "pipelines.featurize",
    "init": "pipelines.init",
    "load": "pipelines.store",
    "predict": "pipelines.predict",
    "replay": "pipelines.predict",
    "simulate": "pipelines.demo",
    "train": "pipelines.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'playhead' has no attribute {name!r}")
    return getattr(import_module(f"playhead.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
