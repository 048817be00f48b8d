"""What `init` says on the terminal: what it took each column for, and the flag that changes that."""

from collections.abc import Iterator

from playhead.auto.survey import Survey
from playhead.auto.survey.known import NAMED, by_reason
from playhead.pipelines.config import Config

MOST_NAMES = 8


def account_of(found: Survey, config: Config, validation: str) -> Iterator[str]:
    """A few lines. `validation` is the reason for the clock and the validation."""
    data = config.data
    if found.classes:
        yield f"Target: the chance that {data.target} is {found.classes[1]} (--positive)."
    else:
        yield f"Target: {data.target}, a number."
    roles = {"user": ", ".join(found.roles.get("user", [])), "item": data.item, "time": data.time}
    line = " ".join(
        f"{role.capitalize()}: {name or 'none'} (--{role})." for role, name in roles.items()
    )
    yield f"{line} Row id: {data.id}." if data.id else line
    if found.columns:
        names = _listed([column.name for column in found.columns])
        yield f"Known before the event, and used as features: {names}. --outcome COL holds one back."
    for reason, own in by_reason(found.held_back).items():
        remedy = "" if reason == NAMED else " --known COL makes one a feature."
        yield f"Held back as outcomes, since {reason}: {_listed(own)}.{remedy}"
    if found.left_out:
        yield f"Left out, as of no use: {_listed(list(found.left_out))}."
    is_instant = config.the_clock.kind == "time" and not getattr(config.clock, "delay", None)
    yield f"Validation: {validation}" + (
        " Labels count as known at once (--delay)." if is_instant else ""
    )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + more
