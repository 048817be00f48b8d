"""Counts and means for eight keys on a Dask cluster: of the simulated log, and of one ten times as large.

    python benchmarks/cluster.py [--rows N] [--workers 2] [--memory 4GiB] [--train]

The large log is ten copies, each with users, songs, albums and artists of its own, over the same weeks.
"""

import argparse
import json
import resource
import shutil
import threading

import distributed
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from common import CACHE, ROLES, header, playhead, row, simulated
from features import SINGLES

FEATURES = [{"kind": "count", "keys": SINGLES}, {"kind": "target_mean", "keys": SINGLES}]


def copies(rows, count):
    """A config, beside its folder of Parquet."""
    folder = CACHE / f"{count} copies of {rows}"
    if not (config := folder / "config.yaml").exists():
        (folder / "log").mkdir(parents=True, exist_ok=True)
        log = pq.read_table(simulated(rows) / "train.parquet")
        for copy in range(count):
            own = log
            for name in SINGLES[:4]:
                shifted = pc.add(log[name], copy * (pc.max(log[name]).as_py() + 1))
                own = own.set_column(log.column_names.index(name), name, shifted)
            pq.write_table(own, folder / "log" / f"part {copy}.parquet")
    models = [{"kind": "xgboost", "window": [1, 12]}]
    config.write_text(
        json.dumps({"data": ROLES | {"train": "log"}, "features": FEATURES, "models": models})
    )
    return config


def with_disk(*arguments):
    """The seconds and peak GiB of a command, and the most GiB that it had on disk."""
    used = [shutil.disk_usage(CACHE).used]
    done = threading.Event()

    def watch():
        while not done.wait(0.5):
            used.append(shutil.disk_usage(CACHE).used)

    threading.Thread(target=watch, daemon=True).start()
    seconds, memory, _ = playhead(*arguments)
    done.set()
    return seconds, memory, (max(used) - used[0]) / 2**30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=7_500_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", default="4GiB")
    parser.add_argument("--train", action="store_true", help="time `train` in place of `featurize`")
    options = parser.parse_args()
    command, out = (
        (["train", "--force"], "run") if options.train else (["featurize"], "features.parquet")
    )
    tiny = copies(10_000, 1)
    small = copies(options.rows, 1)
    large = copies(options.rows, 10)
    settings = {
        "n_workers": options.workers,
        "threads_per_worker": 1,
        "memory_limit": options.memory,
    }
    with distributed.Client(
        host="127.0.0.1", dashboard_address="127.0.0.1:0", **settings
    ) as client:
        on_cluster = ["--cluster", client.scheduler.address]
        seconds = []
        playhead(
            *command, tiny, "--out", tiny.with_name(out), *on_cluster
        )  # so that nothing is left to compile
        header(f"{command[0]}, rows", "seconds", "ratio", "client GiB", "disk GiB", "worker GiB")
        for config, rows in (small, options.rows), (large, 10 * options.rows):
            took, *sizes = with_disk(*command, config, "--out", config.with_name(out), *on_cluster)
            peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
            seconds.append(took)
            row(f"{rows:,}", took, took / seconds[0], *sizes, max(peaks.values()))
    alone = playhead(*command, small, "--out", small.with_name(f"alone {out}"))
    row(f"{options.rows:,}, one process", alone[0], alone[0] / seconds[0], alone[1], "", "")
    if not options.train:
        expected = pq.read_table(small.with_name(f"alone {out}"))
        for name in expected.column_names:
            np.testing.assert_array_equal(
                pq.read_table(small.with_name(out), columns=[name])[0], expected[name]
            )
        counts = (
            pq.read_table(large.with_name(out), columns=["count(media_id)"])[0]
            .to_numpy()
            .reshape(10, -1)
        )
        assert (counts == expected["count(media_id)"].to_numpy()).all()
        print(
            "\nThe small log's features equal those of one process, and so do each copy's counts by song."
        )


if __name__ == "__main__":
    main()
