"""The stages that change the features: try the auto recipe's, add further ones, and drop some."""

import time
from typing import NamedTuple

import numpy as np
import pandas as pd

from playhead.auto.document import Document, Entry, label, merged
from playhead.auto.search import edits
from playhead.auto.search.evaluator import Evaluation
from playhead.auto.search.proposals import Proposals
from playhead.auto.search.screen import Screen, Signal
from playhead.auto.search.selector import Selector
from playhead.base.errors import InputError
from playhead.base.settings import as_list
from playhead.base.work import logger, until

RECIPE_TRIES = 2
"""One for its features, and one for its models."""
SCREENED_AT_ONCE = 150
ADDED_AT_ONCE = 6
MOST_ADDITIONS = 6
MOST_DROPS = 3
ALIKE = 0.6
"""If the residuals that two features explain correlate more than this, one of them is enough."""
FEWEST_FEATURES_TO_DROP = 3
MOST_GAIN_TO_DROP = 0.03
"""A generator is worth dropping if its features have less than this share of the trees' gain."""
PROVIDING_KINDS = {"calendar", "buckets", "listen_ratio", "btyd"}
"""The generators that provide columns under their own name, so that a second one would clash."""


class _Candidate(NamedTuple):
    """A generator that has been screened."""

    entry: Entry
    signal: Signal


def try_the_recipe(selector: Selector, recipe: Document) -> None:
    """Try what pays on most logs: the auto recipe's features, and then its models.

    A config that shares a generator's name with the recipe is taken to come from it already.
    """
    present = selector.document.entries("features")
    proposed = recipe.entries("features")
    if _given_names(present) & _given_names(proposed):
        return
    # The recipe's trees name their generators only if some are for its other models alone.
    used_by_trees = recipe.entries("models")[0].get("use")
    sparse = []
    if used_by_trees:
        sparse = [entry for entry in proposed if label(entry) not in used_by_trees]
    clashing = {entry["kind"] for entry in present} & PROVIDING_KINDS
    dense = [
        entry
        for entry in proposed
        if entry not in present + sparse and label(entry) not in clashing
    ]

    document = edits.with_derived_columns(selector.document, recipe)
    document = edits.with_features(document, dense)
    selector.consider(f"the auto recipe's {len(dense)} generators", document, RECIPE_TRIES)

    models = [edits.also_using(model, present) for model in recipe.entries("models")]
    document = edits.with_features(selector.document, sparse, helpers=dense)
    document = edits.without_unknown_uses(edits.with_models(document, models))
    document.put(["blend"], recipe.get(["blend"]))
    kinds = ", ".join(model["kind"] for model in models)
    selector.consider(f"its models: {kinds}", document, RECIPE_TRIES)


def _given_names(entries: list[Entry]) -> set[str]:
    return {entry["name"] for entry in entries if entry.get("name") is not None}


def add_features(selector: Selector, proposals: Proposals) -> None:
    """Screen the proposed generators, and try the strongest, a few at a time.

    After a gain, the best of the others are screened again, against the new residuals.
    """
    # About the best χ² that so many useless features would reach.
    threshold = 2 * np.log(len(proposals.candidates) + 1) + 8
    waiting = _screen(selector, proposals.candidates, proposals.helpers, threshold)
    residuals_changed = False
    for _ in range(MOST_ADDITIONS):
        if residuals_changed:
            strongest = [candidate.entry for candidate in waiting[:SCREENED_AT_ONCE]]
            waiting = _screen(selector, strongest, proposals.helpers, threshold)
        chosen = _first_unlike(waiting)
        if not chosen:
            return
        added = [candidate.entry for candidate in chosen]
        document = edits.with_features(selector.document, merged(added), proposals.helpers)
        change = "add " + "; ".join(_in_words(entry) for entry in added)
        attempt = selector.consider(change, document, MOST_ADDITIONS)
        residuals_changed = attempt is not None and attempt.kept
        waiting = [candidate for candidate in waiting if candidate.entry not in added]
        if not residuals_changed:
            # What is like a failure would fail too.
            waiting = [candidate for candidate in waiting if not _is_like_any(candidate, chosen)]


def _screen(
    selector: Selector, entries: list[Entry], helpers: list[Entry], threshold: float
) -> list[_Candidate]:
    """Return the generators whose signal passes the threshold, the strongest first.

    It screens as many as a third of the time left allows.
    """
    screen = Screen(selector.best)
    stop = _after_a_third_of_the_time(selector)
    screened = []
    for start in range(0, len(entries), SCREENED_AT_ONCE):
        batch = entries[start : start + SCREENED_AT_ONCE]
        logger.info("screening %d generators ...", len(batch))
        try:
            with until(selector.deadline_for_tries):
                config = edits.config_for_screening(selector.document, batch + helpers)
                signals = screen.signals(selector.evaluator.holdout(config).training)
        except InputError as error:
            logger.warning("These generators cannot be screened: %s", error)
            continue
        for index, entry in enumerate(batch):
            screened.append(_Candidate(entry, signals[f"features[{index}]"]))
        selector.screened_count += len(batch)
        if time.monotonic() > stop:
            break
    passed = [candidate for candidate in screened if candidate.signal.strength > threshold]
    return sorted(passed, key=lambda candidate: -candidate.signal.strength)


def _after_a_third_of_the_time(selector: Selector) -> float:
    now = time.monotonic()
    return now + (selector.deadline_for_tries - now) / 3


def _first_unlike(candidates: list[_Candidate]) -> list[_Candidate]:
    """Return the first few candidates that are not like one another."""
    chosen: list[_Candidate] = []
    for candidate in candidates:
        if len(chosen) < ADDED_AT_ONCE and not _is_like_any(candidate, chosen):
            chosen.append(candidate)
    return chosen


def _is_like_any(candidate: _Candidate, others: list[_Candidate]) -> bool:
    explained = candidate.signal.explained
    return any(np.corrcoef(explained, other.signal.explained)[0, 1] > ALIKE for other in others)


def _in_words(entry: Entry) -> str:
    """Describe an entry, such as `decayed_mean(user,genre, half_life 5)`."""
    keys = [",".join(as_list(key)) for key in entry.get("keys", ())]
    unsaid = ("kind", "name", "keys")
    options = [f"{name} {value}" for name, value in entry.items() if name not in unsaid]
    return f"{entry['kind']}({', '.join(keys + options)})"


def drop_features(selector: Selector) -> None:
    """Try dropping the generators that the trees use least, within a third of the time left."""
    stop = _after_a_third_of_the_time(selector)
    for name in _least_used(selector.best)[:MOST_DROPS]:
        if time.monotonic() + selector.best.seconds < stop:
            document = edits.without_features(selector.document, name)
            selector.consider(f"drop {name}", document, MOST_DROPS, is_simpler=True)


def _least_used(evaluation: Evaluation) -> list[str]:
    """Return the generators worth dropping: for each model, the least gain per feature first."""
    ensemble = evaluation.ensemble
    generators = ensemble.config.generators()
    names: list[str] = []
    for index, model in enumerate(ensemble.config.models):
        gains = model.gains(ensemble.loaded[index])
        if gains is None or not gains.any():
            continue
        features = ensemble.own(index, evaluation.holdout.validation.features).all
        labels = [generators[feature.generator].label for feature in features]
        shares = pd.Series(gains / gains.sum()).groupby(labels).agg(["sum", "mean", "size"])
        is_weak = (shares["size"] >= FEWEST_FEATURES_TO_DROP) & (shares["sum"] < MOST_GAIN_TO_DROP)
        names.extend(shares[is_weak].sort_values("mean").index)
    return list(dict.fromkeys(names))
