"""Tables as Python programs hold them, and the way back into such a container."""

import re
import sys
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse

from ..errors import InputError
from .headers import is_id_name
from .records import Ids, NewRows, Vectors, checked_vectors, shown

_WHOLE_NUMBER = re.compile("0|-?[1-9][0-9]{0,99}")
_GENSIM = "gensim.models.keyedvectors"


def is_a(value: object, module: str, name: str) -> bool:
    """Whether `value` is of the class `name` in `module`, which is not imported for the asking."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def has_names(table: object) -> bool:
    """Whether a table is a dict, a frame or gensim's vectors, or a gensim model in their place."""
    if isinstance(table, Mapping | Vectors):
        return True
    return any(hasattr(table, mark) for mark in ("iloc", "key_to_index", "wv"))


def as_array(value: Any) -> Any:
    """Return a tensor, an array or a list as a NumPy array, or as a SciPy one if it is sparse."""
    if scipy.sparse.issparse(value):
        return value
    if not is_a(value, "torch", "Tensor"):
        return np.asarray(value)
    value = value.detach().cpu().resolve_conj()
    if str(value.dtype) == "torch.bfloat16":
        value = value.float()
    if str(value.layout) == "torch.strided":
        return np.asarray(value)
    entries = value.to_sparse_coo().coalesce()
    return scipy.sparse.coo_array((entries.values().numpy(), entries.indices().numpy()), value.shape)


def to_vectors(table: Any, argument: str) -> Vectors:
    """Read and check the table that was passed as `argument`. Only "features" may stay sparse."""
    if isinstance(table, Vectors):  # The command line has read it from a file.
        return table
    are_features = argument.startswith("features")
    ids: Ids | None = None
    if is_a(table, _GENSIM, "KeyedVectors"):
        ids = [key for key in table.index_to_key if key is not None]  # None marks a spare row.
        x = table.vectors[: len(ids)]
    elif is_a(table, "pandas", "DataFrame"):
        ids = table.index.tolist()
        x = _frame_values(table, argument, are_features)
    elif isinstance(table, Mapping):
        ids = list(table)
        x = stacked(table.items(), argument)
    elif isinstance(table, np.ndarray) or is_a(table, "torch", "Tensor") or scipy.sparse.issparse(table):
        x = as_array(table)
        if scipy.sparse.issparse(x) and not are_features:
            x = x.toarray()
    else:
        hint = " Two sides go in a tuple." if isinstance(table, list) else ""
        raise InputError(
            f"{argument} must be a KeyedVectors, a dict, a DataFrame, an array or a tensor, but it is a "
            f"{type(table).__name__}.{' Pass its .wv.' if hasattr(table, 'wv') else hint}"
        )
    return checked_vectors(Vectors(ids, x, argument, container=table))


def _frame_values(frame: Any, argument: str, are_features: bool) -> Any:
    """Return a frame's cells as a matrix, if all are numbers and no column holds the ids."""
    for name, dtype in frame.dtypes.items():
        holds_ids = not are_features and dtype.kind in "iu" and is_id_name(str(name))
        if dtype.kind not in "fiubc" or holds_ids:
            raise InputError(
                f"{argument} must have the ids as its index and the vector in its columns, but column "
                f"{shown(name)} is {dtype}. Drop it, or call set_index({shown(name)})."
            )
    if are_features and {getattr(dtype, "fill_value", None) for dtype in frame.dtypes} == {0}:
        return frame.sparse.to_coo()
    x = frame.to_numpy()
    return frame.to_numpy(np.float64, na_value=np.nan) if x.dtype == object else x


def stacked(items: Iterable[tuple[Hashable, Any]], argument: str) -> np.ndarray:
    """Return the vectors of (name, vector) pairs as [pairs, d]. An error calls their source `argument`."""
    rows = []
    for name, value in items:
        try:
            row = as_array(value)
        except ValueError:  # Its entries have different lengths.
            row = np.array(None)
        rows.append(row)
        if row.ndim != 1 or row.dtype.kind not in "fiubc" or row.shape != rows[0].shape:
            raise InputError(
                f"{argument} must hold flat vectors of numbers, each of the first's length ({rows[0].size}), "
                f"but that of {shown(name)} is {shown(value)}. Correct or remove it."
            )
    return np.stack(rows) if rows else np.empty((0, 0))


