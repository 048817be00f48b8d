"""Typed settings that refuse what they do not know, and registries of them by `kind`."""

import re
from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import Annotated, Any, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from playhead.base.errors import InputError, nearest

SECOND = 10**9
"""The length of a second in nanoseconds, which are the unit of all times."""
UNITS = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s": SECOND,
    "m": 60 * SECOND,
    "min": 60 * SECOND,
    "h": 3600 * SECOND,
    "d": 86400 * SECOND,
    "w": 7 * 86400 * SECOND,
}
"""The length of each unit of time in nanoseconds."""
SINGULAR_UNIT_WORDS = {
    "millisecond": "ms",
    "sec": "s",
    "second": "s",
    "min": "m",
    "minute": "m",
    "hr": "h",
    "hour": "h",
    "day": "d",
    "wk": "w",
    "week": "w",
}
UNIT_WORDS = SINGULAR_UNIT_WORDS | {f"{word}s": unit for word, unit in SINGULAR_UNIT_WORDS.items()}
NUMBER_AND_UNIT = r"(\d+\.?\d*)\s*([A-Za-z]+)\s*"
LONGEST_DURATION = 100 * 365 * UNITS["d"]


def wrong(key: str, message: str) -> PydanticCustomError:
    """Return the error for a validator to raise about one key of its settings."""
    return PydanticCustomError("setting", "{message}", {"key": key, "message": message})


class Settings(BaseModel):
    """The base of every section of a config. It is immutable, and refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise wrong(str(key), f"unknown setting. {nearest(str(key), cls.model_fields)}")
        return given


def parse[S: Settings](settings: type[S], given: Any) -> S:
    """Return `given` as checked settings of this class.

    InputError reports every mistake under its path, such as `features[2].alpha`.
    """
    try:
        return settings.model_validate(given)
    except ValidationError as error:
        raise InputError("\n".join(map(_describe_mistake, error.errors()))) from None


def _describe_mistake(mistake: ErrorDetails) -> str:
    key = mistake.get("ctx", {}).get("key", "")  # as `wrong` sets it
    steps = [
        f"[{step}]" if isinstance(step, int) else f".{step}" for step in (*mistake["loc"], key)
    ]
    path = "".join(steps).strip(".")
    message = re.sub("^(Value error, |Input )", "", mistake["msg"])
    message = message.replace("Field required", "is required")
    return f"{path}: {message}" if path else message


class Registry[S: Settings]:
    """The classes of settings that a config's `kind` can name.

    `what` says what they are, such as "generator". Other packages add their classes through the
    entry points `playhead.<what>s`.
    """

    def __init__(self, what: str) -> None:
        self.what = what
        self.kinds: dict[str, type[S]] = {}

    def __iter__(self) -> Iterator[str]:
        """Iterate over the kinds, after loading those of other packages."""
        for entry in entry_points(group=f"playhead.{self.what}s"):
            self.kinds.setdefault(entry.name, entry.load())
        return iter(self.kinds)

    def register[T: Settings](self, cls: type[T]) -> type[T]:
        """Add a class under the default of its `kind` field. Use this as a class decorator."""
        kind = cls.model_fields["kind"].default
        self.kinds[kind] = cast("type[S]", cls)
        return cls

    def build(self, given: Any) -> Any:
        """Return the settings that `{kind: ..., ...}`, or a bare kind, stands for.

        Anything else, such as settings that are built already, is returned as it is.
        """
        if isinstance(given, str):
            given = {"kind": given}
        if not isinstance(given, dict):
            return given
        kind = str(given.get("kind", ""))
        # The second test loads other packages, which the first spares for a kind that is known.
        if kind not in self.kinds and kind not in self:
            problem = f"unknown {self.what} {kind!r}." if kind else "is required."
            raise wrong("kind", f"{problem} {nearest(kind, self)}")
        return self.kinds[kind].model_validate(given)


def nanoseconds(duration: str) -> int:
    """Return the nanoseconds in a duration such as `90s`, `1.5h`, `7D`, `2 weeks` or `1h 30m`."""
    if not re.fullmatch(f"({NUMBER_AND_UNIT})+", duration.strip()):
        raise _not_a_duration(duration)
    parts = [(number, _unit_of(word)) for number, word in re.findall(NUMBER_AND_UNIT, duration)]
    if any(unit not in UNITS for _, unit in parts):
        raise _not_a_duration(duration)
    length = sum(round(float(number) * UNITS[unit]) for number, unit in parts)
    if not 0 < length <= LONGEST_DURATION:
        raise ValueError("must be more than zero, and at most 100 years.")
    return length


def _unit_of(word: str) -> str:
    if word == "M":  # it may mean months, so it must not become minutes
        return word
    return UNIT_WORDS.get(word.lower(), word.lower())


def _not_a_duration(text: str) -> ValueError:
    return ValueError(
        f"{text!r} is not a length of time. Write a number and a unit, like 90s, 30m, 1h or 5d. "
        "Months and years differ in length, so write them in days."
    )


def longest_unit(length: int) -> int:
    """Return the longest of a day, an hour and a minute that fits into a length, or a second."""
    return next((UNITS[unit] for unit in "dhm" if UNITS[unit] <= length), SECOND)


def as_duration(length: int) -> str:
    """Write nanoseconds in the longest unit that divides them, or else in whole seconds."""
    unit = next((unit for unit in "dhm" if length % UNITS[unit] == 0), "s")
    return f"{max(1, length // UNITS[unit])}{unit}"


def seconds(duration: str) -> float:
    """Return the seconds in a duration, which is written as for `nanoseconds`."""
    return nanoseconds(duration) / SECOND


def _check_duration(given: Any) -> str:
    nanoseconds(str(given))
    return str(given)


def _check_extent(given: Any) -> int | str:
    if type(given) is not int:  # `isinstance` would let a bool pass
        return _check_duration(given)
    if given < 1:
        raise ValueError("must be at least 1 row.")
    return given


def as_list(given: Any) -> Any:
    """Return a list or a tuple as it is, and anything else as a list of one."""
    return given if isinstance(given, list | tuple) else [given]


Duration = Annotated[str, BeforeValidator(_check_duration)]
"""A length of time, such as `90s` or `7d`."""
Extent = Annotated[int | str, BeforeValidator(_check_extent)]
"""A number of rows, or a duration."""
Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
"""One name, or a list of them."""
