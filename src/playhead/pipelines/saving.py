"""Saving a run."""

import shutil
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from playhead.base.array_files import save_arrays
from playhead.base.errors import InputError
from playhead.base.files import atomic, locked, refuse_to_replace
from playhead.base.places import Place, Url
from playhead.base.stored import StoredFile
from playhead.base.work import thread_limit
from playhead.data.reader import Reader
from playhead.data.sources import fingerprint
from playhead.data.writing import RUN_PARTS, refuse_to_overwrite, write_table
from playhead.pipelines.folder import further_folder, generator_file, write_index, write_json
from playhead.pipelines.history import History
from playhead.pipelines.results import Results
from playhead.pipelines.run import TrainedRun


def check_destination(path: Place, force: bool, inputs: Iterable[Any] = ()) -> None:
    """Refuse a path that is taken. Even `force` replaces only a run, and none with an input."""
    if isinstance(path, Url) and path.exists():
        raise InputError(
            f"{path} already exists. An object store cannot swap two folders in one step, "
            "so not even --force replaces it. Choose another --out."
        )
    refuse_to_replace(path, force)
    if isinstance(path, Path) and path.exists() and not (path / "run.json").is_file():
        is_empty_folder = path.is_dir() and not any(path.iterdir())
        if not is_empty_folder:
            problem = "exists and is not a run, so --force will not replace it"
            raise InputError(f"{path} {problem}. Choose another --out.")
    refuse_to_overwrite(path, inputs)


def save(run: TrainedRun, path: Place, force: bool = False) -> None:
    """Write a run in one step. Files that the user has put in a run that it replaces are kept."""
    with locked(path), thread_limit(run.config.threads):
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


def save_scores(results: Results, folder: Place) -> None:
    """Write the parts of a run that `score` changes."""
    if results.answers is not None:
        with atomic(folder / "answers.parquet") as draft:
            results.answers.to_parquet(draft)
    write_json(results.metrics, folder / "metrics.json")


def _refuse_to_lose_changes(run: TrainedRun, path: Path) -> None:
    index = path / "run.json"
    version = run.versions.get(path.resolve())
    if version and index.is_file() and fingerprint(index) != version:
        raise InputError(
            f"{path} was replaced after this run was read from it, and saving would lose what is "
            "there now. Load it again and repeat the change, or save to another folder."
        )


def _keep_users_files(old: Path, new: Path) -> None:
    own = set(RUN_PARTS)
    if (old / "predictions.parquet").exists():
        own.add("predictions.csv")
    for entry in old.glob("*"):
        if entry.name in own or (new / entry.name).exists():
            continue
        if entry.is_dir() and not entry.is_symlink():
            shutil.copytree(entry, new / entry.name, symlinks=True)
        else:
            shutil.copy2(entry, new / entry.name, follow_symlinks=False)


def _write(run: TrainedRun, folder: Path) -> None:
    (folder / "models").mkdir(parents=True)
    (folder / "config.yaml").write_text(run.config.as_yaml(), "utf-8")
    known_digests = _write_results(run.results, folder)
    _write_models(run, folder)
    contents = {
        "config": run.results.config,
        "record": run.results.record,
        "snapshot_edge": run.history.engine.fitted.edge,
        **_write_history(run.history, run.reader, folder / "history"),
        "logs": {
            name: _write_history(further, run.reader.further[name], folder / further_folder(number))
            for number, (name, further) in enumerate(run.history.further.items())
        },
    }
    write_json(contents, folder / "contents.json")
    write_index(folder, known_digests)


def _write_results(results: Results, folder: Path) -> dict[str, str]:
    """Return the digests of the files that were linked, and so need not be read."""
    save_scores(results, folder)
    predictions = results.table("predictions")
    if predictions is not None:
        write_table(predictions, folder / "predictions.csv")
    digests = {}
    for name in ("validation", "test", "predictions"):
        path = folder / f"{name}.parquet"
        stored = results.tables.get(name)
        if isinstance(stored, StoredFile) and stored.digest and stored.link_to(path):
            digests[path.name] = stored.digest
        elif (frame := results.table(name)) is not None:
            frame.to_parquet(path)
    return digests


def _write_models(run: TrainedRun, folder: Path) -> None:
    files = {"models/blend": run.blend}
    if run.intervals:
        files["models/intervals"] = run.intervals
    for path, arrays in run.history.engine.fitted.arrays.items():
        files[generator_file(path)] = arrays
    for index in range(len(run.config.models)):
        files[f"models/validated{index}"] = run.validated.fitted[index]
        files[f"models/final{index}"] = run.final.fitted[index]
    for name, arrays in files.items():
        np.savez(folder / f"{name}.npz", allow_pickle=False, **arrays)


def _write_history(history: History, reader: Reader, folder: Path) -> dict[str, Any]:
    """Write the events, the states, the ids and the side tables. Return what describes them."""
    folder.mkdir()
    with history.lock:
        history.prepare_to_save()
        checkpoint, states = history.checkpoint.saved()
        save_arrays(history.events.arrays | states, folder)
    schema = history.schema

    labels = {
        name: pa.ListArray.from_arrays([0, len(vocabulary)], vocabulary.labels)
        for name, vocabulary in schema.vocabularies.items()
    }
    tables = {"ids": pa.table(labels)}
    for side in reader.sides:
        tables[f"side{side.number}"] = side.table.arrow
    for name, table in tables.items():
        pq.write_table(table, folder / f"{name}.parquet", use_dictionary=False, compression="zstd")
    side_values = {str(i): values for i, (_, values) in enumerate(schema.sides.values())}
    np.savez(folder / "sides.npz", allow_pickle=False, **side_values)

    return {
        "facts": asdict(schema.facts),
        "outcomes": sorted(schema.outcomes),
        "known": {name: vocabulary.known for name, vocabulary in schema.vocabularies.items()},
        "sides": {name: link for name, (link, _) in schema.sides.items()},
        "new_sides": [side.is_new for side in reader.sides],
        "checkpoint": checkpoint,
        "fits_in_memory": history.fits_in_memory,
    }
