"""Write tables of vectors, names and lists. The extension of the path chooses the format.

The `write_` functions write in place, so commands call them only on the scratch paths of `write_outputs`.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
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
from ..named.containers import spelled_like
from ..named.records import VectorOptions, shown
from ..utils.progress import progress_bar
from .arrays import JSON_IDS_KEY, VERSION, VERSION_KEY
from .digits import Digits, for_text, is_float32
from .forms import Form, NamesLayout, Schema
from .formulas import SPREADSHEET_DELIMITERS
from .names import read_names
from .outputs import Writers
from .parquet_output import as_arrow_table, check_ids_fit_schema
from .source import PACKED_SUFFIXES, suffix_of
from .text_output import ALL_NUMBERS, as_cells, as_lines, name_lines, vector_lines

_WORD2VEC = (".emb", ".embeddings", ".emd", ".txt", ".vec", ".w2v", ".bin")
_TORCH = (".pt", ".pth")
_PACKABLE = (*_WORD2VEC, *SPREADSHEET_DELIMITERS, ".edgelist")
VECTOR_SUFFIXES = (*_WORD2VEC, *SPREADSHEET_DELIMITERS, ".npy", *_TORCH, ".npz", ".parquet", ".safetensors")
REPORT_SUFFIXES = (*SPREADSHEET_DELIMITERS, ".parquet")
LIST_SUFFIXES = (*REPORT_SUFFIXES, ".edgelist", ".txt")

_UNFIT_IDS = {
    **dict.fromkeys((*_WORD2VEC, ".edgelist"), r"[\x00\x1f\s\v]|^\x{feff}"),
    **dict.fromkeys(SPREADSHEET_DELIMITERS, r"[\x00\x1f\v\r\n]|^[\s\v]|[\s\v]$"),
    ".npz": r"\x00$",
}
"""By extension, a pattern in Arrow's syntax for the ids that would not be read back as they are."""
_NUMBERS_PER_BLOCK = 2**19


def check_suffix(path: Path, allowed: Sequence[str]) -> None:
    """Refuse a path whose extension is not among `allowed`, or that asks for packing where there is none."""
    suffix = suffix_of(path)
    if suffix in allowed and (suffix in _PACKABLE or not _packing(path)):
        return
    message = f"{path}: the extension must be one of {', '.join(allowed)}."
    if ".csv" in allowed:
        message += " Text may have .gz, .bz2, .xz or .zst after it."
    raise InputError(message)


def check_values_fit(path: Path, dtype: np.dtype) -> None:
    """Refuse a format that has no place for numbers of this dtype."""
    if dtype.kind == "c" and suffix_of(path) not in (".npy", ".npz", *_TORCH):
        raise InputError(f"{path}: cannot hold complex numbers. Write .npz, .pt or .npy instead.")


def check_ids_fit(path: Path, ids: Sequence[str], first_id: int = 0) -> None:
    """Refuse ids that would not come back exactly from this format. A .npy file's first row is `first_id`."""
    suffix = suffix_of(path)
    if suffix == ".npy" and list(ids) != _row_numbers(len(ids), first_id):
        raise InputError(f"{path}: has no place for ids. Write .npz, .parquet or .csv, or pass --ids-out.")
    if suffix not in _UNFIT_IDS:
        return
    texts = pa.array(ids, pa.large_string())
    unfit = texts.filter(pc.match_substring_regex(texts, _UNFIT_IDS[suffix]))
    if len(unfit):
        csv_is_unfit = pc.any(pc.match_substring_regex(unfit, _UNFIT_IDS[".csv"])).as_py()
        remedy = ".parquet" if csv_is_unfit else ".csv or .parquet"
        raise InputError(
            f"{path}: a {suffix} file cannot hold the id {shown(unfit[0].as_py())} ({len(unfit):,} like it), "
            f"for its space or control character. Write {remedy} instead."
        )


def _check_nothing_is_rounded(path: Path, x: np.ndarray, digits: Digits | None) -> None:
    """Refuse word2vec's binary format, which holds float32 alone, for a table whose old rows need float64."""
    if suffix_of(path) == ".bin" and x.dtype == np.float64 and not digits and not is_float32(x, "long"):
        raise InputError(
            f"{path}: a .bin file holds float32, which would round this table's numbers. Write .emb, "
            "which is the same format as text, or convert the table to float32 first."
        )


