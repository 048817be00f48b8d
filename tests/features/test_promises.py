"""The promises of the rule of history, and controls that show that their checks can fail."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from conftest import HAS_GENSIM, KINDS, TREES, config_for, featurize

import playhead
from playhead.features import Statistic
from playhead.testing import CLOCKS, Contract, check_generator, example, sample_log

VARIANTS = {
    "spans": [
        {"kind": "count", "keys": ["user"], "span": "30m"},
        {"kind": "target_mean", "keys": ["user"], "span": "1h"},
    ],
    "decay in time": [{"kind": "decayed_mean", "keys": [["user", "genre"]], "half_life": "20m"}],
    "outcomes": [
        {"kind": kind, "keys": ["item"], "of": "played"} for kind in ("target_mean", "spread")
    ],
    "slope against an estimate": [
        {"kind": "additive", "keys": "item", "of": "played"},
        {"kind": "slope", "keys": "user", "against": "additive.estimate"},
    ],
    "own columns": [{"kind": "target_mean", "keys": ["item"], "of": "duration"}],
    "repeats of one key, with and without the user": [
        {"kind": "repeats", "keys": ["item", ["user", "item"]]}
    ],
    "triples": [{"kind": "target_mean", "keys": ["user", "genre", "flow"], "order": 3}],
    "liked plays": [
        {"kind": "svd", "plays": "liked", "by": "item", "dimensions": 3, "clusters": 2}
    ],
    "pseudo-targets of means": [
        {"kind": "target_mean", "keys": ["user", "item"]},
        {"kind": "pseudo_target", "keys": ["user"]},
    ],
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_generator_keeps_the_promises_on_every_clock_that_it_accepts(kind):
    features = example(kind)
    if kind == "pseudo_target":
        features.append({"kind": "columns", "names": ["duration"]})
    check_generator(*features)


@pytest.mark.parametrize("name", VARIANTS)
def test_other_settings_keep_the_promises(name):
    check_generator(*VARIANTS[name])


class Cheat(Statistic):
    kind: str = "cheat"
    how: str = ""
    example: ClassVar = {"keys": ["user"]}

    def advance(self, view, ids, out):
        labels = np.nan_to_num(view.log.target)
        if self.how == "whole log":
            means = np.bincount(ids.codes, labels) / np.maximum(np.bincount(ids.codes), 1)
            out[0] = means[ids.codes[view.rows]]
        elif self.how == "prior":
            out[0] = labels.mean()
        elif self.how == "company":
            out[0] = len(view.rows)
        else:  # honest, but it forgets between sweeps
            counts = np.zeros(ids.size)
            read = 0
            for step in view.events:
                if step < 0:
                    out[0, read] = counts[ids.codes[~step]]
                    read += 1
                else:
                    counts[ids.codes[step]] += 1


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize(
    ("how", "check"),
    [
        ("whole log", "no_leak"),
        ("prior", "no_leak"),
        ("whole log", "no_skew"),
        ("company", "no_company"),
    ],
)
def test_a_cheating_generator_fails(how, check, clock):
    contract = Contract.of([Cheat(keys=["user"], how=how)], CLOCKS[clock])
    with pytest.raises(AssertionError):
        getattr(contract, check)()


def test_a_generator_with_its_own_state_fails_the_warm_check_alone():
    contract = Contract.of([Cheat(keys=["user"])], CLOCKS["time"])
    contract.no_leak()
    with pytest.raises(AssertionError, match=r"view\.state"):
        contract.keeps_warm()


def trees_of(ensemble):
    return ensemble.fitted[0]["model"].tobytes()


@pytest.mark.parametrize(
    ("clock", "validation"),
    [
        ("time", "last_n"),
        ("time", {"kind": "last_n", "n": 3, "live": False}),
        ({"kind": "time", "refresh": "2h"}, "cut"),
        ("order", {"kind": "users", "live": True}),
        ("peel", {"kind": "last_n", "n": 2}),
        ("folds", "random"),
    ],
)
def test_a_validation_label_changes_neither_the_model_nor_its_own_prediction(
    log, clock, validation
):
    features = [
        {"kind": "target_mean", "keys": ["user", "item"]},
        {"kind": "svd", "dimensions": 2, "clusters": 2},
    ]
    models = [{"kind": "lightgbm"}, {"kind": "fm", "epochs": 2}]
    settings = {
        "clock": clock,
        "validation": validation,
        "models": models,
        "blend": "weights",
        "post": {"kind": "pull", "margin": 0},
    }
    before = playhead.train(config_for(log, features, **settings))
    place = len(before.results.validation) // 2
    old = before.results.validation.iloc[place]
    row = int(old["row"])
    changed = log.copy()
    changed.loc[row, "label"] = 1 - changed.loc[row, "label"]
    after = playhead.train(config_for(changed, features, **settings))
    new = after.results.validation.iloc[place]
    assert new["label"] != old["label"]
    assert new["prediction"] == old["prediction"]
    assert trees_of(after.validated) == trees_of(before.validated)
    assert trees_of(after.final) != trees_of(before.final)


@pytest.mark.parametrize("clock", ["time", "order", "peel", "folds"])
def test_the_auto_recipe_scores_one_half_on_coin_flips(clock):
    random = np.random.default_rng(0)
    frame = sample_log(8000).drop(columns="played")
    frame["label"] = random.integers(2, size=8000)
    frame["user"] = random.integers(1500, size=8000)
    metrics = playhead.train(playhead.init(frame, "label", clock=clock)).metrics
    assert metrics["validation_margin"] < 0.05
    assert abs(metrics["validation"] - 0.5) < 1.5 * metrics["validation_margin"]


@pytest.mark.parametrize(("keys", "clock"), [(4000, "time"), (4000, "folds"), (3, "folds")])
def test_own_or_few_keys_do_not_give_coin_flips_away(keys, clock):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "user": np.arange(4000) % keys,
            "time": range(4000),
            "label": random.integers(2, size=4000),
        }
    )
    features = [{"kind": "target_mean", "keys": ["user"]}]
    config = {
        "data": {"train": frame, "user": "user", "time": "time", "target": "label"},
        "features": features,
        "clock": clock,
        "validation": "random",
        "models": [TREES],
    }
    metrics = playhead.train(config).metrics
    assert abs(metrics["validation"] - 0.5) < 0.06
    assert metrics["train"] < 0.65
    assert abs(featurize(frame, features, clock=clock).iloc[:, 0].corr(frame["label"])) < 0.1


@pytest.mark.parametrize("kind", ["xgboost", "lightgbm", "fm", "bayesian_fm", "net"])
def test_a_prediction_depends_on_neither_company_nor_threads_nor_the_files_order(log, later, kind):
    features = [
        *example("als"),
        *example("user2vec" if HAS_GENSIM else "svd"),
        *example("one_hot"),
        {"kind": "target_mean", "keys": ["user", "item"]},
    ]
    model = {"kind": kind}
    if kind == "bayesian_fm":
        model["sweeps"] = 8
    settings = {"models": [model, TREES], "blend": "rank"}
    run = playhead.train(config_for(log, features, **settings))
    together = run.predict(later)["label"]
    assert run.predict(later[7:8])["label"][7] == pytest.approx(together[7], abs=1e-9)
    shuffled = log.sample(frac=1, random_state=0)
    other = playhead.train(config_for(shuffled, features, **settings, threads=3))
    np.testing.assert_allclose(other.predict(later)["label"], together, atol=1e-9)
