"""On a large simulated log: the recipes, a saved run, a warm run, and a million users' clusters.

python benchmarks/large.py [--rows N] [--parts deezer,board,clusters,saved,warm]
"""

import argparse
import json
import shutil
import statistics
import sys
import time
from pathlib import Path

from common import GIB, ROLES, header, measure, playhead, row, simulated

SHORT_HISTORY = 20_000
REPEATS = 5
ITEM_COLUMNS = ["media_id", "album_id", "artist_id", "genre_id", "release_date", "media_duration"]


def deezer(folder):
    """The Deezer recipe, from a CSV file to predictions."""
    config = folder / "deezer.yaml"
    peer = [Path(__file__).with_name("features.py"), "--contend", "pandas_time"]
    files = [folder / "train.csv", "--test", folder / "test.csv"]
    recipe = ["--target", "is_listened", "--recipe", "deezer"]
    steps = {
        "simulate": playhead("simulate", "--rows", folder.name, "--out", folder, "--force"),
        "pandas": measure(sys.executable, *peer, folder / "train.parquet", "cold"),
        "init": playhead("init", *files, *recipe, "--out", config, "--force"),
        "train": playhead("train", config, "--out", folder / "deezer", "--force", "--json"),
    }
    header("the Deezer recipe", "seconds", "ratio to pandas' 20 keys", "peak GiB")
    for name, step in steps.items():
        row(name, step.seconds, step.seconds / steps["pandas"].seconds, step.peak_gib)
    print("\nStages:", json.loads(steps["train"].output)["stages"])


def auto_run(folder):
    """Return the folder of a run of the auto recipe, which is trained if it is not there."""
    run = folder / "auto"
    if not run.exists():
        config = folder / "auto.yaml"
        log = folder / "train.parquet"
        playhead("init", log, "--target", "is_listened", "--out", config, "--force")
        trained = playhead("train", config, "--out", run)
        size = sum(file.stat().st_size for file in run.rglob("*")) / GIB
        print(
            f"\nOn {int(folder.name):,} rows the auto recipe trains in {trained.seconds:.0f} s and "
            f"{trained.peak_gib:.1f} GiB. The run takes {size:.2f} GiB on disk."
        )
    return run


def saved(folder):
    """Ten rows that follow a short history and a long one, from the terminal."""
    import pandas as pd

    commands = {}
    for history in (simulated(SHORT_HISTORY), folder):
        run = auto_run(history)
        end = pd.read_parquet(history / "train.parquet", columns=["ts_listen"])["ts_listen"].max()
        rows = history / "ten.csv"
        ten = pd.read_parquet(history / "test.parquet")[:10]
        ten.assign(ts_listen=end + range(1, 11)).to_csv(rows, index=False)
        commands["predict", history] = ["predict", run, rows, "--out", history / "scores.csv"]
        commands["observe", history] = ["observe", run, rows, "--out", history / "next", "--force"]

    seconds = {name: [] for name in commands}
    for _ in range(REPEATS):  # in turn, so that a slow spell of the machine hits all alike
        for name, arguments in commands.items():
            seconds[name].append(playhead(*arguments).seconds)
    header("median seconds", f"{SHORT_HISTORY:,} rows", f"{int(folder.name):,} rows", "ratio")
    for command in ("predict", "observe"):
        short = statistics.median(seconds[command, simulated(SHORT_HISTORY)])
        long = statistics.median(seconds[command, folder])
        row(command, short, long, long / short)


def warm(folder):
    """A warm run that takes events one by one, and ranks after every fifth."""
    import numpy as np
    import pandas as pd

    from playhead import load

    path = auto_run(folder)
    log = pd.read_parquet(folder / "train.parquet")
    random = np.random.default_rng(0)
    started = time.perf_counter()
    run = load(path)
    loaded = time.perf_counter()
    run = run.warm()
    print(
        f"\nload takes {loaded - started:.2f} s, and warm() {time.perf_counter() - loaded:.2f} s."
    )

    events = log.sample(5000, random_state=0).to_dict("records")
    end = int(log["ts_listen"].max())
    observing = []
    ranking = []
    for number, event in enumerate(events):
        event["ts_listen"] = end + number
        if number % 5 == 0:
            candidates = log.iloc[random.integers(len(log), size=100)][ITEM_COLUMNS]
            shared = event.keys() - {*ITEM_COLUMNS, *ROLES.values()}
            context = {name: event[name] for name in shared}
            started = time.perf_counter()
            run.rank(event["user_id"], candidates, event["ts_listen"], **context)
            ranking.append(time.perf_counter() - started)
        started = time.perf_counter()
        run.observe(event)
        observing.append(time.perf_counter() - started)
    header(f"a warm run on {len(log):,} rows", "median ms", "99th percentile")
    for name, seconds in {"observe one event": observing, "rank 100 candidates": ranking}.items():
        early = len(seconds) // 4  # meanwhile the history is still being read into memory
        row(f"{name}, first quarter", *(1000 * np.quantile(seconds[:early], [0.5, 0.99])))
        row(f"{name}, after that", *(1000 * np.quantile(seconds[early:], [0.5, 0.99])))


def clusters(folder):
    """Clusters of a million users, with ten rows each."""
    import numpy as np
    import pandas as pd

    users = np.tile(np.arange(1_000_000), 10)
    items = users % 20 + 20 * np.random.default_rng(0).zipf(1.5, len(users)).clip(max=5000)
    log = pd.DataFrame({"user": users, "item": items, "label": users % 2})
    log.to_parquet(folder / "many.parquet")
    data = {"train": "many.parquet", "user": "user", "item": "item", "target": "label"}
    config = {"data": data, "clock": "order", "features": ["cosine_clusters"]}
    (folder / "many.yaml").write_text(json.dumps(config))
    found = playhead("featurize", folder / "many.yaml", "--out", folder / "clusters.parquet")
    header("a million users", "seconds", "peak GiB")
    row("cosine_clusters", found.seconds, found.peak_gib)


def board(folder):
    """A leaderboard of copies of the run that `deezer` has trained."""
    only_results = shutil.ignore_patterns("history", "models")
    copies = [folder / f"copy {number}" for number in range(50)]
    for copy in copies:
        shutil.copytree(folder / "deezer", copy, ignore=only_results, dirs_exist_ok=True)
    header("command", "seconds")
    row("leaderboard of 50 runs, each of four models", playhead("leaderboard", *copies).seconds)
    row("--help", playhead("--help").seconds)


PARTS = {part.__name__: part for part in (deezer, board, clusters, saved, warm)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=7_500_000)
    parser.add_argument("--parts", default=",".join(PARTS))
    options = parser.parse_args()
    for name in options.parts.split(","):
        PARTS[name](simulated(options.rows))
