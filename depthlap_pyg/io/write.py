"""Writers of vectors and of the per-node report. The extension chooses the format."""

import json
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import safetensors.numpy
from xopen import xopen

from ..errors import InputError
from ..named.records import shown
from .arrays import JSON_IDS_KEY, VERSION, VERSION_KEY
from .cells import is_number
from .source import PACKED_SUFFIXES, progress, suffix_of

_WORD2VEC = (".emb", ".embeddings", ".emd", ".txt", ".vec", ".w2v")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_PACKABLE = (*_WORD2VEC, ".bin", *_DELIMITERS, ".edgelist")
VECTOR_SUFFIXES = (
    *_WORD2VEC,
    ".bin",
    *_DELIMITERS,
    ".npy",
    ".npz",
    ".parquet",
    ".pt",
    ".pth",
    ".safetensors",
)
REPORT_SUFFIXES = (*_DELIMITERS, ".parquet")
LIST_SUFFIXES = (*REPORT_SUFFIXES, ".edgelist", ".txt")

_UNFIT_IN_WORD2VEC = r"[\x00\x1f\s\v]|^\x{feff}"
_UNFIT_IN_CSV = r"[\x00\x1f\v\r\n]|^[\s\v]|[\s\v]$"
_UNFIT_IN_NPZ = r"\x00$"
_BLOCK_VALUES = 2**19


def check_suffix(path: str | os.PathLike[str], allowed: Sequence[str]) -> None:
    suffix = suffix_of(path)
    if suffix not in allowed or (_packing(path) and suffix not in _PACKABLE):
        packed = " Text may have .gz, .bz2, .xz or .zst after it." if set(allowed) & set(_PACKABLE) else ""
        raise InputError(
            f"{os.fspath(path)}: the extension sets the format, "
            f"and must be one of {', '.join(allowed)}.{packed}"
        )


def check_values_fit(path: str | os.PathLike[str], dtype: np.dtype) -> None:
    if dtype.kind == "c" and suffix_of(path) not in (".npy", ".npz", ".pt", ".pth"):
        raise InputError(f"{os.fspath(path)}: cannot hold complex numbers. Write .npz, .pt or .npy instead.")


def check_ids_fit(path: str | os.PathLike[str], ids: Sequence[str], first_id: int = 0) -> None:
    """Refuse ids that would not come back exactly from this format. A .npy file's first row is `first_id`."""
    suffix, name = suffix_of(path), os.fspath(path)
    if suffix == ".npy":
        for row, node in enumerate(ids):
            if node != str(first_id + row):
                raise InputError(
                    f"{name}: a .npy file has no ids, and its row {row} would be node {shown(node)}. "
                    "Write .npz, .parquet or .csv, which keep the ids."
                )
        return
    if suffix in (".parquet", ".pt", ".pth", ".safetensors"):
        return
    pattern = (
        _UNFIT_IN_CSV if suffix in _DELIMITERS else _UNFIT_IN_NPZ if suffix == ".npz" else _UNFIT_IN_WORD2VEC
    )
    text = pa.array(ids, pa.large_string())
    unfit = text.filter(pc.match_substring_regex(text, pattern))
    if len(unfit):
        csv_fits = not pc.any(pc.match_substring_regex(unfit, _UNFIT_IN_CSV)).as_py()
        raise InputError(
            f"{name}: a {suffix} file cannot hold the id {shown(unfit[0].as_py())} ({len(unfit):,} like it), "
            f"because of a space or a control character. "
            f"Write {'.csv or ' if csv_fits else ''}.parquet instead."
        )


def write_vectors(path: Path, ids: Sequence[str], x: np.ndarray, first_id: int = 0) -> None:
    """Write a table, not atomically: `path` is meant to come from `atomic_path`."""
    check_suffix(path, VECTOR_SUFFIXES)
    check_ids_fit(path, ids, first_id)
    suffix = suffix_of(path)
    with _opened(path) as stream:
        if suffix == ".npy":
            np.save(stream, x)
        elif suffix == ".npz":
            np.savez(stream, ids=np.array(ids, dtype=str), vectors=x, **{VERSION_KEY: VERSION})  # type: ignore[arg-type]
        elif suffix in (".pt", ".pth"):
            _save_tensor(stream, ids, x, first_id)
        elif suffix == ".safetensors":
            # A tensor, because safetensors caps its metadata at 100 MB.
            arrays = {"vectors": x, JSON_IDS_KEY: np.frombuffer(json.dumps(list(ids)).encode(), np.uint8)}
            stream.write(safetensors.numpy.save(arrays, {VERSION_KEY: str(VERSION)}))
        elif suffix == ".parquet":
            vectors = pa.FixedSizeListArray.from_arrays(_at_least_float32(x).ravel(), x.shape[1])
            table = pa.table({"id": pa.array(ids, pa.string()), "vector": vectors})
            pq.write_table(
                table.replace_schema_metadata({VERSION_KEY: str(VERSION)}), stream, use_dictionary=False
            )
        elif delimiter := _DELIMITERS.get(suffix):
            stream.write(_line(["id", *(f"x_{column}" for column in range(x.shape[1]))], delimiter))
            _write_blocks(
                stream, [_quoted(node) for node in ids], x, partial(_text_rows, delimiter=delimiter)
            )
        else:
            stream.write(b"%d %d\n" % x.shape)
            _write_blocks(stream, ids, x, _binary_rows if suffix == ".bin" else _text_rows)


