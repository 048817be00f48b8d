"""The default recipe: the statistics that pay on most logs, into a blend of unlike models."""

import numpy as np

from playhead.pipelines.recipes.kitchen import KeyLike, Kitchen

MOST_TRAINING_ROWS = 1_000_000
MOST_ROWS_FOR_GIBBS = 400_000


def auto(k: Kitchen) -> None:
    is_large = len(k.log) > 2 * MOST_TRAINING_ROWS
    groups, contexts = k.keys("item", most=3 if is_large else 8), k.keys(most=2 if is_large else 3)
    sizes = [c.name for c in k.of_kind("number") if c.about == {"item"} and not c.profile.is_category][:1]
    said = [c.name for c in k.of_kind("number") if c.about == {"user", "item"} and not c.profile.is_flag][:4]
    _describe_rows(k, sizes + said)
    groups += [f"buckets.{name}" for name in sizes]
    facts = [*k.keys("user", "item", most=100), *(f"buckets.{name}" for name in said)]
    traits = k.keys("user", most=0 if is_large else 3)

    shared: list[KeyLike] = [*k.items, *groups[:3], *contexts]
    shared += [[item, context] for item in k.items for context in contexts[:1]]
    personal: list[KeyLike] = [k.user, *k.sessions[:1], *k.with_user([*k.items, *groups, *contexts])]
    close: list[KeyLike] = [k.user, *k.with_user([*groups[:1], *contexts[:1]])]
    k.feature("How often each key has been seen.", "count", keys=[*shared, *personal])
    k.feature("Its mean label.", "target_mean", keys=[*shared, *personal], alpha=5)
    k.feature(
        "The range and the spread of the labels.", "spread", keys=[*close[: 1 + (k.survey.classes is None)], *k.items]
    )

    everyone = [*shared, *groups[3:], *facts, *traits]
    reason = "What anybody would make of this row, as a sum of biases. Its residual is what is particular to the user."
    of = (
        {"of": "anybody.residual"}
        if k.feature(reason, "additive", name="anybody", keys=everyone, alpha=20, biases=False)
        else {}
    )
    reason = (
        "The same with the user's own biases: one estimate for steady tastes, and one that follows them as they move."
    )
    k.feature(
        reason, "additive", name="steady", keys=[*personal, *shared, *facts], alpha=20, drift=0, biases=len(facts) < 10
    )
    if k.clock.has_order:
        k.feature("", "additive", name="moving", keys=[*close, *shared], drift=0.01, biases=False)
    if of:
        k.feature(
            "How much more than anybody the user likes things.",
            "target_mean",
            name="residual_means",
            **of,
            keys=personal,
            alpha=2,
        )
        k.feature("", "spread", name="residual_spread", **of, keys=close[: 1 + (not k.clock.has_order)])
    _describe_recent(k, close, of, [*k.items, *groups[:2], *contexts[:1]])
    _describe_other_values(k, close, sizes + said)
    _choose_models(k, groups, contexts)


def _describe_rows(k: Kitchen, bucketed: list[str]) -> None:
    k.feature("What a row says of itself.", "columns", names=k.plain_columns())
    k.feature("Days since each date.", "age", names=[column.name for column in k.of_kind("date")])
    k.feature("The hour and the weekday.", "calendar")
    k.feature("Numbers in ranges, so that they can be keys.", "buckets", names=bucketed, n=8)
    for column in k.of_kind("tags")[:2]:
        k.feature("The most frequent tags.", "tags", column=column.name, most=20)


def _describe_recent(k: Kitchen, close: list[KeyLike], of: dict[str, str], repeated: list[str]) -> None:
    again = k.with_user(k.items)
    k.feature("The last labels.", "last", keys=[*close, *again], n=2)
    k.feature("Means that forget, fast and slowly.", "decayed_mean", keys=close, half_life=2, alpha=1)
    k.feature("", "decayed_mean", keys=k.items, half_life=40, alpha=5)
    for half_life in (3, 12):
        k.feature("", "decayed_mean", **of, keys=close, half_life=half_life, alpha=1)
    for span in k.time_scales:
        k.feature("", "decayed_mean", **of, keys=[k.user], half_life=span, alpha=1)
    k.feature("Time since the key was seen.", "since", keys=[k.user], n=3)
    k.feature("", "since", keys=[*close[1:], *again, *k.sessions[:1]])
    k.feature("", "since", keys=k.items)
    k.feature("The user's session: how far it has come, and how it is going.", "session", keys=[k.user])
    k.feature("Each key's part in the user's history.", "repeats", keys=repeated)


