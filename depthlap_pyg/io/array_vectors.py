"""Vectors that are not in columns: arrays, a JSON object, and word2vec's binary format."""

import json
import re
from contextlib import suppress

import numpy as np
import scipy.sparse

from ..named.containers import stacked
from ..named.records import VectorOptions, Vectors, by_row, shown
from . import limits
from .arrays import Arrays, describe, first_present, ids_as_text
from .source import Source, parsed_as

_TABLE_KEYS = ("vectors", "embedding", "embeddings", "emb", "embedding.weight")
_FEATURE_KEYS = ("features", "x", "X", "vectors")
ID_KEYS = ("ids", "IDs", "node_ids", "names", "id", "n_id", "nodes", "keys", "words", "entities", "index")
_HEADER = re.compile(rb"([0-9]{1,18}) +([0-9]{1,18}) *\r?\n")
_LONGEST_ID = 100_000


def read_array_vectors(arrays: Arrays, source: Source, options: VectorOptions) -> Vectors:
    key = _table_key(arrays, source, options)
    x = arrays.pop(key)
    id_key = _id_key(arrays, x.shape[0] if x.ndim else 0, source, options)
    if others := {name: array for name, array in arrays.items() if array.ndim and name != id_key}:
        source.note(f"took {shown(key)} and ignored {describe(others)} (see {options.columns_flag})")
    if scipy.sparse.issparse(x) and not options.features:
        limits.check_memory(4 * x.shape[0] * x.shape[-1], source.name)
        x = x.astype(np.complex64 if x.dtype.kind == "c" else np.float32).toarray()
    if x.ndim == 2 and not scipy.sparse.issparse(x):
        limits.check_columns(x.shape[1], source.name)
    ids = ids_as_text(arrays[id_key], source.name) if id_key else None
    return Vectors(ids, x, source.name, source.container or "Matrix Market")


def json_object(source: Source) -> Vectors | None:
    """From id to vector. None for any other table."""
    if source.container or not re.match(r"(?s)\{(?!.*\}\s*\{)", source.beginning):
        return None
    with parsed_as("JSON", source.name):  # As pairs, so that a repeated id is seen.
        pairs, end = json.JSONDecoder(object_pairs_hook=tuple).raw_decode(text := source.text().strip())
    if end < len(text) or not all(isinstance(value, list) for _, value in pairs):
        return None
    with np.errstate(over="ignore"):
        x = stacked(pairs, source.name).astype(np.float32)
    return Vectors(ids_as_text([name for name, _ in pairs], source.name), x, source.name, "JSON")


def _named(choice: str, arrays: Arrays, flag: str, source: Source) -> str:
    """A checkpoint's arrays also go by their names within it."""
    keys = [choice] if choice in arrays else [key for key in arrays if key.endswith(f".{choice}")]
    if len(keys) != 1:
        raise source.fault(f"{flag} asks for {shown(choice)}, but it has {describe(arrays)}.")
    return keys[0]


def _table_key(arrays: Arrays, source: Source, options: VectorOptions) -> str:
    if options.columns:
        return _named(options.columns, arrays, options.columns_flag, source)
    tables = [key for key, array in arrays.items() if array.ndim == 2 or len(arrays) == 1]
    tables = [key for key in tables if not key.startswith("edge")]
    names = _FEATURE_KEYS if options.features else _TABLE_KEYS
    usual = [key for key in tables if key.rpartition("state_dict.")[2] in names]
    usual = usual or [key for key in tables if arrays[key].dtype.kind in "fc"]
    if len(usual or tables) != 1:
        cause = f"cannot tell which array is the table among {describe(arrays)}"
        raise source.fault(f"{cause}. Name it with {options.columns_flag}.")
    return (usual or tables)[0]


def _id_key(arrays: Arrays, rows: int, source: Source, options: VectorOptions) -> str | None:
    if options.without_ids:
        return None
    if options.id_column is not None:
        return _named(options.id_column, arrays, options.id_flag, source)
    if key := first_present(ID_KEYS, arrays):
        return key
    keys = [key for key, array in arrays.items() if array.shape == (rows,) and array.dtype.kind in "USiuO"]
    keys = [key for key in keys if len(set(map(str, arrays[key]))) == rows]
    if keys[1:]:
        raise source.fault(f"any of {keys[:4]} may hold the ids. Name one with {options.id_flag}.")
    source.notes += [f"took the array {shown(key)} for the ids (see {options.id_flag})" for key in keys]
    return keys[0] if keys else None


def is_word2vec_binary(source: Source) -> bool:
    """Whether a header of two counts is followed by something other than a line of text with numbers."""
    header = _HEADER.match(source.head)
    if source.container or not header:
        return False
    rest = source.head[header.end() :]
    vector = rest.partition(b" ")[2][: 4 * int(header[2])]
    text_row = re.match(
        rb"[^\r\n]+?(?:[ \t]+[-+.,0-9eE]+){%d}[ \t]*(?:[\r\n]|$)" % min(int(header[2]), 2), rest
    )
    looks_binary = re.search(rb"[\0-\x08\x0e-\x1f\x7f-\xff]", vector) is not None
    is_noise = 40 * len(re.findall(rb"[\x01-\x08\x0e-\x1a]", rest[:10_000])) > len(rest[:10_000])
    return not text_row and (looks_binary if source.suffix == ".bin" else b"\0" in rest or is_noise)


def read_word2vec_binary(source: Source, options: VectorOptions) -> Vectors:
    header = _HEADER.match(source.head)
    assert header
    promised, dim = int(header[1]), int(header[2])
    limits.check_columns(dim, f"{source.name}, line 1")
    ids: list[str] = []
    values, data, at = bytearray(), b"", header.end()
    for chunk in source.chunks():
        data, at = (data[at:] + chunk, 0) if data else (chunk, at)
        while 0 <= (space := data.find(b" ", at)) < len(data) - 4 * dim:
            ids.append(_decoded(data[at:space].lstrip(b"\n"), len(ids), source, options))
            at = space + 1 + 4 * dim
            values += data[space + 1 : at]
        if len(data) - at > _LONGEST_ID + 4 * dim:
            break
    source.check_promise(promised, len(ids))
    if data[at:].strip():
        raise source.fault(f"the bytes after {len(ids):,} rows are not a row of {dim} numbers.")
    x = np.frombuffer(values, "<f4").reshape(len(ids), dim)
    return Vectors(ids, x, source.name, "word2vec binary")


def _decoded(name: bytes, row: int, source: Source, options: VectorOptions) -> str:
    for encoding in filter(None, ("utf-8", options.encoding)):
        with suppress(UnicodeDecodeError):
            if name and b"\0" not in name:
                return name.decode(encoding)
    cause = "Either the file is damaged, or an earlier id holds a space, or it needs --encoding."
    raise source.fault(f"the id {shown(name)} of {by_row(row)} is not UTF-8 text. {cause}")
