"""The seconds of every generator, model and command, through both doors, on logs of several sizes and shapes.

    python benchmarks/everything.py [--cases 1000000,long,text,python ...] [--all] [--only count,train]

A case is rows, a shape, a kind of ids and a door. A `long` log has 200 users, and a `short` one two rows for each.
The terminal's time is the whole process. Python's is the call, in a process that has made it once on a small log.
"""

import argparse
import itertools
import json
import logging
import subprocess
import sys
import time

from common import CACHE, header, measure, playhead, row

SIZES = ("10000", "1000000", "7500000")
SHAPES = ("long", "short")
IDS = ("int", "text")
DOORS = ("python", "terminal")
CASES = [
    *("10000,long,int,python", "10000,short,text,terminal"),
    *("1000000,long,text,terminal", "1000000,short,int,python"),
    *("7500000,long,int,terminal", "7500000,short,text,python"),
]
FEATURES = [
    {"kind": "columns", "names": ["duration", "flow"]},
    {"kind": "count", "keys": ["user", "item", "genre"], "order": 2},
    {"kind": "target_mean", "keys": ["user", "item", "genre"], "order": 2},
]
EFFORT = {
    "xgboost": {"trees": 100},
    "lightgbm": {"trees": 100},
    "net": {"epochs": 1},
    "fm": {"epochs": 2, "factors": 8, "use": ["columns"]},
    "bayesian_fm": {"sweeps": 2, "factors": 4, "use": ["columns"]},
    "user2vec": {"budget": 2_000_000},
}
"""Fixed, so that sizes compare."""
LATER_ROWS = 5000
SEARCH_MINUTES = 0.2


