"""Files of named arrays: .npy, .npz and safetensors. Nothing is ever unpickled."""

import json
import math
import os
import zipfile
from collections.abc import Iterable, Sequence
from typing import IO

import numpy as np
import scipy.sparse
from safetensors import safe_open

from ..errors import InputError
from ..named.records import shown
from . import limits
from .source import Source, parsed_as

VERSION_KEY = "depthlap_vectors"
VERSION = 1
"""Of the layout in which tables are written to .npz, safetensors and Parquet."""
JSON_IDS_KEY = "ids_json"

Arrays = dict[str, np.ndarray]


def check_version(version: object, name: str) -> None:
    if version is not None and str(version) != str(VERSION):
        raise InputError(
            f"{name}: was written in layout {shown(str(version))}, and this release reads layout {VERSION}. "
            "Upgrade depthlap_pyg."
        )


def load_arrays(source: Source) -> Arrays:
    name, size = source.name, os.path.getsize(source.name)
    if source.container == "safetensors":
        with parsed_as("safetensors", name):
            return _load_safetensors(name)
    if source.container == "npy":
        with parsed_as("a .npy file", name), open(name, "rb") as stream:
            return {"array": _load_npy(stream, size, name)}
    with parsed_as("a .npz file", name), zipfile.ZipFile(name) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if not members:
            raise InputError(
                f"{name}: is a zip archive without NumPy arrays. Unpack an archive; save a spreadsheet as "
                "CSV, and a torch tensor as safetensors or .npy."
            )
        unpacked = sum(member.file_size for member in members)
        limits.check_unpacked(unpacked, size, name)
        limits.check_memory(unpacked, name)
        arrays = {}
        for member in members:
            with archive.open(member) as part:
                arrays[member.filename.removesuffix(".npy")] = _load_npy(part, member.file_size, name)
    check_version(arrays.pop(VERSION_KEY, None), name)
    return arrays


def _load_npy(stream: IO[bytes], size: int, name: str) -> np.ndarray:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{name}: holds Python objects, which can run code when they are loaded. "
            "Save the ids as np.array(ids, dtype=str)."
        )
    if math.prod(shape) * max(dtype.itemsize, 1) > size - stream.tell():
        raise InputError(
            f"{name}: the header promises an array of shape {list(shape)}, but the file is cut short."
        )
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def _load_safetensors(name: str) -> Arrays:
    with safe_open(name, framework="numpy") as file:
        metadata, keys = file.metadata() or {}, file.keys()
        check_version(metadata.get(VERSION_KEY), name)
        arrays = {key: file.get_tensor(key) for key in keys if file.get_slice(key).get_dtype() != "BF16"}
    if len(arrays) < len(keys):  # NumPy has no bfloat16.
        with safe_open(name, framework="pt") as file:
            arrays |= {key: file.get_tensor(key).float().numpy() for key in keys if key not in arrays}
    ids = arrays.pop(JSON_IDS_KEY).tobytes() if JSON_IDS_KEY in arrays else metadata.get("ids")
    if ids is not None:
        arrays["ids"] = np.array(json.loads(ids), dtype=object)
    return arrays


def first_present(keys: Iterable[str], arrays: Arrays) -> str | None:
    return next((key for key in keys if key in arrays), None)


def describe(arrays: Arrays) -> str:
    return ", ".join(f"{shown(key)} {list(array.shape)}" for key, array in list(arrays.items())[:8])


def ids_as_text(ids: Sequence[object] | np.ndarray, name: str) -> list[str]:
    values = ids.ravel().tolist() if isinstance(ids, np.ndarray) else ids
    for row, value in enumerate(values):
        if value is None or value != value or value in ("", b""):
            raise InputError(f"{name}: id {row} (counting from 0) is missing. Correct or remove its row.")
    with parsed_as("UTF-8 ids", name):
        return [value.decode() if isinstance(value, bytes) else str(value) for value in values]


def as_sparse(arrays: Arrays, name: str) -> scipy.sparse.coo_array | None:
    """The matrix in a file of scipy.sparse.save_npz, if it is one."""
    if not {"format", "shape", "data"} <= arrays.keys():
        return None
    with parsed_as("a SciPy sparse matrix", name):
        limits.check_nodes(int(arrays["shape"].max()), arrays["data"].size, name)
        matrix = scipy.sparse.load_npz(name)
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        return scipy.sparse.coo_array(matrix)
