"""The best config so far, and the rule by which a change replaces it."""

import time
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from playhead.auto.search.document import Document
from playhead.auto.search.evaluator import Evaluation, Evaluator
from playhead.base.errors import InputError
from playhead.base.work import logger, until
from playhead.validation.paired import Z

FALSE_KEEPS = 0.05
"""The chance, over a whole search, of keeping a change that gains nothing."""
STAGES = 4
FINAL_COST = 2
"""The final score has more rows to train on than a try has, and the machine may get busier."""


class Line(NamedTuple):
    change: str
    gain: float
    needed: float
    kept: bool


class Selector:
    evaluator: Evaluator
    final: Evaluator
    best: Evaluation

    def __init__(self, document: Document, deadline: float) -> None:
        self.start = self.document = document
        self.deadline = deadline
        self._budget = deadline - time.monotonic()
        self.screened = 0
        self.lines: list[Line] = []
        self._scored: list[Evaluation] = []
        """On the validation rows: the first config, and the best when it was last scored."""

    def begin(self) -> None:
        self.evaluator, self.final = Evaluator.pair(self.start.config)
        logger.info("scoring the config as it is ...")
        try:
            self.best = self.evaluator.run(self.start.config)
        except InputError as error:
            raise InputError(
                f"With more rows held out, for the search to choose on: {error}"
            ) from None
        self._first_seconds = sum(self.best.seconds)

    @property
    def last_call(self) -> float:
        """When tries must end, so that the first config and the best can get their final scores."""
        needed = FINAL_COST * (self._first_seconds * (not self._scored) + sum(self.best.seconds))
        return self.deadline - min(needed, self._budget / 2)

    def consider(
        self, change: str, document: Document, tries: int, is_simpler: bool = False
    ) -> Line | None:
        """Keep a change if it gains beyond noise, as one of at most so many `tries` of its stage (Bonferroni).

        A simpler config must score no worse, and be shown to lose under a hundredth of the lead over a constant.
        """
        try:
            with until(self.last_call):
                outcome = self.evaluator.run(document.config, self.best)
        except InputError as error:
            logger.debug("%s cannot be tried: %s", change, error)
            return None
        gain = outcome.over(self.best)
        needed = gain.margin / Z * NormalDist().inv_cdf(1 - FALSE_KEEPS / STAGES / tries)
        if is_simpler:
            lead = self.best.lead()
            needed = max(0, needed - max(0, lead.value - 2 * lead.margin) / 100)
        line = Line(change, gain.value, needed, bool(np.isfinite(needed) and gain.value > needed))
        left = self.deadline - time.monotonic()
        logger.info(
            "%4.0f s left: %-8s %+.4f, %s",
            left,
            "kept" if line.kept else "not kept",
            gain.value,
            change,
        )
        if line.kept:
            self.document = document
            self.best = outcome
        self.lines.append(line)
        return line

    def score(self) -> None:
        """Score the best config on the validation rows. No choice looks at the result."""
        if self.document is not self.start:
            logger.info("scoring the best config on the validation rows ...")
            self._scored = self._scored or [self.final.run(self.start.config)]
            self._scored[1:] = [self.final.run(self.document.config, self._scored[-1])]

    def verdict(self) -> str:
        if not self.lines:
            return "No change could be tried in the time, so the config is as it was. Allow more --minutes."
        if self.document is self.start:
            return "No change was better beyond noise, so the config is as it was, and there is no gain."
        self.score()
        before, after = self._scored
        gain = after.over(before)
        self.lines.append(
            Line(
                "all that was kept, on the untouched validation rows", gain.value, gain.margin, True
            )
        )
        first, last = (outcome.trial.score(outcome.predictions) for outcome in (before, after))
        noise = "beyond" if gain.excludes_zero else "within"
        return f"Validation {self.final.config.metric} went from {first:.4f} to {last:.4f}, which is {noise} noise."
