"""Features of a row's own columns."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from playhead.base.arrays import Array
from playhead.base.settings import Names, as_list
from playhead.data.ids import Ids
from playhead.data.log import Log
from playhead.data.settings import Data, Need
from playhead.features.context import FeatureContext, View
from playhead.features.generator import GENERATORS, Generator, Part, feature_name, require_time
from playhead.history.clocks import Clock

DAY = 86400


class _OfOwnRow(Generator):
    splits_by_key: ClassVar[bool] = True

    def minds_ties(self, log: Log) -> bool:
        return False


@GENERATORS.register
class Columns(_OfOwnRow):
    """Columns as they are. A date gives its seconds, and a text its place among the training file's sorted values."""

    kind: str = "columns"
    names: Names = Field(min_length=1)

    example: ClassVar[dict[str, object]] = {"names": ["duration", "genre"]}

    def needs(self, data: Data) -> Iterator[Need]:
        return (Need(name, "plain", f"names[{i}]") for i, name in enumerate(self.names))

    def parts(self, context: FeatureContext) -> Iterator[Part]:
        return (Part([name], partial(self._fill, name)) for name in self.names)

    def _fill(self, name: str, view: View, _: Ids, out: Array) -> None:
        out[0] = values = view.log.column(name, "plain").at(view.rows)
        if view.log.facts.role(name, "plain") == "id":
            out[0, (values == 0) | (values >= view.log.vocabularies[name].known)] = np.nan


@GENERATORS.register
class Calendar(_OfOwnRow):
    """Parts of the time, in UTC: `hour`, `weekday` (Monday is 0), `month` and `date` (days since 1970).

    Each is also a key, such as `calendar.date`.
    """

    kind: str = "calendar"
    units: Annotated[
        tuple[Literal["hour", "weekday", "month", "date"], ...], BeforeValidator(as_list)
    ] = (
        "hour",
        "weekday",
    )

    def check(self, data: Data, clock: Clock) -> None:
        require_time(data)

    def provides(self) -> Iterator[Need]:
        return (Need(f"{self.label}.{unit}", "id") for unit in ("hour", "weekday", "month", "date"))

    def parts(self, context: FeatureContext) -> Iterator[Part]:
        return (Part([f"{self.label}.{unit}"], partial(self._fill, unit)) for unit in self.units)

    def _fill(self, unit: str, view: View, _: Ids, out: Array) -> None:
        out[0] = _calendar(unit, view.own(view.context.seconds))

    def key(self, context: FeatureContext, name: str) -> Ids:
        unit = name.rpartition(".")[2]
        offset = 110_000 if unit == "date" else 0  # a time can be 292 years before 1970
        codes = _calendar(unit, context.seconds).astype(np.int32) + np.int32(offset)
        return Ids(codes, int(codes.max(initial=0)) + 1)


def _calendar(unit: str, seconds: Array) -> Array:
    days = np.floor(seconds / DAY)
    if unit == "month":
        return (
            days.astype(np.int64).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
            % 12
            + 1
        )
    return (
        (seconds - days * DAY) / 3600
        if unit == "hour"
        else (days + 3) % 7
        if unit == "weekday"
        else days
    )


@GENERATORS.register
class Age(_OfOwnRow):
    """Days from a date, such as the item's release, to the row's time."""

    kind: str = "age"
    names: Names = Field(min_length=1)

    example: ClassVar[dict[str, object]] = {"names": ["released"]}

    def check(self, data: Data, clock: Clock) -> None:
        require_time(data)

    def needs(self, data: Data) -> Iterator[Need]:
        return (Need(name, "date", f"names[{i}]") for i, name in enumerate(self.names))

    def parts(self, context: FeatureContext) -> Iterator[Part]:
        return (
            Part([feature_name("age", (name,))], partial(self._fill, name)) for name in self.names
        )

    def _fill(self, name: str, view: View, _: Ids, out: Array) -> None:
        out[0] = (
            view.own(view.context.seconds) - view.log.column(name, "date").at(view.rows)
        ) / DAY
