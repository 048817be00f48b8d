"""The default recipe's candidates from the main log, which it keeps only where they pay."""

import itertools
from collections.abc import Iterator

import numpy as np

from playhead.auto.document import Entry
from playhead.auto.recipes.auto_keys import Keys
from playhead.auto.recipes.context import Candidate, KeyLike, RecipeContext, quoted
from playhead.auto.recipes.scales import past_delay
from playhead.auto.recipes.values import common_values, is_value
from playhead.auto.survey.known import most_telling
from playhead.auto.survey.profile import Profile, words_of
from playhead.data.labels import LabelSummary
from playhead.features.generator import portable

MOST_AMOUNTS = 6
MOST_OUTCOMES = 3
MOST_COMPARED_NUMBERS = 12
MOST_FILTERS = 3
MOST_VALUES_OF_A_FILTER = 10
USUAL_ROWS = 30
MOST_ROWS_FOR_NEIGHBOURS = 2_000_000


def main_candidates(context: RecipeContext, keys: Keys) -> Iterator[Candidate]:
    """Yield what each key has done lately and usually, and the user's tastes."""
    shared = [*context.items, *keys.item_groups[:2], *keys.circumstances, *keys.user_traits[:2]]
    wide_keys = [context.user, *(key for key in shared if context.is_column(key))]
    for key in wide_keys + keys.main_pairs:
        yield from _recent_events(context, key)
    for key in wide_keys:
        yield from _recent_outcomes(context, key)
        yield from _usual_values(context, key, keys)
    for key in [context.user, *context.items]:
        yield from _filtered_events(context, key)
    yield from _tastes(context, keys)
    yield from _comparisons(context)
    if context.items and context.clock.has_order:
        for of in [None, *(outcome.name for outcome in _numeric_outcomes(context))]:
            yield ratings(context, of)


def ratings(context: RecipeContext, of: str | None, log: str | None = None) -> Candidate:
    """Return ratings of the user and the item that both move, as those of two players do."""
    name = portable("_".join(filter(None, ["ratings", log, of])))
    source = {setting: value for setting, value in {"log": log, "of": of}.items() if value}
    keys = [context.user, *context.items]
    entry: Entry = {"kind": "additive", "name": name, **source, "keys": keys}
    entry |= {"alpha": 10, "drift": 0.01, "drifting": "all", "biases": False}
    return Candidate("Ratings of the user against the item, as in Elo's system.", [entry])


def _comparisons(context: RecipeContext) -> Iterator[Candidate]:
    """Set two known numbers against each other if their names differ by one word alone."""
    numbers = [column.profile for column in context.of_kind("number") if not column.about]
    numbers = [profile for profile in numbers if not _is_small(profile)][:MOST_COMPARED_NUMBERS]
    for first, second in itertools.combinations(numbers, 2):
        words = words_of(first.name)
        other_words = words_of(second.name)
        if len(words) == len(other_words) > 1 and len(set(words) - set(other_words)) == 1:
            name = f"{first.name}_against_{second.name}"
            formula = {"kind": "formula", "features": {name: _against(first, second.name)}}
            yield Candidate("Like numbers against each other.", [formula])


def _against(amount: Profile, other: str) -> str:
    """Return SQL for a ratio or, where the amount may be negative, a difference."""
    sign = "/" if np.nanmin(amount.numbers) >= 0 else "-"
    return f"{quoted(amount.name)} {sign} {quoted(other)}"


def _numeric_outcomes(context: RecipeContext) -> list[Profile]:
    numbers = [profile for profile in context.survey.outcomes if profile.kind == "number"]
    return most_telling(context.survey, numbers, MOST_OUTCOMES)


def _tastes(context: RecipeContext, keys: Keys) -> Iterator[Candidate]:
    """Yield what the user, and users like them, make of such items."""
    residual = {"of": "anybody.residual"} if keys.impersonal else {}
    by_tag = {"kind": "tag_mean", **residual, "keys": [context.user]}
    for name in context.names_of_kind("tags")[:2]:
        yield Candidate("How the user takes each of its tags.", [by_tag | {"column": name}])
    if context.is_dense and len(context.log) <= MOST_ROWS_FOR_NEIGHBOURS:
        reason = "What users with the same items made of this one."
        yield Candidate(reason, [{"kind": "neighbours", **residual}])


