"""Which columns are known before the event. A column is an outcome until something shows otherwise."""

from functools import cached_property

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

NAMED = "--outcome names them"
NOT_IN_TEST = "the test file lacks them"
NOT_SHOWN = "nothing shows that they are known before the event"
HINDSIGHT = "they follow later rows more closely than a real attribute could, as a total over the whole period does"
LATER_DATE = "their dates lie after the event"
BY_OUTCOME = "their table is joined on an outcome"

DAY = 86_400
MOST_CATEGORIES = 50
MOST_MEASURES = 4
DISAGREEMENTS = 7
"""A column is constant within a key only if chance would have made so many of the key's repeated rows disagree."""


def sort_own_columns(found: Survey) -> None:
    """Each of the log's free columns is known, held back or left out."""
    judge = Hindsight(found)
    for profile in found.free:
        if profile.is_row_number and not found.choices.calls_known(profile.name):
            found.left_out[profile.name] = "they number the rows"
            continue
        about = _about(found, profile)
        reason = _why_held_back(found, judge, profile, about)
        if reason is None:
            require_readable(found, found.train, profile)
            describe(found, profile, about)
            continue
        found.held_back[profile.name] = reason
        if reason in (NAMED, NOT_IN_TEST, NOT_SHOWN) and _has_history(profile):
            if reason != NAMED:
                require_readable(found, found.train, profile)
            if judge.tells_of_later_rows(profile):
                found.held_back[profile.name] = HINDSIGHT
            elif not profile.is_dirty:
                found.outcomes.append(profile)


def _why_held_back(
    found: Survey, judge: "Hindsight", profile: Profile, about: frozenset[str]
) -> str | None:
    choices = found.choices
    if choices.calls_outcome(profile.name):
        return NAMED
    if found.test is not None and found.test.find(profile.name) is None:
        return NOT_IN_TEST
    if choices.calls_known(profile.name) or ALL in choices.known or profile.kind == "constant":
        return None
    in_test = found.in_test(profile.name)
    if not about:
        if not in_test:
            return NOT_SHOWN
        return HINDSIGHT if judge.is_total_by_own_value(profile) else None
    (owner,) = about
    if not (in_test or _is_constant(found, profile, found.owners[owner])):
        return NOT_SHOWN
    return judge.why_not_an_attribute(profile, judge.totals[owner], in_test)


def _about(found: Survey, profile: Profile) -> frozenset[str]:
    """The item if it settles the column's value, blanks aside; or else the user; or neither."""
    filled = profile.codes > 0
    for role, owner in reversed(found.owners.items()):
        if determines(owner, profile.codes) or (
            0 < filled.mean() < 1 and determines(owner[filled], profile.codes[filled])
        ):
            return frozenset([role])
    return frozenset()


