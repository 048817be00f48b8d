"""The default recipe: the statistics that pay on most logs, into a blend of unlike models."""

from typing import Any

import numpy as np

from playhead.auto.recipes.auto_candidates import main_candidates, rare_positives
from playhead.auto.recipes.auto_keys import Keys, choose_keys
from playhead.auto.recipes.auto_logs import log_candidates
from playhead.auto.recipes.context import KeyLike, RecipeContext
from playhead.auto.recipes.screening import add_the_best
from playhead.auto.recipes.values import is_value, usual_value
from playhead.auto.survey.known import most_telling
from playhead.auto.survey.profile import Profile
from playhead.data.labels import LabelSummary

FEW_ROWS = 20_000
MOST_TRAINING_ROWS = 1_000_000
MOST_ROWS_FOR_SMALL_TREES = 500_000
MOST_ROWS_FOR_GIBBS = 500_000
MOST_RATING_LEVELS = 101
MOST_OUTCOMES = 6
MOST_SCALED_NUMBERS = 30
MOST_LEVELS_FOR_NET = 60


def auto(context: RecipeContext) -> None:
    """Write the default features and models."""
    keys = choose_keys(context, is_large=len(context.log) > 2 * MOST_TRAINING_ROWS)
    is_skewed = context.is_regression and LabelSummary.of(context.log.target).is_skewed
    _add_row_features(context, keys)
    _add_key_statistics(context, keys)
    _add_bias_models(context, keys)
    _add_residual_statistics(context, keys)
    _add_recent_labels(context, keys)
    _add_recent_activity(context, keys)
    _add_outcome_histories(context, keys, is_skewed)
    _add_habits(context, keys)
    add_the_best(context, log_candidates(context), main_candidates(context, keys))
    _add_models(context, keys, is_skewed)


def _add_row_features(context: RecipeContext, keys: Keys) -> None:
    """Add the features that need no history."""
    add = context.add_feature
    columns = [name for name in context.plain_columns() if name not in keys.flag_set]
    add("What a row says of itself.", "columns", names=columns)
    reason = "Many 0/1 columns, as a set: each counts for more in a small one."
    add(reason, "tags", ticked=keys.flag_set, power=0.5)
    add("Days since each date.", "age", names=context.names_of_kind("date"))
    add("The hour and the weekday.", "calendar")
    reason = "Numbers in ranges, so that they can be keys."
    add(reason, "buckets", names=keys.bucketed_numbers, n=8, columns=False)
    add("", "buckets", name="quarters", names=keys.user_numbers, n=4, columns=False)
    for name in context.names_of_kind("tags")[:2]:
        add("The most frequent tags.", "tags", column=name, most=20)
    for text in context.survey.texts[:2]:
        add("The most frequent words.", "tags", column=text.name, words=True, most=40)


def _spread_keys(context: RecipeContext, keys: Keys) -> list[KeyLike]:
    """Return the user's keys that get a spread. That of two classes says little beyond the mean."""
    return keys.main_per_user if context.is_regression else [context.user]


def _add_key_statistics(context: RecipeContext, keys: Keys) -> None:
    add = context.add_feature
    main_keys = keys.across_users + keys.per_user
    add("How often each key has been seen.", "count", keys=main_keys)
    add("Its mean label.", "target_mean", keys=main_keys, alpha=5)
    spread_keys = [*_spread_keys(context, keys), *context.items]
    add("The range and the spread of the labels.", "spread", keys=spread_keys)


def _add_bias_models(context: RecipeContext, keys: Keys) -> None:
    """Add estimates of the label as a sum of biases, one for each key."""
    add = context.add_feature
    add(
        "What anybody would make of this row, as a sum of biases. Its residual is what is "
        "particular to the user.",
        "additive",
        name="anybody",
        keys=keys.impersonal,
        alpha=20,
        biases=False,
    )
    add(
        "The same with the user's own biases: a steady estimate, and one that is quick to move.",
        "additive",
        name="steady",
        keys=[*keys.across_users, *keys.per_user, *keys.pair_facts],
        alpha=20,
        drift=0,
        biases=len(keys.pair_facts) < 10,  # Each bias would be a feature.
    )
    if keys.user_traits:
        item_keys = context.items + keys.item_groups[:1]
        crosses = [[name, segment] for name in item_keys for segment in keys.user_segments]
        add(
            "What that estimate misses for an item, or for a kind of user.",
            "target_mean",
            name="misses",
            of="steady.residual",
            keys=[*context.items, *keys.user_traits[:2], *crosses],
            alpha=30,
        )
    # Where rows have no order there is no drift to follow, so less smoothing makes it quick.
    quickness = {"drift": 0.01} if context.clock.has_order else {"alpha": 3, "drift": 0}
    quick_keys = [*keys.main_per_user, *keys.across_users, *keys.pair_facts]
    add("", "additive", name="quick", keys=quick_keys, biases=False, **quickness)


