"""Sparse, label-free encodings of a row's own columns, fitted once on the training file. Blanks are left out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from playhead.base.arrays import Array, Arrays
from playhead.base.settings import Names, wrong
from playhead.data.ids import Ids
from playhead.data.log import Column
from playhead.data.settings import Data, Need
from playhead.features.context import FeatureContext
from playhead.features.generator import GENERATORS, Generator, Keyed, feature_name
from playhead.features.lookup import distinct_keys, find_keys
from playhead.features.state import Key
from playhead.features.table import Block


def _at_own_size(columns: Sequence[Column], rows: Array) -> tuple[list[Array], Array, str]:
    """The columns' values, a block's index, and its table: the side table if they all come from one."""
    first = columns[0]
    table = ""
    if first.link is not None and all(column.table == first.table for column in columns):
        if len(first.values) <= len(rows):
            return [column.values for column in columns], first.link[rows], first.table
        table = first.table
    return [column.at(rows) for column in columns], np.arange(len(rows), dtype=np.int32), table


def _sparse(*given: Any, shape: tuple[int, int] | None = None) -> Any:
    from scipy.sparse import csr_array

    return csr_array(*given, shape=shape, dtype=np.float32)


def _one_hot(places: Array, width: int) -> Any:
    """A 1 at each place, and an empty row for -1."""
    found = np.flatnonzero(places >= 0)
    return _sparse((np.ones(len(found)), (found, places[found])), shape=(len(places), width))


@GENERATORS.register
class OneHot(Keyed):
    """A 0/1 column for each value of each key. A key of several columns is their cross."""

    kind: str = "one_hot"

    example: ClassVar[dict[str, object]] = {"keys": ["genre", ["genre", "flow"]]}

    def fit(self, context: FeatureContext) -> Arrays:
        fitted = {}
        for i, key in enumerate(self.all_keys()):
            table = distinct_keys([context.ids(name) for name in key])[0]
            is_column = [name in context.log.vocabularies for name in key]
            fitted[f"keys{i}"] = table[:, (table[is_column] > 0).all(axis=0)]
        return fitted

    def blocks(self, context: FeatureContext, rows: Array) -> Iterator[Block]:
        log = context.log
        for i, key in enumerate(self.all_keys()):
            table = context.fitted(self)[f"keys{i}"]
            columns = [
                log.column(n, "id") if n in log.vocabularies else Column(context.ids(n).codes)
                for n in key
            ]
            values, index, home = _at_own_size(columns, rows)
            places = find_keys(
                table, [Ids(codes, int(codes.max(initial=0)) + 1) for codes in values]
            )
            yield Block(
                self._names(context, key, table), _one_hot(places, table.shape[1]), index, home, key
            )

    def _names(self, context: FeatureContext, key: Key, table: Array) -> list[str]:
        lines = []
        for name, codes in zip(key, table, strict=True):
            vocabulary = context.log.vocabularies.get(name)
            lines.append(
                [f"{name}={label}" for label in (vocabulary.names(codes) if vocabulary else codes)]
            )
        return [feature_name(self.kind, parts) for parts in zip(*lines, strict=True)]


class _OfNumbers(Generator):
    names: Names = Field(min_length=1)

    example: ClassVar[dict[str, object]] = {"names": ["duration"]}

    def needs(self, data: Data) -> Iterator[Need]:
        return (Need(name, "number", f"names[{i}]") for i, name in enumerate(self.names))

    def _filled(self, context: FeatureContext) -> Iterator[Array]:
        for name in self.names:
            values = context.log.numbers(name)
            values = values[~np.isnan(values)]
            yield np.sort(values) if len(values) else np.zeros(1)


@GENERATORS.register
class Scale(_OfNumbers):
    """(x − low) / (high − low), where `range` is [low, high]: by default each column's least and greatest value."""

    kind: str = "scale"
    range: tuple[float, float] | None = None

    def fit(self, context: FeatureContext) -> Arrays:
        return {
            "ranges": np.array(
                [self.range or (values[0], values[-1]) for values in self._filled(context)], float
            )
        }

    def blocks(self, context: FeatureContext, rows: Array) -> Iterator[Block]:
        for name, (low, high) in zip(self.names, context.fitted(self)["ranges"], strict=True):
            (values,), index, home = _at_own_size([context.log.column(name, "number")], rows)
            yield Block(
                [f"scale({name})"],
                _sparse((values[:, None] - low) / (high - low or 1)),
                index,
                home,
                (name,),
            )


