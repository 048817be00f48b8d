"""The solution that won the Data Science Game 2017 qualifier, set by Deezer: behavioural features into XGBoost."""

from playhead.auto.recipes.context import KeyLike, RecipeContext

TREES = {"trees": 300, "params": {"max_depth": 5, "learning_rate": 0.1}}


def deezer(k: RecipeContext) -> None:
    others = [*k.keys("item", most=3), *k.keys(most=3), *k.keys("user", most=1)]
    keys: list[KeyLike] = [k.user, *k.items, *others, *k.sessions[:1]]
    shared = ["columns"] * k.feature(
        "What a row says of itself.", "columns", names=k.plain_columns()
    )
    shared += ["age"] * k.feature(
        "Days since each date.", "age", names=[c.name for c in k.of_kind("date")]
    )
    shared += ["calendar"] * k.feature("The hour and the weekday.", "calendar")
    k.feature("The size of each category, and of each pair of them.", "count", keys=keys, order=2)
    k.feature("Their smoothed means.", "target_mean", name="means", keys=keys, order=2, alpha=10)

    embeddings = []
    for reason, kind, settings in [
        ("Users clustered by the cosine of what they played.", "cosine_clusters", {}),
        (
            "SVD of the user × item matrix: coordinates, clusters and their mean vectors.",
            "svd",
            {"axes": 8},
        ),
        ("The same from a skip-gram net with 128 hidden values.", "user2vec", {"axes": 8}),
    ]:
        embeddings += [kind] * k.feature(reason, kind, **settings)
    if not embeddings:
        k.draft.note("features", "Left out: the embeddings. They need data.item.")
    elif "user2vec" not in embeddings:
        k.draft.note("features", "Left out: user2vec. It needs gensim, which is not installed.")
    by_cluster = [
        [f"{kind}.cluster", name]
        for kind in embeddings
        for name in [*k.items, *k.keys("item", most=1)]
    ]
    shared += ["count", *embeddings, "pseudo_target"]
    shared += ["cluster_means"] * k.feature(
        "How the user's cluster takes this item.",
        "target_mean",
        name="cluster_means",
        keys=by_cluster,
    )
    reason = "A random forest picks the best real-valued features, and each plays the target."
    k.feature(reason, "pseudo_target", keys=[k.user, *k.items], top=3)

    targets = {"label": "means"}
    reason = (
        "The converted target: the gap to the user's next row over the duration, where it fits."
    )
    if k.duration and k.feature(reason, "listen_ratio", **k.duration):
        k.feature(
            "Its smoothed means.",
            "target_mean",
            name="ratio_means",
            of="listen_ratio",
            keys=keys,
            order=2,
        )
        targets["ratio"] = "ratio_means"
    else:
        k.draft.note(
            "features",
            "Left out: the listen ratio and its two models. They need times and a duration column.",
        )

    windows = [[1, 6], [7, 12]] if (k.rounds > 8).sum() >= 200 else [[1, 6]]
    if len(windows) == 1:
        k.draft.note(
            "models", "Left out: the second window. Too few users have over six rows to train on."
        )
    for name, means in targets.items():
        for first, last in windows:
            reason = f"Each user's rounds {first} to {last}, with statistics of the {name}."
            k.model(
                reason,
                "xgboost",
                name=f"{name} {first}-{last}",
                window=[first, last],
                **TREES,
                use=[*shared, means],
            )
    k.draft.put("blend", "mean")
