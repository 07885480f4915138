"""Files of named arrays: .npy, .npz, safetensors and torch's. No code in a file is ever run."""

import json
import math
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from pickle import UnpicklingError
from typing import IO, Any

import numpy as np
import scipy.sparse
from safetensors import safe_open

from ..errors import InputError
from ..named.containers import as_array
from ..named.records import shown
from . import limits
from .source import Source, parsed_as

VERSION_KEY = "depthlap_vectors"
VERSION = 1
"""Of the layout in which tables are written to .npz, .pt, safetensors and Parquet."""
JSON_IDS_KEY = "ids_json"

Arrays = dict[str, Any]
"""NumPy arrays, or SciPy's sparse ones."""


def check_version(version: object, name: str) -> None:
    if version is not None and str(version) != str(VERSION):
        raise InputError(f"{name}: has layout {shown(str(version))}, not {VERSION}. Upgrade depthlap_pyg.")


def load_arrays(source: Source) -> Arrays:
    name, path = source.name, source.parts[0]
    with parsed_as(f"a .{source.container} file", name), open(path, "rb") as stream:
        size = path.stat().st_size
        if source.container == "npy":
            return {"array": _load_npy(stream, size)}
        if source.head.startswith(b"PK"):
            members = zipfile.ZipFile(stream).infolist()
            limits.check_loaded(sum(member.file_size for member in members), size, name)
        load = {"npz": _load_npz, "pt": _load_torch, "safetensors": _load_safetensors}[str(source.container)]
        arrays = load(path, name)
    check_version(arrays.pop(VERSION_KEY, None), name)
    return arrays


def _load_npy(stream: IO[bytes], size: int) -> np.ndarray:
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
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        arrays: Arrays = {m.filename[:-4]: _load_npy(archive.open(m), m.file_size) for m in members}
    if not arrays:
        raise ValueError("it is a zip archive without arrays. Unpack an archive; save a spreadsheet as CSV.")
    if {"format", "shape", "data"} <= arrays.keys():
        limits.check_nodes(int(arrays["shape"].max()), arrays["data"].size, name)
        arrays = {"matrix": scipy.sparse.load_npz(path)}
    elif {"IDs", "indptr", "indices"} <= arrays.keys():  # PecanPy's.
        parts = arrays.get("data", np.ones(len(arrays["indices"]))), arrays["indices"], arrays["indptr"]
        arrays = {"matrix": scipy.sparse.csr_array(parts, (len(arrays["IDs"]),) * 2), "IDs": arrays["IDs"]}
    if hasattr(arrays.get("matrix"), "check_format"):
        arrays["matrix"].check_format(full_check=True)
    return arrays


def _load_torch(path: Path, name: str) -> Arrays:
    import torch

    try:
        with torch.sparse.check_sparse_tensor_invariants():
            loaded = torch.load(path, map_location="cpu", weights_only=True)
    except UnpicklingError:
        raise ValueError("it holds more than tensors, and could run code. Save the plain tensor.") from None
    found, arrays = dict(loaded) if isinstance(loaded, Mapping) else {"tensor": loaded}, {}
    for outer, inner in [item for item in found.items() if isinstance(item[1], Mapping)]:
        found |= {f"{outer}.{key}": value for key, value in inner.items() if isinstance(value, torch.Tensor)}
    for key, value in found.items():
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            limits.check_loaded(value.nbytes, path.stat().st_size, name)  # A view can repeat one number.
        elif isinstance(value, torch.Tensor):
            limits.check_nodes(max(value.shape), value._nnz(), name)
        if isinstance(value, torch.Tensor | list | int):
            arrays[str(key)] = np.array(value, object) if isinstance(value, list) else as_array(value)
    if not arrays:
        raise ValueError("it holds neither a tensor nor a dict of tensors. Save one of those.")
    return arrays


def _load_safetensors(path: Path, name: str) -> Arrays:
    with safe_open(path, framework="pt") as file:  # NumPy has no bfloat16.
        metadata, keys = file.metadata() or {}, file.keys()
        check_version(metadata.get(VERSION_KEY), name)
        arrays = {key: as_array(file.get_tensor(key)) for key in keys}
    ids = arrays.pop(JSON_IDS_KEY).tobytes() if JSON_IDS_KEY in arrays else metadata.get("ids")
    return arrays if ids is None else arrays | {"ids": np.array(json.loads(ids), dtype=object)}


def first_present(keys: Iterable[str], arrays: Arrays) -> str | None:
    return next((key for key in keys if key in arrays), None)


def describe(arrays: Arrays) -> str:
    return ", ".join(f"{shown(key)} {list(array.shape)}" for key, array in list(arrays.items())[:8])


def ids_as_text(ids: Sequence[object] | np.ndarray, name: str) -> list[str]:
    values = ids.ravel().tolist() if isinstance(ids, np.ndarray) else ids
    with parsed_as("UTF-8 ids", name):
        for row, value in enumerate(values):
            if value is None or value != value or value in ("", b""):
                raise InputError(f"{name}: id {row} (counting from 0) is missing. Correct or remove its row.")
        return [value.decode() if isinstance(value, bytes) else str(value) for value in values]
