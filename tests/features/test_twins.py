"""Each statistic against a slow, obvious twin, on logs full of ties and blanks."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from conftest import featurize
from hypothesis import given, settings
from hypothesis import strategies as st

from playhead.base import shuffle
from playhead.base.sorting import sort_rows
from playhead.data.ids import Vocabulary
from playhead.testing import sample_log

KEYS = [["user"], ["user", "genre"], ["genre", "flow", "item"]]


def rounds_of(frame, matching):
    """Counted from the end, as the manual has it."""
    rounds = []
    for row in frame.itertuples():
        times = sorted(set(frame.time[(frame.user == row.user) & matching]))
        earlier = [time for time in times if time <= row.time]
        rounds.append(len(times) - len(earlier) + 1 if earlier else np.inf)
    return np.array(rounds)


def starts_a_run(frame):
    starts = []
    for row in frame.itertuples():
        before = frame[(frame.user == row.user) & (frame.time < row.time)]
        starts.append(row.flow == 1 and not before.flow[before.time == before.time.max()].any())
    return np.array(starts)


CLOCKS = {
    "time": ({"kind": "time"}, lambda frame: frame.time.to_numpy()),
    "blocks": (
        {"kind": "time", "refresh": "10m"},
        lambda frame: -((frame.time.max() - frame.time) // 600).to_numpy(),
    ),
    "fixed blocks": (
        {"kind": "time", "refresh": "1h", "at": "03:15"},
        lambda frame: np.ceil((frame.time - 900) / 3600).to_numpy(),
    ),
    "order": ({"kind": "order"}, lambda frame: np.arange(len(frame))),
    "order in blocks": (
        {"kind": "order", "refresh": 7},
        lambda frame: -(np.arange(len(frame))[::-1] // 7),
    ),
    "peel": ({"kind": "peel"}, lambda frame: -rounds_of(frame, True)),
    "peel where": (
        {"kind": "peel", "where": {"flow": 1}},
        lambda frame: -rounds_of(frame, frame.flow == 1),
    ),
    "peel first": (
        {"kind": "peel", "where": {"flow": [1]}, "first": True},
        lambda frame: -rounds_of(frame, starts_a_run(frame)),
    ),
}
"""Each clock's settings, and a twin that gives the rows' ticks."""


def twin(frame, key, statistic, ticks=None):
    """Return `statistic(row, the visible rows with its key, all visible rows)` for each row."""
    if ticks is None:
        ticks = frame.time.to_numpy()
    keys = frame[key].astype(object).fillna("blank").to_numpy()
    lines = []
    for i, row in enumerate(frame.itertuples()):
        is_seen = ticks < ticks[i]
        has_key = (keys == keys[i]).all(axis=1)
        lines.append(statistic(row, frame[is_seen & has_key], frame[is_seen]))
    return np.array(lines, float).reshape(len(frame), -1)


def last_two(values):
    """Return the last value and the one before it, with blanks for those that are lacking."""
    return [*values[::-1], np.nan, np.nan][:2]


def smoothed(own, seen, alpha=10):
    return (own.sum() + alpha * seen.mean()) / (own.count() + alpha)


def assert_same(found, expected):
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-4, atol=1e-5)


@pytest.fixture
def tied():
    return sample_log(120, seed=3)


@pytest.fixture
def untied(tied):
    """In the order of time, which is then the order in which rows fold in."""
    gaps = np.random.default_rng(0).integers(1, 200, len(tied))
    return tied.assign(time=1_700_000_000 + np.cumsum(gaps))


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("clock", CLOCKS)
def test_count_mean_and_spread(tied, key, clock):
    def statistic(_, own, seen):
        return (
            len(own),
            smoothed(own.label, seen.label),
            own.played.min(),
            own.played.max(),
            own.played.std(),
            own.played.count(),
        )

    features = [
        {"kind": "count", "keys": [key]},
        {"kind": "target_mean", "keys": [key]},
        {"kind": "spread", "keys": [key], "of": "played"},
    ]
    clock_settings, ticks_of = CLOCKS[clock]
    found = featurize(tied, features, {"outcomes": "played"}, clock=clock_settings)
    assert_same(found, twin(tied, key, statistic, ticks_of(tied)))


def test_folds_show_a_row_all_rows_but_those_of_its_own_fold(tied):
    features = [{"kind": "count", "keys": ["all"]}]
    found = featurize(tied.assign(all=1), features, clock={"kind": "folds", "n": 3})
    rows_by_count = found.iloc[:, 0].value_counts()
    for seen, fold_size in rows_by_count.items():
        assert seen == len(tied) - fold_size


def test_delayed_labels_count_only_for_rows_over_the_delay_later(tied):
    def statistic(row, own, seen):
        own_labels = own.label[own.time + 300 < row.time]
        all_labels = seen.label[seen.time + 300 < row.time]
        return len(own), smoothed(own_labels, all_labels)

    features = [{"kind": "count", "keys": ["user"]}, {"kind": "target_mean", "keys": ["user"]}]
    found = featurize(tied, features, clock={"kind": "time", "delay": "5m"})
    assert_same(found, twin(tied, ["user"], statistic))


@pytest.mark.parametrize("kind", ["time", "order"])
def test_rows_that_happen_together_share_a_tick_and_their_labels_enter_with_the_last(untied, kind):
    frame = untied.assign(request=np.arange(len(untied)) // 9)
    spans = frame.groupby(["user", "request"]).time
    frame = frame.assign(first=spans.transform("min"), end=spans.transform("max"))

    def statistic(row, own, seen):
        return len(own), smoothed(own.label[own.end < row.first], seen.label[seen.end < row.first])

    features = [{"kind": "count", "keys": ["genre"]}, {"kind": "target_mean", "keys": ["genre"]}]
    found = featurize(frame, features, clock={"kind": kind, "together": "request"})
    assert_same(found, twin(frame, ["genre"], statistic, frame["first"].to_numpy()))


@pytest.mark.parametrize("key", KEYS)
def test_trailing_spans(tied, key):
    def statistic(row, own, seen):
        recent = own[own.time >= row.time - 600]
        return len(recent), smoothed(recent.label, seen.label)

    features = [{"kind": kind, "keys": [key], "span": "10m"} for kind in ("count", "target_mean")]
    assert_same(featurize(tied, features), twin(tied, key, statistic))


@pytest.mark.parametrize("key", KEYS)
def test_decayed_means_last_values_and_gaps(untied, key):
    def statistic(row, own, seen):
        known = own.dropna(subset="label")
        by_rows = 0.5 ** (np.arange(len(known))[::-1] / 3)
        by_time = 0.5 ** ((row.time - known.time) / 600)
        means = [
            ((known.label * weights).sum() + 2 * seen.label.mean()) / (weights.sum() + 2)
            for weights in (by_rows, by_time)
        ]
        gaps = row.time - own.time
        return *means, *last_two(known.label), gaps.max(), *last_two(gaps)

    features = [
        {"kind": "decayed_mean", "keys": [key], "half_life": 3},
        {"kind": "decayed_mean", "keys": [key], "half_life": "10m"},
        {"kind": "last", "keys": [key], "n": 2},
        {"kind": "since", "keys": [key], "n": 2},
    ]
    assert_same(featurize(untied, features), twin(untied, key, statistic))


def test_sessions(untied):
    frame = untied.assign(label=untied.label.fillna(1))

    def statistic(row, own, _):
        times = [*own.time, row.time]
        numbers = np.cumsum(np.diff(times, prepend=times[0]) > 400)
        number = numbers[-1]
        session = own[numbers[:-1] == number]
        start = min([*session.time, row.time])
        labels = list(session.label[::-1])
        run = next((i for i, label in enumerate(labels) if label != labels[0]), len(labels))
        streak = run if labels[:1] == [1] else -run
        return len(session), row.time - start, number, session.label.mean(), streak

    found = featurize(frame, [{"kind": "session", "keys": ["user"], "gap": "400s"}])
    assert_same(found, twin(frame, ["user"], statistic))


def test_repeats(untied):
    def statistic(row, own, _):
        same = np.flatnonzero(own.item == row.item)
        share = len(same) / len(own) if len(own) else np.nan
        rows_since = len(own) - 1 - same[-1] if len(same) else np.nan
        return share, rows_since, own.item.nunique()

    found = featurize(untied, [{"kind": "repeats", "keys": ["item"]}])
    assert_same(found, twin(untied, ["user"], statistic))


def test_a_listen_ratio_enters_with_the_users_next_row_whoever_looks(untied):
    following = untied.groupby("user").time.shift(-1)
    ratio = (following - untied.time) / untied.duration
    ratio = ratio.where(ratio <= 1, untied.label).where(untied.label.notna())
    frame = untied.assign(ratio=ratio, known=following)
    assert frame.ratio.between(0, 1, "neither").any()

    def statistic(row, own, seen):
        return smoothed(own.ratio[own.known < row.time], seen.ratio[seen.known < row.time])

    features = [
        {"kind": "listen_ratio", "duration": "duration"},
        {"kind": "target_mean", "of": "listen_ratio", "keys": ["item"]},
    ]
    assert_same(featurize(frame, features), twin(frame, ["item"], statistic))


def test_the_additive_model_is_a_diagonal_kalman_filter(untied):
    frame = untied.dropna(subset="label")
    means = defaultdict(float)
    variances = defaultdict(lambda: 0.4, constant=4)
    estimates = []
    for row in frame.itertuples():
        user = ("user", row.user)
        terms = ["constant", user, ("item", row.item)]
        estimate = 1 / (1 + np.exp(-sum(means[term] for term in terms)))
        estimates.append(estimate)
        curvature = estimate * (1 - estimate)
        gain = 1 / (1 + curvature * sum(variances[term] for term in terms))
        for term in terms:
            means[term] += variances[term] * gain * (row.label - estimate)
            variances[term] -= variances[term] ** 2 * curvature * gain
        variances[user] += 0.04  # the drift
    features = [
        {"kind": "additive", "keys": ["user", "item"], "drift": 0.1},
        {"kind": "last", "of": "additive.residual", "keys": ["user"]},
    ]
    found = featurize(frame, features)
    assert_same(found["additive.estimate"], estimates)
    assert_same(found.iloc[:, -1], (frame.label - estimates).groupby(frame.user).shift())


def test_pseudo_targets_summarise_the_best_feature_over_the_older_half():
    frame = sample_log(600).assign(time=range(600), noise=np.random.default_rng(0).random(600))
    frame["telling"] = frame.label.fillna(0) + frame.noise.to_numpy()[::-1]
    features = [
        {"kind": "columns", "names": ["noise", "telling"]},
        {"kind": "pseudo_target", "keys": ["user"], "top": 1},
    ]
    found = featurize(frame, features)
    summary = frame[:300].groupby("user").telling.describe()
    table = summary[["mean", "min", "max", "25%", "50%", "75%"]]
    assert found.columns[2] == "mean(user; of telling)"
    assert_same(found.iloc[300:, 2:], table.reindex(frame.user[300:]))
    assert found.iloc[:300, 2:].isna().all(axis=None)


def test_calendar_age_and_encodings():
    frame = pd.DataFrame(
        {
            "user": ["a", "b", None],
            "time": ["2024-01-01 06:30", "2024-03-03 00:00", "2024-03-04 12:00"],
            "label": [0, 1, 0],
            "born": [20231231, 20240101, None],
            "size": [10, 20, 50],
            "list": ["x|y", "['y']", ""],
            "p": [1, 1, 0],
            "q": [1, None, 0],
        }
    )
    features = [
        {"kind": "calendar", "units": ["hour", "weekday", "month"]},
        {"kind": "age", "names": "born"},
        {"kind": "one_hot", "keys": ["user"]},
        {"kind": "scale", "names": "size"},
        {"kind": "buckets", "names": "size", "edges": [20]},
        {"kind": "tags", "column": "list", "power": 1},
        {"kind": "tags", "ticked": ["p", "q"], "power": 1, "offset": 2},
    ]
    expected = {
        "calendar.hour": [6.5, 0, 12],
        "calendar.weekday": [0, 6, 0],
        "calendar.month": [1, 3, 3],
        "age(born)": [1 + 6.5 / 24, 62, np.nan],
        "one_hot(user=a)": [1, 0, 0],
        "one_hot(user=b)": [0, 1, 0],
        "scale(size)": [0, 0.25, 1],
        "bucket(size below 20)": [1, 0, 0],
        "bucket(size>=20)": [0, 1, 1],
        "tags(list=x)": [0.5, 0, 0],
        "tags(list=y)": [0.5, 1, 0],
        "tags(p)": [1 / 4, 1 / 3, 0],
        "tags(q)": [1 / 4, 0, 0],
    }
    pd.testing.assert_frame_equal(
        featurize(frame, features), pd.DataFrame(expected, dtype="float32")
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_fast_sort_agrees_with_numpys(seed):
    random = np.random.default_rng(seed)
    columns = [
        random.choice(random.integers(-(2**bits), 2**bits, 30), 2000)
        for bits in random.choice([2, 20, 63], 3).tolist()
    ]
    np.testing.assert_array_equal(sort_rows(*columns), np.lexsort(columns[::-1]))


def test_slopes(tied):
    def sums(rows):
        x = rows.duration - rows.duration.mean()
        y = rows.label - rows.label.mean()
        return (x * x).sum(), (x * y).sum()

    def statistic(row, own, seen):
        own = own.dropna(subset=["duration", "label"])
        seen = seen.dropna(subset=["duration", "label"])
        xx, xy = sums(own)
        all_xx, all_xy = sums(seen)
        slope = np.nan
        if all_xx:
            slope = (xy + 10 * all_xy / len(seen)) / (xx + 10 * all_xx / len(seen))
        return slope, row.duration - own.duration.mean()

    found = featurize(tied, [{"kind": "slope", "keys": "user", "against": "duration"}])
    assert_same(found.iloc[:, :2], twin(tied, ["user"], statistic))


LABELS = st.builds(
    str.__add__,
    st.sampled_from(["", "-", "a long and common prefix "]),
    st.text("019.aé\0", max_size=4),
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.none() | LABELS))
def test_a_vocabulary_has_numbers_in_order_and_then_texts(labels):
    def place(text):
        if re.fullmatch(r"-?\d+(\.\d+)?", text):
            return 0, float(text), text
        return 1, 0, text.encode()

    codes, vocabulary = Vocabulary.of(np.arange(len(labels)), pa.array(labels, pa.string()))
    assert vocabulary.labels.to_pylist() == [None, *sorted(set(labels) - {None}, key=place)]
    assert vocabulary.texts(codes) == labels


def test_the_shuffle_in_blocks_agrees_with_plain_indexing():
    random = np.random.default_rng(0)
    values = random.random(11 * shuffle.BLOCK + 7)
    order = random.permutation(len(values)).astype(np.int32)
    for index in (order, order[: len(order) * 2 // 3], order // 3):
        assert np.array_equal(shuffle.Shuffle(index, len(values))(values), values[index])
    out = np.empty_like(values)
    shuffle.Shuffle(order, len(values)).move(values.copy(), out)
    assert np.array_equal(out, values[order])


def test_the_fast_sort_settles_long_runs_of_ties():
    random = np.random.default_rng(0)
    wide = random.choice([-(2**62), 0, 1, 2**62 + 3], 20_000)
    columns = [wide, random.integers(3, size=len(wide)), random.integers(2**62, size=len(wide))]
    assert np.array_equal(sort_rows(*columns), np.lexsort(columns[::-1]))


def test_the_calendar_follows_a_time_zone_through_summer_time():
    times = ["2024-03-30 23:30", "2024-03-31 22:30", "2024-04-01 09:00"]
    frame = pd.DataFrame({"user": 1, "time": times, "label": 0})
    calendar = {"kind": "calendar", "units": ["hour", "month"], "timezone": "Europe/Paris"}
    found = featurize(frame, [calendar, {"kind": "count", "keys": "calendar.date"}])
    assert found.to_numpy().tolist() == [[0.5, 3, 0], [0.5, 4, 0], [11, 4, 1]]


def test_tag_mean(untied):
    def statistic(row, own, _):
        own = own.dropna(subset="label")
        tags = row.moods.split("|") if row.moods else []
        if not (tags and len(own)):
            return [np.nan] * 4
        with_tag = [own.label[own.moods.str.contains(tag)] for tag in tags]
        lifts = [(labels - own.label.mean()).sum() / (len(labels) + 5) for labels in with_tag]
        share = np.mean([len(labels) for labels in with_tag]) / len(own)
        return np.mean(lifts), min(lifts), max(lifts), share

    found = featurize(untied, [{"kind": "tag_mean", "keys": ["user"], "column": "moods"}])
    assert_same(found, twin(untied, ["user"], statistic))


def test_neighbours(untied):
    frame = untied.assign(user=np.arange(len(untied)) % 7).dropna(subset=["item", "label"])

    def statistic(row, _, seen):
        mine = seen[seen.user == row.user].tail(5)
        raters = seen[seen.item == row.item].tail(4)
        raters = raters[raters.user != row.user]
        if not (len(mine) and len(raters)):
            return [np.nan] * 5
        mine = mine.assign(own=mine.label - mine.label.mean(), back=np.arange(len(mine))[::-1])
        lines = []
        for rater in raters.itertuples():
            theirs = seen[seen.user == rater.user].tail(5)
            theirs = theirs.assign(other=theirs.label - theirs.label.mean())
            latest = [ring.drop_duplicates("item", keep="last") for ring in (mine, theirs)]
            shared = pd.merge(*latest, on="item")
            norms = np.sqrt((shared.own**2).sum() * (shared.other**2).sum() + 1e-12)
            line = {
                "deviation": rater.label - theirs.label.mean(),
                "cosine": len(shared) / np.sqrt(len(mine) * len(theirs)),
                "taste": (shared.own @ shared.other) / norms * len(shared) / (len(shared) + 10),
                "last": (shared.back == 0).any(),
                "recent": (0.2 * 0.8**shared.back).sum(),
            }
            lines.append(line)
        near = pd.DataFrame(lines)
        by_items = (near.cosine**2 @ near.deviation) / ((near.cosine**2).sum() + 0.01)
        by_taste = (near.taste @ near.deviation) / (near.taste.abs().sum() + 0.1)
        return by_items, by_taste, *near[["cosine", "last", "recent"]].mean()

    features = [{"kind": "neighbours", "users": 4, "items": 5}]
    assert_same(featurize(frame, features, {"item": "item"}), twin(frame, ["user"], statistic))


def test_the_words_of_a_text_are_its_tags(untied):
    titles = ["The Red, red Fox (1999)", "a FOX", "Été indien", None]
    frame = untied[:4].assign(title=titles)
    found = featurize(frame, [{"kind": "tags", "column": "title", "words": True, "most": 3}])
    assert list(found) == ["tags(title=1999)", "tags(title=fox)", "tags(title=indien)"]
    assert_same(found, [[1, 1, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]])
