"""Features as a factorization machine wants them: sparse, without gaps, on a common scale, a matrix per table."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from playhead.base.arrays import Array, Arrays
from playhead.base.sorting import sorted_distinct
from playhead.features.table import Features

FARTHEST = 5
"""In standard deviations."""


@dataclass(frozen=True)
class Relation:
    """Row i has the features `matrix[index[i]]`, whose places in `Features.all` are `columns`."""

    matrix: Any
    index: Array
    columns: Array
    groups: Array
    """Features of one group are alike, and share a prior."""


def fit_design(features: Features) -> Arrays:
    known = [line[~np.isnan(line)] for line in features.dense]
    return {
        "centres": np.array([line.mean(dtype=float) if len(line) else 0 for line in known]),
        "spreads": np.array(
            [(line.std(dtype=float) if len(line) else 0) or np.inf for line in known]
        ),
        **{f"ids{i}": sorted_distinct(codes) for i, codes in enumerate(features.ids.values())},
    }


def id_places(fitted: Arrays, features: Features) -> list[tuple[Array, int]]:
    """For the user and the item: each row's place among the trained ids, and their number. The last is "unseen"."""
    found = []
    for i, codes in enumerate(features.ids.values()):
        trained = fitted[f"ids{i}"]
        places = np.searchsorted(trained, codes).clip(max=len(trained) - 1)
        found.append(
            (
                np.where(trained[places] == codes, places, len(trained)).astype(np.int32),
                len(trained) + 1,
            )
        )
    return found


def relations(fitted: Arrays, features: Features) -> list[Relation]:
    """Dense features are standardised, so that together they have a length near 1. Encodings stay as they are."""
    from scipy import sparse

    tables: dict[str, list[tuple[Any, Array, list[Any]]]] = {}
    if features.columns:
        dense = np.clip(
            (features.dense.T - fitted["centres"]) / fitted["spreads"], -FARTHEST, FARTHEST
        )
        groups = [(column.generator,) for column in features.columns]
        tables[""] = [
            (sparse.csr_array(dense / len(features.columns) ** 0.5), np.arange(len(groups)), groups)
        ]
    start = len(features.columns)
    indexes = {"": np.arange(len(features))}
    for block in features.blocks:
        width = len(block.names)
        group = (block.generator, block.key) if width > 1 else (block.generator,)
        matrix = block.matrix if block.table else block.matrix[block.index]
        tables.setdefault(block.table, []).append(
            (matrix, start + np.arange(width), [group] * width)
        )
        indexes.setdefault(block.table, block.index)
        start += width
    found = []
    for table, pieces in tables.items():
        used, index = np.unique(indexes[table], return_inverse=True)
        matrix = sparse.hstack([piece[0] for piece in pieces], format="csr", dtype=np.float32)[used]
        matrix.data[np.isnan(matrix.data)] = 0
        matrix.eliminate_zeros()
        numbers: dict[Any, int] = {}
        groups_ = np.array(
            [numbers.setdefault(group, len(numbers)) for piece in pieces for group in piece[2]],
            np.int32,
        )
        found.append(
            Relation(
                matrix,
                index.astype(np.int32),
                np.concatenate([piece[1] for piece in pieces]),
                groups_,
            )
        )
    return found
