"""Asking for memory ahead of its use, in a kernel. Gathered rows defeat the processor's own guesses."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from .compiler import inlined

CACHE_LINE = 64  # In bytes.

_INT32 = ir.IntType(32)
# LLVM's prefetch takes an address and these three: for reading, into every level of the cache, and of data.
_HOW = (_INT32(0), _INT32(3), _INT32(1))
_LLVM_PREFETCH = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])

# What an intrinsic returns for its arguments' types: its signature, and a function that emits its code.
Intrinsic = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, list[ir.Value]], ir.Value]]


@intrinsic
def _prefetch(_: object, array_type: types.Array, offset_type: types.Integer) -> Intrinsic:
    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        array, offset = args
        data = context.make_array(array_type)(context, builder, array).data
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        function = cgutils.get_or_insert_function(builder.module, _LLVM_PREFETCH, "llvm.prefetch.p0")
        item_size = context.get_abi_sizeof(context.get_data_type(array_type.dtype))
        for line_start in range(0, item_size, CACHE_LINE):  # An item may be a whole row.
            builder.call(function, [builder.gep(address, [_INT32(line_start)]), *_HOW])
        return context.get_dummy_value()

    return types.void(array_type, types.int64), generate


# `prefetch(array, offset)` starts loading the item at a flat offset, which may lie outside the array.
prefetch: Any = _prefetch


@inlined
def ahead(ids: np.ndarray, entry: int) -> np.int64:
    """Return `ids[entry]`, or the nearest id if `entry` lies outside, as it may when looking ahead."""
    within: Any = min(np.int64(entry), np.int64(len(ids) - 1))
    return np.int64(ids[np.uint64(max(0, within))])
