"""What a survey is told, and what it finds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from playhead.auto.survey.profile import Profile
from playhead.base.arrays import Array
from playhead.base.settings import as_list
from playhead.base.work import in_parallel
from playhead.data.ids import TooMuchText, spell_rows
from playhead.data.numbers import find_classes, is_filled, to_labels
from playhead.data.settings import Data, Join
from playhead.data.tables import Table, loose
from playhead.tasks.forecast_settings import Forecast

ALL = "all"
"""Among the known columns, this name stands for every column."""
COLUMN_ROLES = ("target", "user", "item", "time", "id", "weight")


@dataclass(frozen=True)
class Choices:
    """What the user has chosen with the flags of `init`."""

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
    forecast: Forecast | None = None

    def calls_known(self, name: str) -> bool:
        """Return whether `--known` names this column itself, and not just as one of all."""
        return is_among(name, self.known)

    def trusts(self, name: str) -> bool:
        """Return whether `--known` covers this column, by its name or as one of all."""
        return self.calls_known(name) or ALL in self.known

    def calls_outcome(self, name: str) -> bool:
        """Return whether `--outcome` names this column."""
        return is_among(name, self.outcomes)

    @property
    def clock_needs_no_times(self) -> bool:
        """Whether `--clock` says that the log can do without times."""
        return self.clock in ("order", "folds")


@dataclass(frozen=True)
class Described:
    """A column that can feed features, and what it describes."""

    profile: Profile
    """It has a code for each row of the log, even if the column is in a side table."""
    about: frozenset[str]
    """Of `user` and `item`, those that it describes. Neither, if it describes the event."""
    table: str = ""
    """The name of its side table, if it has one."""

    @property
    def name(self) -> str:
        """The column's name, as a config would write it."""
        return self.profile.name


class ExplainedJoin(NamedTuple):
    """A join, and the comment that goes with it in the config."""

    join: Join
    reason: str


class FurtherSurvey(NamedTuple):
    """What has been found in a further log."""

    name: str
    source: Any
    survey: Survey
    """Its roles and its profiles. It has no labels, and all its columns are history."""
    shared: list[str]
    """The main log's known categories that it has too, beside the user and the item."""
    known_users: float | None = None
    """The share of its rows whose user the main log has, where one column names the user."""


@dataclass
class Survey:
    """A user's tables and what has been found in them so far. Each step of a survey adds to it."""

    train: Table
    test: Table | None
    choices: Choices
    roles: dict[str, Any] = field(default_factory=dict)
    """The config's `data` section, without its files."""
    reasons: dict[str, str] = field(default_factory=dict)
    """The reason for each role that was found, and not given."""
    formats: dict[str, str] = field(default_factory=dict)
    """The config's `data.formats`."""
    joins: list[ExplainedJoin] = field(default_factory=list)
    side_tables: list[Table] = field(default_factory=list)
    logs: list[FurtherSurvey] = field(default_factory=list)
    columns: list[Described] = field(default_factory=list)
    """The columns that are known before the event."""
    texts: list[Described] = field(default_factory=list)
    """The known columns of free text, such as titles, of which only the words are of use."""
    held_back: dict[str, str] = field(default_factory=dict)
    """The outcomes, each with the reason."""
    outcomes: list[Profile] = field(default_factory=list)
    """The outcomes whose history can feed features."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The columns that are of no use, each with the reason."""
    times: Array | None = None
    """Each row's time, in nanoseconds."""

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        """The profiles of the log's own columns, by name."""
        return profiles_of(self.train, self.choices.decimal)

    @cached_property
    def user_codes(self) -> Array:
        """Each row's user. In a log without users, all rows have the same."""
        names = self.roles.get("user", [])
        if not names:
            return np.zeros(len(self.train), np.int32)
        if len(names) == 1:
            return self.profiles[names[0]].codes
        codes, _ = spell_rows([self.train.cells(name).values for name in names])
        return codes

    @property
    def owners(self) -> dict[str, Array]:
        """The codes of what can own an attribute, by role: the user, and the item if any."""
        owners = {"user": self.user_codes}
        if "item" in self.roles:
            owners["item"] = self.profiles[self.roles["item"]].codes
        return owners

    @cached_property
    def labels(self) -> Array:
        """Each row's label as a number, or NaN."""
        return to_labels(self.train.cells(self.roles["target"]), self.classes, self.choices.decimal)

    @cached_property
    def classes(self) -> list[str] | None:
        """The target's two classes, or None for a regression."""
        target = self.train.cells(self.roles["target"])
        return find_classes(
            target, self.roles.get("task"), self.roles.get("positive"), self.choices.decimal
        )

    @cached_property
    def has_unlabelled_test(self) -> bool:
        """Whether there are test rows without labels.

        Only those show which columns are there when a prediction is needed.
        """
        if self.test is None or not len(self.test):
            return False
        name = self.test.find(self.roles["target"])
        return name is None or not is_filled(self.test, name)

    @property
    def free(self) -> list[Profile]:
        """The log's columns that have no role yet."""
        taken = {name for role in COLUMN_ROLES for name in as_list(self.roles.get(role, ()))}
        return [profile for name, profile in self.profiles.items() if name not in taken]

    def assign(self, role: str, value: Any, reason: str) -> None:
        """Record a role that was found, with the reason to show for it."""
        self.roles[role] = value
        self.reasons[role] = reason

    def in_test(self, name: str) -> bool:
        """Return whether an unlabelled test file has values in this column."""
        if self.test is None or not self.has_unlabelled_test:
            return False
        test_name = self.test.find(name)
        return test_name is not None and is_filled(self.test, test_name)

    def test_lacks(self, name: str) -> bool:
        """Return whether there is a test file, and it has no such column."""
        return self.test is not None and self.test.find(name) is None

    def in_memory(self, data: Data) -> Data:
        """Point settings at the tables that have been read: a frame's file is not written yet."""
        joins = []
        for number, join in enumerate(data.joins):
            table = {"file": self.side_tables[number], "name": join.label(number)}
            joins.append(join.model_copy(update=table))
        logs = {
            log.name: data.logs[log.name].model_copy(update={"file": log.survey.train})
            for log in self.logs
        }
        return data.model_copy(update={"joins": tuple(joins), "logs": logs})

    def in_order(self) -> Array:
        """Return the numbers of the rows in the order of time or, without times, of the file."""
        if self.times is None:
            return np.arange(len(self.train))
        return np.argsort(self.times, kind="stable")


def profiles_of(table: Table, decimal: str | None) -> dict[str, Profile]:
    """Profile the columns that have a name, and few enough different texts to be of any use."""

    def profile_column(name: str) -> Profile | None:
        try:
            return Profile.of(table.cells(name), decimal)
        except TooMuchText:
            return None

    names = [name for name in table.arrow.column_names if name]
    profiles = in_parallel(profile_column, names)
    return {profile.name: profile for profile in profiles if profile is not None}


def is_among(name: str, names: Collection[str]) -> bool:
    """Return whether one of the `names` means this column, whatever the case and the spacing.

    A name with its side table, such as `users.age`, also means a column that is called just `age`.
    """
    for other in names:
        _, _, without_table = other.partition(".")
        if loose(name) in (loose(other), loose(without_table)):
            return True
    return False
