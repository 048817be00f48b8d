"""A key's mean value for each tag of a row, such as a user's for each genre of a film."""

from collections.abc import Iterator
from typing import ClassVar, override

import numpy as np
from pydantic import Field

from playhead.base.arrays import Array, Arrays, kernel
from playhead.data.ids import Ids
from playhead.data.settings import Data, Need
from playhead.data.tags import fit_tags, memberships
from playhead.features.context import FeatureContext, View
from playhead.features.generator import GENERATORS, ValueStatistic


@GENERATORS.register
class TagMean(ValueStatistic):
    """The key crossed with each tag in `column`, which is split as by `tags`.

    For each of the row's tags, the lift is (s − n·m) / (n + alpha), for the key's n visible values
    with that tag that sum to s, and m the mean of all the key's. The features are the mean, the
    least and the greatest lift, and `tag_share`: the mean share of the key's values with the tag.
    """

    kind: str = "tag_mean"
    column: str
    words: bool = False
    """Whether the column is free text, whose words are the tags."""
    most: int = Field(32, ge=1, le=1000)
    """How many of the most frequent tags count. Each takes 16 bytes for each value of the key."""
    alpha: float = Field(5, gt=0)

    splits_by_key: ClassVar[bool] = False
    example: ClassVar[dict[str, object]] = {"keys": ["user"], "column": "moods"}

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        yield from super().needs(data)
        yield Need(self.column, "id", "column")

    @override
    def fit(self, context: FeatureContext) -> Arrays:
        log = context.log
        return fit_tags(log.ids(self.column), log.vocabularies[self.column], self.most, self.words)

    @override
    def outputs(self) -> list[str]:
        return ["tag_mean", "tag_min", "tag_max", "tag_share"]

    @override
    def options(self) -> list[str]:
        return [*super().options(), f"by {self.column}"]

    @override
    def advance(self, view: View, ids: Ids, out: Array) -> None:
        context = view.context
        fitted = context.fitted(self)
        codes = context.ids(self.column).codes
        vocabulary = view.log.vocabularies[self.column]
        tags = context.memo(("tags", self), lambda: memberships(codes, vocabulary, fitted))
        zeros = [0] * (len(fitted["tags"]) + 1)
        counts = view.state(ids, *zeros, name="counts by tag")
        totals = view.state(ids, *zeros, name="totals by tag")
        stream = view.stream(self.of)
        alpha = float(self.alpha)
        _tag_means(
            stream.steps,
            ids.codes,
            stream.values,
            tags.indptr.astype(np.int64),
            tags.indices.astype(np.int32),
            alpha,
            counts,
            totals,
            *out,
        )


@kernel
def _tag_means(
    steps: Array,
    keys: Array,
    values: Array,
    starts: Array,
    tags: Array,
    alpha: float,
    counts: Array,
    totals: Array,
    means: Array,
    minimums: Array,
    maximums: Array,
    shares: Array,
) -> None:
    """A key's lines of `counts` and `totals` have a column for each tag, and last one for all."""
    read = 0
    for step in steps:
        row = max(step, ~step)
        key = keys[row]
        own_tags = tags[starts[row] : starts[row + 1]]
        if step >= 0:
            counts[key, -1] += 1
            totals[key, -1] += values[row]
            for tag in own_tags:
                counts[key, tag] += 1
                totals[key, tag] += values[row]
            continue

        means[read] = minimums[read] = maximums[read] = shares[read] = np.nan
        if len(own_tags) and counts[key, -1]:
            own_counts = counts[key][own_tags]
            key_mean = totals[key, -1] / counts[key, -1]
            lifts = (totals[key][own_tags] - own_counts * key_mean) / (own_counts + alpha)
            means[read] = lifts.mean()
            minimums[read] = lifts.min()
            maximums[read] = lifts.max()
            shares[read] = own_counts.mean() / counts[key, -1]
        read += 1
