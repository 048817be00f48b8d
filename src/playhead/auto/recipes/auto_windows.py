"""The default recipe's windows of time: what a key has done lately, and what is usual for it."""

import numpy as np

from playhead.auto.recipes.context import RecipeContext, quoted
from playhead.auto.survey.known import most_telling
from playhead.base.settings import UNITS, nanoseconds
from playhead.features.generator import portable

SPANS = ("1m", "10m", "1h", "6h", "1d", "7d", "30d", "180d", "730d")
MOST_SPANS = 3
MOST_AMOUNTS = 3
USUAL_ROWS = 30


def add_trailing_windows(context: RecipeContext) -> None:
    """Where labels come late, add what each key did meanwhile, and its latest known labels."""
    delay = getattr(context.clock, "delay", None)
    if not delay or not nanoseconds(delay):
        return
    add = context.add_feature
    keys = [context.user, *context.items]
    spans = _spans(context)
    reason = "Recent events, which count before their labels are known."
    add(reason, "aggregate", name="lately", keys=keys, how="count", span=spans)
    # A window must reach back past the delay to hold any label at all.
    beyond_delay = [_as_duration(nanoseconds(delay) + nanoseconds(span)) for span in spans]
    reason = "The latest labels that are known."
    add(reason, "aggregate", name="lately", keys=keys, how=["sum", "mean"], span=beyond_delay)
    add("", "last", keys=context.items, n=3)


def add_usual_values(context: RecipeContext) -> None:
    """Set each amount of the event itself against the user's usual one."""
    amounts = [column.profile for column in context.measures() if not column.about]
    add = context.add_feature
    for amount in most_telling(context.survey, amounts, MOST_AMOUNTS):
        name = amount.name
        usual = portable(f"usual_{name}")
        common = {"of": name, "keys": [context.user]}
        reason = f"The user's usual {name}, and how this one and the latest differ from it."
        add(reason, "aggregate", name=usual, **common, how="median", rows=USUAL_ROWS)
        add(
            "",
            "aggregate",
            name=f"recent_{name}",
            **common,
            how=["mean", "max"],
            span=_spans(context),
        )
        operator = "/" if np.nanmin(amount.numbers) >= 0 else "-"
        sql = f"{quoted(name)} {operator} {quoted(usual)}"
        add("", "formula", features={f"{name}_against_usual": sql})


def _spans(context: RecipeContext) -> list[str]:
    """Return the longest spans that fit into the log, which a few stray times must not stretch."""
    length = np.ptp(np.quantile(context.log.when, [0.01, 0.99]))
    return [span for span in SPANS if nanoseconds(span) < length][-MOST_SPANS:]


def _as_duration(length: int) -> str:
    unit = next(unit for unit in ("d", "h", "m", "s") if length % UNITS[unit] == 0 or unit == "s")
    return f"{length // UNITS[unit]}{unit}"
