"""The arrays in a file that `torch.save` wrote, read without torch and without running anything in the file.

`torch.load` is no safe way to read it: before torch 2.10, a crafted file can run code in spite of
`weights_only=True` (CVE-2026-24747). So the file's pickle is only transcribed. Each call that it asks for
becomes an inert `_Call`, and arrays are then cut from the file's bytes, within checked bounds.
"""

import io
import math
import pickle
import re
import struct
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

from . import limits

_ALLOWED = re.compile(
    r"torch\.\w+|torch\._(utils|tensor)\._rebuild_\w+|torch\.storage\.\w+Storage"
    r"|torch\.nn\.parameter\.Parameter|torch\.serialization\._get_layout"
    r"|collections\.(OrderedDict|Counter)|_codecs\.encode"
    r"|(builtins|__builtin__)\.(set|complex|bytes|bytearray)|numpy\.(ndarray|dtype)"
    r"|numpy\._?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer)"
)
"""What tensors, NumPy arrays and plain containers are pickled with. None of it is imported or called."""

_STORAGE_DTYPES = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "UntypedStorage": "uint8",
    "BoolStorage": "bool",
    "ComplexDoubleStorage": "complex128",
    "ComplexFloatStorage": "complex64",
}
_TORCH_DTYPES = {*_STORAGE_DTYPES.values(), "uint16", "uint32", "uint64"}
_COMPRESSED_LAYOUTS = {"torch.sparse_csr": scipy.sparse.csr_array, "torch.sparse_csc": scipy.sparse.csc_array}
_NUMPY_DTYPE = re.compile(r"[biufcSUO][0-9]+")
_UNUSUAL = "it holds a tensor of an unusual kind or dtype. Save a dense tensor of floats or integers."

_ZIP_ENTRY_HEADER = struct.Struct("<26xHH")
"""It ends with the lengths of the name and of the extra field, which lie between it and the entry's data."""
_OLD_FORMAT_PREAMBLE = ("magic number", "version", "machine")
_OLD_FORMAT_COUNT = struct.Struct("<q")

Array: TypeAlias = np.ndarray | scipy.sparse.sparray


class _Call:
    """A call that the pickle asks for, and the state that it would give the result."""

    __slots__ = ("arguments", "function", "state")

    def __init__(self, function: str, arguments: tuple) -> None:
        self.function = function
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: object) -> None:
        self.state = state


class _Dict(dict):
    """Stands for an `OrderedDict`, without the attributes that a `state_dict` has."""

    def __setstate__(self, state: object) -> None:
        pass


class _Global(NamedTuple):
    """A function, a class or a dtype that the pickle names. `name` lacks its module."""

    name: str

    def __call__(self, *arguments: Any) -> _Call | _Dict:
        if self.name in ("OrderedDict", "Counter"):
            return _Dict(*arguments)
        return _Call(self.name, arguments)


class _Storage(NamedTuple):
    """Refers to the bytes that tensors are views of."""

    key: str
    dtype: str


class _Transcriber(pickle._Unpickler):
    """Builds on the unpickler in Python, since the one in C allocates whatever size a damaged file names."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, encoding="utf-8")
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> _Global:
        """Return an inert stand-in for a name that the pickle would import, or refuse an unusual one."""
        if not _ALLOWED.fullmatch(f"{module}.{name}"):
            cause = f"it holds more than tensors and arrays ({module}.{name}), and could run code"
            raise ValueError(f"{cause}. Save the plain tensor.")
        return _Global(name)

    def persistent_load(self, reference: tuple) -> _Storage:
        """Return the storage that a tensor's pickle refers to, whose bytes lie outside the pickle."""
        _, storage_class, key, _device, _size, *view = reference
        if storage_class.name not in _STORAGE_DTYPES or any(view):
            raise ValueError(_UNUSUAL)
        self.storages[key] = _Storage(key, _STORAGE_DTYPES[storage_class.name])
        return self.storages[key]


def load_torch(path: Path, name: str) -> dict[str, Array]:
    """Return a file's arrays by name. Those of an inner dict go by "outer.inner", and a bare one by "tensor".

    Raises `ValueError`, or any error of the zip and pickle modules, if the file is damaged or holds other
    things.
    """
    with open(path, "rb") as stream:
        is_zip = stream.read(2) == b"PK"
        stream.seek(0)
        content, read_storage = _open_zip(stream) if is_zip else _open_old_format(stream)
        builder = _ArrayBuilder(cache(read_storage), path.stat().st_size, name)
        arrays = {key: builder.array(value) for key, value in _entries(content).items()}
    found = {key: array for key, array in arrays.items() if array is not None}
    if not found:
        raise ValueError("it holds neither a tensor nor a dict of tensors. Save one of those.")
    return found


