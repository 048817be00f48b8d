"""The `data` section of a config, and what the rest of a config asks of it."""

import codecs
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, override

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from playhead.base.places import Place, Url, place
from playhead.base.settings import Duration, Names, Settings, as_list, wrong
from playhead.data.databases import Database
from playhead.data.text import Quote

FRAME = "(a frame)"
EVERYONE = "(all)"
"""The user of a log that has no column for one. Its rows are one stream."""
NO_TARGET = "(no target)"
"""The target of a log that has none. All its labels are blank."""


def is_frame(source: Any) -> bool:
    """Return whether a source is a pandas, Polars or Arrow frame."""
    return hasattr(source, "__arrow_c_stream__") or is_polars(source)


def is_polars(source: Any) -> bool:
    """Return whether a source is a Polars frame, eager or lazy, without importing Polars."""
    return hasattr(type(source), "collect_schema")


def as_source(given: Any) -> Any:
    """Return the path, URL or database that a text names. Anything else stays as it is."""
    if not isinstance(given, str | Path):
        return given
    return Database.named_by(str(given)) or place(given)


def stem_of(source: Any) -> str | None:
    """Return the name of a file without its suffixes, or of a database's table."""
    if isinstance(source, Path | Url):
        return source.name.split(".")[0]
    if isinstance(source, Database) and not source.is_query:
        return source.selection.split(".")[-1]
    return None


def moved(source: Any, move: Callable[[Path], Place]) -> Any:
    """Return the source with its path on this machine, if it has one, changed by `move`."""
    if isinstance(source, Database):
        return replace(source, address=moved(source.address, move))
    return move(source) if isinstance(source, Path) else source


def relative_to(source: Any, folder: Place) -> str:
    """Return how a config in `folder` names a source.

    A path is relative, unless that would climb three folders or the config is at a URL.
    """

    def relative(path: Path) -> Path:
        if isinstance(folder, Url):
            return path.resolve()
        found = Path(os.path.relpath(path.resolve(), folder.resolve()))
        climbs_far = found.parts[:3] == ("..", "..", "..")
        return path.resolve() if climbs_far else found

    source = moved(source, relative)
    return source.as_posix() if isinstance(source, Path) else str(source)


def _check_source(given: Any) -> Any:
    source = as_source(given)
    if not (isinstance(source, Path | Url | Database) or is_frame(source)):
        raise ValueError("should be a path, a URL or a DataFrame.")
    return source


def _check_encoding(name: str) -> str:
    try:
        codecs.lookup(name)
    except LookupError:
        raise ValueError(
            f"{name!r} is no encoding. Name one like utf-8, cp1251 or shift_jis."
        ) from None
    return name


def _as_key_pairs(given: Any) -> Any:
    """A name without a partner is the same in the log and in the side table."""
    return given if isinstance(given, dict) else {str(name): name for name in as_list(given)}


def _source_as_text(source: Any) -> str:
    return FRAME if is_frame(source) else str(source)


Source = Annotated[Any, BeforeValidator(_check_source), PlainSerializer(_source_as_text)]
Role = Literal["id", "number", "date", "plain"]
"""What a column is read as. A `plain` column follows its type in the training file."""


class Need(NamedTuple):
    """A column that some part of the config reads."""

    column: str
    role: Role
    path: str = ""
    """The setting that asks for it, for errors."""
    own_row: bool = True
    """Whether a row reads it of itself, which rules out the target and outcomes."""
    is_sql: bool = False
    """Whether it is no column of any file, but SQL in a setting, such as a statistic's `where`."""


class TextFile(Settings):
    """How a text file or a workbook is written, where it does not show that itself."""

    columns: Names = ()
    """The names, for a file without a header."""
    separator: Annotated[str, Field(min_length=1)] | None = None
    """Any text, or `whitespace` for runs of spaces and tabs."""
    quote: Quote | None = None
    """`double` or `backslash`, as a quote is written inside a quoted cell; or `none`, if quotes
    are plain text."""
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = None
    sheet: str | None = None
    """The name of a workbook's sheet. The first visible one by default."""

    @property
    def headers(self) -> list[tuple[str, ...]]:
        """The names that a file without a header may have."""
        return [self.columns] if self.columns else []


class Join(TextFile):
    """A side table, whose columns are added to the rows of the log that have its key."""

    file: Source
    by: Annotated[dict[str, str], BeforeValidator(_as_key_pairs), Field(min_length=1)]
    """The log's columns, each with its name in the side table."""
    name: str | None = None
    """Qualifies a column that another table has too, as `name.column`. The file's stem by
    default."""
    as_of: str | None = None
    """A column of times: each row of the log gets its key's latest version from strictly before
    it."""

    def label(self, number: int) -> str:
        """Return its name, given that it is `data.joins[number]`."""
        return self.name or stem_of(self.file) or f"join{number}"


class FurtherLog(TextFile):
    """A log of other events. Each enters history whole, at its own time, on every clock."""

    file: Source
    time: str | None = None
    """By default, its column has the name that the main log's has."""
    user: Names | None = None
    """Likewise. An empty list says that the log has no users."""
    item: str | None = None
    id: str | None = None
    """It shows that an event is sent again, and orders the events of one time."""
    lag: Duration | None = None
    """It is added to every time, for events that are known only so much later."""
    joins: tuple[Join, ...] = ()
    derive: dict[str, str] = Field(default_factory=dict)
    formats: dict[str, str] = Field(default_factory=dict)
    decimal: Literal[".", ","] | None = None


