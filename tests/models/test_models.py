import numpy as np
import pandas as pd
import pytest
from conftest import FEATURES, config_for, featurize, needs_gensim
from sklearn.metrics import adjusted_rand_score

import playhead
from playhead import InputError
from playhead.models import fm
from playhead.models.blends import apply_blend, fit_blend
from playhead.models.post import Clip, Pull


@pytest.fixture(scope="module")
def low_rank():
    random = np.random.default_rng(0)
    rows = 20_000
    p = random.normal(size=(200, 2))
    q = random.normal(size=(60, 2))
    ages = random.random(200)
    users = random.integers(200, size=rows)
    items = random.integers(60, size=rows)
    truth = 3 + (p[users] * q[items]).sum(axis=1) + 2 * ages[users]
    frame = pd.DataFrame(
        {"user": users, "item": items, "rating": truth + random.normal(0, 0.3, rows)}
    )
    joins = [{"file": pd.DataFrame({"user": range(200), "age": ages}), "by": "user"}]
    data = {"train": frame, "user": "user", "item": "item", "target": "rating", "joins": joins}
    return {"data": data, "features": [{"kind": "scale", "names": "age"}]}


MACHINES = [
    {"kind": "fm", "factors": 4, "step": 0.02, "l2": {"user_factors": 0.01, "item_factors": 0.01}},
    {"kind": "bayesian_fm", "factors": 4},
]


@pytest.mark.parametrize("model", MACHINES, ids=["fm", "bayesian_fm"])
def test_a_planted_low_rank_model_is_recovered(low_rank, model):
    assert playhead.train(low_rank | {"models": model}).metrics["validation"] < 0.33
    assert playhead.train(low_rank | {"models": model | {"factors": 0}}).metrics["validation"] > 1


@pytest.mark.parametrize("model", MACHINES, ids=["fm", "bayesian_fm"])
def test_it_is_recovered_from_a_0_1_target_too(low_rank, model):
    data = low_rank["data"] | {"derive": {"liked": "rating > 4"}, "target": "liked"}
    assert playhead.train(low_rank | {"data": data, "models": model}).metrics["validation"] > 0.94


def test_with_sets_the_machine_learns_a_users_taste_from_which_items_they_took():
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(3000), 4)
    is_fan = users % 2
    items = 20 * is_fan + random.integers(20, size=len(users))
    # Everybody has one of the shared items, and only their other items tell how they will rate it.
    is_shared = np.arange(len(users)) % 4 == 0
    items[is_shared] = 40
    ratings = np.where(is_shared, 2 * is_fan - 1, 0) + random.normal(0, 0.1, len(users))
    frame = pd.DataFrame({"user": users, "item": items, "rating": ratings})
    data = {"train": frame, "user": "user", "item": "item", "target": "rating"}

    def trained(sets):
        model = {"kind": "bayesian_fm", "factors": 4, "sets": sets}
        return playhead.train({"data": data, "features": [], "models": model})

    run = trained(sets=True)
    assert run.metrics["validation"] < 0.6 * trained(sets=False).metrics["validation"]
    row = frame.head(1)
    assert run.explain(row)["contribution"].sum() == pytest.approx(
        run.predict(row).iloc[0, 0], 1e-4
    )


@pytest.mark.parametrize("is_logistic", [False, True])
def test_a_step_of_sgd_follows_the_gradient_by_finite_differences(is_logistic):
    random = np.random.default_rng(0)
    l2 = fm.KernelPenalties(*np.array([0.1, 0.2, 0.3, 0.4, 0.5], np.float32))
    x = np.array([0.5, -2], np.float32)
    shapes = [(1, 3), (1, 3), 1, 1, 2]
    weights = fm.FmWeights(*(random.normal(0, 0.5, shape).astype(np.float32) for shape in shapes))

    def loss(flat):
        p, q, user, item, linear = parts = np.split(flat, [3, 6, 7, 8])
        score = 0.3 + p @ q + user[0] + item[0] + linear @ x
        penalty = sum(rate * part @ part / 2 for rate, part in zip(l2, parts, strict=True))
        return (np.logaddexp(0, -score) if is_logistic else (1 - score) ** 2 / 2) + penalty

    before = np.concatenate([w.ravel() for w in weights]).astype(float)
    rows = fm.FmRows(
        users=np.zeros(1, np.int32),
        items=np.zeros(1, np.int32),
        starts=np.array([0, 2]),
        columns=np.array([0, 1], np.int32),
        values=x,
    )
    fm.sgd(
        order=np.zeros(1, int),
        labels=np.ones(1),
        row_weights=np.ones(1),
        step=np.float32(0.1),
        l2=l2,
        rows=rows,
        weights=weights,
        mean=0.3,
        is_logistic=is_logistic,
    )
    gradient = [(loss(before + step) - loss(before - step)) / 2e-6 for step in 1e-6 * np.eye(10)]
    np.testing.assert_allclose(
        (before - np.concatenate([w.ravel() for w in weights])) / 0.1, gradient, atol=1e-4
    )


