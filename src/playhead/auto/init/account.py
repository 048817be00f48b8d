"""What `init` prints: what it took each column for, and the flag that changes that."""

from collections.abc import Iterator

from playhead.auto.survey import Survey
from playhead.auto.survey.findings import FurtherSurvey
from playhead.auto.survey.known import NAMED, by_reason
from playhead.base.settings import as_list
from playhead.data.settings import Data
from playhead.pipelines.config import Config

MOST_NAMES = 8


def account_of(survey: Survey, config: Config, validation_reason: str) -> Iterator[str]:
    """Yield a few lines that sum up the choices, the last with the reason for the validation."""
    if config.forecast:
        yield f"Forecast: for each user, {config.forecast.in_words()}."
    else:
        yield _target_line(survey, config.data)
    yield _roles_line(survey, config.data)
    yield from _column_lines(survey)
    yield from map(_further_line, survey.logs)
    yield _validation_line(config, validation_reason)


def _target_line(survey: Survey, data: Data) -> str:
    if not survey.classes:
        return f"Target: {data.target}, a number."
    positive = survey.classes[1]
    return f"Target: the chance that {data.target} is {positive} (--positive)."


def _roles_line(survey: Survey, data: Data) -> str:
    user = ", ".join(survey.roles.get("user", []))
    sentences = [
        f"User: {user or 'none'} (--user).",
        f"Item: {data.item or 'none'} (--item).",
        f"Time: {data.time or 'none'} (--time).",
    ]
    if data.id:
        sentences.append(f"Row id: {data.id}.")
    return " ".join(sentences)


def _column_lines(survey: Survey) -> Iterator[str]:
    if survey.columns or survey.texts:
        known = _listed([column.name for column in [*survey.columns, *survey.texts]])
        yield (
            f"Known before the event, and used as features: {known}. --outcome COL holds one back."
        )
    for reason, names in by_reason(survey.held_back).items():
        remedy = "" if reason == NAMED else " --known COL makes one a feature."
        yield f"Held back as outcomes, since {reason}: {_listed(names)}.{remedy}"
    if survey.left_out:
        yield f"Left out, as of no use: {_listed(list(survey.left_out))}."


def _further_line(log: FurtherSurvey) -> str:
    roles = log.survey.roles
    keys = [*roles.get("user", []), *as_list(roles.get("item", ())), *log.shared]
    by = f", matched by {_listed(keys)}" if keys else ""
    when = "the day after" if "lag" in roles else "its"
    line = f"Further log {log.name}{by}: each row counts whole from {when} {roles['time']} on."
    if log.known_users is None:
        return line
    return f"{line} {log.known_users:.1%} of its rows have a user of the main log."


def _validation_line(config: Config, reason: str) -> str:
    if (
        not config.forecast
        and config.the_clock.kind == "time"
        and not getattr(config.clock, "delay", None)
    ):
        return f"Validation: {reason} Labels count as known at once (--delay)."
    return f"Validation: {reason}"


def _listed(names: list[str]) -> str:
    first = ", ".join(names[:MOST_NAMES])
    if len(names) > MOST_NAMES:
        return f"{first} and {len(names) - MOST_NAMES} more"
    return first