def _is_constant(found: Survey, profile: Profile, owner: Array) -> bool:
    """Enough of the owner's rows repeat to tell, and the few that stray have labels like the others."""
    codes = profile.codes
    counts = np.bincount(owner)
    chance_of_disagreeing = chance_of_differing(np.bincount(codes))
    if chance_of_disagreeing * (len(owner) - np.count_nonzero(counts)) < DISAGREEMENTS:
        return False
    some_value = np.zeros(len(counts), codes.dtype)
    some_value[owner] = codes
    if (some_value[owner] == codes).all():
        return True
    middles = (np.cumsum(counts) - counts // 2 - 1)[owner]
    usual = codes[sort_rows(owner, codes)][
        middles
    ]  # the median code, which is the usual one if most rows have it
    known = ~np.isnan(found.labels)
    return not any(
        _goes_with(strays[known], found.labels[known]) for strays in (codes < usual, codes > usual)
    )


def _goes_with(flags: Array, labels: Array) -> bool:
    if not flags.any():
        return False
    return bool(abs(labels[flags].mean() - labels.mean()) > 3.5 * labels.std() / flags.sum() ** 0.5)


def _has_history(profile: Profile) -> bool:
    is_small_category = profile.kind == "id" and profile.distinct <= 10
    return profile.kind == "number" or profile.is_dirty or is_small_category


def require_readable(found: Survey, table: Table, profile: Profile) -> None:
    """A bad cell among numbers must not turn them into a category. Among ids and tags, any text is in order."""
    if profile.is_dirty and profile.kind != "tags" and not named(profile.name, ID_WORDS):
        try:
            to_numbers(table.cells(profile.name), found.choices.decimal)
        except InputError as error:
            raise InputError(
                f"{error} Or pass --outcome {profile.name} to go without the column."
            ) from None


def describe(
    found: Survey, profile: Profile, about: frozenset[str], table: str = "", rows: int = 0
) -> None:
    """Add a known column, unless it is of no use. A side `table` has so many `rows`."""
    if profile.kind == "constant" or (profile.codes == profile.codes[0]).all():
        found.left_out[profile.name] = "they have one value"
    elif profile.kind == "date" and np.isnan(profile.numbers).all():
        found.left_out[profile.name] = "their dates need a pattern in data.formats"
    elif profile.kind == "id" and profile.distinct > max(10, 0.8 * (rows or len(profile.codes))):
        found.left_out[profile.name] = "nearly every row has its own value"
    else:
        found.columns.append(Described(profile, about, table))


def finish(found: Survey) -> None:
    """List the outcomes, once the side tables have been seen too."""
    names = [
        *found.profiles,
        *(column.name for column in found.columns),
        *found.held_back,
        *found.left_out,
    ]
    for flag, given in (
        ("--known", set(found.choices.known) - {ALL}),
        ("--outcome", found.choices.outcomes),
    ):
        for name in given:
            if not any(is_among(own, [name]) for own in names):
                raise InputError(f"{flag}: no file has a column {name!r}. {nearest(name, names)}")
            if found.choices.calls_known(name) and found.choices.calls_outcome(name):
                raise InputError(f"--known and --outcome both name {name}. Leave one out.")
    if found.choices.calls_known(found.roles["target"]):
        raise InputError(
            f"--known: {found.roles['target']} is the target, which is known only after the event."
        )
    if found.held_back:
        sentences = [
            f"Held back, since {reason}: {', '.join(own)}."
            for reason, own in by_reason(found.held_back).items()
        ]
        reason = "These are never features of their own row. " + " ".join(sentences)
        found.assign("outcomes", list(found.held_back), reason)


def by_reason(reasons: dict[str, str]) -> dict[str, list[str]]:
    return {
        reason: [name for name, own in reasons.items() if own == reason]
        for reason in reasons.values()
    }


class Hindsight:
    """The tests of `hindsight`, for one survey."""

    def __init__(self, found: Survey) -> None:
        self.found = found

    @cached_property
    def totals(self) -> dict[str, Totals]:
        return {role: self.totals_by(codes) for role, codes in self.found.owners.items()}

    def totals_by(self, key: Array, outcomes: bool = True) -> Totals:
        return Totals(
            key,
            self._measures if outcomes else self._measures[:1],
            self._other_keys,
            self.found.times,
        )

    @cached_property
    def _measures(self) -> list[Array]:
        """The labels, and the numbers that vary from event to event and say most about them."""
        found = self.found
        numbers = [
            p
            for p in found.free
            if p.kind == "number" and not p.is_row_number and not _about(found, p)
        ]
        return [
            found.labels,
            *(p.numbers[p.codes] for p in most_telling(found, numbers, MOST_MEASURES - 1)),
        ]

    @cached_property
    def _other_keys(self) -> list[Array]:
        times = self.found.times
        return [
            *self.found.owners.values(),
            *([] if times is None else [in_bins(times.astype(float))]),
        ]

    def why_not_an_attribute(
        self, profile: Profile, totals: Totals, in_test: bool = False
    ) -> str | None:
        """For a column that has one value for each key of `totals`."""
        if profile.kind == "date":
            return LATER_DATE if self._is_later(profile, totals.key, in_test) else None
        if profile.kind == "number":
            values = profile.numbers[profile.codes]
        else:
            values = profile.codes if profile.distinct <= MOST_CATEGORIES else profile.codes > 0
        values = values.astype(float)
        counts_rows = profile.kind == "number" and totals.count_rows(values)
        follows_labels = (
            totals.match(values) or totals.match_one_end(values) or totals.give_away(values)
        )
        return HINDSIGHT if counts_rows or follows_labels else None

    def _is_later(self, profile: Profile, key: Array, in_test: bool) -> bool:
        """A test file can show that a coming date is known, but not that of its key's last event."""
        dates = profile.numbers[profile.codes]
        is_dated = ~np.isnan(dates)
        if self.found.times is None or not is_dated.any():
            return False
        seconds = self.found.times / SECOND
        if np.mean(dates[is_dated] > seconds[is_dated]) <= 0.05:
            return False
        last = np.full(key.max() + 1, -np.inf)
        np.maximum.at(last, key, seconds)
        if np.mean(np.abs(dates - last[key])[is_dated] <= DAY) > 0.3:
            return True
        is_days_later = (
            dates[is_dated] > seconds[is_dated] + DAY
        )  # less may be a matter of time zones
        return not in_test and bool(is_days_later.mean() > 0.05)

    def is_total_by_own_value(self, profile: Profile) -> bool:
        """A mean by some other key, such as a shop's, has one value for all the rows of that key."""
        if profile.kind != "number" or profile.distinct > len(profile.codes) / 2:
            return False
        return self.totals_by(profile.codes, outcomes=False).match(profile.numbers[profile.codes])

    def tells_of_later_rows(self, profile: Profile) -> bool:
        """Whether an outcome's history would leak, as that of a total or of the user's next label would."""
        if profile.kind != "number":
            return False
        values = profile.numbers[profile.codes]
        if self.is_total_by_own_value(profile):
            return True
        if any(totals.match(values[first_rows]) for totals, first_rows in self._later_totals):
            return True
        earlier, later = self._successive_rows
        labels = self.found.labels
        tells = explained(in_bins(values[earlier]), labels[later]) > GIVEAWAY
        return tells and explained(in_bins(labels[earlier]), labels[later]) < GIVEAWAY / 2

    @cached_property
    def _later_totals(self) -> list[tuple[Totals, Array]]:
        """For the user and the item: totals without each key's first row, and for each row that first row."""
        order = self.found.in_order()
        found = []
        for codes in self.found.owners.values():
            firsts = np.zeros(codes.max() + 1, np.int64)
            firsts[codes[order[::-1]]] = order[::-1]
            is_first = firsts[codes] == np.arange(len(codes))
            found.append(
                (self.totals_by(np.where(is_first, -1, codes), outcomes=False), firsts[codes])
            )
        return found

    @cached_property
    def _successive_rows(self) -> tuple[Array, Array]:
        """Pairs of a row and the same user's next, for some users."""
        rows = self.totals["user"].rows
        users = self.found.user_codes[rows]
        order = sort_rows(users, rows if self.found.times is None else self.found.times[rows])
        is_pair = np.diff(users[order]) == 0
        return rows[order[:-1][is_pair]], rows[order[1:][is_pair]]


def most_telling(found: Survey, profiles: list[Profile], count: int) -> list[Profile]:
    """So many of the columns that say most about their own row's label, in their order."""
    if len(profiles) <= count:
        return profiles
    some = slice(None, None, len(found.labels) // 50_000 + 1)

    def strength(profile: Profile) -> float:
        codes = profile.codes[some]
        return explained(
            in_bins(profile.numbers[codes]) if profile.kind == "number" else codes,
            found.labels[some],
        )

    best = sorted(profiles, key=strength, reverse=True)[:count]
    return [profile for profile in profiles if profile in best]
