import os
import subprocess
import sys

import pytest

import playhead
from playhead.testing import DATA, sample_log

os.environ.setdefault("GOMP_SPINCOUNT", "3000")  # tests run side by side

FEATURES = [
    {"kind": "columns", "names": ["duration", "flow"]},
    {"kind": "count", "keys": ["user", "item"]},
    {"kind": "target_mean", "keys": ["user", "item"]},
]
TREES = {"kind": "xgboost", "trees": 20}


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
        {"data": {"train": frame, **roles, **(data or {})}, "features": features, **sections}, test=test
    )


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
