"""Features of a row's own columns."""

import zoneinfo
from collections.abc import Iterator
from functools import partial
from typing import Annotated, ClassVar, Literal, get_args, override

import numpy as np
import pandas as pd
from pydantic import AfterValidator, BeforeValidator, Field

from playhead.base.arrays import Array
from playhead.base.settings import SECOND, Names, as_list
from playhead.data.ids import Ids
from playhead.data.log import Log
from playhead.data.settings import Data, Need
from playhead.features.context import FeatureContext, View
from playhead.features.generator import GENERATORS, Generator, Part, feature_name, require_time
from playhead.history.clocks import Clock

HOUR = 3600
DAY = 24 * HOUR
FIRST_WEEKDAY = 3
"""1 January 1970 was a Thursday."""
DATE_OFFSET = 110_000
"""Days that are added to a date, since a code cannot be negative, and a time can be 292 years
before 1970."""

Unit = Literal["hour", "weekday", "month", "date"]


class _OfOwnRow(Generator):
    """A generator whose features need no other row."""

    splits_by_key: ClassVar[bool] = True

    @override
    def minds_ties(self, log: Log) -> bool:
        return False


@GENERATORS.register
class Columns(_OfOwnRow):
    """Columns as they are. A date gives its seconds, and a text its place among the training file's
    sorted values.
    """

    kind: str = "columns"
    names: Names = Field(min_length=1)

    example: ClassVar[dict[str, object]] = {"names": ["duration", "genre"]}

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        return (Need(name, "plain", f"names[{i}]") for i, name in enumerate(self.names))

    @override
    def parts(self, context: FeatureContext) -> Iterator[Part]:
        return (Part([name], partial(self._fill, name)) for name in self.names)

    def _fill(self, name: str, view: View, _: Ids, out: Array) -> None:
        log = view.log
        values = log.column(name, "plain").at(view.rows)
        out[0] = values
        if log.facts.role(name, "plain") == "id":
            is_blank = values == 0
            is_new = values >= log.vocabularies[name].known
            out[0, is_blank | is_new] = np.nan


def _check_timezone(name: str) -> str:
    if name != "UTC" and name not in zoneinfo.available_timezones():
        raise ValueError(f"{name!r} is no time zone. Name one like Europe/Paris.")
    return name


@GENERATORS.register
class Calendar(_OfOwnRow):
    """Parts of the time: `hour`, `weekday` (Monday is 0), `month` and `date` (days since 1970).

    Each is also a key, such as `calendar.date`.
    """

    kind: str = "calendar"
    units: Annotated[tuple[Unit, ...], BeforeValidator(as_list)] = ("hour", "weekday")
    timezone: Annotated[str, AfterValidator(_check_timezone)] = "UTC"
    """Where the clocks are, such as `Europe/Paris`."""

    @override
    def check(self, data: Data, clock: Clock) -> None:
        require_time(data)

    @override
    def provides(self) -> Iterator[Need]:
        return (Need(f"{self.label}.{unit}", "id") for unit in get_args(Unit))

    @override
    def parts(self, context: FeatureContext) -> Iterator[Part]:
        return (Part([f"{self.label}.{unit}"], partial(self._fill, unit)) for unit in self.units)

    def _fill(self, unit: str, view: View, _: Ids, out: Array) -> None:
        out[0] = _calendar(unit, self._local_seconds(view.own(view.log.when)))

    @override
    def key(self, context: FeatureContext, name: str) -> Ids:
        unit = name.rpartition(".")[2]
        offset = DATE_OFFSET if unit == "date" else 0
        seconds = self._local_seconds(context.log.when)
        codes = _calendar(unit, seconds).astype(np.int32) + np.int32(offset)
        return Ids(codes, int(codes.max(initial=0)) + 1)

    def _local_seconds(self, times: Array) -> Array:
        if self.timezone != "UTC":
            instants = pd.DatetimeIndex(times, tz="UTC")
            times = instants.tz_convert(self.timezone).tz_localize(None).asi8
        return times / SECOND


def _calendar(unit: str, seconds: Array) -> Array:
    days = np.floor(seconds / DAY)
    if unit == "hour":
        return (seconds - days * DAY) / HOUR
    if unit == "weekday":
        return (days + FIRST_WEEKDAY) % 7
    if unit == "month":
        dates = days.astype(np.int64).astype("datetime64[D]")
        months_since_1970 = dates.astype("datetime64[M]").astype(np.int64)
        return months_since_1970 % 12 + 1
    return days


@GENERATORS.register
class Age(_OfOwnRow):
    """Days from a date, such as the item's release, to the row's time."""

    kind: str = "age"
    names: Names = Field(min_length=1)

    example: ClassVar[dict[str, object]] = {"names": ["released"]}

    @override
    def check(self, data: Data, clock: Clock) -> None:
        require_time(data)

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        return (Need(name, "date", f"names[{i}]") for i, name in enumerate(self.names))

    @override
    def parts(self, context: FeatureContext) -> Iterator[Part]:
        for name in self.names:
            yield Part([feature_name("age", (name,))], partial(self._fill, name))

    def _fill(self, name: str, view: View, _: Ids, out: Array) -> None:
        now = view.own(view.context.seconds)
        then = view.log.column(name, "date").at(view.rows)
        out[0] = (now - then) / DAY
