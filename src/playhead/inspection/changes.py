"""How two configs differ, in a line."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

MOST_CHANGES = 6


def changes(before: dict[str, Any], after: dict[str, Any]) -> str:
    """What one config does differently from another."""
    found = sorted(
        _differences("", _by_name(before), _by_name(after)), key=lambda change: " with" in change
    )
    for start in ("with features.", "without features.", "with models.", "without models."):
        if names := [
            change.removeprefix(start)
            for change in found
            if change.startswith(start) and ":" not in change
        ]:
            listed = _listed(list(dict.fromkeys(name.split(" #")[0] for name in names)), ", ", " ")
            found = [
                f"{start[:-1]} {listed}",
                *(c for c in found if not c.startswith(start) or ":" in c),
            ]
    return _listed(found, "; ", "; ")


def _listed(items: list[str], between: str, before_rest: str) -> str:
    rest = len(items) - MOST_CHANGES
    return between.join(items[:MOST_CHANGES]) + (
        f"{before_rest}and {rest} more" if rest > 0 else ""
    )


def _by_name(config: dict[str, Any]) -> dict[str, Any]:
    """With generators and models under their names, not their places."""
    named: dict[str, dict[str, Any]] = {"features": {}, "models": {}}
    for section, entries in named.items():
        seen = Counter[str]()
        for entry in config[section]:
            seen[label := entry["name"] or entry["kind"]] += 1
            entries[label if seen[label] == 1 else f"{label} #{seen[label]}"] = entry
    return config | named


def _differences(path: str, before: Any, after: Any) -> Iterator[str]:
    if (
        isinstance(before, dict)
        and isinstance(after, dict)
        and before.get("kind") == after.get("kind")
    ):
        for key in before | after:
            if key in before and key in after:
                yield from _differences(f"{path}{key}.", before[key], after[key])
            else:
                value = (
                    ""
                    if isinstance(after.get(key), dict) or key in before
                    else f": {_short(after[key])}"
                )
                yield f"{'without' if key in before else 'with'} {path}{key}{value}"
    elif before != after:
        if isinstance(before, list) and isinstance(after, list) and len(before) != len(after):
            lists = {
                "with": [v for v in after if v not in before],
                "without": [v for v in before if v not in after],
            }
            yield f"{path[:-1]} " + ", ".join(
                f"{word} {_short(values)}" for word, values in lists.items() if values
            )
        else:
            yield f"{path[:-1]}: {_short(after['kind'] if isinstance(after, dict) and 'kind' in after else after)}"


def _short(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False).replace('"', "")
    return (
        text
        if len(text) <= 50
        else f"{len(value)} entries"
        if isinstance(value, list)
        else f"...{text[-47:]}"
    )
