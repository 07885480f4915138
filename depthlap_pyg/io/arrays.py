"""Files of named arrays: .npy, .npz, safetensors and torch's. No code in a file is ever run."""

import json
import math
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.sparse
from safetensors import safe_open

from ..errors import InputError
from ..named.containers import as_array
from ..named.records import shown
from . import limits
from .source import Source, parsed_as
from .torch_files import load_torch

VERSION_KEY = "depthlap_vectors"
VERSION = 1
"""The version of the layout in which tables are written to .npz, .pt, safetensors and Parquet."""
JSON_IDS_KEY = "ids_json"

Arrays = dict[str, Any]
"""NumPy's arrays, or SciPy's sparse ones, by name. The two have no common type."""

_SCIPY_KEYS = {"format", "shape", "data"}
_PECANPY_KEYS = {"IDs", "indptr", "indices"}
_MOST_DESCRIBED = 8


def check_version(version: object, name: str) -> None:
    """Refuse a file that a later release wrote in a newer layout. Other programs' files have no version."""
    if version is not None and str(version) != str(VERSION):
        raise InputError(f"{name}: has layout {shown(str(version))}, not {VERSION}. Upgrade depthlap_pyg.")


def load_arrays(source: Source) -> Arrays:
    """Return all the arrays of a .npy, .npz, .pt or safetensors file."""
    name = source.name
    path = source.parts[0]
    size = path.stat().st_size
    with parsed_as(f"a .{source.container} file", name):
        if source.head.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                limits.check_loaded(sum(member.file_size for member in archive.infolist()), size, name)
        if source.container == "npy":
            with open(path, "rb") as stream:
                return {"array": _load_npy(stream, size)}
        load = {"npz": _load_npz, "pt": load_torch, "safetensors": _load_safetensors}[str(source.container)]
        arrays = load(path, name)
    check_version(arrays.pop(VERSION_KEY, None), name)
    return arrays


def _load_npy(stream: IO[bytes], size: int) -> np.ndarray:
    """Load an array from a stream of `size` bytes, once its header shows that this is safe."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which can run code. Save ids as np.array(ids, dtype=str).")
    if math.prod(shape) * max(dtype.itemsize, 1) > size - stream.tell():
        raise ValueError(f"the header promises an array of shape {list(shape)}, but the file is cut short.")
    stream.seek(0)
    return np.load(stream, allow_pickle=False)


def _load_npz(path: Path, name: str) -> Arrays:
    """Return the arrays of an .npz file. The parts of SciPy's or PecanPy's sparse matrix become "matrix"."""
    arrays: Arrays = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                key = member.filename.removesuffix(".npy")
                arrays[key] = _load_npy(archive.open(member), member.file_size)
    if arrays.keys() >= _SCIPY_KEYS:
        limits.check_nodes(int(arrays["shape"].max()), arrays["data"].size, name)
        arrays = {"matrix": scipy.sparse.load_npz(path)}
    elif arrays.keys() >= _PECANPY_KEYS:
        ids = arrays["IDs"]
        weights = arrays.get("data", np.ones(len(arrays["indices"])))
        matrix = scipy.sparse.csr_array((weights, arrays["indices"], arrays["indptr"]), (len(ids), len(ids)))
        arrays = {"matrix": matrix, "IDs": ids}
    if hasattr(arrays.get("matrix"), "check_format"):  # SciPy would follow a bad index out of its array.
        arrays["matrix"].check_format(full_check=True)
    return arrays


def _load_safetensors(path: Path, name: str) -> Arrays:
    """Return the arrays of a safetensors file.

    A JSON list of ids, as a tensor or as metadata, becomes "ids".
    """
    with safe_open(path, framework="pt") as file:  # NumPy has no bfloat16.
        metadata = file.metadata() or {}
        check_version(metadata.get(VERSION_KEY), name)
        keys = file.keys()
        arrays = {key: as_array(file.get_tensor(key)) for key in keys}
    json_ids = arrays.pop(JSON_IDS_KEY).tobytes() if JSON_IDS_KEY in arrays else metadata.get("ids")
    if json_ids is not None:
        arrays["ids"] = np.array(json.loads(json_ids), dtype=object)
    return arrays


def first_present(keys: Iterable[str], arrays: Arrays) -> str | None:
    return next((key for key in keys if key in arrays), None)


def describe(arrays: Arrays) -> str:
    """List the first arrays' names and shapes, for a message."""
    first = list(arrays.items())[:_MOST_DESCRIBED]
    return ", ".join(f"{shown(key)} {list(array.shape)}" for key, array in first)


def ids_as_text(ids: Sequence[object] | np.ndarray, name: str) -> list[str]:
    """Return ids of any type as text, and refuse None, NaN and empty ones. `name` is that of their file."""
    values = ids.ravel().tolist() if isinstance(ids, np.ndarray) else ids
    with parsed_as("UTF-8 ids", name):
        for row, value in enumerate(values):
            is_nan = value != value
            if value is None or is_nan or value in ("", b""):
                raise InputError(f"{name}: id {row} (counting from 0) is missing. Correct or remove its row.")
        return [value.decode() if isinstance(value, bytes) else str(value) for value in values]
