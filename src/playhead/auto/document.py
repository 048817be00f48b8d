"""A config as a person writes it: short entries, each under a comment that gives its reason."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from ruamel.yaml.comments import CommentedMap, CommentedSeq

from playhead.auto.yaml_text import (
    as_comment,
    attach_comments,
    comment_above,
    dump,
    editable_copy,
    in_flow_style,
    plain_copy,
    set_comment_above,
)
from playhead.base.errors import InputError
from playhead.base.places import Place, place
from playhead.base.settings import as_list
from playhead.base.yaml_files import read_yaml
from playhead.data.settings import as_source, is_frame, moved, relative_to
from playhead.pipelines.config import Config, ConfigLike, parse_config

Entry = dict[str, Any]
"""A generator or a model, as a config has it."""

SECTIONS = (
    "data",
    "forecast",
    "clock",
    "validation",
    "features",
    "models",
    "blend",
    "post",
    "metric",
)
"""The usual order of a config's sections."""


class Document:
    """A config with its comments, which can be edited and written as YAML.

    `init` fills an empty document, and `search` edits copies of the user's. A path names a value by
    the keys that lead to it, such as `["data", "train"]`.
    """

    def __init__(self, sections: Mapping[str, Any], folder: Place = Path()) -> None:
        """Start from a copy of `sections`, whose file names are relative to `folder`."""
        self._folder = folder
        self._sections: CommentedMap = editable_copy(sections)
        self._heading = ""
        self._footer = attach_comments(self._sections)
        # For each section, the remarks that no entry follows yet.
        self._remarks: dict[str, str] = {}
        # Parsing runs the plugins again, so it is done once for each state of the document.
        self._config: Config | None = None

    @classmethod
    def empty(cls, heading: str = "", folder: Place = Path()) -> Self:
        """Return a document with no sections, and with `heading` as its first comment."""
        document = cls({}, folder)
        document._heading = as_comment(heading, depth=0)
        return document

    @classmethod
    def of(cls, source: ConfigLike) -> Self:
        """Return the document of a YAML file, a mapping or a `Config`."""
        if isinstance(source, Config):
            sections = source.model_dump(mode="json", exclude_unset=True)
            # The files may be frames, which a dump does not keep.
            sections["data"] |= {
                "train": source.data.train,
                "test": source.data.test,
                "joins": [dict(join) for join in source.data.joins],
                "logs": {
                    name: dict(log) | {"joins": [dict(join) for join in log.joins]}
                    for name, log in source.data.logs.items()
                },
            }
            return cls(sections)
        if isinstance(source, Mapping):
            return cls(source)
        file = place(source)
        return cls(read_yaml(file, keep_comments=True), file.parent)

    def copy(self) -> Self:
        """Return a copy that can be edited without changing this document."""
        document = copy.copy(self)
        document._sections = editable_copy(self._sections)
        document._remarks = dict(self._remarks)
        return document

    @property
    def config(self) -> Config:
        """The config that the document describes. Raises InputError if it is not valid."""
        if self._config is None:
            self._config = parse_config(plain_copy(self._sections), self._folder)
        return self._config

    def get(self, path: list[str], default: Any = None) -> Any:
        """Return a copy of the value at a path, or `default` if there is none."""
        value = self._sections
        for key in path:
            if key not in value:
                return default
            value = value[key]
        return plain_copy(value)

    def entries(self, section: str) -> list[Entry]:
        """Return copies of a list's entries, with one such as `xgboost` as `{kind: xgboost}`."""
        default = Config.model_fields["models"].default if section == "models" else []
        entries = as_list(self.get([section], default))
        return [{"kind": entry} if isinstance(entry, str) else dict(entry) for entry in entries]

    def put(self, path: list[str], value: Any, reason: str = "", *, first: bool = False) -> None:
        """Set the value at a path, with its reason as a comment above it.

        A new key goes last in its mapping, and a new section in its usual place. With `first`, the
        key goes first. A value that is replaced keeps its comment.
        """
        parent = self._parent_for_edit(path)
        key = path[-1]
        self._set(parent, key, in_flow_style(value))
        comment = comment_above(parent, key) + as_comment(reason, depth=len(path) - 1)
        set_comment_above(parent, key, comment)
        if first:
            parent.move_to_end(key, last=False)

    def append(self, path: list[str], entry: Entry, reason: str = "") -> None:
        """Add an entry to the end of the list at a path, with its reason as a comment above it."""
        parent = self._parent_for_edit(path)
        key = path[-1]
        if key not in parent:
            self._set(parent, key, CommentedSeq())
        entries = parent[key]
        entries.append(in_flow_style(entry))
        comment = self._remarks.pop(path[0], "") + as_comment(reason, depth=len(path))
        set_comment_above(entries, len(entries) - 1, comment)

    def remark(self, section: str, remark: str) -> None:
        """Add a comment that is about no entry, after those that a section has so far."""
        self._remarks[section] = self._remarks.get(section, "") + as_comment(remark, depth=1)

    def replace_entries(self, section: str, entries: list[Entry]) -> None:
        """Replace the entries of a list, and keep each comment with its entry.

        An entry that stays is left as it was written. One whose settings change keeps its comments.
        One that goes takes its comments with it.
        """
        old_entries = self.entries(section)
        if entries == old_entries:
            return
        written = self._sections.get(section)
        replacement = CommentedSeq(in_flow_style(entry) for entry in entries)
        if isinstance(written, CommentedSeq):
            for new, old in _match_entries(entries, old_entries).items():
                if entries[new] == old_entries[old]:
                    replacement[new] = written[old]
                if old in written.ca.items:
                    replacement.ca.items[new] = written.ca.items[old]
        self._set(self._parent_for_edit([section]), section, replacement)

    def text(self, folder: Place | None = None) -> str:
        """Return the document as YAML. With `folder`, file names are made relative to that."""
        sections = editable_copy(self._sections)
        if folder is not None:
            self._rename_files(sections, folder)
        # A section's last remarks go above whatever follows it.
        remarks = ""
        for name in sections:
            set_comment_above(sections, name, remarks + comment_above(sections, name))
            remarks = self._remarks.get(name, "")
        return self._heading + dump(sections) + remarks + self._footer

    def _parent_for_edit(self, path: list[str]) -> CommentedMap:
        """Return the mapping that holds a path's last key, made if need be. Forget the config."""
        self._config = None
        parent = self._sections
        for key in path[:-1]:
            if key not in parent:
                self._set(parent, key, CommentedMap())
            parent = parent[key]
        return parent

    def _set(self, parent: CommentedMap, key: str, value: Any) -> None:
        """Set a key. A new section goes in its usual place, under a blank line."""
        if key in parent or parent is not self._sections:
            parent[key] = value
            return
        earlier = SECTIONS[: SECTIONS.index(key)]
        positions = [position for position, name in enumerate(parent) if name in earlier]
        parent.insert(max(positions, default=-1) + 1, key, value)
        set_comment_above(parent, key, "\n")

    def _rename_files(self, sections: CommentedMap, folder: Place) -> None:
        data = sections["data"]
        for key in ("train", "test"):
            if data.get(key) is not None:
                data[key] = self._name_from(folder, data[key])
        logs = list(data.get("logs", {}).values())
        joins = [join for owner in (data, *logs) for join in owner.get("joins", ())]
        for table in logs + joins:
            table["file"] = self._name_from(folder, table["file"])
        if plugins := as_list(sections.get("plugins") or []):
            sections["plugins"] = [
                self._name_from(folder, name) if name.endswith(".py") else name for name in plugins
            ]

    def _name_from(self, folder: Place, file: Any) -> str:
        """Return the name by which a config in `folder` finds one of this document's files."""
        source = as_source(file)
        if is_frame(source):
            raise InputError(
                "A config with frames in it cannot be written. Name files, or leave out `out`."
            )
        if isinstance(source, Path) and source.is_absolute():
            return str(file)
        located = moved(source, lambda path: self._folder / path.as_posix())
        return relative_to(located, folder)


