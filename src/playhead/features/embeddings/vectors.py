"""Arithmetic on the vectors of users and items."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from playhead.base.arrays import Array, fast_kernel
from playhead.base.prefetch import prefetch_key

# Clusters are found in a sample of the users, whose size is the larger that these two give.
SAMPLE_SIZE = 20_000
SAMPLE_PER_CLUSTER = 20

# The sides of a user's taste, in the order of their vectors in the state and of their features.
LIKED = 0
DISLIKED = 1


class Vectors(NamedTuple):
    """A vector for each user, and one for each item."""

    users: Array
    items: Array


def unit(vectors: Array) -> Array:
    """Return the vectors scaled to length 1. One of length 0 stays as it is."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def standardise(users: Array, items: Array, popularity: Array) -> Vectors:
    """Return the vectors centred, of length 1, and turned so that the users' early axes vary most.

    Without centring, every vector would point at what is popular.
    """
    users = unit(users)
    items = unit(items)
    users = unit(users - users.mean(axis=0))
    items = unit(items - np.average(items, axis=0, weights=popularity))
    least_varying_first = np.linalg.eigh(users.T.astype(float) @ users).eigenvectors
    axes = least_varying_first[:, ::-1].astype(np.float32)
    return Vectors(users @ axes, items @ axes)


def cluster_centres(vectors: Array, count: int, seed: int) -> Array:
    """Return the centres of up to `count` clusters, by k-means."""
    from sklearn.cluster import KMeans

    order = np.random.default_rng(seed).permutation(len(vectors))
    sample_size = max(SAMPLE_SIZE, SAMPLE_PER_CLUSTER * count)
    sample = vectors[order[:sample_size]]
    distinct = len(np.unique(sample.round(3), axis=0))
    if distinct < 2:
        return np.zeros((1, vectors.shape[1]), np.float32)
    k_means = KMeans(min(count, distinct), n_init=3, max_iter=50, random_state=seed)
    with threadpool_limits(1, "openmp"):
        return k_means.fit(sample).cluster_centers_


@fast_kernel
def nearest_centres(vectors: Array, centres: Array) -> Array:
    """Return the number of the centre that lies nearest to each vector."""
    # The nearest centre c to v has the largest v·c − c·c / 2. This is not done as a matrix product,
    # whose rounding would depend on the other rows.
    clusters = np.zeros(len(vectors), np.int32)
    half_squares = (centres * centres).sum(axis=1) / 2
    for i in range(len(vectors)):
        best = -np.inf
        for cluster in range(len(centres)):
            closeness = _dot(vectors[i], centres[cluster]) - half_squares[cluster]
            if closeness > best:
                best = closeness
                clusters[i] = cluster
    return clusters


@fast_kernel
def fill_affinities(
    user_vectors: Array, users: Array, item_vectors: Array, items: Array, out: Array
) -> None:
    """Write the cosine of each read's user and item. A place of -1 gives a blank."""
    for read in range(len(out)):
        if min(users[read], items[read]) >= 0:
            out[read] = _dot(user_vectors[users[read]], item_vectors[items[read]])
        else:
            out[read] = np.nan


@fast_kernel
def fill_sums_of_items(
    steps: Array, users: Array, items: Array, item_vectors: Array, state: Array, out: Array
) -> None:
    """Write, as `out[read, axis]`, the sum of the vectors of the user's items so far."""
    read = 0
    for step in steps:
        if step < 0:
            out[read] = state[users[~step]]
            read += 1
        elif items[step] >= 0:
            for axis in range(item_vectors.shape[1]):
                state[users[step], axis] += item_vectors[items[step], axis]


@fast_kernel
def fill_recent_affinities(
    steps: Array,
    users: Array,
    items: Array,
    is_liked: Array,
    item_vectors: Array,
    kept_per_row: np.float32,
    state: Array,
    out: Array,
) -> None:
    """Write, as `out[side, read]`, the cosine of the item and each side of the user's taste.

    A side is a decaying sum of items' vectors. A user's line of state has one after the other.
    """
    read = 0
    width = item_vectors.shape[1]
    for i, step in enumerate(steps):
        prefetch_key(item_vectors, items, steps, i)
        row = max(step, ~step)
        user = users[row]
        item = items[row]
        if step < 0:
            for side in (LIKED, DISLIKED):
                taste = state[user, side * width : (side + 1) * width]
                length = np.sqrt(_dot(taste, taste))
                is_known = item >= 0 and length != 0
                out[side, read] = _dot(taste, item_vectors[item]) / length if is_known else np.nan
            read += 1
        elif item >= 0:
            side = LIKED if is_liked[row] else DISLIKED
            taste = state[user, side * width :]
            vector = item_vectors[item]
            for axis in range(width):
                taste[axis] = taste[axis] * kept_per_row + vector[axis]


@fast_kernel
def _dot(first: Array, second: Array) -> np.float32:
    total = np.float32(0)
    for axis in range(len(first)):
        total += first[axis] * second[axis]
    return total
