"""What each step of the Deezer recipe adds on validation, with paired intervals.

python benchmarks/deezer_steps.py RUN
"""

import sys

from common import header, row

import playhead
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
"""The labels of the generators that are left out together."""


def with_triples(config):
    """Return a config that also has triples of keys. They are costly, so it has one model."""
    features = []
    for generator in config.features:
        if generator.label in ("count", "means"):
            generator = generator.model_copy(update={"order": 3})
        features.append(generator)
    return config.model_copy(update={"features": tuple(features), "models": config.models[:1]})


def main():
    run = playhead.load(sys.argv[1])
    config = run.config
    holdout = run.holdout()
    by_model, blend = holdout.predict(run.validated)

    def show_gain(step, with_step, without_step):
        gain = advantage(config.metric, holdout.truth, with_step, without_step)
        row(step, f"{gain.value:+.4f} ± {gain.margin:.4f}")

    def mean_of_models_named(word):
        is_chosen = [word in name for name in config.model_names]
        return by_model[is_chosen].mean(axis=0)

    header("step", f"gain in {config.metric}")
    show_gain("the second window", blend, mean_of_models_named("1-6"))
    show_gain("the converted target", blend, mean_of_models_named("label"))
    for family, labels in FAMILIES.items():
        kept = [
            path for path, generator in config.generators().items() if generator.label not in labels
        ]
        show_gain(family, blend, holdout.with_only(kept).fit_and_predict())

    triples = run.holdout(with_triples(config))
    show_gain("triples, in the first model", triples.fit_and_predict(), by_model[0])


if __name__ == "__main__":
    main()
