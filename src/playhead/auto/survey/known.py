"""Which columns are known before the event.

A column counts as an outcome until something shows otherwise.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from playhead.auto.survey.findings import ALL, Described, Survey, is_among
from playhead.auto.survey.hindsight import GIVEAWAY, Totals, explained, in_bins
from playhead.auto.survey.profile import ID_WORDS, Profile, determines, named
from playhead.base.arrays import Array, chance_of_differing
from playhead.base.errors import InputError, nearest
from playhead.base.settings import SECOND
from playhead.base.sorting import sort_rows
from playhead.data.numbers import to_numbers
from playhead.data.tables import Table

# The reasons for holding columns back. Each completes the words "Held back, since".
NAMED = "--outcome names them"
NOT_IN_TEST = "the test file lacks them"
NOT_SHOWN = "nothing shows that they are known before the event"
HINDSIGHT = (
    "they follow later rows more closely than a real attribute could, as a total over the whole "
    "period does"
)
LATER_DATE = "their dates lie after the event"
BY_OUTCOME = "their table is joined on an outcome"

# The reasons for leaving columns out.
ROW_NUMBERS = "they number the rows"
ONE_VALUE = "they have one value"
UNREADABLE_DATES = "their dates need a pattern in data.formats"
UNIQUE_VALUES = "nearly every row has its own value"

DAY = 86_400
"""The length of a day in seconds."""
MOST_CATEGORIES = 50
MOST_TOTALLED_OUTCOMES = 3
"""A column is compared with the totals of the labels, and of at most so many outcomes."""
FEWEST_DISAGREEMENTS = 7
"""A column is constant within a key only if chance would have made so many rows disagree."""
STANDARD_ERRORS = 3.5
"""Rows whose mean label is further than this from that of all rows differ not just by chance."""


def classify_log_columns(survey: Survey) -> None:
    """Record each of the log's columns without a role as known, held back or left out."""
    tests = HindsightTests(survey)
    for profile in survey.free:
        if profile.is_row_number and not survey.choices.calls_known(profile.name):
            survey.left_out[profile.name] = ROW_NUMBERS
            continue
        owner = _owner_of(survey, profile)
        reason = _why_held_back(survey, tests, profile, owner)
        if reason is not None:
            _hold_back(survey, tests, profile, reason)
            continue
        require_readable(survey, survey.train, profile)
        about = frozenset() if owner is None else frozenset([owner])
        add_known(survey, Described(profile, about), table_rows=len(survey.train))


def _owner_of(survey: Survey, profile: Profile) -> str | None:
    """Return the role that settles a column's value, blanks aside. The item goes first."""
    is_filled = profile.codes > 0
    is_partly_blank = is_filled.any() and not is_filled.all()
    for role, owner_codes in reversed(survey.owners.items()):
        if determines(owner_codes, profile.codes):
            return role
        if is_partly_blank and determines(owner_codes[is_filled], profile.codes[is_filled]):
            return role
    return None


def _why_held_back(
    survey: Survey, tests: HindsightTests, profile: Profile, owner: str | None
) -> str | None:
    """Return the reason why a column of the log counts as an outcome, or None if it is known."""
    if survey.choices.calls_outcome(profile.name):
        return NAMED
    if survey.test_lacks(profile.name):
        return NOT_IN_TEST
    if survey.choices.trusts(profile.name) or profile.kind == "constant":
        return None
    in_test = survey.in_test(profile.name)
    if owner is None:
        if not in_test:
            return NOT_SHOWN
        return HINDSIGHT if tests.is_total_by_own_value(profile) else None
    if not in_test and not _is_constant_within(survey, survey.owners[owner], profile.codes):
        return NOT_SHOWN
    return tests.why_not_an_attribute(profile, tests.totals_by_owner[owner], in_test)


def _is_constant_within(survey: Survey, keys: Array, codes: Array) -> bool:
    """Return whether a column that the keys determine is surely an attribute of theirs.

    Enough rows must repeat a key to tell, and the few that stray must have labels like the others.
    """
    rows_per_key = np.bincount(keys)
    repeated_rows = len(keys) - np.count_nonzero(rows_per_key)
    if chance_of_differing(np.bincount(codes)) * repeated_rows < FEWEST_DISAGREEMENTS:
        return False
    any_code_of_key = np.zeros(len(rows_per_key), codes.dtype)
    any_code_of_key[keys] = codes
    if (any_code_of_key[keys] == codes).all():
        return True

    # If most of a key's rows have one code, that is their median.
    sorted_codes = codes[sort_rows(keys, codes)]
    middle_of_key = np.cumsum(rows_per_key) - rows_per_key // 2 - 1
    usual_codes = sorted_codes[middle_of_key[keys]]
    is_labelled = ~np.isnan(survey.labels)
    labels = survey.labels[is_labelled]
    return not any(
        _have_unusual_labels(is_stray[is_labelled], labels)
        for is_stray in (codes < usual_codes, codes > usual_codes)
    )


def _have_unusual_labels(mask: Array, labels: Array) -> bool:
    if not mask.any():
        return False
    difference = abs(labels[mask].mean() - labels.mean())
    return bool(difference > STANDARD_ERRORS * labels.std() / mask.sum() ** 0.5)


