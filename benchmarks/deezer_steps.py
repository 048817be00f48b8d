"""What each step of the Deezer recipe adds on validation, with paired intervals.

python benchmarks/deezer_steps.py RUN
"""

import sys

from common import header, row

import playhead
from playhead.base.work import Stopwatch
from playhead.inspection.importance import Inspection
from playhead.pipelines.history import History
from playhead.pipelines.trial import Trial
from playhead.validation.paired import advantage

FAMILIES = {
    "counts": {"count"},
    "smoothed means": {"means", "ratio_means"},
    "the three embeddings, with cluster means": {
        "cosine_clusters",
        "svd",
        "user2vec",
        "cluster_means",
    },
    "pseudo-targets": {"pseudo_target"},
}

run = playhead.load(sys.argv[1])
config = run.config
trial = Inspection(run).trial
stage = Stopwatch()
members, whole = trial.predict(run.validated)


def show(step, with_it, without):
    gain = advantage(config.metric, trial.truth, with_it, without)
    row(step, f"{gain.value:+.4f} ± {gain.margin:.4f}")


def mean_of(word):
    return members[[word in name for name in config.model_names]].mean(axis=0)


header("step", f"gain in {config.metric}")
show("the second window", whole, mean_of("1-6"))
show("the converted target", whole, mean_of("label"))
for family, labels in FAMILIES.items():
    kept = [
        path for path, generator in config.generators().items() if generator.label not in labels
    ]
    without = trial.with_only(kept)
    show(family, whole, without.predict(without.fit(stage))[1])

# Triples are costly, so they are tried on the first model alone.
features = tuple(
    g.model_copy(update={"order": 3}) if g.label in ("count", "means") else g
    for g in config.features
)
wider = config.model_copy(update={"features": features, "models": config.models[:1]})
triples = Trial.of(History.of(wider, run.log), stage, run.learnt)
show("triples, in the first model", triples.predict(triples.fit(stage))[1], members[0])
