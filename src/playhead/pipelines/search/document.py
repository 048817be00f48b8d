"""A config as its author wrote it, comments and all, and the edits that a search makes to it."""

import copy
import io
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from playhead.base.errors import InputError
from playhead.base.files import read_text
from playhead.base.settings import as_list
from playhead.features import GENERATORS
from playhead.pipelines.config import Config, ConfigLike, parse_config
from playhead.pipelines.search.proposals import Entry


@dataclass(frozen=True)
class Document:
    sections: Any
    folder: Path

    @classmethod
    def of(cls, source: ConfigLike) -> Self:
        if isinstance(source, Config):
            sections, data = source.model_dump(mode="json", exclude_unset=True), source.data
            sections["data"] |= {"train": data.train, "test": data.test, "joins": [dict(join) for join in data.joins]}
            return cls(sections, Path())
        if isinstance(source, Mapping):
            return cls(dict(source), Path())
        return cls(YAML().load(read_text(Path(source))), Path(source).parent)

    @property
    def config(self) -> Config:
        return parse_config(self.sections, self.folder)

    def entries(self, section: str) -> list[Entry]:
        found = as_list(self.sections.get(section, ["xgboost"] * (section == "models")))
        return [{"kind": entry} if isinstance(entry, str) else dict(entry) for entry in found]

    def edited(self, **sections: Any) -> Self:
        """Entries that stay as they were keep their comments."""
        edited = copy.copy(self.sections)
        for name, value in sections.items():
            if isinstance(value, list) and value == self.entries(name):
                continue
            if isinstance(self.sections.get(name), CommentedSeq) and isinstance(value, list):
                edited[name], waiting = copy.deepcopy(self.sections[name]), list(value)
                for i, entry in reversed(list(enumerate(self.entries(name)))):
                    waiting.remove(entry) if entry in waiting else edited[name].pop(i)
                edited[name].extend(map(_on_one_line, waiting))
            else:
                edited[name] = list(map(_on_one_line, value)) if isinstance(value, list) else value
        return type(self)(edited, self.folder)

    def with_features(self, added: Iterable[Entry], helpers: Iterable[Entry] = ()) -> Self:
        """With those of the `helpers` that they need. Models that name their generators get the new ones too."""
        features, added = self.entries("features"), list(added)
        data = self.config.data
        needed = {need.column for entry in added for need in GENERATORS.build(entry).needs(data)}
        added = [
            h for h in helpers if h not in features and needed & {o.column for o in GENERATORS.build(h).provides()}
        ] + added
        labels = [label(entry) for entry in added]
        models = [
            model | {"use": list(dict.fromkeys([*as_list(model["use"]), *labels]))}
            if "use" in model and "fm" not in model["kind"]
            else model
            for model in self.entries("models")
        ]
        return self.edited(features=features + added, models=models)

    def without_features(self, name: str) -> Self:
        features = [entry for entry in self.entries("features") if label(entry) != name]
        names = {entry[key] for entry in features for key in entry.keys() & {"kind", "name"}}
        models = [
            m | {"use": [n for n in as_list(m["use"]) if n in names]} if "use" in m else m
            for m in self.entries("models")
        ]
        return self.edited(features=features, models=models)

    def text(self, folder: Path) -> str:
        """With its paths relative to another folder."""

        def moved(file: Any) -> Any:
            if not isinstance(file, str | Path):
                raise InputError("A config with frames in it cannot be written. Name files, or leave out `out`.")
            path = Path(file).expanduser()
            return (
                str(file)
                if path.is_absolute()
                else Path(os.path.relpath((self.folder / path).resolve(), folder.resolve())).as_posix()
            )

        sections = copy.deepcopy(self.sections)
        for holder, key in [
            (sections["data"], "train"),
            (sections["data"], "test"),
            *((j, "file") for j in sections["data"].get("joins", ())),
        ]:
            if holder.get(key) is not None:
                holder[key] = moved(holder[key])
        if sections.get("plugins"):
            sections["plugins"] = [
                moved(name) if name.endswith(".py") else name for name in as_list(sections["plugins"])
            ]
        yaml, text = YAML(), io.StringIO()
        yaml.width, yaml.representer.ignore_aliases = 116, lambda _: True
        yaml.indent(mapping=2, sequence=4, offset=2)
        yaml.dump(sections, text)
        return text.getvalue()


def label(entry: Entry) -> str:
    return entry.get("name") or entry["kind"]


def _on_one_line(entry: Entry) -> CommentedMap:
    line = CommentedMap(entry)
    line.fa.set_flow_style()
    return line
