import numpy as np
import pandas as pd
import pytest
from conftest import config_for

import playhead
from playhead.auto.document import Document
from playhead.auto.search import edits, tuning
from playhead.auto.search.evaluator import make_evaluators
from playhead.features.engine import run_group
from playhead.pipelines.config import load_config
from playhead.testing import sample_log

CONFIG = """\
data: {train: log.csv, test: test.csv, user: user, time: time, target: label}
clock: time
validation: cut
features:
  # My own remark.
  - {kind: target_mean, keys: [user, a_id, b_id, c_id]}
models:
  - {kind: lightgbm, trees: 30}
"""


@pytest.fixture(autouse=True)
def few_tunings(monkeypatch):
    monkeypatch.setattr(tuning, "MOST_TUNINGS", 3)


def project(folder, strength):
    """The label follows the three ids together, and no one or two of them."""
    random, rows = np.random.default_rng(0), 12_000
    frame = pd.DataFrame(
        random.integers(6, size=(rows, 4)), columns=["a_id", "b_id", "c_id", "d_id"]
    )
    frame = frame.assign(
        user=random.integers(300, size=rows), time=1_700_000_000 + 60 * np.arange(rows)
    )
    signs = random.permutation([-1, 1] * 3)[(frame["a_id"] + frame["b_id"] + frame["c_id"]) % 6]
    frame[:50].to_csv(folder / "test.csv", index=False)
    frame.assign(label=random.random(rows) < 0.5 + strength * signs).to_csv(
        folder / "log.csv", index=False
    )
    (folder / "config.yaml").write_text(CONFIG)
    return folder / "config.yaml"


def test_a_planted_three_way_interaction_is_found_and_written_readably(tmp_path):
    out = tmp_path / "elsewhere" / "better.yaml"
    table = playhead.search(project(tmp_path, 0.2), 10, out)
    assert {"a_id", "b_id", "c_id"} in [
        set(key) for g in load_config(out).features for key in getattr(g, "keys", ())
    ]
    assert table["gain"].iloc[-1] > 0.1
    assert "# My own remark." in out.read_text()
    assert playhead.train(out).metrics["validation"] > 0.65


def test_on_coin_flips_nothing_is_kept_and_no_gain_is_claimed(tmp_path):
    table = playhead.search(project(tmp_path, 0), 10, tmp_path / "better.yaml")
    assert len(table) > 4
    assert not table["kept"].any()
    assert "there is no gain" in table.attrs["notes"][-1]
    assert (tmp_path / "better.yaml").read_text() == CONFIG


def test_the_validation_rows_play_no_part_in_the_choices(tmp_path):
    config = project(tmp_path, 0.2)
    before, log = playhead.search(config), pd.read_csv(tmp_path / "log.csv")
    log.assign(label=log["label"] ^ (log.index >= 9600)).to_csv(tmp_path / "log.csv", index=False)
    after = playhead.search(config)
    pd.testing.assert_frame_equal(after[:-1], before[:-1])
    assert after["gain"].iloc[-1] != before["gain"].iloc[-1]


def test_an_interrupt_writes_the_best_config_so_far(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tuning, "tune_models", interrupt)
    table = playhead.search(project(tmp_path, 0.2), 10, tmp_path / "better.yaml")
    assert "Interrupted" in table.attrs["notes"][-1]
    assert len(load_config(tmp_path / "better.yaml").features) > 1


def test_a_spent_budget_stops_even_the_first_training_and_leaves_the_config_as_it_was(tmp_path):
    table = playhead.search(project(tmp_path, 0.2), 1e-9, tmp_path / "better.yaml")
    assert table.empty
    assert "Out of time" in table.attrs["notes"][-1]
    assert (tmp_path / "better.yaml").read_text() == CONFIG


def test_a_try_that_reuses_features_and_models_predicts_as_one_made_afresh(tmp_path):
    first = Document.of(project(tmp_path, 0.2))
    trees = {"kind": "lightgbm", "trees": 9}
    other = {"kind": "xgboost", "trees": 5}
    first = edits.with_models(first, [trees, other])
    evaluator = make_evaluators(first.config).selection
    known = evaluator.run(first.config)
    for change in ({"trees": 20}, {"window": [1, 5]}):
        changed = edits.with_models(first, [trees | change, other]).config
        reusing = evaluator.run(changed, known)
        assert reusing.ensemble.fitted[1] is known.ensemble.fitted[1]
        assert np.array_equal(reusing.predictions, evaluator.run(changed).predictions)
        assert not np.array_equal(reusing.predictions, known.predictions)


