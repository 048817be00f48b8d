"""`bayesian_fm` beside myFM, on the same relation blocks: the time that each needs to reach an RMSE.

    pip install myfm 'setuptools<80'
    python benchmarks/factorization.py CONFIG ANSWERS --rmse 13.49

The config needs a test file, and its last model must be a `bayesian_fm`. Both libraries get that model's inputs, and
each is given ever more sweeps until it reaches the RMSE.
"""

import argparse
import time

import myfm
import numpy as np
import pandas as pd
from common import header, row
from scipy.sparse import csr_matrix

from playhead.features import engine
from playhead.models import Examples
from playhead.models.bayesian_fm import _blocks
from playhead.models.design import fit_design
from playhead.pipelines.config import load_config
from playhead.pipelines.history import features_of, read_history

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("config")
parser.add_argument("answers")
parser.add_argument("--rmse", type=float, required=True)
parser.add_argument("--factors", type=int, default=8)
options = parser.parse_args()

history, reader, _ = read_history(load_config(options.config))
config = history.config
log = history.log
timeline = history.timeline()
model = config.models[-1]
learnt = engine.fit(config.plan(), timeline)
train = features_of(config, timeline, learnt, np.arange(len(log))).take(
    generators=config.generators(model)
)
test = history.features(learnt, reader.later_log(reader.table(config.data.test), log))
test = test.take(generators=config.generators(model))
answers = pd.read_csv(options.answers)[config.data.target]


def ours(sweeps):
    own = model.model_copy(update={"factors": options.factors, "sweeps": sweeps})
    return own.predict(own.fit(Examples(train, log.target, None, False, 0, None)), test)


def theirs(sweeps):
    design = fit_design(train)
    blocks = [_blocks(design, features) for features in (train, test)]
    relations = [
        [myfm.RelationBlock(b.index, csr_matrix(b.matrix, dtype=float)) for b in part]
        for part in blocks
    ]
    groups = np.unique(
        np.concatenate([1000 * i + b.groups for i, b in enumerate(blocks[0])]), return_inverse=True
    )[1]
    machine = myfm.MyFMRegressor(options.factors)
    mean = log.target.mean()
    scale = log.target.std()
    kept = sweeps - sweeps // 4
    machine.fit(
        None,
        (log.target - mean) / scale,
        relations[0],
        n_iter=sweeps,
        n_kept_samples=kept,
        grouping=groups,
    )
    return mean + scale * machine.predict(None, relations[1])


ours(1)
header("library", "sweeps", "RMSE", "seconds")
for name, fit in {"bayesian_fm": ours, "myFM": theirs}.items():
    for sweeps in (15, 22, 33, 50, 75, 110, 165, 250):
        started = time.perf_counter()
        rmse = np.sqrt(np.mean((fit(sweeps) - answers) ** 2))
        row(name, sweeps, f"{rmse:.3f}", time.perf_counter() - started)
        if rmse <= options.rmse:
            break