def _entries(content: object) -> dict[str, object]:
    """Name the values that may be arrays: those of a dict, and the tensors of the dicts inside it."""
    if not isinstance(content, dict):
        return {"tensor": content}
    entries = {str(key): value for key, value in content.items()}
    for outer, inner in content.items():
        if isinstance(inner, dict):
            entries |= {f"{outer}.{key}": value for key, value in inner.items() if isinstance(value, _Call)}
    return entries


def _open_zip(stream: IO[bytes]) -> tuple[object, Callable[[str], np.ndarray]]:
    """Return the transcribed pickle, and a function that gives a storage's bytes by its key."""
    archive = zipfile.ZipFile(stream)
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}

    def read(name: str) -> np.ndarray:
        entry = entries[name]
        if entry.compress_type != zipfile.ZIP_STORED:
            return np.frombuffer(bytearray(archive.read(entry)), np.uint8)
        # `archive.read` would copy the bytes, and insist on a checksum that torch may leave out.
        stream.seek(entry.header_offset)
        lengths = _ZIP_ENTRY_HEADER.unpack(stream.read(_ZIP_ENTRY_HEADER.size))
        stream.seek(sum(lengths), io.SEEK_CUR)
        return np.fromfile(stream, np.uint8, entry.file_size)

    if "byteorder" in entries and read("byteorder").tobytes() != b"little":
        raise ValueError("it was saved on a big-endian machine. Save the table there as .npy.")
    content = _Transcriber(io.BytesIO(read("data.pkl").data)).load()
    return content, lambda key: read(f"data/{key}")


def _open_old_format(stream: IO[bytes]) -> tuple[object, Callable[[str], np.ndarray]]:
    """Return the transcribed pickle, and a function that gives a storage's bytes by its key.

    This is the format from before torch 1.6: five pickles, and then each storage after its count.
    """
    for _ in _OLD_FORMAT_PREAMBLE:
        _Transcriber(stream).load()
    transcriber = _Transcriber(stream)
    content = transcriber.load()
    keys = _Transcriber(stream).load()
    rest = np.fromfile(stream, np.uint8)
    storages = {}
    for key in keys:
        (count,) = _OLD_FORMAT_COUNT.unpack_from(rest.data)
        end = _OLD_FORMAT_COUNT.size + count * _stored_dtype(transcriber.storages[key].dtype).itemsize
        storages[key] = rest[_OLD_FORMAT_COUNT.size : end].copy()
        rest = rest[end:]
    return content, storages.__getitem__


def _stored_dtype(torch_dtype: str) -> np.dtype:
    """Return the NumPy dtype of a tensor's bytes. NumPy has no bfloat16, so those are taken as integers."""
    if torch_dtype not in _TORCH_DTYPES:
        raise ValueError(_UNUSUAL)
    return np.dtype("uint16" if torch_dtype == "bfloat16" else torch_dtype).newbyteorder("<")


