"""The config: its settings, and how it is read and written."""

import importlib
import importlib.util
import io
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from playhead.base.errors import InputError, nearest
from playhead.base.files import read_text
from playhead.base.places import PathLike, Place, Url, local_copy, place
from playhead.base.settings import Names, Settings, as_list, parse, wrong
from playhead.data.settings import Data, Need
from playhead.features import GENERATORS, Generator
from playhead.features.plan import Plan
from playhead.history.clocks import CLOCKS, Clock
from playhead.models import MODELS, Model
from playhead.models.blends import Blend
from playhead.models.post import Step, Steps
from playhead.validation.metrics import METRICS
from playhead.validation.splits import VALIDATIONS, Validation

MOST_VALUES = 1_000_000
NAMING_VALUES = ("where", "positive", "after")
PLUGIN_MODULE = "playhead_plugin_"


class Config(Settings):
    data: Data
    clock: Annotated[SerializeAsAny[Clock] | None, BeforeValidator(CLOCKS.build)] = None
    features: tuple[Annotated[SerializeAsAny[Generator], BeforeValidator(GENERATORS.build)], ...]
    validation: Annotated[SerializeAsAny[Validation] | None, BeforeValidator(VALIDATIONS.build)] = (
        None
    )
    models: Annotated[
        tuple[Annotated[SerializeAsAny[Model], BeforeValidator(MODELS.build)], ...],
        BeforeValidator(as_list),
        Field(min_length=1, validate_default=True),
    ] = ("xgboost",)  # type: ignore[assignment]
    blend: Blend = "mean"
    post: Steps = ()
    metric: str | None = None
    seed: int = Field(0, ge=0, lt=2**31)
    threads: int | None = Field(None, ge=1, le=1024)
    plugins: Names = ()
    """Python files, or modules, that register generators and models."""

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        names = {name for generator in self.features for name in (generator.kind, generator.label)}
        for i, model in enumerate(self.models):
            for name in set(model.use or ()) - names:
                raise wrong(
                    f"models[{i}].use", f"no generator is called {name!r}. {nearest(name, names)}"
                )
        for i, model in enumerate(self.models):
            if isinstance(model.last, str) and not self.data.time:
                raise wrong(
                    f"models[{i}].last", "a length of time needs data.time. Give a number of rows."
                )
        if self.metric and self.metric not in METRICS:
            raise wrong(
                "metric", f"unknown metric {self.metric!r}. {nearest(self.metric, METRICS)}"
            )
        if self.clock and self.clock.kind == "time" and not self.data.time:
            raise wrong(
                "clock", "the time clock needs data.time. Without times, use order or folds."
            )
        return self

    @property
    def the_clock(self) -> Clock:
        assert self.clock, "the config has not been mirrored"
        return self.clock

    @property
    def the_validation(self) -> Validation:
        assert self.validation, "the config has not been mirrored"
        return self.validation

    @property
    def follows_test_file(self) -> bool:
        return self.data.test is not None and not (self.clock and self.validation)

    def steps(self) -> Iterator[tuple[str, Step]]:
        """Every post-processing step, with its path."""
        for owner, steps in [
            *((f"models[{i}].", model.post) for i, model in enumerate(self.models)),
            ("", self.post),
        ]:
            yield from ((f"{owner}post[{i}]", step) for i, step in enumerate(steps))

    def generators(self, model: Model | None = None) -> dict[str, Generator]:
        """The declared generators, or those that a model uses, by their paths."""
        use = model and model.use
        return {
            f"features[{i}]": g
            for i, g in enumerate(self.features)
            if use is None or {g.kind, g.label} & set(use)
        }

    def plan(self) -> Plan:
        helpers = {
            path: generator
            for path, step in self.steps()
            if (generator := step.generator(self.data))
        }
        return Plan(self.generators() | helpers, self.data, self.the_clock, self.seed)

    def needs(self) -> list[Need]:
        needs = [need._replace(path=f"clock.{need.path}") for need in self.the_clock.needs()]
        needs += [
            Need(name, "id", f"models[{i}].where")
            for i, model in enumerate(self.models)
            for name in model.where
        ]
        return needs + self.plan().needs()

    @property
    def model_names(self) -> list[str]:
        labels = [model.name or model.kind for model in self.models]
        return [
            label if labels.count(label) == 1 else f"{label} {i}"
            for i, label in enumerate(labels, 1)
        ]

    def as_yaml(self, defaults: bool = True) -> str:
        yaml = YAML(typ="safe", pure=True)
        text = io.StringIO()
        yaml.width, yaml.sort_base_mapping_type_on_output = 120, False  # type: ignore[assignment]
        yaml.dump(self.model_dump(mode="json", exclude_unset=not defaults), text)
        return text.getvalue()


