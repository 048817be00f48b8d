"""A run as a folder of JSON, Parquet and plain arrays. It holds no code, and needs no file outside it."""

import contextlib
import json
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from playhead.base.arrays import Arrays
from playhead.base.errors import InputError
from playhead.base.files import atomic, locked, refuse_to_replace
from playhead.base.places import PathLike, Place, Url, local_copy, place
from playhead.data.ids import Vocabulary
from playhead.data.joins import Side
from playhead.data.log import Facts, Log
from playhead.data.reader import Reader
from playhead.data.sources import fingerprint
from playhead.data.tables import Table
from playhead.data.writing import RUN_PARTS, refuse_to_overwrite, write_table
from playhead.features.context import FittedGenerators
from playhead.pipelines.config import parse_config
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.migrations import upgrade_results, upgrade_run
from playhead.pipelines.results import Results
from playhead.pipelines.run import Run

FORMAT = 2
UNCHECKED = {"run.json", "config.yaml", "metrics.json", "predictions.csv", "answers.parquet"}
"""Copies for people, and what `score` adds. Every other file must be as it was saved."""

RunLike = Run | PathLike


def check_destination(path: Place, force: bool, inputs: Iterable[Any] = ()) -> None:
    """Even with `force`, only a run is replaced, and none that holds an input."""
    if isinstance(path, Url) and path.exists():
        problem = (
            "An object store cannot swap two folders in one step, so not even --force replaces it"
        )
        raise InputError(f"{path} already exists. {problem}. Choose another --out.")
    refuse_to_replace(path, force)
    if (
        isinstance(path, Path)
        and path.exists()
        and not (path / "run.json").is_file()
        and (path.is_file() or any(path.iterdir()))
    ):
        raise InputError(
            f"{path} exists and is not a run, so --force will not replace it. Choose another --out."
        )
    refuse_to_overwrite(path, inputs)


def save(run: Run, path: Place, force: bool = False) -> None:
    """Files that the user put in a run that this one replaces are kept."""
    with locked(path):
        check_destination(path, force)
        if isinstance(path, Url):
            with atomic(path, replace=False) as folder:
                _write(run, folder)
        else:
            _refuse_to_lose_changes(run, path)
            with atomic(path, force) as folder:
                _write(run, folder)
                _keep_users_files(path, folder)
                version = fingerprint(folder / "run.json")
            run.versions = run.versions | {path.resolve(): version}
    run.path = path
    run.results.name = str(path)


def _refuse_to_lose_changes(run: Run, path: Path) -> None:
    index = path / "run.json"
    version = run.versions.get(path.resolve())
    if version and index.is_file() and fingerprint(index) != version:
        raise InputError(
            f"{path} was replaced after this run was read from it, and saving would lose what is there now. "
            "Load it again and repeat the change, or save to another folder."
        )


def _keep_users_files(old: Path, new: Path) -> None:
    own = RUN_PARTS | ({"predictions.csv"} if (old / "predictions.parquet").exists() else set())
    for entry in old.glob("*"):
        if entry.name in own or (new / entry.name).exists():
            continue
        if entry.is_dir() and not entry.is_symlink():
            shutil.copytree(entry, new / entry.name, symlinks=True)
        else:
            shutil.copy2(entry, new / entry.name, follow_symlinks=False)