def table_writers(
    path: Path, ids: list[str], x: np.ndarray, *, first_id: int, form: dict, ids_out: Path | None, keep: bool
) -> Writers:
    """Check that the [N, D] table `x` fits `path`, and return the writers of it and of its names.

    `first_id` is the node of the first row, for a format without ids. `form` is the `Vectors.form` of the
    table that was read, `ids_out` is --ids-out, and `keep` is --keep-schema.
    """
    known_form = cast(Form, form)
    suffix = suffix_of(path)
    schema = _kept_schema(path, known_form) if keep else None
    if ids_out and not schema and suffix in SPREADSHEET_DELIMITERS:
        schema = Schema(names=[], roles=[ALL_NUMBERS])
    is_bare_array = ids_out is not None and suffix in (".npy", *_TORCH)
    lacks_id_column = schema is not None and "id" not in schema["roles"]
    row_ids = _row_numbers(len(ids), first_id) if is_bare_array or lacks_id_column else ids
    if row_ids != ids and not ids_out:
        raise InputError(f"{path}: the input has no column of ids. Pass --ids-out, or drop --keep-schema.")

    digits = known_form.get("digits")
    check_ids_fit(path, row_ids, first_id)
    check_values_fit(path, x.dtype)
    _check_nothing_is_rounded(path, x, digits)
    if schema and suffix == ".parquet":
        check_ids_fit_schema(row_ids, schema)

    writers = Writers()
    writers[path] = partial(write_vectors, ids=row_ids, x=x, first_id=first_id, schema=schema, digits=digits)
    if ids_out:
        writers[ids_out] = partial(write_names, ids=ids, layout=known_form.get("names", NamesLayout()))
    return writers


def _kept_schema(path: Path, form: Form) -> Schema | None:
    """Return the columns that --keep-schema writes, or None if the input had none, as an array has not."""
    schema = form.get("schema")
    came_as_text = schema is not None and "types" not in schema
    if suffix_of(path) not in (SPREADSHEET_DELIMITERS if came_as_text else REPORT_SUFFIXES):
        raise InputError(f"{path}: --keep-schema writes .csv or .tsv, or .parquet for Parquet.")
    return schema


def write_vectors(
    path: Path,
    ids: list[str],
    x: np.ndarray,
    first_id: int = 0,
    schema: Schema | None = None,
    digits: Digits | None = None,
) -> None:
    """Write the [N, D] table `x` with its N ids. CSV, TSV and Parquet get the columns of `schema`, if given.

    A .pt file leaves out ids that count up from `first_id`. Text spells float32 numbers with `digits`.
    """
    suffix = suffix_of(path)
    with _opened(path) as stream:
        if suffix == ".npy":
            np.save(stream, x)
        elif suffix == ".npz":
            arrays: dict[str, Any] = {"ids": np.array(ids, dtype=str), "vectors": x, VERSION_KEY: VERSION}
            np.savez(stream, **arrays)
        elif suffix in _TORCH:
            _write_torch(stream, ids, x, first_id)
        elif suffix == ".safetensors":
            _write_safetensors(stream, ids, x)
        elif suffix == ".parquet":
            pq.write_table(as_arrow_table(ids, x, schema), stream, use_dictionary=False)
        elif suffix in SPREADSHEET_DELIMITERS:
            _write_delimited(stream, ids, x, suffix, schema, digits)
        else:
            _write_word2vec(stream, ids, x, digits, is_binary=suffix == ".bin")


def _write_torch(stream: IO[bytes], ids: list[str], x: np.ndarray, first_id: int) -> None:
    """Save the [N, D] table as a bare tensor if its ids count up from `first_id`, and otherwise in a dict."""
    import torch

    vectors = torch.tensor(x, device="cpu")
    if ids == _row_numbers(len(ids), first_id):
        torch.save(vectors, stream)
    else:
        torch.save({"vectors": vectors, "ids": ids, VERSION_KEY: VERSION}, stream)


def _write_safetensors(stream: IO[bytes], ids: list[str], x: np.ndarray) -> None:
    # The ids are a tensor, because safetensors caps its metadata at 100 MB.
    json_ids = np.frombuffer(json.dumps(ids).encode(), np.uint8)
    arrays = {"vectors": np.ascontiguousarray(x), JSON_IDS_KEY: json_ids}
    stream.write(safetensors.numpy.save(arrays, {VERSION_KEY: str(VERSION)}))


def _write_delimited(
    stream: IO[bytes],
    ids: list[str],
    x: np.ndarray,
    suffix: str,
    schema: Schema | None,
    digits: Digits | None,
) -> None:
    """Write the [N, D] table as CSV or TSV, in the columns of `schema` or else as id, x_0, x_1 and so on."""
    if schema is None:
        names = ["id", *(f"x_{column}" for column in range(x.shape[1]))]
        schema = Schema(names=names, roles=["id", ALL_NUMBERS])
    delimiter = SPREADSHEET_DELIMITERS[suffix]
    if any(schema["names"]):
        stream.writelines(as_lines([as_cells(schema["names"], suffix)], delimiter))
    for block_ids, block in _in_blocks(as_cells(ids, suffix), x):
        stream.writelines(vector_lines(block_ids, for_text(block, digits), delimiter, schema["roles"]))