ConfigLike = PathLike | Mapping[str, Any] | Config


def load_config(source: ConfigLike, **files: Any) -> Config:
    """A config from a YAML file or a mapping. `files`, such as `train=frame`, replace those of its `data`."""
    if isinstance(source, Mapping):
        source = parse_config(source, Path(), files)
    elif not isinstance(source, Config):
        path = place(source)
        given = read_yaml(path)
        try:
            source = parse_config(given, path.parent, files)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    data = dict(source.data) | {name: file for name, file in files.items() if file is not None}
    return source.model_copy(update={"data": parse(Data, data)})


def parse_config(given: Any, folder: Place, files: Mapping[str, Any] = {}) -> Config:
    if not isinstance(given, Mapping):
        raise InputError(
            "a config is a mapping with at least `data` and `features`. `playhead init` writes one."
        )
    given = dict(given)
    if isinstance(given.get("data"), Mapping):
        given["data"] = {name: file for name, file in files.items() if file is not None} | dict(
            given["data"]
        )
    given["plugins"] = [
        _load_plugin(str(name), folder) for name in as_list(given.get("plugins") or [])
    ]
    config = parse(Config, given)
    if isinstance(folder, Path) and folder.parts:
        folder = folder.absolute()
    return config.model_copy(update={"data": config.data.located(folder)})


def read_yaml(path: Place, keep_comments: bool = False) -> Any:
    with local_copy(path) as file:
        text = read_text(file)
    try:
        yaml = YAML(typ="rt" if keep_comments else "safe", pure=True)
        root = yaml.compose(text)
        _keep_values_as_typed(root, False, set())
        given = root and yaml.constructor.construct_document(root)
    except (YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or error
        raise InputError(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: not valid YAML: {problem}."
        ) from None
    waiting = [given]
    seen = 0
    while waiting:
        if (seen := seen + 1) + len(waiting) > MOST_VALUES:
            raise InputError(
                f"{path}: its aliases expand to over {MOST_VALUES:,} values. Nest fewer of them."
            )
        value = waiting.pop()
        waiting.extend(
            value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        )
    return given


def _keep_values_as_typed(node: Any, names_values: bool, seen: set[int]) -> None:
    """Where a config names a value of the data, `007`, `1.10` and `2024-03-01` are those texts, not what YAML reads."""
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, MappingNode):
        for key, value in node.value:
            _keep_values_as_typed(value, names_values or key.value in NAMING_VALUES, seen)
    elif isinstance(node, SequenceNode):
        for value in node.value:
            _keep_values_as_typed(value, names_values, seen)
    elif node and names_values:
        is_converted = re.search(":(int|float|timestamp)$", str(node.tag))
        if is_converted and not re.fullmatch(r"0|-?[1-9]\d{0,17}", node.value):
            node.tag = "tag:yaml.org,2002:str"


def _load_plugin(name: str, folder: Place) -> str:
    """Import a plugin, and return the name under which any folder can find it."""
    if not name.endswith(".py"):
        try:
            return importlib.import_module(name).__name__
        except ModuleNotFoundError as error:
            raise InputError(f"plugins: {error}. Install it, or name a .py file.") from None
    if isinstance(folder, Url) and not Path(name).is_absolute():
        raise InputError(f"plugins: {name} must be on this machine. Give its absolute path.")
    path = (Path(name) if isinstance(folder, Url) else folder / name).resolve()
    if not path.is_file():
        raise InputError(f"plugins: {path} does not exist.")
    spec = importlib.util.spec_from_file_location(PLUGIN_MODULE + path.stem, path)
    assert spec and spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    return str(path)
