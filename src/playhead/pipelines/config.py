"""The config: its settings, and how it is loaded."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator
from ruamel.yaml import YAML

from playhead.base.errors import InputError, nearest
from playhead.base.places import PathLike, Place, place
from playhead.base.settings import Names, Settings, as_list, parse, wrong
from playhead.base.yaml_files import read_yaml
from playhead.data.settings import Data, Need
from playhead.features import GENERATORS, Generator
from playhead.features.plan import Plan
from playhead.history.clocks import CLOCKS, Clock, Time
from playhead.models import MODELS, Model
from playhead.models.blends import Blend
from playhead.models.post import Step, Steps
from playhead.pipelines.plugins import import_plugin
from playhead.tasks.forecast import ForecastTask
from playhead.tasks.forecast_settings import Forecast
from playhead.tasks.label import LabelTask
from playhead.tasks.task import Task
from playhead.validation.metrics import METRICS
from playhead.validation.splits import VALIDATIONS, Cut, Validation

# Each of these is given as a kind with its settings, and built by that kind's registry.
AnyClock = Annotated[SerializeAsAny[Clock] | None, BeforeValidator(CLOCKS.build)]
AnyGenerator = Annotated[SerializeAsAny[Generator], BeforeValidator(GENERATORS.build)]
AnyValidation = Annotated[SerializeAsAny[Validation] | None, BeforeValidator(VALIDATIONS.build)]
AnyModel = Annotated[SerializeAsAny[Model], BeforeValidator(MODELS.build)]


class Config(Settings):
    """All that decides a run."""

    data: Data
    forecast: Forecast | None = None
    """In place of `data.target`: what to forecast for each user."""
    clock: AnyClock = None
    features: tuple[AnyGenerator, ...]
    validation: AnyValidation = None
    models: Annotated[
        tuple[AnyModel, ...], BeforeValidator(as_list), Field(min_length=1, validate_default=True)
    ] = ("xgboost",)  # type: ignore[assignment]
    blend: Blend = "mean"
    post: Steps = ()
    metric: str | None = None
    seed: int = Field(0, ge=0, lt=2**31)
    threads: int | None = Field(None, ge=1, le=1024)
    plugins: Names = ()
    """Python files, or modules, that register generators and models."""

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        if self.forecast:
            _check_forecast(self, self.forecast)
        elif not self.data.has_target:
            raise wrong("data.target", "is required, unless the config has a `forecast`.")
        return self

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        names = {name for generator in self.features for name in (generator.kind, generator.label)}
        for i, model in enumerate(self.models):
            for name in set(model.use or ()) - names:
                problem = f"no generator is called {name!r}. {nearest(name, names)}"
                raise wrong(f"models[{i}].use", problem)
            if isinstance(model.last, str) and not self.data.time:
                problem = "a length of time needs data.time. Give a number of rows."
                raise wrong(f"models[{i}].last", problem)
        if self.metric and self.metric not in METRICS:
            problem = f"unknown metric {self.metric!r}. {nearest(self.metric, METRICS)}"
            raise wrong("metric", problem)
        if self.clock and self.clock.kind == "time" and not self.data.time:
            problem = "the time clock needs data.time. Without times, use order or folds."
            raise wrong("clock", problem)
        return self

    @property
    def the_clock(self) -> Clock:
        """The clock, once `with_clock_and_validation` has made sure that there is one."""
        assert self.clock, "the config has no clock yet"
        return self.clock

    @property
    def the_validation(self) -> Validation:
        """The validation, likewise."""
        assert self.validation, "the config has no validation yet"
        return self.validation

    @property
    def follows_test_file(self) -> bool:
        """Whether a test file is to choose the clock or the validation."""
        return self.data.test is not None and not (self.clock and self.validation)

    @property
    def model_names(self) -> list[str]:
        """Each model's name or kind, with its number where two have the same."""
        labels = [model.name or model.kind for model in self.models]
        return [
            label if labels.count(label) == 1 else f"{label} {number}"
            for number, label in enumerate(labels, 1)
        ]

    def task(self) -> Task:
        """Return what the config asks of its log."""
        return self.forecast_task() if self.forecast else self.label_task()

    def label_task(self) -> LabelTask:
        """As `task`, for a config with a target."""
        return LabelTask(self.the_clock, self.the_validation, self.models, self.seed)

    def forecast_task(self) -> ForecastTask:
        """As `task`, for a config with a `forecast`. Raise InputError for any other."""
        if self.forecast is None:
            raise InputError(
                f"This run predicts {self.data.target} for rows, and makes no forecast. "
                "Use `predict`, or train a config from `init --forecast`."
            )
        return ForecastTask(
            self.the_clock, self.the_validation, self.models, self.seed, self.forecast
        )

    def steps(self) -> Iterator[tuple[str, Step]]:
        """Yield every post-processing step, with its path."""
        for i, model in enumerate(self.models):
            for j, step in enumerate(model.post):
                yield f"models[{i}].post[{j}]", step
        for j, step in enumerate(self.post):
            yield f"post[{j}]", step

    def generators(self, model: Model | None = None) -> dict[str, Generator]:
        """Return the declared generators, or those that a model uses, by their paths."""
        use = model.use if model else None
        return {
            f"features[{i}]": generator
            for i, generator in enumerate(self.features)
            if use is None or generator.kind in use or generator.label in use
        }

    def plan(self) -> Plan:
        """Return the declared generators together with those that post-processing needs."""
        generators = self.generators()
        for path, step in self.steps():
            if generator := step.generator(self.data):
                generators[path] = generator
        return Plan(generators, self.data, self.the_clock, self.seed)

    def needs(self) -> list[Need]:
        """Return the columns to read, beyond those that have a role in `data`."""
        needs = [need._replace(path=f"clock.{need.path}") for need in self.the_clock.needs()]
        for i, model in enumerate(self.models):
            needs += [Need(name, "id", f"models[{i}].where") for name in model.where]
        return needs + self._forecast_needs(log=None) + self.plan().needs()

    def needs_of(self, log: str) -> list[Need]:
        """Return the same for a further log."""
        return self._forecast_needs(log) + self.plan().needs_of(log)

    def _forecast_needs(self, log: str | None) -> list[Need]:
        return self.forecast.needs() if self.forecast and self.forecast.log == log else []

    def as_yaml(self, defaults: bool = True) -> str:
        """Return it as text: with every default filled in, or only with what was set."""
        yaml = YAML(typ="safe", pure=True)
        yaml.width = 120
        yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
        text = io.StringIO()
        yaml.dump(self.model_dump(mode="json", exclude_unset=not defaults), text)
        return text.getvalue()


