"""A run appears whole or not at all, and opens anywhere."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import EVERY_GENERATOR, TREES, cli, config_for, swept_features

import playhead
from playhead import InputError
from playhead.base.files import atomic
from playhead.data.log import Log
from playhead.pipelines.folder import UNCHECKED

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    playhead.simulate(4000, folder)
    playhead.train(folder / "config.yaml", folder / "run")
    return folder


@pytest.fixture
def run(project, tmp_path):
    return shutil.copytree(project / "run", tmp_path / "run")


def contents(folder):
    return {
        file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()
    }


def test_a_moved_run_predicts_without_its_inputs_for_every_generator_and_model(
    log, later, tmp_path
):
    (tmp_path / "in").mkdir()
    log.drop(columns="duration").to_csv(tmp_path / "in" / "log.csv", index=False)
    log[["item", "duration"]].dropna().drop_duplicates().to_parquet(
        tmp_path / "in" / "items.parquet"
    )
    features, data = (
        EVERY_GENERATOR,
        {"joins": [{"file": tmp_path / "in" / "items.parquet", "by": "item"}]},
    )
    models = [TREES, "lightgbm", "fm", {"kind": "bayesian_fm", "sweeps": 4}, "net"]
    run = playhead.train(
        config_for(tmp_path / "in" / "log.csv", features, data, models=models, blend="rank"),
        tmp_path / "a",
    )
    shutil.rmtree(tmp_path / "in")
    pd.testing.assert_frame_equal(
        playhead.predict((tmp_path / "a").rename(tmp_path / "b"), later), run.predict(later)
    )


def ties_as_in_format_1(log):
    answers = log.answer_arrays
    return [
        log._hash([name for name in [*log.arrays, *log.sides] if name not in answers]),
        log._hash(answers),
    ]


def test_a_run_of_format_1_opens_whole_and_predicts_as_it_did_but_for_the_order_of_ties(
    tmp_path, monkeypatch
):
    shutil.unpack_archive(FIXTURES / "run-format-1.zip", tmp_path)
    before = contents(tmp_path / "run")
    run = playhead.load(tmp_path / "run")
    np.testing.assert_allclose(run.predict(tmp_path / "test.csv"), run.predictions, atol=0.01)
    assert playhead.leaderboard(run)["test"][0] == run.metrics["test"]
    assert "Importance by feature" in playhead.report(run)
    assert run.frames().validation.index.tolist() == run.results.validation["row"].tolist()
    assert contents(tmp_path / "run") == before

    playhead.observe(run, tmp_path / "test.csv", tmp_path / "newer")
    assert len(playhead.load(tmp_path / "newer").log) == len(run.log) + len(run.predictions)

    monkeypatch.setattr(Log, "tie_keys", ties_as_in_format_1)
    found = playhead.predict(tmp_path / "run", tmp_path / "test.csv")
    np.testing.assert_allclose(found, run.predictions, atol=1e-5)


@pytest.mark.parametrize("run_format", [2, 3])
def test_a_run_of_a_later_format_opens_whole_and_predicts_as_it_did(run_format, tmp_path):
    shutil.unpack_archive(FIXTURES / f"run-format-{run_format}.zip", tmp_path)
    before = contents(tmp_path / "run")
    run = playhead.load(tmp_path / "run")
    rows = tmp_path / "test.csv"
    np.testing.assert_allclose(run.predict(rows), run.predictions, atol=1e-5)
    # This fails if a statistic's state has changed, and STATE_VERSION has not.
    pd.testing.assert_frame_equal(run.features(rows).features.frame(), swept_features(run, rows))
    assert playhead.leaderboard(run)["test"][0] == run.metrics["test"]
    assert "Importance by feature" in playhead.report(run)
    playhead.observe(run, rows, tmp_path / "newer")
    assert len(playhead.load(tmp_path / "newer").log) == len(run.log) + len(run.predictions)
    assert contents(tmp_path / "run") == before


def test_each_damaged_file_is_refused_by_name(run):
    for name, saved in contents(run).items():
        if name.name not in ("config.yaml", "predictions.csv"):
            for damage in (lambda path: path.write_bytes(path.read_bytes()[:-9]), Path.unlink):
                damage(run / name)
                with pytest.raises(InputError, match=f"is damaged: {name.as_posix()}"):
                    playhead.load(run)
                (run / name).write_bytes(saved)


def test_a_changed_byte_is_found_when_its_file_is_read(project, run):
    def use_all_of_it():
        loaded = playhead.load(run)
        loaded.warm().predict(project / "test.csv")
        playhead.report(loaded)
        loaded.save(run.parent / "copy")

    for name, saved in contents(run).items():
        if name.name not in UNCHECKED:
            (run / name).write_bytes(bytes([saved[0] ^ 1]) + saved[1:])
            with pytest.raises(InputError, match=f"is damaged: {name.as_posix()}"):
                use_all_of_it()
            (run / name).write_bytes(saved)


def test_a_newer_format_is_refused_and_other_library_versions_are_not(run, monkeypatch):
    monkeypatch.setattr("playhead.pipelines.record.version", lambda _: "0.0.1")
    playhead.train(playhead.load(run).config, run, force=True)
    assert playhead.load(run).record["versions"]["numpy"] == "0.0.1"
    (run / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="has run format 99"):
        playhead.load(run)


def test_a_run_reads_no_file_outside_it(run, tmp_path):
    (run / "history" / "blocks0.bin").rename(tmp_path / "outside.parquet")
    (run / "history" / "blocks0.bin").symlink_to(tmp_path / "outside.parquet")
    with pytest.raises(InputError, match=r"blocks0\.bin"):
        playhead.load(run)


def test_a_runs_plugins_are_imported_only_when_allowed(project, tmp_path):
    (tmp_path / "mine.py").write_text("print('imported')")
    shutil.copytree(project, tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.yaml").write_text(
        (project / "config.yaml").read_text() + "plugins: [mine.py]\n"
    )
    playhead.train(tmp_path / "config.yaml", tmp_path / "theirs")
    command = "predict", tmp_path / "theirs", project / "test.csv", "--out", tmp_path / "out.csv"
    refused = cli(*command)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "--allow-plugins" in refused.stderr
    assert cli(*command, "--allow-plugins").stdout == "imported\n"


def test_force_replaces_a_run_but_never_another_folder_or_an_input(project, run, tmp_path):
    playhead.train(project / "config.yaml", run, force=True)
    with pytest.raises(InputError, match="is not a run"):
        playhead.train(project / "config.yaml", tmp_path, force=True)
    with pytest.raises(InputError, match="an input of this command"):
        playhead.featurize(project / "config.yaml", project / "train.csv")
    with pytest.raises(InputError, match="an input of this command"):
        playhead.predict(run, project / "test.csv", project / "train.csv")


def commands(project, run):
    """Each with what it replaces."""
    table, config = run.parent / "out.csv", run.parent / "c.yaml"
    for file in (table, config):
        file.write_text("earlier")
    return {
        "train": (["train", project / "config.yaml", "--out", run, "--force"], run),
        "observe": (["observe", run, project / "test.csv", "--out", run, "--force"], run),
        "predict": (["predict", run, project / "train.csv", "--out", table], table),
        "init": (
            ["init", project / "train.csv", "--target", "is_listened", "--out", config, "--force"],
            config,
        ),
    }


KILL_AT_STEP = """
import os, signal, sys
from playhead.cli import main
left, folder = [int(sys.argv.pop(1))], sys.argv.pop(1)
def hook(event, arguments):
    is_ours = folder in str(arguments) if event in ("os.rename", "shutil.rmtree") else False
    if is_ours or (event == "ctypes.dlsym" and arguments[-1] == "renameat2"):
        left[0] -= 1
        left[0] or os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
