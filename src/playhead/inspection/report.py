"""`report`: one HTML page on some runs, which needs nothing but a browser."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from playhead.base.arrays import Array
from playhead.base.files import atomic
from playhead.base.places import PathLike, place
from playhead.base.settings import SECOND
from playhead.base.work import Stopwatch, thread_limit
from playhead.data.log import Log
from playhead.data.sources import read_table
from playhead.data.writing import refuse_to_overwrite, require_suffix
from playhead.history.rounds import count_rounds
from playhead.inspection.answers import add_test_scores, label_test_rows, predict_labelled_file
from playhead.inspection.board import as_grid
from playhead.inspection.charts import BarChart, Chart, Curve, bar_chart, curve_chart, format_number
from playhead.inspection.compare import leaderboard, split_entrants
from playhead.inspection.curves import calibration_curve, residual_curve, roc_curve
from playhead.inspection.forecast_charts import lift_chart, totals_chart
from playhead.inspection.grid import Grid, templates
from playhead.inspection.importance import By, Inspection
from playhead.inspection.slices import slices
from playhead.inspection.summary import summary
from playhead.pipelines.config import Config
from playhead.pipelines.loading import load, results_of
from playhead.pipelines.record import drift
from playhead.pipelines.results import truth_in
from playhead.pipelines.run import TrainedRun
from playhead.validation.metrics import METRICS, Truth

MOST_SECTIONS = 4
BINS = 40
SECONDS_PER_DAY = 86400
MOST_DAYS_WITH_HOURS = 4
"""On a log this short, several ticks of a time axis may fall on one date, so they show the hour."""


@dataclass(frozen=True)
class Section:
    """All that the page shows of one run."""

    metrics: dict[str, Any]
    summary: Grid
    charts: list[Chart]
    bar_charts: list[BarChart]
    slices: Grid
    config: str
    """As YAML, without the defaults."""


class _RowAxis(NamedTuple):
    """The x axis of a histogram of the log's rows."""

    label: str
    values: Array
    """Where each row lies on it."""
    bin_edges: Array
    format_value: Callable[[float], str]


def report(
    *runs: Any,
    out: PathLike | None = None,
    answers: Any = None,
    on: Any = None,
    allow_plugins: bool = False,
) -> str:
    """Return an HTML page with the leaderboard, and a close look at each of the four best runs.

    With `answers` or `on`, every test figure on the page is for that file. No run is changed.

    Args:
        *runs: Runs, their folders, or lists of these. A file or frame of another tool's
            predictions for the test rows may stand among them.
        out: An .html file to write the page to.
        answers: The labels of the runs' test rows, as `score` takes them, to add test scores.
        on: A later file or frame of labelled rows, to score all the runs on in place of `answers`.
        allow_plugins: Import the plugins that saved runs name, which runs their code.
    """
    if out is not None:
        require_suffix(out, ".html", ".htm")
        refuse_to_overwrite(out)
    board = leaderboard(*runs, answers=answers, on=on, allow_plugins=allow_plugins)
    trained = split_entrants(runs).runs
    ranks = board.dropna(subset="rank").groupby("run")["rank"].min()
    best_first = sorted(trained, key=lambda run: ranks.get(results_of(run).name, 0))
    sections = [
        _section(load(run, allow_plugins=allow_plugins), answers, on)
        for run in best_first[:MOST_SECTIONS]
    ]

    first = results_of(trained[0])
    template = templates().get_template("report.html")
    page = template.render(
        target=first.forecast.in_words() if first.forecast else first.config["data"]["target"],
        is_forecast=bool(first.forecast),
        positive=first.metrics["positive"],
        run_count=len(trained),
        board=as_grid(board),
        sections=sections,
    )
    if out is not None:
        with atomic(place(out)) as file:
            file.write_text(page, "utf-8")
    return page


def _section(run: TrainedRun, answers: Any, on: Any) -> Section:
    # The test figures go into a copy, so that the caller's run stays as it is.
    results = run.results.copy()
    run = replace(run, results=results)
    inspection = Inspection(run)
    if on is not None:
        predicted = predict_labelled_file(run, on, live=False)
        add_test_scores(results, predicted.answers)
        results.record["drift"] = drift(
            inspection.holdout.training.features, predicted.features, "test"
        )
    elif answers is not None:
        add_test_scores(results, label_test_rows(run, results, read_table(answers)))

    with thread_limit(run.config.threads), Stopwatch()(f"inspecting {results.name}"):
        importance_charts = _importance_charts(inspection)
        slice_scores = slices(run)
    if results.forecast:
        charts = [lift_chart(results), totals_chart(results)]
    else:
        charts = [_row_roles_chart(inspection)]
    return Section(
        metrics=run.metrics,
        summary=summary(results),
        charts=[*charts, *_fit_charts(run), *_learning_charts(run)],
        bar_charts=[*importance_charts, *_drift_charts(run)],
        slices=Grid("Validation score by slice", slice_scores),
        config=run.config.as_yaml(defaults=False),
    )


def _importance_charts(inspection: Inspection) -> list[BarChart]:
    caption = "The mean size of its contribution to a prediction (SHAP)."
    charts = []
    for by in get_args(By):
        table = inspection.importance(by, ["shap"])
        first_model = table["model"].iloc[0]  # the blend, or else the only model
        shown = table[table["model"] == first_model].dropna(subset="shap")
        if len(shown):
            charts.append(bar_chart(f"Importance by {by}", caption, shown[by], shown["shap"]))
    return charts


