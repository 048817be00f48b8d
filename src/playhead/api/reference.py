"""`generators` and `schema`: the settings, described from the code that checks them."""

import ast
import inspect
import itertools
import json
import textwrap
from typing import Any, cast

from playhead.base.settings import Registry, Settings
from playhead.features import GENERATORS
from playhead.history.clocks import CLOCKS
from playhead.models import MODELS
from playhead.models.post import STEPS
from playhead.pipelines.config import Config
from playhead.validation.splits import VALIDATIONS

REGISTRIES: dict[str, Registry[Any]] = {
    "Generator": GENERATORS,
    "Model": MODELS,
    "Clock": CLOCKS,
    "Validation": VALIDATIONS,
    "Step": STEPS,
}
"""Each registry, under the name that its base class has in the schema's definitions."""
MARKDOWN_WIDTH = 120


def generators() -> list[dict[str, Any]]:
    """Return the `kind`, the `description` and the `settings` of every generator.

    Each setting has a `name`, whether it is `required`, a `default` and a `description`.
    """
    return describe(GENERATORS)


def describe(registry: Registry[Any]) -> list[dict[str, Any]]:
    """Return what `generators` does, for any registry."""
    descriptions = []
    for kind in sorted(registry):
        cls = registry.kinds[kind]
        docstring = inspect.cleandoc(cls.__doc__ or "")
        settings = _describe_settings(cls)
        descriptions.append({"kind": kind, "description": docstring, "settings": settings})
    return descriptions


def as_markdown(descriptions: list[dict[str, Any]]) -> str:
    """Return the result of `describe` as Markdown, with a section for each kind."""
    lines = []
    for entry in descriptions:
        lines += [f"## {entry['kind']}", "", entry["description"], ""]
        for setting in entry["settings"]:
            lines += textwrap.wrap(_bullet_point(setting), MARKDOWN_WIDTH, subsequent_indent="  ")
        lines.append("")
    return "\n".join(lines)


def schema() -> dict[str, Any]:
    """Return the JSON Schema of a config, with the short forms that Playhead accepts."""
    config_schema = _schema_of(Config)
    definitions = config_schema["$defs"]
    # pydantic knows only the base classes. Each is replaced by a choice among its kinds.
    for base_name, registry in REGISTRIES.items():
        choices = [{"enum": list(registry)}]  # a bare kind stands for its default settings
        for kind, cls in registry.kinds.items():
            kind_schema = _schema_of(cls)
            for name, definition in kind_schema.pop("$defs", {}).items():
                if name not in REGISTRIES:
                    definitions[name] = definition
            kind_schema["properties"]["kind"] = {"const": kind}
            kind_schema["required"] = ["kind", *kind_schema.get("required", ())]
            choices.append(kind_schema)
        definitions[base_name] = {"anyOf": choices}

    # A join's columns may be given as a list, where both tables have the same names for them.
    join = definitions["Join"]["properties"]
    join["by"] = {"anyOf": [join["by"], {"type": "array", "items": {"type": "string"}}]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **_with_short_forms(config_schema),
        "title": "Playhead config",
    }


def _describe_settings(cls: type[Settings]) -> list[dict[str, Any]]:
    docstrings = _field_docstrings(cls)
    return [
        {
            "name": name,
            "required": "default" not in field and cls.model_fields[name].is_required(),
            "default": field.get("default"),
            "description": docstrings.get(name, ""),
        }
        for name, field in cls.model_json_schema()["properties"].items()
        if name not in ("kind", "name")
    ]


def _bullet_point(setting: dict[str, Any]) -> str:
    text = f"- `{setting['name']}`"
    if setting["required"]:
        text += " (required)"
    elif setting["default"]:
        text += f" = `{json.dumps(setting['default'])}`"
    if setting["description"]:
        text += f": {setting['description']}"
    return text


def _schema_of(cls: type[Settings]) -> dict[str, Any]:
    """Return pydantic's schema of a class, with its fields' docstrings as their descriptions."""
    class_schema = cls.model_json_schema()
    properties = class_schema["properties"]
    for name, docstring in _field_docstrings(cls).items():
        if name in properties:
            properties[name]["description"] = docstring
    return class_schema


def _with_short_forms(node: Any) -> Any:
    """Return a schema in which one value may stand for a list of it, and a number for a text."""
    if isinstance(node, list):
        return [_with_short_forms(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _with_short_forms(value) for key, value in node.items()}
    if node.get("type") == "array" and "items" in node:
        annotations = {key: node[key] for key in ("description", "default") if key in node}
        return {"anyOf": [node, node["items"]]} | annotations
    if node.get("type") == "string":
        return node | {"type": ["string", "number"]}
    return node


def _field_docstrings(cls: type) -> dict[str, str]:
    """Return the string under each field in the source, for a class and those that it extends."""
    docstrings = {}
    for base in reversed(cls.__mro__):
        if not issubclass(base, Settings):
            continue
        for statement, following in itertools.pairwise(_class_body(base)):
            if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
                name = ast.unparse(statement.target)
                text = ast.literal_eval(following.value)
                docstrings[name] = " ".join(text.split())
    return docstrings


def _class_body(cls: type) -> list[ast.stmt]:
    try:
        source = inspect.getsource(cls)
    except OSError, TypeError:  # a class that was defined in a notebook has no source
        return []
    definition = ast.parse(textwrap.dedent(source)).body[0]
    return cast("ast.ClassDef", definition).body
