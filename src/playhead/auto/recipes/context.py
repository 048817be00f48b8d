"""What every recipe works with: the log's columns sorted by their use, and a document to fill."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from playhead.auto.document import Document, label
from playhead.auto.recipes.duration import find_duration
from playhead.auto.survey import Described, Survey
from playhead.auto.survey.profile import Kind, Profile, determines
from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.settings import nanoseconds
from playhead.data.log import Log
from playhead.data.settings import Data
from playhead.features import GENERATORS
from playhead.history.clocks import Clock
from playhead.history.keys import combine
from playhead.history.rounds import count_rounds
from playhead.validation.splits import Validation

KeyLike = str | list[str]
"""A key as a config has it: one column, or several that are taken together."""

LEAST_KEY_ENTROPY = 0.2
"""A column with less has nearly one value, so its statistics would be those of the whole log."""
SMALL_CATEGORY = 100
"""About the most values of a number that serves as a key, or of an id that trees take as it is."""
TIME_SCALES = ("1s", "20s", "10m", "6h", "7d", "180d")
"""Each is some thirty times the one before."""


@dataclass
class RecipeContext:
    """What a recipe knows about the log, and the document in which it writes its choices."""

    survey: Survey
    log: Log
    """The training log, with only its roles and the columns that the clock needs."""
    clock: Clock
    validation: Validation
    document: Document

    def add_feature(self, reason: str, kind: str, **settings: Any) -> bool:
        """Declare a generator, with `reason` as its comment, and return whether it was declared.

        It is left out if a setting is an empty list, so that it has nothing to work on, or if the
        log, the clock or a missing library rules it out. A key that is given twice counts once.
        """
        if any(value == [] for value in settings.values()):
            return False
        if "keys" in settings:
            settings["keys"] = _without_repeats(settings["keys"])
        entry = {"kind": kind, **settings}
        try:
            generator = GENERATORS.build(entry)
            generator.check(self.data, self.clock)
            generator.require_libraries()
        except InputError:
            return False
        self.document.append(["features"], entry, reason)
        return True

    def add_model(self, reason: str, kind: str, **settings: Any) -> None:
        """Declare a model, with `reason` as its comment."""
        self.document.append(["models"], {"kind": kind, **settings}, reason)

    def derive(self, name: str, sql: str, columns: list[str], reason: str) -> str:
        """Declare a derived column, and return its name.

        In `sql`, `{0}` stands for the first of the `columns`, `{1}` for the second, and so on.
        """
        self.document.put(["data", "derive", name], sql.format(*map(quoted, columns)), reason)
        return name

    def declared_features(self) -> list[str]:
        """Return the names of the generators declared so far, as a model's `use` takes them."""
        return _without_repeats([label(entry) for entry in self.document.entries("features")])

    @property
    def data(self) -> Data:
        """The roles of the log's columns."""
        return self.log.data

    @property
    def is_regression(self) -> bool:
        """Whether the target is a number, and not one of two classes."""
        return self.survey.classes is None

    @property
    def user(self) -> KeyLike:
        """The key of the user."""
        return list(self.data.user) if len(self.data.user) > 1 else self.data.user[0]

    @property
    def items(self) -> list[str]:
        """The item's column in a list, which is empty if the log has no item."""
        return [self.data.item] if self.data.item else []

    def with_user(self, names: list[str]) -> list[KeyLike]:
        """Return a key for each column together with the user, or alone in a log without users."""
        if not self.data.has_users:
            return list(names)
        return [[*self.data.user, name] for name in names]

    def of_kind(self, kind: Kind) -> list[Described]:
        """Return the columns of one kind that are known before the event."""
        return [column for column in self.survey.columns if column.profile.kind == kind]

    def names_of_kind(self, kind: Kind) -> list[str]:
        """Return the names of the columns of one kind that are known before the event."""
        return [column.name for column in self.of_kind(kind)]

    def measures(self) -> list[Described]:
        """Return the known columns of numbers that are neither categories nor 0/1 flags."""
        return [
            column
            for column in self.of_kind("number")
            if not column.profile.is_category and not column.profile.is_flag
        ]

    def count_values(self, name: str) -> int:
        """Return how many distinct values a known column has."""
        column = next(column for column in self.survey.columns if column.name == name)
        return column.profile.distinct

    def categories(self, *about: str, most: int, most_values: float = np.inf) -> list[str]:
        """Return the columns that make good keys, the finest first.

        A column that says nearly the same as the item, or as one before it, is left out.

        Args:
            about: What they describe: "user", "item" or both. With neither, the event itself.
            most: How many to return at most.
            most_values: How many distinct values each may have.
        """
        candidates = [
            column.profile
            for column in self.survey.columns
            if column.about == set(about)
            and column.name not in self.sessions
            and _can_be_key(column.profile)
            and column.profile.distinct <= most_values
        ]
        items = [self.survey.profiles[name] for name in self.items]
        chosen: list[Profile] = []
        for profile in sorted(candidates, key=lambda profile: -profile.entropy):
            if len(chosen) == most:
                break
            if not any(profile.is_twin_of(other) for other in items + chosen):
                chosen.append(profile)
        return [profile.name for profile in chosen]

    def plain_columns(self) -> list[str]:
        """Return the columns that trees can take as they are: numbers, and small categories."""
        return [column.name for column in self.survey.columns if _suits_trees(column.profile)]

    @cached_property
    def has_repeats(self) -> bool:
        """Whether users come back to items, in more than a stray row or two of each thousand."""
        if not self.data.item:
            return False
        pairs = combine([self.log.users, self.log.ids(self.data.item)])
        distinct_pairs = np.count_nonzero(np.bincount(pairs.codes))
        return bool(distinct_pairs < 0.998 * len(self.log))

    @cached_property
    def sessions(self) -> list[str]:
        """The columns of ids that each belong to one user, such as a visit's."""
        return [
            column.name
            for column in self.of_kind("id")
            if not column.about and determines(column.profile.codes, self.survey.user_codes)
        ]

    @cached_property
    def rounds(self) -> Array:
        """Each row's round, counted back from its user's last row, as a model's `window` is."""
        position = self.clock.position(self.log)
        return count_rounds(self.log.users.codes, position, self.clock.matching(self.log))

    @cached_property
    def time_scales(self) -> list[str]:
        """The three longest time scales that are shorter than the log. Without times, none."""
        if not self.data.time:
            return []
        # A few stray times must not stretch the span.
        span = np.ptp(np.quantile(self.log.when, [0.01, 0.99]))
        shorter = [scale for scale in TIME_SCALES if nanoseconds(scale) < span]
        return shorter[-3:]

    @cached_property
    def duration(self) -> dict[str, str] | None:
        """The `duration` and `unit` of a `listen_ratio`, if the log has times and durations."""
        return find_duration(self.log, [column.profile for column in self.of_kind("number")])


def quoted(name: str) -> str:
    """Return the name of a column or a feature as SQL needs it."""
    return '"' + name.replace('"', '""') + '"'


def _without_repeats(values: list[Any]) -> list[Any]:
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _can_be_key(profile: Profile) -> bool:
    if profile.entropy <= LEAST_KEY_ENTROPY:
        return False
    if profile.kind in ("id", "tags"):
        return True
    return profile.is_category and profile.distinct < SMALL_CATEGORY


def _suits_trees(profile: Profile) -> bool:
    if profile.is_dirty:
        return False
    if profile.kind == "id":
        return profile.distinct <= SMALL_CATEGORY
    return profile.kind == "number"
