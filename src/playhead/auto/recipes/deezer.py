"""The solution that won the Data Science Game 2017 qualifier, which Deezer set.

It feeds behavioural features into several XGBoost models, and takes their mean.
"""

from playhead.auto.recipes.context import KeyLike, RecipeContext

TREE_SETTINGS = {"trees": 300, "params": {"max_depth": 5, "learning_rate": 0.1}}


def deezer(context: RecipeContext) -> None:
    """Write the winners' features and models, as far as the log has the columns for them."""
    add = context.add_feature
    add("What a row says of itself.", "columns", names=context.plain_columns())
    add("Days since each date.", "age", names=context.names_of_kind("date"))
    add("The hour and the weekday.", "calendar")
    row_features = context.declared_features()

    keys: list[KeyLike] = [
        context.user,
        *context.items,
        *context.categories("item", most=3),
        *context.categories(most=3),
        *context.categories("user", most=1),
        *context.sessions[:1],
    ]
    add("The size of each category, and of each pair of them.", "count", keys=keys, order=2)
    add("Their smoothed means.", "target_mean", name="means", keys=keys, order=2, alpha=10)

    embeddings = _add_embeddings(context)
    shared_features = [*row_features, "count", *embeddings, "pseudo_target"]
    if _add_cluster_means(context, embeddings):
        shared_features.append("cluster_means")
    reason = "A random forest picks the best real-valued features, and each plays the target."
    add(reason, "pseudo_target", keys=[context.user, *context.items], top=3)

    means_by_target = {"label": "means"}
    if _add_listen_ratio(context):
        reason = "Its smoothed means."
        add(reason, "target_mean", name="ratio_means", of="listen_ratio", keys=keys, order=2)
        means_by_target["ratio"] = "ratio_means"
    else:
        context.document.remark(
            "features",
            "Left out: the listen ratio and its two models. They need times and a duration column.",
        )
    _add_models(context, shared_features, means_by_target)


def _add_embeddings(context: RecipeContext) -> list[str]:
    """Add the embeddings of users that the log and the libraries allow, and return their kinds."""
    add = context.add_feature
    kinds = []
    if add("Users clustered by the cosine of what they played.", "cosine_clusters"):
        kinds.append("cosine_clusters")
    reason = "SVD of the user × item matrix: coordinates, clusters and their mean vectors."
    if add(reason, "svd", axes=8):
        kinds.append("svd")
    if add("The same from a skip-gram net with 128 hidden values.", "user2vec", axes=8):
        kinds.append("user2vec")

    if not kinds:
        context.document.remark("features", "Left out: the embeddings. They need data.item.")
    elif "user2vec" not in kinds:
        remark = "Left out: user2vec. It needs gensim, which is not installed."
        context.document.remark("features", remark)
    return kinds


def _add_cluster_means(context: RecipeContext, embeddings: list[str]) -> bool:
    item_keys = context.items + context.categories("item", most=1)
    keys = [[f"{kind}.cluster", name] for kind in embeddings for name in item_keys]
    reason = "How the user's cluster takes this item."
    return context.add_feature(reason, "target_mean", name="cluster_means", keys=keys)


def _add_listen_ratio(context: RecipeContext) -> bool:
    if not context.duration:
        return False
    return context.add_feature(
        "The converted target: the gap to the user's next row over the duration, where it fits.",
        "listen_ratio",
        **context.duration,
    )


def _add_models(
    context: RecipeContext, shared_features: list[str], means_by_target: dict[str, str]
) -> None:
    """Add a model for each window of rounds and each target, which sees that target's means."""
    windows = [(1, 6)]
    # Validation takes each user's last rounds, so the second window needs rows beyond round 7.
    if (context.rounds > 8).sum() >= 200:
        windows.append((7, 12))
    else:
        remark = "Left out: the second window. Too few users have over six rows to train on."
        context.document.remark("models", remark)
    for target, means in means_by_target.items():
        for first, last in windows:
            context.add_model(
                f"Each user's rounds {first} to {last}, with statistics of the {target}.",
                "xgboost",
                name=f"{target} {first}-{last}",
                window=[first, last],
                **TREE_SETTINGS,
                use=[*shared_features, means],
            )
    context.document.put(["blend"], "mean")
