"""A config as its author wrote it, comments and all, and the edits that a search makes to it."""

import copy
import io
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from playhead.auto.search.proposals import Entry
from playhead.base.errors import InputError
from playhead.base.places import Place, place
from playhead.base.settings import as_list
from playhead.data.settings import as_source, is_frame, moved, relative_to
from playhead.features import GENERATORS
from playhead.models import MODELS
from playhead.pipelines.config import Config, ConfigLike, parse_config, read_yaml


@dataclass(frozen=True)
class Document:
    sections: Any
    folder: Place

    @classmethod
    def of(cls, source: ConfigLike) -> Self:
        if isinstance(source, Config):
            sections = source.model_dump(mode="json", exclude_unset=True)
            data = source.data
            sections["data"] |= {
                "train": data.train,
                "test": data.test,
                "joins": [dict(join) for join in data.joins],
            }
            return cls(sections, Path())
        if isinstance(source, Mapping):
            return cls(dict(source), Path())
        return cls(read_yaml(place(source), keep_comments=True), place(source).parent)

    @cached_property
    def config(self) -> Config:
        return parse_config(self.sections, self.folder)

    def entries(self, section: str) -> list[Entry]:
        found = as_list(self.sections.get(section, ["xgboost"] * (section == "models")))
        return [{"kind": entry} if isinstance(entry, str) else dict(entry) for entry in found]

    def edited(self, **sections: Any) -> Self:
        edited = copy.copy(self.sections)
        for name, value in sections.items():
            if not isinstance(value, list):
                edited[name] = value
            elif value != self.entries(name):
                edited[name] = self._rewritten(name, value)
        return type(self)(edited, self.folder)

    def _rewritten(self, section: str, entries: list[Entry]) -> Any:
        """Entries that stay keep their comments, and one that takes another's place takes its comment too."""
        if not isinstance(self.sections.get(section), CommentedSeq):
            return list(map(_on_one_line, entries))
        lines = copy.deepcopy(self.sections[section])
        old, new = (
            [json.dumps(entry, default=str) for entry in side]
            for side in (self.entries(section), entries)
        )
        for change, start, end, first, last in reversed(
            SequenceMatcher(a=old, b=new, autojunk=False).get_opcodes()
        ):
            if change != "equal":
                lines[start:end] = list(map(_on_one_line, entries[first:last]))
        return lines

    def with_features(self, added: list[Entry], helpers: Iterable[Entry] = ()) -> Self:
        """With those of the `helpers` that they need. Models that name their generators get the new ones too."""
        features = self.entries("features")
        needed = {
            need.column
            for entry in added
            for need in GENERATORS.build(entry).needs(self.config.data)
        }
        wanted = [
            h
            for h in helpers
            if needed & {offer.column for offer in GENERATORS.build(h).provides()}
        ]
        added = [helper for helper in wanted if helper not in features] + added
        return self.edited(
            features=features + added, models=[also_using(m, added) for m in self.entries("models")]
        )

    def with_only(self, features: list[Entry]) -> Self:
        """With other features, for the same rows or more."""
        models = [
            {key: model[key] for key in model.keys() - {"use", "post", "negatives"}}
            for model in self.entries("models")
        ]
        return type(self)(
            {**self.sections, "features": features, "models": models, "post": []}, self.folder
        )

    def without_features(self, name: str) -> Self:
        return self.edited(
            features=[entry for entry in self.entries("features") if label(entry) != name]
        ).tidied()

    def tidied(self) -> Self:
        """With models that name no generator that it lacks."""
        names = {
            entry[key]
            for entry in self.entries("features")
            for key in entry.keys() & {"kind", "name"}
        }
        models = [
            model | {"use": [used for used in as_list(model["use"]) if used in names]}
            if "use" in model
            else model
            for model in self.entries("models")
        ]
        return self.edited(models=models)

    def text(self, folder: Place) -> str:
        """With its paths relative to another folder."""

        def renamed(file: Any) -> str:
            source = as_source(file)
            if is_frame(source):
                raise InputError(
                    "A config with frames in it cannot be written. Name files, or leave out `out`."
                )
            if isinstance(source, Path) and source.is_absolute():
                return str(file)
            return relative_to(moved(source, lambda path: self.folder / path.as_posix()), folder)

        sections = copy.deepcopy(self.sections)
        data = sections["data"]
        for holder, key in [
            (data, "train"),
            (data, "test"),
            *((join, "file") for join in data.get("joins", ())),
        ]:
            if holder.get(key) is not None:
                holder[key] = renamed(holder[key])
        if plugins := as_list(sections.get("plugins") or []):
            sections["plugins"] = [
                renamed(name) if name.endswith(".py") else name for name in plugins
            ]
        yaml = YAML()
        text = io.StringIO()
        yaml.width = 116
        yaml.representer.ignore_aliases = lambda _: True
        yaml.indent(mapping=2, sequence=4, offset=2)
        yaml.dump(sections, text)
        return text.getvalue()


def label(entry: Entry) -> str:
    return entry.get("name") or entry["kind"]


def also_using(model: Entry, features: list[Entry]) -> Entry:
    """A model that names its generators, with these too. A factorization machine keeps its own inputs."""
    if "use" not in model or MODELS.build(model).has_factors:
        return model
    return model | {"use": list(dict.fromkeys([*as_list(model["use"]), *map(label, features)]))}


def _on_one_line(entry: Entry) -> CommentedMap:
    line = CommentedMap(entry)
    line.fa.set_flow_style()
    return line