def spelled_like(new_ids: Ids, old_ids: Ids) -> list[Hashable]:
    """Return `new_ids` in the type of `old_ids`: gensim's keys are text, and nodes often numbers."""
    if len(old_ids) and all(isinstance(name, str) for name in old_ids):
        return [str(name) for name in new_ids]
    if len(old_ids) and all(isinstance(name, int | np.integer) for name in old_ids):
        return [as_int(name) for name in new_ids]
    return list(new_ids)


def as_int(name: Hashable) -> Hashable:
    """Return 7 for 7.0 or "7", and any other name as it is."""
    if isinstance(name, float) and name.is_integer():
        return int(name)
    if isinstance(name, str) and _WHOLE_NUMBER.fullmatch(name):
        return int(name)
    return name


def grown_like(example: Any, old: Vectors, new: NewRows, only_new: bool) -> Any:
    """Return a container like `example` with the rows of `old`, unless `only_new`, and those of `new`."""
    if is_a(example, "pandas", "DataFrame"):
        return _grown_frame(example, len(old.x), new, only_new)
    num_kept = 0 if only_new else len(old.x)
    x = new.x if only_new else new.grown(as_array(old.x))
    ids = [*old.row_ids[:num_kept], *new.ids[new.places.searchsorted(num_kept) :]]
    if is_a(example, _GENSIM, "KeyedVectors"):
        return _grown_keyed(example, ids, x, num_kept)
    if not isinstance(example, Mapping):
        return _like(example, x)
    first = next(iter(example.values()))
    has_error_column = x.shape[1] > old.x.shape[1]
    changed = zip(ids, x, strict=True) if has_error_column else zip(new.ids, new.x, strict=True)
    rows = {name: _like(first, row) for name, row in changed}
    return rows if only_new else {**example, **rows}


def _grown_frame(frame: Any, num_old: int, new: NewRows, only_new: bool) -> Any:
    """Return a copy of `frame`, which has `num_old` distinct ids, with the rows of `new`, or those alone."""
    pandas = sys.modules["pandas"]
    frame = (frame.iloc[:0] if only_new else frame).copy()
    if new.x.shape[1] > frame.shape[1]:
        frame.insert(frame.shape[1], "error", np.zeros(len(frame), new.x.dtype), allow_duplicates=True)
    index = pandas.Index(new.ids, dtype=None if new.ids else frame.index.dtype)
    if index.nlevels == frame.index.nlevels:
        index.names = frame.index.names
    floats = {name: dtype for name, dtype in frame.dtypes.items() if dtype.kind in "fc"}
    added = pandas.DataFrame(new.x, index, frame.columns).astype(floats)
    if only_new:
        return added
    if not new.ids:
        return frame

    # Refreshed rows come first in `added`. They are found by id, since a frame may repeat a row.
    num_refreshed = new.places.searchsorted(num_old)
    found = added.index[:num_refreshed].get_indexer(frame.index)
    old_rows = np.where(found < 0, np.arange(len(frame)), len(frame) + found)
    new_rows = len(frame) + np.arange(num_refreshed, len(added))
    return pandas.concat([frame, added]).iloc[np.concatenate([old_rows, new_rows])]


def _like(example: Any, values: np.ndarray) -> Any:
    """Return `values` as a list, a tuple, an array or a tensor, whichever `example` is."""
    if type(example) in (list, tuple):
        return type(example)(values.tolist())
    if not is_a(example, "torch", "Tensor"):
        return values
    tensor = sys.modules["torch"].from_numpy(values)
    return tensor.to(example if example.is_floating_point() or example.is_complex() else example.device)


def _grown_keyed(example: Any, ids: list[Hashable], x: np.ndarray, num_kept: int) -> Any:
    """Return gensim's vectors with these `ids` and rows `x`. The first `num_kept` are `example`'s."""
    result = sys.modules[_GENSIM].KeyedVectors(x.shape[1], dtype=x.dtype)
    result.index_to_key = ids
    result.vectors = x
    result.key_to_index = {key: row for row, key in enumerate(ids)}
    # gensim sorts by `count` when it saves, and fails on a key that has none.
    for name, values in example.expandos.items():
        result.expandos[name] = np.pad(values[:num_kept], (0, len(x) - num_kept))
    return result