def test_a_diverging_fit_stops_with_a_message_and_writes_nothing(low_rank, tmp_path):
    with pytest.raises(InputError, match=r"models\[0\].step: the fit diverged"):
        playhead.train(low_rank | {"models": {"kind": "fm", "step": 5}}, tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "kind", ["cosine_clusters", "svd", "als", pytest.param("user2vec", marks=needs_gensim)]
)
def test_an_embedding_recovers_planted_taste_groups(kind):
    random = np.random.default_rng(0)
    rows = 40_000
    users = random.integers(400, size=rows)
    groups = np.where(random.random(rows) < 0.7, users % 5, random.integers(5, size=rows))
    frame = pd.DataFrame(
        {
            "user": users,
            "item": groups + 5 * random.integers(100, size=rows),
            "time": range(rows),
            "label": 1,
        }
    )
    # Near the end, ten newcomers, 400 to 409, take over the rows of users with their tastes.
    is_newcomer = (frame.index >= rows - 500) & (frame["user"] < 200)
    frame.loc[is_newcomer, "user"] = 400 + frame["user"] % 10
    generator = {"kind": kind, "clusters": 5, "outputs": ["cluster", "affinity"]}
    found = featurize(frame, [generator], {"item": "item"}).set_axis(
        ["cluster", "affinity"], axis=1
    )[rows // 2 :]
    last = found.groupby(frame["user"])["cluster"].last()
    assert adjusted_rand_score(last.index % 5, last) > 0.9
    assert all(last[newcomer] == last[newcomer - 400] for newcomer in range(400, 410))
    is_own = frame["item"] % 5 == frame["user"] % 5
    assert found["affinity"][is_own].mean() > found["affinity"][~is_own].mean() + 0.2


def test_blends():
    random = np.random.default_rng(0)
    labels = random.random(5000)
    predictions = labels + random.normal(0, [[0.1], [0.2]], (2, 5000))
    np.testing.assert_allclose(
        fit_blend("weights", predictions, labels)["weights"], [0.8, 0.2], atol=0.03
    )
    np.testing.assert_allclose(
        apply_blend(fit_blend("mean", predictions, labels), predictions), predictions.mean(axis=0)
    )
    stretched = predictions * [[1], [100]]
    orders = [
        np.argsort(apply_blend(fit_blend("rank", p, labels), p).round(9), kind="stable")[:50]
        for p in (predictions, stretched)
    ]
    assert set(orders[0][:40]) <= set(orders[1])


def test_clip_and_pull():
    assert Clip(low=0, high=100).apply(np.array([-3.0, 50, 104]), None).tolist() == [0, 50, 100]
    low = np.full(4, 40.0)
    high = np.full(4, 60.0)
    count = np.array([4, 4, 4, 3])
    pulled = Pull(fewest=4).apply(np.array([30.0, 36, 70, 70]), np.array([low, high, low, count]))
    np.testing.assert_allclose(pulled, [33, 36, 67, 70])


@pytest.mark.parametrize(
    "model", ["xgboost", "lightgbm", "fm", {"kind": "bayesian_fm", "sweeps": 8}, "net"], ids=str
)
@pytest.mark.parametrize("target", ["label", "played"])
def test_a_models_contributions_sum_to_its_prediction(log, later, model, target):
    features = [
        *FEATURES,
        {"kind": "one_hot", "keys": "genre"},
        {"kind": "tags", "column": "moods"},
    ]
    run = playhead.train(
        config_for(log, features, {"target": target, "outcomes": []}, models=model)
    )
    why = run.explain(later.iloc[0].to_dict())
    assert "(other steps)" not in set(why["feature"]) or abs(why["contribution"].iloc[-1]) < 1e-3
    assert why["contribution"].sum() == pytest.approx(run.predict(later[:1])[target][0])
    assert len(why) > 3


@needs_gensim
def test_user2vec_places_more_users_than_its_budget_allows_by_their_items():
    random = np.random.default_rng(0)
    rows = 60_000
    users = random.integers(3000, size=rows)
    frame = pd.DataFrame(
        {"user": users, "item": users % 3 + 3 * random.integers(20, size=rows), "label": users % 2}
    )
    generator = {
        "kind": "user2vec",
        "dimensions": 8,
        "clusters": 3,
        "outputs": "cluster",
        "budget": 50_000,
    }
    found = featurize(frame, [generator], {"item": "item"}).iloc[rows // 2 + 1 :, 0].dropna()
    assert adjusted_rand_score(users[found.index] % 3, found) > 0.9


def test_xgboosts_linear_booster_gets_no_settings_of_trees(log):
    run = playhead.train(
        config_for(
            log, models=[{"kind": "xgboost", "trees": 30, "params": {"booster": "gblinear"}}]
        )
    )
    assert run.metrics["validation"] > 0.55
    assert len(playhead.importance(run)) == run.metrics["features"]
