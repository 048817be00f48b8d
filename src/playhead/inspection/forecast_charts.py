"""The report's charts for a forecast: lift by decile, and totals by cut-off."""

import numpy as np
import pandas as pd

from playhead.inspection.charts import Chart, Curve, curve_chart
from playhead.pipelines.results import BASELINE, Results

DECILES = 10


def lift_by_decile(rows: pd.DataFrame, column: str) -> Curve:
    """Return each tenth's mean label over that of all rows, the highest predictions first.

    Rows with equal predictions share their mean label, so that their order plays no part.
    """
    labels = rows.groupby(column)["label"].transform("mean").to_numpy()
    order = np.argsort(-rows[column].to_numpy(), kind="stable")
    tenths = np.array_split(labels[order], min(DECILES, len(rows)))
    means = np.array([tenth.mean() for tenth in tenths])
    return Curve(x=np.arange(1, len(means) + 1), y=means / (labels.mean() or 1))


def lift_chart(results: Results) -> Chart:
    """Return the lift of the forecast and of its baselines, on the validation."""
    columns = {"forecast": "prediction"}
    columns |= {name: BASELINE + name for name in results.metrics["baselines"]}
    curves = {name: lift_by_decile(results.validation, column) for name, column in columns.items()}
    caption = "The mean label in each tenth of the users, as a multiple of the mean of all."
    return curve_chart("Lift by decile", caption, "decile, the highest first", curves, style="dots")


def totals_chart(results: Results) -> Chart:
    """Return the forecast and the actual total at each cut-off."""
    totals = pd.DataFrame(results.metrics["forecast"]["totals"])
    seconds = np.array(totals["cutoff"], "datetime64[s]").astype(np.int64)
    days = seconds / 86400
    curves = {
        "forecast": Curve(days, totals["predicted"].to_numpy()),
        "actual": Curve(days, totals["actual"].to_numpy()),
    }
    return curve_chart(
        title="Totals by cut-off",
        caption="The last cut-off is the validation. The models were trained on the others.",
        x_label="cut-off",
        curves=curves,
        style="dots",
        format_x=lambda day: str(np.datetime64(round(day), "D")),
    )
