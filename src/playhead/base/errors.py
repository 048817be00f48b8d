"""The one error that means "fix your input", and the wording that goes with it."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in a config, a file or a call. The message names the place and the remedy."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the valid ones."""
    names = {option.casefold(): option for option in valid}
    if close := difflib.get_close_matches(name.casefold(), names, n=1):
        return f"Did you mean {names[close[0]]!r}?"
    shown = ", ".join(list(names.values())[:20])
    return (
        f"Choose from: {shown}{', ...' if len(names) > 20 else '.'}" if names else "There are none."
    )


def printable(text: str) -> str:
    """With control characters spelt out, so that a name cannot steer the terminal."""
    return "".join(
        letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text
    )
