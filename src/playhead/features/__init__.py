"""Generators of features. Importing this package registers the built-in ones."""

from playhead.features import (  # noqa: F401
    additive,
    columns,
    counts,
    encodings,
    factorizations,
    listen_ratio,
    means,
    pseudo_target,
    recency,
    slope,
)
from playhead.features.generator import GENERATORS, Generator, Part, Statistic, ValueStatistic
from playhead.features.scene import Scene, View

__all__ = ["GENERATORS", "Generator", "Part", "Scene", "Statistic", "ValueStatistic", "View"]
