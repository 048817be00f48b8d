import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

import playhead
from playhead.features import GENERATORS
from playhead.history.events import Events
from playhead.history.queries import Queries
from playhead.testing import DATA, example, sample_log

os.environ.setdefault("GOMP_SPINCOUNT", "3000")  # tests run side by side
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    # Each worker keeps to its share of the cores, since boosters that compete for one crawl.
    cores = sorted(os.sched_getaffinity(0))
    shares = min(len(cores), int(os.environ["PYTEST_XDIST_WORKER_COUNT"]))
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % shares :: shares])

FEATURES = [
    {"kind": "columns", "names": ["duration", "flow"]},
    {"kind": "count", "keys": ["user", "item"]},
    {"kind": "target_mean", "keys": ["user", "item"]},
]
TREES = {"kind": "xgboost", "trees": 20}
HAS_GENSIM = find_spec("gensim") is not None
needs_gensim = pytest.mark.skipif(not HAS_GENSIM, reason="user2vec needs gensim")
KINDS = sorted(set(GENERATORS) - {"latest", "btyd", None if HAS_GENSIM else "user2vec"})
"""The built-in generators that can be fitted here, and that need no further log or forecast."""
EVERY_GENERATOR = [feature for kind in KINDS for feature in example(kind)]


def config_for(train, features=FEATURES, data=None, **sections):
    return {
        "data": {**DATA, "train": train, **(data or {})},
        "features": features,
        "models": [TREES],
        "threads": 1,
        **sections,
    }


def featurize(frame, features, data=None, test=False, **sections):
    """For a frame with the columns user and label, and perhaps time."""
    roles = {"user": "user", "target": "label"} | ({"time": "time"} if "time" in frame else {})
    sections.setdefault("clock", "time" if "time" in frame else "order")
    return playhead.featurize(
        {"data": {"train": frame, **roles, **(data or {})}, "features": features, **sections},
        test=test,
    )


def swept_features(run, rows):
    """The features of rows to predict by one sweep of all history, with no saved state."""
    events = Events.of(run.config.the_clock, run.log)
    asked = run.reader.later_log(run.reader.table(rows), events.log)
    return run.history.engine.answer(events, Queries.to_predict(events, asked)).frame()


def chances(logits, random):
    """0/1 labels."""
    return (random.random(len(logits)) < 1 / (1 + np.exp(-logits))).astype(int)


def simulated(rows, users=400, items=150, level=0.0, seed=0):
    """Sixty days in the order of time. The label `y` follows the user and the item."""
    random = np.random.default_rng(seed)
    log = pd.DataFrame(
        {"user_id": random.integers(users, size=rows), "item_id": random.integers(items, size=rows)}
    )
    log["ts"] = 1_700_000_000 + np.sort(random.integers(60 * 86400, size=rows))
    logits = (
        level
        + random.normal(0, 0.7, users)[log.user_id]
        + random.normal(0, 0.7, items)[log.item_id]
    )
    return log.assign(y=chances(logits, random))


def visits_of(log, rows=600, seed=5):
    """A further log of the same users and times, under its own names, with ties and blanks."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "visitor": random.choice([*log["user"].dropna().unique()[1:], 9999], rows),
            "product": random.choice(log["item"].dropna().unique(), rows),
            "seen_at": random.choice(log["time"], rows) + 60 * random.integers(2, size=rows),
            "page": random.choice(["help", "cart", "home"], rows),
            "team": random.choice(["red", "blue", "green", None], rows),
            "seconds": random.integers(100, size=rows),
        }
    )
    return frame.assign(seconds=frame["seconds"].mask(random.random(rows) < 0.1))


def with_visits(visits, **settings):
    """The `data` settings for `visits_of`."""
    roles = {"user": "visitor", "item": "product", "time": "seen_at"}
    return {"logs": {"visits": {"file": visits, **roles, **settings}}}


OF_VISITS = [
    {"kind": "latest", "log": "visits", "of": "team"},
    {"kind": "count", "log": "visits", "keys": ["user", ["user", "item"], "latest.team"]},
    {"kind": "target_mean", "log": "visits", "of": "seconds", "keys": ["item"]},
    {"kind": "since", "log": "visits", "keys": ["user"], "where": "page = 'help'"},
    {"kind": "repeats", "log": "visits", "keys": ["item"]},
    {"kind": "aggregate", "log": "visits", "of": "seconds", "keys": ["user"], "how": "p50"},
    {"kind": "target_mean", "keys": ["latest.team", ["latest.team", "item"]]},
    {"kind": "formula", "features": {"visited": '"count(user; in visits)" > 2'}},
]


def cli(*arguments, **options):
    command = [sys.executable, "-m", "playhead", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@pytest.fixture(scope="session")
def log():
    return sample_log(3000)


@pytest.fixture(scope="session")
def later():
    """Rows of the same users and items, after the log."""
    rows = sample_log(3000, seed=1).head(300).dropna(subset="label").reset_index(drop=True)
    return rows.assign(time=rows["time"] + 100_000, id=range(len(rows)))


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a small run as lazy as a large one: it has many blocks, and its files are linked."""
    monkeypatch.setattr("playhead.base.paged.BLOCK_BYTES", 64)
    monkeypatch.setattr("playhead.base.stored.SMALL_FILE", 0)
