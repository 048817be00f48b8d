"""Array types, and the compiler for the loops over them."""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
"""What a generator or model has learnt: plain arrays, so that a run holds no pickle."""


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a serial loop that releases the GIL.

    A kernel may call kernels of its own file only: the cache does not notice edits elsewhere.
    """
    return _compile(function)


def fast_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel whose sums may be reordered, so that they use vector instructions."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz", "arcp"})


def _compile[F: Callable[..., Any]](function: F, **options: Any) -> F:
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with contextlib.suppress(RuntimeError):  # no folder can be written: compile in each process
        compiled.enable_caching()
    return compiled


@kernel
def gather_into(values: Array, index: Array, out: Array) -> None:
    """Write `values[index]` to `out`."""
    for i in range(len(index)):
        out[i] = values[index[i]]


def gather(values: Array, index: Array) -> Array:
    """Return `values[index]`, without numpy's copy of the index to 64 bits."""
    out = np.empty(len(index), values.dtype)
    gather_into(values, index, out)
    return out


def rows_where(mask: Array) -> Array:
    """Return the numbers of the rows where the mask is true, as int32."""
    return np.flatnonzero(mask).astype(np.int32)


def with_room(array: Array, size: int, fill: Any = 0) -> Array:
    """Return the array if it has at least `size` rows, or else a copy with room to spare.

    The new rows hold `fill`.
    """
    if len(array) >= size:
        return array
    capacity = size + size // 4 + 64
    longer = np.zeros((capacity, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    if np.any(fill):  # zeros take no memory until they are written
        longer[len(array) :] = fill
    return longer


def chance_of_differing(counts: Array) -> float:
    """Return the chance that two rows drawn at random have different values.

    `counts` says how many rows have each value.
    """
    return float(1 - np.square(counts / counts.sum()).sum())
