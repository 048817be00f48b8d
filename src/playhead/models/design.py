"""The design matrix of a factorization machine: sparse, without blanks and on a common scale.

It is kept as a matrix for each table, so that a side table's features are stored once, however many
rows of the log link to them.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from playhead.base.arrays import Array, Arrays
from playhead.base.sorting import sorted_distinct
from playhead.features.table import Block, Features

FARTHEST = 5
"""Dense features are clipped at this many standard deviations."""
LOG_TABLE = ""
"""The `table` of features that belong to the log's own rows."""


@dataclass(frozen=True)
class Relation:
    """The features of one table. Row i of the log has the features `matrix[index[i]]`."""

    matrix: Any
    index: Array
    columns: Array
    """The place of each of the matrix's columns in `Features.all`."""
    groups: Array
    """The group of each column. Features of one group are alike, and share a prior."""


class IdPlaces(NamedTuple):
    """Where each row's user, or item, is among those that a model was trained on."""

    places: Array
    size: int
    """The number of places. The last stands for every id that training did not see."""


class _Piece(NamedTuple):
    """Some columns of a relation. Their groups still go by name."""

    matrix: Any
    columns: Array
    groups: list[tuple[Any, ...]]


def fit_design(features: Features) -> Arrays:
    """Return each dense feature's mean and standard deviation, and the ids that the rows have."""
    known = [values[~np.isnan(values)] for values in features.dense]
    centres = [values.mean(dtype=float) if len(values) else 0 for values in known]
    spreads = [values.std(dtype=float) if len(values) else 0 for values in known]
    fitted = {
        "centres": np.array(centres),
        # Dividing by infinity turns a feature that was constant or blank in training into 0.
        "spreads": np.array([spread or np.inf for spread in spreads]),
    }
    for i, codes in enumerate(features.ids.values()):
        fitted[f"ids{i}"] = sorted_distinct(codes)
    return fitted


def id_places(fitted: Arrays, features: Features) -> list[IdPlaces]:
    """Return the places of the rows' users and, if there are any, of their items."""
    found = []
    for i, codes in enumerate(features.ids.values()):
        trained = fitted[f"ids{i}"]
        nearest = np.searchsorted(trained, codes).clip(max=len(trained) - 1)
        places = np.where(trained[nearest] == codes, nearest, len(trained))
        found.append(IdPlaces(places.astype(np.int32), size=len(trained) + 1))
    return found


def relations(fitted: Arrays, features: Features) -> list[Relation]:
    """Return a relation for each table. Dense features are standardised, and encodings are not."""
    pieces: dict[str, list[_Piece]] = {}
    indexes = {LOG_TABLE: np.arange(len(features))}
    if features.columns:
        pieces[LOG_TABLE] = [_dense_piece(fitted, features)]
    first_column = len(features.columns)
    for block in features.blocks:
        pieces.setdefault(block.table, []).append(_sparse_piece(block, first_column))
        indexes.setdefault(block.table, block.index)
        first_column += len(block.names)
    return [_relation(pieces[table], indexes[table]) for table in pieces]


def _dense_piece(fitted: Arrays, features: Features) -> _Piece:
    """Return the dense features, scaled so that together they have a length near 1."""
    from scipy import sparse

    count = len(features.columns)
    standardised = (features.dense.T - fitted["centres"]) / fitted["spreads"]
    return _Piece(
        matrix=sparse.csr_array(np.clip(standardised, -FARTHEST, FARTHEST) / count**0.5),
        columns=np.arange(count),
        groups=[(column.generator,) for column in features.columns],
    )


def _sparse_piece(block: Block, first_column: int) -> _Piece:
    """Return a block's features. An encoding of several columns is a group of its own."""
    width = len(block.names)
    group = (block.generator, block.key) if width > 1 else (block.generator,)
    return _Piece(
        matrix=block.matrix[block.index] if block.table == LOG_TABLE else block.matrix,
        columns=first_column + np.arange(width),
        groups=[group] * width,
    )


def _relation(pieces: list[_Piece], index: Array) -> Relation:
    """Put a table's pieces side by side, keeping only the rows that `index` links to."""
    from scipy import sparse

    used_rows, index = np.unique(index, return_inverse=True)
    matrix = sparse.hstack([piece.matrix for piece in pieces], format="csr", dtype=np.float32)
    matrix = matrix[used_rows]
    matrix.data[np.isnan(matrix.data)] = 0
    matrix.eliminate_zeros()
    groups = [group for piece in pieces for group in piece.groups]
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    return Relation(
        matrix=matrix,
        index=index.astype(np.int32),
        columns=np.concatenate([piece.columns for piece in pieces]),
        groups=np.array([numbers[group] for group in groups], np.int32),
    )