class _ArrayBuilder:
    """Makes the arrays that transcribed calls stand for.

    `read_storage` gives a storage's bytes by its key.
    """

    def __init__(self, read_storage: Callable[[str], np.ndarray], file_size: int, name: str) -> None:
        self._read_storage = read_storage
        self._file_size = file_size
        self._name = name

    def array(self, value: object) -> Array | None:
        """Return a tensor, a NumPy array, a list or an integer as an array, and anything else as None."""
        if isinstance(value, int):
            return np.asarray(value)
        if isinstance(value, list):
            items = [self.array(item) if isinstance(item, _Call) else item for item in value]
            return np.array(
                [item.tolist() if isinstance(item, np.ndarray) else item for item in items], object
            )
        if not isinstance(value, _Call):
            return None
        if value.function.startswith("_rebuild_"):
            return self._tensor(value)
        return self._numpy_array(value)

    def _tensor(self, call: _Call) -> Array:
        """Return the array for a call to one of torch's functions that rebuild a tensor."""
        match call.function, call.arguments:
            case "_rebuild_tensor_v2", (storage, offset, shape, strides, _requires_grad, _hooks, *marks):
                return _resolved(self._view(storage, storage.dtype, offset, shape, strides), *marks)
            case "_rebuild_tensor_v3", (
                storage,
                offset,
                shape,
                strides,
                _requires_grad,
                _hooks,
                dtype,
                *marks,
            ):
                return _resolved(self._view(storage, dtype.name, offset, shape, strides), *marks)
            case "_rebuild_parameter" | "_rebuild_parameter_with_state", (tensor, *_):
                return self._tensor(tensor)
            case "_rebuild_from_type_v2", (rebuild, _class, arguments, _attributes):
                return self._tensor(_Call(rebuild.name, arguments))
            case "_rebuild_sparse_tensor", (layout, parts):
                return self._sparse(layout.arguments[0], parts)
        raise ValueError(_UNUSUAL)

    def _view(self, storage: _Storage, dtype: str, offset: int, shape: tuple, strides: tuple) -> np.ndarray:
        """Cut a tensor from its storage. `offset` and `strides` count numbers, not bytes."""
        numbers = self._read_storage(storage.key).view(_stored_dtype(dtype))
        if not all(isinstance(number, int) and number >= 0 for number in (offset, *shape, *strides)):
            raise ValueError("a tensor has an impossible shape.")
        last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if math.prod(shape) and last >= len(numbers):
            raise ValueError("a tensor reaches past its data, so the file is damaged or cut short.")
        # A view can repeat one number any number of times.
        limits.check_loaded(math.prod(shape) * numbers.itemsize, self._file_size, self._name)
        byte_strides = [stride * numbers.itemsize for stride in strides]
        view = np.lib.stride_tricks.as_strided(numbers[offset:], shape, byte_strides)
        if dtype == "bfloat16":  # It is the upper half of a float32.
            return np.asarray(view.astype(np.uint32) << 16, np.uint32).view(np.float32)
        return view

    def _sparse(self, layout: str, parts: tuple) -> scipy.sparse.coo_array:
        """Return a sparse tensor of the given layout, from its transcribed indices, values and size."""
        if layout == "torch.sparse_coo":
            indices, values, size, *_ = parts
            arrays: tuple = (self._sparse_values(values), tuple(self._tensor(indices)))
            make = scipy.sparse.coo_array
        elif layout in _COMPRESSED_LAYOUTS:
            starts, indices, values, size = parts
            arrays = (self._sparse_values(values), self._tensor(indices), self._tensor(starts))
            make = _COMPRESSED_LAYOUTS[layout]
        else:
            raise ValueError(_UNUSUAL)
        (shape,) = size.arguments
        limits.check_nodes(max(shape), len(arrays[0]), self._name)
        matrix = make(arrays, shape)
        if layout in _COMPRESSED_LAYOUTS:
            matrix.check_format(full_check=True)
        entries = matrix.tocoo(copy=True)
        entries.sum_duplicates()
        return entries

    def _sparse_values(self, call: _Call) -> np.ndarray:
        """Return a sparse tensor's values in a dtype that SciPy takes, which float16 is not."""
        values = self._tensor(call)
        return values.astype(np.float32) if values.dtype == np.float16 else values

    def _numpy_array(self, call: _Call) -> np.ndarray | None:
        """Return the array for a call by which NumPy rebuilds an array or a number, or None for any other."""
        match call.function, call.arguments, call.state:
            case "_reconstruct", _, (_version, shape, _dtype, _is_fortran, list() as objects):
                return np.asarray(self.array(objects)).reshape(shape)
            case "_reconstruct", _, (_version, shape, dtype, is_fortran, data):
                return _from_bytes(data, dtype).reshape(shape, order="F" if is_fortran else "C")
            case "_frombuffer", (data, dtype, shape, order), _:
                return _from_bytes(data, dtype).reshape(shape, order=order)
            case "scalar", (dtype, data), _:
                return _from_bytes(data, dtype).reshape(())
        return None


def _resolved(view: np.ndarray, marks: dict[str, bool] | None = None) -> np.ndarray:
    """Apply the conjugation or negation that torch only marks on a view."""
    if marks and marks.get("conj"):
        view = view.conj()
    if marks and marks.get("neg"):
        view = -view
    return view


def _from_bytes(data: _Call | bytes, dtype: _Call) -> np.ndarray:
    """Return the flat array for the pickled bytes and the pickled dtype of a NumPy array."""
    code, *_ = dtype.arguments
    _version, byte_order, *_ = dtype.state
    if not _NUMPY_DTYPE.fullmatch(code) or byte_order not in ("<", ">", "|"):
        raise ValueError("it holds a NumPy array of records or dates. Save arrays of numbers or text.")
    if isinstance(
        data, _Call
    ):  # Pickle's protocol 2 spells bytes as text in Latin-1, and no bytes as bytes().
        text = data.arguments[0] if data.arguments else ""
        data = text.encode("latin-1")
    return np.frombuffer(data, byte_order + code).copy()
