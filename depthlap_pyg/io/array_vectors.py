"""Vectors in files of arrays."""

import numpy as np

from ..errors import InputError
from ..named.records import VectorOptions, Vectors, checked_vectors, shown, without_repeats
from . import limits
from .arrays import Arrays, as_sparse, describe, first_present, ids_as_text, load_arrays
from .source import Source

_TABLE_KEYS = ("vectors", "embedding", "embeddings", "emb", "x", "X")
_FEATURE_KEYS = ("features", "x", "X", "vectors")
_ID_KEYS = ("ids", "id", "node_ids", "n_id", "names", "nodes", "keys", "words", "entities", "index")


def read_array_vectors(source: Source, options: VectorOptions) -> Vectors:
    arrays = load_arrays(source)
    ids = None
    if (sparse := as_sparse(arrays, source.name)) is not None:
        limits.check_memory(4 * sparse.shape[0] * sparse.shape[1], source.name)
        x = sparse.astype(np.float32).toarray()
    else:
        key = _table_key(arrays, source, options)
        x = arrays.pop(key)
        if id_key := _id_key(arrays, len(x) if x.ndim else 0, source, options):
            ids = ids_as_text(arrays[id_key], source.name)
    if x.ndim == 2:
        limits.check_columns(x.shape[1], source.name)
    layout = {"zip": "npz"}.get(source.container or "", source.container or "")
    table = Vectors(ids, x, source.name, layout if ids else f"{layout}, no ids", source.notes)
    return without_repeats(checked_vectors(table), keep=options.repeated)


def _table_key(arrays: Arrays, source: Source, options: VectorOptions) -> str:
    usual = _FEATURE_KEYS if options.features else _TABLE_KEYS
    tables = [key for key, array in arrays.items() if array.ndim == 2 or len(arrays) == 1]
    key = tables[0] if len(tables) == 1 else first_present(usual, arrays)
    if key is None:
        raise InputError(
            f"{source.name}: cannot tell which array is the table among {describe(arrays)}. "
            f"Save it under the name {usual[0]!r}."
        )
    if len(tables) > 1:
        source.notes.append(f"took the array {shown(key)} for the table")
    return key


def _id_key(arrays: Arrays, rows: int, source: Source, options: VectorOptions) -> str | None:
    if options.without_ids:
        return None
    if options.id_column is not None:
        if options.id_column not in arrays:
            raise InputError(
                f"{source.name}: {options.id_flag} asks for {shown(options.id_column)}, which is not there."
            )
        return options.id_column
    if key := first_present(_ID_KEYS, arrays):
        return key
    for key, array in arrays.items():
        if array.shape == (rows,) and array.dtype.kind in "USiu" and len(np.unique(array)) == rows:
            source.notes.append(f"took the array {shown(key)} for the ids (see {options.id_flag})")
            return key
    return None
