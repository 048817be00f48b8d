"""Generators worth a try, made of the columns that a config and its files have."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from playhead.auto.document import Document, Entry
from playhead.auto.recipes.auto import auto
from playhead.auto.recipes.auto_logs import PRESENT
from playhead.auto.recipes.context import RecipeContext
from playhead.auto.recipes.forecast import auto_forecast
from playhead.auto.survey import survey_of
from playhead.base.settings import as_list
from playhead.data.reader import Reader
from playhead.pipelines.config import Config

MOST_CATEGORIES = 12
MOST_NUMBERS = 6
MOST_NUMBERS_AS_KEYS = 3
HALF_LIVES_IN_ROWS = (1, 5, 25, 200)
SESSION_GAPS = ("2m", "30m", "6h")


@dataclass(frozen=True)
class Proposals:
    """What a search may add to a config."""

    recipe: Document
    """What the auto recipe would write."""
    helpers: list[Entry]
    """Generators that provide keys to the candidates: `range.NAME`, `when.UNIT` and others."""
    candidates: list[Entry]
    """Generators with at most one key each."""


def propose(config: Config) -> Proposals:
    """Survey a config's files, and return what a search may add to it."""
    context = _recipe_context(config)
    if config.forecast:
        auto_forecast(context)
        return Proposals(context.document, _hops(context), list(_recipes_candidates(context)))
    auto(context)

    numbers = _numbers(context)
    helpers: list[Entry] = []
    if numbers:
        helpers.append(
            {"kind": "buckets", "name": "range", "names": numbers, "n": 6, "columns": False}
        )
    if config.data.time:
        helpers.append({"kind": "calendar", "name": "when", "units": []})

    helpers += _hops(context)

    candidates = [
        *_recipes_candidates(context),
        *_candidates(context, _key_columns(context, numbers), numbers),
    ]
    return Proposals(context.document, helpers, list(filter(context.allows, candidates)))


def _hops(context: RecipeContext) -> list[Entry]:
    return [entry for entry in context.document.entries("features") if entry["kind"] == "latest"]


def _recipes_candidates(context: RecipeContext) -> Iterator[Entry]:
    """Yield the auto recipe's candidates that need none of its other generators or columns."""
    declared = context.document.entries("features")
    for candidate in context.candidates:
        entry, *others = candidate.entries
        if others or context.flags_in(entry) or entry in declared:
            continue
        if entry.get("of") == "anybody.residual":
            entry = {name: value for name, value in entry.items() if name != "of"}
        # The recipe's own keys, such as its buckets, may be missing from the config.
        columns = [name for key in entry.get("keys", ()) for name in as_list(key)]
        if all(context.is_column(name) or name.startswith(f"{PRESENT}.") for name in columns):
            yield entry


def _recipe_context(config: Config) -> RecipeContext:
    used_as_features = {need.column for need in config.needs() if need.own_row}
    survey = survey_of(config.data, used_as_features, config.forecast)
    log = Reader.open(config.data, config.the_clock.needs()).training_log(survey.train)
    files = survey.in_memory(config.data)
    return RecipeContext(
        survey,
        files,
        log,
        config.the_clock,
        config.the_validation,
        Document.empty(),
        config.forecast,
    )


def _numbers(context: RecipeContext) -> list[str]:
    """Return a few columns of numbers: the log's own first, and then those of side tables."""
    in_log = {column.name for column in context.survey.columns if not column.table}
    names = [column.name for column in context.measures()]
    names.sort(key=lambda name: name not in in_log)
    return names[:MOST_NUMBERS]


def _key_columns(context: RecipeContext, numbers: list[str]) -> list[str]:
    """Return the columns, other than the user and the time, that keys are made of."""
    categories = [
        *context.items,
        *context.categories(most=8),
        *context.categories("item", most=3),
        *context.categories("user", "item", most=2),
        *context.categories("user", most=2),
    ]
    ranges = [f"range.{name}" for name in numbers[:MOST_NUMBERS_AS_KEYS]]
    return categories[:MOST_CATEGORIES] + ranges + context.sessions[:1]


def _candidates(context: RecipeContext, columns: list[str], numbers: list[str]) -> Iterator[Entry]:
    user = list(context.data.user)
    times = ["when.date", "when.hour", "when.weekday"] if context.data.time else []
    simple_keys = [user]
    simple_keys += [[name] for name in columns]
    simple_keys += [[*user, name] for name in columns + times]
    pairs = [list(pair) for pair in itertools.combinations(columns + times[:1], 2)]
    triples = [[*user, *pair] for pair in pairs]
    triples += [list(triple) for triple in itertools.combinations(columns, 3)]

    for key in simple_keys + pairs + triples:
        yield {"kind": "target_mean", "keys": [key]}
    for key in simple_keys:
        yield from _further_statistics(context, key)
    item_keys = [[item] for item in context.items]
    for key in [user, *item_keys]:
        for span in context.time_scales:
            yield {"kind": "count", "keys": [key], "span": span}
        for name in numbers:
            yield {"kind": "slope", "keys": [key], "against": name}
    for name in columns:
        yield {"kind": "repeats", "keys": [[name]]}
    for gap in SESSION_GAPS:
        yield {"kind": "session", "keys": [user], "gap": gap}


def _further_statistics(context: RecipeContext, key: list[str]) -> Iterator[Entry]:
    """Yield the statistics of a key, other than its mean label."""
    for kind in ("count", "spread", "last", "since"):
        yield {"kind": kind, "keys": [key]}
    for outcome in context.survey.outcomes:
        if outcome.kind == "number":
            yield {"kind": "target_mean", "of": outcome.name, "keys": [key]}
    for half_life in (*HALF_LIVES_IN_ROWS, *context.time_scales):
        yield {"kind": "decayed_mean", "keys": [key], "half_life": half_life}
