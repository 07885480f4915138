"""Vectors in files of arrays."""

import numpy as np
import scipy.sparse

from ..named.records import VectorOptions, Vectors, checked_vectors, shown, without_repeats
from . import limits
from .arrays import Arrays, describe, first_present, ids_as_text, named_array
from .source import Source

_TABLE_KEYS = ("vectors", "embedding", "embeddings", "emb", "embedding.weight")
_FEATURE_KEYS = ("features", "x", "X", "vectors")
ID_KEYS = ("ids", "IDs", "node_ids", "names", "id", "n_id", "nodes", "keys", "words", "entities", "index")


def read_array_vectors(arrays: Arrays, source: Source, options: VectorOptions) -> Vectors:
    x = arrays.pop(_table_key(arrays, source, options))
    id_key = _id_key(arrays, x.shape[0] if x.ndim else 0, source, options)
    ids = ids_as_text(arrays[id_key], source.name) if id_key else None
    if scipy.sparse.issparse(x) and not options.features:
        limits.check_memory(4 * x.shape[0] * x.shape[-1], source.name)
        x = x.astype(np.complex64 if x.dtype.kind == "c" else np.float32).toarray()
    if x.ndim == 2 and not scipy.sparse.issparse(x):
        limits.check_columns(x.shape[1], source.name)
    layout = (source.container or "Matrix Market") + ("" if ids else ", no ids")
    table = Vectors(ids, x, source.name, layout, source.notes)
    return without_repeats(checked_vectors(table), keep=options.repeated)


def _table_key(arrays: Arrays, source: Source, options: VectorOptions) -> str:
    if options.columns:
        return named_array(options.columns, arrays, options.columns_flag, source)
    tables = [key for key, array in arrays.items() if array.ndim == 2 or len(arrays) == 1]
    tables = [key for key in tables if not key.startswith("edge")]
    usual = [key for key in (_FEATURE_KEYS if options.features else _TABLE_KEYS) if key in tables]
    usual = usual or [key for key in tables if arrays[key].dtype.kind in "fc"]
    if len(usual or tables) != 1:
        cause = f"cannot tell which array is the table among {describe(arrays)}"
        raise source.fault(f"{cause}. Name it with {options.columns_flag}.")
    if len(tables) > 1:
        source.notes.append(f"took the array {shown(usual[0])} for the table (see {options.columns_flag})")
    return (usual or tables)[0]


def _id_key(arrays: Arrays, rows: int, source: Source, options: VectorOptions) -> str | None:
    if options.without_ids:
        return None
    if options.id_column is not None:
        return named_array(options.id_column, arrays, options.id_flag, source)
    if key := first_present(ID_KEYS, arrays):
        return key
    for key, array in arrays.items():
        if array.shape == (rows,) and array.dtype.kind in "USiuO" and len(set(map(str, array))) == rows:
            source.notes.append(f"took the array {shown(key)} for the ids (see {options.id_flag})")
            return key
    return None
