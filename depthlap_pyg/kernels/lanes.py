"""A row of 8 or 32 numbers as one value in a kernel, so that a sum of rows stays in registers.

Such values add, subtract and multiply, with each other and with floats, in the wider of the two precisions.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES, FEW_LANES = 32, 8


def aligned(rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    """An empty array that starts on a cache line, so that threads with other blocks share no line."""
    space = np.empty(rows * columns + LANES, dtype)
    start = -space.ctypes.data % 64 // dtype.itemsize
    return space[start : start + rows * columns].reshape(rows, columns)


def as_rows(numbers: np.ndarray, width: int) -> np.ndarray:
    """A view with a record for each `width` numbers. Its type tells a kernel the width."""
    return numbers.reshape(-1).view(_record(numbers.dtype, width))


@cache
def _record(dtype: np.dtype, width: int) -> np.dtype:
    return np.dtype([("row", dtype, width)])


class Lanes(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


def _row_of(array: Any, width: int = LANES) -> Lanes:
    if isinstance(array.dtype, types.Record):
        row: Any = array.dtype.typeof("row")
        return Lanes(row.dtype, row.nitems)
    return Lanes(array.dtype, width)


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(
            manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.width)
        )


def _converted(context: Any, builder: Any, value: Any, source: Any, target: Lanes) -> Any:
    vector = context.get_value_type(target)
    if not isinstance(source, Lanes):
        number = context.cast(builder, value, source, target.dtype)
        first = builder.insert_element(vector(ir.Undefined), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), target.width)(None))
    if source == target:
        return value
    return (builder.fpext if source.dtype < target.dtype else builder.fptrunc)(value, vector)


def _define(function: Callable[..., Any], build: Callable[..., Any]) -> None:
    def result(left: Any, right: Any) -> Lanes | None:
        if isinstance(right, Lanes) and isinstance(left, Lanes | types.Float):
            return Lanes(max(left.dtype if isinstance(left, Lanes) else left, right.dtype), right.width)
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return build(builder, *(_converted(context, builder, *pair, signature.return_type) for pair in pairs))

    type_callable(function)(lambda _: result)
    for left in (Lanes, types.Float):
        lower_builtin(function, left, Lanes)(generate)


def peak(so_far: Any, values: Any) -> Any:
    """In a kernel, the larger of `so_far` and |values|. A NaN among the values is passed over."""
    raise NotImplementedError


def _peak(builder: Any, so_far: Any, values: Any) -> Any:
    for candidate in (values, builder.fneg(values)):
        so_far = builder.select(builder.fcmp_ordered(">", candidate, so_far), candidate, so_far)
    return so_far


def unless_zero(switches: Any, values: Any) -> Any:
    """In a kernel, the values, with 0 in each lane where `switches` has 0."""
    raise NotImplementedError


def _unless_zero(builder: Any, switches: Any, values: Any) -> Any:
    zeros = values.type(None)
    return builder.select(builder.fcmp_ordered("==", switches, zeros), zeros, values)


_define(peak, _peak)
_define(unless_zero, _unless_zero)
_define(operator.add, lambda builder, *pair: builder.fadd(*pair, flags=["contract"]))
_define(operator.sub, lambda builder, *pair: builder.fsub(*pair, flags=["contract"]))
_define(operator.mul, lambda builder, *pair: builder.fmul(*pair, flags=["contract"]))


def _address(context: Any, builder: Any, signature: Any, args: Any, row: Lanes) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    place = context.cast(builder, args[1], signature.args[1], types.int64)
    return builder.bitcast(builder.gep(data, [place]), context.get_value_type(row).as_pointer())


def _loaded(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_address(context, builder, signature, args, signature.return_type), align=4)


@intrinsic
def _load(_: Any, array: Any, place: Any) -> Any:
    return _row_of(array)(array, place), _loaded


@intrinsic
def _load_for(_: Any, array: Any, place: Any, rows: Any) -> Any:
    return _row_of(array, _row_of(rows).width)(array, place, rows), _loaded


@intrinsic
def _store(_: Any, array: Any, place: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row = _row_of(array, values.width)
        converted = _converted(context, builder, args[2], values, row)
        builder.store(converted, _address(context, builder, signature, args, row), align=4)
        return context.get_dummy_value()

    return types.void(array, place, values), generate


@intrinsic
def _lanes(_: Any, values: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _converted(context, builder, args[0], values, signature.return_type)

    row = _row_of(like) if isinstance(like, types.Array) else Lanes(like, getattr(values, "width", LANES))
    return row(values, like), generate


load: Any = _load  # load(array, i) is row i of `as_rows`, or `LANES` numbers of a vector from entry i on.
load_for: Any = _load_for  # load_for(vector, i, rows) takes as many numbers as one of `rows` has.
store: Any = _store  # store(array, i, values) writes them, in the array's precision.
lanes: Any = _lanes  # lanes(values, like) is a row, or a float in every lane, like a float or like some rows.
