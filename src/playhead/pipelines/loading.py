"""Opening a saved run. Its events and states stay on disk until they are needed."""

from pathlib import Path

from playhead.base.array_files import open_arrays
from playhead.base.errors import InputError
from playhead.base.places import PathLike
from playhead.data.ids import Vocabulary
from playhead.data.joins import Side
from playhead.data.log import Facts, Log
from playhead.data.reader import Reader
from playhead.data.sources import fingerprint
from playhead.data.tables import Table
from playhead.features.checkpoint import Checkpoint
from playhead.features.context import FittedGenerators
from playhead.features.engine import Engine
from playhead.history.store import EventStore
from playhead.pipelines import migrations
from playhead.pipelines.config import Config, parse_config
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.folder import Folder, generator_file
from playhead.pipelines.history import History
from playhead.pipelines.results import Results
from playhead.pipelines.run import TrainedRun

RunLike = TrainedRun | PathLike


def load(path: RunLike, *, allow_plugins: bool = False) -> TrainedRun:
    """Open a saved run. One that is open already is returned as it is."""
    if isinstance(path, TrainedRun):
        return path
    with Folder.opened(path) as folder:
        plugins = folder.contents["config"].get("plugins")
        if plugins and not allow_plugins:
            raise InputError(
                f"{folder.home} needs the plugins {plugins}. "
                "If you trust that code, pass --allow-plugins."
            )
        config = parse_config(folder.contents["config"], Path())
        reader = _reader(folder, config)
        run = TrainedRun(
            config=config,
            reader=reader,
            history=_history(folder, config, reader.facts),
            validated=_ensemble(folder, config, "validated"),
            final=_ensemble(folder, config, "final"),
            blend=folder.arrays("models/blend"),
            results=_results(folder),
            path=folder.home,
            versions={folder.path.resolve(): fingerprint(folder.path / "run.json")},
        )
    migrations.upgrade_record(run, folder.format)
    return run


def results_of(run: RunLike) -> Results:
    """Return a run's results, without opening its history and its models."""
    if isinstance(run, TrainedRun):
        return run.results
    with Folder.opened(run) as folder:
        results = _results(folder)
    for name in list(results.tables):  # or a leaderboard would hold every run's files open
        results.table(name)
    return results


def classes_of(run: RunLike) -> list[str] | None:
    """Return the target's two values, the positive one last, or None where it is a number."""
    if isinstance(run, TrainedRun):
        return run.reader.facts.classes
    with Folder.opened(run) as folder:
        return folder.contents["facts"]["classes"]


def _results(folder: Folder) -> Results:
    contents = folder.contents
    metrics = folder.json("metrics.json", "metric", "validation", "scores")
    results = Results(str(folder.home), contents["config"], metrics, contents["record"], {})
    for name in ("validation", "test", "predictions", "answers"):
        if name == "validation" or folder.has(f"{name}.parquet"):
            results.tables[name] = folder.file(f"{name}.parquet")
    migrations.upgrade_results(results, folder)
    return results


def _ensemble(folder: Folder, config: Config, which: str) -> Ensemble:
    indexes = range(len(config.models))
    return Ensemble(config, [folder.arrays(f"models/{which}{index}") for index in indexes])


def _reader(folder: Folder, config: Config) -> Reader:
    reader = Reader(config.data, config.needs(), facts=Facts(**folder.contents["facts"]))
    for number, join in enumerate(config.data.joins):
        arrow = folder.table(f"history/side{number}")
        table = Table(f"the run's copy of {join.file}", arrow.column_names, arrow)
        time_format = config.data.formats.get(join.as_of or "")
        is_new = folder.contents["new_sides"][number]
        reader.sides.append(Side(join, number, table, time_format, is_new))
    return reader


def _history(folder: Folder, config: Config, facts: Facts) -> History:
    contents = folder.contents
    plan = config.plan()
    learnt = {path: folder.arrays(generator_file(path)) for path in plan.learners}
    engine = Engine(plan, FittedGenerators(learnt, contents["snapshot_edge"]))
    schema = _schema(folder, config, facts)
    if folder.format < migrations.FIRST_WITH_STATES:
        return History(config.the_clock, engine, migrations.events_in_parquet(folder, schema))

    arrays = open_arrays(lambda name: folder.file(f"history/{name}"))
    history = History(config.the_clock, engine, EventStore.restore(schema, arrays))
    history.checkpoint = Checkpoint.restore(engine, contents["checkpoint"], arrays)
    history.fits_in_memory = contents["fits_in_memory"]
    return history


def _schema(folder: Folder, config: Config, facts: Facts) -> Log:
    """Return the log with its vocabularies and side tables, but with no arrays yet."""
    contents = folder.contents
    labels = folder.table("history/ids")
    vocabularies = {
        name: Vocabulary(labels[name][0].values, known) for name, known in contents["known"].items()
    }
    side_values = folder.arrays("history/sides")
    sides = {
        name: (link, side_values[str(number)])
        for number, (name, link) in enumerate(contents["sides"].items())
    }
    return Log(config.data, facts, {}, sides, vocabularies, frozenset(contents["outcomes"]))
