"""The seconds of every generator, model and command, on logs of several sizes and shapes.

    python benchmarks/everything.py [--cases 1000000,long,text,python ...] [--all] [--only NAMES]

A case is a number of rows, a shape, a kind of ids and an interface. A `long` log has 200 users, and
a `short` one two rows for each. The terminal's time is the whole process. Python's is the call, in
a process that has made it once on a small log.
"""

import argparse
import itertools
import json
import logging
import subprocess
import sys
import time
from typing import NamedTuple

from common import CACHE, header, measure, playhead, row

SIZES = ("10000", "1000000", "7500000")
SHAPES = ("long", "short")
IDS = ("int", "text")
INTERFACES = ("python", "terminal")
ALL_CASES = [",".join(parts) for parts in itertools.product(SIZES, SHAPES, IDS, INTERFACES)]
DEFAULT_CASES = [
    "10000,long,int,python",
    "10000,short,text,terminal",
    "1000000,long,text,terminal",
    "1000000,short,int,python",
    "7500000,long,int,terminal",
    "7500000,short,text,python",
]

COLUMNS = {"kind": "columns", "names": ["duration", "flow"]}
FEATURES = [
    COLUMNS,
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
WARM_UP_ROWS = 1000
MOST_DEMO_ROWS = 1_000_000
SEARCH_MINUTES = 0.2
MONTH = 30 * 86400
MOODS = ["calm", "calm|dark", "dark|loud", ""]


class LogSpec(NamedTuple):
    """Which log a case runs on."""

    rows: int
    shape: str
    ids: str

    @property
    def folder(self):
        return CACHE / f"{self.rows}-{self.shape}-{self.ids}"

    def for_warm_up(self):
        return self._replace(rows=WARM_UP_ROWS)


class Case(NamedTuple):
    """One column of the table."""

    log: LogSpec
    interface: str

    @classmethod
    def parse(cls, text):
        rows, shape, ids, interface = text.split(",")
        return cls(LogSpec(int(rows), shape, ids), interface)


class Job(NamedTuple):
    """A call that can be made in Python and in the terminal alike."""

    command: str
    arguments: list
    options: dict


def write_log(spec):
    """Write a log with the columns of `sample_log`, which every generator's example uses."""
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)
    size = spec.rows + LATER_ROWS
    if spec.shape == "long":
        users = random.integers(200, size=size)
    else:
        users = random.permutation(size) // 2
    # Cubing makes a few items popular.
    items = (random.random(size) ** 3 * max(50, size // 20)).astype(np.int64)
    chances = 1 / (1 + np.exp(-np.sin(users * 2.0) - np.cos(items * 3.0)))
    labels = (random.random(size) < chances).astype(np.int8)
    times = 1_700_000_000 + random.integers(MONTH, size=size)
    times[spec.rows :] += MONTH

    def as_texts(codes, text_of):
        texts = pd.Series([text_of(code) for code in range(codes.max() + 1)], dtype="str")
        return texts.take(codes).array

    def as_ids(codes):
        return codes if spec.ids == "int" else as_texts(codes, hexadecimal_hash)

    columns = {
        "user": as_ids(users),
        "item": as_ids(items),
        "genre": as_ids(items % 40),
        "flow": random.integers(2, size=size),
        "duration": 100.0 + items % 300,
        "released": as_texts(items % 20, lambda year: f"{2000 + year}-03-14"),
        "moods": as_texts(items % len(MOODS), lambda code: MOODS[code]),
        "time": times,
        "played": np.round(labels * 60 + 60 * random.random(size)),
        "label": labels,
    }
    log = pd.DataFrame(columns)
    spec.folder.mkdir(parents=True, exist_ok=True)
    log[: spec.rows].to_parquet(spec.folder / "train.parquet", index=False)
    log[spec.rows :].to_parquet(spec.folder / "later.parquet", index=False)


def hexadecimal_hash(code):
    return f"{code * 0x9E3779B97F4A7C15 % 2**64:016x}"


def write_config(folder, name, features=FEATURES, model="xgboost"):
    """Write a config for the folder's log, and return its path."""
    from playhead.testing import DATA

    config = {
        "data": DATA | {"train": "train.parquet"},
        "features": features,
        "models": [{"kind": model, **EFFORT.get(model, {})}],
    }
    path = folder / f"{name}.yaml"
    path.write_text(json.dumps(config))
    return path


def all_jobs(spec):
    """Return every job by its name. The commands come last, since they use the models' runs."""
    return generator_jobs(spec.folder) | model_jobs(spec.folder) | command_jobs(spec)


def generator_jobs(folder):
    from playhead.features import GENERATORS
    from playhead.testing import example

    jobs = {}
    for kind in GENERATORS:
        if kind in ("btyd", "latest"):  # they need a forecast, and a further log
            continue
        generator, *companions = example(kind)
        features = [generator | EFFORT.get(kind, {}), *companions]
        if kind == "pseudo_target":  # it learns from other features
            features.append(COLUMNS)
        config = write_config(folder, kind, features)
        jobs[kind] = Job("featurize", [config], {"out": folder / "features.parquet"})
    return jobs


def model_jobs(folder):
    from playhead.models import MODELS

    jobs = {}
    for kind in MODELS:
        config = write_config(folder, kind, model=kind)
        jobs[f"train {kind}"] = Job("train", [config], {"out": folder / kind, "force": True})
    return jobs


def command_jobs(spec):
    folder = spec.folder
    run = folder / "xgboost"
    later = folder / "later.parquet"
    search_config = write_config(folder, "search")

    def replacing(name):
        return {"out": folder / name, "force": True}

    jobs = [
        Job("init", [folder / "train.parquet"], {"target": "label"} | replacing("init.yaml")),
        Job("predict", [run, later], {"out": folder / "predictions.csv"}),
        Job("replay", [run, later], {"out": folder / "predictions.csv"}),
        Job("observe", [run, later], replacing("observed")),
        Job("score", [run, later], {}),
        Job("importance", [run], {}),
        Job("slices", [run], {}),
        Job("leaderboard", [run, folder / "lightgbm"], {}),
        Job("report", [run], {"out": folder / "report.html"}),
        Job("search", [search_config], {"minutes": SEARCH_MINUTES} | replacing("better.yaml")),
        Job("simulate", [], {"rows": spec.rows} | replacing("simulated")),
    ]
    if spec.rows <= MOST_DEMO_ROWS:
        jobs.append(Job("demo", [], {"rows": spec.rows} | replacing("demo")))
    jobs.append(Job("generators", [], {}))
    return {job.command: job for job in jobs}


def seconds_in_terminal(job):
    flags = []
    for name, value in job.options.items():
        flags.append(f"--{name}")
        if value is not True:
            flags.append(value)
    return playhead(job.command, *job.arguments, *flags).seconds


def seconds_in_python(job):
    import playhead as library

    # In Python, `featurize` returns its frame and need not write a file.
    options = {} if job.command == "featurize" else job.options
    started = time.perf_counter()
    getattr(library, job.command)(*job.arguments, **options)
    return time.perf_counter() - started


def fitting_seconds(run):
    stages = json.loads((run / "metrics.json").read_text())["stages"]
    return sum(seconds for stage, seconds in stages.items() if "fitting" in stage)


def time_case(case_text, only):
    """Print a case's cells as JSON: the seconds, and for `train` the share that its model took."""
    logging.disable()
    case = Case.parse(case_text)
    time_job = {"python": seconds_in_python, "terminal": seconds_in_terminal}[case.interface]
    wanted = only.split(",")
    warm_ups = all_jobs(case.log.for_warm_up())
    cells = {}
    for name, job in all_jobs(case.log).items():
        if only and name not in wanted and job.command not in wanted:
            continue
        # A search would take its whole budget, and needs nothing that `train` has not compiled.
        if name != "search":
            seconds_in_python(warm_ups[name])
        seconds = time_job(job)
        cells[name] = f"{seconds:.2f}"
        if job.command == "train":
            cells[name] += f" ({fitting_seconds(job.options['out']) / seconds:.0%})"
        print(f"{case_text}, {name}: {cells[name]}", file=sys.stderr)
    print(json.dumps(cells))


def time_case_in_child(case_text, only):
    """Return a case's cells by the job's name, from a process that no other case has warmed."""
    log = Case.parse(case_text).log
    for spec in (log, log.for_warm_up()):
        if not (spec.folder / "later.parquet").exists():
            measure(sys.executable, __file__, "--write", *spec)
    output = subprocess.check_output([sys.executable, __file__, "--time", case_text, only])
    return json.loads(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=DEFAULT_CASES)
    parser.add_argument("--all", action="store_true", help="all 24 cases, which takes hours")
    parser.add_argument("--only", default="", help="generators, commands, or `train KIND`")
    options = parser.parse_args()

    cases = ALL_CASES if options.all else options.cases
    columns = [time_case_in_child(case, options.only) for case in cases]
    header("seconds", *(case.replace(",", " ") for case in cases))
    job_names = dict.fromkeys(itertools.chain(*columns))
    for name in job_names:
        row(name, *(cells.get(name, "") for cells in columns))


if __name__ == "__main__":
    match sys.argv[1:]:  # the first two forms are how this script starts its children
        case ["--write", rows, shape, ids]:
            write_log(LogSpec(int(rows), shape, ids))
        case ["--time", case_text, only]:
            time_case(case_text, only)
        case _:
            main()
