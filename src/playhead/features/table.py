"""Features of some rows: dense columns, and sparse blocks that stay the size of their side tables."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from playhead.base.arrays import Array, gather_into
from playhead.base.work import require_memory

if TYPE_CHECKING:
    from scipy.sparse import csr_array

WIDE = 1000
"""Up to this many sparse columns reach the trees as dense ones."""


@dataclass(frozen=True)
class Feature:
    name: str
    generator: str
    """Its path in the config."""
    key: tuple[str, ...] = ()


@dataclass(frozen=True)
class Block:
    """Row i has the features `matrix[index[i]]`. Blocks of one `table` share their index."""

    names: list[str]
    matrix: csr_array
    index: Array
    table: str
    key: tuple[str, ...] = ()
    generator: str = ""


@dataclass(frozen=True)
class Features:
    columns: list[Feature]
    dense: Array
    """float32, one line for each of `columns`."""
    blocks: list[Block]
    ids: dict[str, Array]
    """The codes of each row's user and, if the config names one, item."""

    def __len__(self) -> int:
        return self.dense.shape[1]

    @property
    def all(self) -> list[Feature]:
        return [
            *self.columns,
            *(Feature(name, b.generator, b.key) for b in self.blocks for name in b.names),
        ]

    def take(self, rows: Array | None = None, generators: Collection[str] | None = None) -> Self:
        """Some rows, and the features of some generators."""
        lines = [
            i
            for i, column in enumerate(self.columns)
            if generators is None or column.generator in generators
        ]
        blocks = [
            block for block in self.blocks if generators is None or block.generator in generators
        ]
        if rows is None and len(lines) == len(self.columns):
            return replace(self, blocks=blocks)
        rows = np.arange(len(self)) if rows is None else rows
        dense = np.empty((len(lines), len(rows)), np.float32)
        for line, out in zip(lines, dense, strict=True):
            gather_into(self.dense[line], rows, out)
        blocks = [replace(block, index=block.index[rows]) for block in blocks]
        return type(self)(
            [self.columns[i] for i in lines],
            dense,
            blocks,
            {k: v[rows] for k, v in self.ids.items()},
        )

    def split(self, size: int) -> tuple[Self, Self]:
        """The first rows and the rest, without a copy."""

        def part(rows: slice) -> Any:
            blocks = [replace(block, index=block.index[rows]) for block in self.blocks]
            return type(self)(
                self.columns, self.dense[:, rows], blocks, {k: v[rows] for k, v in self.ids.items()}
            )

        return part(slice(size)), part(slice(size, None))

    def array(self) -> Array:
        """Rows × features."""
        if not self.blocks:
            return self.dense.T
        width = len(self.all)
        require_memory(
            4 * width * len(self),
            f"{width:,} features of {len(self):,} rows",
            "Encode fewer ids one-hot.",
        )
        array = np.empty((width, len(self)), np.float32)
        array[: len(self.dense)] = self.dense
        start = len(self.dense)
        for block in self.blocks:
            block.matrix[block.index].toarray(out=array[start : start + len(block.names)].T)
            start += len(block.names)
        return array.T

    def matrix(self, keep_zeros: bool = True) -> Any:
        """As `array`, but sparse where the blocks are wide.

        XGBoost takes a zero that is not stored for a blank. So dense features store theirs and, with `keep_zeros`, so
        do blocks of one column, which hold a number that may be blank.
        """
        if sum(len(block.names) for block in self.blocks) <= WIDE:
            return self.array()
        from scipy import sparse

        def with_zeros(values: Array) -> Any:
            rows, width = values.shape
            places = np.tile(np.arange(width), rows)
            return sparse.csr_matrix(
                (values.ravel(), places, np.arange(rows + 1) * width), shape=values.shape
            )

        parts = [with_zeros(self.dense.T)]
        for block in self.blocks:
            own = block.matrix[block.index]
            parts.append(with_zeros(own.toarray()) if keep_zeros and len(block.names) == 1 else own)
        return sparse.csr_matrix(sparse.hstack(parts, format="csr"))

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            self.array(), columns=[feature.name for feature in self.all], copy=False
        )
