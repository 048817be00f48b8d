"""Generators worth a try, made of the columns that a config and its files have."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from playhead.auto.draft import Draft
from playhead.auto.recipes.auto import auto
from playhead.auto.recipes.context import RecipeContext
from playhead.auto.survey import survey_of
from playhead.base.errors import InputError
from playhead.data.reader import Reader
from playhead.features import GENERATORS
from playhead.pipelines.config import Config

Entry = dict[str, Any]
"""A generator or a model as a config has it."""
MOST_COLUMNS = 12


@dataclass(frozen=True)
class Proposals:
    recipe: dict[str, Any]
    """The sections that the auto recipe would write."""
    helpers: list[Entry]
    """Generators that provide keys and values to the others."""
    candidates: list[Entry]
    """Each has one key, the simplest first."""


def propose(config: Config) -> Proposals:
    data = config.data
    survey = survey_of(data, {need.column for need in config.needs() if need.own_row})
    log = Reader.open(data, config.the_clock.needs()).training_log(survey.train)
    k = RecipeContext(survey, log, config.the_clock, config.the_validation, Draft(""))
    auto(k)
    recipe = k.draft.mapping()

    numbers = [
        c.name for c in k.of_kind("number") if not c.profile.is_category and not c.profile.is_flag
    ]
    numbers = sorted(
        numbers, key=lambda name: name not in {c.name for c in survey.columns if not c.table}
    )[:6]
    helpers = [
        {"kind": "buckets", "name": "range", "names": numbers, "n": 6, "columns": False}
    ] * bool(numbers)
    helpers += [{"kind": "calendar", "name": "when", "units": []}] * bool(data.time)
    columns = [
        *k.items,
        *k.keys(most=8),
        *k.keys("item", most=3),
        *k.keys("user", "item", most=2),
        *k.keys("user", most=2),
    ]
    columns = [*columns[:MOST_COLUMNS], *(f"range.{name}" for name in numbers[:3]), *k.sessions[:1]]
    candidates = []
    for entry in _candidates(k, columns, numbers):
        with contextlib.suppress(InputError):
            GENERATORS.build(entry).check(data, k.clock)
            candidates.append(entry)
    return Proposals(recipe, helpers, candidates)


def _candidates(k: RecipeContext, columns: list[str], numbers: list[str]) -> Iterator[Entry]:
    user = list(k.data.user)
    times = [f"when.{unit}" for unit in ("date", "hour", "weekday")] * bool(k.data.time)
    near = [user, *([name] for name in columns), *([*user, name] for name in columns + times)]
    pairs = [list(pair) for pair in itertools.combinations(columns + times[:1], 2)]
    triples = [[*user, *pair] for pair in pairs] + [
        list(triple) for triple in itertools.combinations(columns, 3)
    ]
    for key in near + pairs + triples:
        yield {"kind": "target_mean", "keys": [key]}
    outcomes = [outcome.name for outcome in k.survey.outcomes if outcome.kind == "number"]
    for key in near:
        yield from ({"kind": kind, "keys": [key]} for kind in ("count", "spread", "last", "since"))
        yield from ({"kind": "target_mean", "of": name, "keys": [key]} for name in outcomes)
        for half_life in (1, 5, 25, 200, *k.time_scales):
            yield {"kind": "decayed_mean", "keys": [key], "half_life": half_life}
    for key in [user, *([item] for item in k.items)]:
        yield from ({"kind": "count", "keys": [key], "span": span} for span in k.time_scales)
        yield from ({"kind": "slope", "keys": [key], "against": name} for name in numbers)
    yield from ({"kind": "repeats", "keys": [[name]]} for name in columns)
    yield from ({"kind": "session", "keys": [user], "gap": gap} for gap in ("2m", "30m", "6h"))
