"""A hint that lets a kernel wait for many scattered reads at once, not for each in turn."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from playhead.base.arrays import Array

AHEAD = 64
"""How many steps ahead to ask for memory."""
CACHED_BYTES = 2**20
"""A state of up to this size stays in the cache without any prefetching."""

# The arguments of `llvm.prefetch` after the address.
FOR_READING = 0
KEEP_IN_ALL_CACHES = 3
DATA_CACHE = 1


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]`. This changes no result, even for an index out of range."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array_value, index_value = arguments
        view = context.make_array(array)(context, builder, array_value)
        row = context.cast(builder, index_value, index, types.intp)
        offset = builder.mul(row, builder.extract_value(view.strides, 0))
        address = cgutils.pointer_add(builder, view.data, offset, cgutils.voidptr_t)
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        flags = [int32(FOR_READING), int32(KEEP_IN_ALL_CACHES), int32(DATA_CACHE)]
        builder.call(function, [address, *flags])

    return types.void(array, index), build


@register_jitable(inline="always")
def prefetch_key(state: Array, keys: Array, steps: Array, j: int) -> None:
    """At step `j` of a sweep, start loading the state of the key that a later step will need."""
    # Neither line may branch, since that would make numba count references.
    step = steps[np.uint64(min(j + AHEAD, len(steps) - 1))]
    row = np.uint32(step ^ (step >> 31))  # a step is either `row` or `~row`
    prefetch(state, keys[row])
