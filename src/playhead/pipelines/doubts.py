"""Reasons why a run's validation score may not hold for some rows to predict."""

from typing import Any

import numpy as np

from playhead.base.settings import UNITS
from playhead.base.work import logger
from playhead.data.coverage import Coverage
from playhead.data.log import Log
from playhead.pipelines.config import Config
from playhead.pipelines.history import History
from playhead.validation.shapes import WORDS, Shape, shape_in_time, shape_of

FEWEST_ROWS_WITH_A_SHAPE = 50


def doubts_about(config: Config, record: dict[str, Any], history: History, rows: Log) -> list[str]:
    """Return a sentence for each way in which rows to predict are unlike the validation rows."""
    doubts = changed_gaps(record, history.schema, rows) + stale_logs(record, history, rows)
    if doubt := _in_history(history, rows) or _other_shape(config, record, history, rows):
        doubts.append(doubt)
    return doubts


def changed_gaps(
    record: dict[str, Any], schema: Log, rows: Log, outcomes: bool = False
) -> list[str]:
    """Name the unknown ids, missed joins and blanks that are far more common than in validation."""
    coverage = Coverage().add(rows, schema.vocabulary_sizes(), outcomes)
    return list(coverage.changes(record["gaps"]).values())


def stale_logs(record: dict[str, Any], history: History, rows: Log) -> list[str]:
    """Name the further logs that end long before most of the rows."""
    if not len(rows):
        return []
    doubts = []
    for name, further in history.further.items():
        with further.lock:
            pause = np.median(rows.when) - further.events.latest_time
        if pause > max(UNITS["d"], 2 * record["logs"][name]["longest_pause"]):
            doubts.append(
                f"The log {name} ends {pause / UNITS['d']:,.0f} days before most of these rows, "
                f"which is longer than it ever paused. Add its newer events: observe --log {name}."
            )
    return doubts


def warn_of(doubts: list[str]) -> None:
    """Log each doubt as a warning."""
    for doubt in doubts:
        logger.warning("%s", doubt)


def _in_history(history: History, rows: Log) -> str | None:
    found = np.count_nonzero(history.holds(rows))
    if found > len(rows) / 2:
        return (
            f"{found:,} of the {len(rows):,} rows are in the run's history. None sees its own "
            "label there, but the models may have been trained on them, so a score on these rows "
            "would be too high."
        )
    if _look_like_history(history, rows):
        return (
            "Nearly every row equals one of the run's history. Without times or data.id they "
            "cannot be told from new events, so if they are the same events, each sees its own "
            "label. Do not score these predictions."
        )
    return None


def _look_like_history(history: History, rows: Log) -> bool:
    if rows.data.time or len(rows) < FEWEST_ROWS_WITH_A_SHAPE:
        return False
    own = history.log.known_hashes()
    _, counts = np.unique(own, return_counts=True)
    by_chance = counts[counts > 1].sum() / len(own)
    return bool(by_chance < 0.9 and np.isin(rows.known_hashes(), own).mean() > 0.99)


def _other_shape(config: Config, record: dict[str, Any], history: History, rows: Log) -> str | None:
    if len(rows) < FEWEST_ROWS_WITH_A_SHAPE:
        return None
    validated = record["shape"]
    found = _shape(history, rows)
    matching = rows.matches(getattr(config.clock, "where", {})).mean()
    if found != validated:
        how = f"they are {WORDS[found]}, and the run was validated on {WORDS[validated]}"
    elif config.the_validation.live and len(rows) > 1.5 * len(np.unique(rows.users.codes)):
        how = (
            "they hold several events of each user at once, "
            "and each validation row saw the ones before it"
        )
    elif matching < 0.9:
        how = f"{1 - matching:.0%} of them do not match clock.where"
    else:
        return None
    return (
        f"The rows to predict are unlike the validation rows: {how}. Its score may not hold. "
        "To mirror them, name them as data.test and leave out `clock` and `validation`. "
        "If they have labels, `replay` scores them live."
    )


def _shape(history: History, rows: Log) -> Shape:
    if rows.data.time:
        return shape_in_time(history.activity(), rows)
    return shape_of(history.log, rows)
