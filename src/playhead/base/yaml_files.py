"""Reading a YAML config."""

import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from playhead.base.errors import InputError
from playhead.base.files import read_text
from playhead.base.places import Place, local_copy

MOST_VALUES = 1_000_000
NAMING_VALUES = ("where", "positive", "after")
"""The settings that name a value of the data."""


def read_yaml(path: Place, keep_comments: bool = False) -> Any:
    """Return a file's values. With `keep_comments` they can be edited and written back."""
    with local_copy(path) as file:
        text = read_text(file)
    try:
        yaml = YAML(typ="rt" if keep_comments else "safe", pure=True)
        root = yaml.compose(text)
        _keep_values_as_typed(root, names_values=False, seen=set())
        values = root and yaml.constructor.construct_document(root)
    except (YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else str(path)
        problem = getattr(error, "problem", None) or error
        raise InputError(f"{where}: not valid YAML: {problem}.") from None
    _refuse_too_many(values, path)
    return values


def _refuse_too_many(values: Any, path: Place) -> None:
    """A few lines of nested aliases can stand for more values than memory holds."""
    waiting = [values]
    seen = 0
    while waiting:
        seen += 1
        if seen + len(waiting) > MOST_VALUES:
            problem = f"its aliases expand to over {MOST_VALUES:,} values"
            raise InputError(f"{path}: {problem}. Nest fewer of them.")
        value = waiting.pop()
        if isinstance(value, dict):
            waiting.extend(value.values())
        elif isinstance(value, list):
            waiting.extend(value)


def _keep_values_as_typed(node: Any, names_values: bool, seen: set[int]) -> None:
    """Where a config names a value of the data, `007`, `1.10` and `2024-03-01` stay those texts."""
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
        is_plain_integer = re.fullmatch(r"0|-?[1-9]\d{0,17}", node.value)
        if is_converted and not is_plain_integer:
            node.tag = "tag:yaml.org,2002:str"
