"""The default validation score beside the score on the period after it. docs/accuracy.md describes the files.

Each log is cut in time. `init` and `train` get the first four fifths and no test file, and the rest is replayed.

python examples/default_validation.py FOLDER [--tasks 30music,fraud]
"""

import argparse
from pathlib import Path

import pandas as pd

import playhead

KUAIRAND_TABLES = ["kuairand/users.csv.gz", "kuairand/videos.csv.gz"]
TASKS = {
    "30music": ("30music/train.csv.gz", "finished", "ts", {}),
    "kuairand": ("kuairand/train.csv.gz", "long_view", "time_ms", {"join": KUAIRAND_TABLES}),
    "deezer": ("deezer/train_sample.csv.gz", "is_listened", "ts_listen", {}),
    "xwines": ("xwines/train.csv.gz", "Rating", "Date", {"join": ["xwines/wines.csv"]}),
    "movies": ("movies/train.csv.gz", "rating", "timestamp", {"join": ["movies/movies.csv"]}),
    "fraud": ("fraud/train.parquet", "TX_FRAUD", "TX_DATETIME", {"known": "all", "delay": "7d"}),
    "f1 dnf": ("f1/dnf_train.csv", "dnf", "date", {"user": "driverId", "delay": "30d"}),
    "f1 top3": ("f1/top3_train.csv", "top3", "date", {"user": "driverId", "delay": "30d"}),
    "f1 position": (
        "f1/position_train.csv",
        "position",
        "date",
        {"user": "driverId", "delay": "60d"},
    ),
    "cdnow": ("cdnow/train.csv.gz", "dollar_value", "date", {}),
    "retail": ("retail/train.parquet", "Quantity", "InvoiceDate", {"item": "StockCode"}),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--tasks", default=",".join(TASKS))
options = parser.parse_args()

print(
    "| log | target | metric | validation | replayed | a constant on each |\n|---|---|---|---|---|---|"
)
for task in options.tasks.split(","):
    file, target, time, flags = TASKS[task]
    log = (pd.read_parquet if file.endswith(".parquet") else pd.read_csv)(options.folder / file)
    is_later = log[time] > log[time].sort_values().iloc[len(log) * 4 // 5]
    tables = [options.folder / table for table in flags.pop("join", [])]
    run = playhead.train(playhead.init(log[~is_later], target, join=tables, **flags))
    found = playhead.score(run, log[is_later])
    metric = found["metric"]
    scores = [
        f"{found[part]:.4f} ± {found[f'{part}_margin']:.4f}" for part in ("validation", "test")
    ]
    constants = ", ".join(
        f"{found['constant'][part][metric]:.4f}" for part in ("validation", "test")
    )
    print(f"| {task} | `{target}` | {metric} | {' | '.join(scores)} | {constants} |", flush=True)
