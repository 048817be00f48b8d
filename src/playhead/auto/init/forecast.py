"""What `init --forecast` writes after the `data` section."""

from playhead.auto.document import Document
from playhead.auto.recipes.context import RecipeContext
from playhead.auto.recipes.forecast import auto_forecast
from playhead.auto.survey import Survey
from playhead.base.errors import InputError
from playhead.base.settings import parse
from playhead.data.derive import inputs_of, sql_of
from playhead.data.reader import Reader
from playhead.data.settings import Data
from playhead.history.clocks import Time
from playhead.history.events import Events
from playhead.pipelines.config import Config
from playhead.tasks.cutoffs import as_date
from playhead.tasks.forecast_settings import Forecast
from playhead.validation.splits import Cut


def put_forecast(document: Document, survey: Survey, forecast: Forecast) -> str:
    """Write the forecast, its features and its models. Return a sentence on the validation."""
    files = survey.in_memory(parse(Data, document.get(["data"])))
    sections = {"forecast": forecast, "clock": Time(), "validation": Cut()}
    config = parse(Config, {"data": files, "features": [], **sections})
    if forecast.value_column:
        _require_columns(survey, inputs_of(forecast.value_column, sql_of(forecast.value_column)))
    log = Reader.open(files, config.needs()).training_log(survey.train)

    # Making the labels shows any fault now, such as a log that is too short.
    split = config.task().split(Events.of(Time(), log), further={})
    cutoff = as_date(int(split.validation.log.when[0]))
    reason = (
        f"The models are scored on the last whole horizon, from {cutoff}. "
        "They train on earlier cut-offs, whose labels end before that."
    )
    del split
    document.put(["forecast"], forecast.model_dump(exclude_unset=True), reason)
    auto_forecast(RecipeContext(survey, files, log, Time(), Cut(), document, forecast))
    return reason


def _require_columns(survey: Survey, names: tuple[str, ...]) -> None:
    """Refuse a value that is made of a further log's columns."""
    tables = [survey.train, *survey.side_tables]
    for name in names:
        for log in survey.logs:
            if log.survey.train.find(name) and not any(table.find(name) for table in tables):
                raise InputError(
                    f"--forecast: {name} is a column of {log.name}. Give that as the main log, "
                    "or set forecast.log in a config."
                )
