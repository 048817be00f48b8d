"""What a generator is: typed settings that say which columns they need and which features they fill."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from playhead.base.arrays import Array, Arrays
from playhead.base.errors import InputError
from playhead.base.settings import Names, Registry, Settings, as_list, wrong
from playhead.data.ids import Ids
from playhead.data.log import Log
from playhead.data.settings import Data, Need
from playhead.history.clocks import Clock

if TYPE_CHECKING:
    from playhead.features.context import FeatureContext, Stream, View
    from playhead.features.table import Block

Key = tuple[str, ...]
MOST_FEATURES = 50_000
PORTABLE = str.maketrans(dict(zip(',:[]{}"\n\r', ";;()()'  ", strict=True)) | {"<": " below "})


@dataclass(frozen=True)
class Part:
    """Some features of a generator. `fill(view, ids, out)` writes `out[feature, read]`, given the ids of `key`."""

    names: list[str]
    fill: Callable[[View, Ids, Array], None]
    key: Key = ()
    uses: tuple[str, ...] = ()
    """The other columns or values that it reads, in case one comes from the snapshot."""


class Generator(Settings):
    kind: str
    name: str | None = None
    """What `use`, and other generators, call this one. Its kind by default."""

    on_snapshot: ClassVar[bool] = False
    """Whether `fit` learns from the snapshot's rows and labels. Otherwise it must not read labels."""
    keeps_warm: ClassVar[bool] = True
    """Whether it remembers history in `view.state` alone. Otherwise a warm run sweeps all history for each call."""
    splits_by_key: ClassVar[bool] = False
    """Whether a feature follows from the rows of its key and from `view.prior` alone, so that a cluster can run it."""
    example: ClassVar[dict[str, object]] = {}
    """Settings for the contract tests, over the columns of `playhead.testing.sample_log`."""

    @property
    def label(self) -> str:
        return self.name or self.kind

    def needs(self, data: Data) -> Iterable[Need]:
        """The columns that it reads, and the keys and values of other generators."""
        return ()

    def check(self, data: Data, clock: Clock) -> None:
        """Raise InputError if it cannot work with these roles and this clock."""

    def minds_ties(self, log: Log) -> bool:
        """Whether the order in which rows of one time fold in could change a feature, if only by rounding."""
        return True

    def require_libraries(self) -> None:
        """Raise InputError if a library that `fit` needs is not installed. A saved run predicts without it."""

    def load(self) -> None:
        """Import the libraries that `fit` needs, so that their own thread pools can be held to one thread."""

    def fit(self, context: FeatureContext) -> Arrays:
        return {}

    def parts(self, context: FeatureContext) -> Iterable[Part]:
        return ()

    def blocks(self, context: FeatureContext, rows: Array) -> Iterable[Block]:
        """Sparse encodings of the rows' own columns."""
        return ()

    def provides(self) -> Iterable[Need]:
        """The keys (role `id`) and values (role `number`) that it offers to other generators."""
        return ()

    def key(self, context: FeatureContext, name: str) -> Ids:
        raise NotImplementedError

    def stream(self, view: View, name: str) -> Stream:
        raise NotImplementedError


GENERATORS = Registry[Generator]("generator")


class Keyed(Generator):
    keys: Annotated[
        tuple[Annotated[Names, Field(min_length=1)], ...],
        BeforeValidator(as_list),
        Field(min_length=1),
    ]
    """Each is a column, or a list of columns taken together."""
    order: int = Field(1, ge=1)
    """2 adds every pair of the keys, and 3 every triple too."""

    example: ClassVar[dict[str, object]] = {"keys": ["user", ["user", "item"]]}

    @model_validator(mode="after")
    def _refuse_an_explosion(self) -> Self:
        count = sum(
            math.comb(len(self.keys), size)
            for size in range(1, min(self.order, len(self.keys)) + 1)
        )
        if count > MOST_FEATURES:
            raise wrong(
                "order",
                f"makes {count:,} keys; the limit is {MOST_FEATURES:,}. Lower it, or list fewer keys.",
            )
        return self

    def all_keys(self) -> list[Key]:
        found: dict[frozenset[str], Key] = {}
        for size in range(1, min(self.order, len(self.keys)) + 1):
            for keys in itertools.combinations(self.keys, size):
                key = tuple(dict.fromkeys(itertools.chain(*keys)))
                found.setdefault(frozenset(key), key)
        return list(found.values())

    def needs(self, data: Data) -> Iterator[Need]:
        return (
            Need(column, "id", f"keys[{i}]") for i, key in enumerate(self.keys) for column in key
        )


class Statistic(Keyed):
    """A running statistic by key. A subclass names its outputs, and runs a kernel along a view's steps."""

    splits_by_key: ClassVar[bool] = True

    def outputs(self) -> list[str]:
        return [self.kind]

    def options(self) -> list[str]:
        """What a feature's name says after its key."""
        return []

    def advance(self, view: View, ids: Ids, out: Array) -> None:
        raise NotImplementedError

    def parts(self, context: FeatureContext) -> Iterator[Part]:
        for key in self.all_keys():
            yield Part(
                [feature_name(output, key, *self.options()) for output in self.outputs()],
                self.advance,
                key,
            )

    def require_gaps(self, data: Data, clock: Clock) -> None:
        """Time gaps need times, and rows of a key that enter history in the order of their times."""
        require_time(data)
        require_order(clock)
        for key in self.all_keys() if clock.kind == "peel" else ():
            if not set(data.user) <= set(key):
                raise InputError(
                    f"on the peel clock, time gaps need keys with the user in them, and {list(key)} has none."
                )


class ValueStatistic(Statistic):
    """A running statistic of a value by key."""

    of: str | None = None
    """The target by default. Or an outcome, any column of numbers, or a value that a generator provides."""

    def needs(self, data: Data) -> Iterator[Need]:
        yield from super().needs(data)
        if self.of and self.of != data.target:
            yield Need(self.of, "number", "of", own_row=False)

    def options(self) -> list[str]:
        return [f"of {self.of}"] if self.of else []

    def parts(self, context: FeatureContext) -> Iterator[Part]:
        return (
            replace(part, uses=(self.of,) if self.of else ()) for part in super().parts(context)
        )


def feature_name(output: str, key: Key, *options: str) -> str:
    """Like `count(user_id)`, or `target_mean(user_id+artist_id; of is_like)`."""
    return portable(f"{output}({'; '.join(['+'.join(key), *options])})")


def portable(name: str) -> str:
    """Without the characters that LightGBM or XGBoost refuse in a feature's name."""
    return name.translate(PORTABLE)


def require_time(data: Data) -> None:
    if not data.time:
        raise InputError("needs times. Name their column in data.time.")


def require_order(clock: Clock) -> None:
    if not clock.has_order:
        raise InputError(
            f"needs rows in order, and the {clock.kind} clock has none. Use time, order or peel."
        )
