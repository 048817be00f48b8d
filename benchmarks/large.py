"""On a large simulated log: the Deezer recipe from file to predictions, a warm run, and a million users' clusters.

python benchmarks/large.py [--rows N] [--parts deezer,warm,clusters,board]
"""

import argparse
import json
import shutil
import sys
import time
from pathlib import Path

from common import ROLES, header, measure, playhead, row, simulated


def deezer(folder):
    train = folder / "train.csv"
    test = folder / "test.csv"
    config = folder / "deezer.yaml"
    simulate = playhead("simulate", "--rows", folder.name, "--out", folder, "--force")
    pandas = measure(
        sys.executable,
        Path(__file__).with_name("features.py"),
        "--contend",
        "pandas_time",
        folder / "train.parquet",
        "cold",
    )
    init = playhead(
        "init",
        train,
        "--test",
        test,
        "--target",
        "is_listened",
        "--recipe",
        "deezer",
        "--out",
        config,
        "--force",
    )
    seconds, memory, said = playhead(
        "train", config, "--out", folder / "deezer", "--force", "--json"
    )
    header("the Deezer recipe", "seconds", "ratio to pandas' 20 keys", "peak GiB")
    for name, (own, peak) in {
        "pandas": pandas[:2],
        "simulate": simulate[:2],
        "init": init[:2],
        "train": (seconds, memory),
    }.items():
        row(name, own, own / pandas[0], peak)
    print("\nStages:", json.loads(said)["stages"])


def warm(folder):
    import numpy as np
    import pandas as pd

    import playhead as library

    if not (folder / "auto").exists():
        playhead(
            "init",
            folder / "train.parquet",
            "--target",
            "is_listened",
            "--out",
            folder / "auto.yaml",
            "--force",
        )
        seconds, memory, _ = playhead("train", folder / "auto.yaml", "--out", folder / "auto")
        print(f"\nThe auto recipe trains in {seconds:.0f} s and {memory:.1f} GiB.")
    log = pd.read_parquet(folder / "train.parquet")
    random = np.random.default_rng(0)
    started = time.perf_counter()
    run = library.load(folder / "auto").warm()
    print(f"\nIt is warm after {time.perf_counter() - started:.0f} s.")
    of_item = ["media_id", "album_id", "artist_id", "genre_id", "release_date", "media_duration"]
    events = log.sample(5000, random_state=0).to_dict("records")
    now = int(log["ts_listen"].max())
    times = {"observe one event": [], "rank 100 candidates": []}
    for i, event in enumerate(events):
        event["ts_listen"] = now + i
        if i % 5 == 0:
            candidates = log.iloc[random.integers(len(log), size=100)][of_item]
            context = {name: event[name] for name in event.keys() - {*of_item, *ROLES.values()}}
            started = time.perf_counter()
            run.rank(event["user_id"], candidates, now + i, **context)
            times["rank 100 candidates"].append(time.perf_counter() - started)
        started = time.perf_counter()
        run.observe(event)
        times["observe one event"].append(time.perf_counter() - started)
    header(f"a warm run on {len(log):,} rows", "median ms", "99th percentile")
    for name, seconds in times.items():
        row(name, *(1000 * np.quantile(seconds, [0.5, 0.99])))


def clusters(folder):
    import numpy as np
    import pandas as pd

    users = np.tile(np.arange(1_000_000), 10)
    items = users % 20 + 20 * np.random.default_rng(0).zipf(1.5, len(users)).clip(max=5000)
    pd.DataFrame({"user": users, "item": items, "label": users % 2}).to_parquet(
        folder / "many.parquet"
    )
    data = {"train": "many.parquet", "user": "user", "item": "item", "target": "label"}
    (folder / "many.yaml").write_text(
        json.dumps({"data": data, "clock": "order", "features": ["cosine_clusters"]})
    )
    header("a million users", "seconds", "peak GiB")
    row(
        "cosine_clusters",
        *playhead("featurize", folder / "many.yaml", "--out", folder / "clusters.parquet")[:2],
    )


def board(folder):
    copies = [
        shutil.copytree(
            folder / "deezer",
            folder / f"copy {i}",
            ignore=shutil.ignore_patterns("history", "models"),
            dirs_exist_ok=True,
        )
        for i in range(50)
    ]
    header("command", "seconds")
    row("leaderboard of 50 runs, each of four models", playhead("leaderboard", *copies)[0])
    row("--help", playhead("--help")[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=7_500_000)
    parser.add_argument("--parts", default="deezer,board,clusters,warm")
    options = parser.parse_args()
    for part in options.parts.split(","):
        globals()[part](simulated(options.rows))
