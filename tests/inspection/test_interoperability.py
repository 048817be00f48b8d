"""Playhead among other libraries: scikit-learn's pipelines, and Polars' and Arrow's frames."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import FEATURES, config_for
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import playhead


def test_the_transformer_obeys_the_rule_of_history_and_works_in_a_pipeline(log):
    rows = log.dropna(subset="label")
    roles = {"user": "user", "item": "item", "time": "time"}
    X = rows.drop(columns="label")
    y = rows["label"]
    featurizer = playhead.Featurizer(FEATURES, roles)
    expected = playhead.featurize(config_for(rows)).set_axis(rows.index)
    pd.testing.assert_frame_equal(featurizer.fit_transform(X, y), expected)

    splitter = playhead.Splitter({"kind": "cut", "periods": 3}, roles)
    for train, test in splitter.split(X):
        assert X["time"].iloc[train].max() < X["time"].iloc[test].min()

    pipeline = make_pipeline(featurizer, HistGradientBoostingClassifier(max_iter=20))
    scores = cross_val_score(pipeline, X, y, cv=splitter, scoring="roc_auc", error_score="raise")
    assert len(scores) == 3
    assert scores.min() > 0.6


def polars_with_categories(frame):
    return pl.from_pandas(frame).with_columns(pl.col("item").cast(pl.Categorical))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, polars_with_categories])
def test_polars_and_arrow_frames_give_the_same_features(log, convert):
    expected = playhead.featurize(config_for(log))
    pd.testing.assert_frame_equal(playhead.featurize(config_for(convert(log))), expected)
