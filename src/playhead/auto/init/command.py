"""The steps of `init`: survey the files, choose the validation, apply a recipe, and check it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from playhead.auto.document import Document
from playhead.auto.init.account import account_of
from playhead.auto.init.data_section import InputFiles, put_data_section
from playhead.auto.init.forecast import put_forecast
from playhead.auto.init.timing import Timing, choose_timing
from playhead.auto.recipes import RECIPES
from playhead.auto.recipes.context import RecipeContext
from playhead.auto.survey import Choices, Survey
from playhead.auto.survey import survey as survey_files
from playhead.auto.survey.further import parse_logs, survey_log
from playhead.auto.survey.known import by_reason
from playhead.base.errors import InputError, nearest
from playhead.base.files import atomic, refuse_to_replace
from playhead.base.places import PathLike, place
from playhead.base.settings import as_list, parse
from playhead.base.work import logger
from playhead.data.labels import LabelSummary
from playhead.data.log import Log
from playhead.data.reader import Reader
from playhead.data.settings import NO_TARGET, Data, TextFile, as_source
from playhead.data.writing import refuse_to_overwrite
from playhead.history.clocks import CLOCKS
from playhead.history.events import Events
from playhead.pipelines.config import Config
from playhead.pipelines.opening import read_further_logs, with_metric
from playhead.tasks.forecast_settings import Forecast
from playhead.validation.metrics import default_metric
from playhead.validation.splits import VALIDATIONS

METRIC_REASONS = {
    "pr_auc": "Positives are rare, so the score is average precision.",
    "tweedie_deviance": (
        "The amounts are skewed, so the loss and the score are Tweedie's, not squared error."
    ),
}
"""The default metrics that would surprise a user, and so are written into the config."""


def init(
    train: Any,
    target: str | None = None,
    out: PathLike | None = None,
    *,
    forecast: str | None = None,
    horizon: str | None = None,
    test: Any = None,
    join: Sequence[Any] = (),
    log: Any = (),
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

    Roles that are not given are found. A column counts as an outcome, and is no feature of its own
    row, until the files show that it is known before the event. Where no choice is safe, InputError
    names the argument that settles it.

    Args:
        train: The log: a file, a folder, a glob, a URL, a database's table or a frame.
        target: The column to predict.
        out: The config file to write. A frame is saved as Parquet beside it, and named in it.
        forecast: In place of `target`, what to forecast for each user: "any", "none", "count", or
            a sum, a mean or a maximum, such as "sum(quantity * price)".
        horizon: How far the forecast looks ahead, such as "90d".
        test: The rows to predict. The clock and the validation mirror them.
        join: Side tables, whose keys are found.
        log: Further logs of events: a list of them, or a mapping from their names. Each is a
            source, or a mapping with `file` and any of `user`, `item`, `time` and `time_format`.
        user: The column, or the columns, that identify the user.
        item: The column that identifies the item.
        time: The column of times.
        time_format: How the times are written, such as "ms" or "%d/%m/%Y".
        known: Columns that are known before the event. "all" trusts every column.
        outcome: Columns that are known only after the event.
        delay: How long a label takes to be known, such as "7d" or 0.
        positive: The class whose chance is predicted.
        columns: The names of the columns, for a file without a header.
        separator: The character between the cells of a text file.
        quote: The character that quotes a cell of a text file.
        encoding: The encoding of a text file.
        sheet: The sheet of a workbook.
        decimal: The decimal mark of numbers that are written as text.
        clock: The kind of clock, in place of the one that would be chosen.
        recipe: Which features and models to propose: "auto", "deezer" or "emi".
        force: Whether to replace files that exist.
    """
    if recipe not in RECIPES:
        raise InputError(f"--recipe: unknown recipe {recipe!r}. {nearest(recipe, RECIPES)}")
    if clock and clock not in CLOCKS:
        raise InputError(f"--clock: unknown clock {clock!r}. {nearest(clock, CLOCKS)}")
    of_labels = {"target": target, "test": test, "delay": delay, "positive": positive}
    of_labels |= {"clock": clock, "recipe": None if recipe == "auto" else recipe}
    question = _forecast_settings(forecast, horizon, of_labels)
    train = as_source(train)
    test = as_source(test)
    side_sources = [as_source(source) for source in as_list(join)]
    further_logs = parse_logs(log)
    config_file = None if out is None else place(out)
    if config_file is not None:
        log_sources = [options["file"] for options in further_logs.values()]
        refuse_to_replace(config_file, force)
        refuse_to_overwrite(config_file, [train, test, *side_sources, *log_sources])

    file_settings = _only_given(
        columns=_column_names(columns),
        separator=separator,
        quote=quote,
        encoding=encoding,
        sheet=sheet,
    )
    choices = Choices(
        target=target or NO_TARGET,
        user=as_list(user or ()),
        item=item,
        time=time,
        time_format=time_format,
        positive=None if positive is None else str(positive),
        known=as_list(known or ()),
        outcomes=as_list(outcome or ()),
        clock=clock,
        decimal=decimal,
        forecast=question,
    )
    survey = survey_files(train, test, side_sources, choices, parse(TextFile, file_settings))
    survey.roles |= file_settings | _only_given(decimal=decimal)
    survey.logs = [survey_log(survey, name, options) for name, options in further_logs.items()]

    document = Document.empty(
        f"The {recipe} recipe, as `playhead init` proposes it. Paths are relative to this file.",
        folder=config_file.parent if config_file else Path(),
    )
    files = InputFiles(config_file)
    put_data_section(document, survey, files, train, test)
    if question:
        reason = put_forecast(document, survey, question)
    else:
        timing = choose_timing(survey, _data_without_joins(survey, train, test), recipe, delay)
        _put_recipe(document, survey, timing, recipe)
        _put_metric(document, timing.log)
        _rehearse(document.config, survey)
        reason = timing.mirror.reason
    for why, names in by_reason(survey.left_out).items():
        document.remark("features", f"Left out, since {why}: {', '.join(names)}.")

    config = document.config
    if config_file is not None:
        files.save_frames(force)
        with atomic(config_file, force) as file:
            file.write_text(document.text(), "utf-8")
    for line in account_of(survey, config, reason):
        logger.info("%s", line)
    return config


