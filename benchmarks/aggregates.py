"""Sum, mean and max over three windows and four keys, from a Parquet file to a frame in its order.

python benchmarks/aggregates.py [--rows N] [--tools playhead,polars,duckdb]

Each tool runs in a process of its own, and that is what is timed.
"""

import argparse
import sys

from common import ROLES, header, measure, row, simulated

KEYS = ["user_id", "media_id", "artist_id", "genre_id"]
HOWS = ["sum", "mean", "max"]
SPANS = [3600, 86400, 7 * 86400]
VALUE = "media_duration"
TIME = ROLES["time"]


def with_playhead(path):
    import playhead

    spans = [f"{span}s" for span in SPANS]
    feature = {"kind": "aggregate", "of": VALUE, "keys": KEYS, "how": HOWS, "span": spans}
    frame = playhead.featurize({"data": ROLES | {"train": path}, "features": [feature]})
    return [frame[name].to_numpy() for name in frame]


def with_polars(path):
    import polars as pl

    features = []
    for key in KEYS:
        for span in SPANS:
            for how in HOWS:
                rolling = getattr(pl.col(VALUE), f"rolling_{how}_by")
                feature = rolling(TIME, f"{span}i", closed="left").over(key)
                features.append(feature.cast(pl.Float32).alias(f"{how} {key} {span}"))
    log = pl.scan_parquet(path).select(*KEYS, TIME, VALUE).with_row_index().sort(TIME)
    frame = log.select("index", *features).sort("index").drop("index").collect()
    return [column.to_numpy() for column in frame]


def with_duckdb(path):
    import duckdb

    features = [
        f"{how}({VALUE}) OVER (PARTITION BY {key} ORDER BY {TIME} "
        f"RANGE BETWEEN {span} PRECEDING AND 1 PRECEDING)::FLOAT"
        for key in KEYS
        for span in SPANS
        for how in HOWS
    ]
    source = "read_parquet(?, file_row_number = true)"
    query = f"SELECT {', '.join(features)} FROM {source} ORDER BY file_row_number"
    frame = duckdb.execute(query, [path]).df()
    return [frame[name].to_numpy() for name in frame]


TOOLS = {"playhead": with_playhead, "polars": with_polars, "duckdb": with_duckdb}


def contend(tool, path):
    """Print a checksum of a sample of the features, on which all the tools must agree."""
    import numpy as np

    print(sum(np.nansum(values[::1000], dtype=float) for values in TOOLS[tool](path)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=7_500_000)
    parser.add_argument("--tools", default=",".join(TOOLS))
    options = parser.parse_args()
    path = simulated(options.rows) / "train.parquet"
    header("tool", "seconds", "ratio", "peak GiB", "checksum")
    first = None
    for tool in options.tools.split(","):
        found = measure(sys.executable, __file__, "--contend", tool, path)
        first = first or found
        checksum = f"{float(found.output):.6g}"
        row(tool, found.seconds, found.seconds / first.seconds, found.peak_gib, checksum)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--contend"]:
        contend(*sys.argv[2:])
    else:
        main()