def write_log(rows, shape, ids):
    """With the columns of `playhead.testing.sample_log`, which every generator's example uses."""
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)
    size = int(rows) + LATER_ROWS
    users = random.integers(200, size=size) if shape == "long" else random.permutation(size) // 2
    items = (random.random(size) ** 3 * max(50, size // 20)).astype(np.int64)
    labels = (
        random.random(size) < 1 / (1 + np.exp(-np.sin(users * 2.0) - np.cos(items * 3.0)))
    ).astype(np.int8)
    times = (
        1_700_000_000
        + random.integers(30 * 86400, size=size)
        + 30 * 86400 * (np.arange(size) >= int(rows))
    )

    def texts(codes, pattern):
        return (
            pd.Series([pattern(code) for code in range(codes.max() + 1)], dtype="str")
            .take(codes)
            .array
        )

    def spelt(codes):
        return (
            codes
            if ids == "int"
            else texts(codes, lambda code: f"{code * 0x9E3779B97F4A7C15 % 2**64:016x}")
        )

    log = pd.DataFrame({
        "user": spelt(users), "item": spelt(items), "genre": spelt(items % 40), "flow": random.integers(2, size=size),
        "duration": 100.0 + items % 300, "released": texts(items % 20, lambda year: f"{2000 + year}-03-14"),
        "moods": texts(items % 4, ["calm", "calm|dark", "dark|loud", ""].__getitem__),
        "time": times, "played": np.round(labels * 60 + 60 * random.random(size)), "label": labels,
    })  # fmt: skip
    (folder := folder_of(rows, shape, ids)).mkdir(parents=True, exist_ok=True)
    log[: int(rows)].to_parquet(folder / "train.parquet", index=False)
    log[int(rows) :].to_parquet(folder / "later.parquet", index=False)


def folder_of(*log):
    return CACHE / "-".join(log)


def jobs(folder, rows):
    """For each name, a command with its arguments and options."""
    from playhead.features import GENERATORS
    from playhead.models import MODELS
    from playhead.testing import DATA, example

    def config(name, features=FEATURES, model="xgboost"):
        models = [{"kind": model, **EFFORT.get(model, {})}]
        data = DATA | {"train": "train.parquet"}
        (path := folder / f"{name}.yaml").write_text(
            json.dumps({"data": data, "features": features, "models": models})
        )
        return path

    found = {}
    for kind in GENERATORS:
        first, *others = example(kind)
        features = [
            first | EFFORT.get(kind, {}),
            *others,
            *FEATURES[:1] * (kind == "pseudo_target"),
        ]
        found[kind] = "featurize", [config(kind, features)], {"out": folder / "features.parquet"}
    for kind in MODELS:
        found[f"train {kind}"] = (
            "train",
            [config(kind, model=kind)],
            {"out": folder / kind, "force": True},
        )
    run = folder / "xgboost"
    later = folder / "later.parquet"
    force = {"force": True}
    commands = {
        "init": (
            [folder / "train.parquet"],
            {"target": "label", "out": folder / "init.yaml"} | force,
        ),
        "predict": ([run, later], {"out": folder / "predictions.csv"}),
        "replay": ([run, later], {"out": folder / "predictions.csv"}),
        "observe": ([run, later], {"out": folder / "observed"} | force),
        "score": ([run, later], {}),
        "importance": ([run], {}),
        "slices": ([run], {}),
        "leaderboard": ([run, folder / "lightgbm"], {}),
        "report": ([run], {"out": folder / "report.html"}),
        "search": (
            [config("search")],
            {"minutes": SEARCH_MINUTES, "out": folder / "better.yaml"} | force,
        ),
        "simulate": ([], {"rows": int(rows), "out": folder / "simulated"} | force),
    }
    if int(rows) <= 1_000_000:
        commands["demo"] = [], {"rows": int(rows), "out": folder / "demo"} | force
    return (
        found
        | {name: (name, *given) for name, given in commands.items()}
        | {"generators": ("generators", [], {})}
    )


def through_terminal(command, arguments, options):
    flags = [
        word
        for name, value in options.items()
        for word in [f"--{name}", value][: 1 if value is True else 2]
    ]
    return playhead(command, *arguments, *flags)[0]


def through_python(command, arguments, options):
    import playhead

    options = {name: value for name, value in options.items() if command != "featurize"}
    started = time.perf_counter()
    getattr(playhead, command)(*arguments, **options)
    return time.perf_counter() - started


def time_case(case, only):
    """In a child. Prints the seconds, and for `train` the share of them that its model took."""
    logging.disable()
    *log, door = case.split(",")
    small = jobs(folder_of("1000", *log[1:]), 1000)
    own = jobs(folder_of(*log), log[0])
    seconds = {}
    for name, job in own.items():
        if not only or name in only.split(",") or job[0] in only.split(","):
            if (
                name != "search"
            ):  # which takes its budget, and needs nothing that `train` has not compiled
                through_python(*small[name])
            took = {"python": through_python, "terminal": through_terminal}[door](*job)
            seconds[name] = f"{took:.2f}"
            if job[0] == "train":
                stages = json.loads((job[2]["out"] / "metrics.json").read_text())["stages"]
                seconds[name] += (
                    f" ({sum(s for stage, s in stages.items() if 'fitting' in stage) / took:.0%})"
                )
            print(f"{case}, {name}: {seconds[name]}", file=sys.stderr)
    print(json.dumps(seconds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES)
    parser.add_argument("--all", action="store_true", help="all 24 cases, which takes hours")
    parser.add_argument("--only", default="", help="generators, commands, or `train KIND`")
    options = parser.parse_args()
    cases = (
        [*map(",".join, itertools.product(SIZES, SHAPES, IDS, DOORS))]
        if options.all
        else options.cases
    )
    found = []
    for case in cases:
        rows, *kind, _ = case.split(",")
        for log in (rows, *kind), ("1000", *kind):
            if not (folder_of(*log) / "later.parquet").exists():
                measure(sys.executable, __file__, "--write", *log)
        found.append(
            json.loads(
                subprocess.check_output([sys.executable, __file__, "--time", case, options.only])
            )
        )
    header("seconds", *(case.replace(",", " ") for case in cases))
    for name in dict.fromkeys(itertools.chain(*found)):
        row(name, *(seconds.get(name, "") for seconds in found))


if __name__ == "__main__":
    child = {"--write": write_log, "--time": time_case}.get("".join(sys.argv[1:2]))
    child(*sys.argv[2:]) if child else main()
