"""Sparse, label-free encodings of a row's own columns, fitted once on the training file.

Blanks are left out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, override

import numpy as np
from pydantic import Field, model_validator

from playhead.base.arrays import Array, Arrays
from playhead.base.settings import Names, wrong
from playhead.data.ids import Ids
from playhead.data.log import Column
from playhead.data.settings import Data, Need
from playhead.data.tags import fit_tags, memberships
from playhead.features.context import FeatureContext
from playhead.features.generator import GENERATORS, Generator, Keyed, feature_name
from playhead.features.lookup import distinct_keys, find_keys
from playhead.features.state import Key
from playhead.features.table import Block


@dataclass(frozen=True)
class _Source:
    """Columns to encode. They stay the size of their side table, where that is smaller."""

    columns: list[Array]
    index: Array
    """Each row's place in the columns."""
    table: str
    """The side table, if all the columns come from one."""

    @classmethod
    def of(cls, columns: Sequence[Column], rows: Array) -> Self:
        first = columns[0]
        table = ""
        if first.link is not None and all(column.table == first.table for column in columns):
            table = first.table
            if len(first.values) <= len(rows):
                return cls([column.values for column in columns], first.link[rows], table)
        index = np.arange(len(rows), dtype=np.int32)
        return cls([column.at(rows) for column in columns], index, table)

    def block(self, names: list[str], matrix: Any, key: Key) -> Block:
        """Return the block of a matrix that has a row for each place in the columns."""
        return Block(names, matrix, self.index, self.table, key)


def _sparse(*given: Any, shape: tuple[int, int] | None = None) -> Any:
    from scipy.sparse import csr_array

    return csr_array(*given, shape=shape, dtype=np.float32)


def _one_hot(places: Array, width: int) -> Any:
    """Return a matrix with a 1 at each row's place, and an empty row for -1."""
    found = np.flatnonzero(places >= 0)
    return _sparse((np.ones(len(found)), (found, places[found])), shape=(len(places), width))


@GENERATORS.register
class OneHot(Keyed):
    """A 0/1 column for each value of each key. A key of several columns is their cross."""

    kind: str = "one_hot"

    example: ClassVar[dict[str, object]] = {"keys": ["genre", ["genre", "flow"]]}

    @override
    def fit(self, context: FeatureContext) -> Arrays:
        fitted = {}
        for i, key in enumerate(self.all_keys()):
            distinct, _ = distinct_keys([context.ids(name) for name in key])
            # Code 0 is a column's blank. In a key that a generator provides, it is like any other.
            is_column = [name in context.log.vocabularies for name in key]
            has_no_blank = (distinct[is_column] > 0).all(axis=0)
            fitted[f"keys{i}"] = distinct[:, has_no_blank]
        return fitted

    @override
    def blocks(self, context: FeatureContext, rows: Array) -> Iterator[Block]:
        for i, key in enumerate(self.all_keys()):
            distinct = context.fitted(self)[f"keys{i}"]
            source = _Source.of([_id_column(context, name) for name in key], rows)
            columns = [Ids(codes, int(codes.max(initial=0)) + 1) for codes in source.columns]
            matrix = _one_hot(find_keys(distinct, columns), distinct.shape[1])
            yield source.block(self._names(context, key, distinct), matrix, key)

    def _names(self, context: FeatureContext, key: Key, distinct: Array) -> list[str]:
        terms_by_column = []
        for name, codes in zip(key, distinct, strict=True):
            vocabulary = context.log.vocabularies.get(name)
            labels = vocabulary.names(codes) if vocabulary else codes
            terms_by_column.append([f"{name}={label}" for label in labels])
        return [feature_name(self.kind, terms) for terms in zip(*terms_by_column, strict=True)]


def _id_column(context: FeatureContext, name: str) -> Column:
    """Return the codes of a column, or of a key that a generator provides."""
    if name in context.log.vocabularies:
        return context.log.column(name, "id")
    return Column(context.ids(name).codes)


class _OfNumbers(Generator):
    """An encoding of each of some columns of numbers."""

    names: Names = Field(min_length=1)

    example: ClassVar[dict[str, object]] = {"names": ["duration"]}

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        return (Need(name, "number", f"names[{i}]") for i, name in enumerate(self.names))

    def _sorted_values(self, context: FeatureContext) -> Iterator[Array]:
        """Yield each column's values without its blanks, or a single 0 if all are blank."""
        for name in self.names:
            values = context.log.numbers(name)
            values = values[~np.isnan(values)]
            yield np.sort(values) if len(values) else np.zeros(1)


