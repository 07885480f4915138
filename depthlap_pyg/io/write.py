"""Writers for the scratch paths of `write_outputs`. The extension chooses the format."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import safetensors.numpy
from xopen import xopen

from ..errors import InputError, warn
from ..named.containers import spelled_like
from ..named.records import VectorOptions, shown
from ..utils.progress import progress_bar
from .arrays import JSON_IDS_KEY, VERSION, VERSION_KEY
from .cells import is_number
from .ids import read_ids
from .outputs import Writers
from .source import PACKED_SUFFIXES, suffix_of

_WORD2VEC = (".emb", ".embeddings", ".emd", ".txt", ".vec", ".w2v", ".bin")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_BARE = (".npy", ".pt", ".pth")
_PACKABLE = (*_WORD2VEC, *_DELIMITERS, ".edgelist")
VECTOR_SUFFIXES = (*_WORD2VEC, *_DELIMITERS, *_BARE, ".npz", ".parquet", ".safetensors")
REPORT_SUFFIXES = (*_DELIMITERS, ".parquet")
LIST_SUFFIXES = (*REPORT_SUFFIXES, ".edgelist", ".txt")

_UNFIT = {
    **dict.fromkeys((*_WORD2VEC, ".edgelist"), r"[\x00\x1f\s\v]|^\x{feff}"),
    **dict.fromkeys(_DELIMITERS, r"[\x00\x1f\v\r\n]|^[\s\v]|[\s\v]$"),
    ".npz": r"\x00$",
}
_FORMULA = re.compile(r"\s*[=+@＝＋－＠-]|[\t\r]")  # noqa: RUF001
_BLOCK_VALUES = 2**19


def check_suffix(path: Path, allowed: Sequence[str]) -> None:
    suffix = suffix_of(path)
    if suffix not in allowed or (_packing(path) and suffix not in _PACKABLE):
        packed = " Text may have .gz, .bz2, .xz or .zst after it." * (".csv" in allowed)
        raise InputError(f"{path}: the extension must be one of {', '.join(allowed)}.{packed}")


def check_values_fit(path: Path, dtype: np.dtype) -> None:
    if dtype.kind == "c" and suffix_of(path) not in (*_BARE, ".npz"):
        raise InputError(f"{path}: cannot hold complex numbers. Write .npz, .pt or .npy instead.")


def check_ids_fit(path: Path, ids: Sequence[str], first_id: int = 0) -> None:
    """Refuse ids that would not come back exactly from this format. A .npy file's first row is `first_id`."""
    if (suffix := suffix_of(path)) == ".npy" and list(ids) != _row_numbers(ids, first_id):
        raise InputError(f"{path}: has no place for ids. Write .npz, .parquet or .csv, or pass --ids-out.")
    text = pa.array(ids, pa.large_string())
    if suffix in _UNFIT and len(unfit := text.filter(pc.match_substring_regex(text, _UNFIT[suffix]))):
        csv_fits = not pc.any(pc.match_substring_regex(unfit, _UNFIT[".csv"])).as_py()
        raise InputError(
            f"{path}: a {suffix} file cannot hold the id {shown(unfit[0].as_py())} ({len(unfit):,} like it), "
            f"for its space or control character. Write {'.csv or ' * csv_fits}.parquet instead."
        )


def table_writers(
    path: Path, ids: list[str], x: np.ndarray, *, first_id: int, form: dict, ids_out: Path | None, keep: bool
) -> Writers:
    """Check that a table fits `path`. `form` is `Vectors.form`, and `keep` is --keep-schema."""
    suffix, schema, own = suffix_of(path), form.get("schema") if keep else None, ids
    if keep and suffix not in (REPORT_SUFFIXES if "types" in (schema or ["types"]) else _DELIMITERS):
        raise InputError(f"{path}: --keep-schema writes .csv or .tsv, or .parquet for Parquet.")
    if ids_out and not schema and suffix in _DELIMITERS:
        schema = {"names": [], "roles": ["numbers"]}
    if (ids_out and suffix in _BARE) or (schema and "id" not in schema["roles"]):
        own = _row_numbers(ids, first_id)
    if own != ids and not ids_out:
        raise InputError(f"{path}: the input has no column of ids. Pass --ids-out, or drop --keep-schema.")
    check_ids_fit(path, own, first_id)
    check_values_fit(path, x.dtype)
    if schema and suffix == ".parquet":
        _as_table(own, x[:0], schema)
    names = {ids_out: partial(write_names, ids=ids, layout=form.get("names", {}))} if ids_out else {}
    return {path: partial(write_vectors, ids=own, x=x, first_id=first_id, schema=schema), **names}


