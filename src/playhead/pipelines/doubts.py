"""Reasons why a run's validation score may not hold for some rows to predict."""

from typing import Any

import numpy as np

from playhead.base.work import logger
from playhead.data.coverage import Coverage
from playhead.data.log import Log
from playhead.history.in_log import find_in_log
from playhead.pipelines.config import Config
from playhead.validation.shapes import WORDS, shape_of

FEWEST_ROWS_WITH_A_SHAPE = 50


def doubts_about(config: Config, record: dict[str, Any], log: Log, rows: Log) -> list[str]:
    """For rows that `predict` is given. `log` is the run's history, and `record` its record."""
    found = [_in_history(config, log, rows) or _other_shape(config, record, log, rows)]
    return [*changed_gaps(record, log, rows), *filter(None, found)]


def changed_gaps(record: dict[str, Any], log: Log, rows: Log, outcomes: bool = False) -> list[str]:
    """Unknown ids, joins that miss and blanks, where the rows have far more of them than the validation rows had."""
    coverage = Coverage().add(rows, log.vocabulary_sizes(), outcomes)
    return list(coverage.changes(record["gaps"]).values())


def warn_of(doubts: list[str]) -> None:
    for doubt in doubts:
        logger.warning("%s", doubt)


def _in_history(config: Config, log: Log, rows: Log) -> str | None:
    found = np.count_nonzero(find_in_log(config.the_clock, log, rows) >= 0)
    if found > len(rows) / 2:
        return (
            f"{found:,} of the {len(rows):,} rows are in the run's history. None sees its own label there, but the "
            "models may have been trained on them, so a score on these rows would be too high."
        )
    if _look_like_history(log, rows):
        return (
            "Nearly every row equals one of the run's history. Without times or data.id they cannot be told from new "
            "events, so if they are the same events, each sees its own label. Do not score these predictions."
        )
    return None


def _look_like_history(log: Log, rows: Log) -> bool:
    if log.data.time or len(rows) < FEWEST_ROWS_WITH_A_SHAPE:
        return False
    own = log.known_hashes()
    counts = np.unique(own, return_counts=True)[1]
    by_chance = counts[counts > 1].sum() / len(log)
    return bool(by_chance < 0.9 and np.isin(rows.known_hashes(), own).mean() > 0.99)


def _other_shape(config: Config, record: dict[str, Any], log: Log, rows: Log) -> str | None:
    if len(rows) < FEWEST_ROWS_WITH_A_SHAPE:
        return None
    validated = record["shape"]
    found = shape_of(log, rows)
    matching = rows.matches(getattr(config.clock, "where", {})).mean()
    if found != validated:
        how = f"they are {WORDS[found]}, and the run was validated on {WORDS[validated]}"
    elif config.the_validation.live and len(rows) > 1.5 * len(np.unique(rows.users.codes)):
        how = "they hold several events of each user at once, and each validation row saw the ones before it"
    elif matching < 0.9:
        how = f"{1 - matching:.0%} of them do not match clock.where"
    else:
        return None
    return (
        f"The rows to predict are unlike the validation rows: {how}. Its score may not hold. To mirror them, name "
        "them as data.test and leave out `clock` and `validation`. If they have labels, `replay` scores them live."
    )
