"""The command line: each command is a thin wrapper round the Python function of the same name.

So that `playhead --help` is quick, nothing here imports a heavy library until a command runs.
A command's docstring is its help text.
"""

import gc
import io
import json
import logging
import math
import os
import re
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast, override

import typer
from typer import Argument, Option

import playhead
from playhead.base.errors import InputError, printable

if TYPE_CHECKING:
    import pandas as pd

    from playhead.inspection.importance import By
    from playhead.pipelines.results import Results

EXIT_ON_INPUT_ERROR = 2
EXIT_ON_SIGTERM = 128 + signal.SIGTERM
NAMED_JOIN = re.compile(r"[^/#:]+=")
"""The start of NAME=FILE. An = that follows a /, a # or a : is part of a path or a URL."""

app = typer.Typer(
    help=(
        "Leak-free behavioural features and models for logs of who did what, when. "
        "Start with `playhead demo`."
    ),
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Config = Annotated[str, Argument(help="A YAML config.")]
Run = Annotated[str, Argument(help="A folder that `train` wrote.")]
Runs = Annotated[list[str], Argument(help="Runs, and any files of other tools' predictions.")]
Rows = Annotated[str, Argument(help="Rows with the training file's columns.")]
OutTable = Annotated[str, Option(help="A .csv or .parquet file to write.")]
OutRun = Annotated[str, Option(help="A new folder for the run.")]
OutConfig = Annotated[str, Option(help="The config to write.")]
Force = Annotated[bool, Option("--force", help="Replace what is at --out.")]
Json = Annotated[bool, Option("--json", help="Print JSON, not a table.")]
Plugins = Annotated[bool, Option("--allow-plugins", help="Import the plugins that the run names.")]
Joins = Annotated[
    list[str] | None, Option(help="A newer side table, as FILE or NAME=FILE. Repeatable.")
]
Logs = Annotated[
    list[str] | None, Option(help="Newer events of a further log, as NAME=FILE. Repeatable.")
]
Cluster = Annotated[str | None, Option(help="Run on Dask: `local`, or the address of a scheduler.")]
Answers = Annotated[str | None, Option(help="The test rows' labels, to add test scores.")]
On = Annotated[str | None, Option(help="Rank the runs on this later file of labelled rows.")]


def _show_table(title: str, table: pd.DataFrame, as_json: bool) -> None:
    from playhead.inspection.grid import Grid

    Grid.of(title, table).show(as_json)


def _show_scores(results: Results, as_json: bool) -> None:
    if as_json:
        remarks = {"warnings": results.record["warnings"], "notes": results.record["notes"]}
        print(json.dumps(results.metrics | remarks, indent=2))
    else:
        from playhead.inspection.summary import summary

        summary(results).show()


def _show_leaderboard(board: pd.DataFrame, as_json: bool) -> None:
    from playhead.inspection.board import as_grid

    if as_json:
        _show_table("", board, as_json)
    else:
        as_grid(board).show()


def _side_tables(joins: list[str] | None) -> dict[str, str] | list[str] | tuple[()]:
    """Return the files of `--join`: by name if every one is NAME=FILE, or else as they are."""
    if not joins:
        return ()
    if all(NAMED_JOIN.match(join) and not Path(join).exists() for join in joins):
        return dict(join.split("=", 1) for join in joins)
    return joins


def _further_logs(logs: list[str] | None) -> dict[str, str]:
    """Return the files of `--log` by their logs' names."""
    files = {}
    for log in logs or ():
        name, _, file = log.partition("=")
        if not file or name in files:
            raise InputError(f"--log {log}: write NAME=FILE, once for each further log.")
        files[name] = file
    return files


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        from importlib.metadata import version as version_of

        print(version_of("playhead"))
        raise typer.Exit


@app.command()
def demo(
    out: Annotated[str, Option(help="A folder to fill.")] = "playhead-demo",
    rows: Annotated[int, Option(help="How many rows to simulate.")] = 400_000,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Simulate a log, train, print the leaderboard and write the report."""
    _show_leaderboard(playhead.demo(out, rows=rows, force=force), as_json)


@app.command()
def simulate(
    out: Annotated[str, Option(help="A folder to fill.")],
    rows: Annotated[int, Option(help="How many training rows.")] = 100_000,
    seed: Annotated[int, Option(min=0)] = 0,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a Deezer-shaped log, a test file, its answers and a config."""
    best_auc = playhead.simulate(rows, out, seed=seed, force=force)
    if as_json:
        print(json.dumps({"best_auc": None if math.isnan(best_auc) else best_auc}))
    else:
        print(f"No model could pass a test AUC of {best_auc:.4f}.")


@app.command()
def init(
    train: Annotated[
        str, Argument(help="The log: a file, a folder, a quoted glob, a URL or DATABASE#TABLE.")
    ],
    out: OutConfig,
    target: Annotated[str | None, Option(help="The column to predict.")] = None,
    forecast: Annotated[
        str | None,
        Option(help="In place of --target: any, none, count, or such as 'sum(price)'."),
    ] = None,
    horizon: Annotated[str | None, Option(help="How far a forecast looks ahead: 90d.")] = None,
    test: Annotated[
        str | None, Option(help="The rows to predict. Validation mirrors them.")
    ] = None,
    join: Annotated[list[str] | None, Option(help="A side table. Repeatable.")] = None,
    log: Annotated[
        list[str] | None,
        Option(help="A further log of events: FILE, or FILE,user=COL,time=COL. Repeatable."),
    ] = None,
    user: Annotated[list[str] | None, Option(help="The user's column. Repeatable.")] = None,
    item: Annotated[str | None, Option(help="The item's column.")] = None,
    time: Annotated[str | None, Option(help="The column of times.")] = None,
    time_format: Annotated[
        str | None, Option(help="How times are written: ms, or '%d/%m/%Y'.")
    ] = None,
    known: Annotated[
        list[str] | None, Option(help="A column known before the event, or `all`. Repeatable.")
    ] = None,
    outcome: Annotated[
        list[str] | None, Option(help="A column known only after the event. Repeatable.")
    ] = None,
    delay: Annotated[
        str | None, Option(help="How long a label takes to be known: 7d, or 0.")
    ] = None,
    positive: Annotated[
        str | None, Option(help="Of the target's two values, the one to predict.")
    ] = None,
    columns: Annotated[
        str | None, Option(help="The names, as A,B,C, for a file without a header.")
    ] = None,
    separator: Annotated[
        str | None, Option(help="What separates cells: any text, or `whitespace`.")
    ] = None,
    quote: Annotated[
        str | None, Option(help="How quotes are escaped: double, backslash, or none.")
    ] = None,
    encoding: Annotated[str | None, Option(help="The text's encoding, such as cp1251.")] = None,
    sheet: Annotated[str | None, Option(help="The name of a workbook's sheet.")] = None,
    decimal: Annotated[
        str | None, Option(help="The decimal mark, `.` or `,`, for numbers like 1,234.")
    ] = None,
    clock: Annotated[str | None, Option(help="time, order, peel or folds.")] = None,
    recipe: Annotated[str, Option(help="auto, deezer or emi.")] = "auto",
    force: Force = False,
) -> None:
    """Write a commented config from a look at the files."""
    playhead.init(
        train,
        target,
        out,
        forecast=forecast,
        horizon=horizon,
        test=test,
        join=join or (),
        log=log or (),
        user=user,
        item=item,
        time=time,
        time_format=time_format,
        known=known or (),
        outcome=outcome or (),
        delay=delay,
        positive=positive,
        columns=columns or (),
        separator=separator,
        quote=quote,
        encoding=encoding,
        sheet=sheet,
        decimal=decimal,
        clock=clock,
        recipe=recipe,
        force=force,
    )
    logger = logging.getLogger("playhead")
    logger.info("Wrote %s. Read it, then run: playhead train %s --out RUN", out, out)


@app.command()
def train(
    config: Config,
    out: OutRun,
    force: Force = False,
    cluster: Cluster = None,
    as_json: Json = False,
) -> None:
    """Validate, refit and save a run, with predictions for the test file."""
    run = playhead.train(config, out, force=force, cluster=cluster)
    _show_scores(run.results, as_json)


@app.command()
def featurize(
    config: Config,
    out: OutTable,
    test: Annotated[bool, Option("--test", help="The test rows, not the training rows.")] = False,
    cluster: Cluster = None,
) -> None:
    """Write the features alone, for every row, in the file's order."""
    playhead.featurize(config, out, test=test, cluster=cluster)


@app.command()
def predict(
    run: Run,
    file: Rows,
    out: OutTable,
    join: Joins = None,
    log: Logs = None,
    allow_plugins: Plugins = False,
) -> None:
    """Predict rows. Their labels, if any, are ignored."""
    playhead.predict(
        run, file, out, join=_side_tables(join), log=_further_logs(log), allow_plugins=allow_plugins
    )


@app.command()
def replay(
    run: Run,
    file: Rows,
    out: OutTable,
    join: Joins = None,
    log: Logs = None,
    allow_plugins: Plugins = False,
) -> None:
    """Tick by tick: predict labelled rows, then add them to history."""
    playhead.replay(
        run, file, out, join=_side_tables(join), log=_further_logs(log), allow_plugins=allow_plugins
    )


@app.command()
def forecast(
    run: Run,
    out: OutTable,
    at: Annotated[
        str | None, Option(help="The cut-off. By default, the midnight after the last event.")
    ] = None,
    allow_plugins: Plugins = False,
) -> None:
    """Forecast what each user does within the run's horizon."""
    playhead.forecast(run, out, at=at, allow_plugins=allow_plugins)


@app.command()
def observe(
    run: Run,
    file: Rows,
    out: OutRun,
    join: Joins = None,
    log: Annotated[
        str | None, Option(help="The further log that the rows belong to, by its name.")
    ] = None,
    force: Force = False,
    allow_plugins: Plugins = False,
) -> None:
    """Save the same models with more events in their history."""
    side_tables = _side_tables(join)
    playhead.observe(
        run, file, out, join=side_tables, log=log, force=force, allow_plugins=allow_plugins
    )


@app.command()
def score(
    run: Run,
    answers: Annotated[str, Argument(help="The test rows' labels.")],
    allow_plugins: Plugins = False,
    as_json: Json = False,
) -> None:
    """Add the test score to a run."""
    from playhead.pipelines.loading import results_of

    playhead.score(run, answers, allow_plugins=allow_plugins)
    _show_scores(results_of(run), as_json)


@app.command()
def importance(
    run: Run,
    by: Annotated[str, Option(help="feature, generator or key.")] = "feature",
    method: Annotated[
        list[str] | None, Option(help="gain, shap or permutation. Repeatable; all by default.")
    ] = None,
    ablate: Annotated[bool, Option("--ablate", help="Train again without each generator.")] = False,
    top: Annotated[int, Option(min=1, help="Lines for each model in the table.")] = 20,
    allow_plugins: Plugins = False,
    as_json: Json = False,
) -> None:
    """Show what the models lean on."""
    table = playhead.importance(
        run,
        cast("By", by),  # `importance` checks it, and suggests the nearest choice
        methods=method or ["gain", "shap", "permutation"],
        ablate=ablate,
        allow_plugins=allow_plugins,
    )
    if not as_json and not ablate:
        table = table.groupby("model").head(top)
    _show_table("Importance", table, as_json)


@app.command()
def slices(
    run: Run,
    by: Annotated[
        list[str] | None, Option(help="A column. Repeatable; history length by default.")
    ] = None,
    train: Annotated[
        str | None, Option(help="The training file, for columns that the run does not hold.")
    ] = None,
    allow_plugins: Plugins = False,
    as_json: Json = False,
) -> None:
    """Show the validation score for cold and warm users and items, or by any column."""
    table = playhead.slices(run, by or (), train=train, allow_plugins=allow_plugins)
    _show_table("Slices", table, as_json)


@app.command()
def leaderboard(
    runs: Runs,
    answers: Answers = None,
    on: On = None,
    live: Annotated[bool, Option("--live", help="With --on: replay the rows.")] = False,
    by: Annotated[str | None, Option(help="validation or test.")] = None,
    metric: Annotated[str | None, Option(help="Another metric than the runs' own.")] = None,
    allow_plugins: Plugins = False,
    as_json: Json = False,
) -> None:
    """Rank runs, with paired intervals."""
    board = playhead.leaderboard(
        *runs, answers=answers, on=on, live=live, by=by, metric=metric, allow_plugins=allow_plugins
    )
    _show_leaderboard(board, as_json)


@app.command()
def report(
    runs: Runs,
    out: Annotated[str, Option(help="An .html file to write.")],
    answers: Answers = None,
    on: On = None,
    allow_plugins: Plugins = False,
) -> None:
    """Write one self-contained page on the runs."""
    playhead.report(*runs, out=out, answers=answers, on=on, allow_plugins=allow_plugins)


@app.command()
def search(
    config: Config,
    out: OutConfig,
    minutes: Annotated[float, Option(help="The budget.")] = 10,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Try further features and settings, and write the better config."""
    table = playhead.search(config, minutes, out, force=force)
    _show_table("Search", table, as_json)


@app.command()
def generators(as_json: Json = False) -> None:
    """List the generators with their settings."""
    from playhead.api.reference import as_markdown

    descriptions = playhead.generators()
    print(json.dumps(descriptions, indent=2) if as_json else as_markdown(descriptions))


@app.command()
def schema() -> None:
    """Print the JSON Schema of the config, for editors."""
    print(json.dumps(playhead.schema(), indent=2))


class _PlainFormatter(logging.Formatter):
    """Gives a record's message alone, made safe for a terminal, and marks the warnings."""

    @override
    def format(self, record: logging.LogRecord) -> str:
        message = printable(record.getMessage())
        return f"Warning: {message}" if record.levelno >= logging.WARNING else message


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter())
    logger = logging.getLogger("playhead")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.INFO)


def _configure_process() -> None:
    """Make the process-wide settings that suit a command, and that a library must leave alone."""
    # The terminal's encoding may lack a letter of some column's name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports make many objects and no garbage, so collecting often only wastes time.
    gc.set_threshold(200_000)
    # Idle OpenMP threads spin for long by default, so two runs at once would hold each other up.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # Leaving by an exception lets half-written files be cleared away.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(EXIT_ON_SIGTERM))


def main() -> None:
    """Run the command line. A mistake in the input is printed without a traceback."""
    _log_to_stderr()
    _configure_process()
    try:
        app()
    except (InputError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(EXIT_ON_INPUT_ERROR)
    finally:
        gc.freeze()  # or else Python would search every object for garbage as it exits
