"""`init` from end to end: survey the files, choose the validation, fill in a recipe, and check that it trains."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from playhead.auto.draft import Draft
from playhead.auto.init.account import account_of
from playhead.auto.init.timing import choose_timing
from playhead.auto.recipes import RECIPES
from playhead.auto.recipes.context import RecipeContext
from playhead.auto.survey import Choices, Survey, survey
from playhead.auto.survey.known import by_reason
from playhead.base.errors import InputError, nearest
from playhead.base.files import atomic, refuse_to_replace
from playhead.base.places import PathLike, Place, place
from playhead.base.settings import as_list, parse
from playhead.base.work import logger
from playhead.data.labels import LabelSummary
from playhead.data.reader import Reader
from playhead.data.settings import Data, TextFile, as_source, is_frame, relative_to
from playhead.data.tables import Table
from playhead.data.writing import refuse_to_overwrite
from playhead.history.clocks import CLOCKS
from playhead.pipelines.config import Config, parse_config
from playhead.pipelines.history import History, with_metric
from playhead.pipelines.trial import split
from playhead.validation.metrics import default_metric
from playhead.validation.splits import VALIDATIONS

METRIC_REASONS = {
    "pr_auc": "Positives are rare, so the score is average precision.",
    "tweedie_deviance": "The amounts are skewed, so the loss and the score are Tweedie's, not squared error.",
}


def init(
    train: Any,
    target: str,
    out: PathLike | None = None,
    *,
    test: Any = None,
    join: Sequence[Any] = (),
    user: str | Sequence[str] | None = None,
    item: str | None = None,
    time: str | None = None,
    time_format: str | None = None,
    known: str | Sequence[str] = (),
    outcome: str | Sequence[str] = (),
    delay: str | int | None = None,
    positive: Any = None,
    columns: str | Sequence[str] = (),
    separator: str | None = None,
    quote: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    clock: str | None = None,
    recipe: str = "auto",
    force: bool = False,
) -> Config:
    """Propose a config for a log, and write it to `out` with the reason for each choice.

    Roles that are not given are found. A column counts as an outcome, and is no feature of its own row, until the files
    show that it is known before the event. `known` and `outcome` name columns to overrule that; `known="all"` trusts
    every column. `delay` is how long a label takes to be known, such as "7d" or 0. `positive` is the class to predict.
    Where no choice is safe, InputError names the argument that settles it.

    `columns` names those of a file without a header. It, `separator`, `quote`, `encoding`, `sheet` and `decimal` are
    as in a config's `data`.

    With `out`, a frame is saved as Parquet beside the config, which names it.
    """
    if recipe not in RECIPES:
        raise InputError(f"--recipe: unknown recipe {recipe!r}. {nearest(recipe, RECIPES)}")
    if clock and clock not in CLOCKS:
        raise InputError(f"--clock: unknown clock {clock!r}. {nearest(clock, CLOCKS)}")
    train, test, *sides = map(as_source, [train, test, *as_list(join)])
    target_file = None if out is None else place(out)
    if target_file is not None:
        refuse_to_replace(target_file, force)
        refuse_to_overwrite(target_file, [train, test, *sides])
    names = (
        [name.strip() for name in columns.split(",")] if isinstance(columns, str) else list(columns)
    )
    given = {
        "columns": names,
        "separator": separator,
        "quote": quote,
        "encoding": encoding,
        "sheet": sheet,
    }
    written = {name: value for name, value in given.items() if value}
    choices = Choices(
        target=target,
        user=as_list(user or ()),
        item=item,
        time=time,
        time_format=time_format,
        positive=None if positive is None else str(positive),
        known=as_list(known or ()),
        outcomes=as_list(outcome or ()),
        clock=clock,
        decimal=decimal,
    )
    found = survey(train, test, sides, choices, parse(TextFile, written))
    found.roles |= written | ({"decimal": decimal} if decimal else {})
    draft = Draft(
        f"The {recipe} recipe, as `playhead init` proposes it. Paths are relative to this file."
    )
    files = _Files(target_file)
    _put_data(draft, found, files, train, test)
    reason = _put_the_rest(draft, found, parse(Data, _own_data(found, train, test)), recipe, delay)
    config = parse_config(draft.mapping(), target_file.parent if target_file else Path())
    _rehearse(config, found)
    if target_file is not None:
        files.save_frames(force)
        with atomic(target_file, force) as file:
            file.write_text(draft.text(), "utf-8")
    for line in account_of(found, config, reason):
        logger.info("%s", line)
    return config


class _Files:
    """The names by which a config at `out` finds its inputs. A frame gets a file beside it."""

    def __init__(self, out: Place | None) -> None:
        self._out = out
        self._frames: dict[Place, Table] = {}

    def name(self, source: Any, table: Table, role: str) -> Any:
        if self._out is None:
            return source
        if is_frame(source):
            source = (
                self._out.parent / f"{self._out.name.removesuffix(self._out.suffix)}.{role}.parquet"
            )
            self._frames[source] = table
        return relative_to(source, self._out.parent)

    def save_frames(self, force: bool) -> None:
        for path, table in self._frames.items():
            columns = {name: table.cells(name).values for name in table.arrow.column_names}
            with atomic(path, force) as draft:
                pq.write_table(pa.table(columns), draft)


def _own_data(found: Survey, train: Any, test: Any) -> dict[str, Any]:
    """The `data` section without the side tables."""
    outcomes = [name for name in found.held_back if name in found.profiles]
    return {
        "train": train,
        "test": test,
        "formats": found.formats,
        **found.roles,
        "outcomes": outcomes,
    }


def _put_data(draft: Draft, found: Survey, files: _Files, train: Any, test: Any) -> None:
    draft.put("data.train", files.name(train, found.train, "train"))
    if found.test is not None:
        draft.put("data.test", files.name(test, found.test, "test"))
    for role, value in found.roles.items():
        is_one_name = role == "user" and len(value) == 1
        draft.put(f"data.{role}", value[0] if is_one_name else value, found.reasons.get(role, ""))
    if found.formats:
        draft.put("data.formats", found.formats)
    for number, ((join, reason), table) in enumerate(
        zip(found.joins, found.side_tables, strict=True)
    ):
        entry = {"file": files.name(join.file, table, f"join{number}")}
        entry["by"] = list(join.by) if list(join.by) == list(join.by.values()) else join.by
        if join.as_of:
            entry["as_of"] = join.as_of
        if join.name or is_frame(join.file):
            entry["name"] = join.label(number)
        draft.put("data.joins.-", entry, reason)


def _put_the_rest(
    draft: Draft, found: Survey, data: Data, recipe: str, delay: str | int | None
) -> str:
    """The clock, the validation, the recipe and the metric. Returns the reason for the first two."""
    mirror, log = choose_timing(found, data, recipe, delay)
    draft.put("clock", mirror.clock, mirror.reason)
    draft.put("validation", mirror.validation)
    RECIPES[recipe](
        RecipeContext(
            found, log, CLOCKS.build(mirror.clock), VALIDATIONS.build(mirror.validation), draft
        )
    )
    for reason, names in by_reason(found.left_out).items():
        draft.note("features", f"Left out, since {reason}: {', '.join(names)}.")
    metric = default_metric(LabelSummary.of(log.target), log.is_classification)
    if metric in METRIC_REASONS:
        draft.put("metric", metric, METRIC_REASONS[metric])
    return mirror.reason


def _rehearse(config: Config, found: Survey) -> None:
    """Read and split the files as `train` will, so that a config which it would refuse is never written."""
    joins = tuple(
        join.model_copy(update={"file": table, "name": join.label(number)})
        for number, (join, table) in enumerate(
            zip(config.data.joins, found.side_tables, strict=True)
        )
    )
    reader = Reader.open(config.data.model_copy(update={"joins": joins}), config.needs())
    log = reader.training_log(found.train)
    if found.test is not None:
        reader.later_log(found.test, log)
    config = with_metric(config, LabelSummary.of(log.target), log.is_classification)
    try:
        parts = split(History.of(config, log))
    except InputError as error:
        raise InputError(
            f"validation: {found.train.source} has too few rows or times to train on and score. {error}"
        ) from None
    labels = log.target[parts.held_rows[parts.scored]]
    if log.is_classification and labels.min() == labels.max():
        raise InputError(
            f"validation: the rows that {found.train.source} can spare for it have one class only, so no model can be "
            "scored. It needs more rows of the other class, late ones too."
        )
