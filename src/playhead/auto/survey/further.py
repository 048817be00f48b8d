"""Finds a further log's time, and the columns by which it meets the main log."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from playhead.auto.survey import roles, timing
from playhead.auto.survey.findings import Choices, FurtherSurvey, Survey
from playhead.auto.survey.profile import Profile
from playhead.base.arrays import Array
from playhead.base.errors import InputError, nearest
from playhead.base.settings import UNITS, as_list, nanoseconds
from playhead.data.settings import NO_TARGET, FurtherLog, as_source, stem_of
from playhead.data.sources import read_table

OPTIONS = ("name", "user", "item", "time", "time_format")
"""What `--log` may say of a log, after its file."""
LEAST_OVERLAP = 0.5
"""Under another name, a column holds the main log's ids if this share of its rows has one."""
WHOLE_DAYS = (
    "It has dates alone, and the main log has times of day. So an event counts from the next day."
)


def parse_logs(given: Any) -> dict[str, dict[str, Any]]:
    """Return, by name, the `file` and any other options of each further log."""
    if isinstance(given, Mapping) and "file" not in given:
        logs = [_options_of(log) | {"name": name} for name, log in given.items()]
    else:
        logs = [_options_of(log) for log in as_list(given)]
    by_name: dict[str, dict[str, Any]] = {}
    for number, log in enumerate(logs):
        name = log.pop("name", None) or stem_of(log["file"]) or f"log{number}"
        if name in by_name:
            raise InputError(f"--log: two logs are called {name}. Write one as FILE,name=NAME.")
        by_name[name] = log
    return by_name


def _options_of(log: Any) -> dict[str, Any]:
    options = dict(log) if isinstance(log, Mapping) else {"file": log}
    if isinstance(log, str) and not Path(log).exists():
        options["file"], *pairs = re.split(r",(?=\w+=[^/]*$|time_format=)", log)
        options |= dict(pair.split("=", 1) for pair in pairs)
    for option in options.keys() - {"file", *OPTIONS}:
        raise InputError(f"--log: unknown option {option!r}. {nearest(option, OPTIONS)}")
    return options | {"file": as_source(options["file"])}


def survey_log(main: Survey, name: str, options: Mapping[str, Any]) -> FurtherSurvey:
    """Find what `options` leave open about one further log. In doubt, ask."""
    if main.times is None:
        raise InputError("--log needs the main log's times. Name their column with --time.")
    choices = Choices(
        target=NO_TARGET,
        user=as_list(options.get("user") or ()),
        item=options.get("item"),
        time=options.get("time"),
        time_format=options.get("time_format"),
        decimal=main.choices.decimal,
    )
    own = Survey(read_table(options["file"], what=f"the frame of the log {name}"), None, choices)
    if not len(own.train):
        raise InputError(f"--log: {own.train.source} has a header but no rows: it is empty.")
    try:
        roles.take_given(own)
        _find_owners(main, own)
        _find_time(own)
    except InputError as error:
        message = re.sub(r"--(user|item|time)(-format)?(:| (?=\S))", _as_option, str(error))
        message = message.replace(timing.WITHOUT_TIMES, "")
        raise InputError(f"--log {own.train.source}: {message}".strip()) from None
    roles.find_event_id(own)
    if choices.decimal:
        own.roles["decimal"] = choices.decimal

    found = FurtherSurvey(name, options["file"], own, _shared_keys(main, own))
    has_key = found.shared or own.roles.keys() & {"user", "item"}
    if not has_key and "user" in main.roles and "user" not in options:
        _ask_for_user(main, own)
    assert own.times is not None
    if _has_dates_alone(own.times) and not _is_asked_at_midnight(main):
        own.assign("lag", "1d", WHOLE_DAYS)
    if len(users := own.roles.get("user", [])) == 1:
        share = _overlap(own.profiles[users[0]], main.profiles[main.roles["user"][0]])
        found = found._replace(known_users=share)
    return found


