"""The default recipe."""

from playhead.pipelines.recipes.kitchen import KeyLike, Kitchen


def auto(k: Kitchen) -> None:
    user, items = k.user, k.items
    groups, contexts, traits = k.keys("item", most=8), k.keys(most=3), k.keys("user", most=3)
    k.feature("What a row says of itself.", "columns", names=k.plain_columns())
    k.feature("Days since each date.", "age", names=[c.name for c in k.of_kind("date")])
    k.feature("The hour and the weekday.", "calendar", units=["hour","weekday","date"])
    sizes = [c.name for c in k.of_kind("number") if c.about == {"item"} and not c.profile.is_category][:1]
    k.feature("", "buckets", names=sizes, n=5)
    groups += [f"buckets.{n}" for n in sizes]
    singles: list[KeyLike] = [user, *items, *groups[:3], *contexts, *k.sessions]
    crosses = k.with_user([*items, *groups, *contexts])
    ic = [[i, c] for i in items for c in contexts[:2]]
    near = [user, *k.with_user([*items, *groups[:1], *contexts[:1]])]
    k.feature("", "count", keys=singles + crosses)
    k.feature("", "target_mean", keys=singles + crosses + ic, alpha=5)
    k.feature("", "additive", keys=singles + crosses + ic)
    k.feature("", "additive", name="base", keys=[user, *items, *groups[:3], *contexts])
    k.feature("", "additive", name="items", keys=[*items, *groups[:3], *contexts], drift=0.0005)
    k.feature("", "target_mean", name="res_items", of="items.residual", keys=[user, *crosses, *k.sessions], alpha=3)
    k.feature("", "target_mean", name="res_base", of="base.residual", keys=[user, *items, *crosses, *ic, *k.sessions], alpha=3)
    k.feature("", "spread", keys=[user, *items])
    k.feature("", "spread", name="res_spread", of="items.residual", keys=[user])
    for h in (2, 8, 40):
        k.feature("", "decayed_mean", name="decay", keys=[*near, *items], half_life=h, alpha=1)
        k.feature("", "decayed_mean", name="res_decay", of="items.residual", keys=near, half_life=h, alpha=1)
    for h in ("10m", "6h", "7d", "180d"):
        k.feature("", "decayed_mean", name="time_decay", of="items.residual", keys=[user], half_life=h, alpha=1)
    k.feature("", "decayed_mean", name="item_decay", of="base.residual", keys=[*items, *contexts[:1]], half_life="1d", alpha=10)
    k.feature("", "last", keys=near, n=3)
    k.feature("", "last", name="res_last", of="items.residual", keys=[user], n=2)
    k.feature("", "since", keys=[user], n=3)
    k.feature("", "since", name="since2", keys=[*near[1:], *items, *k.sessions])
    k.feature("", "session", keys=[user])
    k.feature("", "repeats", keys=[*items, *groups[:2], *contexts[:1]])
    for s in ("1h", "1d"):
        k.feature("", "count", name="span", keys=[user, *items], span=s)
    for o in k.survey.outcomes:
        k.feature("", "target_mean", name="outcomes", of=o.name, keys=[user, *items, *k.with_user(contexts[:1])], alpha=3)
        k.feature("", "decayed_mean", name="outcomes", of=o.name, keys=[user], half_life=3, alpha=1)
    for n in sizes:
        k.feature("", "last", name="own", of=n, keys=[user], n=2)
        k.feature("", "target_mean", name="own", of=n, keys=[user], alpha=1)
    if k.duration and k.feature("", "listen_ratio", **k.duration):
        k.feature("", "target_mean", name="ratio", of="listen_ratio", keys=[user, *items], alpha=3)
        k.feature("", "decayed_mean", name="ratio", of="listen_ratio", keys=[user], half_life=3)
    k.feature("", "svd", dimensions=16, outputs=["affinity", "lately"])
    for c in k.of_kind("tags"):
        k.feature("", "tags", column=c.name, most=20)
    k.model("", "lightgbm")
