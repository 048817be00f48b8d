"""A second split, of the rows that validation leaves, on which features and settings are chosen."""

import numpy as np

from playhead.data.log import Log
from playhead.history.clocks import Clock
from playhead.history.rounds import count_rounds
from playhead.validation.splits import LastN, Users, Validation

SELECTION_SHARE = 0.25
"""The share of the rows that is held out to judge changes on."""
SELECTION_ROWS = 40_000
"""So many rows are enough to judge on, where each user's last rows are held out."""
MOST_HELD_SHARE = 0.6
"""If each user's last rows come to more than this share, whole users are held out instead."""


def for_selection(validation: Validation, log: Log, clock: Clock) -> Validation:
    """Return a split of the validation's shape, with enough rows to tell small gains from noise."""
    if not isinstance(validation, LastN):
        return validation.model_copy(update={"share": SELECTION_SHARE, "after": None, "periods": 1})
    matching = clock.matching(log)
    rounds = count_rounds(log.users.codes, clock.position(log), matching)[matching]
    held_rounds = validation.n
    # In frozen validation, more rounds would be predicted from an older history: another task.
    if validation.live:
        wanted_rows = min(SELECTION_ROWS, SELECTION_SHARE * len(rounds))
        rows_up_to_round = np.cumsum(np.bincount(rounds))
        held_rounds = max(int(np.searchsorted(rows_up_to_round, wanted_rows)), held_rounds)
    if (rounds <= held_rounds).mean() > MOST_HELD_SHARE:
        return Users(share=SELECTION_SHARE, live=validation.live)
    return validation.model_copy(update={"n": held_rounds})