class Data(TextFile):
    """Where the log is, and what its columns mean."""

    train: Source
    user: Annotated[Names, BeforeValidator(lambda given: given or EVERYONE)] = (EVERYONE,)
    """A column, or several that make one id. Without any, the rows are one stream."""
    target: str = NO_TARGET
    """The column to predict. A forecast has none."""
    test: Source | None = None
    id: str | None = None
    item: str | None = None
    time: str | None = None
    weight: str | None = None
    """A column that weighs each row in losses and metrics."""
    outcomes: Names = ()
    joins: tuple[Join, ...] = ()
    logs: dict[str, FurtherLog] = Field(default_factory=dict)
    """Further logs, by the names that a statistic's `log` calls them."""
    derive: dict[str, str] = Field(default_factory=dict)
    task: Literal["classification", "regression"] | None = None
    positive: str | None = None
    """The target's value that counts as 1, where its two values do not tell."""
    formats: dict[str, str] = Field(default_factory=dict)
    """By column, how its times are written: `s`, `ms`, `us`, `ns`, `spreadsheet`, `julian`, or a
    `strptime` pattern."""
    decimal: Literal[".", ","] | None = None

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        if self.target == self.id:
            raise wrong(
                "id", "is the target. Name the column that identifies a row, or leave it out."
            )
        for number, join in enumerate(self.joins):
            if join.as_of and not self.time:
                raise wrong(
                    f"joins[{number}].as_of",
                    "needs the log's own times. Name their column in data.time.",
                )
        return self

    @model_validator(mode="after")
    def _check_logs(self) -> Self:
        if self.logs and not self.time:
            raise wrong("logs", "needs the main log's times. Name their column in data.time.")
        for name, log in self.logs.items():
            if log.user and (not self.has_users or len(log.user) != len(self.user)):
                problem = "needs as many columns as data.user has, since it answers to their names."
                raise wrong(f"logs.{name}.user", problem)
            if log.item and not self.item:
                raise wrong(f"logs.{name}.item", "needs data.item, to whose name it answers.")
        return self

    @property
    def aliases(self) -> dict[str, str]:
        """For each name that stands for another column, that column."""
        return {}

    def of_log(self, name: str, aliases: dict[str, str]) -> FurtherData:
        """Return the roles of a further log, in which some more `aliases` stand for columns."""
        log = self.logs[name]
        roles = dict(zip(self.user, log.user or self.user, strict=True))
        if self.item and log.item:
            roles[self.item] = log.item
        settings = {setting: value for setting, value in log if setting != "file"}
        settings |= {
            "train": FRAME,
            "time": log.time or self.time,
            "user": () if log.user == () else self.user,
            "item": log.item and self.item,
            "renamed": roles | {alias: roles.get(own, own) for alias, own in aliases.items()},
        }
        # The file has been checked, and may by now be a table that was read from it.
        return FurtherData(**settings).model_copy(update={"train": log.file})

    @property
    def headers(self) -> list[tuple[str, ...]]:
        """The names that a file without a header may have: all, or those known beforehand."""
        if not self.columns:
            return []
        omissions = [(), (self.target,), (self.target, self.weight, *self.outcomes)]
        return [
            tuple(name for name in self.columns if name not in omitted) for omitted in omissions
        ]

    @property
    def has_target(self) -> bool:
        """Whether its events have labels."""
        return self.target != NO_TARGET

    @property
    def has_users(self) -> bool:
        """Whether a column names the user."""
        return self.user != (EVERYONE,)

    @property
    def user_column(self) -> str:
        """The name of the user's id. Several columns make one id."""
        return "+".join(self.user)

    @property
    def sources(self) -> list[Any]:
        """The training file, the test file if there is one, the side tables and further logs."""
        sources = [self.train, self.test, *(join.file for join in self.joins)]
        for log in self.logs.values():
            sources += [log.file, *(join.file for join in log.joins)]
        return [source for source in sources if source is not None]

    def with_sources(self, change: Callable[[Any], Any]) -> Self:
        """Return these settings with each of the `sources` changed."""

        def with_file[T: (Join, FurtherLog)](table: T) -> T:
            return table.model_copy(update={"file": change(table.file)})

        logs = {
            name: with_file(log).model_copy(update={"joins": tuple(map(with_file, log.joins))})
            for name, log in self.logs.items()
        }
        changed = {
            "train": change(self.train),
            "test": None if self.test is None else change(self.test),
            "joins": tuple(map(with_file, self.joins)),
            "logs": logs,
        }
        return self.model_copy(update=changed)

    def located(self, folder: Place) -> Self:
        """Return these settings with relative paths taken from `folder`."""

        def locate(path: Path) -> Place:
            return path if path.is_absolute() else folder / path.as_posix()

        return self.with_sources(lambda source: moved(source, locate))


class FurtherData(Data):
    """The roles of a further log. Its user and its item go by the main log's names for them."""

    renamed: dict[str, str]
    lag: Duration | None

    @property
    @override
    def aliases(self) -> dict[str, str]:
        return self.renamed
