"""`slices`: the validation score in parts of the rows."""

import pytest
from conftest import TREES, config_for
from sklearn.metrics import roc_auc_score

import playhead


@pytest.fixture(scope="module")
def run(log, later, tmp_path_factory):
    path = tmp_path_factory.mktemp("slices") / "run"
    data = {"id": "id", "test": later}
    playhead.train(config_for(log, data=data, validation="cut", models=[TREES, "fm"]), path)
    return playhead.load(path)


def test_slices_by_history_cover_every_validation_row(run):
    row_counts = playhead.slices(run).groupby("by")["rows"].sum()
    assert set(row_counts) == {run.metrics["validation_rows"]}


def test_a_slice_by_a_column_has_the_score_of_its_own_rows(run, log):
    validation = run.results.validation
    flow = log["flow"][validation["row"]].to_numpy()
    rows = validation[flow == 1]
    aucs = playhead.slices(run, "flow").set_index("slice")["auc"]
    assert aucs["1"] == pytest.approx(roc_auc_score(rows["label"], rows["prediction"]))


def test_the_training_file_supplies_a_column_that_the_run_does_not_hold(run, log):
    table = playhead.slices(run, "moods", train=log)
    assert set(table["slice"]) == {"calm", "calm|dark", "dark|loud", "missing"}
