"""What a survey is told, and what it finds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from playhead.auto.survey.profile import Profile
from playhead.base.arrays import Array
from playhead.base.settings import as_list
from playhead.base.work import in_parallel
from playhead.data.ids import TooMuchText, spell_rows
from playhead.data.numbers import find_classes, is_filled, to_labels
from playhead.data.settings import Join
from playhead.data.tables import Table, loose

ALL = "all"
"""As a known column, it stands for every column."""


@dataclass(frozen=True)
class Choices:
    """The flags of `init`."""

    target: str
    user: Sequence[str] = ()
    item: str | None = None
    time: str | None = None
    time_format: str | None = None
    positive: str | None = None
    known: Collection[str] = ()
    outcomes: Collection[str] = ()
    clock: str | None = None
    decimal: str | None = None

    def calls_known(self, name: str) -> bool:
        """By its name, and not just as one of all."""
        return is_among(name, self.known)

    def calls_outcome(self, name: str) -> bool:
        return is_among(name, self.outcomes)


@dataclass(frozen=True)
class Described:
    """A column that can feed features."""

    profile: Profile
    """With a code for each row of the log."""
    about: frozenset[str]
    """Of `user` and `item`, those that it describes. Neither, if it describes the event."""
    table: str = ""

    @property
    def name(self) -> str:
        return self.profile.name


@dataclass
class Survey:
    train: Table
    test: Table | None
    choices: Choices
    roles: dict[str, Any] = field(default_factory=dict)
    """The `data` section, without its files."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For the roles that were found, not given."""
    formats: dict[str, str] = field(default_factory=dict)
    joins: list[tuple[Join, str]] = field(default_factory=list)
    """Each with the reason for it."""
    side_tables: list[Table] = field(default_factory=list)
    columns: list[Described] = field(default_factory=list)
    """Those that are known beforehand."""
    held_back: dict[str, str] = field(default_factory=dict)
    """The outcomes, each with the reason."""
    outcomes: list[Profile] = field(default_factory=list)
    """Those of them whose history can be features."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The columns that are of no use, each with the reason."""
    times: Array | None = None
    """In nanoseconds."""

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        return profiles_of(self.train, self.choices.decimal)

    @cached_property
    def user_codes(self) -> Array:
        names = self.roles.get("user", [])
        if not names:
            return np.zeros(len(self.train), np.int32)
        if len(names) == 1:
            return self.profiles[names[0]].codes
        return spell_rows([self.train.cells(name).values for name in names])[0]

    @property
    def owners(self) -> dict[str, Array]:
        """The codes of the user and, if there is one, of the item."""
        owners = {"user": self.user_codes}
        if "item" in self.roles:
            owners["item"] = self.profiles[self.roles["item"]].codes
        return owners

    @cached_property
    def labels(self) -> Array:
        return to_labels(self.train.cells(self.roles["target"]), self.classes, self.choices.decimal)

    @cached_property
    def classes(self) -> list[str] | None:
        target = self.train.cells(self.roles["target"])
        return find_classes(
            target, self.roles.get("task"), self.roles.get("positive"), self.choices.decimal
        )

    @cached_property
    def has_unlabelled_test(self) -> bool:
        """Only such a file shows which columns are there when a prediction is needed."""
        if self.test is None or not len(self.test):
            return False
        name = self.test.find(self.roles["target"])
        return name is None or not is_filled(self.test, name)

    @property
    def free(self) -> list[Profile]:
        """The log's columns that have no role yet."""
        roles = ("target", "user", "item", "time", "id", "weight")
        taken = {name for role in roles for name in as_list(self.roles.get(role, ()))}
        return [profile for name, profile in self.profiles.items() if name not in taken]

    def assign(self, role: str, value: Any, reason: str) -> None:
        self.roles[role] = value
        self.reasons[role] = reason

    def in_test(self, name: str) -> bool:
        """Whether an unlabelled test file has values in this column."""
        if self.test is None or not self.has_unlabelled_test:
            return False
        own = self.test.find(name)
        return own is not None and is_filled(self.test, own)

    def in_order(self) -> Array:
        """The rows by time or, without any, as they are."""
        return (
            np.arange(len(self.train))
            if self.times is None
            else np.argsort(self.times, kind="stable")
        )


def profiles_of(table: Table, decimal: str | None) -> dict[str, Profile]:
    """Of the columns that have a name, and few enough different texts to be of any use."""

    def profile(name: str) -> Profile | None:
        try:
            return Profile.of(table.cells(name), decimal)
        except TooMuchText:
            return None

    return {
        found.name: found
        for found in in_parallel(profile, filter(None, table.arrow.column_names))
        if found
    }


def is_among(name: str, names: Collection[str]) -> bool:
    """A side table's `users.age` answers to that, and `age` to either."""
    return any(loose(name) in (loose(other), loose(other.partition(".")[2])) for other in names)