def _add_residual_statistics(context: RecipeContext, keys: Keys) -> None:
    """Add how each user differs from the `anybody` estimate, if there is one."""
    if not keys.impersonal:
        return
    if context.clock.has_order:
        alpha = 2
        spread_keys = [context.user]
        slope_keys = [context.user]
    else:
        alpha = 1
        spread_keys = _spread_keys(context, keys)
        slope_keys = keys.main_per_user[:2]
    add = context.add_feature
    add(
        "How much more than anybody the user likes things, and how sharply they tell good from "
        "bad.",
        "target_mean",
        name="residual_means",
        of="anybody.residual",
        keys=keys.per_user,
        alpha=alpha,
    )
    add("", "spread", name="residual_spread", of="anybody.residual", keys=spread_keys)
    add("", "slope", keys=slope_keys, against="anybody.estimate")


def _add_recent_labels(context: RecipeContext, keys: Keys) -> None:
    add = context.add_feature
    add("The last labels.", "last", keys=keys.main_per_user + keys.user_and_item, n=2)
    reason = "Means that forget, fast and slowly."
    add(reason, "decayed_mean", keys=keys.main_per_user, half_life=2, alpha=1)
    add("", "decayed_mean", keys=context.items, half_life=40, alpha=5)
    # Without an `anybody` estimate, the means are of the label itself.
    of_residual = {"of": "anybody.residual"} if keys.impersonal else {}
    for rows in (3, 12):
        add("", "decayed_mean", **of_residual, keys=keys.main_per_user, half_life=rows, alpha=1)
    for span in context.time_scales:
        add("", "decayed_mean", **of_residual, keys=[context.user], half_life=span, alpha=1)


def _add_recent_activity(context: RecipeContext, keys: Keys) -> None:
    add = context.add_feature
    add("Time since the key was seen.", "since", keys=[context.user], n=3)
    narrower_keys = keys.main_pairs + keys.user_and_item
    if context.clock.kind != "peel":
        narrower_keys += context.sessions[:1]
    add("", "since", keys=narrower_keys)
    add("", "since", keys=context.items)
    # This is no candidate, since the part of the log that screening trains on has few positives.
    if where := rare_positives(context):
        owners = [context.user, *context.items]
        add("Time since a rare positive.", "since", name="since_positive", where=where, keys=owners)
    reason = "The user's session: how far it has come, and how it is going."
    add(reason, "session", keys=[context.user])
    repeated = keys.repeated_items + keys.item_groups[:2] + keys.circumstances[:1]
    add("Each key's part in the user's history.", "repeats", keys=repeated)


def _add_outcome_histories(context: RecipeContext, keys: Keys, is_skewed: bool) -> None:
    """Add the history of the columns that are known only after their event."""
    survey = context.survey
    profiles = most_telling(survey, survey.outcomes, MOST_OUTCOMES)
    if is_skewed:
        # The means of its logarithm are steadier than its own.
        profiles = [survey.profiles[context.data.target], *profiles]
    outcomes = [_as_number(context, profile) for profile in profiles]

    has_listen_ratio = False
    if context.duration:
        reason = "How much of each item was played, read off the next row."
        has_listen_ratio = context.add_feature(reason, "listen_ratio", **context.duration)
    for name in outcomes:
        _add_means_of(context, keys, name)
        context.add_feature(
            "",
            "additive",
            name=f"{name}_model",
            of=name,
            keys=keys.main_per_user + keys.across_users,
            alpha=15,
            drift=0,
            biases=False,
        )
    if has_listen_ratio:
        _add_means_of(context, keys, "listen_ratio")


def _add_means_of(context: RecipeContext, keys: Keys, outcome: str) -> None:
    add = context.add_feature
    common = {"name": "outcome_means", "of": outcome}
    mean_keys = [context.user, *context.items, *keys.main_pairs[-1:]]
    add(f"The history of {outcome}.", "target_mean", **common, keys=mean_keys, alpha=3)
    add("", "decayed_mean", **common, keys=[context.user], half_life=3, alpha=1)


def _as_number(context: RecipeContext, outcome: Profile) -> str:
    """Return a column whose means say what an outcome has been: itself, or one derived from it."""
    if outcome.kind == "id":
        name = f"unusual_{outcome.name}"
        sql = f"NOT ({is_value(outcome, usual_value(outcome))})"
        context.document.put(["data", "derive", name], sql, "Whether it is not its usual value.")
        return name
    values = outcome.numbers[outcome.codes]
    has_long_tail = np.nanmin(values) >= 0 and np.nanmax(values) >= 10 * np.nanmean(values)
    if outcome.name == context.data.target or (has_long_tail and not outcome.is_flag):
        # `greatest` turns a blank into 0, and the last term makes it blank again.
        sql = "ln(1 + greatest({0}, 0)) + 0 * {0}"
        reason = "Its long tail would swamp a mean."
        return context.derive(f"log_{outcome.name}", sql, [outcome.name], reason)
    return outcome.name


