"""The default recipe's candidates from further logs: what each key has lately done there."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from playhead.auto.recipes.auto_candidates import ratings
from playhead.auto.recipes.context import Candidate, KeyLike, RecipeContext, quoted
from playhead.auto.recipes.scales import spans_for
from playhead.auto.recipes.values import common_values, is_value
from playhead.auto.survey.findings import FurtherSurvey
from playhead.auto.survey.profile import Profile
from playhead.base.arrays import Array
from playhead.base.settings import as_list
from playhead.base.sorting import sort_rows
from playhead.data.settings import EVERYONE

PRESENT = "present"
"""The name of the generators that give a user's latest values as keys."""
LAST_ROWS = [1, 3, 10, 30]
MOST_NUMBERS = 20
MOST_CATEGORIES = 6
MOST_SHARED_KEYS = 4
MOST_HOPS = 2
LEAST_PERSISTENCE = 0.7
"""A column is like a user's team if so many of their events have the value of the one before."""


class _Key(NamedTuple):
    """A key by which queries meet a further log."""

    name: KeyLike
    """As the config has it."""
    codes: Array
    """For each of the log's rows."""


def log_candidates(context: RecipeContext) -> Iterator[Candidate]:
    """Declare the keys that take two hops, and yield statistics of every further log."""
    hops = _add_hops(context)
    for log in context.survey.logs:
        if log.survey.times is None:
            continue
        keys = _keys_of(context, log, hops)
        if context.forecast:  # its queries have no item and no circumstances
            keys = [key for key in keys if key.name in (context.user, *hops.values())]
        taken = {*hops, *(log.survey.train.find(name) for name in log.shared)}
        columns = [profile for profile in log.survey.free if profile.name not in taken]
        numbers = _numbers(context, log, columns)
        ids = _varied_ids(columns)
        for key in keys:
            yield from _statistics(log, key, numbers, ids)
        if log.survey.roles.keys() >= {"user", "item"} and not context.forecast:
            for name in numbers:
                yield ratings(context, name, log.name)


def own_candidates(context: RecipeContext, columns: list[Profile]) -> Iterator[Candidate]:
    """Yield the same statistics by user, for these columns of a forecast's main log."""
    log = FurtherSurvey(name="", source=None, survey=context.survey, shared=[])
    key = _Key(context.user, context.survey.user_codes)
    return _statistics(log, key, _numbers(context, log, columns), _varied_ids(columns))


def _varied_ids(columns: list[Profile]) -> list[Profile]:
    """Return the ids with values enough for a count of distinct ones to say something."""
    return [profile for profile in columns if profile.kind == "id" and profile.distinct > 10]


def _statistics(
    log: FurtherSurvey, key: _Key, numbers: list[str], ids: list[Profile]
) -> Iterator[Candidate]:
    assert log.survey.times is not None
    spans = spans_for(key.codes, log.survey.times)
    title = log.name or "the log"
    common = {
        "name": log.name or "events",
        **({"log": log.name} if log.name else {}),
        "keys": [key.name],
    }
    aggregate = {"kind": "aggregate", **common}

    reason = f"How lately, and how often, in {title}."
    yield Candidate(reason, [{"kind": "since", **common}])
    if key.name != EVERYONE:  # the count of all events would only tell the date
        yield Candidate(reason, [{"kind": "count", **common}])
    if spans:
        yield Candidate(reason, [aggregate | {"how": "count", "span": spans}])
    reason = f"The latest values in {title}."
    for name in numbers:
        yield Candidate(reason, [aggregate | {"of": name, "how": "mean", "rows": LAST_ROWS}])
    if not spans:
        return
    reason = f"Totals and variety over stretches of time in {title}."
    for name in numbers:
        yield Candidate(reason, [aggregate | {"of": name, "how": ["sum", "mean"], "span": spans}])
    for profile in ids[:MOST_CATEGORIES]:
        variety = {"of": profile.name, "how": "distinct", "span": spans[-2:]}
        yield Candidate(reason, [aggregate | variety])


def _keys_of(context: RecipeContext, log: FurtherSurvey, hops: dict[str, str]) -> list[_Key]:
    own = log.survey
    keys = []
    if "user" in own.roles:
        keys.append(_Key(context.user, own.user_codes))
    if "item" in own.roles:
        keys.append(_Key(context.items[0], own.profiles[own.roles["item"]].codes))
    if len(keys) == 2:
        keys.append(_pair(*keys))
    names = {name: name for name in log.shared[:MOST_SHARED_KEYS]} | hops
    for column, key in names.items():
        if found := own.train.find(column):
            keys.append(_Key(key, own.profiles[found].codes))
    shared = [key for key in keys if key.name in log.shared]
    if len(shared) > 1:
        keys.append(_pair(*sorted(shared, key=lambda key: key.codes.max())[:2]))
    return [*keys, _Key(EVERYONE, np.zeros(len(own.train), np.int32))]


def _pair(first: _Key, second: _Key) -> _Key:
    codes = first.codes * np.int64(second.codes.max() + 1) + second.codes
    return _Key([*as_list(first.name), *as_list(second.name)], codes)


def _numbers(context: RecipeContext, log: FurtherSurvey, columns: list[Profile]) -> list[str]:
    """Return the log's numbers, and flags for its common categories and for its frequent blanks."""
    numbers = [
        profile
        for profile in columns
        if profile.kind == "number" and not (profile.is_dirty or profile.is_row_number)
    ][:MOST_NUMBERS]
    flags = {}
    for profile in [profile for profile in columns if profile.kind == "id"][:MOST_CATEGORIES]:
        for value in common_values(profile):
            flags[f"{profile.name}_is_{value or 'blank'}"] = is_value(profile, value)
    for profile in numbers:
        if 0.1 < np.mean(profile.codes == 0) < 0.9:
            flags[f"{profile.name}_is_blank"] = f"{quoted(profile.name)} IS NULL"
    context.flags[log.name] = flags
    return [*(profile.name for profile in numbers), *flags]


def _add_hops(context: RecipeContext) -> dict[str, str]:
    """Declare a key for each column that is like a user's team. Return the keys by column."""
    hops: dict[str, str] = {}
    for log in sorted(context.survey.logs, key=lambda log: -len(log.survey.train)):
        for profile in log.survey.free:
            is_new = profile.name not in hops and not context.survey.train.find(profile.name)
            if is_new and len(hops) < MOST_HOPS and _is_like_a_team(log, profile):
                reason = f"The user's present {profile.name}, whose history is of use too."
                settings = {"name": PRESENT, "log": log.name, "of": profile.name}
                context.add_feature(reason, "latest", **settings)
                hops[profile.name] = f"{PRESENT}.{profile.name}"
    return hops


def _is_like_a_team(log: FurtherSurvey, profile: Profile) -> bool:
    """Return whether users keep a column's value for a while, and share it with others."""
    own = log.survey
    if profile.kind != "id" or "user" not in own.roles or own.times is None:
        return False
    users = own.user_codes
    if not 3 < profile.distinct < np.count_nonzero(np.bincount(users)) / 2:
        return False
    order = sort_rows(users, own.times)
    is_same_user = np.diff(users[order]) == 0
    is_kept = np.diff(profile.codes[order])[is_same_user] == 0
    is_default = np.bincount(profile.codes).max() > len(users) / 2
    return bool(len(is_kept) and is_kept.mean() > LEAST_PERSISTENCE and not is_default)
