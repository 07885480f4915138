"""A row of 8 or 32 numbers as one value in a kernel, so that a sum of rows stays in registers.

Such values add, subtract and multiply, with each other and with floats, in the wider of the two precisions.
Kernels also get the functions at the end of this file. All the rest teaches Numba to compile these, as
operations on LLVM's vectors.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .prefetch import CACHE_LINE, Intrinsic

LANES = 32
FEW_LANES = 8  # For a narrow table.
_ALIGNMENT = 4  # In bytes. A row may start at any number of an array.


def aligned(rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    """Return an empty array, [rows, columns], that starts on a cache line.

    So threads that write different blocks of its columns share no line.
    """
    size = rows * columns
    space = np.empty(size + LANES, dtype)
    bytes_to_next_line = -space.ctypes.data % CACHE_LINE
    start = bytes_to_next_line // dtype.itemsize
    return space[start : start + size].reshape(rows, columns)


def as_rows(numbers: np.ndarray, width: int) -> np.ndarray:
    """Return a view with one record for each `width` of the `numbers`. Its type tells a kernel the width."""
    return numbers.reshape(-1).view(_record(numbers.dtype, width))


@cache
def _record(dtype: np.dtype, width: int) -> np.dtype:
    return np.dtype([("row", dtype, width)])


class Lanes(types.Type):
    """Numba's type for `width` numbers of one `dtype` as one value."""

    def __init__(self, dtype: types.Float, width: int) -> None:
        self.dtype = dtype
        self.width = width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _AsVector(models.PrimitiveModel):
    """Tells Numba to hold `Lanes` as an LLVM vector."""

    def __init__(self, manager: DataModelManager, lanes_type: Lanes) -> None:
        number_type = manager.lookup(lanes_type.dtype).get_value_type()
        super().__init__(manager, lanes_type, ir.VectorType(number_type, lanes_type.width))


def _row_of(array_type: types.Array, width: int = LANES) -> Lanes:
    """Return the type of an array's rows: that of its records, or else of `width` of its numbers."""
    item_type: Any = array_type.dtype
    if isinstance(item_type, types.Record):
        row: Any = item_type.typeof("row")
        return Lanes(row.dtype, row.nitems)
    return Lanes(item_type, width)


def _converted(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, source: types.Type, target: Lanes
) -> ir.Value:
    """Emit the cast of a `value` of the type `source` to `target`. A single number goes into every lane."""
    vector_type = context.get_value_type(target)
    if not isinstance(source, Lanes):
        int32 = ir.IntType(32)
        number = context.cast(builder, value, source, target.dtype)
        in_first_lane = builder.insert_element(vector_type(ir.Undefined), number, int32(0))
        all_from_first_lane = ir.VectorType(int32, target.width)(None)
        return builder.shuffle_vector(in_first_lane, in_first_lane, all_from_first_lane)
    if source == target:
        return value
    if source.dtype < target.dtype:
        return builder.fpext(value, vector_type)
    return builder.fptrunc(value, vector_type)


def _define(
    function: Callable[..., object], emit: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]
) -> None:
    """Let kernels call `function(left, right)`, where `right` is a row and `left` is a row or a float.

    Both are cast to the wider precision, and `emit` then makes the code for the two vectors.
    """

    def result_type(left: types.Type, right: types.Type) -> Lanes | None:
        if not isinstance(right, Lanes) or not isinstance(left, Lanes | types.Float):
            return None
        left_dtype = left.dtype if isinstance(left, Lanes) else left
        return Lanes(max(left_dtype, right.dtype), right.width)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        left, right = (
            _converted(context, builder, value, value_type, signature.return_type)
            for value, value_type in zip(args, signature.args, strict=True)
        )
        return emit(builder, left, right)

    type_callable(function)(lambda typing_context: result_type)
    for left_type in (Lanes, types.Float):
        lower_builtin(function, left_type, Lanes)(generate)


def peak(so_far: Any, values: Any) -> Any:
    """In a kernel, return the larger of `so_far` and |values| in each lane. A NaN value is passed over."""
    raise NotImplementedError


def _emit_peak(builder: ir.IRBuilder, so_far: ir.Value, values: ir.Value) -> ir.Value:
    for candidate in (values, builder.fneg(values)):
        is_larger = builder.fcmp_ordered(">", candidate, so_far)
        so_far = builder.select(is_larger, candidate, so_far)
    return so_far


def unless_zero(switches: Any, values: Any) -> Any:
    """In a kernel, return `values` with 0 in each lane where `switches` has 0."""
    raise NotImplementedError


def _emit_unless_zero(builder: ir.IRBuilder, switches: ir.Value, values: ir.Value) -> ir.Value:
    zeros = values.type(None)
    is_off = builder.fcmp_ordered("==", switches, zeros)
    return builder.select(is_off, zeros, values)


_define(peak, _emit_peak)
_define(unless_zero, _emit_unless_zero)
# The flag lets a product and a sum become one fused instruction.
_define(operator.add, lambda builder, left, right: builder.fadd(left, right, flags=["contract"]))
_define(operator.sub, lambda builder, left, right: builder.fsub(left, right, flags=["contract"]))
_define(operator.mul, lambda builder, left, right: builder.fmul(left, right, flags=["contract"]))


def _address(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value], row_type: Lanes
) -> ir.Value:
    """Emit a pointer to the row at `array[place]`, where those two are the first of a call's `args`."""
    array, place, *_ = args
    array_type, place_type, *_ = signature.args
    data = context.make_array(array_type)(context, builder, array).data
    item = builder.gep(data, [context.cast(builder, place, place_type, types.int64)])
    return builder.bitcast(item, context.get_value_type(row_type).as_pointer())


def _generate_load(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
) -> ir.Value:
    address = _address(context, builder, signature, args, signature.return_type)
    return builder.load(address, align=_ALIGNMENT)


@intrinsic
def _load(_: object, array: types.Array, place: types.Integer) -> Intrinsic:
    row_type = _row_of(array)
    return row_type(array, place), _generate_load


@intrinsic
def _load_for(_: object, array: types.Array, place: types.Integer, rows: types.Array) -> Intrinsic:
    row_type = _row_of(array, _row_of(rows).width)
    return row_type(array, place, rows), _generate_load


@intrinsic
def _store(_: object, array: types.Array, place: types.Integer, values: Lanes) -> Intrinsic:
    row_type = _row_of(array, values.width)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        *_, row = args
        converted = _converted(context, builder, row, values, row_type)
        builder.store(converted, _address(context, builder, signature, args, row_type), align=_ALIGNMENT)
        return context.get_dummy_value()

    return types.void(array, place, values), generate


@intrinsic
def _lanes(_: object, values: Lanes | types.Float, like: types.Array | types.Float) -> Intrinsic:
    if isinstance(like, types.Array):
        row_type = _row_of(like)
    else:
        row_type = Lanes(like, values.width if isinstance(values, Lanes) else LANES)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        value, _ = args
        return _converted(context, builder, value, values, row_type)

    return row_type(values, like), generate


# These are called with values, where the definitions above see their types.

# `load(array, i)` is row i of an array from `as_rows`, or `LANES` numbers of a plain one from entry i on.
load: Any = _load
# `load_for(array, i, rows)` is as many numbers of a plain array, from entry i on, as one of `rows` has.
load_for: Any = _load_for
# `store(array, i, values)` writes a row to where `load` would find it, in the array's precision.
store: Any = _store
# `lanes(values, like)` is a row, or a float in every lane, in the precision of the float `like`. If `like`
# is an array, it has the precision and the width of that array's rows.
lanes: Any = _lanes