def write_vectors(path: Path, ids: list[str], x: np.ndarray, first_id: int = 0, schema: Any = None) -> None:
    """A column's role in `schema` is "id", "vector", or a place in the vector."""
    suffix = suffix_of(path)
    with _opened(path) as stream:
        if suffix == ".npy":
            np.save(stream, x)
        elif suffix == ".npz":
            np.savez(stream, ids=np.array(ids, dtype=str), vectors=x, **{VERSION_KEY: VERSION})  # type: ignore[arg-type]
        elif suffix in _BARE:
            import torch

            named = {"vectors": torch.tensor(x), "ids": ids, VERSION_KEY: VERSION}
            torch.save(named["vectors"] if ids == _row_numbers(ids, first_id) else named, stream)
        elif suffix == ".safetensors":
            # A tensor, because safetensors caps its metadata at 100 MB.
            arrays = {"vectors": x, JSON_IDS_KEY: np.frombuffer(json.dumps(ids).encode(), np.uint8)}
            stream.write(safetensors.numpy.save(arrays, {VERSION_KEY: str(VERSION)}))
        elif suffix == ".parquet":
            pq.write_table(_as_table(ids, x, schema), stream, use_dictionary=False)
        elif mark := _DELIMITERS.get(suffix):
            roles = schema and schema["roles"]
            names = schema["names"] if schema else ["id", *(f"x_{column}" for column in range(x.shape[1]))]
            stream.writelines(_lines([_quoted(names, suffix)] * any(names), mark))
            _write_rows(stream, _quoted(ids, suffix), x, partial(_text_rows, mark=mark, roles=roles))
        else:
            stream.write(b"%d %d\n" % x.shape)
            _write_rows(stream, ids, x, _binary_rows if suffix == ".bin" else _text_rows)


def write_names(path: Path, ids: list[str], layout: dict) -> None:
    """In a layout from `read_names`. Its "lines" stand for the first ids."""
    suffix, cells, kept = suffix_of(path), layout.get("cells", ["name"]), layout.get("lines", [])
    names: list = spelled_like(ids, [0]) if layout.get("whole") else ids
    rows = _row_numbers(ids, layout.get("first", 0))
    with _opened(path) as stream:
        if suffix == ".npy":
            np.save(stream, names)
        elif suffix in _BARE:
            import torch

            torch.save(torch.tensor(names) if set(map(type, names)) == {int} else names, stream)
        elif suffix == ".json":
            found = dict(zip(ids, map(int, rows), strict=True)) if "row" in cells else names
            stream.write(json.dumps(found).encode())
        else:
            mark = layout.get("delimiter") or _DELIMITERS.get(suffix, "\t")
            by_role = {"name": _quoted(ids, suffix, rf'^"|[\t\r\n{mark}]'), "row": rows, "": [""] * len(ids)}
            above = [str(len(ids))] * layout.get("count", 0) + layout.get("header", []) + kept
            added = zip(*(by_role[role][len(kept) :] for role in cells), strict=True)
            stream.writelines(_lines([*zip(above), *added], mark))
    with suppress(InputError):
        if not ids or read_ids(path, len(ids), VectorOptions(layout.get("column"))) == ids:
            return
    raise InputError(f"--ids-out: these names would not come back from a {suffix} file. Write .json.")


def write_report(path: Path, ids: list[str], columns: dict[str, np.ndarray]) -> None:
    """In text, an id never runs as a spreadsheet's formula."""
    ids = [f"'{n}" if _is_formula(n) else n for n in ids] if suffix_of(path) in _DELIMITERS else ids
    write_list(path, {"id": pa.array(ids, pa.string()), **columns})