def write_report(path: Path, ids: Sequence[str], columns: dict[str, np.ndarray]) -> None:
    """Write a row for each node, not atomically. In text, an id never runs as a spreadsheet's formula."""
    check_suffix(path, REPORT_SUFFIXES)
    table = pa.table({"id": pa.array(ids, pa.string()), **columns})
    with _opened(path) as stream:
        if (delimiter := _DELIMITERS.get(suffix_of(path))) is None:
            pq.write_table(table, stream)
            return
        stream.write(_line(table.column_names, delimiter))
        cells = [table[name].cast(pa.string()).to_pylist() for name in columns]
        for node, *row in zip(ids, *cells, strict=True):
            formula = re.match(r"\s*[=+@＝＋－＠-]|[\t\r]", node) and not is_number(node)  # noqa: RUF001
            stream.write(_line([_quoted(f"'{node}" if formula else node), *row], delimiter))


def write_list(path: Path, columns: dict[str, list[str] | np.ndarray]) -> None:
    """Write columns of ids or of numbers, not atomically. Text other than CSV and TSV has no header."""
    check_suffix(path, LIST_SUFFIXES)
    names = [name for name, values in columns.items() if isinstance(values, list)]
    for name in names:
        check_ids_fit(path, cast(list[str], columns[name]))
    table = pa.table(
        {name: pa.array(v, pa.string() if name in names else None) for name, v in columns.items()}
    )
    delimiter = _DELIMITERS.get(suffix_of(path), " ")
    with _opened(path) as stream:
        if suffix_of(path) == ".parquet":
            pq.write_table(table, stream)
            return
        if delimiter != " ":
            stream.write(_line(table.column_names, delimiter))
        for block in table.to_batches(_BLOCK_VALUES):
            rows = zip(
                *(map(_quoted, values.cast(pa.string()).to_pylist()) for values in block.columns), strict=True
            )
            stream.write(b"".join(_line(row, delimiter) for row in rows))


def _opened(path: Path) -> IO[bytes]:
    return xopen(path, "wb", compresslevel=1, threads=0, format=_packing(path))


def _packing(path: str | os.PathLike[str]) -> Any:
    suffix = Path(path).suffix.lower()
    return suffix[1:] if suffix in PACKED_SUFFIXES else None


def _save_tensor(stream: IO[bytes], ids: Sequence[str], x: np.ndarray, first_id: int) -> None:
    import torch

    table, numbered = torch.tensor(x), list(ids) == list(map(str, range(first_id, first_id + len(x))))
    torch.save(table if numbered else {"vectors": table, "ids": list(ids), VERSION_KEY: VERSION}, stream)


def _line(cells: Sequence[str], delimiter: str) -> bytes:
    return f"{delimiter.join(cells)}\n".encode()


def _quoted(node: str) -> str:
    return '"' + node.replace('"', '""') + '"' if re.search(r'[,;"\s]|^[#%\ufeff]', node) else node


def _at_least_float32(x: np.ndarray) -> np.ndarray:
    return x.astype(np.promote_types(x.dtype, np.float32), copy=False)


def _write_blocks(
    stream: IO[bytes], ids: Sequence[str], x: np.ndarray, rows: Callable[[Sequence[str], np.ndarray], bytes]
) -> None:
    step = max(_BLOCK_VALUES // x.shape[1], 1)
    with progress("writing", len(x), " rows") as bar:
        for start in range(0, len(x), step):
            block = x[start : start + step]
            stream.write(rows(ids[start : start + step], block))
            bar.update(len(block))


def _text_rows(ids: Sequence[str], x: np.ndarray, delimiter: str = " ") -> bytes:
    """Each number has the fewest digits that give it back exactly."""
    cells = pa.array(_at_least_float32(x).ravel()).cast(pa.string())
    rows = pa.ListArray.from_arrays(np.arange(0, x.size + 1, x.shape[1], dtype=np.int32), cells)
    return b"".join(
        _line(row, delimiter) for row in zip(ids, pc.binary_join(rows, delimiter).to_pylist(), strict=True)
    )


def _binary_rows(ids: Sequence[str], x: np.ndarray) -> bytes:
    return b"".join(
        b"%s %s\n" % (node.encode(), row.tobytes()) for node, row in zip(ids, x.astype("<f4"), strict=True)
    )
