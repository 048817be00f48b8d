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
"""A state of this size stays in the cache unasked."""


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]`. It changes no result, and an index out of range is harmless."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        place = context.cast(builder, arguments[1], index, types.intp)
        offset = builder.mul(place, builder.extract_value(view.strides, 0))
        address = cgutils.pointer_add(builder, view.data, offset, cgutils.voidptr_t)
        flag = ir.IntType(32)
        hint = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(3), flag(1)])

    return types.void(array, index), build


@register_jitable(inline="always")
def prefetch_key(state: Array, keys: Array, steps: Array, j: int) -> None:
    """At step j, ask for the state that a later step will need."""
    step = steps[
        np.uint64(min(j + AHEAD, len(steps) - 1))
    ]  # a branch here would make numba count references
    prefetch(state, keys[np.uint32(step ^ step >> 31)])
