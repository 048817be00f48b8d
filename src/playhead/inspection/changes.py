"""How two configs differ, said in one line for the leaderboard."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

MOST_LISTED = 6
"""A list of changes, or of names within one change, ends in "and N more" after this many."""
LONGEST_VALUE = 50
"""The most characters that a setting's value is shown with."""
ENTRY_PREFIXES = ("with features.", "without features.", "with models.", "without models.")


def describe_changes(before: dict[str, Any], after: dict[str, Any]) -> str:
    """Return what `after` does differently, such as "without features count, svd; seed: 1"."""
    changes = list(_differences("", _with_named_entries(before), _with_named_entries(after)))
    # A list that gained or lost items ("keys with [...]") is long to read, so it goes last.
    changes.sort(key=lambda change: " with" in change)
    for prefix in ENTRY_PREFIXES:
        changes = _merge_entries(changes, prefix)
    return _join_first_few(changes, separator="; ", before_rest="; ")


def _with_named_entries(config: dict[str, Any]) -> dict[str, Any]:
    """Key the generators and the models by name, so that adding one does not shift the others."""
    return config | {section: _by_name(config[section]) for section in ("features", "models")}


def _by_name(entries: list[dict[str, Any]]) -> dict[str, Any]:
    named = {}
    times_seen = Counter[str]()
    for entry in entries:
        name = entry["name"] or entry["kind"]
        times_seen[name] += 1
        if times_seen[name] > 1:
            name = f"{name} #{times_seen[name]}"
        named[name] = entry
    return named


def _differences(prefix: str, before: Any, after: Any) -> Iterator[str]:
    """Yield a phrase for each difference. `prefix` is the values' path, with a dot at its end."""
    are_sections = isinstance(before, dict) and isinstance(after, dict)
    if are_sections and before.get("kind") == after.get("kind"):
        yield from _differences_by_key(prefix, before, after)
    elif before != after:
        yield _describe_new_value(prefix.removesuffix("."), before, after)


def _differences_by_key(
    prefix: str, before: dict[str, Any], after: dict[str, Any]
) -> Iterator[str]:
    for key in before | after:
        path = f"{prefix}{key}"
        if key in before and key in after:
            yield from _differences(f"{path}.", before[key], after[key])
        elif before.get(key, after.get(key)) in (None, {}):
            continue  # an older run lacks the settings that came since
        elif key in before:
            yield f"without {path}"
        elif isinstance(after[key], dict):
            yield f"with {path}"
        else:
            yield f"with {path}: {_abbreviate(after[key])}"


def _describe_new_value(path: str, before: Any, after: Any) -> str:
    if isinstance(before, list) and isinstance(after, list) and len(before) != len(after):
        phrases = []
        if added := [item for item in after if item not in before]:
            phrases.append(f"with {_abbreviate(added)}")
        if removed := [item for item in before if item not in after]:
            phrases.append(f"without {_abbreviate(removed)}")
        return f"{path} {', '.join(phrases)}"
    if isinstance(after, dict) and "kind" in after:
        return f"{path}: {_abbreviate(after['kind'])}"
    return f"{path}: {_abbreviate(after)}"


def _merge_entries(changes: list[str], prefix: str) -> list[str]:
    """Replace "with features.a" and "with features.b" by "with features a, b", at the front."""
    names = []
    others = []
    for change in changes:
        is_whole_entry = change.startswith(prefix) and ":" not in change
        if is_whole_entry:
            name, _, _ = change.removeprefix(prefix).partition(" #")
            names.append(name)
        else:
            others.append(change)
    if not names:
        return changes
    distinct_names = list(dict.fromkeys(names))
    listed = _join_first_few(distinct_names, separator=", ", before_rest=" ")
    return [f"{prefix.removesuffix('.')} {listed}", *others]


def _join_first_few(items: list[str], separator: str, before_rest: str) -> str:
    text = separator.join(items[:MOST_LISTED])
    if len(items) > MOST_LISTED:
        text += f"{before_rest}and {len(items) - MOST_LISTED} more"
    return text


def _abbreviate(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False).replace('"', "")
    if len(text) <= LONGEST_VALUE:
        return text
    if isinstance(value, list):
        return f"{len(value)} entries"
    # A long text is most often a path, whose end says the most.
    kept = LONGEST_VALUE - len("...")
    return f"...{text[-kept:]}"
