"""Generators of features. Importing this package registers the built-in ones."""

from playhead.features import further  # noqa: F401
from playhead.features.context import FeatureContext, View
from playhead.features.embeddings import factorizations  # noqa: F401
from playhead.features.encoders import columns, encodings, formulas  # noqa: F401
from playhead.features.generator import GENERATORS, Generator, Part, Statistic, ValueStatistic
from playhead.features.statistics import (  # noqa: F401
    additive,
    aggregates,
    buy_till_you_die,
    counts,
    listen_ratio,
    means,
    neighbours,
    pseudo_target,
    recency,
    sessions,
    slope,
    tag_means,
    visits,
)

__all__ = [
    "GENERATORS",
    "FeatureContext",
    "Generator",
    "Part",
    "Statistic",
    "ValueStatistic",
    "View",
]
