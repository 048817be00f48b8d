"""What every recipe works with: the log's columns sorted by their use, and a draft to fill."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from playhead.auto.draft import Draft
from playhead.auto.survey import Described, Survey
from playhead.auto.survey.profile import Kind, determines, named
from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.settings import UNITS, nanoseconds
from playhead.data.log import Log
from playhead.data.settings import Data
from playhead.features import GENERATORS
from playhead.history.clocks import Clock
from playhead.history.keys import combine
from playhead.history.rounds import count_rounds, next_rows
from playhead.validation.splits import Validation

KeyLike = str | list[str]


@dataclass
class RecipeContext:
    survey: Survey
    log: Log
    """The roles, and the columns that the clock needs."""
    clock: Clock
    validation: Validation
    draft: Draft

    @property
    def data(self) -> Data:
        return self.log.data

    @property
    def user(self) -> KeyLike:
        return list(self.data.user) if len(self.data.user) > 1 else self.data.user[0]

    @property
    def items(self) -> list[str]:
        """The item's column, if there is one."""
        return [self.data.item] if self.data.item else []

    def with_user(self, names: list[str]) -> list[KeyLike]:
        return [[*self.data.user, name] if self.data.has_users else name for name in names]

    def feature(self, reason: str, kind: str, **settings: Any) -> bool:
        """Declare a generator, unless it has nothing to work on or the clock rules it out."""
        if any(value == [] for value in settings.values()):
            return False
        if "keys" in settings:
            settings["keys"] = [
                key for i, key in enumerate(settings["keys"]) if key not in settings["keys"][:i]
            ]
        try:
            generator = GENERATORS.build({"kind": kind, **settings})
            generator.check(self.data, self.clock)
            generator.require_libraries()
        except InputError:
            return False
        self.draft.put("features.-", {"kind": kind, **settings}, reason)
        return True

    def model(self, reason: str, kind: str, **settings: Any) -> None:
        self.draft.put("models.-", {"kind": kind, **settings}, reason)

    def derive(self, name: str, sql: str, columns: list[str], reason: str) -> str:
        """`sql` has `{0}` for the first of the columns, and so on. Returns the new column's name."""
        quoted = ['"' + column.replace('"', '""') + '"' for column in columns]
        self.draft.put(f"data.derive.{name}", sql.format(*quoted), reason)
        return name

    @cached_property
    def has_repeats(self) -> bool:
        """Whether users come back to items."""
        if not self.data.item:
            return False
        pairs = combine([self.log.users, self.log.ids(self.data.item)])
        return bool(np.count_nonzero(np.bincount(pairs.codes)) < 0.998 * len(self.log))

    def count_of(self, name: str) -> int:
        """How many values a column has."""
        return next(
            column.profile.distinct for column in self.survey.columns if column.name == name
        )

    def of_kind(self, kind: Kind) -> list[Described]:
        return [column for column in self.survey.columns if column.profile.kind == kind]

    @cached_property
    def sessions(self) -> list[str]:
        """Ids that lie within one user, such as a visit's."""
        ids = [column.profile for column in self.of_kind("id") if not column.about]
        return [
            profile.name for profile in ids if determines(profile.codes, self.survey.user_codes)
        ]

    def keys(self, *about: str, most: int, most_values: float = np.inf) -> list[str]:
        """Categories about the user, the item, both, or the event: the finest first, and no near twins."""
        options = [
            c.profile
            for c in self.survey.columns
            if c.about == set(about) and c.name not in self.sessions
        ]
        options = [
            p
            for p in options
            if p.entropy > 0.2
            and (p.kind in ("id", "tags") or (p.is_category and p.distinct < 100))
        ]
        options = [profile for profile in options if profile.distinct <= most_values]
        chosen = [self.survey.profiles[name] for name in self.items]
        for profile in sorted(options, key=lambda profile: -profile.entropy):
            if len(chosen) < most + len(self.items) and not any(
                profile.is_twin_of(other) for other in chosen
            ):
                chosen.append(profile)
        return [profile.name for profile in chosen[len(self.items) :]]

    def plain_columns(self) -> list[str]:
        """Those that trees can take as they are."""
        profiles = [column.profile for column in self.survey.columns if not column.profile.is_dirty]
        return [
            p.name for p in profiles if p.kind == "number" or (p.kind == "id" and p.distinct <= 100)
        ]

    @cached_property
    def rounds(self) -> Array:
        return count_rounds(
            self.log.users.codes, self.clock.position(self.log), self.clock.matching(self.log)
        )

    @cached_property
    def time_scales(self) -> list[str]:
        """Three half-lives, each some thirty times the one before, that suit the length of the log."""
        if not self.data.time:
            return []
        span = np.ptp(np.quantile(self.log.when, [0.01, 0.99]))
        scales = ["1s", "20s", "10m", "6h", "7d", "180d"]
        return [scale for scale in scales if nanoseconds(scale) < span][-3:]

    @cached_property
    def duration(self) -> dict[str, str] | None:
        """The column of lengths, and its unit: that in which gaps between a user's rows pile up at one length.

        Where they do so in none, the unit in the column's name, or that which makes an item last nearest two minutes.
        """
        options = [
            c.profile
            for c in self.of_kind("number")
            if named(c.name, "duration|length|runtime|dur")
        ]
        if not (options and self.data.time):
            return None
        name = options[0].name
        when = self.log.when
        lengths = options[0].numbers[options[0].codes]
        following = next_rows(self.log.users.codes, when, np.arange(len(when)))
        rows = (following >= 0) & (lengths > 0)
        ratios = (when[following] - when)[rows] / lengths[rows]
        typical = np.median([*lengths[rows][:10_000], 1])

        def fit(unit: str) -> tuple[bool, bool, float]:
            below, at, above = np.histogram(ratios / UNITS[unit], [0.72, 0.9, 1.12, 1.4])[0]
            piles_up = at - max(below, above) > 4 * (at + 1) ** 0.5
            return (
                piles_up,
                named(name, unit),
                -abs(np.log(typical * UNITS[unit] / (2 * UNITS["min"]))),
            )

        return {"duration": name, "unit": max(("s", "ms", "min", "h"), key=fit)}
