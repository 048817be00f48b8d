"""The leaderboard: runs ranked on the rows that they share, with what separates them and whether it is noise."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from playhead.inspection.changes import changes
from playhead.inspection.grid import Grid
from playhead.pipelines.results import MEMBER, Results, truth_in
from playhead.validation.metrics import METRICS
from playhead.validation.paired import advantage


def board(entries: list[Results], by: str, metric: str | None = None) -> pd.DataFrame:
    groups: dict[tuple[str, ...], list[Results]] = {}
    for entry in entries:
        is_live = by == "validation" and entry.config["validation"]["live"]
        digest = hashlib.sha256(
            pd.util.hash_pandas_object(
                _rows(entry, by)[["user", "label", "weight"]], index=False
            ).values
        )
        groups.setdefault(
            (digest.hexdigest(), str(is_live), metric or entry.metrics["metric"]), []
        ).append(entry)
    lines = []
    notes = [
        "Behind is the gap to the best. Margin is half its 95% interval, with users or periods resampled."
    ]
    for number, ((*_, name), group) in enumerate(groups.items(), 1):
        ranked = sorted(
            group, key=lambda entry: -METRICS[name].sign * _score(name, _rows(entry, by))
        )
        lines += [
            {"group": number if len(groups) > 1 else None} | line
            for line in _lines(ranked, by, name)
        ]
        notes += _foretold(ranked, name)
    if len(groups) > 1:
        notes.append(
            f"These runs were scored on different rows, or in different ways, so they are ranked in {len(groups)} "
            "separate groups. To rank them together, score them all on one later file with --on FILE."
        )
    frame = pd.DataFrame(lines).astype(
        dict.fromkeys(["group", "rank", "seconds", "features"], "Int64")
    )
    frame.attrs["notes"] = notes
    return frame


def as_grid(frame: pd.DataFrame) -> Grid:
    """For people: each model under its run and the changes below the table."""
    is_member = frame["model"] != ""
    notes = frame.attrs["notes"]
    metrics = frame["metric"].unique()
    shown = frame.assign(run=frame["run"].mask(is_member, "· " + frame["model"])).drop(
        columns="model"
    )
    shown = shown.drop(columns="metric") if len(metrics) == 1 else shown
    notes = [
        f"{run}: {what}"
        for run, what in zip(frame["run"], shown.pop("changes"), strict=True)
        if what
    ] + notes
    return Grid(f"Leaderboard, by {' or '.join(metrics)}", shown, notes)


def _rows(entry: Results, part: str) -> pd.DataFrame:
    return entry.validation if part == "validation" else entry.answers


def _score(metric: str, rows: pd.DataFrame | None, column: str = "prediction") -> float:
    if rows is None or column not in rows:
        return np.nan
    return METRICS[metric](truth_in(rows), rows[column].to_numpy()).value


def _lines(ranked: list[Results], by: str, metric: str) -> Iterator[dict[str, Any]]:
    best = _rows(ranked[0], by)
    truth = truth_in(best)
    reference = next((entry.config for entry in ranked if entry.config), {})
    for rank, entry in enumerate(ranked, 1):
        models = entry.metrics.get("models", {})
        answers = entry.answers
        for model in ["", *(models if len(models) > 1 else ())]:
            column = MEMBER + model if model else "prediction"
            is_best = rank == 1 and not model
            saved = models[model] if model else entry.metrics.get("scores", {})
            gap = advantage(
                metric, truth, best["prediction"].to_numpy(), _rows(entry, by)[column].to_numpy()
            )
            yield {
                "rank": None if model else rank,
                "run": entry.name,
                "model": model,
                "metric": metric,
                **{
                    part: saved.get(part, {}).get(metric) or np.nan
                    for part in ("train", "validation")
                },
                "test": _score(metric, answers, column),
                "public": _score(
                    metric, None if answers is None else answers[answers["public"]], column
                ),
                "private": _score(
                    metric, None if answers is None else answers[~answers["public"]], column
                ),
                "behind": np.nan if is_best else gap.value,
                "margin": np.nan if is_best else gap.margin,
                "tied": not is_best and not gap.excludes_zero,
                "seconds": None if model or not entry.config else round(entry.metrics["seconds"]),
                "features": None if model else entry.metrics.get("features"),
                "changes": "" if model or not entry.config else changes(reference, entry.config),
            }


def _foretold(ranked: list[Results], metric: str) -> list[str]:
    scored = [entry for entry in ranked if entry.answers is not None and entry.config]
    if not scored:
        return []
    validation, test = (
        np.array([_score(metric, _rows(entry, part)) for entry in scored])
        for part in ("validation", "test")
    )
    note = f"Test {metric} lies {np.mean(test - validation):+.4f} from validation on average."
    agreement = np.sign(validation[:, None] - validation) * np.sign(test[:, None] - test)
    if pairs := np.count_nonzero(agreement) // 2:
        note += f" Validation put {(agreement > 0).sum() // 2} of {pairs} pairs of runs in the test's order."
    return [note]
