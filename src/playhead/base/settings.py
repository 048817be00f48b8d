"""Typed settings that refuse what they do not know, and registries of them by `kind`."""

import re
from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import Annotated, Any, Generic, TypeVar, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from playhead.base.errors import InputError, nearest

SECOND = 10**9
UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND, "m": 60 * SECOND, "min": 60 * SECOND}
UNITS |= {"h": 3600 * SECOND, "d": 86400 * SECOND, "w": 7 * 86400 * SECOND}
UNIT_WORDS = {
    word + plural: unit
    for word, unit in [
        ("millisecond", "ms"), ("sec", "s"), ("second", "s"), ("min", "m"), ("minute", "m"),
        ("hr", "h"), ("hour", "h"), ("day", "d"), ("wk", "w"), ("week", "w"),
    ]
    for plural in ("", "s")
}  # fmt: skip


def wrong(key: str, message: str) -> PydanticCustomError:
    """An error, raised while settings are checked, about one of their keys."""
    return PydanticCustomError("setting", "{message}", {"key": key, "message": message})


class Settings(BaseModel):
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
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise wrong(str(key), f"unknown setting. {nearest(str(key), cls.model_fields)}")
        return given


S = TypeVar("S", bound=Settings)
T = TypeVar("T", bound=Settings)


def parse(settings: type[S], given: Any) -> S:
    """Check `given`, with every mistake reported under its path, such as `features[2].alpha`."""
    try:
        return settings.model_validate(given)
    except ValidationError as error:
        lines = []
        for mistake in error.errors():
            steps = [*mistake["loc"], mistake.get("ctx", {}).get("key", "")]
            path = "".join(
                f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps
            ).strip(".")
            message = re.sub("^(Value error, |Input )", "", mistake["msg"]).replace(
                "Field required", "is required"
            )
            lines.append(f"{path}: {message}" if path else message)
        raise InputError("\n".join(lines)) from None


class Registry(Generic[S]):
    """The classes that a `kind` can name. Other packages add theirs through the entry points `playhead.<what>s`."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.kinds: dict[str, type[S]] = {}

    def __iter__(self) -> Iterator[str]:
        for entry in entry_points(group=f"playhead.{self.what}s"):
            self.kinds.setdefault(entry.name, entry.load())
        return iter(self.kinds)

    def register(self, cls: type[T]) -> type[T]:
        self.kinds[cls.model_fields["kind"].default] = cast("type[S]", cls)
        return cls

    def build(self, given: Any) -> Any:
        """The settings that `{kind: ..., ...}`, or a bare kind, stands for."""
        given = {"kind": given} if isinstance(given, str) else given
        if not isinstance(given, dict):
            return given
        kind = str(given.get("kind", ""))
        if kind not in self.kinds and kind not in self:
            problem = f"unknown {self.what} {kind!r}." if kind else "is required."
            raise wrong("kind", f"{problem} {nearest(kind, self)}")
        return self.kinds[kind].model_validate(given)


def nanoseconds(duration: str) -> int:
    """The length of `90s`, `30m`, `1.5h`, `7D`, `2 weeks` or `1h 30m`."""
    part = r"(\d+\.?\d*)\s*([A-Za-z]+)\s*"
    parts = re.findall(part, duration) if re.fullmatch(f"({part})+", duration.strip()) else []
    units = [
        UNIT_WORDS.get(word.lower(), word.lower()) for _, word in parts if word != "M"
    ]  # which may be months
    if not parts or len(units) < len(parts) or not UNITS.keys() >= set(units):
        raise ValueError(
            f"{duration!r} is not a length of time. Write a number and a unit, like 90s, 30m, 1h or 5d. "
            "Months and years differ in length, so write them in days."
        )
    length = sum(
        round(float(number) * UNITS[unit]) for (number, _), unit in zip(parts, units, strict=True)
    )
    if not 0 < length <= 36500 * UNITS["d"]:
        raise ValueError("must be more than zero, and at most 100 years.")
    return length


def seconds(duration: str) -> float:
    return nanoseconds(duration) / SECOND


def _duration(given: Any) -> str:
    nanoseconds(str(given))
    return str(given)


def _extent(given: Any) -> int | str:
    if type(given) is not int:
        return _duration(given)
    if given < 1:
        raise ValueError("must be at least 1 row.")
    return given


def as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


Duration = Annotated[str, BeforeValidator(_duration)]
Extent = Annotated[int | str, BeforeValidator(_extent)]
"""A number of rows, or a duration."""
Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
"""One name, or a list of them."""
