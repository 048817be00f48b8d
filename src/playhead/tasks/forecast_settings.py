"""The `forecast` section of a config."""

import itertools
import re
from typing import Annotated

from pydantic import AfterValidator, Field

from playhead.base.settings import UNITS, Duration, Settings, nanoseconds
from playhead.data.derive import FILTER, VALUE
from playhead.data.settings import Need

OF_EVENTS = ("any", "none", "count")
OF_VALUES = re.compile(r"(?P<how>sum|mean|max)\s*\((?P<sql>.+)\)", re.IGNORECASE | re.DOTALL)


def _closes_a_bracket_early(sql: str) -> bool:
    unquoted = re.sub(r"'[^']*'|\"[^\"]*\"", "", sql)
    depths = itertools.accumulate({"(": 1, ")": -1}.get(letter, 0) for letter in unquoted)
    return any(depth < 0 for depth in depths)


def _check_value(value: str) -> str:
    value = value.strip()
    if value.lower() in OF_EVENTS:
        return value.lower()
    match = OF_VALUES.fullmatch(value)
    if not match or _closes_a_bracket_early(match["sql"]):
        raise ValueError("should be any, none, count, or one sum, mean or max, as in sum(a - b).")
    return value


class Forecast(Settings):
    """What each user will do within a horizon after a cut-off."""

    value: Annotated[str, AfterValidator(_check_value)]
    """`any` (the chance of an event), `none` (churn), `count`, or `sum`, `mean` or `max` of SQL
    over an event, such as `sum(quantity * price)`."""
    horizon: Duration
    log: str | None = None
    """The further log whose events count. The main log by default."""
    where: str | None = None
    """SQL that chooses the events that count."""
    active: Duration | None = None
    """Forecast only the users with an event at most so long before the cut-off."""
    cutoffs: int = Field(6, ge=1, le=100)
    """How many cut-offs the models train on, if the log is long enough."""
    most_queries: int = Field(600_000, ge=100)
    """Where users and cut-offs make more queries, the models train on a sample of the users."""

    @property
    def how(self) -> str:
        """The value's first word, such as `any` or `sum`."""
        match = OF_VALUES.fullmatch(self.value)
        return match["how"].lower() if match else self.value

    @property
    def sql(self) -> str | None:
        """The expression whose sum, mean or maximum it is."""
        match = OF_VALUES.fullmatch(self.value)
        return match["sql"].strip() if match else None

    @property
    def is_chance(self) -> bool:
        """Whether it forecasts a chance, and not an amount."""
        return self.how in ("any", "none")

    @property
    def value_column(self) -> str | None:
        """The derived column that stands for `sql`."""
        return self.sql and VALUE + self.sql

    @property
    def filter_column(self) -> str | None:
        """The one that stands for `where`."""
        return self.where and FILTER + self.where

    def needs(self) -> list[Need]:
        """Return the columns to read of the log whose events count."""
        columns = {"forecast.value": self.value_column, "forecast.where": self.filter_column}
        return [
            Need(column, "number", path, own_row=False, is_sql=True)
            for path, column in columns.items()
            if column
        ]

    def visit_gap(self) -> int:
        """Return how far apart, in nanoseconds, the events of one visit may be."""
        return min(12 * UNITS["h"], nanoseconds(self.horizon) // 50)

    def in_words(self) -> str:
        """Return what is forecast, such as "the chance of no event in the next 90d"."""
        events = f" in {self.log}" if self.log else ""
        events += f" where {self.where}" if self.where else ""
        what = {
            "any": f"the chance of an event{events}",
            "none": f"the chance of no event{events}",
            "count": f"the number of events{events}",
        }
        return f"{what.get(self.how, self.value + events)} in the next {self.horizon}"
