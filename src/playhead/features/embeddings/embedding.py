"""What follows from any embedding of users and items: coordinates, clusters and affinities."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field
from threadpoolctl import threadpool_limits

from playhead.base.arrays import Array, Arrays, fast_kernel, gather, rows_where
from playhead.base.errors import InputError
from playhead.base.prefetch import prefetch_key
from playhead.base.settings import as_list
from playhead.data.ids import Ids
from playhead.data.settings import Data, Need
from playhead.features.context import FeatureContext, View
from playhead.features.generator import Generator, Part
from playhead.history.clocks import Clock

Output = Literal["coordinates", "cluster", "centre", "distance", "affinity", "lately"]
Outputs = Annotated[tuple[Output, ...], BeforeValidator(as_list)]


class Embedding(Generator):
    """Vectors of length 1 for the snapshot's users and items, centred, and turned so that early axes vary most.

    A user whom the snapshot lacks is placed at the mean vector of the items played so far. An item that it lacks,
    or that a single user played, has no affinity. `<name>.cluster` is a key, under which the users whom the snapshot
    lacks form one more cluster.
    """

    by: str | None = None
    """The column of items. `data.item` by default."""
    plays: Literal["all", "liked"] = "all"
    """`liked` keeps the rows whose label is above the mean: for a 0/1 target, those with 1."""
    dimensions: int = Field(32, ge=1, le=1024)
    clusters: int = Field(20, ge=1, le=10_000)
    outputs: Outputs = ("coordinates", "cluster", "centre", "distance", "affinity", "lately")
    """`centre` is the mean vector of the user's cluster, and `distance` the user's from it. `affinity` is the cosine
    of user and item. `lately` is the item's cosine to what the user has lately liked, and to what they have not."""
    axes: int | None = Field(None, ge=1)
    """How many leading axes of the coordinates and the centre become features. All by default."""
    half_life: float = Field(20, gt=0)
    """In liked or disliked rows, for `lately`."""

    on_snapshot: ClassVar[bool] = True
    example: ClassVar[dict[str, object]] = {"dimensions": 4, "clusters": 2}

    def embed(self, matrix: Any, seed: int) -> tuple[Array, Array]:
        """User and item vectors, of up to `dimensions`, from a sparse users × items matrix of play counts."""
        raise NotImplementedError

    def load(self) -> None:
        import sklearn.cluster  # noqa: F401

    def check(self, data: Data, clock: Clock) -> None:
        if not (self.by or data.item):
            raise InputError("needs items. Name their column in data.item, or in `by`.")

    def needs(self, data: Data) -> Iterator[Need]:
        yield Need(self._column(data), "id", "by")

    def provides(self) -> Iterator[Need]:
        yield Need(f"{self.label}.cluster", "id")

    def _column(self, data: Data) -> str:
        return str(self.by or data.item)

    def fit(self, context: FeatureContext) -> Arrays:
        from scipy.sparse import csr_matrix

        log = context.log
        rows = rows_where(context.snapshot)
        labels = log.target[rows]
        threshold = np.nanmean(labels, dtype=float) if np.isfinite(labels).any() else 0.5
        threshold = 0.5 if log.is_classification else threshold
        rows = rows[labels > threshold] if self.plays == "liked" else rows
        users = log.users
        items = log.ids(self._column(log.data))
        plays = np.ones(len(rows), np.float32), (users.codes[rows], items.codes[rows])
        matrix = csr_matrix(plays, shape=(users.size, items.size))
        item_codes = np.flatnonzero(matrix.getnnz(axis=0)[1:] > 1) + 1
        matrix = matrix[:, item_codes]
        user_codes = np.flatnonzero(matrix.getnnz(axis=1))
        matrix = matrix[user_codes]
        user_vectors, item_vectors = (
            np.zeros((size, self.dimensions), np.float32) for size in matrix.shape
        )
        if min(matrix.shape) > 1:
            found = self.embed(matrix, context.plan.seed)
            width = found[0].shape[1]
            user_vectors[:, :width], item_vectors[:, :width] = _standardise(
                *found, matrix.getnnz(axis=0)
            )
        centres = _cluster(user_vectors, self.clusters, context.plan.seed)
        return {
            "users": user_codes, "user_vectors": user_vectors, "items": item_codes, "item_vectors": item_vectors,
            "centres": centres, "clusters": _nearest(user_vectors, centres), "threshold": np.array(threshold),
        }  # fmt: skip

    def _places(self, context: FeatureContext, side: str) -> Array:
        """Each row's place among the fitted `users` or `items`, or -1."""

        def find() -> Array:
            data = context.log.data
            codes = context.fitted(self)[side]
            ids = context.ids(data.user_column if side == "users" else self._column(data))
            if 0 < 20 * len(ids.codes) < len(codes):
                places = np.searchsorted(codes, ids.codes.astype(codes.dtype)).clip(
                    max=len(codes) - 1
                )
                return np.where(codes[places] == ids.codes, places, -1).astype(np.int32)
            places = np.full(ids.size, -1, np.int32)
            places[codes] = np.arange(len(codes))
            return gather(places, ids.codes)

        return context.memo((side, self.label), find)

    def key(self, context: FeatureContext, name: str) -> Ids:
        clusters = np.append(context.fitted(self)["clusters"], self.clusters).astype(np.int32)
        return Ids(gather(clusters, self._places(context, "users")), self.clusters + 1)

    def parts(self, context: FeatureContext) -> Iterator[Part]:
        axes = range(min(self.axes or self.dimensions, self.dimensions))
        names = {"coordinates": list(map(str, axes)), "centre": [f"centre_{axis}" for axis in axes]}
        if outputs := [output for output in self.outputs if output != "lately"]:
            own = [
                f"{self.label}.{name}" for output in outputs for name in names.get(output, [output])
            ]
            yield Part(own, partial(self._describe, outputs, len(axes)), context.log.data.user)
        if "lately" in self.outputs:
            yield Part(
                [f"{self.label}.liked_lately", f"{self.label}.disliked_lately"],
                self._lately,
                context.log.data.user,
            )

    def _describe(
        self, outputs: Sequence[Output], axes: int, view: View, ids: Ids, out: Array
    ) -> None:
        fitted = view.context.fitted(self)
        items = view.own(self._places(view.context, "items"))
        vectors, users = self._user_vectors(view, ids)
        clusters = _nearest(vectors, fitted["centres"])
        centres = fitted["centres"][clusters]
        by_user: dict[str, Any] = {
            "coordinates": vectors[:, :axes].T,
            "cluster": [clusters],
            "centre": centres[:, :axes].T,
            "distance": [np.linalg.norm(vectors - centres, axis=1)],
        }
        lines = iter(out)
        for output in outputs:
            if output == "affinity":
                _affinity(vectors, users, fitted["item_vectors"], items, next(lines))
            for values in by_user.get(output, ()):
                next(lines)[:] = gather(np.append(values, np.nan).astype(np.float32), users)

    def _user_vectors(self, view: View, ids: Ids) -> tuple[Array, Array]:
        """Vectors, and each read's place among them: -1 for a user who cannot be placed yet."""
        fitted = view.context.fitted(self)
        places = self._places(view.context, "users")
        steps = view.stream().steps if self.plays == "liked" else view.events
        steps = steps[gather(places, np.maximum(steps, ~steps)) < 0]
        items = self._places(view.context, "items")
        reads = view.own(places)
        if self.plays == "liked":
            items = np.where(view.log.target > fitted["threshold"], items, -1)
        placed = np.empty(((reads < 0).sum(), self.dimensions), np.float32)
        state = view.state(ids, *[0] * self.dimensions, dtype=np.float32)
        _running_sums(steps, ids.codes, items, fitted["item_vectors"], state, placed)
        seen, users = np.unique(reads[reads >= 0], return_inverse=True)
        new = np.where(placed.any(axis=1), len(seen) + np.arange(len(placed)), -1)
        reads[reads >= 0] = users
        reads[reads < 0] = new
        return np.vstack([fitted["user_vectors"][seen], _unit(placed)]), reads

    def _lately(self, view: View, ids: Ids, out: Array) -> None:
        fitted = view.context.fitted(self)
        labels = view.stream()
        keep = np.float32(0.5 ** (1 / self.half_life))
        state = view.state(ids, *[0] * (2 * self.dimensions), dtype=np.float32)
        items = self._places(view.context, "items")
        liked = labels.values > fitted["threshold"]
        _lately(labels.steps, ids.codes, items, liked, fitted["item_vectors"], keep, state, out)


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _standardise(users: Array, items: Array, popularity: Array) -> tuple[Array, Array]:
    """Without centring, every vector would point at what is popular."""
    users = _unit(users)
    items = _unit(items)
    users = _unit(users - users.mean(axis=0))
    items = _unit(items - np.average(items, axis=0, weights=popularity))
    axes = np.linalg.eigh(users.T.astype(float) @ users)[1][:, ::-1].astype(np.float32)
    return users @ axes, items @ axes