def test_users_with_two_rows_each_can_be_searched(tmp_path):
    config, log = project(tmp_path, 0.2), pd.read_csv(tmp_path / "log.csv")
    log.assign(user=log.index % 6000).to_csv(tmp_path / "log.csv", index=False)
    config.write_text(CONFIG.replace("validation: cut", "validation: last_n"))
    assert playhead.search(config)["gain"].iloc[-1] > 0.05


@pytest.mark.parametrize("recipe", ["auto", "deezer", "emi"])
def test_a_file_that_init_wrote_is_written_back_as_it_was(tmp_path, recipe):
    log = sample_log().assign(constant=1)
    playhead.init(log, "label", tmp_path / "c.yaml", recipe=recipe)
    assert Document.of(tmp_path / "c.yaml").text(tmp_path) == (tmp_path / "c.yaml").read_text()


def test_edits_keep_each_comment_with_its_entry(tmp_path):
    (tmp_path / "c.yaml").write_text("""\
data:
  train: log.csv
  user: user
  target: label
  derive:
    # About twice.
    twice: 2 * price

# About the features.
features:
  # About the first.
  - {kind: count, name: first, keys: [user]}  # Beside the first.
  # About the second.
  - kind: count
    name: second
    keys: [item]  # Beside the second.
  # About the third.
  - {kind: count, name: third, keys: [shop]}
  # A last remark.

models:
  # About the net.
  - net
  # About the trees.
  - {kind: lightgbm, use: [first, second]}

# About the metric.
metric: auc
# The end.
""")
    first = Document.of(tmp_path / "c.yaml")
    edited = edits.without_features(first, "first")
    edited = edits.without_features(edited, "third")
    edited = edits.with_features(edited, [{"kind": "target_mean", "keys": ["user"]}])
    edited = edits.with_models(edited, [{"kind": "xgboost"}, edited.entries("models")[1]])
    recipe = Document({"data": {"derive": {"half": "price / 2", "twice": "0"}}})
    edited = edits.with_derived_columns(edited, recipe)
    edited.put(["blend"], "weights", "About the blend.")
    expected = """\
data:
  train: log.csv
  user: user
  target: label
  derive:
    half: price / 2
    # About twice.
    twice: 2 * price

# About the features.
features:
  # About the second.
  - kind: count
    name: second
    keys: [item]  # Beside the second.
  - {kind: target_mean, keys: [user]}
  # A last remark.

models:
  - {kind: xgboost}
  # About the trees.
  - {kind: lightgbm, use: [second, target_mean]}

# About the blend.
blend: weights

# About the metric.
metric: auc
# The end.
"""
    assert edited.text() == expected
    assert first.text() == (tmp_path / "c.yaml").read_text()


def test_a_comment_beside_a_short_entry_does_not_garble_the_long_one_after_it(tmp_path):
    text = "features:\n  - {kind: calendar}  # Beside.\n  - kind: count\n    keys: [user]\n"
    (tmp_path / "c.yaml").write_text(text)
    assert Document.of(tmp_path / "c.yaml").text() == text


def test_a_changed_feature_is_the_only_one_that_is_computed_again(log, monkeypatch):
    features = [
        {"kind": "one_hot", "keys": ["genre"]},
        {"kind": "svd", "dimensions": 2, "clusters": 2},
        {"kind": "additive", "keys": ["user", "item"]},
        {"kind": "target_mean", "keys": ["genre"], "of": "additive.residual"},
        {"kind": "count", "keys": ["user"]},
    ]
    evaluator = make_evaluators(load_config(config_for(log, features))).selection
    earlier = evaluator.run(evaluator.config)
    computed = set()

    def spy(group, *arguments):
        computed.update(placed.generator for placed in group)
        return run_group(group, *arguments)

    monkeypatch.setattr("playhead.features.engine.run_group", spy)
    changes = [
        ([{"kind": "since", "keys": ["flow"]}, *features], {0}),
        ([*features[:2], features[2] | {"alpha": 3}, *features[3:]], {2, 3}),
    ]
    for changed, expected in changes:
        config = load_config(config_for(log, changed))
        computed.clear()
        reusing = evaluator.run(config, earlier)
        assert computed == {f"features[{number}]" for number in expected}
        afresh = evaluator.run(config)
        pd.testing.assert_frame_equal(
            reusing.holdout.features.frame(), afresh.holdout.features.frame()
        )
        np.testing.assert_array_equal(reusing.predictions, afresh.predictions)
