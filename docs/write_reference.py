"""Writes the two reference pages from the settings' own descriptions: `make docs`."""

from pathlib import Path

from playhead.api.reference import as_markdown, describe
from playhead.features import GENERATORS
from playhead.models import MODELS
from playhead.models.post import STEPS

SHARED_SETTINGS = {"keys", "order", "window", "last", "where", "negatives", "use", "post"}
"""Many kinds have these, so the manual describes them once and not under each kind."""
NOTE = "`make docs` writes this page from the source."
GENERATORS_INTRODUCTION = (
    "# Generators\n\n"
    f"{NOTE} `playhead generators` prints the same.\n\n"
    "Each entry of `features` has a `kind`, and may have a `name` by which `use` and other "
    "generators refer to it. A key is a\n"
    "column, or a list of columns taken together. `order: 2` adds every pair of the `keys`, "
    "and `order: 3` every triple.\n"
    "Statistics also take a [filter](config.md#aggregates-filters-and-formulas), `where`.\n"
    "[Two recipes](recipes.md#embeddings) describes what the four embeddings share.\n\n"
)
MODELS_INTRODUCTION = (
    "# Models and post-processing\n\n"
    f"{NOTE} [The config](config.md#models) has the settings that all models share.\n\n"
)


def sections(registry, left_out):
    """Return a Markdown section for each kind in a registry, without the settings `left_out`."""
    descriptions = describe(registry)
    for description in descriptions:
        description["settings"] = [
            setting for setting in description["settings"] if setting["name"] not in left_out
        ]
    return as_markdown(descriptions)


def pages():
    """Return the text of each page, by the name of its file."""
    generators = sections(GENERATORS, left_out=SHARED_SETTINGS - {"keys"})
    models = sections(MODELS, left_out=SHARED_SETTINGS)
    steps = sections(STEPS, left_out=SHARED_SETTINGS).replace("## ", "## post: ")
    return {
        "generators.md": GENERATORS_INTRODUCTION + generators,
        "models.md": MODELS_INTRODUCTION + models + "\n" + steps,
    }


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