def _add_habits(context: RecipeContext, keys: Keys) -> None:
    add = context.add_feature
    for name in keys.bucketed_numbers:
        reason = f"The user's usual {name}, and how it sways them."
        add(reason, "slope", name="habits", against=name, keys=[context.user])
        add("", "last", name="habits", of=name, keys=[context.user], n=2)


def _add_models(context: RecipeContext, keys: Keys, is_skewed: bool) -> None:
    """Add trees, a net and, where it suits the log, a factorization machine (FM)."""
    dense_features = context.declared_features()
    has_fm = not is_skewed and _suits_fm(context)
    fm_features = _add_fm_features(context, keys) if has_fm else []
    if "tags" in dense_features:
        fm_features.append("tags")

    row_limit = _row_limit(context)
    settings = dict(row_limit)
    # A model takes every generator unless it names some, and the FM's own are not for the others.
    if context.declared_features() != dense_features:
        settings["use"] = dense_features
    reason = "Trees, added until they stop helping."
    if row_limit:
        reason += " They learn from the latest rows; history stays whole."
    context.add_model(reason, "lightgbm", **settings, params=_tree_params(context))

    if has_fm and not context.clock.has_order:
        reason = "Small categories, for the net."
        levels = _small_categories(context, keys)
        if context.add_feature(reason, "one_hot", name="levels", keys=levels):
            settings["use"] = [*dense_features, "levels"]
    context.add_model("A small net, which errs differently.", "net", **settings)

    if has_fm:
        reason = "Factors for users, items and all else, by Gibbs sampling."
        sets = {"sets": True} if context.is_dense else {}
        context.add_model(reason, "bayesian_fm", factors=8, sweeps=40, **sets, use=fm_features)
    reason = "Fitted on some validation rows, and scored on the others."
    context.document.put(["blend"], "weights", reason)


def _suits_fm(context: RecipeContext) -> bool:
    if not context.items or len(context.log) > MOST_ROWS_FOR_GIBBS:
        return False
    levels = context.survey.profiles[context.data.target].distinct
    are_ratings = context.is_regression and levels <= MOST_RATING_LEVELS
    return are_ratings or not context.clock.has_order


def _add_fm_features(context: RecipeContext, keys: Keys) -> list[str]:
    """Add the sparse inputs of the factorization machine, and return their names."""
    finest_group = keys.item_groups[:1]
    ids: list[KeyLike] = [*context.names_of_kind("id"), *finest_group, *keys.circumstances]
    ids += [f"buckets.{name}" for name in keys.bucketed_numbers]
    if not context.clock.has_order:
        ids += context.with_user(finest_group)
    if context.data.time and not context.clock.has_order:
        ids += ["calendar.date", *context.with_user(["calendar.date"])]
    measures = [column.name for column in context.measures()]

    add = context.add_feature
    names = []
    if add("Sparse inputs for the factorization machine.", "one_hot", name="ids", keys=ids):
        names.append("ids")
    if add("", "scale", names=measures[:MOST_SCALED_NUMBERS]):
        names.append("scale")
    return names


def _small_categories(context: RecipeContext, keys: Keys) -> list[str]:
    candidates = keys.item_groups[:1] + keys.pair_facts[:2] + keys.pair_facts[-1:]
    return [
        name
        for name in candidates
        if name.startswith("buckets.") or context.count_values(name) <= MOST_LEVELS_FOR_NET
    ]


def _tree_params(context: RecipeContext) -> dict[str, float]:
    training_rows = min(context.clock.matching(context.log).sum(), MOST_TRAINING_ROWS)
    if training_rows > MOST_ROWS_FOR_SMALL_TREES:
        return {"num_leaves": 63, "learning_rate": 0.1, "feature_fraction": 0.3}
    if training_rows < FEW_ROWS:  # random thresholds keep trees from fitting the noise
        return {
            "num_leaves": 15,
            "learning_rate": 0.04,
            "feature_fraction": 0.15,
            "extra_trees": True,
        }
    return {"num_leaves": 15, "learning_rate": 0.07, "feature_fraction": 0.3}


def _row_limit(context: RecipeContext) -> dict[str, Any]:
    """Return the setting that trains a model of a large log on the rows most like the test's."""
    matching = context.clock.matching(context.log)
    # A log that is only a little over the limit is not worth cutting.
    if matching.sum() <= 1.2 * MOST_TRAINING_ROWS:
        return {}
    if context.validation.kind != "last_n":
        return {"last": MOST_TRAINING_ROWS}
    rows_up_to_round = np.cumsum(np.bincount(context.rounds[matching]))
    last_round = int(np.searchsorted(rows_up_to_round, MOST_TRAINING_ROWS))
    return {"window": [1, max(1, last_round)]}
