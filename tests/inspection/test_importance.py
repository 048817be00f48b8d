"""`importance` and `explain`."""

import numpy as np
import pandas as pd
import pytest
from conftest import FEATURES, TREES, config_for

import playhead
from playhead.models import Model


class Opaque(Model):
    """A model that cannot say which features its predictions come from."""

    kind: str = "opaque"

    def fit(self, examples):
        return {}

    def predict(self, loaded, features):
        return features.frame()["flow"].to_numpy()


@pytest.fixture(scope="module")
def planted():
    """A run of every model on a label that follows `signal` much, `hint` a little, `noise` not."""
    rows = 6000
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 3)), columns=["signal", "hint", "noise"])
    frame["user"] = np.arange(rows) % 300
    frame["label"] = 2 * frame["signal"] + 0.7 * frame["hint"] + random.normal(size=rows) > 0
    names = ("noise", "signal", "hint")
    config = {
        "data": {"train": frame, "user": "user", "target": "label"},
        "features": [{"kind": "columns", "name": name, "names": name} for name in names],
        "models": ["xgboost", "lightgbm", "fm", "net", {"kind": "bayesian_fm", "factors": 1}],
    }
    return playhead.train(config)


@pytest.mark.parametrize("by", ["feature", "generator"])
def test_a_planted_signal_ranks_first_and_planted_noise_last(planted, by):
    table = playhead.importance(planted, by).set_index(["model", by])
    for model in ["blend", *planted.config.model_names]:
        methods = ["shap", "permutation"]
        if model in ("blend", "xgboost", "lightgbm"):
            methods.append("gain")
        for method in methods:
            values = table.loc[model][method]
            assert values.idxmax() == "signal"
            assert values["hint"] > values["noise"]
    assert table.loc["xgboost", "gain"].sum() == pytest.approx(1)


def test_ablation_gives_each_generators_loss_with_an_interval(planted):
    table = playhead.importance(planted, ablate=True)
    assert table["generator"].tolist() == ["signal", "hint", "noise"]
    assert table["beyond noise"].tolist() == [True, True, False]


@pytest.mark.parametrize("method", ["gain", "shap", "permutation"])
def test_importances_are_sorted_by_the_method_that_was_asked_for(log, method):
    run = playhead.train(config_for(log, [*FEATURES, {"kind": "spread", "keys": ["user", "item"]}]))
    assert playhead.importance(run, methods=[method])[method].is_monotonic_decreasing


def test_a_model_that_cannot_explain_itself_has_its_share_named(log, later):
    run = playhead.train(config_for(log, models=[TREES, Opaque()]))
    term = "(model opaque, not explained)"
    table = playhead.importance(run, methods=["shap"])
    shap = table[table["model"] == "blend"].set_index("feature")["shap"]
    assert shap[term] == pytest.approx(0.25, abs=0.01)

    parts = run.explain(later[:1]).set_index("feature")["contribution"]
    assert parts[term] == pytest.approx((later["flow"][0] - run.metrics["mean_label"]) / 2)
    assert parts.sum() == pytest.approx(run.predict(later[:1])["label"][0], abs=1e-5)
    assert "(other steps)" not in parts
