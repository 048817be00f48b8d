"""`train` on a cluster. This process holds the ids, the rows to predict, and samples of the training rows."""

import tempfile
from dataclasses import replace
from typing import Any

import numpy as np

from playhead.base.arrays import Array, Arrays, rows_where
from playhead.base.places import PathLike
from playhead.base.work import Stopwatch
from playhead.data.log import Log
from playhead.distributed.dataset import Phase
from playhead.distributed.ordering import LATER, TICK, by_user, hands_of, ticked
from playhead.distributed.partitions import Partition, discard
from playhead.distributed.reading import Coded, read_log
from playhead.distributed.schedule import Schedule, refuse_what_does_not_split
from playhead.distributed.splitting import TRAINS, Split, flags_of, split, with_choices
from playhead.distributed.workers import Workers
from playhead.features.context import FittedGenerators
from playhead.history.clocks import Ticks
from playhead.pipelines import record
from playhead.pipelines.config import Config
from playhead.pipelines.ensemble import Ensemble
from playhead.pipelines.history import History, with_metric
from playhead.pipelines.results import Results
from playhead.pipelines.run import Run
from playhead.pipelines.trial import Trial


def train_on(cluster: Any, config: Config, out: PathLike | None, stage: Stopwatch) -> Run:
    refuse_what_does_not_split(config)
    with Workers.open(cluster, out) as workers:
        with stage("reading"):
            coded = read_log(workers, config)
            coded = replace(
                coded, config=with_metric(coded.config, coded.labels, coded.blank.is_classification)
            )
            table = None if config.data.test is None else coded.reader.table(config.data.test)
            test = None if table is None else coded.reader.later_log(table, coded.blank)
            job = coded.job(workers.folder, test)
            phase = Phase(workers, shared := workers.share(job), job, Schedule.of(job), [], [])
        with stage("splitting"):
            shards = by_user(workers, shared, coded.slices)
            shards = workers.map("ticking", ticked, shared, shards)
            parts = split(workers, shared, job, shards)
            past = with_choices(workers, shared, job, parts.past, parts.held)
        with stage("features"):
            phase = phase.swept(past, parts.held, parts.scored, job.config.the_validation.live)
            phase = phase.with_loss_chosen()
        validated = Ensemble.fit(coded.config, phase.fit, stage)
        with stage("scoring"):
            results, blend = _results(coded, phase, parts, validated)
            phase.discard()
            discard(past)

        with stage("refit features"):
            whole = with_choices(workers, shared, job, shards)
            phase = phase.swept(whole, test, np.ones(len(test or ()), bool))
        final = Ensemble.fit(coded.config, phase.fit, stage, validated)
        reader = replace(coded.reader, data=coded.config.data)
        run = Run(
            coded.config,
            reader,
            _mapped(workers, coded),
            FittedGenerators(),
            validated,
            final,
            blend,
            results,
        )
        run.note_usual_gaps()
        if table is not None and test is not None:
            with stage("predicting"):
                _predict(run, phase, shards, table, test)
    return run


def _results(
    coded: Coded, phase: Phase, parts: Split, validated: Ensemble
) -> tuple[Results, Arrays]:
    """Those of a trial that has every validation row's prediction, but only samples of the features."""
    config = coded.config
    job = phase.job
    rows, members, for_steps = phase.predict(validated)
    (train, arrays) = phase.sample(TRAINS)
    live = config.the_validation.live
    past = History(config, job.log(arrays), Ticks(arrays[TICK], arrays[TICK]))
    chosen = [arrays[flags_of(i)[0]] for i in range(len(config.models))]
    ticks = config.the_clock.later_ticks(job.blank, parts.held, live).events[rows] * live
    trial = Trial(
        past, FittedGenerators(), chosen, train_rows=np.arange(len(train)), train=train, held=parts.held.take(rows),
        held_rows=parts.held_rows[rows], held_ticks=ticks, validation=phase.sample(LATER)[0],
    )  # fmt: skip
    shaped = _of_some_users(phase, parts.past, parts.held)
    facts = record.facts(
        trial, shaped, record.what_was_read(coded.blank, parts.tallies), coded.notes
    )
    predictions = validated.finish(trial.blended(members), for_steps)
    results, blend = record.results(trial, validated, members, predictions, facts)
    results.metrics["train_rows"] = sum(phase.count(TRAINS))
    return results, blend


def _predict(run: Run, phase: Phase, shards: list[Partition], table: Any, test: Log) -> None:
    if not len(test):
        run.keep_test(table, test, np.zeros((len(run.final.fitted), 0)), np.zeros(0))
        return
    rows, members, for_steps = phase.predict(run.final)
    back = np.argsort(rows)
    (some, theirs) = _of_some_users(phase, shards, test)
    run.keep_test(
        table, test, members[:, back], run.final.blended(run.blend, members, for_steps)[back]
    )
    run.results.add_warnings(replace(run, log=some).doubts(theirs))
    run.record["drift"] = record.drift(phase.sample(TRAINS)[0], phase.sample(LATER)[0], "test")


def _of_some_users(phase: Phase, shards: list[Partition], later: Log) -> tuple[Log, Log]:
    """The largest shard, and the rows to predict that belong in it: enough to tell their shape."""
    log = replace(phase.job.log(max(shards, key=len).read()), part_of=None)
    hand = hands_of(log.users.codes[:1], len(shards))
    theirs = rows_where(hands_of(later.users.codes, len(shards)) == hand)
    return log, later.take(theirs) if len(theirs) else later


def _mapped(workers: Workers, coded: Coded) -> Log:
    """The whole log, in files that are read as they are needed, and vanish with it."""

    def mapped(name: str) -> Array:
        with tempfile.TemporaryFile(dir=workers.folder.parent) as file:
            file.writelines(partition.read_one(name).data for partition in coded.slices)
            file.flush()
            return np.asarray(np.memmap(file, coded.blank.arrays[name].dtype, "c"))

    return replace(
        coded.blank,
        data=coded.config.data,
        arrays={n: mapped(n) for n in coded.blank.arrays},
        part_of=None,
    )
