"""`report`: one page on some runs, which needs nothing but a browser."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.files import atomic
from playhead.base.places import PathLike, place
from playhead.base.settings import SECOND, as_list
from playhead.base.work import Stopwatch, thread_limit
from playhead.data.sources import read_table
from playhead.data.writing import refuse_to_overwrite, require_suffix
from playhead.history.rounds import count_rounds
from playhead.inspection import charts
from playhead.inspection.board import as_grid
from playhead.inspection.charts import Chart, chart
from playhead.inspection.compare import add_test_scores, answered, is_run, leaderboard, predicted
from playhead.inspection.grid import Grid, templates
from playhead.inspection.importance import Inspection
from playhead.inspection.slices import slices
from playhead.inspection.summary import summary
from playhead.pipelines.record import drift
from playhead.pipelines.results import truth_in
from playhead.pipelines.run import Run
from playhead.pipelines.store import load, results_of

MOST_RUNS = 4
MOST_BARS = 15
BINS = 40


def report(
    *runs: Any,
    out: PathLike | None = None,
    answers: Any = None,
    on: Any = None,
    allow_plugins: bool = False,
) -> str:
    """The leaderboard, then a close look at each of the best few runs. Returns the page, and writes it to `out`."""
    if out is not None:
        require_suffix(out, ".html", ".htm")
        refuse_to_overwrite(out)
    board = leaderboard(*runs, answers=answers, on=on, allow_plugins=allow_plugins)
    own = [run for group in runs for run in as_list(group) if is_run(run)]
    ranks = board.dropna(subset="rank").groupby("run")["rank"].min()
    best = sorted(own, key=lambda run: ranks.get(results_of(run).name, 0))[:MOST_RUNS]
    sections = [_section(load(run, allow_plugins=allow_plugins), answers, on) for run in best]
    first = results_of(own[0])
    heading = {
        "target": first.config["data"]["target"],
        "positive": first.metrics["positive"],
        "count": len(own),
    }
    page = (
        templates()
        .get_template("report.html")
        .render(board=as_grid(board), runs=sections, **heading)
    )
    if out is not None:
        with atomic(place(out)) as file:
            file.write_text(page, "utf-8")
    return page


def _section(run: Run, answers: Any, on: Any) -> dict[str, Any]:
    """With `answers` or `on`, every test figure is for that file. The run itself stays as it is."""
    results = replace(run.results, metrics=copy.deepcopy(run.metrics), record=dict(run.record))
    run = replace(run, results=results)
    inspection = Inspection(run)
    if on is not None:
        rows, features = predicted(run, on, live=False)
        add_test_scores(results, rows)
        results.record["drift"] = drift(inspection.trial.train, features, "test")
    elif answers is not None:
        add_test_scores(results, answered(run, results, read_table(answers)))
    with thread_limit(run.config.threads), Stopwatch()(f"inspecting {results.name}"):
        tables = {by: inspection.importance(by, ["shap"]) for by in ("feature", "generator", "key")}
        by_slice = slices(run)
    bars = [
        _bars(
            f"Importance by {by}",
            "The mean size of its contribution to a prediction (SHAP).",
            own[by],
            own["shap"],
        )
        for by, table in tables.items()
        if len(own := table[table["model"] == table["model"].iloc[0]].dropna(subset="shap"))
    ]
    if len(
        gaps := pd.Series(run.record["drift"]["features"], dtype=float).sort_values(ascending=False)
    ):
        caption = "The widest gap between the two distributions, from 0 to 1. Counts always grow."
        bars.append(
            _bars(f"Drift from training to {run.record['drift']['to']}", caption, gaps.index, gaps)
        )
    return {
        "metrics": run.metrics,
        "summary": summary(results),
        "charts": [_rows_chart(inspection), *_fit_charts(run), *_learning_curves(run)],
        "bars": bars,
        "slices": Grid("Validation score by slice", by_slice),
        "config": run.config.as_yaml(defaults=False),
    }


def _bars(title: str, caption: str, names: Any, values: pd.Series) -> dict[str, Any]:
    lines = [
        (name, value, 100 * value / (values.max() or 1))
        for name, value in zip(names, values, strict=True)
    ]
    return {"title": title, "caption": caption, "lines": lines[:MOST_BARS]}


def _rows_chart(inspection: Inspection) -> Chart:
    config = inspection.history.config
    log = inspection.history.log
    clock = config.the_clock
    trial = inspection.trial
    position = clock.position(log)
    trains, validates = np.zeros((2, len(log)), bool)
    validates[trial.held_rows] = True
    trains[np.flatnonzero(~inspection.run.held_out())[trial.train_rows]] = True
    is_timed = bool(log.data.time) and clock.kind != "order"
    x, label = (position / SECOND / 86400, "time") if is_timed else (position, "place in the file")
    edges = np.linspace(np.quantile(x, 0.001), x.max(), BINS + 1)
    by_rounds = config.the_validation.kind == "last_n"
    if by_rounds:
        x = -count_rounds(log.users.codes, position, clock.matching(log))
        label = "rounds back from each user's last"
        edges = np.arange(max(x.min(), -BINS), 1) - 0.5

    def names(value: float) -> str:
        if is_timed and not by_rounds:
            return str(np.datetime64(round(value * 86400), "s"))[: 10 if np.ptp(x) > 4 else 16]
        return f"{abs(value):,g}"

    layers = {
        "history alone": np.ones(len(log), bool),
        "training": trains | validates,
        "validation": validates,
    }
    series = {
        name: (np.repeat(edges, 2)[1:-1], np.repeat(np.histogram(x[rows], edges)[0], 2))
        for name, rows in layers.items()
    }
    caption = f"The {clock.kind} clock, and {config.the_validation.kind} validation."
    return chart("Which rows did what", caption, label, series, "area", x_names=names)


def _fit_charts(run: Run) -> list[Chart]:
    parts = {"validation": run.results.validation, "test": run.results.answers}
    scored = {
        name: (truth_in(rows), rows["prediction"].to_numpy())
        for name, rows in parts.items()
        if rows is not None
    }

    def series(curve: Any) -> dict[str, Any]:
        return {name: curve(*rows) for name, rows in scored.items()}

    caption = "The mean label in each tenth of the predictions."
    calibration = chart(
        "Calibration", caption, "prediction", series(charts.calibration), "dots", guide=True
    )
    if run.log.is_classification:
        caption = "The share of positives found, against that of negatives."
        return [
            chart("ROC", caption, "false positive rate", series(charts.roc), guide=True),
            calibration,
        ]
    return [
        chart(
            "Residuals",
            "The share of rows with each error.",
            "label − prediction",
            series(charts.residuals),
        ),
        calibration,
    ]


def _learning_curves(run: Run) -> list[Chart]:
    curves = {
        name: fitted.get("curve", ())
        for name, fitted in zip(run.config.model_names, run.validated.fitted, strict=True)
    }
    series = {
        name: (np.arange(1, len(curve) + 1), np.asarray(curve))
        for name, curve in curves.items()
        if len(curve) > 1
    }
    caption = "The loss on rows kept aside to know when to stop or, without any, on training rows."
    return [chart("Learning curves", caption, "trees or epochs", series)] if series else []
