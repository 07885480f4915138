"""Asking for memory ahead of its use, in a kernel."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .compiler import inlined


@intrinsic
def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the item at a flat offset. Gathered rows defeat the processor's own guesses."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, context.get_abi_sizeof(context.get_data_type(array.dtype)), 64):
            builder.call(function, [builder.gep(address, [int32(line)]), int32(0), int32(3), int32(1)])
        return context.get_dummy_value()

    return types.void(array, types.int64), generate


prefetch: Any = _prefetch


@inlined
def ahead(ids: np.ndarray, entry: int) -> np.int64:
    """The id that an entry names, or the nearest one if the entry lies outside."""
    within: Any = min(np.int64(entry), np.int64(len(ids) - 1))
    return np.int64(ids[np.uint64(max(0, within))])
