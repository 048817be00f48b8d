"""A saved run's folder: JSON, Parquet and plain arrays. It holds no code, and needs no other file.

`run.json` has the format's number and the SHA-256 of each file. The files of blocks under `history`
are too large to hash whenever a run is opened. So it has their sizes, and each block has a checksum
of its own in `history/arrays.npz`.
"""

import contextlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from playhead.base.arrays import Arrays
from playhead.base.errors import InputError
from playhead.base.files import atomic, locked
from playhead.base.places import PathLike, Place, local_copy, place
from playhead.base.stored import StoredFile
from playhead.data.sources import fingerprint
from playhead.pipelines.results import read_parquet

FORMAT = 4
UNCHECKED = {"run.json", "config.yaml", "metrics.json", "predictions.csv", "answers.parquet"}
"""Copies for people, and what `score` adds. Every other file must be as it was saved."""
BLOCKS_SUFFIX = ".bin"


class Folder:
    """A saved run. Each file is checked as it is read."""

    def __init__(self, path: Path, home: Place) -> None:
        """`home` is where the user knows it to be."""
        self.path = path
        self.home = home
        if not (path / "run.json").exists():
            has_other_parts = (path / "contents.json").exists()
            problem = "is damaged: run.json is missing" if has_other_parts else "is not a run"
            raise InputError(f"{home} {problem}. Name a folder that `playhead train --out` wrote.")
        self._digests: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        index = self.json("run.json", "format")
        self.format = index["format"]
        if self.format not in range(1, FORMAT + 1):
            raise InputError(
                f"{home} has run format {self.format}, and this Playhead reads up to {FORMAT}. "
                "Upgrade Playhead."
            )
        if not all(isinstance(index.get(part, {}), dict) for part in ("files", "sizes")):
            raise InputError(self._damage("run.json"))
        self._digests = index.get("files", {})
        self._sizes = index.get("sizes", {})
        self.contents = self.json("contents.json", "config")

    @classmethod
    @contextlib.contextmanager
    def opened(cls, run: PathLike) -> Iterator[Self]:
        """Keep any command from replacing it meanwhile. One in an object store is copied first."""
        home = place(run)
        with locked(home, shared=True), local_copy(home) as path:
            yield cls(path, home)

    def has(self, name: str) -> bool:
        """Return whether it has a file, or should have."""
        return name in self._digests or (self.path / name).exists()

    def file(self, name: str) -> StoredFile:
        """Open a file, which can then be read even after the folder is replaced."""
        path = self.path / name
        damage = self._damage(name)
        is_inside = path.is_file() and path.resolve().is_relative_to(self.path.resolve())
        is_listed = name in UNCHECKED or name in self._digests or name in self._sizes
        if not (is_inside and is_listed):
            raise InputError(damage)
        file = StoredFile(path, self._digests.get(name), damage)
        if file.size != self._sizes.get(name, file.size):
            raise InputError(damage)
        return file

    def json(self, name: str, *keys: str) -> dict[str, Any]:
        """Read a mapping that must have these keys."""
        contents = self.file(name).read()
        with contextlib.suppress(ValueError):
            found = json.loads(contents)
            if isinstance(found, dict) and found.keys() >= set(keys):
                return found
        raise InputError(self._damage(name))

    def table(self, name: str) -> pa.Table:
        """Read a Parquet file, given without its suffix."""
        return read_parquet(self.file(f"{name}.parquet"))

    def arrays(self, name: str) -> Arrays:
        """Read a file of named arrays, given without its suffix."""
        file = self.file(f"{name}.npz")
        contents = file.read()
        try:
            return dict(np.load(io.BytesIO(contents), allow_pickle=False))
        except ValueError:
            raise InputError(file.damage) from None

    def _damage(self, name: str) -> str:
        problem = f"{name} is missing or has changed"
        return f"{self.home} is damaged: {problem}. Copy the run again, or retrain."


def write_index(folder: Path, known_digests: dict[str, str]) -> None:
    """Write `run.json`, for the files that are in the folder now."""
    digests = {}
    sizes = {}
    for file in sorted(folder.rglob("*.*")):
        if file.name in UNCHECKED:
            continue
        name = file.relative_to(folder).as_posix()
        sizes[name] = file.stat().st_size
        if file.suffix != BLOCKS_SUFFIX:
            digests[name] = known_digests.get(name) or fingerprint(file)
    write_json({"format": FORMAT, "files": digests, "sizes": sizes}, folder / "run.json")


def write_json(contents: Any, path: Place) -> None:
    """Write a file of JSON in one step."""
    with atomic(path) as draft:
        draft.write_text(json.dumps(contents, indent=2, allow_nan=False) + "\n")


def generator_file(config_path: str) -> str:
    """Return the name of what a generator has learnt, such as `models/features2`."""
    return "models/" + config_path.replace("[", "").replace("]", "")


def further_folder(number: int) -> str:
    """Return where a further log lies. It goes by number, since its name may be any text."""
    return f"history/log{number}"
