"""Counts and means for eight keys on a Dask cluster, of a log and of one ten times as large.

    python benchmarks/cluster.py [--rows N] [--workers 2] [--memory 4GiB] [--train]

The small log is simulated. The large one is ten copies of it over the same weeks, each with users,
songs, albums and artists of its own.
"""

import argparse
import json
import resource
import shutil
import threading
from typing import NamedTuple

import distributed
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from common import CACHE, GIB, ROLES, header, playhead, row, simulated
from features import SINGLES

FEATURES = [{"kind": "count", "keys": SINGLES}, {"kind": "target_mean", "keys": SINGLES}]
MODELS = [{"kind": "xgboost", "window": [1, 12]}]
IDS_OF_EACH_COPY = ["user_id", "media_id", "album_id", "artist_id"]
COPIES = 10
WARM_UP_ROWS = 10_000


class Cost(NamedTuple):
    """What a command took, apart from the workers' memory."""

    seconds: float
    client_gib: float
    disk_gib: float


def config_for_copies(rows, copy_count):
    """Return the path of a config, beside a folder with copies of the simulated log."""
    folder = CACHE / f"{copy_count} copies of {rows}"
    config = folder / "config.yaml"
    if not config.exists():
        (folder / "log").mkdir(parents=True, exist_ok=True)
        log = pq.read_table(simulated(rows) / "train.parquet")
        for number in range(copy_count):
            pq.write_table(with_own_ids(log, number), folder / "log" / f"part {number}.parquet")
    settings = {"data": ROLES | {"train": "log"}, "features": FEATURES, "models": MODELS}
    config.write_text(json.dumps(settings))
    return config


def with_own_ids(log, copy_number):
    """Return the log with its ids shifted past those of all earlier copies."""
    for name in IDS_OF_EACH_COPY:
        shift = copy_number * (pc.max(log[name]).as_py() + 1)
        log = log.set_column(log.column_names.index(name), name, pc.add(log[name], shift))
    return log


def measure_with_disk(*arguments):
    """Run a command of Playhead's while watching the disk, and return its `Cost`."""
    used_before = shutil.disk_usage(CACHE).used
    samples = [used_before]
    done = threading.Event()

    def watch():
        while not done.wait(0.5):
            samples.append(shutil.disk_usage(CACHE).used)

    threading.Thread(target=watch, daemon=True).start()
    measured = playhead(*arguments)
    done.set()
    return Cost(measured.seconds, measured.peak_gib, (max(samples) - used_before) / GIB)


def peak_worker_gib(client):
    """Return the most memory that any worker has held so far."""
    peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
    return max(peaks.values())


def check_features(one_process_file, small_file, large_file):
    """Check the cluster's features against those that one process made of the small log."""
    expected = pq.read_table(one_process_file)
    for name in expected.column_names:
        np.testing.assert_array_equal(read_column(small_file, name), expected[name])
    counts_by_copy = read_column(large_file, "count(media_id)").to_numpy().reshape(COPIES, -1)
    assert (counts_by_copy == expected["count(media_id)"].to_numpy()).all()
    print(
        "\nThe small log's features equal those of one process, "
        "and so do each copy's counts by song."
    )


def read_column(file, name):
    return pq.read_table(file, columns=[name])[name]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=7_500_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", default="4GiB")
    parser.add_argument("--train", action="store_true", help="time `train` in place of `featurize`")
    return parser.parse_args()


def main():
    options = parse_options()
    if options.train:
        command = ["train", "--force"]
        out_name = "run"
    else:
        command = ["featurize"]
        out_name = "features.parquet"
    tiny = config_for_copies(WARM_UP_ROWS, 1)
    small = config_for_copies(options.rows, 1)
    large = config_for_copies(options.rows, COPIES)

    with distributed.Client(
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        n_workers=options.workers,
        threads_per_worker=1,
        memory_limit=options.memory,
    ) as client:

        def run_on_cluster(config):
            out = config.with_name(out_name)
            address = client.scheduler.address
            return measure_with_disk(*command, config, "--out", out, "--cluster", address)

        def show(rows, cost, base_seconds):
            ratio = cost.seconds / base_seconds
            worker_gib = peak_worker_gib(client)
            row(f"{rows:,}", cost.seconds, ratio, cost.client_gib, cost.disk_gib, worker_gib)

        run_on_cluster(tiny)  # so that nothing is left to compile
        header(f"{command[0]}, rows", "seconds", "ratio", "client GiB", "disk GiB", "worker GiB")
        small_cost = run_on_cluster(small)
        show(options.rows, small_cost, small_cost.seconds)
        show(COPIES * options.rows, run_on_cluster(large), small_cost.seconds)

    one_process_out = small.with_name(f"alone {out_name}")
    alone = playhead(*command, small, "--out", one_process_out)
    ratio = alone.seconds / small_cost.seconds
    row(f"{options.rows:,}, one process", alone.seconds, ratio, alone.peak_gib, "", "")
    if not options.train:
        check_features(one_process_out, small.with_name(out_name), large.with_name(out_name))


if __name__ == "__main__":
    main()
