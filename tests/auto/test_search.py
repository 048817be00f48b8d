import numpy as np
import pandas as pd
import pytest

import playhead
from playhead.auto.search import tuning
from playhead.auto.search.document import Document
from playhead.auto.search.evaluator import Evaluator
from playhead.pipelines.config import load_config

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
    first = first.edited(models=[{"kind": "lightgbm", "trees": 9}, {"kind": "xgboost", "trees": 5}])
    evaluator = Evaluator.pair(first.config)[0]
    known = evaluator.run(first.config)
    for change in ({"trees": 20}, {"window": [1, 5]}):
        changed = first.edited(
            models=[{"kind": "lightgbm", "trees": 9} | change, first.entries("models")[1]]
        ).config
        reusing = evaluator.run(changed, known)
        assert reusing.ensemble.fitted[1] is known.ensemble.fitted[1]
        assert np.array_equal(reusing.predictions, evaluator.run(changed).predictions)
        assert not np.array_equal(reusing.predictions, known.predictions)


def test_users_with_two_rows_each_can_be_searched(tmp_path):
    config, log = project(tmp_path, 0.2), pd.read_csv(tmp_path / "log.csv")
    log.assign(user=log.index % 6000).to_csv(tmp_path / "log.csv", index=False)
    config.write_text(CONFIG.replace("validation: cut", "validation: last_n"))
    assert playhead.search(config)["gain"].iloc[-1] > 0.05