main()
"""


@pytest.mark.parametrize("name", ["observe", "predict", "init"])
def test_killed_at_any_step_of_writing_a_command_leaves_the_old_or_the_new_whole(
    project, run, name
):
    (arguments, out), kills = commands(project, run)[name], 0
    while subprocess.run(
        [sys.executable, "-c", KILL_AT_STEP, str(kills + 1), run.parent, *arguments], check=False
    ).returncode:
        kills += 1
        assert kills < 30
        playhead.load(run)
        assert (
            out == run
            or out.read_text() == "earlier"
            or out.read_text().count("\n") in (4001, *range(50, 200))
        )
    assert kills >= 2


@pytest.mark.parametrize(
    "kill", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM], ids=lambda kill: kill.name
)
def test_a_stopped_train_leaves_no_half_run_and_no_traceback(project, tmp_path, kill):
    command = [
        sys.executable,
        "-m",
        "playhead",
        "train",
        project / "config.yaml",
        "--out",
        tmp_path / "run",
    ]
    process = subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while process.poll() is None and not any(tmp_path.iterdir()):
        time.sleep(0.001)
    process.send_signal(kill)
    assert "Traceback" not in process.communicate()[1]
    assert not (tmp_path / "run").exists() or playhead.load(tmp_path / "run")
    assert kill == signal.SIGKILL or not list(tmp_path.glob(".*"))


def test_an_interrupt_just_as_the_scratch_folder_is_made_leaves_nothing(tmp_path, monkeypatch):
    mkdir = os.mkdir

    def interrupted(*arguments):
        mkdir(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "mkdir", interrupted)
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "run"):
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["train", "observe", "predict", "init"])
def test_out_of_disk_a_command_says_so_and_harms_nothing(project, run, name):
    arguments = commands(project, run)[name][0]
    cli(*arguments)  # so that nothing is left to compile
    before = contents(run.parent)
    said = cli(
        *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    )
    assert said.returncode == 2
    assert "File too large" in said.stderr
    assert contents(run.parent) == before


def test_of_two_trains_to_one_folder_one_wins_and_the_other_says_so(project, tmp_path):
    command = [
        sys.executable,
        "-m",
        "playhead",
        "train",
        project / "config.yaml",
        "--out",
        tmp_path / "run",
    ]
    processes = [subprocess.Popen(command) for _ in range(2)]
    assert sorted(process.wait() for process in processes) == [0, 2]
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    playhead.load(tmp_path / "run")


def test_two_commands_that_add_to_one_run_at_once_both_count(project, run, tmp_path):
    events = pd.read_csv(project / "test.csv")
    events[:40].to_csv(tmp_path / "a.csv", index=False)
    events[40:].to_csv(tmp_path / "b.csv", index=False)
    command = [sys.executable, "-m", "playhead", "observe", run, "--out", run, "--force"]
    processes = [subprocess.Popen([*command, tmp_path / name]) for name in ("a.csv", "b.csv")]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(playhead.load(run).log) == 4000 + len(events)


def test_saving_over_a_run_that_changed_meanwhile_is_refused(project, run):
    events = pd.read_csv(project / "test.csv")
    first, second = playhead.load(run), playhead.load(run).warm()
    first = first.observe(events[:10])
    first.save(run, force=True)
    first.observe(events[10:20]).save(run, force=True)
    with pytest.raises(InputError, match="was replaced after this run was read"):
        second.save(run, force=True)
    assert len(playhead.load(run).log) == 4020


def test_a_warm_run_may_save_to_its_own_folder_again_and_again(project, run):
    warm = playhead.load(run).warm()
    for event in pd.read_csv(project / "test.csv")[:2].to_dict("records"):
        warm.observe(event)
        warm.save(run, force=True)
    assert len(playhead.load(run).log) == 4002


def test_replacing_a_run_keeps_the_users_own_files_in_it(project, run):
    (run / "plots").mkdir()
    own = {Path("notes.txt"): b"mine", Path("plots/a.csv"): b"1"}
    for name, text in own.items():
        (run / name).write_bytes(text)
    playhead.observe(run, project / "test.csv", run, force=True)
    playhead.train(project / "config.yaml", run, force=True)
    assert own.items() <= contents(run).items()
    playhead.load(run)


@pytest.mark.parametrize(
    "name", ["history/rows.parquet", "validation.parquet", "answers.parquet", "models/a.csv"]
)
def test_no_command_writes_over_a_part_of_a_run(project, run, name):
    before = contents(run)
    for command in (
        lambda: playhead.predict(project / "run", project / "test.csv", run / name),
        lambda: playhead.featurize(project / "config.yaml", run / name),
        lambda: playhead.init(
            project / "train.csv", "is_listened", run / "config.yaml", force=True
        ),
        lambda: playhead.simulate(100, run, force=True),
    ):
        with pytest.raises(InputError, match="is a part of the run"):
            command()
    assert contents(run) == before


def test_every_id_that_a_spreadsheet_would_run_gets_an_apostrophe_and_still_matches_its_answer(
    log, later, tmp_path
):
    ids = ["=1+1", "+A1", "-2+3", "@SUM", " =A1", "-5", "+1.5", "a-b"]
    rows = later[: len(ids)].assign(id=ids)
    playhead.train(config_for(log, data={"id": "id"}), tmp_path / "run", test=rows)
    written = pd.read_csv(tmp_path / "run" / "predictions.csv", dtype=str)["id"].tolist()
    assert written == ["'" + text for text in ids[:5]] + ids[5:]
    rows = rows.drop(index=4)
    playhead.train(config_for(log, data={"id": "id"}), tmp_path / "run", test=rows, force=True)
    board = playhead.leaderboard(
        tmp_path / "run", tmp_path / "run" / "predictions.csv", answers=rows[["id", "label"]]
    )
    assert board["test"].nunique() == 1
