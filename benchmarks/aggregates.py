"""Sum, mean and max over three windows and four keys, from a Parquet file to a frame in its order.

python benchmarks/aggregates.py [--rows N] [--tools playhead,polars,duckdb]
    [--python PATH] [--lengths]

Each tool runs in a process of its own, and that is what is timed. Featuretools and getML need an
older Python, which `--python` names. They can bear only a small log. `--lengths` shows instead how
Playhead's time depends on a window's length.
"""

import argparse
import sys
import time

from common import ROLES, header, measure, row, simulated

KEYS = ["user_id", "media_id", "artist_id", "genre_id"]
HOWS = ["sum", "mean", "max"]
SPANS = [3600, 86400, 7 * 86400]
LENGTHS = [10, 1000, 100_000]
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


def with_featuretools(path):
    """It has one window for each call, and is asked about each row's key at that row's time."""
    import featuretools as ft
    import pandas as pd

    log = pd.read_parquet(path, columns=[*KEYS, TIME, VALUE])
    log[TIME] = pd.to_datetime(log[TIME], unit="s")
    features = []
    for key in KEYS:
        entities = ft.EntitySet()
        events = log[[key, TIME, VALUE]].copy()
        entities.add_dataframe(events, "events", index="row", make_index=True, time_index=TIME)
        entities.normalize_dataframe("events", "keys", key, make_time_index=False)
        cutoffs = pd.DataFrame({key: log[key], "time": log[TIME]}).drop_duplicates()
        for span in SPANS:
            matrix, _ = ft.dfs(
                entityset=entities,
                target_dataframe_name="keys",
                agg_primitives=HOWS,
                trans_primitives=[],
                cutoff_time=cutoffs,
                include_cutoff_time=False,
                training_window=f"{span} seconds",
                cutoff_time_in_index=True,
            )
            matrix = matrix.reindex(pd.MultiIndex.from_frame(log[[key, TIME]]))
            features += [matrix[name].to_numpy(float, na_value=0) for name in matrix]
    return features


def with_getml(path):
    """FastProp, over the log joined to itself for each key and window."""
    import getml
    import pandas as pd

    log = pd.read_parquet(path, columns=[*KEYS, TIME, VALUE, ROLES["target"]])
    getml.engine.launch(launch_browser=False, quiet=True)
    try:
        getml.engine.set_project("aggregates")
        roles = {"join_key": KEYS, "time_stamp": [TIME]}
        queries = getml.DataFrame.from_pandas(log, "queries", roles | {"target": [ROLES["target"]]})
        events = getml.DataFrame.from_pandas(log, "events", roles | {"numerical": [VALUE]})
        schema = getml.data.StarSchema(train=queries, alias="queries")
        for key in KEYS:
            for span in SPANS:
                # Its horizon of one second keeps a row from seeing its own time.
                schema.join(events, on=key, time_stamps=TIME, horizon=1.0, memory=float(span))
        learner = getml.feature_learning.FastProp(
            aggregation=["SUM", "AVG", "MAX"], num_features=1000, loss_function="CrossEntropyLoss"
        )
        pipeline = getml.Pipeline(data_model=schema.data_model, feature_learners=[learner])
        return list(pipeline.fit(schema.train, check=False).transform(schema.train).T)
    finally:
        getml.engine.shutdown()


TOOLS = {
    "playhead": with_playhead,
    "polars": with_polars,
    "duckdb": with_duckdb,
    "featuretools": with_featuretools,
    "getml": with_getml,
}
OTHER_PYTHON = ("featuretools", "getml")


def contend(tool, path):
    """Print a checksum of a sample of the features, on which all but getML must agree."""
    import numpy as np

    print(sum(np.nansum(values[::1000], dtype=float) for values in TOOLS[tool](path)))


def time_lengths(path):
    """A genre has many events, so that even the longest windows fill."""
    import playhead

    def seconds(how, rows):
        feature = {"kind": "aggregate", "of": VALUE, "keys": "genre_id", "how": how, "rows": rows}
        started = time.perf_counter()
        playhead.featurize({"data": ROLES | {"train": path}, "features": [feature]})
        return time.perf_counter() - started

    seconds("sum", 1)  # for the imports
    header("aggregate", *(f"last {rows:,} rows" for rows in LENGTHS))
    for how in ("sum", "max", "distinct", "median"):
        row(how, *(seconds(how, rows) for rows in LENGTHS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=7_500_000)
    parser.add_argument("--tools", default="playhead,polars")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--lengths", action="store_true")
    options = parser.parse_args()
    path = simulated(options.rows) / "train.parquet"
    if options.lengths:
        time_lengths(path)
        return
    header("tool", "seconds", "ratio", "peak GiB", "checksum")
    first = None
    for tool in options.tools.split(","):
        python = options.python if tool in OTHER_PYTHON else sys.executable
        found = measure(python, __file__, "--contend", tool, path)
        first = first or found
        checksum = f"{float(found.output.split()[-1]):.6g}"
        row(tool, found.seconds, found.seconds / first.seconds, found.peak_gib, checksum)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--contend"]:
        contend(*sys.argv[2:])
    else:
        main()