def _describe_other_values(k: Kitchen, close: list[KeyLike], numbers: list[str]) -> None:
    values = [outcome.name for outcome in k.survey.outcomes[:6]]
    if k.duration and k.feature(
        "How much of each item was played, read off the next row.", "listen_ratio", **k.duration
    ):
        values.append("listen_ratio")
    for name in values:
        keys = [k.user, *k.items, *close[-1:]]
        k.feature(f"The history of {name}.", "target_mean", name="outcome_means", of=name, keys=keys, alpha=3)
        k.feature("", "decayed_mean", name="outcome_means", of=name, keys=[k.user], half_life=3, alpha=1)
    for name in numbers:
        k.feature(f"The user's usual {name}.", "target_mean", name="habits", of=name, keys=[k.user], alpha=1)
        k.feature("", "last", name="habits", of=name, keys=[k.user], n=2)


def _choose_models(k: Kitchen, groups: list[str], contexts: list[str]) -> None:
    rows = _fewer_rows(k)
    dense = {}
    if k.clock.kind == "folds" and len(k.log) <= MOST_ROWS_FOR_GIBBS and k.items:
        dense = {"use": list(dict.fromkeys(f.get("name", f["kind"]) for f in k.draft.mapping()["features"]))}
        _add_factorization(k, groups, contexts)
    params = {"num_leaves": 63, "learning_rate": 0.1} if rows else {"num_leaves": 15, "learning_rate": 0.07}
    reason = "Trees, added until they stop helping." + " They learn from the latest rows; history stays whole." * bool(
        rows
    )
    k.model(reason, "lightgbm", **rows, **dense, params=params | {"feature_fraction": 0.3})
    k.model("A small net, which errs differently.", "net", **rows, **dense, **({"epochs": 2} if rows else {}))
    k.draft.put("blend", "weights", "Fitted on the validation rows, and scored on other ones.")


def _add_factorization(k: Kitchen, groups: list[str], contexts: list[str]) -> None:
    """With no order to exploit, who rated what says the most."""
    profiles = [column.profile for column in k.survey.columns]
    keys = [
        *(p.name for p in profiles if p.kind == "id" and p.distinct < 5000),
        *groups[:1],
        *contexts,
        *k.with_user(groups[:1]),
    ]
    keys = [key for i, key in enumerate(keys) if key not in keys[:i]]
    use = ["one_hot"] * k.feature("Sparse inputs for the factorization machine.", "one_hot", keys=keys)
    use += ["scale"] * k.feature(
        "", "scale", names=[p.name for p in profiles if p.kind == "number" and not p.is_category][:30]
    )
    use += ["flags"] * k.feature("", "tags", name="flags", ticked=[p.name for p in profiles if p.is_flag], power=0.5)
    declared = {feature["kind"] for feature in k.draft.mapping()["features"] if "name" not in feature}
    use += sorted(declared & {"buckets", "tags"})
    k.model("Factors for users, items and all else, by Gibbs sampling.", "bayesian_fm", factors=8, sweeps=60, use=use)


def _fewer_rows(k: Kitchen) -> dict[str, object]:
    """On a large log, the rows most like those to predict."""
    if k.clock.matching(k.log).sum() <= 1.2 * MOST_TRAINING_ROWS:
        return {}
    if k.validation.kind != "last_n":
        return {"last": MOST_TRAINING_ROWS}
    within = np.cumsum(np.bincount(k.rounds[k.clock.matching(k.log)]))
    return {"window": [1, max(1, int(np.searchsorted(within, MOST_TRAINING_ROWS)))]}
