"""What follows from any embedding of users and items: coordinates, clusters and affinities."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, override

import numpy as np
from pydantic import BeforeValidator, Field

from playhead.base.arrays import Array, Arrays, gather, rows_where
from playhead.base.errors import InputError
from playhead.base.settings import as_list
from playhead.data.ids import Ids
from playhead.data.log import Log
from playhead.data.settings import Data, Need
from playhead.features.context import FeatureContext, View
from playhead.features.embeddings.vectors import (
    Vectors,
    cluster_centres,
    fill_affinities,
    fill_recent_affinities,
    fill_sums_of_items,
    nearest_centres,
    standardise,
    unit,
)
from playhead.features.generator import Generator, Part
from playhead.history.clocks import Clock

Output = Literal["coordinates", "cluster", "centre", "distance", "affinity", "lately"]
Outputs = Annotated[tuple[Output, ...], BeforeValidator(as_list)]

SEARCH_COST = 20
"""A binary search for one code costs about as much as so many entries of a table of all codes."""


class Embedding(Generator):
    """Vectors of length 1 for the snapshot's users and items, centred, and turned so that early
    axes vary most.

    A user whom the snapshot lacks is placed at the mean vector of the items played so far. An item
    that it lacks, or that a single user played, has no affinity. `<name>.cluster` is a key, under
    which the users whom the snapshot lacks form one more cluster.
    """

    by: str | None = None
    """The column of items. `data.item` by default."""
    plays: Literal["all", "liked"] = "all"
    """`liked` keeps the rows whose label is above the mean: for a 0/1 target, those with 1."""
    dimensions: int = Field(32, ge=1, le=1024)
    clusters: int = Field(20, ge=1, le=10_000)
    outputs: Outputs = ("coordinates", "cluster", "centre", "distance", "affinity", "lately")
    """`centre` is the mean vector of the user's cluster, and `distance` the user's from it.
    `affinity` is the cosine of user and item. `lately` is the item's cosine to what the user has
    lately liked, and to what they have not."""
    axes: int | None = Field(None, ge=1)
    """How many leading axes of the coordinates and the centre become features. All by default."""
    half_life: float = Field(20, gt=0)
    """In liked or disliked rows, for `lately`."""

    on_snapshot: ClassVar[bool] = True
    example: ClassVar[dict[str, object]] = {"dimensions": 4, "clusters": 2}

    def embed(self, matrix: Any, seed: int) -> tuple[Array, Array]:
        """Return the users' vectors and the items', with up to `dimensions` axes.

        Args:
            matrix: A sparse users × items matrix of play counts.
            seed: The seed for anything random.
        """
        raise NotImplementedError

    @override
    def load(self) -> None:
        import sklearn.cluster  # noqa: F401

    @override
    def check(self, data: Data, clock: Clock) -> None:
        if not (self.by or data.item):
            raise InputError("needs items. Name their column in data.item, or in `by`.")

    @override
    def needs(self, data: Data) -> Iterator[Need]:
        yield Need(self._item_column(data), "id", "by")

    @override
    def provides(self) -> Iterator[Need]:
        yield Need(f"{self.label}.cluster", "id")

    @override
    def fit(self, context: FeatureContext) -> Arrays:
        log = context.log
        rows = rows_where(context.snapshot)
        threshold = _liking_threshold(log, rows)
        if self.plays == "liked":
            rows = rows[log.target[rows] > threshold]

        matrix = _play_counts(log.users, log.ids(self._item_column(log.data)), rows)
        is_shared = matrix.getnnz(axis=0) > 1
        is_shared[0] = False  # code 0 is the blank
        item_codes = np.flatnonzero(is_shared)
        matrix = matrix[:, item_codes]
        user_codes = np.flatnonzero(matrix.getnnz(axis=1))
        matrix = matrix[user_codes]

        vectors = self._standard_vectors(matrix, context.plan.seed)
        centres = cluster_centres(vectors.users, self.clusters, context.plan.seed)
        return {
            "users": user_codes,
            "user_vectors": vectors.users,
            "items": item_codes,
            "item_vectors": vectors.items,
            "centres": centres,
            "clusters": nearest_centres(vectors.users, centres),
            "threshold": np.array(threshold),
        }

    @override
    def key(self, context: FeatureContext, name: str) -> Ids:
        # The added entry is the one that the place -1, of a user whom the snapshot lacks, picks.
        clusters = np.append(context.fitted(self)["clusters"], self.clusters).astype(np.int32)
        return Ids(gather(clusters, self._places(context, "users")), self.clusters + 1)

    @override
    def parts(self, context: FeatureContext) -> Iterator[Part]:
        user = context.log.data.user
        if outputs := [output for output in self.outputs if output != "lately"]:
            names = [f"{self.label}.{name}" for output in outputs for name in self._names(output)]
            yield Part(names, partial(self._fill_position, outputs), user)
        if "lately" in self.outputs:
            names = [f"{self.label}.liked_lately", f"{self.label}.disliked_lately"]
            yield Part(names, self._fill_lately, user)

    @property
    def _axis_count(self) -> int:
        return min(self.axes or self.dimensions, self.dimensions)

    def _names(self, output: Output) -> list[str]:
        if output == "coordinates":
            return [str(axis) for axis in range(self._axis_count)]
        if output == "centre":
            return [f"centre_{axis}" for axis in range(self._axis_count)]
        return [output]

    def _item_column(self, data: Data) -> str:
        return str(self.by or data.item)

    def _standard_vectors(self, matrix: Any, seed: int) -> Vectors:
        """Return vectors of all `dimensions`. The axes that a small matrix cannot fill are 0."""
        user_count, item_count = matrix.shape
        users = np.zeros((user_count, self.dimensions), np.float32)
        items = np.zeros((item_count, self.dimensions), np.float32)
        if min(user_count, item_count) > 1:
            found = standardise(*self.embed(matrix, seed), popularity=matrix.getnnz(axis=0))
            width = found.users.shape[1]
            users[:, :width] = found.users
            items[:, :width] = found.items
        return Vectors(users, items)

    def _places(self, context: FeatureContext, side: Literal["users", "items"]) -> Array:
        """Return each row's place among the fitted users or items, or -1."""
        data = context.log.data
        column = data.user_column if side == "users" else self._item_column(data)
        return context.memo(
            (side, self.label), lambda: _find_codes(context.fitted(self)[side], context.ids(column))
        )

    def _fill_position(self, outputs: Sequence[Output], view: View, ids: Ids, out: Array) -> None:
        """Write the features that follow from where the user is."""
        fitted = view.context.fitted(self)
        items = view.own(self._places(view.context, "items"))
        vectors, users = self._user_vectors(view, ids)
        clusters = nearest_centres(vectors, fitted["centres"])
        centres = fitted["centres"][clusters]
        lines_by_user: dict[str, Any] = {
            "coordinates": vectors[:, : self._axis_count].T,
            "cluster": [clusters],
            "centre": centres[:, : self._axis_count].T,
            "distance": [np.linalg.norm(vectors - centres, axis=1)],
        }
        lines = iter(out)
        for output in outputs:
            if output == "affinity":
                fill_affinities(vectors, users, fitted["item_vectors"], items, next(lines))
                continue
            for values in lines_by_user[output]:
                with_blank = np.append(values, np.nan).astype(np.float32)  # for the place -1
                line = next(lines)
                line[:] = gather(with_blank, users)

    def _user_vectors(self, view: View, ids: Ids) -> tuple[Array, Array]:
        """Return vectors, and each read's place among them, or -1 if its user has none yet.

        The fitted users who are read come first. Then each read of a new user has its own vector.
        """
        fitted_places = view.own(self._places(view.context, "users"))
        is_new = fitted_places < 0
        sums = self._sums_for_new_users(view, ids, int(is_new.sum()))
        fitted_users, places_of_fitted = np.unique(fitted_places[~is_new], return_inverse=True)
        places_of_new = len(fitted_users) + np.arange(len(sums))

        places = np.empty_like(fitted_places)
        places[~is_new] = places_of_fitted
        places[is_new] = np.where(sums.any(axis=1), places_of_new, -1)
        fitted_vectors = view.context.fitted(self)["user_vectors"][fitted_users]
        return np.vstack([fitted_vectors, unit(sums)]), places

    def _sums_for_new_users(self, view: View, ids: Ids, read_count: int) -> Array:
        """Return, for each read of a user whom the snapshot lacks, the sum of the items played."""
        fitted = view.context.fitted(self)
        items = self._places(view.context, "items")
        if self.plays == "liked":
            steps = view.stream().steps
            items = np.where(view.log.target > fitted["threshold"], items, -1)
        else:
            steps = view.events
        rows = np.maximum(steps, ~steps)
        is_new = gather(self._places(view.context, "users"), rows) < 0
        zeros = [0] * self.dimensions
        state = view.state(ids, *zeros, dtype=np.float32, name="sums of items")
        sums = np.empty((read_count, self.dimensions), np.float32)
        fill_sums_of_items(steps[is_new], ids.codes, items, fitted["item_vectors"], state, sums)
        return sums

    def _fill_lately(self, view: View, ids: Ids, out: Array) -> None:
        fitted = view.context.fitted(self)
        labels = view.stream()
        items = self._places(view.context, "items")
        is_liked = labels.values > fitted["threshold"]
        item_vectors = fitted["item_vectors"]
        kept_per_row = np.float32(0.5 ** (1 / self.half_life))
        zeros = [0] * (2 * self.dimensions)
        state = view.state(ids, *zeros, dtype=np.float32, name="tastes")
        fill_recent_affinities(
            labels.steps, ids.codes, items, is_liked, item_vectors, kept_per_row, state, out
        )


def _liking_threshold(log: Log, rows: Array) -> float:
    """Return the label above which an item counts as liked."""
    labels = log.target[rows]
    if log.is_classification or not np.isfinite(labels).any():
        return 0.5
    return np.nanmean(labels, dtype=float)


def _play_counts(users: Ids, items: Ids, rows: Array) -> Any:
    """Return a sparse users × items matrix, which counts these rows."""
    from scipy.sparse import csr_matrix

    cells = (users.codes[rows], items.codes[rows])
    return csr_matrix((np.ones(len(rows), np.float32), cells), shape=(users.size, items.size))


def _find_codes(sorted_codes: Array, ids: Ids) -> Array:
    """Return each row's place among the sorted codes, or -1."""
    if 0 < SEARCH_COST * len(ids.codes) < len(sorted_codes):
        places = np.searchsorted(sorted_codes, ids.codes.astype(sorted_codes.dtype))
        places = places.clip(max=len(sorted_codes) - 1)
        return np.where(sorted_codes[places] == ids.codes, places, -1).astype(np.int32)
    place_of_code = np.full(ids.size, -1, np.int32)
    place_of_code[sorted_codes] = np.arange(len(sorted_codes))
    return gather(place_of_code, ids.codes)