def _check_forecast(config: Config, forecast: Forecast) -> None:
    data = config.data
    if not (data.has_users and data.time):
        raise wrong("forecast", "needs data.user and data.time.")
    if data.has_target:
        raise wrong("data.target", "a forecast makes its own labels. Leave one of the two out.")
    for name in ("test", "weight"):
        if getattr(data, name) is not None:
            raise wrong(f"data.{name}", "is of no use to a forecast. Leave it out.")
    for i, join in enumerate(data.joins):
        if join.as_of:
            problem = "a forecast would read the table at each user's last event, not the cut-off"
            raise wrong(f"data.joins[{i}].as_of", f"{problem}. Make it a further log (--log).")
    if forecast.log is not None and forecast.log not in data.logs:
        problem = f"data.logs has no log called {forecast.log!r}"
        raise wrong("forecast.log", f"{problem}. {nearest(forecast.log, data.logs)}")
    if forecast.log and data.logs[forecast.log].user == ():
        raise wrong("forecast.log", f"{forecast.log} has no users.")
    if forecast.log and data.logs[forecast.log].lag:
        raise wrong(f"data.logs.{forecast.log}.lag", "would move the labels. Leave it out.")
    if config.clock and dict(config.clock) != dict(Time()):
        raise wrong("clock", "a forecast has the plain time clock. Leave it out.")
    validation = config.validation
    if validation and dict(validation) | {"periods": 1} != dict(Cut()):
        problem = "a forecast is validated on its last whole horizon"
        raise wrong("validation", f"{problem}. It takes only {{kind: cut, periods: N}}.")
    for i, model in enumerate(config.models):
        if model.window or model.last or model.where or model.negatives < 1:
            problem = "in a forecast, `cutoffs` and `most_queries` choose what the models train on"
            raise wrong(f"models[{i}]", f"{problem}. Leave out window, last, where and negatives.")


ConfigLike = PathLike | Mapping[str, Any] | Config


def load_config(source: ConfigLike, **files: Any) -> Config:
    """Return the config in a YAML file or a mapping.

    `files`, such as `train=frame`, replace those of its `data`, unless they are None.
    """
    files = {name: file for name, file in files.items() if file is not None}
    if isinstance(source, Config):
        config = source
    elif isinstance(source, Mapping):
        config = parse_config(source, Path(), files)
    else:
        path = place(source)
        given = read_yaml(path)
        try:
            config = parse_config(given, path.parent, files)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return config.model_copy(update={"data": parse(Data, dict(config.data) | files)})


def parse_config(given: Any, folder: Place, files: Mapping[str, Any] = {}) -> Config:
    """Check plain values, whose paths start from `folder`. `files` fill gaps in their `data`."""
    if not isinstance(given, Mapping):
        raise InputError(
            "a config is a mapping with at least `data` and `features`. `playhead init` writes one."
        )
    given = dict(given)
    if isinstance(given.get("data"), Mapping):
        given["data"] = {**files, **given["data"]}
    plugins = as_list(given.get("plugins") or [])
    given["plugins"] = [import_plugin(str(name), folder) for name in plugins]
    config = parse(Config, given)
    if isinstance(folder, Path) and folder.parts:
        folder = folder.absolute()
    return config.model_copy(update={"data": config.data.located(folder)})
