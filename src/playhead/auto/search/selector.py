"""The best config so far, and the rule by which a change replaces it."""

import time
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from playhead.auto.document import Document
from playhead.auto.search.evaluator import Evaluation, Evaluator, make_evaluators
from playhead.base.errors import InputError
from playhead.base.work import logger, until
from playhead.validation.paired import Interval, Z

FALSE_KEEPS = 0.05
"""The chance, over a whole search, of keeping a change that gains nothing."""
STAGES = 4
"""The recipe, additions, drops and tuning. Each has an equal part of that chance."""
FINAL_COST = 2
"""How many tries' time a final score is given: it has more rows, and the machine may get busier."""


class Attempt(NamedTuple):
    """A change that was tried: one row of the table that `search` returns."""

    change: str
    """The change, in words."""
    gain: float
    """By how much it scored better than the best config before it."""
    needed: float
    """The gain that it had to pass."""
    kept: bool


class Selector:
    """Tries changes to a config until a deadline, and keeps those that gain beyond noise."""

    # `begin` sets these three, since it takes time and may be interrupted.
    evaluator: Evaluator
    """Judges the changes."""
    final_evaluator: Evaluator
    """Gives the final score, on the validation rows."""
    best: Evaluation
    """The evaluation of `document`, the best config so far."""

    def __init__(self, document: Document, deadline: float) -> None:
        """Start from a document. `deadline` is a time of `time.monotonic`."""
        self.document = document
        self.deadline = deadline
        self.attempts: list[Attempt] = []
        self.screened_count = 0
        self._first_document = document
        self._budget = deadline - time.monotonic()
        # On the validation rows: the first config, and the best one when it was last scored.
        self._first_on_validation: Evaluation | None = None
        self._best_on_validation: Evaluation | None = None

    def begin(self) -> None:
        """Split the log, and evaluate the config as it is."""
        self.evaluator, self.final_evaluator = make_evaluators(self._first_document.config)
        logger.info("scoring the config as it is ...")
        try:
            self.best = self.evaluator.run(self._first_document.config)
        except InputError as error:
            raise InputError(
                f"With more rows held out, for the search to choose on: {error}"
            ) from None
        self._first_seconds = self.best.seconds

    @property
    def has_kept_a_change(self) -> bool:
        """Whether the best config is another than the first."""
        return self.document is not self._first_document

    @property
    def deadline_for_tries(self) -> float:
        """When tries must end, so that the first config and the best can get their final scores."""
        seconds = self.best.seconds
        if self._first_on_validation is None:
            seconds += self._first_seconds
        return self.deadline - min(FINAL_COST * seconds, self._budget / 2)

    def consider(
        self, change: str, document: Document, tries: int, is_simpler: bool = False
    ) -> Attempt | None:
        """Try a change, and keep it if it gains beyond noise. Return None if it cannot be trained.

        Args:
            change: The change, in words.
            document: The config with the change made.
            tries: The most changes that this stage tries.
            is_simpler: Whether the change simplifies the config, and so has less to prove.
        """
        try:
            with until(self.deadline_for_tries):
                evaluation = self.evaluator.run(document.config, self.best)
        except InputError as error:
            logger.debug("%s cannot be tried: %s", change, error)
            return None
        gain = evaluation.gain_over(self.best)
        needed = self._needed_gain(gain, tries, is_simpler)
        kept = bool(np.isfinite(needed) and gain.value > needed)
        seconds_left = self.deadline - time.monotonic()
        decision = "kept" if kept else "not kept"
        logger.info("%4.0f s left: %-8s %+.4f, %s", seconds_left, decision, gain.value, change)
        if kept:
            self.document = document
            self.best = evaluation
        attempt = Attempt(change, gain.value, needed, kept)
        self.attempts.append(attempt)
        return attempt

    def _needed_gain(self, gain: Interval, tries: int, is_simpler: bool) -> float:
        """Return the gain that is significant, corrected for the number of tries (Bonferroni).

        A simpler config must only score no worse, and be shown to lose under a hundredth of the
        lead over a constant.
        """
        standard_error = gain.margin / Z
        needed = standard_error * NormalDist().inv_cdf(1 - FALSE_KEEPS / STAGES / tries)
        if not is_simpler:
            return needed
        lead = self.best.gain_over_constant()
        sure_lead = max(0, lead.value - 2 * lead.margin)
        return max(0, needed - sure_lead / 100)

    def score_on_validation_rows(self) -> None:
        """Score the first config and the best, if they differ. No choice looks at the result."""
        if not self.has_kept_a_change:
            return
        logger.info("scoring the best config on the validation rows ...")
        if self._first_on_validation is None:
            self._first_on_validation = self.final_evaluator.run(self._first_document.config)
        latest = self._best_on_validation or self._first_on_validation
        self._best_on_validation = self.final_evaluator.run(self.document.config, latest)

    def conclude(self) -> str:
        """Add the final score to the attempts, and return a sentence on what the search gained."""
        if not self.attempts:
            return (
                "No change could be tried in the time, so the config is as it was. "
                "Allow more --minutes."
            )
        if not self.has_kept_a_change:
            return (
                "No change was better beyond noise, so the config is as it was, "
                "and there is no gain."
            )
        self.score_on_validation_rows()
        before = self._first_on_validation
        after = self._best_on_validation
        assert before and after
        gain = after.gain_over(before)
        change = "all that was kept, on the untouched validation rows"
        self.attempts.append(Attempt(change, gain.value, needed=gain.margin, kept=True))
        metric = self.final_evaluator.config.metric
        beyond_or_within = "beyond" if gain.excludes_zero else "within"
        return (
            f"Validation {metric} went from {before.score():.4f} to {after.score():.4f}, "
            f"which is {beyond_or_within} noise."
        )
