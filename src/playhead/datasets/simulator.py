"""A log with the columns and proportions of Deezer's, from listeners whose true chances are known.

Users fall into taste groups, and their tastes drift from session to session. A session alternates between the
user's own picks and Flow, the recommender. A skip shortens the gap to the next row, and makes another more likely.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from playhead.base.arrays import Array, kernel

FULL_ROWS = 7_558_834
FULL = {"media": 452_975, "album": 151_471, "artist": 67_142, "genre": 2_922}
STYLES = 24
GROUPS = 12
CONTEXTS = 74
FLOW_CONTEXTS = np.array([1, 5, 20, 23])
START = 1_477_958_400
MONTH = 30 * 86_400


@dataclass(frozen=True)
class Simulation:
    train: pd.DataFrame
    test: pd.DataFrame
    """A row for each user: the first track of a stretch of Flow."""
    answers: pd.DataFrame
    chances: Array
    """Each test row's true chance of being listened to."""


def simulate_log(rows: int, seed: int = 0) -> Simulation:
    random = np.random.default_rng(seed)
    lengths = _lengths(rows, random)
    users = len(lengths)
    tracks = _catalogue(rows, random)
    tastes = random.normal(0, 0.9, (GROUPS, STYLES))[random.integers(GROUPS, size=users)]
    tastes += random.normal(0, 0.4, tastes.shape)
    flow_shares = np.where(random.random(users) < 0.15, 0, random.beta(1.4, 2.4, users))
    context_effects = random.normal(0, 0.3, CONTEXTS)
    popularity, quality, artists, durations = (
        tracks[name].to_numpy(copy=True)
        for name in ("popularity", "quality", "artist_id", "media_duration")
    )
    events, chances = _listen(
        lengths, tastes, random.normal(0.35, 0.9, users), flow_shares, context_effects,
        np.searchsorted(tracks["style"], np.arange(STYLES + 1)), popularity, quality, artists, durations, random,
    )  # fmt: skip
    user, track, time, context, flow, listened = events
    platform = random.choice(3, users, p=[0.7, 0.2, 0.1]).astype(np.int8)
    gender = (random.random(users) < 0.39).astype(np.int8)
    age = random.integers(18, 31, users, dtype=np.int8)
    time[
        random.random(len(time))
        < 1e-4 * (1 - np.isin(np.arange(len(time)), np.cumsum(lengths + 1) - 1))
    ] -= 12 * MONTH

    def frame(chosen: Array) -> pd.DataFrame:
        own = {name: values.to_numpy()[track[chosen]] for name, values in tracks.items()}
        who = user[chosen]
        return pd.DataFrame({
            "genre_id": own["genre_id"], "ts_listen": time[chosen], "media_id": own["media_id"],
            "album_id": own["album_id"], "context_type": context[chosen], "release_date": own["release_date"],
            "platform_name": platform[who], "platform_family": platform[who] // 2,
            "media_duration": own["media_duration"], "listen_type": flow[chosen], "user_gender": gender[who],
            "user_id": who, "artist_id": own["artist_id"], "user_age": age[who], "is_listened": listened[chosen],
        })  # fmt: skip

    last = np.cumsum(lengths + 1) - 1
    test = frame(last)
    test.insert(0, "sample_id", np.arange(users))
    train = frame(random.permutation(np.delete(np.arange(len(user)), last)))
    return Simulation(
        train, test.drop(columns="is_listened"), test[["sample_id", "is_listened"]], chances[last]
    )