def _forecast_settings(
    value: str | None, horizon: str | None, of_labels: dict[str, Any]
) -> Forecast | None:
    """Return what to forecast, if anything. `of_labels` are the arguments that need a target."""
    if value is None and horizon is None:
        if of_labels["target"] is None:
            raise InputError("Name the column to predict with --target, or pass --forecast.")
        return None
    if value is None or horizon is None:
        raise InputError("--forecast and --horizon go together: --forecast any --horizon 90d.")
    for name, given in of_labels.items():
        if given is not None:
            raise InputError(f"--{name} is for a log with labels. Leave it out, or --forecast.")
    try:
        return parse(Forecast, {"value": value, "horizon": horizon})
    except InputError as error:
        raise InputError("--" + str(error).replace("value:", "forecast:")) from None


def _column_names(columns: str | Sequence[str]) -> list[str]:
    if isinstance(columns, str):
        return [name.strip() for name in columns.split(",")]
    return list(columns)


def _only_given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value}


def _data_without_joins(survey: Survey, train: Any, test: Any) -> Data:
    outcomes_in_log = [name for name in survey.held_back if name in survey.profiles]
    settings = {
        "train": train,
        "test": test,
        "formats": survey.formats,
        **survey.roles,
        "outcomes": outcomes_in_log,
    }
    return parse(Data, settings)


def _put_recipe(document: Document, survey: Survey, timing: Timing, recipe: str) -> None:
    """Write the clock and the validation, and the features and models that suit them."""
    mirror = timing.mirror
    document.put(["clock"], mirror.clock, mirror.reason)
    document.put(["validation"], mirror.validation)
    context = RecipeContext(
        survey=survey,
        files=survey.in_memory(parse(Data, document.get(["data"]))),
        log=timing.log,
        clock=CLOCKS.build(mirror.clock),
        validation=VALIDATIONS.build(mirror.validation),
        document=document,
    )
    RECIPES[recipe](context)


def _put_metric(document: Document, log: Log) -> None:
    metric = default_metric(LabelSummary.of(log.target), log.is_classification)
    if metric in METRIC_REASONS:
        document.put(["metric"], metric, METRIC_REASONS[metric])


def _rehearse(config: Config, survey: Survey) -> None:
    """Read and split the files as `train` will, so that no config is written which it refuses."""
    config = config.model_copy(update={"data": survey.in_memory(config.data)})
    reader = Reader.open(config.data, config.needs())
    log = reader.training_log(survey.train)
    further = read_further_logs(config, reader, log)
    if survey.test is not None:
        reader.later_log(survey.test, log)
    config = with_metric(config, LabelSummary.of(log.target), log.is_classification)
    try:
        split = config.task().split(Events.of(config.the_clock, log), further)
    except InputError as error:
        raise InputError(
            f"validation: {survey.train.source} has too few rows or times to train on and score. "
            f"{error}"
        ) from None
    labels = split.validation.labels
    if log.is_classification and labels.min() == labels.max():
        raise InputError(
            f"validation: the rows that {survey.train.source} can spare for it have one class "
            "only, so no model can be scored. It needs more rows of the other class, late ones too."
        )
