"""A config as a person would write it: short entries, each under a comment that gives its reason."""

import io
import textwrap
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML

WIDTH = 118
SECTIONS = ("data", "clock", "validation", "features", "models", "blend", "post", "metric")


@dataclass
class Draft:
    heading: str
    entries: list[tuple[tuple[str, ...], Any, str]] = field(default_factory=list)
    """Each has a path, a value and a reason. A path that ends in `-` is an item of a list."""

    def put(self, path: str, value: Any, reason: str = "") -> None:
        self.entries.append((tuple(path.split(".", 2)), value, reason))

    def note(self, section: str, remark: str) -> None:
        self.entries.append(((section, ""), None, remark))

    def mapping(self) -> dict[str, Any]:
        config: dict[str, Any] = {}
        for path, value, _ in self.entries:
            *parents, last = path
            holder: Any = config
            for step, following in zip(parents, path[1:], strict=True) if last else ():
                holder = holder.setdefault(step, [] if following == "-" else {})
            if last == "-":
                holder.append(value)
            elif last:
                holder[last] = value
        return config

    def text(self) -> str:
        lines = _comment(self.heading, "")
        before: tuple[str, ...] = ("",)
        first = {
            path[:2]: i
            for i, (path, _, _) in reversed(list(enumerate(self.entries)))
            if len(path) > 2
        }

        def place(i: int) -> tuple[int, int]:
            path = self.entries[i][0]
            return (*SECTIONS, path[0]).index(path[0]), first.get(path[:2], i)

        for i in sorted(range(len(self.entries)), key=place):
            path, value, reason = self.entries[i]
            lines += [""] * (path[0] != before[0])
            lines += [
                f"{'  ' * d}{path[d]}:"
                for d in range(len(path) - 1)
                if path[: d + 1] != before[: d + 1]
            ]
            indent = "  " * (len(path) - 1)
            before = path
            lines += _comment(reason, indent)
            if path[-1]:
                start = "- " if path[-1] == "-" else f"{_flow(path[-1])}: "
                lines.append(
                    indent
                    + start
                    + _flow(value, WIDTH - len(indent + start) - 12).replace("\n", f"\n{indent}  ")
                )
        return "\n".join(lines) + "\n"


def _comment(remark: str, indent: str) -> list[str]:
    printable = "".join(letter if letter.isprintable() else " " for letter in remark).strip()
    return textwrap.wrap(
        printable, WIDTH, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# "
    )


def _flow(value: Any, width: int = 10**6) -> str:
    yaml = YAML(typ="safe", pure=True)
    text = io.StringIO()
    nested = isinstance(value, list | dict)
    yaml.default_flow_style = True
    yaml.width = width if nested else 10**6
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump(value if nested else [value], text)
    return text.getvalue().strip().replace(" \n", "\n") if nested else text.getvalue().strip()[1:-1]