def _label_spans(context: RecipeContext, key: KeyLike) -> list[str]:
    return past_delay(context.spans(key), getattr(context.clock, "delay", None))


def _recent_events(context: RecipeContext, key: KeyLike) -> Iterator[Candidate]:
    common = {"kind": "aggregate", "name": "lately", "keys": [key]}
    yield Candidate("Recent events.", [common | {"how": "count", "span": context.spans(key)}])
    reason = "The latest labels that are known."
    labels = {"how": ["sum", "mean"], "span": _label_spans(context, key)}
    yield Candidate(reason, [common | labels])
    yield Candidate(reason, [common | {"how": "mean", "rows": [1, 3, 10]}])


def _recent_outcomes(context: RecipeContext, key: KeyLike) -> Iterator[Candidate]:
    for outcome in _numeric_outcomes(context):
        entry = {"kind": "aggregate", "name": "lately", "of": outcome.name, "keys": [key]}
        means = {"how": "mean", "span": _label_spans(context, key)}
        yield Candidate("Recent outcomes.", [entry | means])


def _usual_values(context: RecipeContext, key: KeyLike, keys: Keys) -> Iterator[Candidate]:
    """Set each amount of the event itself against the key's usual one."""
    amounts = [
        column.profile
        for column in context.of_kind("number")
        if not (column.about or column.name in keys.circumstances or _is_small(column.profile))
    ]
    for amount in most_telling(context.survey, amounts, MOST_AMOUNTS):
        name = amount.name
        owner = key if isinstance(key, str) else "user"
        usual = portable(f"usual_{name}_of_{owner}")
        common = {"kind": "aggregate", "of": name, "keys": [key]}
        window = {"how": "median", "rows": USUAL_ROWS}
        if not context.clock.has_order:
            window = {"how": "mean"}
        sql = _against(amount, usual)
        formula = {"kind": "formula", "features": {f"{name}_against_{owner}": sql}}
        reason = "Amounts against their usual values."
        yield Candidate(reason, [common | {"name": usual, **window}, formula])
        if key in (context.user, *context.items):
            recent = {"name": "lately", "how": ["mean", "max"], "span": context.spans(key)}
            yield Candidate("Recent amounts.", [common | recent])


def _filtered_events(context: RecipeContext, key: KeyLike) -> Iterator[Candidate]:
    """Yield how lately, and how often, the key had each value of a small category."""
    known = [column.profile for column in context.survey.columns if not column.about]
    small = [profile for profile in [*known, *context.survey.outcomes] if _is_small(profile)]
    filters = [
        is_value(profile, value)
        for profile in most_telling(context.survey, small, MOST_FILTERS)
        for value in common_values(profile)
    ]
    if not context.is_regression:
        filters.append(_rarer_class_filter(context))
    declared = rare_positives(context)
    for sql in filters:
        common = {"name": "of_a_kind", "where": sql, "keys": [key]}
        counts = {"kind": "aggregate", **common, "how": "count", "span": _label_spans(context, key)}
        yield Candidate("Events of one kind.", [counts])
        if sql != declared:
            yield Candidate("Events of one kind.", [{"kind": "since", **common}])


def rare_positives(context: RecipeContext) -> str | None:
    """Return SQL for whether an event is a positive, if those are rare."""
    are_rare = not context.is_regression and LabelSummary.of(context.log.target).has_rare_positives
    return _rarer_class_filter(context) if are_rare else None


def _rarer_class_filter(context: RecipeContext) -> str:
    target = context.survey.profiles[context.data.target]
    counts = np.bincount(target.codes)[1:]  # without the blanks
    rarer = np.where(counts > 0, counts, np.inf).argmin(keepdims=True) + 1
    return is_value(target, target.values.texts(rarer)[0])


def _is_small(profile: Profile) -> bool:
    return profile.is_category and profile.distinct <= MOST_VALUES_OF_A_FILTER
