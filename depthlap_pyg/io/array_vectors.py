"""Vectors that are not in columns: a table among a file's arrays, or a JSON object from id to vector."""

import json
import re

import numpy as np
import scipy.sparse

from ..named.containers import stacked
from ..named.records import VectorOptions, Vectors, shown
from . import limits
from .arrays import Arrays, describe, first_present, ids_as_text
from .digits import narrowed
from .source import Source, parsed_as

_TABLE_KEYS = ("vectors", "embedding", "embeddings", "emb", "embedding.weight")
_FEATURE_KEYS = ("features", "x", "X", "vectors")
NODE_NAME_KEYS = ("ids", "IDs", "node_ids", "names")
"""The keys under which a file of edges may name the nodes that it numbers."""
ID_KEYS = (*NODE_NAME_KEYS, "id", "n_id", "nodes", "keys", "words", "entities", "index")

_ONE_OBJECT = re.compile(r"(?s)\{(?!.*\}\s*\{)")
"""Matches the beginning of a JSON object that no other follows, as one would in JSON Lines."""
_LARGEST_EXACT_INTEGER = {np.float32: 2**24, np.float64: 2**53}


def read_array_vectors(arrays: Arrays, source: Source, options: VectorOptions) -> Vectors:
    """Pick the table and its ids from a file's arrays. Only features stay sparse."""
    key = _table_key(arrays, source, options)
    x = arrays.pop(key)
    num_rows = x.shape[0] if x.ndim else 0
    id_key = _id_key(arrays, num_rows, source, options)
    ignored = {name: array for name, array in arrays.items() if array.ndim and name != id_key}
    if ignored:
        source.note(f"took {shown(key)} and ignored {describe(ignored)} (see {options.columns_flag})")
    if scipy.sparse.issparse(x) and not options.features:
        limits.check_memory(x.dtype.itemsize * x.shape[0] * x.shape[-1], source.name)
        x = x.toarray()
    if x.ndim == 2 and not scipy.sparse.issparse(x):
        limits.check_columns(x.shape[1], source.name)
    ids = ids_as_text(arrays[id_key], source.name) if id_key else None
    if options.features or x.ndim != 2 or not x.size:
        return Vectors(ids, x, source.name, source.container or "Matrix Market")
    if source.container:
        return Vectors(ids, _as_floats(x, source), source.name, source.container)
    return _parsed_from_text(ids, x, source, "Matrix Market")


def _as_floats(x: np.ndarray, source: Source) -> np.ndarray:
    """Return a table of integers or long doubles as float32 or float64, without rounding any."""
    if x.dtype.kind in "iu":
        largest = max(-int(x.min()), int(x.max()))
        for dtype, limit in _LARGEST_EXACT_INTEGER.items():
            if largest <= limit:
                return x.astype(dtype)
    elif x.dtype.type in (np.longdouble, np.clongdouble):
        double = x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
        if np.array_equal(double, x, equal_nan=True):
            return double
    else:
        return x
    raise source.fault(
        f"float64 would round some of its {x.dtype} numbers. Convert the table to float64 first."
    )


def _parsed_from_text(ids: list[str] | None, x: np.ndarray, source: Source, layout: str) -> Vectors:
    """Return the [N, D] numbers of a text file as a table, in float32 if that loses nothing."""
    x, digits = narrowed(x)
    return Vectors(ids, x, source.name, layout, form={"digits": digits} if digits else {})


def read_json_object(source: Source) -> Vectors | None:
    """Read one JSON object from id to vector.

    Return None if the file is anything else, such as JSON Lines.
    """
    if not _ONE_OBJECT.match(source.beginning):
        return None
    text = source.text().strip()
    with parsed_as("JSON", source.name):
        # As pairs, so that a repeated id is seen.
        pairs, end = json.JSONDecoder(object_pairs_hook=tuple).raw_decode(text)
    if end < len(text) or not all(isinstance(vector, list) for _, vector in pairs):
        return None
    ids = ids_as_text([name for name, _ in pairs], source.name)
    x = stacked(pairs, source.name)
    if not x.size:
        raise source.fault("holds no vectors.")
    return _parsed_from_text(ids, x, source, "JSON")


def _flagged_key(choice: str, arrays: Arrays, flag: str, source: Source) -> str:
    """Return the key of the array that a flag names. In a checkpoint, the end of a key will do."""
    keys = [choice] if choice in arrays else [key for key in arrays if key.endswith(f".{choice}")]
    if len(keys) != 1:
        raise source.fault(f"{flag} asks for {shown(choice)}, but it has {describe(arrays)}.")
    return keys[0]


def _table_key(arrays: Arrays, source: Source, options: VectorOptions) -> str:
    """Return the key of the table: the flagged one, one with a usual name, or else the only candidate."""
    if options.columns:
        return _flagged_key(options.columns, arrays, options.columns_flag, source)
    tables = [key for key, array in arrays.items() if array.ndim == 2 or len(arrays) == 1]
    tables = [key for key in tables if not key.startswith("edge")]
    usual_names = _FEATURE_KEYS if options.features else _TABLE_KEYS
    well_named = [key for key in tables if key.split("state_dict.")[-1] in usual_names]
    of_floats = [key for key in tables if arrays[key].dtype.kind in "fc"]
    candidates = well_named or of_floats or tables
    if len(candidates) != 1:
        cause = f"cannot tell which array is the table among {describe(arrays)}"
        raise source.fault(f"{cause}. Name it with {options.columns_flag}.")
    return candidates[0]


def _id_key(arrays: Arrays, num_rows: int, source: Source, options: VectorOptions) -> str | None:
    """Return the key of the ids: the flagged one, one with a usual name, or else the only candidate."""
    if options.without_ids:
        return None
    if options.id_column is not None:
        return _flagged_key(options.id_column, arrays, options.id_flag, source)
    usual = first_present(ID_KEYS, arrays)
    if usual:
        return usual
    candidates = [key for key, array in arrays.items() if _could_be_ids(array, num_rows)]
    if not candidates:
        return None
    if len(candidates) > 1:
        raise source.fault(f"any of {candidates[:4]} may hold the ids. Name one with {options.id_flag}.")
    source.note(f"took the array {shown(candidates[0])} for the ids (see {options.id_flag})")
    return candidates[0]


def _could_be_ids(array: np.ndarray, num_rows: int) -> bool:
    """Tell whether an array has a distinct text or integer for each row."""
    fits = array.shape == (num_rows,) and array.dtype.kind in "USiuO"
    return fits and len(set(map(str, array))) == num_rows
