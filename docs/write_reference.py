"""Writes the two reference pages from the settings' own descriptions: `make docs`."""

from pathlib import Path

from playhead.api.reference import as_markdown, describe
from playhead.features import GENERATORS
from playhead.models import MODELS
from playhead.models.post import STEPS

NOTE = "`make docs` writes this page from the source."
SHARED = {"keys", "order", "window", "last", "where", "negatives", "use", "post"}
GENERATORS_START = f"""# Generators

{NOTE} `playhead generators` prints the same.

Each entry of `features` has a `kind`, and may have a `name` by which `use` and other generators refer to it. A key is a
column, or a list of columns taken together. `order: 2` adds every pair of the `keys`, and `order: 3` every triple.
[Two recipes](recipes.md#embeddings) describes what the four embeddings share.

"""
MODELS_START = f"""# Models and post-processing

{NOTE} [The config](config.md#models) has the settings that all models share.

"""


def pages():
    def own(registry, kept=()):
        kinds = describe(registry)
        return as_markdown(
            [
                k | {"settings": [s for s in k["settings"] if s["name"] not in SHARED - set(kept)]}
                for k in kinds
            ]
        )

    steps = own(STEPS).replace("## ", "## post: ")
    return {
        "generators.md": GENERATORS_START + own(GENERATORS, ["keys"]),
        "models.md": MODELS_START + own(MODELS) + "\n" + steps,
    }


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
