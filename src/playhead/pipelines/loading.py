"""Opening a saved run. Its events and states stay on disk until they are needed."""

from pathlib import Path
from typing import Any, NamedTuple

from playhead.base.array_files import open_arrays
from playhead.base.errors import InputError
from playhead.base.places import PathLike
from playhead.data.ids import Vocabulary
from playhead.data.joins import Side
from playhead.data.log import Facts, Log
from playhead.data.reader import Reader
from playhead.data.settings import Data, Need
from playhead.data.sources import fingerprint
from playhead.data.tables import Table
from playhead.features.checkpoint import Checkpoint
from playhead.features.context import FittedGenerators
from playhead.features.engine import Engine
from playhead.history.clocks import Clock, Time
from playhead.history.store import EventStore
from playhead.pipelines import migrations
from playhead.pipelines.config import Config, parse_config
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.folder import Folder, further_folder, generator_file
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
        reader, history = _main_log(folder, config)
        has_intervals = folder.has("models/intervals.npz")
        run = TrainedRun(
            config=config,
            reader=reader,
            history=history,
            validated=_ensemble(folder, config, "validated"),
            final=_ensemble(folder, config, "final"),
            blend=folder.arrays("models/blend"),
            results=_results(folder),
            intervals=folder.arrays("models/intervals") if has_intervals else {},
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


def _main_log(folder: Folder, config: Config) -> tuple[Reader, History]:
    plan = config.plan()
    saved = _SavedLog(folder, "history", folder.contents)
    reader = saved.reader(config.data, config.needs())
    further = {}
    for number, (name, own) in enumerate(plan.further.items()):
        saved_further = _SavedLog(folder, further_folder(number), folder.contents["logs"][name])
        reader.further[name] = saved_further.reader(own.data, config.needs_of(name))
        further[name] = saved_further.history(reader.further[name], Time(), Engine(own))
    learnt = {path: folder.arrays(generator_file(path)) for path in plan.learners}
    engine = Engine(plan, FittedGenerators(learnt, folder.contents["snapshot_edge"]), further)
    return reader, saved.history(reader, config.the_clock, engine)


class _SavedLog(NamedTuple):
    """The main log or a further one, as a run has saved it."""

    folder: Folder
    part: str
    """The folder of its files, within the run's."""
    contents: dict[str, Any]

    def reader(self, data: Data, needs: list[Need]) -> Reader:
        reader = Reader(data, needs, facts=Facts(**self.contents["facts"]))
        for number, join in enumerate(data.joins):
            arrow = self.folder.table(f"{self.part}/side{number}")
            table = Table(f"the run's copy of {join.file}", arrow.column_names, arrow)
            time_format = data.formats.get(join.as_of or "")
            is_new = self.contents["new_sides"][number]
            reader.sides.append(Side(join, number, table, time_format, is_new))
        return reader

    def history(self, reader: Reader, clock: Clock, engine: Engine) -> History:
        schema = self._schema(engine.plan.data, reader.facts)
        if self.folder.format < migrations.FIRST_WITH_STATES:
            return History(clock, engine, migrations.events_in_parquet(self.folder, schema))

        arrays = open_arrays(lambda name: self.folder.file(f"{self.part}/{name}"))
        history = History(clock, engine, EventStore.restore(schema, arrays))
        history.checkpoint = Checkpoint.restore(engine, self.contents["checkpoint"], arrays)
        history.fits_in_memory = self.contents["fits_in_memory"]
        return history

    def _schema(self, data: Data, facts: Facts) -> Log:
        """Return the log with its vocabularies and side tables, but with no arrays yet."""
        labels = self.folder.table(f"{self.part}/ids")
        vocabularies = {
            name: Vocabulary(labels[name][0].values, known)
            for name, known in self.contents["known"].items()
        }
        side_values = self.folder.arrays(f"{self.part}/sides")
        sides = {
            name: (link, side_values[str(number)])
            for number, (name, link) in enumerate(self.contents["sides"].items())
        }
        return Log(data, facts, {}, sides, vocabularies, frozenset(self.contents["outcomes"]))