def _cluster(vectors: Array, count: int, seed: int) -> Array:
    from sklearn.cluster import KMeans

    sample = vectors[
        np.random.default_rng(seed).permutation(len(vectors))[: max(20_000, 20 * count)]
    ]
    if (distinct := len(np.unique(sample.round(3), axis=0))) < 2:
        return np.zeros((1, vectors.shape[1]), np.float32)
    with threadpool_limits(1, "openmp"):
        return (
            KMeans(min(count, distinct), n_init=3, max_iter=50, random_state=seed)
            .fit(sample)
            .cluster_centers_
        )


@fast_kernel
def _dot(a: Array, b: Array) -> np.float32:
    total = np.float32(0)
    for d in range(len(a)):
        total += a[d] * b[d]
    return total


@fast_kernel
def _nearest(vectors: Array, centres: Array) -> Array:
    # Not a matrix product, whose rounding would depend on the other rows.
    clusters = np.zeros(len(vectors), np.int32)
    halves = (centres * centres).sum(axis=1) / 2
    for i in range(len(vectors)):
        best = -np.inf
        for c in range(len(centres)):
            closeness = _dot(vectors[i], centres[c]) - halves[c]
            if closeness > best:
                best = closeness
                clusters[i] = c
    return clusters


@fast_kernel
def _affinity(
    user_vectors: Array, users: Array, item_vectors: Array, items: Array, out: Array
) -> None:
    for i in range(len(out)):
        out[i] = (
            _dot(user_vectors[users[i]], item_vectors[items[i]])
            if min(users[i], items[i]) >= 0
            else np.nan
        )


@fast_kernel
def _running_sums(
    steps: Array, users: Array, items: Array, vectors: Array, state: Array, out: Array
) -> None:
    i = 0
    for step in steps:
        if step < 0:
            out[i] = state[users[~step]]
            i += 1
        elif items[step] >= 0:
            for d in range(vectors.shape[1]):
                state[users[step], d] += vectors[items[step], d]


@fast_kernel
def _lately(
    steps: Array,
    users: Array,
    items: Array,
    liked: Array,
    vectors: Array,
    keep: np.float32,
    state: Array,
    out: Array,
) -> None:
    i = 0
    width = vectors.shape[1]
    for j, step in enumerate(steps):
        prefetch_key(vectors, items, steps, j)
        row = max(step, ~step)
        if step < 0:
            for side in range(2):
                taste = state[users[row], side * width : (side + 1) * width]
                size = np.sqrt(_dot(taste, taste))
                out[side, i] = (
                    _dot(taste, vectors[items[row]]) / size if items[row] >= 0 and size else np.nan
                )
            i += 1
        elif items[row] >= 0:
            taste = state[users[row], 0 if liked[row] else width :]
            vector = vectors[items[row]]
            for d in range(width):
                taste[d] = taste[d] * keep + vector[d]
