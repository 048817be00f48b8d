"""What Playhead asks of other libraries, against the libraries themselves."""

import os
import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from conftest import chances
from sklearn.pipeline import make_pipeline

import playhead
from playhead import Featurizer, InputError
from playhead.base import work
from playhead.models import boosters

RANDOM = np.random.default_rng(0)
LOG = pd.DataFrame(
    {"user": RANDOM.integers(100, size=3000), "x": RANDOM.normal(size=3000), "time": range(3000)}
)
LOG["y"] = chances(np.sin(2.0 * LOG.user.to_numpy()) + LOG.x.to_numpy(), RANDOM)
LOG["rating"] = 20 + 3 * LOG.x + RANDOM.normal(size=3000)
FEATURES = [{"kind": "columns", "names": "x"}, {"kind": "target_mean", "keys": "user"}]


def trained(kind, target="y", log=LOG, features=FEATURES, trees=None, **params):
    data = {"train": log, "user": "user", "time": "time", "target": target}
    models = {"kind": kind, "trees": trees, "params": params}
    return playhead.train({"data": data, "features": features, "models": models, "threads": 1})


def trees_of(run):
    return int(run.validated.fitted[0]["trees"])


@pytest.mark.parametrize(
    ("kind", "target", "params"),
    [
        ("xgboost", "rating", {"eval_metric": "mape"}),
        ("xgboost", "y", {"eval_metric": ["logloss", "aucpr"]}),
        ("lightgbm", "rating", {"metric": "mape"}),
        ("lightgbm", "y", {"metric": ["auc", "l2"], "first_metric_only": True}),
        ("xgboost", "rating", {"objective": "reg:linear"}),
        ("lightgbm", "rating", {"metric": {"l2"}, "categorical_feature": "auto"}),
        ("lightgbm", "y", {"boosting": "goss"}),
        ("lightgbm", "y", {"force_row_wise": True}),
    ],
)
def test_a_metric_stops_the_trees_in_its_own_direction_and_our_defaults_give_way(
    kind, target, params
):
    assert 10 < trees_of(trained(kind, target, **params)) < 1000


@pytest.mark.parametrize("name", ["max_iter", "n_iter", "nrounds", "num_tree", "n_estimators"])
def test_every_name_for_the_number_of_trees_counts(name):
    assert trees_of(trained("lightgbm", **{name: 7})) == 7


@pytest.mark.parametrize("kind", ["xgboost", "lightgbm"])
def test_stopping_rounds_are_the_patience_and_the_number_of_trees_then_the_most(kind):
    fitted = trained(kind, early_stopping_rounds=3, n_estimators=2000).validated.fitted[0]
    assert len(fitted["curve"]) == fitted["trees"] + 3
    assert trees_of(trained(kind, early_stopping_rounds=50, n_estimators=5)) == 5


@pytest.mark.parametrize(
    ("kind", "params"),
    [("lightgbm", {"boosting": "dart"}), ("xgboost", {"booster": "dart", "rate_drop": 0.1})],
)
def test_dart_is_never_cut(kind, params):
    run = trained(kind, "rating", **params)
    assert trees_of(run) == len(run.validated.fitted[0]["curve"])
    assert run.metrics["validation"] < LOG.rating.std()


