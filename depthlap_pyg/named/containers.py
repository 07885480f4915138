"""Tables as Python programs hold them. No optional package is imported for the asking."""

import re
import sys
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse

from ..errors import InputError
from .headers import is_id_name
from .records import Ids, NewRows, Vectors, checked_vectors, shown

_WHOLE = "0|-?[1-9][0-9]{0,99}"


def is_a(value: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _is_keyed(value: Any) -> bool:
    return is_a(value, "gensim.models.keyedvectors", "KeyedVectors")


def as_array(value: Any) -> Any:
    """A NumPy array, or a SciPy one for a sparse tensor."""
    if is_a(value, "torch", "Tensor"):
        value = value.detach().cpu().resolve_conj()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
        if str(value.layout) != "torch.strided":
            entries = value.to_sparse_coo().coalesce()
            return scipy.sparse.coo_array((entries.values().numpy(), entries.indices().numpy()), value.shape)
    return np.asarray(value)


def to_vectors(table: Any, argument: str) -> Vectors:
    ids: Ids | None = None
    if _is_keyed(table):
        ids = [key for key in table.index_to_key if key is not None]  # None marks a spare row.
        x = table.vectors[: len(ids)]
    elif is_a(table, "pandas", "DataFrame"):
        ids, x = table.index.tolist(), _frame_values(table, argument)
    elif isinstance(table, Mapping):
        ids, x = list(table), stacked(table.items(), argument)
    elif isinstance(table, np.ndarray) or is_a(table, "torch", "Tensor"):
        x = as_array(table)
        x = x.toarray() if scipy.sparse.issparse(x) and not argument.startswith("features") else x
    elif scipy.sparse.issparse(table) and argument.startswith("features"):
        x = table
    else:
        hint = " Pass its .wv." * hasattr(table, "wv") + " Two sides go in a tuple." * (type(table) is list)
        raise InputError(
            f"{argument} must be a KeyedVectors, a dict, a DataFrame, an array or a tensor, "
            f"but it is a {type(table).__name__}.{hint}"
        )
    return checked_vectors(Vectors(ids, x, argument))


def _frame_values(frame: Any, argument: str) -> Any:
    for name, dtype in frame.dtypes.items():
        is_id = argument.startswith("vectors") and dtype.kind in "iu" and is_id_name(str(name))
        if dtype.kind not in "fiubc" or is_id:
            raise InputError(
                f"{argument} must have the ids as its index and the vector in its columns, but column "
                f"{shown(name)} is {dtype}. Drop it, or call set_index({shown(name)})."
            )
    if argument.startswith("features") and {getattr(d, "fill_value", None) for d in frame.dtypes} == {0}:
        return frame.sparse.to_coo()
    x = frame.to_numpy()
    return frame.to_numpy(np.float64, na_value=np.nan) if x.dtype == object else x


def stacked(items: Iterable[tuple[Hashable, Any]], argument: str) -> np.ndarray:
    rows = []
    for name, value in items:
        try:
            row = as_array(value)
        except ValueError:
            row = np.array(None)
        rows.append(row)
        if row.ndim != 1 or row.dtype.kind not in "fiubc" or row.shape != rows[0].shape:
            raise InputError(
                f"{argument} must hold flat vectors of numbers, each of the first's length ({rows[0].size}), "
                f"but that of {shown(name)} is {shown(value)}. Correct or remove it."
            )
    return np.stack(rows) if rows else np.empty((0, 0))


def spelled_like(new_ids: Ids, old_ids: Ids) -> list[Hashable]:
    """New ids in the type of the old ones: gensim's keys are text, and a graph's nodes often numbers."""
    if all(isinstance(name, str) for name in old_ids):
        return [str(name) for name in new_ids]
    if all(isinstance(name, int | np.integer) for name in old_ids):
        return [as_int(name) for name in new_ids]
    return list(new_ids)


def as_int(name: Any) -> Hashable:
    whole = isinstance(name, float) and name.is_integer()
    return int(name) if whole or (isinstance(name, str) and re.fullmatch(_WHOLE, name)) else name


def grown_like(table: Any, old: Vectors, new: NewRows, only_new: bool) -> Any:
    """A container of the kind that `table` is, with its rows, unless `only_new`, and then the new ones."""
    if is_a(table, "pandas", "DataFrame"):
        return _grown_frame(table, old, new, only_new)
    x, kept = (new.x, 0) if only_new else (new.grown(old.x), len(old.x))
    ids = [*old.row_ids[:kept], *new.ids[new.places.searchsorted(kept) :]]
    if _is_keyed(table):
        return _grown_keyed(table, ids, x, kept)
    if not isinstance(table, Mapping):
        return _like(table, x)
    first = next(iter(table.values()))
    is_plain, is_wider = type(first) in (list, tuple), x.shape[1] > old.x.shape[1]
    rows = zip(ids, x, strict=True) if is_wider else zip(new.ids, new.x, strict=True)
    changed = {name: type(first)(row.tolist()) if is_plain else _like(first, row) for name, row in rows}
    return changed if only_new else {**table, **changed}


def _grown_frame(table: Any, old: Vectors, new: NewRows, only_new: bool) -> Any:
    pandas, table = sys.modules["pandas"], table.iloc[: 0 if only_new else None].copy()
    if new.x.shape[1] > table.shape[1]:
        table.insert(table.shape[1], "error", np.zeros(len(table), new.x.dtype), allow_duplicates=True)
    index = pandas.Index(new.ids, dtype=None if new.ids else table.index.dtype)
    index.names = table.index.names if index.nlevels == table.index.nlevels else index.names
    floats = {name: dtype for name, dtype in table.dtypes.items() if dtype.kind in "fc"}
    added = pandas.DataFrame(new.x, index, table.columns).astype(floats)
    if only_new or not new.ids:
        return added if only_new else table
    refreshed = new.places.searchsorted(len(old.x))
    found = added.index[:refreshed].get_indexer(table.index)  # By id, since a frame may repeat a row.
    order = np.where(found < 0, np.arange(len(table)), len(table) + found)
    return pandas.concat([table, added]).iloc[np.r_[order, len(table) + refreshed : len(table) + len(added)]]


def _like(example: Any, values: np.ndarray) -> Any:
    if not is_a(example, "torch", "Tensor"):
        return values
    tensor = sys.modules["torch"].from_numpy(values)
    return tensor.to(example if example.is_floating_point() or example.is_complex() else example.device)


def _grown_keyed(table: Any, ids: list[Hashable], x: np.ndarray, kept: int) -> Any:
    result = sys.modules["gensim.models.keyedvectors"].KeyedVectors(x.shape[1], dtype=x.dtype)
    result.index_to_key, result.vectors = ids, x
    result.key_to_index = {key: row for row, key in enumerate(ids)}
    # gensim sorts by `count` when it saves, and fails on a key that has none.
    for name, values in table.expandos.items():
        result.expandos[name] = np.concatenate([values[:kept], np.zeros(len(x) - kept, values.dtype)])
    return result
