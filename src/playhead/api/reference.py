"""`generators` and `schema`: the settings, described from the code that checks them."""

import ast
import contextlib
import inspect
import itertools
import json
import textwrap
from typing import Any

from playhead.base.settings import Registry, Settings
from playhead.features import GENERATORS
from playhead.history.clocks import CLOCKS
from playhead.models import MODELS
from playhead.models.post import STEPS
from playhead.pipelines.config import Config
from playhead.validation.splits import VALIDATIONS

REGISTRIES: dict[str, Registry[Any]] = {
    "Generator": GENERATORS, "Model": MODELS, "Clock": CLOCKS, "Validation": VALIDATIONS, "Step": STEPS
}  # fmt: skip


def generators() -> list[dict[str, Any]]:
    """Each generator's kind, description and settings."""
    return describe(GENERATORS)


def describe(registry: Registry[Any]) -> list[dict[str, Any]]:
    found = []
    for kind in sorted(registry):
        cls = registry.kinds[kind]
        notes = _notes(registry.kinds[kind])
        settings = [
            {
                "name": name,
                "required": "default" not in field and cls.model_fields[name].is_required(),
            }
            | {"default": field.get("default"), "description": notes.get(name, "")}
            for name, field in cls.model_json_schema()["properties"].items()
            if name not in ("kind", "name")
        ]
        found.append(
            {"kind": kind, "description": inspect.cleandoc(cls.__doc__ or ""), "settings": settings}
        )
    return found


def as_markdown(kinds: list[dict[str, Any]]) -> str:
    lines = []
    for kind in kinds:
        lines += [f"## {kind['kind']}", "", kind["description"], ""]
        for setting in kind["settings"]:
            default = (
                " (required)"
                if setting["required"]
                else f" = `{json.dumps(setting['default'])}`" * bool(setting["default"])
            )
            line = f"- `{setting['name']}`{default}{': ' * bool(setting['description'])}{setting['description']}"
            lines += textwrap.wrap(line, 120, subsequent_indent="  ")
        lines.append("")
    return "\n".join(lines)


def schema() -> dict[str, Any]:
    """The JSON Schema of a config, with the short forms that Playhead accepts."""
    whole = _schema_of(Config)
    definitions = whole["$defs"]
    for base, registry in REGISTRIES.items():
        options = [{"enum": list(registry)}]
        for kind, cls in registry.kinds.items():
            own = _schema_of(cls)
            definitions |= {
                name: part for name, part in own.pop("$defs", {}).items() if name not in REGISTRIES
            }
            own["properties"]["kind"], own["required"] = (
                {"const": kind},
                ["kind", *own.get("required", ())],
            )
            options.append(own)
        definitions[base] = {"anyOf": options}
    by = definitions["Join"]["properties"]["by"]
    definitions["Join"]["properties"]["by"] = {
        "anyOf": [by, {"type": "array", "items": {"type": "string"}}]
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **_loosened(whole),
        "title": "Playhead config",
    }


def _schema_of(cls: type[Settings]) -> dict[str, Any]:
    found = cls.model_json_schema()
    for name, note in _notes(cls).items():
        found["properties"].get(name, {})["description"] = note
    return found


def _loosened(part: Any) -> Any:
    """One value may stand for a list of it, and a number for a text."""
    if not isinstance(part, dict):
        return [_loosened(item) for item in part] if isinstance(part, list) else part
    part = {key: _loosened(value) for key, value in part.items()}
    if part.get("type") == "array" and "items" in part:
        return {"anyOf": [part, part["items"]]} | {
            key: part[key] for key in ("description", "default") if key in part
        }
    return part | {"type": ["string", "number"]} if part.get("type") == "string" else part


def _notes(cls: type) -> dict[str, str]:
    """The text under each setting in the source."""
    notes = {}
    for owner in reversed([base for base in cls.__mro__ if issubclass(base, Settings)]):
        with contextlib.suppress(OSError, TypeError):  # defined in a notebook
            body = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0].body  # type: ignore[attr-defined]
            for field, text in itertools.pairwise(body):
                if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                    notes[ast.unparse(field.target)] = " ".join(
                        ast.literal_eval(text.value).split()
                    )
    return notes