@GENERATORS.register
class Buckets(_OfNumbers):
    """A 0/1 column for each bucket of a number: cut at `edges`, or else into `n` parts with equally many rows.

    The bucket is also a key, such as `buckets.age`.
    """

    kind: str = "buckets"
    n: int = Field(10, ge=2, le=1000)
    edges: tuple[float, ...] = ()
    columns: bool = True
    """With false, it gives the keys alone."""

    def provides(self) -> Iterator[Need]:
        return (Need(f"{self.label}.{name}", "id") for name in self.names)

    def fit(self, context: FeatureContext) -> Arrays:
        quantiles = (
            values[np.arange(1, self.n) * len(values) // self.n] for values in self._filled(context)
        )
        return {f"edges{i}": np.unique(self.edges or edges) for i, edges in enumerate(quantiles)}

    def _buckets(self, context: FeatureContext, name: str, values: Array) -> tuple[Array, Array]:
        edges = context.fitted(self)[f"edges{self.names.index(name)}"]
        return np.where(np.isnan(values), -1, np.searchsorted(edges, values, side="right")).astype(
            np.int32
        ), edges

    def key(self, context: FeatureContext, name: str) -> Ids:
        name = name.removeprefix(f"{self.label}.")
        buckets, edges = self._buckets(context, name, context.log.numbers(name))
        return Ids(buckets + 1, len(edges) + 2)

    def blocks(self, context: FeatureContext, rows: Array) -> Iterator[Block]:
        for name in self.names if self.columns else ():
            (values,), index, home = _at_own_size([context.log.column(name, "number")], rows)
            buckets, edges = self._buckets(context, name, values)
            names = [
                f"bucket({name} below {edges[0]:g})",
                *(f"bucket({name}>={edge:g})" for edge in edges),
            ]
            yield Block(names, _one_hot(buckets, len(names)), index, home, (name,))


@GENERATORS.register
class Tags(Generator):
    """A set: the `ticked` columns that hold 1, or the tags in a `column` of lists such as `a|b` or `['a', 'b']`.

    Each of a row's n members weighs (n + offset) ** -power. A column of lists keeps its `most` frequent tags. If
    none of its values has a comma, a semicolon or a bar, spaces separate them.
    """

    kind: str = "tags"
    column: str | None = None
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

    def needs(self, data: Data) -> Iterator[Need]:
        if self.column:
            yield Need(self.column, "id", "column")
        yield from (Need(name, "number", f"ticked[{i}]") for i, name in enumerate(self.ticked))

    def fit(self, context: FeatureContext) -> Arrays:
        if not self.column:
            return {}
        ids = context.log.ids(self.column)
        counts = Counter[str]()
        rows = np.bincount(ids.codes, minlength=ids.size)
        vocabulary = context.log.vocabularies[self.column]
        at_spaces = vocabulary.has_tags_at_spaces()
        for tags, count in zip(vocabulary.tags(np.arange(ids.size), at_spaces), rows, strict=True):
            counts.update(dict.fromkeys(tags, count))
        most_frequent = sorted(+counts, key=lambda tag: (-counts[tag], tag))[: self.most]
        return {"tags": np.array(sorted(most_frequent), str), "at_spaces": np.array(at_spaces)}

    def blocks(self, context: FeatureContext, rows: Array) -> Iterator[Block]:
        log = context.log
        if self.column:
            places = {tag: i for i, tag in enumerate(context.fitted(self)["tags"].tolist())}
            (codes,), index, home = _at_own_size([log.column(self.column, "id")], rows)
            distinct, codes = np.unique(codes, return_inverse=True)
            lists = log.vocabularies[self.column].tags(
                distinct, bool(context.fitted(self).get("at_spaces", False))
            )
            sets = [[places[tag] for tag in tags if tag in places] for tags in lists]
            starts = np.cumsum([0, *map(len, sets)])
            members = [place for found in sets for place in found]
            matrix = _sparse(
                (np.ones(len(members)), members, starts), shape=(len(sets), len(places))
            )[codes]
            names = [f"tags({self.column}={tag})" for tag in places]
        else:
            values, index, home = _at_own_size(
                [log.column(name, "number") for name in self.ticked], rows
            )
            matrix = _sparse(np.array([v == 1 for v in values]).T)
            names = [f"tags({name})" for name in self.ticked]
        sizes = np.diff(matrix.indptr)
        matrix.data *= (np.repeat(sizes, sizes) + float(self.offset)) ** -float(self.power)
        yield Block(names, matrix, index, home, (self.column or self.label,))
