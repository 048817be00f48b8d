"""`simulate` and `demo`: a log to try Playhead on, and a whole example on that log."""

import pandas as pd

from playhead.base.errors import InputError
from playhead.base.files import atomic, refuse_to_replace
from playhead.base.places import PathLike, local
from playhead.base.work import require_memory
from playhead.data.writing import refuse_to_overwrite, write_table
from playhead.datasets.simulator import simulate_log
from playhead.validation.metrics import METRICS, Truth

FILES = ("train.csv", "test.csv", "answers.csv", "config.yaml")
BYTES_PER_ROW = 200
"""The memory that simulating a row takes."""
CONFIG = """\
# A short config for the simulated log. `playhead init` writes fuller ones.
data:
  train: train.csv
  test: test.csv
  id: sample_id
  user: user_id
  item: media_id
  time: ts_listen
  target: is_listened
  derive: {release_year: release_date // 10000}

# Each test row starts a stretch of Flow, so the models train and validate on such rows.
clock: {kind: peel, where: {listen_type: 1}, first: true}
validation: {kind: last_n, n: 1}

features:
  - {kind: columns, names: [user_age, release_year, media_duration, context_type]}
  - {kind: count, keys: [user_id, artist_id, genre_id], order: 2}
  - {kind: target_mean, keys: [user_id, media_id, artist_id, \
[user_id, artist_id], [user_id, listen_type]]}

models:
  - {kind: xgboost, window: [1, 12]}
"""


def simulate(rows: int, out: PathLike, *, seed: int = 0, force: bool = False) -> float:
    """Write a Deezer-shaped log, a test file, its answers and a config.

    Args:
        rows: How many rows the training log has.
        out: The folder to write train.csv, test.csv, answers.csv and config.yaml to.
        seed: The seed of the simulation. The same seed gives the same files.
        force: Replace those files if they exist.

    Returns:
        The best test AUC within reach: that of the true chances, which know each listener's mood.
    """
    if rows < 1:
        raise InputError("--rows: must be at least 1.")
    require_memory(BYTES_PER_ROW * rows, f"{rows:,} simulated rows", "Ask for fewer.")
    out = local(out, "--out")
    for name in FILES:
        refuse_to_replace(out / name, force)
        refuse_to_overwrite(out / name)

    simulation = simulate_log(rows, seed)
    write_table(simulation.train, out / "train.csv")
    write_table(simulation.test, out / "test.csv")
    write_table(simulation.answers, out / "answers.csv")
    with atomic(out / "config.yaml") as file:
        file.write_text(CONFIG)
    truth = Truth.of(simulation.answers["is_listened"])
    return METRICS["auc"](truth, simulation.chances).value


def demo(
    out: PathLike = "playhead-demo", *, rows: int = 400_000, force: bool = False
) -> pd.DataFrame:
    """Simulate a log, train a short config and the Deezer recipe on it, and write their report.

    Args:
        out: The folder for the simulated files, the two configs, their runs and report.html.
        rows: How many rows the training log has.
        force: Replace the files and runs that an earlier demo left there.

    Returns:
        The leaderboard of the two runs.
    """
    # Imported here, so that `simulate` does not wait for the models' libraries.
    from playhead.api.run import train
    from playhead.auto.init import init
    from playhead.inspection.compare import leaderboard, score
    from playhead.inspection.report import report

    out = local(out, "--out")
    best_auc = simulate(rows, out, force=force)
    init(
        out / "train.csv",
        "is_listened",
        out / "deezer.yaml",
        test=out / "test.csv",
        recipe="deezer",
        force=force,
    )
    runs = [
        train(out / "config.yaml", out / "short", force=force),
        train(out / "deezer.yaml", out / "deezer", force=force),
    ]
    for run in runs:
        score(run, out / "answers.csv")
    report(*runs, out=out / "report.html")
    board = leaderboard(*runs)
    board.attrs["notes"] += [
        f"No model could pass a test AUC of {best_auc:.4f} here.",
        f"The report is {out / 'report.html'}.",
    ]
    return board
