"""Holding out more where the usual validation would have too few rows of a rare class."""

import numpy as np

from playhead.data.log import Log
from playhead.history.clocks import Clock
from playhead.validation.splits import Validation

ENOUGH_OF_A_CLASS = 50
UNCOMMON = 0.05
"""A class with a smaller share needs `ENOUGH_OF_A_CLASS` rows on each side. Others need one."""


def widened(validation: Validation, log: Log, clock: Clock, seed: int) -> Validation:
    """Return the smallest validation of this kind with enough of the rarer class on both sides.

    If none has enough, return the one that divides the class most evenly.
    """
    if not log.is_classification:
        return validation
    usable = log.is_labelled & clock.matching(log)
    is_rare = min((usable & (log.target == label) for label in (0, 1)), key=np.count_nonzero)
    total = int(np.count_nonzero(is_rare))
    enough = ENOUGH_OF_A_CLASS if total < UNCOMMON * np.count_nonzero(usable) else 1

    best = validation
    best_smaller_side = -1
    for option in [validation, *validation.wider()]:
        held = int(np.count_nonzero(is_rare & option.held(log, clock, seed)))
        smaller_side = min(held, total - held)
        if smaller_side > best_smaller_side:
            best = option
            best_smaller_side = smaller_side
        if smaller_side >= enough:
            break
    return best
