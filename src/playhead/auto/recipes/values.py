"""A category's values, as SQL tests for them."""

import numpy as np

from playhead.auto.recipes.context import quoted
from playhead.auto.survey.profile import Profile

MOST_VALUES = 4
LEAST_SHARE = 0.02


def common_values(column: Profile) -> list[str | None]:
    """Return a few frequent values, the most frequent first. Of just two, the rarer is enough."""
    shares = np.bincount(column.codes) / len(column.codes)
    codes = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    if len(codes) == 2:
        return column.values.texts(codes[1:])
    is_small = len(codes) <= MOST_VALUES
    codes = codes[:MOST_VALUES]
    return column.values.texts(codes if is_small else codes[shares[codes] >= LEAST_SHARE])


def usual_value(column: Profile) -> str | None:
    """Return a column's most frequent value."""
    return column.values.texts(np.bincount(column.codes).argmax(0, keepdims=True))[0]


def is_value(column: Profile, value: str | None) -> str:
    """Return SQL for whether a column has a value, which is never NULL itself."""
    if value is None:
        return f"{quoted(column.name)} IS NULL"
    literal = "'" + value.replace("'", "''") + "'"
    return f"CAST({quoted(column.name)} AS VARCHAR) IS NOT DISTINCT FROM {literal}"