def write_list(path: Path, columns: dict[str, Any]) -> None:
    """Arrays, and lists of ids that must come back exactly. Only CSV and TSV have a header in text."""
    suffix, ids = suffix_of(path), {name: v for name, v in columns.items() if isinstance(v, list)}
    check_ids_fit(path, [*chain(*ids.values())])
    table = pa.table(columns | {name: pa.array(v, pa.string()) for name, v in ids.items()})
    with _opened(path) as stream:
        if suffix == ".parquet":
            return pq.write_table(table, stream)
        cells = (_quoted(column.cast(pa.string()).to_pylist(), suffix) for column in table.columns)
        rows = chain([columns] * (suffix in _DELIMITERS), zip(*cells, strict=True))
        stream.writelines(_lines(rows, _DELIMITERS.get(suffix, " ")))


def _as_table(ids: list[str], x: np.ndarray, schema: dict | None) -> pa.Table:
    """`x` may lack its rows, to check the ids alone."""
    text = pa.array(ids, pa.string())
    whole = {"id": text[: len(x)], "vector": _as_lists(x)}
    if not schema:
        return pa.table(whole, metadata={VERSION_KEY: str(VERSION)})
    types, columns = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(schema["types"]))), []
    try:
        for field, role in zip(types, schema["roles"], strict=True):
            column = whole[role] if role in whole else x[:, role]
            if role == "id" and list(map(str, text.cast(field.type).to_pylist())) != ids:
                raise ValueError("an id would change its spelling")
            if pa.types.is_struct(field.type):  # Spark's dense vector.
                column = pa.StructArray.from_arrays([np.ones(len(x), int), column], ["type", "values"])
            columns.append(column)
        return pa.table(columns, types.names).cast(types)
    except (ValueError, pa.ArrowException) as error:
        raise InputError(f"The input's types do not fit: {error}. Drop --keep-schema.") from error


def _opened(path: Path) -> IO[bytes]:
    return xopen(path, "wb", compresslevel=1, threads=0, format=_packing(path))


def _packing(path: Path) -> Any:
    return path.suffix[1:].lower() if path.suffix.lower() in PACKED_SUFFIXES else None


def _row_numbers(ids: Sequence[str], first_id: int) -> list[str]:
    return list(map(str, range(first_id, first_id + len(ids))))


def _is_formula(cell: str) -> bool:
    return bool(_FORMULA.match(cell)) and not is_number(cell)


def _quoted(cells: list[str], suffix: str, special: str = r'[,;"\s]|^[#%\ufeff]') -> list[str]:
    if suffix in _DELIMITERS and (formula := next(filter(_is_formula, cells), None)):
        warn(f"A spreadsheet would run {shown(formula)}. Import its column as text, or write .parquet.")
    return ['"' + cell.replace('"', '""') + '"' if re.search(special, cell) else cell for cell in cells]


def _lines(rows: Iterable[Iterable[str]], delimiter: str) -> Iterable[bytes]:
    return (f"{delimiter.join(cells)}\n".encode() for cells in rows)


def _as_lists(x: np.ndarray) -> pa.Array:
    values = np.asarray(x, np.promote_types(x.dtype, np.float32)).ravel()
    return pa.FixedSizeListArray.from_arrays(values, x.shape[1])


def _write_rows(stream: IO[bytes], ids: list[str], x: np.ndarray, rows: Callable) -> None:
    step = max(_BLOCK_VALUES // x.shape[1], 1)
    with progress_bar("writing", len(x), None, delay=1) as bar:
        for start in range(0, len(x), step):
            stream.writelines(rows(ids[start : start + step], block := x[start : start + step]))
            bar.update(len(block))


def _text_rows(ids: list[str], x: np.ndarray, mark: str = " ", roles: Any = None) -> Iterable[bytes]:
    """Each number has the fewest digits that give it back exactly."""
    lists, roles = _as_lists(x).cast(pa.list_(pa.string())), roles or ["id", "numbers"]
    joined = pc.binary_join(lists, ", " if "vector" in roles else mark).to_pylist()
    whole = {"id": ids, "numbers": joined, "vector": map('"[{}]"'.format, joined)}
    cells = (whole.get(role) or pc.list_element(lists, role).to_pylist() for role in roles)
    return _lines(zip(*cells, strict=True), mark)


def _binary_rows(ids: list[str], x: np.ndarray) -> Iterable[bytes]:
    return (b"%s %s\n" % (n.encode(), row.tobytes()) for n, row in zip(ids, x.astype("<f4"), strict=True))