def _hold_back(survey: Survey, tests: HindsightTests, profile: Profile, reason: str) -> None:
    """Record an outcome, and let its history feed features if that is safe."""
    survey.held_back[profile.name] = reason
    if reason not in (NAMED, NOT_IN_TEST, NOT_SHOWN) or not _has_useful_history(profile):
        return
    if reason != NAMED:
        require_readable(survey, survey.train, profile)
    if tests.tells_of_later_rows(profile):
        survey.held_back[profile.name] = HINDSIGHT
    elif not profile.is_dirty:
        survey.outcomes.append(profile)


def _has_useful_history(profile: Profile) -> bool:
    is_small_category = profile.kind == "id" and profile.distinct <= 10
    return profile.kind == "number" or profile.is_dirty or is_small_category


def require_readable(survey: Survey, table: Table, profile: Profile) -> None:
    """Raise InputError for a bad cell among numbers, which must not turn them into a category.

    Among ids and tags, any text is in order.
    """
    if not profile.is_dirty or profile.kind == "tags" or named(profile.name, ID_WORDS):
        return
    try:
        to_numbers(table.cells(profile.name), survey.choices.decimal)
    except InputError as error:
        raise InputError(
            f"{error} Or pass --outcome {profile.name} to go without the column."
        ) from None


def add_known(survey: Survey, column: Described, table_rows: int) -> None:
    """Record a known column, or leave it out if it is of no use.

    `table_rows` is the length of the table that it comes from.
    """
    profile = column.profile
    if profile.kind == "constant" or (profile.codes == profile.codes[0]).all():
        survey.left_out[profile.name] = ONE_VALUE
    elif profile.kind == "date" and np.isnan(profile.numbers).all():
        survey.left_out[profile.name] = UNREADABLE_DATES
    elif profile.is_free_text and profile.distinct > max(10, table_rows / 5):
        survey.texts.append(column)
    elif profile.kind == "id" and profile.distinct > max(10, 0.8 * table_rows):
        survey.left_out[profile.name] = UNIQUE_VALUES
    else:
        survey.columns.append(column)


def check_named_columns(survey: Survey) -> None:
    """Raise InputError if `--known` or `--outcome` cannot hold. The side tables must be in."""
    choices = survey.choices
    columns = [
        *survey.profiles,
        *(column.name for column in [*survey.columns, *survey.texts]),
        *survey.held_back,
        *survey.left_out,
    ]
    names_by_flag = {"--known": set(choices.known) - {ALL}, "--outcome": choices.outcomes}
    for flag, names in names_by_flag.items():
        for name in names:
            if not any(is_among(column, [name]) for column in columns):
                raise InputError(f"{flag}: no file has a column {name!r}. {nearest(name, columns)}")
            if choices.calls_known(name) and choices.calls_outcome(name):
                raise InputError(f"--known and --outcome both name {name}. Leave one out.")
    target = survey.roles["target"]
    if choices.calls_known(target):
        raise InputError(f"--known: {target} is the target, which is known only after the event.")


def assign_outcomes(survey: Survey) -> None:
    """Give the columns that were held back the role of outcomes, with the reasons."""
    if not survey.held_back:
        return
    sentences = ["These are never features of their own row."]
    for reason, names in by_reason(survey.held_back).items():
        sentences.append(f"Held back, since {reason}: {', '.join(names)}.")
    survey.assign("outcomes", list(survey.held_back), " ".join(sentences))


def by_reason(reasons: dict[str, str]) -> dict[str, list[str]]:
    """Turn each column's reason into each reason's columns."""
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names_by_reason.setdefault(reason, []).append(name)
    return names_by_reason


class _LaterTotals(NamedTuple):
    """The totals by one key of all but each key's first row."""

    totals: Totals
    first_rows: Array
    """For each row, the first row of its key."""