def _write_word2vec(
    stream: IO[bytes], ids: list[str], x: np.ndarray, digits: Digits | None, is_binary: bool
) -> None:
    """Write a line with the two sizes of the [N, D] table, and then each id with its row."""
    stream.write(b"%d %d\n" % x.shape)
    for block_ids, block in _in_blocks(ids, x):
        if is_binary:
            rows = zip(block_ids, block.astype("<f4"), strict=True)
            stream.writelines(b"%s %s\n" % (name.encode(), row.tobytes()) for name, row in rows)
        else:
            stream.writelines(vector_lines(block_ids, for_text(block, digits), " ", ["id", ALL_NUMBERS]))


def _in_blocks(ids: list[str], x: np.ndarray) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield the ids and the rows of the [N, D] table a block at a time, and show the progress."""
    step = max(_NUMBERS_PER_BLOCK // x.shape[1], 1)
    with progress_bar("writing", len(x), None, delay=1) as bar:
        for start in range(0, len(x), step):
            block = x[start : start + step]
            yield ids[start : start + step], block
            bar.update(len(block))


def write_names(path: Path, ids: list[str], layout: NamesLayout) -> None:
    """Write the names of a table's rows in the layout of the file of --ids, and check that they come back."""
    suffix = suffix_of(path)
    names: list = spelled_like(ids, [0]) if layout.get("whole") else ids
    with _opened(path) as stream:
        if suffix == ".npy":
            np.save(stream, names)
        elif suffix in _TORCH:
            import torch

            all_are_integers = set(map(type, names)) == {int}
            torch.save(torch.tensor(names, device="cpu") if all_are_integers else names, stream)
        elif suffix == ".json" and "row" in layout.get("cells", ()):
            row_of_name = {name: row for row, name in enumerate(ids, layout.get("first", 0))}
            stream.write(json.dumps(row_of_name).encode())
        elif suffix == ".json":
            stream.write(json.dumps(names).encode())
        else:
            stream.writelines(name_lines(ids, layout, suffix))
    if ids and not _names_come_back(path, ids, layout):
        raise InputError(f"--ids-out: these names would not come back from a {suffix} file. Write .json.")


def _names_come_back(path: Path, ids: list[str], layout: NamesLayout) -> bool:
    """Tell whether the file of names that was just written reads as `ids`."""
    try:
        names, _ = read_names(path, len(ids), VectorOptions(id_column=layout.get("column")))
    except InputError:
        return False
    return names == ids


def write_report(path: Path, ids: list[str], columns: Mapping[str, np.ndarray]) -> None:
    """Write a row for each id, with its entry of each array in `columns`."""
    write_list(path, {"id": ids, **columns})


def write_list(path: Path, columns: Mapping[str, np.ndarray | list[str]]) -> None:
    """Write columns of equal length. A list holds ids, which must come back exactly; an array holds values.

    Of the text formats, only CSV and TSV get a header.
    """
    suffix = suffix_of(path)
    arrays = {}
    for name, column in columns.items():
        if isinstance(column, list):
            check_ids_fit(path, column)
        arrays[name] = pa.array(column, pa.string() if isinstance(column, list) else None)
    with _opened(path) as stream:
        if suffix == ".parquet":
            pq.write_table(pa.table(arrays), stream)
            return
        delimiter = SPREADSHEET_DELIMITERS.get(suffix, " ")
        if suffix in SPREADSHEET_DELIMITERS:
            stream.writelines(as_lines([as_cells(columns, suffix)], delimiter))
        cells = [as_cells(array.cast(pa.string()).to_pylist(), suffix) for array in arrays.values()]
        stream.writelines(as_lines(zip(*cells, strict=True), delimiter))


def _opened(path: Path) -> IO[bytes]:
    """Open a file for writing, packed if its name ends in .gz or the like."""
    packing: Any = _packing(path)  # xopen wants a literal.
    return xopen(path, "wb", compresslevel=1, threads=0, format=packing)


def _packing(path: Path) -> str | None:
    """Return the packing that a name's last extension asks for, such as "gz"."""
    suffix = path.suffix.lower()
    return suffix.removeprefix(".") if suffix in PACKED_SUFFIXES else None


def _row_numbers(count: int, first_id: int) -> list[str]:
    return list(map(str, range(first_id, first_id + count)))
