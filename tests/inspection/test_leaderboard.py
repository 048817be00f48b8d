"""`leaderboard` and `score`."""

import json
import shutil

import pandas as pd
import pytest
from conftest import FEATURES, TREES, config_for
from sklearn.metrics import roc_auc_score

import playhead
from playhead import InputError


@pytest.fixture(scope="module")
def runs(log, later, tmp_path_factory):
    """A folder of four runs with the same test rows. Only "other rows" is validated differently."""
    folder = tmp_path_factory.mktemp("runs")

    def train(name, features=FEATURES, validation="cut", **sections):
        data = {"id": "id", "test": later}
        config = config_for(log, features, data, validation=validation, **sections)
        playhead.train(config, folder / name)

    train("good", models=[TREES, "fm"])
    train("twin", models=[TREES, "fm"], seed=1)
    train("weak", features=[{"kind": "columns", "names": "flow"}])
    train("other rows", validation="random")
    return folder


def test_the_leaderboard_ranks_marks_ties_and_says_what_differs(runs):
    board = playhead.leaderboard(runs / "weak", runs / "good", runs / "twin")
    ranked = board.dropna(subset="rank")
    assert ranked["run"].iloc[-1].endswith("weak")
    assert ranked["tied"].tolist() == [False, True, False]
    assert ranked["changes"].iloc[1] in ("seed: 0", "seed: 1")
    assert "without features count, target_mean" in ranked["changes"].iloc[2]
    assert board["model"].tolist() == ["", "xgboost", "fm", "", "xgboost", "fm", ""]


def test_runs_on_different_rows_are_ranked_together_only_on_one_later_file(runs, later):
    apart = playhead.leaderboard(runs / "weak", runs / "other rows")
    assert apart["group"].tolist() == [1, 2]
    assert apart["rank"].tolist() == [1, 1]
    together = playhead.leaderboard(runs / "weak", runs / "other rows", on=later)
    assert together["rank"].tolist() == [1, 2]
    assert together["run"][0].endswith("other rows")


def test_answers_are_matched_by_id_and_another_tools_predictions_can_compete(runs, later, tmp_path):
    run = shutil.copytree(runs / "good", tmp_path / "run")  # scoring changes a run
    answers = later[["id", "label"]].sample(frac=1, random_state=0)
    expected = roc_auc_score(later["label"], pd.read_csv(run / "predictions.csv")["label"])
    returned = playhead.score(run, answers)
    saved = json.loads((run / "metrics.json").read_text())
    assert returned["test"] == saved["test"] == pytest.approx(expected)

    answers[::-1].to_csv(tmp_path / "oracle.csv", index=False)
    board = playhead.leaderboard(run, tmp_path / "oracle.csv")
    assert board["test"][:2].tolist() == pytest.approx([1, expected])
    assert board["public"][1] != board["private"][1]

    board = playhead.leaderboard(run, runs / "weak", answers=answers)
    assert "pairs of runs" in str(board.attrs["notes"])
    with pytest.raises(InputError, match="no test row of the run has"):
        playhead.score(run, answers.assign(id=answers["id"] + 1))


@pytest.mark.parametrize("live", [False, True])
def test_a_later_file_need_not_have_the_outcomes(log, later, live):
    features = [*FEATURES, {"kind": "target_mean", "of": "played", "keys": "user"}]
    run = playhead.train(config_for(log, features))
    board = playhead.leaderboard(run, on=later.drop(columns="played"), live=live)
    assert board["test"][0] > 0.6
