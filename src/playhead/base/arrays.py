"""Array types, and the compiler for the loops over them."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
"""What a generator or model has learnt: plain arrays, so that a run holds no pickle."""

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a serial loop that releases the GIL.

    A kernel may call kernels of its own file only: the cache does not notice edits elsewhere.
    """
    return _compile(function)


def fast_kernel(function: F) -> F:
    """A kernel whose sums may be reordered, so that they use vector instructions."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz", "arcp"})


def _compile(function: F, **options: Any) -> F:
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with contextlib.suppress(RuntimeError):  # no folder can be written: compile in each process
        compiled.enable_caching()
    return compiled


@kernel
def gather_into(values: Array, index: Array, out: Array) -> None:
    for i in range(len(index)):
        out[i] = values[index[i]]


def gather(values: Array, index: Array) -> Array:
    """`values[index]`, without numpy's copy of the index to 64 bits."""
    out = np.empty(len(index), values.dtype)
    gather_into(values, index, out)
    return out


def rows_where(mask: Array) -> Array:
    return np.flatnonzero(mask).astype(np.int32)


def with_room(array: Array, size: int, fill: Any = 0) -> Array:
    """The array or, if it has under `size` lines, a longer copy with room to spare."""
    if len(array) >= size:
        return array
    longer = np.zeros((size + size // 4 + 64, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    if np.any(fill):
        longer[len(array) :] = fill
    return longer


def chance_of_differing(counts: Array) -> float:
    """That two rows drawn at random have different values. `counts` says how many rows have each value."""
    return float(1 - np.square(counts / counts.sum()).sum())
