"""The edits that a search tries. Each returns an edited copy, and leaves its document as it is."""

from collections.abc import Iterable

from playhead.auto.document import Document, Entry, label
from playhead.base.settings import as_list
from playhead.features import GENERATORS
from playhead.models import MODELS
from playhead.pipelines.config import Config

UNSCREENED_SETTINGS = ("use", "post", "offset", "negatives")
"""A model's settings that name features, need further ones, or leave training rows out."""


def with_features(
    document: Document, added: list[Entry], helpers: Iterable[Entry] = ()
) -> Document:
    """Add generators, and those of the `helpers` that provide a column which they need.

    A model that names its generators gets the new ones too.
    """
    features = document.entries("features")
    needed_columns = set()
    for entry in added:
        needs = GENERATORS.build(entry).needs(document.config.data)
        needed_columns |= {need.column for need in needs}
    missing_helpers = [
        helper
        for helper in helpers
        if needed_columns & _provided_columns(helper) and helper not in features
    ]
    added = missing_helpers + added
    models = [also_using(model, added) for model in document.entries("models")]
    edited = with_models(document, models)
    edited.replace_entries("features", features + added)
    return edited


def without_features(document: Document, name: str) -> Document:
    """Remove the generators of one name, from the models' `use` too."""
    kept = [entry for entry in document.entries("features") if label(entry) != name]
    edited = document.copy()
    edited.replace_entries("features", kept)
    return without_unknown_uses(edited)


def with_models(document: Document, models: list[Entry]) -> Document:
    """Replace the models."""
    edited = document.copy()
    edited.replace_entries("models", models)
    return edited


def without_unknown_uses(document: Document) -> Document:
    """Remove from each model's `use` the generators that the document lacks."""
    features = document.entries("features")
    known = {entry["kind"] for entry in features} | {label(entry) for entry in features}
    models = document.entries("models")
    for model in models:
        if "use" in model:
            model["use"] = [name for name in as_list(model["use"]) if name in known]
    return with_models(document, models)


def with_derived_columns(document: Document, source: Document) -> Document:
    """Add another document's derived columns before this one's own, whose SQL stands."""
    edited = document.copy()
    logs = [["data", "logs", name] for name in source.get(["data", "logs"], {})]
    for owner in [["data"], *logs]:
        for name, sql in reversed(source.get([*owner, "derive"], {}).items()):
            path = [*owner, "derive", name]
            edited.put(path, document.get(path, default=sql), first=True)
    return edited


def config_for_screening(document: Document, features: list[Entry]) -> Config:
    """Return a config that makes only these features, for the same training rows or more."""
    models = [
        {name: value for name, value in model.items() if name not in UNSCREENED_SETTINGS}
        for model in document.entries("models")
    ]
    edited = document.copy()
    edited.put(["features"], features)
    edited.put(["models"], models)
    edited.put(["post"], [])
    return edited.config


def also_using(model: Entry, features: list[Entry]) -> Entry:
    """Return a model with these generators added to its `use`, if it has one.

    A factorization machine keeps its own inputs.
    """
    if "use" not in model or MODELS.build(model).has_factors:
        return model
    names = [*as_list(model["use"]), *map(label, features)]
    return model | {"use": list(dict.fromkeys(names))}


def _provided_columns(entry: Entry) -> set[str]:
    return {offer.column for offer in GENERATORS.build(entry).provides()}
