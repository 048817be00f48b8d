"""The search itself: propose, screen, try, and keep what is better beyond noise."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.errors import InputError
from playhead.base.files import PathLike, atomic, refuse_to_replace
from playhead.base.work import logger, thread_limit
from playhead.data.sources import read_table, refuse_to_overwrite
from playhead.pipelines.config import ConfigLike, load_config
from playhead.pipelines.search.bench import Bench, Outcome
from playhead.pipelines.search.document import Document, label
from playhead.pipelines.search.proposals import Entry, Proposals, propose
from playhead.pipelines.train import read_history
from playhead.validation.paired import Z, advantage

FALSE_KEEPS = 0.05
"""The chance, over a whole search, of keeping a change that gains nothing."""
SCREENED_AT_ONCE, ADDED_AT_ONCE, FEATURE_ROUNDS, MOST_DROPS, MOST_TUNINGS = 150, 6, 6, 4, 60
RANGES: dict[str, dict[str, tuple[Any, Any]]] = {
    "xgboost": {
        "max_depth": (3, 9),
        "learning_rate": (0.025, 0.15),
        "colsample_bytree": (0.15, 1.0),
        "min_child_weight": (1, 200),
    },
    "lightgbm": {
        "num_leaves": (7, 127),
        "learning_rate": (0.025, 0.15),
        "feature_fraction": (0.15, 1.0),
        "min_data_in_leaf": (10, 1000),
    },
    "net": {"step": (0.0005, 0.005), "l2": (0.005, 1.0), "epochs": (2, 12)},
    "fm": {"factors": (2, 64), "step": (0.001, 0.02), "epochs": (5, 60)},
}


def search(
    config: ConfigLike, minutes: float = 10, out: PathLike | None = None, *, force: bool = False
) -> pd.DataFrame:
    """Look for a better config for at most `minutes`, write it to `out`, and return a table of what was tried.

    Changes are judged on rows that the config's validation leaves. The table's last line scores the result on the
    validation rows, which played no part. Ctrl-C ends the search with the best config so far. The table's
    `attrs["config"]` has the config too.
    """
    if not minutes > 0:
        raise InputError("--minutes: must be more than 0.")
    loaded = load_config(config)
    found = _Search(Document.of(config), time.monotonic() + 60 * minutes)
    if out is not None:
        refuse_to_replace(Path(out), force)
        refuse_to_overwrite(out, loaded.data.sources)
        found.document.text(Path(out).parent)
    try:
        with thread_limit(loaded.threads):
            found.run()
    except KeyboardInterrupt:
        found.notes.append("Interrupted: this is the best config so far, and it has no final score.")
    if out is not None:
        with atomic(Path(out), force) as file:
            file.write_text(found.document.text(Path(out).parent), "utf-8")
    table = pd.DataFrame(found.lines, columns=["change", "gain", "needed", "kept"]).astype(
        {"gain": float, "needed": float}
    )
    table.attrs = {"notes": found.notes, "config": found.document.config.as_yaml(defaults=False)}
    return table


class _OutOfTime(Exception):
    pass


class _Search:
    def __init__(self, document: Document, deadline: float) -> None:
        self.start = self.document = document
        self.deadline, self.screened = deadline, 0
        self.lines: list[tuple[str, float, float, bool]] = []
        self.notes: list[str] = []

    def run(self) -> None:
        whole = read_history(self.start.config)[0]
        config, self.metric = whole.config, str(whole.config.metric)
        self.bench = Bench(whole, read_table(config.data.train, headers=config.data.headers))
        logger.info("scoring the config as it is ...")
        self.best = self._run(self.start)
        self.first_seconds = self.best.seconds
        with contextlib.suppress(_OutOfTime):
            self._spend(0.2)
            proposals = propose(config)
            self._try_the_recipe(proposals.recipe)
            self._add_features(proposals)
            self._drop_features()
            self._tune_models()
        self.notes.append(f"Screened {self.screened:,} generators, and trained {len(self.lines)} changes.")
        if self.document is self.start:
            self.notes.append("No change was better beyond noise, so the config is as it was, and there is no gain.")
            return
        logger.info("scoring the result on the validation rows ...")
        before, after = (self._run(document, final=True) for document in (self.start, self.document))
        gain = self._gain(after, before)
        self.lines.append(("all that was kept, on the untouched validation rows", gain.value, gain.margin, True))
        scores = [outcome.trial.score(outcome.predictions) for outcome in (before, after)]
        verdict = "beyond" if gain.excludes_zero else "within"
        self.notes.append(
            f"Validation {self.metric} went from {scores[0]:.4f} to {scores[1]:.4f}, which is {verdict} noise."
        )

    def _run(self, document: Document, final: bool = False) -> Outcome:
        return self.bench.run(document.config.model_copy(update={"metric": self.metric}), final)

    def _gain(self, outcome: Outcome, over: Outcome) -> Any:
        own, other = (np.argsort(o.trial.held_rows) for o in (outcome, over))
        return advantage(self.metric, outcome.trial.truth.take(own), outcome.predictions[own], over.predictions[other])

    def _spend(self, cost: float) -> None:
        """Stop unless there is time for `cost` times the present config's training, and then for the final scores."""
        seconds = cost * self.best.seconds
        if (
            time.monotonic() + 1.3 * seconds + 1.5 * (self.first_seconds + max(seconds, self.best.seconds))
            > self.deadline
        ):
            raise _OutOfTime

    def _try(self, change: str, document: Document, cost: float = 1.2, is_simpler: bool = False) -> float:
        """The n-th try may use 1 / (n (n + 1)) of `FALSE_KEEPS`, so all of them together use no more than that.

        A simpler config is kept if it is shown to lose under a hundredth of the lead over a constant prediction.
        """
        self._spend(cost)
        try:
            outcome = self._run(document)
        except InputError as error:
            logger.debug("%s cannot be tried: %s", change, error)
            return -np.inf
        gain, n = self._gain(outcome, self.best), len(self.lines) + 1
        needed = gain.margin / Z * NormalDist().inv_cdf(1 - FALSE_KEEPS / (n * (n + 1)))
        if is_simpler:
            trial = self.best.trial
            lead = advantage(
                self.metric, trial.truth, self.best.predictions, np.full(len(trial.held), trial.truth.labels.mean())
            )
            needed -= max(0, lead.value - 2 * lead.margin) / 100
        self.lines.append((change, gain.value, needed, gain.value > needed))
        left = self.deadline - time.monotonic()
        logger.info(
            "%4.0f s left: %s %+.4f, %s", left, "kept   " if gain.value > needed else "dropped", gain.value, change
        )
        if gain.value > needed:
            self.document, self.best = document, outcome
        return gain.value

    def _try_the_recipe(self, recipe: dict[str, Any]) -> None:
        """What pays on most logs comes first: the auto recipe's features, and then its models."""
        own, data = self.document.entries("features"), self.document.sections["data"]
        names, sparse = {entry.get("name") for entry in own} - {None}, _sparse_inputs(recipe)
        if names & {entry.get("name") for entry in recipe["features"]}:
            return
        document = self.document
        if derived := recipe.get("data", {}).get("derive"):
            document = document.edited(data={**data, "derive": derived | dict(data.get("derive", {}))})
        providers = {entry["kind"] for entry in own} & {"calendar", "buckets", "listen_ratio"}
        dense = [entry for entry in recipe["features"] if entry not in own + sparse and label(entry) not in providers]
        before = self.document
        self._try(f"the auto recipe's {len(dense)} generators", document.with_features(dense), cost=6)
        if self.document is not before:
            used = list(dict.fromkeys(map(label, self.document.entries("features"))))
            models = [
                model | {"use": used} if "use" in model and "fm" not in model["kind"] else model
                for model in recipe["models"]
            ]
            features = self.document.entries("features") + sparse
            change = f"its models: {', '.join(model['kind'] for model in models)}"
            self._try(change, self.document.edited(features=features, models=models, blend=recipe["blend"]), cost=2)

    def _add_features(self, proposals: Proposals) -> None:
        waiting = proposals.candidates
        for _ in range(FEATURE_ROUNDS):
            scored = sorted(self._screen(waiting, proposals.helpers), key=lambda found: -found[1])
            bar = 2 * np.log(len(proposals.candidates) + 1) + 8  # about the best χ² of so many useless features
            chosen: list[tuple[Entry, Any]] = []
            for entry, strength, explained in scored:
                if (
                    strength > bar
                    and len(chosen) < ADDED_AT_ONCE
                    and all(np.corrcoef(explained, e)[0, 1] < 0.6 for _, e in chosen)
                ):
                    chosen.append((entry, explained))
            if not chosen:
                return
            added, before = [entry for entry, _ in chosen], self.document
            self._try(
                "add " + "; ".join(map(_in_words, added)),
                self.document.with_features(_merged(added), proposals.helpers),
            )
            if self.document is before:
                return
            waiting = [entry for entry, _, _ in scored if entry not in added][:SCREENED_AT_ONCE]

    def _screen(self, entries: list[Entry], helpers: list[Entry]) -> Iterator[tuple[Entry, float, Any]]:
        """For at most a third of the time left."""
        stop = time.monotonic() + (self.deadline - time.monotonic()) / 3
        models = [
            {key: value for key, value in model.items() if key not in ("use", "post")}
            for model in self.document.entries("models")
        ]
        for start in range(0, len(entries), SCREENED_AT_ONCE):
            self._spend(1.5)
            batch = entries[start : start + SCREENED_AT_ONCE]
            logger.info("screening %d generators ...", len(batch))
            found = self.bench.screen(
                self.document.edited(features=[], models=models, post=[]).edited(features=batch + helpers).config,
                self.best,
            )
            self.screened += len(batch)
            yield from ((entry, *found[f"features[{i}]"]) for i, entry in enumerate(batch))
            if time.monotonic() > stop:
                return

    def _drop_features(self) -> None:
        """Those that the trees use least, for their number of features."""
        ensemble, config, shares = self.best.ensemble, self.best.ensemble.config, {}
        for i, model in enumerate(config.models):
            if (gains := model.gains(ensemble.loaded[i])) is not None and gains.any():
                names = [
                    config.generators()[f.generator].label for f in ensemble.own(i, self.best.trial.validation).all
                ]
                shares = (
                    pd.Series(gains / gains.sum()).groupby(names).agg(["sum", "size"]).query("size > 2 and sum < 0.03")
                )
                shares = (shares["sum"] / shares["size"]).sort_values().to_dict()
        for name in list(shares)[:MOST_DROPS]:
            self._try(f"drop {name}", self.document.without_features(name), cost=1, is_simpler=True)

    def _tune_models(self) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(
            direction="maximize", sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=5)
        )
        start, models = self.best, self.document.entries("models")
        for _ in range(MOST_TUNINGS * any(model["kind"] in RANGES for model in models)):
            trial, tuned, words = study.ask(), [], []
            for i, model in enumerate(models):
                values = {
                    name: _suggest(trial, f"{i}.{name}", *ends) for name, ends in RANGES.get(model["kind"], {}).items()
                }
                is_booster = model["kind"] in ("xgboost", "lightgbm")
                tuned.append(model | ({"params": {**model.get("params", {}), **values}} if is_booster else values))
                words += [f"{label(model)} {json.dumps(values)}".replace('"', "")] * bool(values)
            lead = self._gain(self.best, start).value
            study.tell(
                trial,
                max(-1e9, lead + self._try("tune " + "; ".join(words), self.document.edited(models=tuned), cost=2.5)),
            )


def _suggest(trial: Any, name: str, low: float, high: float) -> float:
    if isinstance(low, int):
        return trial.suggest_int(name, low, high, log=True)
    return float(f"{trial.suggest_float(name, low, high, log=True):.2g}")


def _sparse_inputs(recipe: dict[str, Any]) -> list[Entry]:
    """The generators that the recipe's first model does without."""
    use = recipe["models"][0].get("use")
    return [entry for entry in recipe["features"] if use and label(entry) not in use]


def _merged(entries: list[Entry]) -> list[Entry]:
    """One entry for all the keys of each statistic."""
    merged: dict[str, Entry] = {}
    for entry in entries:
        key = entry["keys"][0]
        merged.setdefault(str(entry | {"keys": 0}), entry | {"keys": []})["keys"].append(
            key if len(key) > 1 else key[0]
        )
    return list(merged.values())


def _in_words(entry: Entry) -> str:
    options = [f"{name} {value}" for name, value in entry.items() if name not in ("kind", "keys")]
    return f"{entry['kind']}({', '.join([','.join(entry['keys'][0]), *options])})"
