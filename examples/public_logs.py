"""`init`, `train` and `score` on public tasks, with no edits.

    python examples/public_logs.py FOLDER OUT [--recipe deezer] [--tasks 30music,kuairand]
        [--plain] [--search MINUTES]

docs/accuracy.md describes the files.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from ruamel.yaml import YAML
from sklearn.metrics import average_precision_score


class Task(NamedTuple):
    """The flags that `init` gets, and the files in the folder of the task's log."""

    flags: str
    train: str = "train.csv.gz"
    test: str | None = "test.csv"
    answers: str = "answers.csv"
    """The labels of the test rows or, without a test file, whole rows to replay."""
    metric: str | None = None
    """The metric that the peers report, where that is not the run's own."""
    scored: str | None = None
    """A file that marks the replayed rows on which the peers report average precision."""


def race_task(target, delay, metric=None):
    logs = "--log f1/results.csv --log f1/qualifying.csv --log f1/standings.csv.gz"
    roles = f"--target {target} --user driverId --time date --delay {delay}"
    files = [f"{target}_{part}.csv" for part in ("train", "test", "answers")]
    return Task(f"{roles} --join f1/drivers.csv {logs}", *files, metric=metric)


KUAIRAND = Task(
    "--target long_view --user user_id --item video_id --time time_ms "
    "--join kuairand/users.csv.gz --join kuairand/videos.csv.gz"
)
CDNOW = "--user customer_id --time date --horizon 90d"
RETAIL = "--user CustomerID --time InvoiceDate --horizon 30d"
# What comes before a colon names the folder.
TASKS = {
    "30music": Task("--target finished --user user_id --item song_id --time ts"),
    "kuairand": KUAIRAND,
    "kuairand-future": KUAIRAND,
    "assist09": Task(
        "--target correct --user user_id --item item_id --clock order",
        train="train.tsv.gz",
        test=None,
        answers="test.tsv.gz",
    ),
    "xwines": Task(
        "--target Rating --user UserID --item WineID --time Date --join xwines/wines.csv"
    ),
    "emi": Task(
        "--target Rating --user User --item Track --join emi/users.csv.gz --join emi/words.csv.gz"
    ),
    "movies": Task(
        "--target rating --user userId --item movieId --time timestamp "
        "--join movies/movies.csv --log movies/tags.csv"
    ),
    "fraud": Task(
        "--target TX_FRAUD --user CUSTOMER_ID --item TERMINAL_ID --time TX_DATETIME "
        "--known all --delay 7d",
        train="train.parquet",
        test=None,
        answers="later.parquet",
        scored="scored.csv.gz",
    ),
    "f1:dnf": race_task("dnf", "30d"),
    "f1:top3": race_task("top3", "30d"),
    "f1:position": race_task("position", "60d", metric="mae"),
    "cdnow:any": Task(f"--forecast any {CDNOW}", test=None),
    "cdnow:spend": Task(f"--forecast sum(dollar_value) {CDNOW}", test=None, metric="rmse"),
    "retail:any": Task(f"--forecast any {RETAIL}", "train.parquet", test=None),
    "retail:spend": Task(
        f"--forecast sum(Quantity*UnitPrice) {RETAIL}", "train.parquet", test=None, metric="rmse"
    ),
}


def playhead(folder, *arguments):
    """Run a command in a folder and return its output, or stop with its error."""
    command = [sys.executable, "-m", "playhead", *map(str, arguments)]
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout


def make_plain(path):
    """Cut a config down to the counts and means of single keys, with the default model."""
    config = YAML(typ="safe").load(path)
    counted = next(entry["keys"] for entry in config["features"] if entry["kind"] == "count")
    keys = [key for key in counted if isinstance(key, str) and not key.startswith("buckets.")]
    plain = {section: config[section] for section in ("data", "clock", "validation")}
    # Each gets its own list, or YAML would write the second as an alias of the first.
    plain["features"] = [{"kind": kind, "keys": list(keys)} for kind in ("count", "target_mean")]
    YAML().dump(plain, path)


def search(folder, config, minutes):
    """Replace a config by the best that a search finds, and save the search's table beside it."""
    started = time.perf_counter()
    table = playhead(folder, "search", config, "--minutes", minutes, "--out", config, "--force")
    seconds = time.perf_counter() - started
    config.with_suffix(".txt").write_text(f"{table}The search took {seconds:.0f} s.\n")


def run_path(task_name, options):
    words = [*task_name.split(":"), "plain" if options.plain else options.recipe]
    if options.search:
        words.append("searched")
    return options.out.resolve() / "-".join(words)


def train_and_score(name, options):
    """Take one task from its files to a scored run, and return the run's metrics."""
    task = TASKS[name]
    log = name.split(":")[0]
    folder = options.folder
    run = run_path(name, options)
    config = run.with_suffix(".yaml")

    arguments = [f"{log}/{task.train}"]
    if task.test:
        arguments += ["--test", f"{log}/{task.test}"]
    arguments += task.flags.split()
    playhead(folder, "init", *arguments, "--recipe", options.recipe, "--out", config, "--force")
    if options.plain:
        make_plain(config)
    if options.search:
        search(folder, config, options.search)
    playhead(folder, "train", config, "--out", run, "--force")
    if task.scored:
        return score_marked_rows(folder.resolve() / log, task, run)
    return json.loads(playhead(folder, "score", run, f"{log}/{task.answers}", "--json"))


def score_marked_rows(folder, task, run):
    """Replay all the answers, since they are history too, and score only the marked ones."""
    replayed = run.with_suffix(".parquet")
    playhead(folder, "replay", run, task.answers, "--out", replayed)
    is_scored = pd.read_csv(folder / task.scored)["scored"] == 1
    target = YAML(typ="safe").load(run.with_suffix(".yaml"))["data"]["target"]
    labels = pd.read_parquet(folder / task.answers)[target]
    predictions = pd.read_parquet(replayed)[target]
    metrics = json.loads((run / "metrics.json").read_text())
    metrics["scores"]["test"] = {
        metrics["metric"]: average_precision_score(labels[is_scored], predictions[is_scored])
    }
    return metrics


def format_score(metrics, metric, part):
    score = f"{metrics['scores'][part][metric]:.4f}"
    margin = metrics.get(f"{part}_margin") if metric == metrics["metric"] else None
    return f"{score} ± {margin:.4f}" if margin else score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--recipe", default="auto")
    parser.add_argument("--tasks", default=",".join(TASKS))
    parser.add_argument(
        "--plain", action="store_true", help="keep only the counts and means of single keys"
    )
    parser.add_argument("--search", type=float, help="minutes of search before training")
    options = parser.parse_args()

    print("| task | metric | validation | test | seconds |")
    print("|---|---|---|---|---|")
    for name in options.tasks.split(","):
        started = time.perf_counter()
        metrics = train_and_score(name, options)
        seconds = time.perf_counter() - started
        metric = TASKS[name].metric or metrics["metric"]
        scores = [format_score(metrics, metric, part) for part in ("validation", "test")]
        cells = [name, metric, *scores, f"{seconds:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