def survey_declared_log(main: Survey, name: str, log: FurtherLog) -> FurtherSurvey:
    """Look at the columns of a config's further log, whose roles stand as they are."""
    own = Survey(read_table(log.file, form=log), None, Choices(NO_TARGET, decimal=log.decimal))
    users = main.roles.get("user") if log.user is None else log.user
    given = {"time": log.time or main.roles["time"], "item": log.item, "id": log.id}
    own.roles = {role: own.train.find(column) for role, column in given.items() if column}
    own.roles = {role: column for role, column in own.roles.items() if column}
    if users and all(map(own.train.find, users)):
        own.roles["user"] = [own.train.find(column) for column in users]
    if "time" in own.roles:
        timing.read_times(own, log.formats.get(own.roles["time"]))
    return FurtherSurvey(name, log.file, own, _shared_keys(main, own))


def _as_option(flag: re.Match[str]) -> str:
    """Rewrite a flag of the main log, such as `--time `, as the option of a further one."""
    option = flag[1] + ("_format" if flag[2] else "")
    return f"{option}:" if flag[3] == ":" else f"FILE,{option}="


def _find_owners(main: Survey, own: Survey) -> None:
    """Take for the user and the item the columns that have their names, or else their ids."""
    for role in ("user", "item"):
        if role in own.roles and role not in main.roles:
            raise InputError(f"the main log has no {role}, so this one can have none.")
        if role in own.roles or role not in main.roles:
            continue
        names = as_list(main.roles[role])
        found = [own.train.find(name) for name in names]
        reason = ""
        if len(names) == 1 and not all(found):
            found = [_column_with_ids(own, role, main.profiles[names[0]])]
            reason = f"It holds the same ids as {names[0]}."
        if all(found):
            own.assign(role, found if role == "user" else found[0], reason)


def _column_with_ids(own: Survey, role: str, ids: Profile) -> str | None:
    """Return the column that holds the main log's ids for a role, if one clearly does."""
    overlaps = {}
    for profile in own.free:
        is_named_so = roles.is_named_like(profile.name, role)
        # Small whole numbers overlap with any ids that count up, so their name must fit too.
        if profile.is_text or is_named_so:
            overlap = _overlap(profile, ids)
            if overlap > (0 if is_named_so else LEAST_OVERLAP):
                overlaps[profile.name] = overlap
    return next(iter(overlaps)) if len(overlaps) == 1 else None


def _overlap(profile: Profile, ids: Profile) -> float:
    """Return the share of a column's rows that have one of another column's values."""
    is_shared = ids.values.lookup(profile.values.labels) > 0
    return float(is_shared[profile.codes].mean())


def _find_time(own: Survey) -> None:
    """A row counts whole from its time on. So of several dates, only the user can tell which."""
    if "time" not in own.roles:
        dates = timing.dates_of_event(own)
        if len(dates) > 1:
            raise InputError(
                f"it has several dates: {', '.join(dates)}. Name the one at which the whole row is "
                f"known, such as --time {dates[-1]}."
            )
    timing.find_time(own)
    if "time" not in own.roles:
        raise InputError("it needs times, and no column looks like them. Pass --time COL.")


def _shared_keys(main: Survey, own: Survey) -> list[str]:
    """Return the known categories of the main log that this log has too, with the same values."""
    free = {profile.name for profile in own.free if profile.kind == "id"}
    shared = []
    for column in main.columns:
        name = own.train.find(column.name)
        if name in free and _overlap(own.profiles[name], column.profile) > LEAST_OVERLAP / 5:
            shared.append(column.name)
    return shared


def _ask_for_user(main: Survey, own: Survey) -> None:
    """Ask, unless no column could be the user. The log is then one stream, such as a price's."""
    users = main.profiles[main.roles["user"][0]]
    options = [profile for profile in own.free if profile.is_whole and _overlap(profile, users)]
    options += [profile for profile in own.free if profile.kind == "id"]
    if options:
        raise InputError(
            f"--log {own.train.source}: no column is shown to hold the ids of {users.name}. "
            f"Name it, as in --log FILE,user={options[0].name}. If it has none, write FILE,user=."
        )


def _is_asked_at_midnight(main: Survey) -> bool:
    assert main.times is not None
    if forecast := main.choices.forecast:
        return nanoseconds(forecast.horizon) % UNITS["d"] == 0
    return _has_dates_alone(main.times)


def _has_dates_alone(times: Array) -> bool:
    return not (times % UNITS["d"]).any()
