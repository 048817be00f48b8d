"""The summary of one run that `train` and `score` print."""

from typing import Any

import pandas as pd

from playhead.inspection.grid import Grid
from playhead.pipelines.results import Results
from playhead.tasks.forecast_settings import Forecast


def summary(results: Results) -> Grid:
    """Return a run's warnings, a table of its scores, and notes on what it read and did."""
    warnings = results.record["warnings"]
    other_notes = results.record["notes"][len(warnings) :]  # the notes begin with the warnings
    notes = [*warnings, *_score_notes(results), _what_was_read(results), *other_notes]
    return Grid(results.name, _score_table(results.metrics), notes, warning_count=len(warnings))


def _score_table(metrics: dict[str, Any]) -> pd.DataFrame:
    """Return two metrics for each model, for the blend and for a constant prediction."""
    models = metrics["models"]
    if len(models) > 1:
        scores_by_name = models | {"blend": metrics["scores"]}
    else:  # the run's scores, which are after post-processing, go under its one model's name
        scores_by_name = dict.fromkeys(models, metrics["scores"])
    main_metric = metrics["metric"]
    second_metric = next(name for name in metrics["scores"]["validation"] if name != main_metric)

    lines = []
    baselines = metrics.get("baselines", {}) | {"constant": metrics["constant"]}
    for name, scores_by_part in [*scores_by_name.items(), *baselines.items()]:
        line = {"model": name}
        for metric in (main_metric, second_metric):
            for part, scores in scores_by_part.items():
                line[f"{part} {metric}"] = scores[metric]
        lines.append(line)
    return pd.DataFrame(lines)


def _score_notes(results: Results) -> list[str]:
    metrics = results.metrics
    score = f"{metrics['validation']:.4f}"
    if metrics["validation_margin"] is not None:
        score += f" ± {metrics['validation_margin']:.4f}"
    notes = [
        f"Validation {metrics['metric']} {score} on {metrics['validation_rows']:,} rows; "
        f"{metrics['features']:,} features of {metrics['train_rows']:,} training rows; "
        f"{metrics['seconds']:.1f} s."
    ]
    if backtest := metrics.get("backtest"):
        period_scores = ", ".join(f"{value:.4f}" for value in backtest["scores"])
        notes.append(
            f"Backtest, earliest first: {period_scores}. "
            f"Mean {backtest['mean']:.4f}, spread {backtest['spread']:.4f}."
        )
    if metrics["positive"]:
        target = results.config["data"]["target"]
        notes.append(f"Each prediction is the chance that {target} is {metrics['positive']}.")
    if results.forecast:
        notes += _forecast_notes(results.forecast, metrics["forecast"])
    return notes


def _forecast_notes(forecast: Forecast, found: dict[str, Any]) -> list[str]:
    last = found["totals"][-1]
    notes = [
        f"Each forecast is {forecast.in_words()}, from {found['at']}.",
        f"In validation, from {last['cutoff']}, the forecasts for {last['users']:,} users add up "
        f"to {last['predicted']:,.0f}, and their labels to {last['actual']:,.0f}.",
    ]
    if found["coverage"] is not None:
        notes.append(f"The 80% intervals cover {found['coverage']:.0%} of those with an event.")
    return notes


def _what_was_read(results: Results) -> str:
    read = results.record["read"]
    extent = f"{read['rows']:,} rows"
    if read["users"] > 1:
        extent += f" of {read['users']:,} users"
    if read["times"]:
        first, last = read["times"]
        extent += f", from {first:.10} to {last:.10}"  # ten characters are the date

    sentences = [f"Read {extent}."]
    if read["duplicates"]:
        sentences.append(f"{read['duplicates']:,} rows are exact duplicates. They were kept.")
    if unlabelled := read["blanks"].get(results.config["data"]["target"]):
        sentences.append(f"{unlabelled:,} have no label.")
    for side_table, count in read["matched"].items():
        sentences.append(f"{count:,} match {side_table}.")
    return " ".join(sentences)