@GENERATORS.register
class Scale(_OfNumbers):
    """(x − low) / (high − low), where `range` is [low, high]: by default each column's least and
    greatest value.
    """

    kind: str = "scale"
    range: tuple[float, float] | None = None

    @override
    def fit(self, context: FeatureContext) -> Arrays:
        ranges = [self.range or (values[0], values[-1]) for values in self._sorted_values(context)]
        return {"ranges": np.array(ranges, float)}

    @override
    def blocks(self, context: FeatureContext, rows: Array) -> Iterator[Block]:
        for name, (low, high) in zip(self.names, context.fitted(self)["ranges"], strict=True):
            source = _Source.of([context.log.column(name, "number")], rows)
            (values,) = source.columns
            width = (high - low) or 1
            matrix = _sparse((values[:, None] - low) / width)
            yield source.block([f"scale({name})"], matrix, (name,))


@GENERATORS.register
class Buckets(_OfNumbers):
    """A 0/1 column for each bucket of a number: cut at `edges`, or else into `n` parts with
    equally many rows.

    The bucket is also a key, such as `buckets.age`.
    """

    kind: str = "buckets"
    n: int = Field(10, ge=2, le=1000)
    edges: tuple[float, ...] = ()
    columns: bool = True
    """With false, it gives the keys alone."""

    @override
    def provides(self) -> Iterator[Need]:
        return (Need(f"{self.label}.{name}", "id") for name in self.names)

    @override
    def fit(self, context: FeatureContext) -> Arrays:
        fitted = {}
        for i, values in enumerate(self._sorted_values(context)):
            quantiles = values[np.arange(1, self.n) * len(values) // self.n]
            fitted[f"edges{i}"] = np.unique(self.edges or quantiles)
        return fitted

    @override
    def key(self, context: FeatureContext, name: str) -> Ids:
        column = name.removeprefix(f"{self.label}.")
        edges = self._fitted_edges(context, column)
        codes = _buckets(context.log.numbers(column), edges) + 1  # a blank gets code 0
        return Ids(codes, len(edges) + 2)

    @override
    def blocks(self, context: FeatureContext, rows: Array) -> Iterator[Block]:
        if not self.columns:
            return
        for name in self.names:
            source = _Source.of([context.log.column(name, "number")], rows)
            (values,) = source.columns
            edges = self._fitted_edges(context, name)
            names = [f"bucket({name} below {edges[0]:g})"]
            names += [f"bucket({name}>={edge:g})" for edge in edges]
            yield source.block(names, _one_hot(_buckets(values, edges), len(names)), (name,))

    def _fitted_edges(self, context: FeatureContext, column: str) -> Array:
        return context.fitted(self)[f"edges{self.names.index(column)}"]


def _buckets(values: Array, edges: Array) -> Array:
    """Return how many edges each value has reached, or -1 for a blank."""
    buckets = np.searchsorted(edges, values, side="right").astype(np.int32)
    buckets[np.isnan(values)] = -1
    return buckets


@GENERATORS.register
class Tags(Generator):
    """A set: the `ticked` columns that hold 1, or the tags in a `column` of lists such as `a|b` or
    `['a', 'b']`.

    Each of a row's n members weighs (n + offset) ** -power. A column of lists keeps its `most`
    frequent tags. If none of its values has a comma, a semicolon or a bar, spaces separate them.
    """

    kind: str = "tags"
    column: str | None = None
    words: bool = False
    """Whether the column is free text, whose words are the tags."""
    ticked: Names = ()
    power: float = Field(0, ge=0)
    offset: Annotated[float, Field(ge=0)] = 0
    most: int = Field(200, ge=1)

    example: ClassVar[dict[str, object]] = {"column": "moods", "power": 0.5}

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if bool(self.column) == bool(self.ticked):
            raise wrong("column", "give either `column` or `ticked`.")
        return self

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        if self.column:
            yield Need(self.column, "id", "column")
        for i, name in enumerate(self.ticked):
            yield Need(name, "number", f"ticked[{i}]")

    @override
    def fit(self, context: FeatureContext) -> Arrays:
        if not self.column:
            return {}
        log = context.log
        return fit_tags(log.ids(self.column), log.vocabularies[self.column], self.most, self.words)

    @override
    def blocks(self, context: FeatureContext, rows: Array) -> Iterator[Block]:
        log = context.log
        if self.column:
            fitted = context.fitted(self)
            source = _Source.of([log.column(self.column, "id")], rows)
            (codes,) = source.columns
            matrix = memberships(codes, log.vocabularies[self.column], fitted)
            names = [f"tags({self.column}={tag})" for tag in fitted["tags"].tolist()]
        else:
            source = _Source.of([log.column(name, "number") for name in self.ticked], rows)
            matrix = _sparse(np.array([values == 1 for values in source.columns]).T)
            names = [f"tags({name})" for name in self.ticked]
        set_sizes = np.diff(matrix.indptr)
        sizes_by_member = np.repeat(set_sizes, set_sizes)
        matrix.data *= (sizes_by_member + float(self.offset)) ** -float(self.power)
        yield source.block(names, matrix, (self.column or self.label,))
