"""What every recipe works with: the log's columns sorted by their use, and a document to fill."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from playhead.auto.document import Document, Entry, label
from playhead.auto.recipes.duration import find_duration
from playhead.auto.recipes.scales import spans_for
from playhead.auto.survey import Described, Survey
from playhead.auto.survey.profile import Kind, Profile, determines
from playhead.base.arrays import Array
from playhead.base.errors import InputError
from playhead.base.settings import as_list, nanoseconds
from playhead.base.work import Memo
from playhead.data.ids import Ids
from playhead.data.log import Log
from playhead.data.settings import Data
from playhead.features import GENERATORS
from playhead.history.clocks import Clock, Time
from playhead.history.keys import combine
from playhead.history.rounds import count_rounds
from playhead.tasks.forecast_settings import Forecast
from playhead.validation.splits import Validation

KeyLike = str | list[str]
"""A key as a config has it: one column, or several that are taken together."""

LEAST_KEY_ENTROPY = 0.2
"""A column with less has nearly one value, so its statistics would be those of the whole log."""
SMALL_CATEGORY = 100
"""About the most values of a number that serves as a key, or of an id that trees take as it is."""
DENSE_ROWS = 10
"""In a dense log, users have on average more rows than this."""
TIME_SCALES = ("1s", "20s", "10m", "6h", "7d", "180d")
"""Each is some thirty times the one before."""


class Candidate(NamedTuple):
    """Generators that are declared only if they prove of use."""

    reason: str
    entries: list[Entry]


@dataclass
class RecipeContext:
    """What a recipe knows about the log, and the document in which it writes its choices."""

    survey: Survey
    files: Data
    """The config's `data` section, with its side tables and further logs."""
    log: Log
    """The training log, with only its roles and the columns that the clock needs."""
    clock: Clock
    validation: Validation
    document: Document
    forecast: Forecast | None = None
    flags: dict[str, dict[str, str]] = field(default_factory=dict)
    """By further log, or "" for the main one: the SQL of columns to derive once they are read."""
    candidates: list[Candidate] = field(default_factory=list)
    """All that have been screened, whether they were declared or not."""
    _memo: Memo = field(default_factory=Memo)

    def add_feature(self, reason: str, kind: str, **settings: Any) -> bool:
        """Declare a generator, with `reason` as its comment, and return whether it was declared.

        It is left out if a setting is an empty list, so that it has nothing to work on, or if the
        log, the clock or a missing library rules it out. A key that is given twice counts once.
        """
        if "keys" in settings:
            settings["keys"] = _without_repeats(settings["keys"])
        entry = {"kind": kind, **settings}
        if not self.allows(entry):
            return False
        self.declare([entry], reason)
        return True

    def allows(self, entry: Entry) -> bool:
        """Return whether a generator has something to work on, and suits the log and the clock."""
        if any(value == [] for value in entry.values()):
            return False
        try:
            generator = GENERATORS.build(entry)
            generator.check(self.data, Time() if generator.further_log else self.clock)
            generator.require_libraries()
        except InputError:
            return False
        return True

    def declare(self, entries: list[Entry], reason: str) -> None:
        """Add generators under one comment, with any flags that they read."""
        for entry in entries:
            for name, sql in self.flags_in(entry).items():
                owner = ["data", "logs", entry["log"]] if "log" in entry else ["data"]
                self.document.put([*owner, "derive", name], sql)
            self.document.append(["features"], entry, reason)
            reason = ""

    def flags_in(self, entry: Entry) -> dict[str, str]:
        """Return the SQL of the flag that a generator reads, if it reads one, under its name."""
        flags = self.flags.get(entry.get("log", ""), {})
        return {name: sql for name, sql in flags.items() if name == entry.get("of")}

    def data_for(self, entries: list[Entry]) -> Data:
        """Return `files`, with the columns that are derived so far, and those of these entries."""
        logs = {}
        for name, log in self.files.logs.items():
            derived = log.derive | self.document.get(["data", "logs", name, "derive"], {})
            for entry in entries:
                derived |= self.flags_in(entry) if entry.get("log") == name else {}
            logs[name] = log.model_copy(update={"derive": derived})
        derived = self.document.get(["data", "derive"], {}) | self.files.derive
        for entry in entries:
            derived |= {} if "log" in entry else self.flags_in(entry)
        return self.files.model_copy(update={"derive": derived, "logs": logs})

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

    def is_column(self, key: KeyLike) -> bool:
        """Return whether a key is made of the files' own columns, and of no generator's."""
        return all(name in self._profiles or name in self.data.user for name in as_list(key))

    def spans(self, key: KeyLike) -> list[str]:
        """Return spans of time that suit a key. There are none if it has no windows of time."""
        if not (self.data.time and self.clock.has_order and self.is_column(key)):
            return []
        return self._memo(str(key), lambda: spans_for(self._codes_of(key), self.log.when))

    def _codes_of(self, key: KeyLike) -> Array:
        profiles = [self._profiles[name] for name in as_list(key) if name not in self.data.user]
        parts = [Ids(profile.codes, len(profile.values)) for profile in profiles]
        if len(parts) < len(as_list(key)):
            parts.append(self.log.users)
        return combine(parts).codes

    @cached_property
    def _profiles(self) -> dict[str, Profile]:
        known = {column.name: column.profile for column in self.survey.columns}
        return self.survey.profiles | known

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
    def is_dense(self) -> bool:
        """Whether a user has so many items that their set says something of the user."""
        return bool(self.items) and len(self.log) > DENSE_ROWS * self.log.users.size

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
