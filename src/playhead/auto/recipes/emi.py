"""The solution that won the EMI Music Data Science Hackathon 2012.

It takes the mean of two factorization machines, whose inputs come from side tables.
"""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from playhead.auto.recipes.context import RecipeContext
from playhead.auto.survey import Described
from playhead.auto.survey.profile import named
from playhead.data.tables import loose

PUNCTUATION = "[^a-z0-9+<>]"
"""What two spellings of one answer may differ by. `+`, `<` and `>` change an answer's meaning."""
DEMOGRAPHIC_WORDS = "gender|sex|working|occupation"


class _Model(NamedTuple):
    """One of the winners' models, with the settings that they published."""

    name: str
    training: dict[str, Any]
    l2: dict[str, float]
    word_weights: dict[str, float]
    """The settings of its `tags` generator, which weighs the words that a user ticked."""


MAIN = _Model(
    name="main",
    training={"factors": 250, "step": 0.0002, "epochs": 100},
    l2={
        "user_factors": 0.004,
        "item_factors": 0.04,
        "user_bias": 0,
        "item_bias": 0,
        "linear": 0.004,
    },
    word_weights={"power": 0.5},
)
BACKUP = _Model(
    name="backup",
    training={"factors": 50, "step": 0.001, "epochs": 200},
    l2={
        "user_factors": 0.005,
        "item_factors": 0.05,
        "user_bias": 0,
        "item_bias": 0,
        "linear": 0.0001,
    },
    word_weights={"power": 0.6, "offset": 1},
)


class _Columns(NamedTuple):
    """The log's columns, by their use in this recipe."""

    categories: dict[str, str]
    """For each column of ids, the name of the column that has one spelling for each answer."""
    words: list[str]
    """The 0/1 columns of side tables: in the contest, the words ticked for an artist."""
    numbers: list[Described]
    ages: list[str]
    """Those of the numbers that are the user's age."""


def emi(context: RecipeContext) -> None:
    """Write the winners' features and models, as far as the log has the columns for them."""
    columns = _sort_columns(context)
    _add_shared_features(context, columns)
    shared_features = context.declared_features()
    _add_main_features(context, columns)
    main_features = [name for name in context.declared_features() if name not in shared_features]
    if not (shared_features or main_features or columns.words):
        reason = "The log has no side features, so the models have factors and biases alone."
        context.document.put(["features"], [], reason)

    main_words = _add_words(context, MAIN, columns.words)
    _add_model(context, MAIN, use=shared_features + main_words + main_features)
    backup_words = _add_words(context, BACKUP, columns.words)
    _add_model(context, BACKUP, use=shared_features + backup_words)
    context.document.put(["blend"], "mean")
    if context.is_regression:
        _add_pull(context)


def _sort_columns(context: RecipeContext) -> _Columns:
    flags = []
    numbers = []
    for column in context.of_kind("number"):
        is_from_side_table = bool(column.table)
        if is_from_side_table and column.profile.is_flag:
            flags.append(column)
        elif is_from_side_table or not column.profile.is_category:
            numbers.append(column)
    ages = [
        column.name for column in numbers if named(column.name, "age") and column.about == {"user"}
    ]
    categories = {
        column.name: _with_one_spelling(context, column)
        for column in context.of_kind("id")
        if column.name not in context.sessions
    }
    return _Columns(categories, _merge_twin_flags(context, flags), numbers, ages)


def _with_one_spelling(context: RecipeContext, column: Described) -> str:
    """Return a column's name, or a mended copy's if values differ by case or punctuation alone."""
    values = column.profile.values.labels.drop_null().to_pylist()
    mended = {re.sub(PUNCTUATION, "", value.lower()) for value in values}
    # If a value vanishes, or half of them merge, then what was removed had a meaning.
    merges_a_few = "" not in mended and len(values) / 2 < len(mended) < len(values)
    if not (column.profile.is_text and merges_a_few):
        return column.name
    sql = f"regexp_replace(lower({{0}}), '{PUNCTUATION}', '', 'g')"
    reason = "One answer, several spellings."
    return context.derive(f"{column.name}_mended", sql, [column.name], reason)


def _merge_twin_flags(context: RecipeContext, flags: list[Described]) -> list[str]:
    """Return the names of 0/1 columns, with two whose names differ by case alone made one."""
    names_by_word = defaultdict(list)
    for column in flags:
        names_by_word[loose(column.name)].append(column.name)
    merged = []
    for word, names in names_by_word.items():
        if len(names) == 2:
            reason = "One word, two columns."
            merged.append(context.derive(f"any_{word}", "greatest({0}, {1})", names, reason))
        else:
            merged.append(names[0])
    return merged


def _add_shared_features(context: RecipeContext, columns: _Columns) -> None:
    """Add the features that both models use."""
    add = context.add_feature
    add("Each category.", "one_hot", name="categories", keys=list(columns.categories.values()))
    scaled = [column.name for column in columns.numbers if column.name not in columns.ages]
    add("Numbers, from 0 to 1.", "scale", names=scaled)
    edges = list(range(2, 73, 2))
    add("Age, in steps of two years.", "buckets", name="ages", names=columns.ages, edges=edges)
    for name in context.names_of_kind("tags"):
        add("A list of tags.", "tags", name="lists", column=name, power=0.5)


def _add_main_features(context: RecipeContext, columns: _Columns) -> None:
    """Add the features that only the main model uses."""
    demographics = [
        columns.categories[column.name]
        for column in context.of_kind("id")
        if column.about == {"user"} and named(column.name, DEMOGRAPHIC_WORDS)
    ]
    age_groups = [f"ages.{name}" for name in columns.ages]
    crosses = [[item, trait] for item in context.items for trait in demographics + age_groups]
    item_groups = context.categories("item", most=1)
    if item_groups and demographics:
        crosses.append([item_groups[0], demographics[0]])
    opinions = [column.name for column in columns.numbers if column.about == {"user", "item"}]

    add = context.add_feature
    add("The item crossed with who the user is.", "one_hot", name="crosses", keys=crosses)
    add("What the user said of the item, by level.", "buckets", name="levels", names=opinions, n=20)


def _add_words(context: RecipeContext, model: _Model, words: list[str]) -> list[str]:
    """Add a model's generator for the ticked words. Return its name in a list, if it was added."""
    name = f"{model.name}_words"
    reason = f"The ticked words, as the {model.name} model weighs them."
    is_added = context.add_feature(reason, "tags", name=name, ticked=words, **model.word_weights)
    return [name] if is_added else []


def _add_model(context: RecipeContext, model: _Model, use: list[str]) -> None:
    low, high = _label_range(context)
    context.add_model(
        f"The winners' {model.name} model.",
        "fm",
        name=model.name,
        **model.training,
        l2=model.l2,
        start=0.01,
        standardise=False,
        use=use,
        post=[{"kind": "clip", "low": low, "high": high}],
    )


def _add_pull(context: RecipeContext) -> None:
    low, high = _label_range(context)
    key = [*context.data.user, *context.categories("item", most=1)]
    context.document.append(
        ["post"],
        {"kind": "pull", "key": key, "fewest": 4, "margin": (high - low) / 20},
        "Pull a prediction toward the range of earlier ratings. Without `key` and `fewest`, all "
        "the user's.",
    )


def _label_range(context: RecipeContext) -> tuple[float, float]:
    labels = context.survey.labels
    return float(np.nanmin(labels)), float(np.nanmax(labels))
