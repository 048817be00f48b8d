"""The solution that won the EMI Music Data Science Hackathon 2012: two factorization machines over side tables."""

import re
from collections import defaultdict

import numpy as np

from playhead.auto.recipes.context import RecipeContext
from playhead.auto.survey import Described
from playhead.auto.survey.profile import named
from playhead.data.tables import loose

NOISE = "[^a-z0-9+<>]"
GROUPS = ("user_factors", "item_factors", "user_bias", "item_bias", "linear")
MODELS = {
    "main": (
        {"factors": 250, "step": 0.0002, "epochs": 100},
        (0.004, 0.04, 0, 0, 0.004),
        {"power": 0.5},
    ),
    "backup": (
        {"factors": 50, "step": 0.001, "epochs": 200},
        (0.005, 0.05, 0, 0, 0.0001),
        {"power": 0.6, "offset": 1},
    ),
}


def emi(k: RecipeContext) -> None:
    flags = [c for c in k.of_kind("number") if c.profile.is_flag and c.table]
    numbers = [
        c
        for c in k.of_kind("number")
        if not (c.profile.is_flag and c.table) and (c.table or not c.profile.is_category)
    ]
    ages = [c.name for c in numbers if named(c.name, "age") and c.about == {"user"}]
    categories = {c.name: _mended(k, c) for c in k.of_kind("id") if c.name not in k.sessions}
    ticked = _merged(k, flags)
    of_pairs = [c.name for c in numbers if c.about == {"user", "item"}]

    shared = ["categories"] * k.feature(
        "Each category.", "one_hot", name="categories", keys=list(categories.values())
    )
    scaled = [column.name for column in numbers if column.name not in ages]
    shared += ["scale"] * k.feature("Numbers, from 0 to 1.", "scale", names=scaled)
    shared += ["ages"] * k.feature(
        "Age, in steps of two years.",
        "buckets",
        name="ages",
        names=ages,
        edges=list(range(2, 73, 2)),
    )
    for column in k.of_kind("tags"):
        shared += ["lists"] * k.feature(
            "A list of tags.", "tags", name="lists", column=column.name, power=0.5
        )
    who = [
        categories[c.name]
        for c in k.of_kind("id")
        if c.about == {"user"} and named(c.name, "gender|sex|working|occupation")
    ]
    crosses = [
        [item, name] for item in k.items for name in [*who, *(f"ages.{age}" for age in ages)]
    ]
    crosses += [[group, name] for group in k.keys("item", most=1) for name in who[:1]]
    main = ["crosses"] * k.feature(
        "The item crossed with who the user is.", "one_hot", name="crosses", keys=crosses
    )
    main += ["levels"] * k.feature(
        "What the user said of the item, by level.", "buckets", name="levels", names=of_pairs, n=20
    )
    if not shared + main + ticked:
        k.draft.put(
            "features",
            [],
            "The log has no side features, so the models have factors and biases alone.",
        )

    low = float(np.nanmin(k.survey.labels))
    high = float(np.nanmax(k.survey.labels))
    for name, (settings, l2, weights) in MODELS.items():
        reason = f"The ticked words, as the {name} model weighs them."
        words = [f"{name}_words"] * k.feature(
            reason, "tags", name=f"{name}_words", ticked=ticked, **weights
        )
        use = list(dict.fromkeys([*shared, *words, *(main if name == "main" else [])]))
        published = settings | {
            "l2": dict(zip(GROUPS, l2, strict=True)),
            "start": 0.01,
            "standardise": False,
        }
        post = [{"kind": "clip", "low": low, "high": high}]
        k.model(f"The winners' {name} model.", "fm", name=name, **published, use=use, post=post)
    k.draft.put("blend", "mean")
    if k.survey.classes is None:
        reason = "Pull a prediction toward the range of earlier ratings. Without `key` and `fewest`, all the user's."
        key = [*k.data.user, *k.keys("item", most=1)]
        k.draft.put(
            "post.-", {"kind": "pull", "key": key, "fewest": 4, "margin": (high - low) / 20}, reason
        )


def _merged(k: RecipeContext, flags: list[Described]) -> list[str]:
    """The names of the ticked columns, with those that differ by case alone as one."""
    twins = defaultdict(list)
    for column in flags:
        twins[loose(column.name)].append(column.name)
    return [
        k.derive(f"any_{name}", "greatest({0}, {1})", names, "One word, two columns.")
        if len(names) == 2
        else names[0]
        for name, names in twins.items()
    ]


def _mended(k: RecipeContext, column: Described) -> str:
    """The column's name or, if some of its values differ by case or punctuation alone, that of a mended copy."""
    values = column.profile.values.labels.drop_null().to_pylist()
    plain = {re.sub(NOISE, "", value.lower()) for value in values}
    if not column.profile.is_text or "" in plain or not len(values) / 2 < len(plain) < len(values):
        return column.name
    sql = f"regexp_replace(lower({{0}}), '{NOISE}', '', 'g')"
    return k.derive(f"{column.name}_mended", sql, [column.name], "One answer, several spellings.")
