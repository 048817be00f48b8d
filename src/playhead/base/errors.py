"""The one error that means "fix your input", and the wording that goes with it."""

import difflib
from collections.abc import Iterable

MOST_NAMES_SHOWN = 20


class InputError(ValueError):
    """A mistake in a config, a file or a call. The message names the place and the remedy."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that suggests the valid name closest to a wrong one, or else lists them."""
    spellings = {option.casefold(): option for option in valid}
    if not spellings:
        return "There are none."
    matches = difflib.get_close_matches(name.casefold(), spellings, n=1)
    if matches:
        return f"Did you mean {spellings[matches[0]]!r}?"
    shown = ", ".join(list(spellings.values())[:MOST_NAMES_SHOWN])
    if len(spellings) > MOST_NAMES_SHOWN:
        return f"Choose from: {shown}, ..."
    return f"Choose from: {shown}."


def printable(text: str) -> str:
    """Return the text with control characters escaped, so that it cannot steer the terminal."""
    return "".join(map(_escaped, text))


def _escaped(character: str) -> str:
    if character.isprintable() or character == "\n":
        return character
    return repr(character)[1:-1]
