"""`init`, `train` and `score` on six public tasks, with no edits.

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

from ruamel.yaml import YAML


class Task(NamedTuple):
    """The flags that `init` gets, and the files in the folder that has the task's name."""

    flags: str
    train: str = "train.csv.gz"
    test: str | None = "test.csv"
    answers: str = "answers.csv"
    """The labels of the test rows or, without a test file, whole rows to replay."""


KUAIRAND = Task(
    "--target long_view --user user_id --item video_id --time time_ms "
    "--join kuairand/users.csv.gz --join kuairand/videos.csv.gz"
)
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
    words = [task_name, "plain" if options.plain else options.recipe]
    if options.search:
        words.append("searched")
    return options.out.resolve() / "-".join(words)


def train_and_score(name, options):
    """Take one task from its files to a scored run, and return the run's metrics."""
    task = TASKS[name]
    folder = options.folder
    run = run_path(name, options)
    config = run.with_suffix(".yaml")

    arguments = [f"{name}/{task.train}"]
    if task.test:
        arguments += ["--test", f"{name}/{task.test}"]
    arguments += task.flags.split()
    playhead(folder, "init", *arguments, "--recipe", options.recipe, "--out", config, "--force")
    if options.plain:
        make_plain(config)
    if options.search:
        search(folder, config, options.search)
    playhead(folder, "train", config, "--out", run, "--force")
    return json.loads(playhead(folder, "score", run, f"{name}/{task.answers}", "--json"))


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
        scores = [
            f"{metrics[part]:.4f} ± {metrics[f'{part}_margin']:.4f}"
            for part in ("validation", "test")
        ]
        cells = [name, metrics["metric"], *scores, f"{seconds:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