def label(entry: Entry) -> str:
    """Return what a generator or a model is called: its name, or else its kind."""
    return entry.get("name") or entry["kind"]


def _match_entries(entries: list[Entry], old_entries: list[Entry]) -> dict[int, int]:
    """Map the index of each entry to that of the old entry which it continues, if there is one.

    Equal entries are matched first, and then those of the same kind and name.
    """
    matches: dict[int, int] = {}
    for identity in (dict, _kind_and_name):
        for new, entry in enumerate(entries):
            for old, old_entry in enumerate(old_entries):
                is_free = new not in matches and old not in matches.values()
                if is_free and identity(entry) == identity(old_entry):
                    matches[new] = old
    return matches


def _kind_and_name(entry: Entry) -> Entry:
    return {"kind": entry["kind"], "name": entry.get("name")}


def merged(entries: list[Entry]) -> list[Entry]:
    """Merge all formulas into one entry, and likewise statistics that differ by keys alone."""
    by_settings: dict[str, Entry] = {}
    for entry in entries:
        if entry["kind"] == "formula":  # they go last, below the features that they may name
            formulas = by_settings.pop("formulas", {"features": {}})
            by_settings["formulas"] = entry | {"features": formulas["features"] | entry["features"]}
        elif "keys" in entry and entry["kind"] != "additive":
            without_keys: Entry = entry | {"keys": []}
            keys = by_settings.setdefault(str(without_keys), without_keys)["keys"]
            for columns in map(as_list, entry["keys"]):
                keys.append(columns if len(columns) > 1 else columns[0])
        else:
            by_settings[str(entry)] = entry
    return list(by_settings.values())
