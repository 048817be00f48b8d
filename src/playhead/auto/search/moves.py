"""Changes to the features: the auto recipe's, further ones that pass the screen, and fewer."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from playhead.auto.search.document import also_using, label
from playhead.auto.search.proposals import Entry, Proposals
from playhead.auto.search.screen import Promise, Screen
from playhead.auto.search.selector import Selector
from playhead.base.errors import InputError
from playhead.base.work import logger, until

SCREENED_AT_ONCE = 150
ADDED_AT_ONCE = 6
MOST_ADDITIONS = 6
MOST_DROPS = 3
ALIKE = 0.6
"""Of two features whose explained residuals correlate more, one is enough."""


def try_the_recipe(selector: Selector, recipe: dict[str, Any]) -> None:
    """What pays on most logs comes first: the auto recipe's features, and then its models."""
    document = selector.document
    own = selector.document.entries("features")
    if ({entry.get("name") for entry in own} - {None}) & {
        entry.get("name") for entry in recipe["features"]
    }:
        return
    if derived := recipe.get("data", {}).get("derive"):
        data = document.sections["data"]
        document = document.edited(data={**data, "derive": derived | dict(data.get("derive", {}))})
    for_trees = recipe["models"][0].get("use")
    sparse = [entry for entry in recipe["features"] if for_trees and label(entry) not in for_trees]
    providers = {entry["kind"] for entry in own} & {"calendar", "buckets", "listen_ratio"}
    dense = [
        entry
        for entry in recipe["features"]
        if entry not in own + sparse and label(entry) not in providers
    ]
    selector.consider(
        f"the auto recipe's {len(dense)} generators", document.with_features(dense), tries=2
    )
    models = [also_using(model, own) for model in recipe["models"]]
    document = (
        selector.document.with_features(sparse, dense)
        .edited(models=models, blend=recipe["blend"])
        .tidied()
    )
    selector.consider(
        f"its models: {', '.join(model['kind'] for model in models)}", document, tries=2
    )


def add_features(selector: Selector, proposals: Proposals) -> None:
    """A few at a time. After a gain, the best of the others are screened again, against the new residuals."""
    bar = (
        2 * np.log(len(proposals.candidates) + 1) + 8
    )  # about the best χ² of so many useless features
    waiting = _screened(selector, proposals.candidates, proposals.helpers, bar)
    is_stale = False
    for _ in range(MOST_ADDITIONS):
        if is_stale:
            waiting = _screened(
                selector, [entry for entry, _ in waiting[:SCREENED_AT_ONCE]], proposals.helpers, bar
            )
        chosen: list[tuple[Entry, Promise]] = []
        for entry, promise in waiting:
            if len(chosen) < ADDED_AT_ONCE and not _is_like(promise, chosen):
                chosen.append((entry, promise))
        if not chosen:
            return
        added = [entry for entry, _ in chosen]
        document = selector.document.with_features(_merged(added), proposals.helpers)
        line = selector.consider(
            "add " + "; ".join(map(_in_words, added)), document, MOST_ADDITIONS
        )
        is_stale = bool(line and line.kept)
        waiting = [
            (e, p) for e, p in waiting if e not in added and (is_stale or not _is_like(p, chosen))
        ]


def _is_like(promise: Promise, others: list[tuple[Entry, Promise]]) -> bool:
    return any(np.corrcoef(promise.explained, other.explained)[0, 1] > ALIKE for _, other in others)


def _screened(
    selector: Selector, entries: list[Entry], helpers: list[Entry], bar: float
) -> list[tuple[Entry, Promise]]:
    """Those above the bar, the strongest first, of as many as a third of the time left allows."""
    screen = Screen(selector.best)
    stop = time.monotonic() + (selector.last_call - time.monotonic()) / 3
    found: list[tuple[Entry, Promise]] = []
    for start in range(0, len(entries), SCREENED_AT_ONCE):
        batch = entries[start : start + SCREENED_AT_ONCE]
        logger.info("screening %d generators ...", len(batch))
        try:
            with until(selector.last_call):
                promises = screen(
                    selector.evaluator.trial(selector.document.with_only(batch + helpers).config)
                )
        except InputError as error:
            logger.warning("These generators cannot be screened: %s", error)
            continue
        found += [(entry, promises[f"features[{i}]"]) for i, entry in enumerate(batch)]
        selector.screened += len(batch)
        if time.monotonic() > stop:
            break
    return sorted(
        (pair for pair in found if pair[1].strength > bar), key=lambda pair: -pair[1].strength
    )


def drop_features(selector: Selector) -> None:
    """Those that the trees use least, for their number of features, and within a third of the time left."""
    stop = time.monotonic() + (selector.last_call - time.monotonic()) / 3
    for name in list(dict.fromkeys(_least_used(selector)))[:MOST_DROPS]:
        if time.monotonic() + sum(selector.best.seconds) < stop:
            selector.consider(
                f"drop {name}",
                selector.document.without_features(name),
                MOST_DROPS,
                is_simpler=True,
            )


def _least_used(selector: Selector) -> Iterator[str]:
    ensemble = selector.best.ensemble
    generators = selector.best.ensemble.config.generators()
    for i, model in enumerate(ensemble.config.models):
        if (gains := model.gains(ensemble.loaded[i])) is not None and gains.any():
            names = [
                generators[f.generator].label
                for f in ensemble.own(i, selector.best.trial.validation).all
            ]
            shares = pd.Series(gains / gains.sum()).groupby(names).agg(["sum", "mean", "size"])
            yield from shares.query("size > 2 and sum < 0.03").sort_values("mean").index


def _merged(entries: list[Entry]) -> list[Entry]:
    """One entry for all the keys of each statistic."""
    merged: dict[str, Entry] = {}
    for entry in entries:
        (key,) = entry["keys"]
        keys = merged.setdefault(str(entry | {"keys": None}), entry | {"keys": []})["keys"]
        keys.append(key if len(key) > 1 else key[0])
    return list(merged.values())


def _in_words(entry: Entry) -> str:
    options = [f"{name} {value}" for name, value in entry.items() if name not in ("kind", "keys")]
    return f"{entry['kind']}({', '.join([','.join(entry['keys'][0]), *options])})"