def _lengths(rows: int, random: Any) -> Array:
    """Rows per user, with a long tail. A small log has shorter histories, so that it still has many users."""
    users = max(round(rows / 379.5), min(rows // 40, 3000), 1)
    weights = np.minimum(random.lognormal(0, 1.35, users), 36)
    return 1 + random.multinomial(rows - users, weights / weights.sum())


def _catalogue(rows: int, random: Any) -> pd.DataFrame:
    """Tracks by style, each with the running total of their popularity."""
    size = {
        name: max(STYLES, round(1.5 * count * (rows / FULL_ROWS) ** 0.9))
        for name, count in FULL.items()
    }
    artist = np.concatenate(
        [np.arange(size["artist"]), random.integers(size["artist"], size=size["album"])]
    )
    album = np.concatenate(
        [np.arange(len(artist)), random.integers(len(artist), size=size["media"])]
    )[: size["media"] + STYLES]
    genre = np.where(
        random.random(len(artist)) < 0.485,
        0,
        1 + artist % STYLES + STYLES * (random.zipf(1.3, len(artist)) % 122),
    )
    days = pd.to_datetime(
        START - 86_400 * random.exponential(2000, len(artist)).clip(1, 20_000).round(), unit="s"
    )
    released = (days.year * 10_000 + days.month * 100 + days.day).to_numpy(copy=True)
    released[random.random(len(released)) < 0.001] = 19_000_101
    fame = np.minimum(random.lognormal(0, 1.8, size["artist"]), 300)[
        artist[album]
    ] * random.lognormal(0, 1.5, len(album))
    tracks = pd.DataFrame({
        "media_id": random.permutation(len(album)) + 200_000, "album_id": album + 1_000, "artist_id": artist[album] + 1,
        "genre_id": genre[album], "release_date": released[album], "style": artist[album] % STYLES,
        "media_duration": random.lognormal(5.4, 0.3, len(album)).astype(np.int32),
    }, dtype=np.int32)  # fmt: skip
    tracks["quality"] = random.normal(0, 0.3, size["artist"])[artist[album]] + random.normal(
        0, 0.35, len(album)
    )
    tracks = tracks.assign(popularity=fame).sort_values("style", kind="stable")
    return tracks.assign(popularity=tracks["popularity"].cumsum())


@kernel
def _listen(
    lengths: Array, tastes: Array, patience: Array, flow_shares: Array, context_effects: Array, style_starts: Array,
    popularity: Array, quality: Array, artists: Array, durations: Array, random: Any,
) -> tuple[Array, Array]:  # fmt: skip
    """Each user's rows in order, then their test row: lines of user, track, time, context, flow and label."""
    events = np.empty((6, lengths.sum() + len(lengths)), np.int32)
    chances = np.empty(events.shape[1], np.float32)
    row = 0
    for user, length in enumerate(lengths):
        taste = tastes[user]
        first = row
        time = START + random.random() * MONTH / 4
        left = flow = context = skips = 0
        mood = 0.0
        odds = np.cumsum(np.exp(taste))
        for i in range(length + 1):
            if i == 0 or random.random() < (0.5 if i == length else 0.06):  # a new session
                time += 1800 + random.exponential(MONTH * 0.6 / (1 + 0.06 * length))
                for style in range(STYLES):
                    taste[style] = 0.998 * taste[style] + random.normal(0, 0.06)
                mood = random.normal(0, 0.7)
                odds = np.cumsum(np.exp(taste))
                left = 0
                skips = 0
            if (
                left == 0 or i == length
            ):  # a new stretch, and the one before the test row is seldom Flow
                left = 1 + int(random.exponential(8))
                flow = int(
                    i == length
                    or random.random() < flow_shares[user] * (0.3 if length - i <= left else 1)
                )
                own_context = int(random.random() ** 4 * CONTEXTS)
                context = (
                    FLOW_CONTEXTS[int(random.random() ** 3 * 4)]
                    if flow
                    else own_context * (own_context != 1)
                )
            if not flow and row > first and random.random() < 0.35:  # an old favourite
                track = events[1, first + int(random.random() * (row - first))]
                style = np.searchsorted(style_starts, track, side="right") - 1
            else:
                style = np.searchsorted(odds, random.random() * odds[-1])
                style = int(random.random() * STYLES) if flow and random.random() < 0.3 else style
                low = style_starts[style]
                high = style_starts[style + 1]
                below = popularity[low - 1] if low else 0.0
                track = np.searchsorted(
                    popularity, below + random.random() * (popularity[high - 1] - below)
                )
            fondness = 1.6 * (
                (np.sin(user * 12.9898 + artists[track] * 78.233) * 43758.5453) % 1 - 0.5
            )
            logit = (
                patience[user]
                + 0.6 * taste[style]
                + quality[track]
                + fondness
                + context_effects[context]
                + mood
            )
            chances[row] = 1 / (1 + np.exp(0.7 * flow + 0.3 * min(skips, 4) - 0.42 - logit))
            listened = random.random() < chances[row]
            for line, value in enumerate(
                (user, int(track), int(time), int(context), flow, int(listened))
            ):
                events[line, row] = value
            finishes = random.random() < chances[row]
            played = (
                durations[track]
                if finishes
                else 30 + random.random() * max(durations[track] - 30, 0)
            )
            time += played if listened else 1 + 29 * random.random() ** 2
            row = row + 1
            left = left - 1
            skips = 0 if listened else skips + 1
    return events, chances
