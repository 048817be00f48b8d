"""The default validation score beside the score on the period after it.

    python examples/default_validation.py FOLDER [--tasks 30music,fraud]

Each log is cut in time. `init` and `train` get the first four fifths and no test file, and the rest
is replayed. docs/accuracy.md describes the files.
"""

import argparse
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

import playhead

PARTS = ("validation", "test")


@dataclass(frozen=True)
class Task:
    """A log, and what `init` is told of it. Paths start from the folder of all the logs."""

    file: str
    target: str
    time: str
    """The column to cut the log by."""
    options: dict[str, str] = field(default_factory=dict)
    joins: tuple[str, ...] = ()


TASKS = {
    "30music": Task("30music/train.csv.gz", "finished", "ts"),
    "kuairand": Task(
        "kuairand/train.csv.gz",
        "long_view",
        "time_ms",
        joins=("kuairand/users.csv.gz", "kuairand/videos.csv.gz"),
    ),
    "deezer": Task("deezer/train_sample.csv.gz", "is_listened", "ts_listen"),
    "xwines": Task("xwines/train.csv.gz", "Rating", "Date", joins=("xwines/wines.csv",)),
    "movies": Task("movies/train.csv.gz", "rating", "timestamp", joins=("movies/movies.csv",)),
    "fraud": Task(
        "fraud/train.parquet", "TX_FRAUD", "TX_DATETIME", {"known": "all", "delay": "7d"}
    ),
    "f1 dnf": Task("f1/dnf_train.csv", "dnf", "date", {"user": "driverId", "delay": "30d"}),
    "f1 top3": Task("f1/top3_train.csv", "top3", "date", {"user": "driverId", "delay": "30d"}),
    "f1 position": Task(
        "f1/position_train.csv", "position", "date", {"user": "driverId", "delay": "60d"}
    ),
    "cdnow": Task("cdnow/train.csv.gz", "dollar_value", "date"),
    "retail": Task("retail/train.parquet", "Quantity", "InvoiceDate", {"item": "StockCode"}),
}


def train_and_replay(task, folder):
    """Return the metrics of a run on the log's first four fifths, with the rest as its test."""
    path = folder / task.file
    log = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    times = log[task.time]
    cut_off = times.sort_values().iloc[len(log) * 4 // 5]
    is_later = times > cut_off

    side_tables = [folder / file for file in task.joins]
    config = playhead.init(log[~is_later], task.target, join=side_tables, **task.options)
    run = playhead.train(config)
    return playhead.score(run, log[is_later])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", default=",".join(TASKS))
    options = parser.parse_args()

    print("| log | target | metric | validation | replayed | a constant on each |")
    print("|---|---|---|---|---|---|")
    for name in options.tasks.split(","):
        task = TASKS[name]
        metrics = train_and_replay(task, options.folder)
        metric = metrics["metric"]
        scores = [f"{metrics[part]:.4f} ± {metrics[f'{part}_margin']:.4f}" for part in PARTS]
        constants = [f"{metrics['constant'][part][metric]:.4f}" for part in PARTS]
        cells = [name, f"`{task.target}`", metric, *scores, ", ".join(constants)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
