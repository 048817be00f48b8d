"""What `train` and `score` print of one run."""

from collections.abc import Iterator

import pandas as pd

from playhead.inspection.grid import Grid
from playhead.pipelines.results import Results


def summary(results: Results) -> Grid:
    """What is wrong, if anything; then each model's scores beside the blend's, and those of a constant."""
    metrics = results.metrics
    metric = results.metrics["metric"]
    models = results.metrics["models"]
    lines = models | (
        {"blend": metrics["scores"]}
        if len(models) > 1
        else dict.fromkeys(models, metrics["scores"])
    )
    second = next(name for name in metrics["scores"]["validation"] if name != metric)
    frame = pd.DataFrame([
        {"model": name} | {f"{part} {m}": parts[part][m] for m in (metric, second) for part in parts}
        for name, parts in [*lines.items(), ("constant", metrics["constant"])]
    ])  # fmt: skip
    warnings = results.record["warnings"]
    notes = [
        *warnings,
        *_figures(results),
        _what_was_read(results),
        *results.record["notes"][len(warnings) :],
    ]
    return Grid(results.name, frame, notes, warnings=len(warnings))


def _figures(results: Results) -> Iterator[str]:
    metrics = results.metrics
    margin = (
        f" ± {metrics['validation_margin']:.4f}" if metrics["validation_margin"] is not None else ""
    )
    yield (
        f"Validation {metrics['metric']} {metrics['validation']:.4f}{margin} "
        f"on {metrics['validation_rows']:,} rows; "
        f"{metrics['features']:,} features of {metrics['train_rows']:,} training rows; {metrics['seconds']:.1f} s."
    )
    if backtest := metrics.get("backtest"):
        each = ", ".join(f"{score:.4f}" for score in backtest["scores"])
        yield f"Backtest, earliest first: {each}. Mean {backtest['mean']:.4f}, spread {backtest['spread']:.4f}."
    if metrics["positive"]:
        yield f"Each prediction is the chance that {results.config['data']['target']} is {metrics['positive']}."


def _what_was_read(results: Results) -> str:
    read = results.record["read"]
    period = ", from {:.10} to {:.10}".format(*read["times"]) if read["times"] else ""
    users = f" of {read['users']:,} users" if read["users"] > 1 else ""
    sentences = [f"Read {read['rows']:,} rows{users}{period}."]
    if read["duplicates"]:
        sentences.append(f"{read['duplicates']:,} rows are exact duplicates. They were kept.")
    if unlabelled := read["blanks"].get(results.config["data"]["target"]):
        sentences.append(f"{unlabelled:,} have no label.")
    sentences += [f"{count:,} match {name}." for name, count in read["matched"].items()]
    return " ".join(sentences)
