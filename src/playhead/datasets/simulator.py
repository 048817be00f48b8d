"""A log with the columns and proportions of Deezer's, from listeners whose true chances are known.

Users fall into taste groups, and their tastes drift from session to session. A session alternates
between stretches of the user's own picks and of Flow, the recommender. A skip shortens the gap to
the next row, and makes another skip more likely.

Everything is drawn from one generator, so the order of the draws fixes the log of each seed.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from playhead.base.arrays import Array, kernel

# The sizes of Deezer's own log.
FULL_ROWS = 7_558_834
FULL_TRACKS = 452_975
FULL_ALBUMS = 151_471
FULL_ARTISTS = 67_142
FULL_ROWS_PER_USER = 379.5

STYLES = 24
GENRES_PER_STYLE = 122
TASTE_GROUPS = 12
CONTEXTS = 74
FLOW_CONTEXTS = np.array([1, 5, 20, 23])
"""The contexts in which Flow plays, the most common first. That one is for Flow alone."""
SESSION_END_CHANCE = 0.06
LISTEN_SECONDS = 30
"""A track that plays for this long counts as listened to."""
START = 1_477_958_400
"""1 November 2016, in seconds since the epoch."""
DAY = 86_400
MONTH = 30 * DAY


@dataclass(frozen=True)
class Simulation:
    """A simulated log, with its test rows and the truth about them."""

    train: pd.DataFrame
    """The labelled rows, in random order."""
    test: pd.DataFrame
    """A row for each user, without its label: the first track of a stretch of Flow."""
    answers: pd.DataFrame
    """The label of each test row, by `sample_id`."""
    chances: Array
    """Each test row's true chance of being listened to."""


class _Listeners(NamedTuple):
    """What drives each user's behaviour. The log shows none of it."""

    tastes: Array
    """The liking for each style, in logits. It drifts as the user listens."""
    flow_shares: Array
    """The chance that a stretch is Flow."""
    patience: Array
    """The readiness to listen to any track, in logits."""


class _Tracks(NamedTuple):
    """What the kernels need of the catalogue, whose tracks are sorted by style."""

    style_starts: Array
    """The first track of each style, and then the number of tracks."""
    cumulative_popularity: Array
    quality: Array
    artists: Array
    durations: Array


class _Events(NamedTuple):
    """The columns of all events: each user's training rows in order, and then their test row."""

    user: Array
    track: Array
    time: Array
    context: Array
    is_flow: Array
    is_listened: Array
    chance: Array


class _UserFacts(NamedTuple):
    """What the log says about each user. None of it bears on their behaviour."""

    platform: Array
    gender: Array
    age: Array


def simulate_log(rows: int, seed: int = 0) -> Simulation:
    """Simulate a log with so many training `rows`. The same `seed` gives the same log."""
    random = np.random.default_rng(seed)
    rows_per_user = _draw_rows_per_user(rows, random)
    users = len(rows_per_user)
    catalogue = _draw_catalogue(rows, random)
    events = _draw_events(rows_per_user, catalogue, random)
    facts = _draw_user_facts(users, random)
    test_rows = np.cumsum(rows_per_user + 1) - 1

    # A few training rows come from devices whose clocks are a year behind.
    has_wrong_clock = random.random(len(events.time)) < 1e-4
    has_wrong_clock[test_rows] = False
    events.time[has_wrong_clock] -= 12 * MONTH

    test = _as_frame(events, test_rows, catalogue, facts)
    test.insert(0, "sample_id", np.arange(users))
    train_rows = random.permutation(np.delete(np.arange(len(events.user)), test_rows))
    return Simulation(
        train=_as_frame(events, train_rows, catalogue, facts),
        test=test.drop(columns="is_listened"),
        answers=test[["sample_id", "is_listened"]],
        chances=events.chance[test_rows],
    )


def _as_frame(
    events: _Events, rows: Array, catalogue: pd.DataFrame, facts: _UserFacts
) -> pd.DataFrame:
    """Return some of the events with the columns of Deezer's log."""
    tracks = events.track[rows]
    users = events.user[rows]

    def track_column(name: str) -> Array:
        return catalogue[name].to_numpy()[tracks]

    return pd.DataFrame(
        {
            "genre_id": track_column("genre_id"),
            "ts_listen": events.time[rows],
            "media_id": track_column("media_id"),
            "album_id": track_column("album_id"),
            "context_type": events.context[rows],
            "release_date": track_column("release_date"),
            "platform_name": facts.platform[users],
            "platform_family": facts.platform[users] // 2,
            "media_duration": track_column("media_duration"),
            "listen_type": events.is_flow[rows],
            "user_gender": facts.gender[users],
            "user_id": users,
            "artist_id": track_column("artist_id"),
            "user_age": facts.age[users],
            "is_listened": events.is_listened[rows],
        }
    )


