"""`bayesian_fm` beside myFM, on the same relation blocks: the time each needs to reach an RMSE.

    pip install myfm 'setuptools<80'
    python benchmarks/factorization.py CONFIG ANSWERS --rmse 13.49

The config needs a test file, and its last model must be a `bayesian_fm`. Both libraries get that
model's inputs, and each is given ever more sweeps until it reaches the RMSE.
"""

import argparse
import time
from typing import NamedTuple

import myfm
import numpy as np
import pandas as pd
from common import header, row
from scipy.sparse import csr_matrix

from playhead.features.engine import Engine
from playhead.features.table import Features
from playhead.history.queries import Queries
from playhead.history.timeline import Timeline
from playhead.models import Examples, Model
from playhead.models.bayesian_fm import _blocks
from playhead.models.design import fit_design
from playhead.pipelines.config import load_config
from playhead.pipelines.opening import open_for_training

SWEEPS = (15, 22, 33, 50, 75, 110, 165, 250)
MOST_GROUPS_PER_BLOCK = 1000


class Problem(NamedTuple):
    """What both libraries are given, and the answers that they are scored on."""

    model: Model
    train: Features
    labels: np.ndarray
    test: Features
    answers: pd.Series


def read_problem(config_path, answers_path):
    """Make the features of the config's last model, for the training rows and the test rows."""
    config, events, reader, *_ = open_for_training(load_config(config_path))
    log = events.log
    model = config.models[-1]
    generators = config.generators(model)
    engine = Engine(config.plan()).fit(Timeline.of(events))

    train = engine.answer(events, Queries.about(events, np.arange(len(log))))
    train = train.take(generators=generators)
    test_log = reader.later_log(reader.table(config.data.test), log)
    test = engine.answer(events, Queries.to_predict(events, test_log)).take(generators=generators)
    answers = pd.read_csv(answers_path)[config.data.target]
    return Problem(model, train, log.target, test, answers)


def predict_with_playhead(problem, factors, sweeps):
    model = problem.model.model_copy(update={"factors": factors, "sweeps": sweeps})
    examples = Examples(
        problem.train, problem.labels, weights=None, is_classification=False, seed=0, stopping=None
    )
    return model.predict(model.fit(examples), problem.test)


def predict_with_myfm(problem, factors, sweeps):
    design = fit_design(problem.train)
    train_blocks = _blocks(design, problem.train)
    test_blocks = _blocks(design, problem.test)
    mean = problem.labels.mean()
    scale = problem.labels.std()
    burn_in = sweeps // 4
    regressor = myfm.MyFMRegressor(factors)
    regressor.fit(
        None,
        (problem.labels - mean) / scale,
        as_myfm_blocks(train_blocks),
        n_iter=sweeps,
        n_kept_samples=sweeps - burn_in,
        grouping=prior_groups(train_blocks),
    )
    return mean + scale * regressor.predict(None, as_myfm_blocks(test_blocks))


def as_myfm_blocks(blocks):
    return [
        myfm.RelationBlock(block.index, csr_matrix(block.matrix, dtype=float)) for block in blocks
    ]


def prior_groups(blocks):
    """Return each column's group. Playhead numbers them within a block, and myFM across all."""
    distinct = [MOST_GROUPS_PER_BLOCK * i + block.groups for i, block in enumerate(blocks)]
    _, groups = np.unique(np.concatenate(distinct), return_inverse=True)
    return groups


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("answers")
    parser.add_argument("--rmse", type=float, required=True)
    parser.add_argument("--factors", type=int, default=8)
    options = parser.parse_args()

    problem = read_problem(options.config, options.answers)
    predict_with_playhead(problem, options.factors, sweeps=1)  # so that nothing is left to compile
    header("library", "sweeps", "RMSE", "seconds")
    libraries = {"bayesian_fm": predict_with_playhead, "myFM": predict_with_myfm}
    for name, predict in libraries.items():
        for sweeps in SWEEPS:
            started = time.perf_counter()
            predictions = predict(problem, options.factors, sweeps)
            rmse = np.sqrt(np.mean((predictions - problem.answers) ** 2))
            row(name, sweeps, f"{rmse:.3f}", time.perf_counter() - started)
            if rmse <= options.rmse:
                break


if __name__ == "__main__":
    main()
