"""Features of some rows: dense columns, and sparse blocks the size of their side tables."""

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
    """A feature's name, and where it comes from."""

    name: str
    generator: str
    """Its path in the config."""
    key: tuple[str, ...] = ()


@dataclass(frozen=True)
class Block:
    """Sparse features. Row i has `matrix[index[i]]`. Blocks of one `table` share their index."""

    names: list[str]
    matrix: csr_array
    index: Array
    table: str
    """The side table that its columns come from, or "" for the log."""
    key: tuple[str, ...] = ()
    generator: str = ""


@dataclass(frozen=True)
class Features:
    """What a model is given for some rows."""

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
        """The dense features and then the blocks', in the order of the columns of `array`."""
        features = list(self.columns)
        for block in self.blocks:
            features += [Feature(name, block.generator, block.key) for name in block.names]
        return features

    def take(self, rows: Array | None = None, generators: Collection[str] | None = None) -> Self:
        """Return some rows, with the features of some generators. None stands for all."""

        def is_wanted(features: Feature | Block) -> bool:
            return generators is None or features.generator in generators

        lines = [i for i, column in enumerate(self.columns) if is_wanted(column)]
        wanted = replace(self, blocks=[block for block in self.blocks if is_wanted(block)])
        if rows is None:
            if len(lines) == len(self.columns):
                return wanted
            rows = np.arange(len(self))
        dense = np.empty((len(lines), len(rows)), np.float32)
        for line, out in zip(lines, dense, strict=True):
            gather_into(self.dense[line], rows, out)
        return wanted._with_rows(rows, [self.columns[i] for i in lines], dense)

    def split(self, size: int) -> tuple[Self, Self]:
        """Return the first `size` rows and the rest, without a copy."""
        first = self._with_rows(slice(size), self.columns, self.dense[:, :size])
        rest = self._with_rows(slice(size, None), self.columns, self.dense[:, size:])
        return first, rest

    def array(self) -> Array:
        """Return the rows × features."""
        if not self.blocks:
            return self.dense.T
        width = len(self.all)
        require_memory(
            4 * width * len(self),
            f"{width:,} features of {len(self):,} rows",
            "Encode fewer ids one-hot.",
        )
        array = np.empty((width, len(self)), np.float32)
        start = len(self.dense)
        array[:start] = self.dense
        for block in self.blocks:
            end = start + len(block.names)
            block.matrix[block.index].toarray(out=array[start:end].T)
            start = end
        return array.T

    def matrix(self, keep_zeros: bool = True) -> Any:
        """Return what `array` does, but as a sparse matrix if the blocks are wide.

        XGBoost takes a zero that is not stored for a blank. So dense features store theirs and,
        with `keep_zeros`, so do blocks of one column, which hold a number that may be blank.
        """
        if sum(len(block.names) for block in self.blocks) <= WIDE:
            return self.array()
        from scipy import sparse

        parts = [_with_stored_zeros(self.dense.T)]
        for block in self.blocks:
            part = block.matrix[block.index]
            if keep_zeros and len(block.names) == 1:
                part = _with_stored_zeros(part.toarray())
            parts.append(part)
        return sparse.csr_matrix(sparse.hstack(parts, format="csr"))

    def frame(self) -> pd.DataFrame:
        """Return what `array` does, with the features' names."""
        names = [feature.name for feature in self.all]
        return pd.DataFrame(self.array(), columns=names, copy=False)

    def _with_rows(self, rows: Array | slice, columns: list[Feature], dense: Array) -> Self:
        """Return the blocks and ids of some rows, with dense features that are theirs already."""
        blocks = [replace(block, index=block.index[rows]) for block in self.blocks]
        ids = {name: codes[rows] for name, codes in self.ids.items()}
        return type(self)(columns, dense, blocks, ids)


def _with_stored_zeros(values: Array) -> Any:
    """Return a sparse matrix that stores every one of the values."""
    from scipy.sparse import csr_matrix

    row_count, width = values.shape
    columns = np.tile(np.arange(width), row_count)
    row_starts = np.arange(row_count + 1) * width
    return csr_matrix((values.ravel(), columns, row_starts), shape=values.shape)