def _draw_rows_per_user(rows: int, random: Generator) -> Array:
    """Share out the training rows among users, with a long tail.

    A small log has shorter histories, so that it still has many users.
    """
    users_of_small_log = min(rows // 40, 3000)
    users = max(round(rows / FULL_ROWS_PER_USER), users_of_small_log, 1)
    weights = np.minimum(random.lognormal(0, 1.35, users), 36)
    return 1 + random.multinomial(rows - users, weights / weights.sum())


def _draw_user_facts(users: int, random: Generator) -> _UserFacts:
    return _UserFacts(
        platform=random.choice(3, users, p=[0.7, 0.2, 0.1]).astype(np.int8),
        gender=(random.random(users) < 0.39).astype(np.int8),
        age=random.integers(18, 31, users, dtype=np.int8),
    )


def _draw_catalogue(rows: int, random: Generator) -> pd.DataFrame:
    """Return a row for each track, sorted by style."""
    artists = _scaled_count(FULL_ARTISTS, rows)
    more_albums = _scaled_count(FULL_ALBUMS, rows)
    more_tracks = _scaled_count(FULL_TRACKS, rows)
    artist_of_album = _draw_parents(artists, more_albums, random)
    albums = len(artist_of_album)
    album_of_track = _draw_parents(albums, more_tracks, random)[: more_tracks + STYLES]
    artist_of_track = artist_of_album[album_of_track]
    tracks = len(album_of_track)

    genres = _draw_genres(artist_of_album % STYLES, random)
    release_dates = _draw_release_dates(albums, random)
    artist_fame = np.minimum(random.lognormal(0, 1.8, artists), 300)
    popularity = artist_fame[artist_of_track] * random.lognormal(0, 1.5, tracks)
    catalogue = pd.DataFrame(
        {
            "media_id": random.permutation(tracks) + 200_000,
            "album_id": album_of_track + 1_000,
            "artist_id": artist_of_track + 1,
            "genre_id": genres[album_of_track],
            "release_date": release_dates[album_of_track],
            "style": artist_of_track % STYLES,
            "media_duration": random.lognormal(5.4, 0.3, tracks).astype(np.int32),
        },
        dtype=np.int32,
    )
    artist_quality = random.normal(0, 0.3, artists)
    catalogue["quality"] = artist_quality[artist_of_track] + random.normal(0, 0.35, tracks)
    catalogue["popularity"] = popularity
    return catalogue.sort_values("style", kind="stable")


def _scaled_count(full_count: int, rows: int) -> int:
    """Scale a count of the full catalogue to a log of so many rows, with one for each style."""
    return max(STYLES, round(1.5 * full_count * (rows / FULL_ROWS) ** 0.9))


def _draw_parents(parents: int, more_children: int, random: Generator) -> Array:
    """Return the parent of each child: one child for each parent, and then more at random."""
    return np.concatenate([np.arange(parents), random.integers(parents, size=more_children)])


def _draw_genres(styles: Array, random: Generator) -> Array:
    """Return a genre within each album's style or, for nearly half of them, the catch-all 0."""
    has_no_genre = random.random(len(styles)) < 0.485
    genre_within_style = random.zipf(1.3, len(styles)) % GENRES_PER_STYLE
    return np.where(has_no_genre, 0, 1 + styles + STYLES * genre_within_style)


def _draw_release_dates(albums: int, random: Generator) -> Array:
    """Return dates written like 20161130. A few are the placeholder 19000101."""
    age_in_days = random.exponential(2000, albums).clip(1, 20_000).round()
    dates = pd.to_datetime(START - DAY * age_in_days, unit="s")
    written = (dates.year * 10_000 + dates.month * 100 + dates.day).to_numpy(copy=True)
    written[random.random(albums) < 0.001] = 19_000_101
    return written


def _draw_events(rows_per_user: Array, catalogue: pd.DataFrame, random: Generator) -> _Events:
    users = len(rows_per_user)
    group_tastes = random.normal(0, 0.9, (TASTE_GROUPS, STYLES))
    tastes = group_tastes[random.integers(TASTE_GROUPS, size=users)]
    tastes += random.normal(0, 0.4, tastes.shape)
    avoids_flow = random.random(users) < 0.15
    flow_shares = np.where(avoids_flow, 0, random.beta(1.4, 2.4, users))
    context_effects = random.normal(0, 0.3, CONTEXTS)
    listeners = _Listeners(tastes, flow_shares, patience=random.normal(0.35, 0.9, users))
    tracks = _Tracks(
        style_starts=np.searchsorted(catalogue["style"], np.arange(STYLES + 1)),
        cumulative_popularity=catalogue["popularity"].cumsum().to_numpy(copy=True),
        quality=catalogue["quality"].to_numpy(copy=True),
        artists=catalogue["artist_id"].to_numpy(copy=True),
        durations=catalogue["media_duration"].to_numpy(copy=True),
    )
    size = rows_per_user.sum() + users
    events = _Events(
        user=np.empty(size, np.int32),
        track=np.empty(size, np.int32),
        time=np.empty(size, np.int32),
        context=np.empty(size, np.int32),
        is_flow=np.empty(size, np.int32),
        is_listened=np.empty(size, np.int32),
        chance=np.empty(size, np.float32),
    )
    _listen(rows_per_user, listeners, tracks, context_effects, random, events)
    return events


@kernel
def _listen(
    rows_per_user: Array,
    listeners: _Listeners,
    tracks: _Tracks,
    context_effects: Array,
    random: Generator,
    events: _Events,
) -> None:
    """Fill `events` with what each user hears, track by track."""
    first_row = 0
    for user, length in enumerate(rows_per_user):
        test_row = first_row + length
        taste = listeners.tastes[user]
        cumulative_odds = np.cumsum(np.exp(taste))
        time = START + random.random() * MONTH / 4
        mean_pause = MONTH * 0.6 / (1 + SESSION_END_CHANCE * length)
        mood = 0.0
        left_in_stretch = 0
        skips_in_a_row = 0
        is_flow = False
        context = 0
        for row in range(first_row, test_row + 1):
            is_test = row == test_row

            # A new session has its own mood, and lets the taste drift.
            new_session_chance = 0.5 if is_test else SESSION_END_CHANCE
            if row == first_row or random.random() < new_session_chance:
                time += 1800 + random.exponential(mean_pause)
                for style in range(STYLES):
                    taste[style] = 0.998 * taste[style] + random.normal(0, 0.06)
                mood = random.normal(0, 0.7)
                cumulative_odds = np.cumsum(np.exp(taste))
                left_in_stretch = 0
                skips_in_a_row = 0

            # A new stretch is Flow or not, and has one context throughout.
            if left_in_stretch == 0 or is_test:
                left_in_stretch = 1 + int(random.exponential(8))
                flow_chance = listeners.flow_shares[user]
                if test_row - row <= left_in_stretch:  # the stretch before the test row's
                    flow_chance *= 0.3
                is_flow = is_test or random.random() < flow_chance
                context = _draw_context(is_flow, random)

            # The track is an old favourite, or else a popular one of a style that the user likes.
            if not is_flow and row > first_row and random.random() < 0.35:
                earlier_row = first_row + int(random.random() * (row - first_row))
                track = events.track[earlier_row]
                style = np.searchsorted(tracks.style_starts, track, side="right") - 1
            else:
                style = np.searchsorted(cumulative_odds, random.random() * cumulative_odds[-1])
                if is_flow and random.random() < 0.3:  # Flow explores
                    style = int(random.random() * STYLES)
                track = _draw_track(
                    style, tracks.style_starts, tracks.cumulative_popularity, random.random()
                )

            appeal = (
                listeners.patience[user]
                + 0.6 * taste[style]
                + tracks.quality[track]
                + _fondness(user, tracks.artists[track])
                + context_effects[context]
                + mood
            )
            flow_penalty = 0.7 if is_flow else 0.0
            skip_penalty = 0.3 * min(skips_in_a_row, 4)
            events.chance[row] = 1 / (1 + np.exp(flow_penalty + skip_penalty - 0.42 - appeal))
            is_listened = random.random() < events.chance[row]
            events.user[row] = user
            events.track[row] = track
            events.time[row] = int(time)
            events.context[row] = context
            events.is_flow[row] = is_flow
            events.is_listened[row] = is_listened

            # The next row comes when this track ends, is left part of the way, or is skipped.
            played = tracks.durations[track]
            finishes = random.random() < events.chance[row]
            if not finishes:
                played = LISTEN_SECONDS + random.random() * max(played - LISTEN_SECONDS, 0)
            if is_listened:
                time += played
                skips_in_a_row = 0
            else:
                time += 1 + (LISTEN_SECONDS - 1) * random.random() ** 2
                skips_in_a_row += 1
            left_in_stretch -= 1
        first_row = test_row + 1


@kernel
def _draw_context(is_flow: bool, random: Generator) -> int:
    """Return a context for a stretch. The powers make the first few by far the most common."""
    context = int(random.random() ** 4 * CONTEXTS)
    if is_flow:
        return FLOW_CONTEXTS[int(random.random() ** 3 * len(FLOW_CONTEXTS))]
    if context == FLOW_CONTEXTS[0]:
        return 0
    return context


@kernel
def _draw_track(
    style: int, style_starts: Array, cumulative_popularity: Array, uniform: float
) -> np.intp:
    """Turn a `uniform` number into a track of the style, in proportion to its popularity."""
    first = style_starts[style]
    last = style_starts[style + 1] - 1
    below = cumulative_popularity[first - 1] if first else 0.0
    style_popularity = cumulative_popularity[last] - below
    return np.searchsorted(cumulative_popularity, below + uniform * style_popularity)


@kernel
def _fondness(user: int, artist: int) -> float:
    """Return a user's liking for an artist, in logits. A hash spares a table of all the pairs."""
    uniform = (np.sin(user * 12.9898 + artist * 78.233) * 43758.5453) % 1
    return 1.6 * (uniform - 0.5)
