"""The `data` section of a config, and what the rest of a config asks of it."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from playhead.base.settings import Names, Settings, as_list, wrong

FRAME = "(a frame)"


def is_frame(source: Any) -> bool:
    return hasattr(source, "__arrow_c_stream__")


def _source(given: Any) -> Any:
    if isinstance(given, str | Path):
        return Path(given).expanduser()
    if not is_frame(given):
        raise ValueError("should be a path or a DataFrame.")
    return given


def _pairs(given: Any) -> Any:
    return given if isinstance(given, dict) else {str(name): name for name in as_list(given)}


Source = Annotated[Any, BeforeValidator(_source), PlainSerializer(lambda s: FRAME if is_frame(s) else str(s))]
Role = Literal["id", "number", "date", "plain"]
"""What a column is read as. A `plain` column is numbers if the training file says so, and ids otherwise."""


class Need(NamedTuple):
    """A column that some part of the config reads."""

    column: str
    role: Role
    path: str = ""
    own_row: bool = True
    """Whether a row reads it of itself, which rules out the target and outcomes."""


class Join(Settings):
    file: Source
    by: Annotated[dict[str, str], BeforeValidator(_pairs), Field(min_length=1)]
    """The log's columns, each with its name in the side table."""
    name: str | None = None
    """Qualifies a column that another table has too, as `name.column`. The file's stem by default."""
    as_of: str | None = None
    """A column of times: each row of the log gets its key's latest version from strictly before it."""
    columns: Names = ()
    """The names, for a file without a header."""

    def label(self, number: int) -> str:
        return self.name or (f"join{number}" if is_frame(self.file) else Path(self.file).name.split(".")[0])


class Data(Settings):
    train: Source
    user: Annotated[Names, Field(min_length=1)]
    target: str
    test: Source | None = None
    id: str | None = None
    item: str | None = None
    time: str | None = None
    weight: str | None = None
    """A column that weighs each row in losses and metrics."""
    outcomes: Names = ()
    joins: tuple[Join, ...] = ()
    derive: dict[str, str] = Field(default_factory=dict)
    task: Literal["classification", "regression"] | None = None
    positive: str | None = None
    """The target's value that counts as 1, where its two values do not tell."""
    formats: dict[str, str] = Field(default_factory=dict)
    """By column, how its times are written: `s`, `ms`, `us`, `ns`, `spreadsheet`, or a `strptime` pattern."""
    decimal: Literal[".", ","] | None = None
    columns: Names = ()
    """The names, for files without a header."""

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        if self.target == self.id:
            raise wrong("id", "is the target. Name the column that identifies a row, or leave it out.")
        for number, join in enumerate(self.joins):
            if join.as_of and not self.time:
                raise wrong(f"joins[{number}].as_of", "needs the log's own times. Name their column in data.time.")
        return self

    @property
    def headers(self) -> list[tuple[str, ...]]:
        """The names that a file without a header may have: all, or those that are known beforehand."""
        dropped = [(), (self.target,), (self.target, self.weight, *self.outcomes)]
        return [tuple(name for name in self.columns if name not in names) for names in dropped if self.columns]

    @property
    def user_column(self) -> str:
        """The name of the user's id. Several columns make one id."""
        return "+".join(self.user)

    @property
    def sources(self) -> list[Any]:
        return [source for source in (self.train, self.test, *(join.file for join in self.joins)) if source is not None]

    def located(self, folder: Path) -> Self:
        """With relative paths taken from `folder`."""

        def locate(source: Any) -> Any:
            return folder / source if isinstance(source, Path) else source

        joins = tuple(join.model_copy(update={"file": locate(join.file)}) for join in self.joins)
        return self.model_copy(update={"train": locate(self.train), "test": locate(self.test), "joins": joins})