@pytest.mark.parametrize("kind", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("constraints", [[-1, 0], {"x": -1}, "(-1,0)"])
def test_a_constraint_holds_however_it_is_written(kind, constraints):
    run = trained(
        kind, trees=30, monotone_constraints=constraints, interaction_constraints=[["x"], [1]]
    )
    rows = pd.DataFrame({"user": 1, "time": 5000, "x": np.linspace(-3, 3, 30)})
    assert run.predict(rows)["y"].is_monotonic_decreasing


@pytest.mark.parametrize(
    ("kind", "target", "params", "message"),
    [
        ("lightgbm", "y", {"metric": "roc_auc"}, "has no metric 'roc_auc'"),
        ("lightgbm", "y", {"metric": "None"}, "nothing says when to stop"),
        ("lightgbm", "y", {"metric": "auc,l2"}, "one metric"),
        ("lightgbm", "y", {"eta": 0.1, "learning_rate": 0.2}, "another of its names"),
        ("lightgbm", "y", {"max_iter": -1}, "params.max_iter: must be a whole number"),
        ("lightgbm", "y", {"boosting": "dart", "early_stopping_rounds": 5}, "cannot stop early"),
        ("lightgbm", "y", {"weight_column": "x"}, "has no meaning"),
        ("lightgbm", "rating", {"objective": "binary"}, "needs a target of two classes"),
        ("xgboost", "y", {"disable_default_eval_metric": True}, "nothing says when to stop"),
        ("xgboost", "y", {"max_dpth": 1, "verbosity": 0}, "Did you mean 'max_depth'"),
        ("xgboost", "y", {"objective": "binary:logitraw"}, "gives no chance"),
        ("xgboost", "y", {"monotone_constraints": [1]}, "each of the 2 features"),
        ("xgboost", "y", {"monotone_constraints": {"xx": 1}}, "Did you mean 'x'"),
    ],
)
def test_a_parameter_that_cannot_mean_what_its_library_says_is_refused(
    kind, target, params, message
):
    with pytest.raises(InputError, match=rf"models\[0\]\..*{message}"):
        trained(kind, target, **params)


def test_cuda_without_a_gpu_is_an_error_and_not_the_cpu():
    code = (
        "import sys; sys.path[:0] = sys.argv[1:]; "
        "import test_libraries; test_libraries.trained('xgboost', device='cuda')"
    )
    command = [sys.executable, "-c", code, *sys.path]
    said = subprocess.run(
        command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True
    )
    assert "InputError: models[0].params.device: this XGBoost" in said.stderr


def test_a_booster_without_its_openmp_runtime_names_the_remedy(monkeypatch):
    def fail(name):
        raise OSError("dlopen: Library not loaded: libomp.dylib")

    monkeypatch.setattr(boosters, "import_module", fail)
    with pytest.raises(InputError, match="brew install libomp"):
        trained("xgboost")


def test_among_sparse_features_a_zero_is_not_a_blank():
    numbers = np.random.default_rng(1).choice([0, 1, np.nan], 3000)
    log = LOG.assign(w=numbers, y=numbers == 0, many=np.arange(3000) % 1500)
    features = [{"kind": "scale", "names": "w"}, {"kind": "one_hot", "keys": "many"}]
    assert trained("xgboost", log=log, features=features, trees=5).metrics["validation"] == 1


NAMED = [
    {"kind": "target_mean", "keys": ["user", "band"], "order": 2},
    {"kind": "buckets", "names": "x"},
    {"kind": "one_hot", "keys": "band"},
]
BANDED = LOG.assign(band=pd.cut(LOG.x, 3).astype(str))


@pytest.mark.parametrize(
    "model", [lightgbm.LGBMClassifier(verbose=-1), xgboost.XGBClassifier()], ids=type
)
def test_the_boosters_take_our_features_under_their_names(model):
    model.set_params(n_estimators=3, n_jobs=1)
    data = {"user": "user", "time": "time"}
    features = playhead.featurize(
        {"data": data | {"train": BANDED, "target": "y"}, "features": NAMED}
    )
    assert model.fit(features, BANDED.y).score(features, BANDED.y) > 0.6
    rows = BANDED.assign(**{"price [€]": LOG.x})
    pipeline = make_pipeline(
        Featurizer([*NAMED, {"kind": "columns", "names": "price [€]"}], data), model
    )
    assert pipeline.fit(rows, BANDED.y).score(rows, BANDED.y) > 0.6


def test_a_fitted_featurizer_with_a_join_can_be_pickled(tmp_path):
    pd.DataFrame({"user": range(100), "group": np.arange(100) % 5}).to_csv(
        tmp_path / "users.csv", index=False
    )
    data = {
        "user": "user",
        "time": "time",
        "joins": [{"file": tmp_path / "users.csv", "by": "user"}],
    }
    featurizer = Featurizer([{"kind": "target_mean", "keys": "group"}], data).fit(
        LOG, LOG.y.map({0: "a", 1: "b"})
    )
    (tmp_path / "users.csv").unlink()
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(featurizer)).transform(LOG), featurizer.transform(LOG)
    )


FORK = """
import os, signal, sys, pandas, psutil, playhead
rows = pandas.read_parquet(sys.argv[2])
run = playhead.load(sys.argv[1])
run.features(rows)
before = psutil.Process().num_threads()
expected = run.predict(rows)
print(psutil.Process().num_threads() - before)
warm = run.warm()
child = os.fork()
if not child:
    signal.alarm(30)
    agrees = run.predict(rows).equals(expected) and warm.predict(rows[:5]).equals(expected[:5])
    os._exit(0 if agrees else 1)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_predict_keeps_to_its_threads_and_works_after_a_fork(threads, tmp_path):
    data = {
        "train": LOG,
        "user": "user",
        "time": "time",
        "target": "y",
        "derive": {"twice": "2 * x"},
    }
    features = [*FEATURES, {"kind": "columns", "names": "twice"}]
    models = [{"kind": kind, "trees": 20} for kind in ("xgboost", "lightgbm")]
    playhead.train(
        {"data": data, "features": features, "models": models, "threads": threads}, tmp_path / "run"
    )
    LOG.assign(time=LOG.time + 3000).to_parquet(tmp_path / "rows.parquet")
    command = [sys.executable, "-c", FORK, tmp_path / "run", tmp_path / "rows.parquet"]
    environment = os.environ | {"OMP_NUM_THREADS": "4", "OPENBLAS_NUM_THREADS": "1"}
    said = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    new_threads, status = map(int, said.stdout.split())
    assert status == 0
    assert new_threads <= 2 * (threads - 1)  # each booster may have its own OpenMP runtime


def test_the_memory_guard_minds_a_containers_limit(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(work, "CONTAINER_LIMITS", [tmp_path / "memory.max", tmp_path / "absent"])
    work.require_memory(2**30, "features", "")
    (tmp_path / "memory.max").write_text(f"{2**29}\n")
    with pytest.raises(InputError, match=r"need 1\.0 GiB, and this machine has 0\.5"):
        work.require_memory(2**30, "features", "")


def test_without_gensim_the_deezer_recipe_trains_and_user2vec_says_what_it_needs(log, monkeypatch):
    monkeypatch.setattr("playhead.features.embeddings.factorizations.find_spec", lambda name: None)
    assert playhead.train(playhead.init(log, "label", recipe="deezer")).metrics["validation"] > 0.6
    with pytest.raises(InputError, match="user2vec needs gensim"):
        trained("xgboost", features=[{"kind": "user2vec", "by": "time"}])
