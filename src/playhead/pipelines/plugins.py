"""Importing the Python files and modules that a config names."""

import importlib
import importlib.util
import sys
from pathlib import Path

from playhead.base.errors import InputError
from playhead.base.places import Place, Url

PLUGIN_MODULE = "playhead_plugin_"
"""A file's module has this name, followed by the file's stem."""


def import_plugin(name: str, folder: Place) -> str:
    """Import a plugin, and return the name under which any folder can find it."""
    if not name.endswith(".py"):
        try:
            return importlib.import_module(name).__name__
        except ModuleNotFoundError as error:
            raise InputError(f"plugins: {error}. Install it, or name a .py file.") from None
    path = Path(name)
    if isinstance(folder, Path):
        path = folder / name
    elif isinstance(folder, Url) and not path.is_absolute():
        raise InputError(f"plugins: {name} must be on this machine. Give its absolute path.")
    path = path.resolve()
    if not path.is_file():
        raise InputError(f"plugins: {path} does not exist.")
    spec = importlib.util.spec_from_file_location(PLUGIN_MODULE + path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return str(path)