def _drift_charts(run: TrainedRun) -> list[BarChart]:
    """Return a chart of the features that drift most, or none if no drift was measured."""
    recorded = run.record["drift"]
    gaps = pd.Series(recorded["features"], dtype=float).sort_values(ascending=False)
    if gaps.empty:
        return []
    caption = "The widest gap between the two distributions, from 0 to 1. Counts always grow."
    return [bar_chart(f"Drift from training to {recorded['to']}", caption, gaps.index, gaps)]


def _row_roles_chart(inspection: Inspection) -> Chart:
    """Return a histogram of the log's rows: which were history alone, trained on, or validated."""
    config = inspection.run.config
    log = inspection.run.training_log
    is_validation = np.zeros(len(log), bool)
    is_validation[inspection.holdout.validation.queries.rows] = True
    is_training = np.zeros(len(log), bool)
    is_training[inspection.holdout.training.queries.rows] = True

    # Each area is drawn over the one before, so it includes the rows of those that follow it.
    layers = {
        "history alone": np.ones(len(log), bool),
        "training": is_training | is_validation,
        "validation": is_validation,
    }
    axis = _row_axis(config, log)
    curves = {
        name: _histogram_outline(axis.values[rows], axis.bin_edges) for name, rows in layers.items()
    }
    caption = f"The {config.the_clock.kind} clock, and {config.the_validation.kind} validation."
    return curve_chart(
        "Which rows did what", caption, axis.label, curves, style="area", format_x=axis.format_value
    )


def _row_axis(config: Config, log: Log) -> _RowAxis:
    """Return the axis that best shows the split: rounds, time, or the place in the file."""
    clock = config.the_clock
    position = clock.position(log)
    if config.the_validation.kind == "last_n":
        # Negated, so that the latest round is on the right. Each round has a bin of its own.
        rounds = -count_rounds(log.users.codes, position, clock.matching(log))
        edges = np.arange(max(rounds.min(), -BINS), 1) - 0.5
        return _RowAxis("rounds back from each user's last", rounds, edges, _format_unsigned)
    if log.data.time and clock.kind != "order":
        days = position / SECOND / SECONDS_PER_DAY
        is_short = float(np.ptp(days)) <= MOST_DAYS_WITH_HOURS
        format_day = partial(_format_day, with_hour=is_short)
        return _RowAxis("time", days, _even_bin_edges(days), format_day)
    return _RowAxis("place in the file", position, _even_bin_edges(position), _format_unsigned)


def _even_bin_edges(values: Array) -> Array:
    # A few stray rows from long before would squeeze all the others into the last bin.
    return np.linspace(np.quantile(values, 0.001), values.max(), BINS + 1)


def _format_unsigned(value: float) -> str:
    return format_number(abs(value))


def _format_day(day: float, with_hour: bool) -> str:
    moment = np.datetime64(round(day * SECONDS_PER_DAY), "s")
    return str(np.datetime_as_string(moment, unit="m" if with_hour else "D"))


def _histogram_outline(values: Array, bin_edges: Array) -> Curve:
    """Return the stepped top of a histogram, with a point at both edges of each bin."""
    counts, _ = np.histogram(values, bin_edges)
    return Curve(x=np.repeat(bin_edges, 2)[1:-1], y=np.repeat(counts, 2))


def _fit_charts(run: TrainedRun) -> list[Chart]:
    """Return the ROC chart, or for amounts that of the residuals, and the calibration chart."""
    if METRICS[run.metrics["metric"]].for_classification:
        error_chart = curve_chart(
            title="ROC",
            caption="The share of positives found, against that of negatives.",
            x_label="false positive rate",
            curves=_validation_and_test_curves(run, roc_curve),
            diagonal=True,
        )
    else:
        error_chart = curve_chart(
            title="Residuals",
            caption="The share of rows with each error.",
            x_label="label − prediction",
            curves=_validation_and_test_curves(run, residual_curve),
        )
    calibration_chart = curve_chart(
        title="Calibration",
        caption="The mean label in each tenth of the predictions.",
        x_label="prediction",
        curves=_validation_and_test_curves(run, calibration_curve),
        style="dots",
        diagonal=True,
    )
    return [error_chart, calibration_chart]


def _validation_and_test_curves(
    run: TrainedRun, make_curve: Callable[[Truth, Array], Curve]
) -> dict[str, Curve]:
    parts = {"validation": run.results.validation, "test": run.results.answers}
    return {
        name: make_curve(truth_in(rows), rows["prediction"].to_numpy())
        for name, rows in parts.items()
        if rows is not None
    }


def _learning_charts(run: TrainedRun) -> list[Chart]:
    """Return a chart of the models' learning curves, or none if no model has one."""
    curves = {}
    for name, fitted in zip(run.config.model_names, run.validated.fitted, strict=True):
        losses = fitted.get("curve", ())
        if len(losses) > 1:
            curves[name] = Curve(x=np.arange(1, len(losses) + 1), y=np.asarray(losses))
    if not curves:
        return []
    caption = "The loss on rows kept aside to know when to stop or, without any, on training rows."
    return [curve_chart("Learning curves", caption, "trees or epochs", curves)]
