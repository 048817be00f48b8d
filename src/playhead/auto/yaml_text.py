"""The comments and the line breaks of a YAML file, on top of ruamel's round-trip mode.

ruamel keeps an entry's comments in a list of slots, `collection.ca.items[key]`. When it reads a
file, it often stores the comment above an entry with whatever came before it, so that an edit
would part the two. `attach_comments` moves each such comment to the entry below it.

Comments are passed around as text: whole lines, with their indentation, `#` and line breaks.
"""

import copy
import io
import itertools
import re
import textwrap
from collections.abc import Mapping
from typing import Any, override

from ruamel.yaml import YAML
from ruamel.yaml.comments import Comment, CommentedMap, CommentedSeq
from ruamel.yaml.emitter import RoundTripEmitter
from ruamel.yaml.error import CommentMark
from ruamel.yaml.events import CollectionEndEvent
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import RoundTripRepresenter
from ruamel.yaml.scalarstring import FoldedScalarString, LiteralScalarString
from ruamel.yaml.tokens import CommentToken, FlowEntryToken

Collection = CommentedMap | CommentedSeq

WIDTH = 118
INDENT = "  "

# The slots in which ruamel keeps the comments of an entry.
BESIDE_ITEM = 0
ABOVE = 1
BESIDE_VALUE = 2
BELOW_KEY = 3


def as_comment(remark: str, depth: int) -> str:
    """Return a remark as wrapped comment lines, indented by `depth` levels."""
    # A remark may quote a column's name, and a line break in that would end the comment.
    printable = "".join(letter if letter.isprintable() else " " for letter in remark)
    start = f"{INDENT * depth}# "
    lines = textwrap.wrap(printable.strip(), WIDTH, initial_indent=start, subsequent_indent=start)
    return "".join(f"{line}\n" for line in lines)


def comment_above(collection: Collection, key: Any) -> str:
    """Return the comment lines and blank lines above an entry, given by its key or index."""
    return _text_of(_slots(collection, key)[ABOVE])


def set_comment_above(collection: Collection, key: Any, comment: str) -> None:
    """Replace the comment lines and blank lines above an entry, given by its key or index."""
    tokens = [CommentToken(comment, CommentMark(0))] if comment else None
    _slots(collection, key)[ABOVE] = tokens


def attach_comments(collection: Collection, waiting: str = "") -> str:
    """Move each comment that has its own line to the entry below it, at every depth.

    `waiting` goes above the first entry. Returns the comments that follow the last entry.
    """
    is_mapping = isinstance(collection, CommentedMap)
    beside = BESIDE_VALUE if is_mapping else BESIDE_ITEM
    for key in list(collection) if is_mapping else range(len(collection)):
        set_comment_above(collection, key, waiting + comment_above(collection, key))
        slots = _slots(collection, key)
        value = collection[key]
        waiting = ""
        # Nothing can stand beside the end of a `|` or `>` text, so there is nothing to split.
        if slots[beside] and not isinstance(value, LiteralScalarString | FoldedScalarString):
            slots[beside], waiting = _split_after_first_line(slots[beside])
        if _is_block(value):
            waiting += _text_of(slots[BELOW_KEY])
            slots[BELOW_KEY] = None
            value.ca.comment = None  # It only repeats this entry's slots.
            waiting = attach_comments(value, waiting)
    waiting += _text_of(collection.ca.end)
    collection.ca.end = []
    return waiting


def editable_copy(value: Any) -> Any:
    """Copy nested mappings and lists as ruamel's own, with their comments and their style.

    Other values, such as frames, are shared with the original.
    """
    collection: Collection
    if isinstance(value, Mapping):
        collection = CommentedMap({key: editable_copy(inner) for key, inner in value.items()})
    elif isinstance(value, list | tuple):
        collection = CommentedSeq(editable_copy(inner) for inner in value)
    else:
        return value
    if isinstance(value, Collection):
        setattr(collection, Comment.attrib, copy.deepcopy(value.ca))
        if value.fa.flow_style():
            collection.fa.set_flow_style()
    return collection


def plain_copy(value: Any) -> Any:
    """Copy nested mappings and lists as Python's own, without comments."""
    if isinstance(value, Mapping):
        return {key: plain_copy(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain_copy(inner) for inner in value]
    return value


def in_flow_style(value: Any) -> Any:
    """Return a copy of a value that is written as `{a: 1, b: [2, 3]}`, not on a line for each."""
    value = editable_copy(plain_copy(value))
    if isinstance(value, Collection):
        value.fa.set_flow_style()
    return value


def dump(sections: CommentedMap) -> str:
    """Return a mapping as YAML, with its comments, and with long flow-style entries wrapped."""
    yaml = YAML()
    yaml.Representer = _Representer
    yaml.Emitter = _Emitter
    # ruamel would break lines inside names, and indent each level of brackets further.
    yaml.width = 10**9
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.ignore_aliases = lambda _: True
    stream = io.StringIO()
    yaml.dump(sections, stream)
    return _wrap_at_commas(stream.getvalue())


class _Representer(RoundTripRepresenter):
    """Puts double quotes around the texts that ruamel would not read back as it writes them."""

    def represent_text(self, text: str) -> ScalarNode:
        # In single quotes some line breaks become spaces, and in brackets `?` and `:` are syntax.
        needs_quotes = not text.isprintable() or text.startswith(("?", ":"))
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if needs_quotes else None)


_Representer.add_representer(str, _Representer.represent_text)


class _Emitter(RoundTripEmitter):
    """Keeps ruamel from joining two lines of the entry that follows `- {...}  # A comment.`"""

    @override
    def write_post_comment(self, event: Any) -> bool:
        if isinstance(event, CollectionEndEvent):
            self.no_newline = False
        return super().write_post_comment(event)


def _slots(collection: Collection, key: Any) -> list[Any]:
    return collection.ca.items.setdefault(key, [None, None, None, None])


def _is_block(value: Any) -> bool:
    return isinstance(value, Collection) and bool(value) and not value.fa.flow_style()


def _text_of(tokens: list[CommentToken] | None) -> str:
    text = ""
    for token in tokens or []:
        if token.value.startswith("#"):
            text += " " * token.column
        text += token.value
    return text


def _split_after_first_line(token: CommentToken) -> tuple[CommentToken | None, str]:
    """Return the comment at the end of an entry's line, if any, and the lines that follow it."""
    beside, _, following = token.value.partition("\n")
    if not beside.strip():
        return None, following
    return CommentToken(f"{beside}\n", CommentMark(token.column)), following


def _wrap_at_commas(text: str) -> str:
    """Break long lines after the commas between flow-style items, and never inside a value."""
    tokens = YAML(typ="safe", pure=True).scan(text)
    breaks = [token.end_mark.index for token in tokens if isinstance(token, FlowEntryToken)]
    wrapped = ""
    for start, end in itertools.pairwise([0, *breaks, len(text)]):
        piece = text[start:end]
        line_so_far = wrapped.rpartition("\n")[2]
        rest_of_line = piece.partition("\n")[0]
        if start and len(line_so_far + rest_of_line) > WIDTH:
            unwrapped_line = text[:start].rpartition("\n")[2]
            piece = "\n" + _hanging_indent(unwrapped_line) + piece.lstrip(" ")
        wrapped += piece
    return wrapped


def _hanging_indent(line: str) -> str:
    """Return the indentation of a line's continuation: one level deeper than its key or dash."""
    before_key = re.match(r" *(- (?![{\[]))?", line)
    assert before_key
    return " " * before_key.end() + INDENT
