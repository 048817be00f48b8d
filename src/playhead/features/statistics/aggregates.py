"""Plain aggregates of a value by key, over windows of time or of rows."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, ClassVar, override

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.settings import Duration, as_list, nanoseconds
from playhead.data.ids import Ids
from playhead.data.settings import Data, Need
from playhead.features.context import FeatureContext, Stream, View
from playhead.features.generator import (
    GENERATORS,
    Part,
    ValueStatistic,
    feature_name,
    require_order,
    require_time,
)
from playhead.features.statistics.windows import ALL_ROWS, Windows, aggregate, parse_how
from playhead.history.clocks import Clock


def _check_how(how: str) -> str:
    parse_how(how)
    return how


How = Annotated[str, AfterValidator(_check_how)]


@GENERATORS.register
class Aggregate(ValueStatistic):
    """Each of `how`, over each window of the key's visible values. Blanks of `of` are skipped.

    Over no values, `count`, `sum` and `distinct` are 0, and the rest are missing. Quantiles are
    exact, and interpolated linearly. `std` divides by n − 1, and `trend` is the least-squares slope
    per day. Without `of`, `count` counts the events, labelled or not. With `count` and `distinct`
    alone, `of` may be a column of ids. Without `span` and `rows`, the window is all history.
    """

    kind: str = "aggregate"
    how: Annotated[tuple[How, ...], BeforeValidator(as_list), Field(min_length=1)]
    """Any of `count`, `sum`, `mean`, `min`, `max`, `std`, `median`, a quantile such as `p90`,
    `distinct` and `trend`."""
    span: Annotated[tuple[Duration, ...], BeforeValidator(as_list)] = ()
    """Each is a window of the events at most that long ago."""
    rows: Annotated[
        tuple[Annotated[int, Field(ge=1, lt=ALL_ROWS)], ...], BeforeValidator(as_list)
    ] = ()
    """Each is a window of the last so many values."""

    example: ClassVar[dict[str, object]] = {
        "keys": ["user", ["user", "genre"]],
        "of": "played",
        "how": ["sum", "max", "median", "distinct"],
    }

    @property
    @override
    def reads_target(self) -> bool:
        return not self.of and set(self.how) != {"count"}

    @override
    def check(self, data: Data, clock: Clock) -> None:
        if self.span:
            self.require_gaps(data, clock)
        if self.rows:
            require_order(clock)
        if "trend" in self.how:
            require_time(data)
        if "distinct" in self.how and not self.of:
            raise InputError("needs `of`, the column whose distinct values it counts.")

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        for need in super().needs(data):
            yield need._replace(role="id") if need.path == "of" and self._takes_ids else need

    @override
    def parts(self, context: FeatureContext) -> Iterator[Part]:
        uses = (self.of,) if self.of else ()
        for key in self.all_keys():
            for hows in self._hows_by_stream():
                for windows, labels in self._windows():
                    names = [
                        feature_name(how, key, *self.options(), *label, *self.filter_options)
                        for label in labels
                        for how in hows
                    ]
                    fill = partial(self._fill, hows, windows)
                    yield Part(names, fill, key, uses, writes_by_read=True)

    @property
    def _takes_ids(self) -> bool:
        return bool(self.of) and set(self.how) <= {"count", "distinct"}

    def _hows_by_stream(self) -> list[tuple[str, ...]]:
        """A count of events follows other steps than the aggregates of their labels do."""
        hows = tuple(dict.fromkeys(self.how))
        if self.of or "count" not in hows or len(hows) == 1:
            return [hows]
        return [("count",), tuple(how for how in hows if how != "count")]

    def _windows(self) -> Iterator[tuple[Windows, list[list[str]]]]:
        """Yield the windows of each kind, with what each adds to a feature's name."""
        if self.span:
            lengths = tuple(map(nanoseconds, self.span))
            yield Windows(lengths, is_by_time=True), [[f"last {span}"] for span in self.span]
        if self.rows:
            labels = [[f"last {count} rows"] for count in self.rows]
            yield Windows(self.rows, is_by_time=False), labels
        if not (self.span or self.rows):
            yield Windows((ALL_ROWS,), is_by_time=False), [[]]

    def _fill(
        self, hows: tuple[str, ...], windows: Windows, view: View, ids: Ids, out: Array
    ) -> None:
        if not self.of and hows == ("count",):
            stream = Stream(view.events, np.zeros(len(view.log), np.float32))
        elif self.of and self._takes_ids and not view.log.is_outcome(self.of):
            stream = view.stream_of_ids(self.of)
        else:
            stream = view.stream(self.of)
        aggregate(view, stream, ids, hows, windows, out)