def _write(run: Run, folder: Path) -> None:
    log = run.log
    results = run.results
    for part in ("history", "models"):
        (folder / part).mkdir(parents=True)
    (folder / "config.yaml").write_text(run.config.as_yaml(), "utf-8")
    save_scores(results, folder)
    results.validation.to_parquet(folder / "validation.parquet")
    if run.predictions is not None and results.test is not None:
        write_table(run.predictions, folder / "predictions.csv")
        run.predictions.to_parquet(folder / "predictions.parquet")
        results.test.to_parquet(folder / "test.parquet")
    labels = {
        name: pa.ListArray.from_arrays([0, len(v)], v.labels)
        for name, v in log.vocabularies.items()
    }
    tables = {"rows": pa.table(log.arrays), "ids": pa.table(labels)} | {
        f"side{s.number}": s.table.arrow for s in run.reader.sides
    }
    for name, table in tables.items():
        pq.write_table(
            table, folder / f"history/{name}.parquet", use_dictionary=False, compression="zstd"
        )
    named = {f"models/{_file_name(name)}": arrays for name, arrays in run.learnt.arrays.items()}
    for which, ensemble in (("validated", run.validated), ("final", run.final)):
        named |= {f"models/{which}{i}": arrays for i, arrays in enumerate(ensemble.fitted)}
    named |= {
        "models/blend": run.blend,
        "history/sides": {str(i): v for i, (_, v) in enumerate(log.sides.values())},
    }
    for name, arrays in named.items():
        np.savez(folder / f"{name}.npz", allow_pickle=False, **arrays)
    contents = {
        "config": results.config,
        "record": results.record,
        "facts": asdict(log.facts),
        "outcomes": sorted(log.outcomes),
        "known": {name: vocabulary.known for name, vocabulary in log.vocabularies.items()},
        "sides": {name: link for name, (link, _) in log.sides.items()},
        "new_sides": [side.is_new for side in run.reader.sides],
        "snapshot_edge": run.learnt.edge,
    }
    _write_json(contents, folder / "contents.json")
    files = sorted(file for file in folder.rglob("*.*") if file.name not in UNCHECKED)
    digests = {file.relative_to(folder).as_posix(): fingerprint(file) for file in files}
    _write_json({"format": FORMAT, "files": digests}, folder / "run.json")


def save_scores(results: Results, folder: Place) -> None:
    if results.answers is not None:
        with atomic(folder / "answers.parquet") as draft:
            results.answers.to_parquet(draft)
    _write_json(results.metrics, folder / "metrics.json")


class Folder:
    """A saved run. Each file is checked as it is opened."""

    @classmethod
    @contextlib.contextmanager
    def opened(cls, run: PathLike) -> Iterator[Self]:
        """No command replaces it while the block lasts. A run in an object store is read from a copy."""
        home = place(run)
        with locked(home, shared=True), local_copy(home) as path:
            yield cls(path, home)

    def __init__(self, path: Path, home: Place) -> None:
        """`home` is where the user knows it to be."""
        self.path = path
        self.home = home
        if not (self.path / "run.json").exists():
            problem = (
                "is damaged: run.json is missing"
                if (self.path / "contents.json").exists()
                else "is not a run"
            )
            raise InputError(f"{home} {problem}. Name a folder that `playhead train --out` wrote.")
        index = self._json("run.json", "format")
        self.format = index["format"]
        if self.format not in range(1, FORMAT + 1):
            raise InputError(
                f"{home} has run format {self.format}, and this Playhead reads up to {FORMAT}. Upgrade Playhead."
            )
        self.digests = index["files"] if isinstance(index.get("files"), dict) else {}
        self.contents = self._json("contents.json", "config")

    def damaged(self, name: str) -> InputError:
        return InputError(
            f"{self.home} is damaged: {name} is missing or has changed. Copy the run again, or retrain."
        )

    def file(self, name: str) -> Path:
        found = self.path / name
        is_inside = found.is_file() and found.resolve().is_relative_to(self.path.resolve())
        if not is_inside or (
            name not in UNCHECKED and fingerprint(found) != self.digests.get(name)
        ):
            raise self.damaged(name)
        return found

    def _json(self, name: str, *keys: str) -> dict[str, Any]:
        with contextlib.suppress(ValueError):
            if isinstance(
                found := json.loads(self.file(name).read_bytes()), dict
            ) and found.keys() >= set(keys):
                return found
        raise self.damaged(name)

    def table(self, name: str) -> pa.Table:
        try:
            return pq.ParquetFile(self.file(f"{name}.parquet")).read()
        except (pa.ArrowException, OSError):
            raise self.damaged(f"{name}.parquet") from None

    def frame(self, name: str) -> pd.DataFrame | None:
        is_expected = f"{name}.parquet" in self.digests or (self.path / f"{name}.parquet").exists()
        return self.table(name).to_pandas() if is_expected else None

    def arrays(self, name: str) -> Arrays:
        file = self.file(f"{name}.npz")
        try:
            with np.load(file, allow_pickle=False) as saved:
                return dict(saved)
        except ValueError:
            raise self.damaged(f"{name}.npz") from None

    def results(self) -> Results:
        metrics = self._json("metrics.json", "metric", "validation", "scores")
        contents = self.contents
        frames = self.table("validation").to_pandas(), self.frame("test"), self.frame("answers")
        results = Results(str(self.home), contents["config"], metrics, contents["record"], *frames)
        if self.format == 1:
            upgrade_results(results, contents["facts"]["classes"])
        return results


