"""A run as a folder of JSON, YAML, Parquet and plain arrays. It holds no code, and needs no file outside it."""

import contextlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from playhead.base.arrays import Arrays
from playhead.base.errors import InputError
from playhead.base.files import PathLike, atomic, refuse_to_replace
from playhead.data.ids import Vocabulary
from playhead.data.joins import Side
from playhead.data.log import Facts, Log
from playhead.data.reader import Reader
from playhead.data.tables import Table, fingerprint, write_table
from playhead.features.scene import Learnt
from playhead.pipelines.config import parse_config, read_yaml
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.run import Run

FORMAT = 1
UNCHECKED = {"run.json", "metrics.json", "predictions.csv"}
"""Results, which `score` and users may change. Every other file must be as it was saved."""


def check_destination(path: Path, force: bool, inputs: Iterable[Any] = ()) -> None:
    """Even with `force`, only a run is replaced, and none that holds an input."""
    refuse_to_replace(path, force)
    if path.exists() and not (path / "run.json").is_file() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} exists and is not a run, so --force will not replace it. Choose another --out.")
    if any(isinstance(file, Path) and file.resolve().is_relative_to(path.resolve()) for file in inputs):
        raise InputError(f"{path} holds an input of this command. Choose another --out.")


def save(run: Run, path: Path, force: bool = False) -> None:
    check_destination(path, force)
    log = run.log
    with atomic(path, force) as folder:
        for part in ("history", "models"):
            (folder / part).mkdir(parents=True)
        (folder / "config.yaml").write_text(run.config.as_yaml(), "utf-8")
        write_json(run.metrics, folder / "metrics.json")
        if run.predictions is not None:
            write_table(run.predictions, folder / "predictions.csv")
        run.validation.to_parquet(folder / "validation.parquet")
        pq.write_table(pa.table(log.arrays), folder / "history/rows.parquet", use_dictionary=False, compression="zstd")
        labels = pa.table({name: pa.ListArray.from_arrays([0, len(v)], v.labels) for name, v in log.vocabularies.items()})
        pq.write_table(labels, folder / "history/ids.parquet", use_dictionary=False, compression="zstd")
        for side in run.reader.sides:
            pq.write_table(side.table.arrow, folder / f"history/side{side.number}.parquet", compression="zstd")
        _save_arrays({str(i): values for i, (_, values) in enumerate(log.sides.values())}, folder / "history/sides.npz")
        for name, arrays in _named_arrays(run).items():
            _save_arrays(arrays, folder / f"models/{name}.npz")
        files = sorted(file for file in folder.rglob("*.*") if file.name not in UNCHECKED)
        contents = {
            "format": FORMAT,
            "record": run.record,
            "facts": asdict(log.facts),
            "outcomes": sorted(log.outcomes),
            "known": {name: vocabulary.known for name, vocabulary in log.vocabularies.items()},
            "sides": {name: link for name, (link, _) in log.sides.items()},
            "snapshot_edge": run.learnt.edge,
            "files": {file.relative_to(folder).as_posix(): fingerprint(file) for file in files},
        }
        write_json(contents, folder / "run.json")
    run.path = path


def load(path: PathLike, *, allow_plugins: bool = False) -> Run:
    """Open a saved run. One that names plugins needs `allow_plugins`, since importing them runs their code."""
    path = Path(path)
    contents = read_contents(path)

    def file(name: str) -> Path:
        found = path / name
        inside = found.is_file() and found.resolve().is_relative_to(path.resolve())
        if not inside or fingerprint(found) != contents["files"].get(name):
            raise InputError(f"{path} is damaged: {name} is missing or has changed. Copy the run again, or retrain.")
        return found

    def arrays(name: str) -> Arrays:
        with np.load(file(f"{name}.npz")) as saved:
            return dict(saved)

    given = read_yaml(file("config.yaml"))
    if given["plugins"] and not allow_plugins:
        raise InputError(f"{path} needs the plugins {given['plugins']}. If you trust that code, pass --allow-plugins.")
    config, facts = parse_config(given, Path()), Facts(**contents["facts"])
    reader = Reader(config.data, config.needs(), facts=facts)
    for number, join in enumerate(config.data.joins):
        arrow = pq.read_table(file(f"history/side{number}.parquet"))
        reader.sides.append(Side(join, number, Table(f"the run's copy of {join.file}", arrow.column_names, arrow)))
    rows, labels = (pq.read_table(file(f"history/{name}.parquet")) for name in ("rows", "ids"))
    log = Log(
        config.data,
        facts,
        {name: np.array(rows[name]) for name in rows.column_names},
        dict(zip(contents["sides"], zip(contents["sides"].values(), arrays("history/sides").values(), strict=True), strict=True)),
        {name: Vocabulary(labels[name][0].values, known) for name, known in contents["known"].items()},
        frozenset(contents["outcomes"]),
    )
    plan = config.plan()
    learners = [name for name, generator in plan.generators.items() if generator in plan.learners]
    learnt = Learnt({name: arrays(f"models/{_file_name(name)}") for name in learners}, contents["snapshot_edge"])
    validated, final = (
        Ensemble(config, [arrays(f"models/{which}{i}") for i in range(len(config.models))]) for which in ("validated", "final")
    )
    submission = path / "predictions.csv"
    return Run(
        config, reader, log, learnt, validated, final, arrays("models/blend"), read_json(path, "metrics.json"),
        contents["record"], pd.read_parquet(file("validation.parquet")),
        pd.read_csv(submission) if submission.is_file() and not submission.is_symlink() else None, path,
    )  # fmt: skip


def read_contents(path: Path) -> dict[str, Any]:
    if not (path / "run.json").exists():
        raise InputError(f"{path} is not a run: it has no run.json. Name a folder that `playhead train --out` wrote.")
    contents = read_json(path, "run.json")
    if contents.get("format") != FORMAT:
        raise InputError(f"{path} has run format {contents.get('format')}; this Playhead reads {FORMAT}. Upgrade Playhead.")
    return contents


def read_json(path: Path, name: str) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        if not (path / name).is_symlink() and isinstance(found := json.loads((path / name).read_bytes()), dict):
            return found
    raise InputError(f"{path} is damaged: {name} cannot be read. Copy the run again, or retrain.")


def write_json(contents: Any, path: Path) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(contents, indent=2, allow_nan=False) + "\n")


def _named_arrays(run: Run) -> dict[str, Arrays]:
    named = {_file_name(name): arrays for name, arrays in run.learnt.arrays.items()} | {"blend": run.blend}
    for which, ensemble in (("validated", run.validated), ("final", run.final)):
        named |= {f"{which}{i}": arrays for i, arrays in enumerate(ensemble.fitted)}
    return named


def _file_name(config_path: str) -> str:
    return config_path.replace("[", "").replace("]", "")


def _save_arrays(arrays: Arrays, path: Path) -> None:
    np.savez(path, allow_pickle=False, **arrays)