class HindsightTests:
    """Applies the tests of the module `hindsight` to the columns of one survey."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey

    @cached_property
    def totals_by_owner(self) -> dict[str, Totals]:
        """The totals by the user and by the item, under their roles."""
        return {role: self.totals_by(codes) for role, codes in self.survey.owners.items()}

    def totals_by(self, key: Array, with_outcomes: bool = True) -> Totals:
        """Return the totals by a key of the labels and, if asked, of the likely outcomes."""
        measures = [self.survey.labels]
        if with_outcomes:
            measures += self._likely_outcomes
        return Totals(key, measures, self._other_keys, self.survey.times)

    @cached_property
    def _likely_outcomes(self) -> list[Array]:
        """Of the numbers that vary from event to event, those that say most about the labels."""
        of_event = [
            profile
            for profile in self.survey.free
            if profile.kind == "number"
            and not profile.is_row_number
            and _owner_of(self.survey, profile) is None
        ]
        chosen = most_telling(self.survey, of_event, MOST_TOTALLED_OUTCOMES)
        return [profile.numbers_by_row() for profile in chosen]

    @cached_property
    def _other_keys(self) -> list[Array]:
        keys = list(self.survey.owners.values())
        if self.survey.times is not None:
            keys.append(in_bins(self.survey.times.astype(float)))
        return keys

    def why_not_an_attribute(
        self, profile: Profile, totals: Totals, in_test: bool = False
    ) -> str | None:
        """Return the reason to hold back a column with one value for each key of `totals`, if any.

        `in_test` says whether an unlabelled test file has the column.
        """
        if profile.kind == "date":
            return LATER_DATE if self._is_later_date(profile, totals.key, in_test) else None
        values = _as_numbers(profile)
        if profile.kind == "number" and totals.is_row_count(values):
            return HINDSIGHT
        follows_labels = (
            totals.is_mean_or_sum(values)
            or totals.is_first_or_last_label(values)
            or totals.gives_away_label(values)
        )
        return HINDSIGHT if follows_labels else None

    def _is_later_date(self, profile: Profile, key: Array, in_test: bool) -> bool:
        """Return whether a column's dates lie after the event, and cannot be known before it.

        A test file can show that a coming date is known, unless it is that of its key's last event.
        """
        dates = profile.numbers_by_row()
        is_dated = ~np.isnan(dates)
        if self.survey.times is None or not is_dated.any():
            return False
        dates = dates[is_dated]
        seconds = self.survey.times / SECOND
        if np.mean(dates > seconds[is_dated]) <= 0.05:
            return False
        last_event_of_key = np.full(key.max() + 1, -np.inf)
        np.maximum.at(last_event_of_key, key, seconds)
        is_near_last_event = np.abs(dates - last_event_of_key[key[is_dated]]) <= DAY
        if is_near_last_event.mean() > 0.3:
            return True
        is_days_later = dates > seconds[is_dated] + DAY  # less may be a matter of time zones
        return not in_test and bool(is_days_later.mean() > 0.05)

    def is_total_by_own_value(self, profile: Profile) -> bool:
        """Return whether a column is a total of the labels by some other key, such as a shop.

        All the rows of that key have one value, so the column's own values can stand for the key.
        """
        if profile.kind != "number" or profile.distinct > len(profile.codes) / 2:
            return False
        totals = self.totals_by(profile.codes, with_outcomes=False)
        return totals.is_mean_or_sum(profile.numbers_by_row())

    def tells_of_later_rows(self, profile: Profile) -> bool:
        """Return whether an outcome's history would leak, as a total's or a next label's would."""
        if profile.kind != "number":
            return False
        if self.is_total_by_own_value(profile):
            return True
        values = profile.numbers_by_row()
        for totals, first_rows in self._later_totals:
            if totals.is_mean_or_sum(values[first_rows]):
                return True
        return self._tells_next_label(values)

    def _tells_next_label(self, values: Array) -> bool:
        """Return whether a row's value settles its user's next label, and its label does not."""
        rows, next_rows = self._successive_rows
        labels = self.survey.labels
        next_labels = labels[next_rows]
        value_tells = explained(in_bins(values[rows]), next_labels) > GIVEAWAY
        return value_tells and explained(in_bins(labels[rows]), next_labels) < GIVEAWAY / 2

    @cached_property
    def _later_totals(self) -> list[_LaterTotals]:
        """Those by the user and by the item."""
        latest_first = self.survey.in_order()[::-1]
        later_totals = []
        for codes in self.survey.owners.values():
            first_row_of_key = np.zeros(codes.max() + 1, np.int64)
            first_row_of_key[codes[latest_first]] = latest_first  # the last write is the earliest
            first_rows = first_row_of_key[codes]
            is_first = first_rows == np.arange(len(codes))
            totals = self.totals_by(np.where(is_first, -1, codes), with_outcomes=False)
            later_totals.append(_LaterTotals(totals, first_rows))
        return later_totals

    @cached_property
    def _successive_rows(self) -> tuple[Array, Array]:
        """The rows of some users, and for each of them the same user's next row."""
        rows = self.totals_by_owner["user"].rows
        users = self.survey.user_codes[rows]
        times = rows if self.survey.times is None else self.survey.times[rows]
        order = sort_rows(users, times)
        rows = rows[order]
        next_is_same_user = np.diff(users[order]) == 0
        return rows[:-1][next_is_same_user], rows[1:][next_is_same_user]


def _as_numbers(profile: Profile) -> Array:
    """Return each row's number, its code in a small category, or else whether it is filled."""
    if profile.kind == "number":
        return profile.numbers_by_row().astype(float)
    if profile.distinct <= MOST_CATEGORIES:
        return profile.codes.astype(float)
    return (profile.codes > 0).astype(float)


def most_telling(survey: Survey, profiles: list[Profile], count: int) -> list[Profile]:
    """Return the `count` columns that say most about their own row's label, in the given order."""
    if len(profiles) <= count:
        return profiles
    stride = len(survey.labels) // 50_000 + 1

    def explained_share(profile: Profile) -> float:
        codes = profile.codes[::stride]
        if profile.kind == "number":
            codes = in_bins(profile.numbers[codes])
        return explained(codes, survey.labels[::stride])

    best = sorted(profiles, key=explained_share, reverse=True)[:count]
    return [profile for profile in profiles if profile in best]