def load(path: RunLike, *, allow_plugins: bool = False) -> Run:
    """Open a saved run. One that names plugins needs `allow_plugins`, since importing them runs their code."""
    if isinstance(path, Run):
        return path
    with Folder.opened(path) as folder:
        run = _read(folder, allow_plugins)
        run.versions = {folder.path.resolve(): fingerprint(folder.path / "run.json")}
    if folder.format == 1:
        upgrade_run(run)
    return run


def _read(folder: Folder, allow_plugins: bool) -> Run:
    contents = folder.contents
    if (plugins := contents["config"].get("plugins")) and not allow_plugins:
        raise InputError(
            f"{folder.home} needs the plugins {plugins}. If you trust that code, pass --allow-plugins."
        )
    config = parse_config(contents["config"], Path())
    facts = Facts(**contents["facts"])
    reader = Reader(config.data, config.needs(), facts=facts)
    for number, (join, is_new) in enumerate(
        zip(config.data.joins, contents["new_sides"], strict=True)
    ):
        arrow = folder.table(f"history/side{number}")
        table = Table(f"the run's copy of {join.file}", arrow.column_names, arrow)
        reader.sides.append(
            Side(join, number, table, config.data.formats.get(join.as_of or ""), is_new)
        )
    rows = folder.table("history/rows")
    labels = folder.table("history/ids")
    side_values = folder.arrays("history/sides")
    log = Log(
        config.data,
        facts,
        {name: np.array(rows[name]) for name in rows.column_names},
        {
            name: (link, side_values[str(i)])
            for i, (name, link) in enumerate(contents["sides"].items())
        },
        {
            name: Vocabulary(labels[name][0].values, known)
            for name, known in contents["known"].items()
        },
        frozenset(contents["outcomes"]),
    )
    plan = config.plan()
    learnt = {
        name: folder.arrays(f"models/{_file_name(name)}")
        for name, g in plan.generators.items()
        if g in plan.learners
    }
    validated, final = (
        Ensemble(config, [folder.arrays(f"models/{which}{i}") for i in range(len(config.models))])
        for which in ("validated", "final")
    )
    return Run(
        config, reader, log, FittedGenerators(learnt, contents["snapshot_edge"]), validated, final, folder.arrays("models/blend"),
        folder.results(), folder.frame("predictions"), folder.home,
    )  # fmt: skip


def results_of(run: RunLike) -> Results:
    """Without opening the history and the models."""
    if isinstance(run, Run):
        return run.results
    with Folder.opened(run) as folder:
        return folder.results()


def classes_of(run: PathLike) -> list[str] | None:
    with Folder.opened(run) as folder:
        return folder.contents["facts"]["classes"]


def _write_json(contents: Any, path: Place) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(contents, indent=2, allow_nan=False) + "\n")


def _file_name(config_path: str) -> str:
    return config_path.replace("[", "").replace("]", "")
