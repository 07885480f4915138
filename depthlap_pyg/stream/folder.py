"""A stream's folder: a description, and the table that it names. Each appears whole or not at all."""

import hashlib
import json
import os
import re
import secrets
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from ..errors import StorageError, warn
from ..kernels.compiler import kernel
from ..models.depthlap import DepthLap
from ..utils.atomic import atomic_path, scratch_beside, sync
from . import snapshot
from .log import LOG, Log, Revise, damaged, replaced
from .names import Names
from .snapshot import Arrays
from .state import State
from .store import NODE, seal
from .updates import Action, Change

FORMAT = "depthlap_pyg.stream"
FORMAT_VERSION = 2
DESCRIPTION = "stream.json"

About = dict[str, Any]
Check = Callable[[], None]  # Raises if the folder is another by now.


def sealed(about: About) -> About:
    """With the format, and with the checksum from which the log continues."""
    about = {"format": FORMAT, "format_version": FORMAT_VERSION} | about
    return about | {"checksum": _checksum(about)}


def write_description(folder: Path, about: About) -> None:
    with atomic_path(folder / DESCRIPTION) as scratch:
        scratch.write_text(json.dumps(about, indent=1) + "\n")


def read_description(folder: Path) -> About:
    path = folder / DESCRIPTION
    try:
        about = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError) as error:
        raise StorageError(
            f"{folder} has no {DESCRIPTION}. Pass a folder that NodeStream.save or `depthlap stream create` "
            "wrote."
        ) from error
    except OSError as error:
        raise unreadable(folder, error) from error
    except ValueError as error:
        raise damaged(path, "it is not JSON") from error
    if (
        not isinstance(about, dict)
        or about.get("format") != FORMAT
        or type(about.get("format_version")) is not int
    ):
        raise damaged(path, "it does not describe a stream")
    if about["format_version"] > FORMAT_VERSION:
        raise StorageError(
            f"{folder} has format version {about['format_version']}, newer than the {FORMAT_VERSION} that "
            "this release reads. Upgrade depthlap_pyg."
        )
    if about.get("checksum") != _checksum(about):
        raise damaged(path, "it does not match its checksum")
    return about


def unreadable(folder: Path, error: OSError) -> StorageError:
    return StorageError(f"Could not read the stream {folder}: {error}. Check its permissions.")


def _checksum(about: About) -> int:
    rest = {key: value for key, value in about.items() if key != "checksum"}
    return zlib.crc32(json.dumps(rest, sort_keys=True).encode())


MODEL, NAMES = "model.safetensors", "names.json"
ARRAYS = ["nodes.bin", "numbers.bin", "neighbours.bin", "weights.bin", "relations.bin", "seals.bin"]


def name_of(number: int | str) -> str:
    return f"table-{number}"


def _write_table(path: Path, state: State, log: Log, revise: Revise, lineage: About) -> About:
    """Put a table on the disk, in a new folder. Returns the description that would commit it."""
    path.mkdir(parents=True)
    weighted, digest, entries = snapshot.is_weighted(state), hashlib.sha256(), 0
    with ExitStack() as stack:
        files = [stack.enter_context((path / name).open("wb")) for name in ARRAYS]
        for piece in snapshot.pieces(state, weighted):
            for file, array in zip(files, piece, strict=True):
                file.write(array.data)
            entries += len(piece.neighbours)
            digest.update(piece.seals.data)
    snapshot.erased_model(state).save(path / MODEL)
    if (names := state.names) is not None:
        (path / NAMES).write_text(json.dumps(names.stored(state.num_nodes)))
    about = sealed(
        {
            **lineage,
            "dtype": str(state.table_dtype).removeprefix("torch."),
            "complex": state.is_complex,
            "nodes": state.num_nodes,
            "first_nodes": state.first_nodes,
            "forms": state.forms,
            "entries": entries,
            "weighted": weighted,
            "totals": state.lasting_totals(),
            "sha256": {name: _sha256(path / name) for name in ([MODEL] if names is None else [MODEL, NAMES])},
            "contents": digest.hexdigest(),  # Ties the log to this table.
        }
    )
    log.pass_on(path / LOG, about["checksum"], state.version, revise)
    for written in (*path.iterdir(), path):
        sync(written)
    return about


def _read_table(folder: Path, about: About, writes: bool) -> tuple[State, Log]:
    """The stream with its log applied."""
    path = folder / name_of(about["table"])
    state = _without_arrays(path, about)
    state.adopt(*_map_arrays(path, about, state, NODE), **about["totals"])
    state.follow(log := Log(path / LOG, about["checksum"], writes))
    return state, log


def _without_arrays(path: Path, about: About) -> State:
    for name, digest in about["sha256"].items():
        if _sha256(path / name) != digest:
            raise damaged(path / name, "it does not match its checksum")
    model, names = DepthLap.load(path / MODEL).requires_grad_(False), None
    if NAMES in about["sha256"]:
        stored = json.loads((path / NAMES).read_bytes())
        names = Names(stored) if about["format_version"] == 1 else Names(**stored)
    state = State(model, getattr(torch, about["dtype"]), about.get("complex", False), names)
    state.first_nodes, state.forms = about["first_nodes"], about.get("forms", {})
    return state


def _map_arrays(path: Path, about: About, state: State, node: np.dtype) -> Arrays:
    nodes, entries = about["nodes"], about["entries"]
    forms: Any = [
        (node, (nodes,)),
        (state.number, (nodes, state.layout.total)),
        ("<i4", (entries,)),
        (state.number, (entries if about["weighted"] else 0,)),
        ("<i4", (entries,) if state.typed else None),
        ("<u8", (nodes,)),
    ]
    return Arrays(*(_mapped(path / name, *form) for name, form in zip(ARRAYS, forms, strict=True)))


def _mapped(path: Path, dtype: Any, shape: tuple[int, ...] | None) -> ndarray:
    """The file as an array. Changes to it stay in this process. Without a shape, the file is not needed."""
    if shape is None:
        return np.empty(0, dtype)
    size, expected = path.stat().st_size, np.dtype(dtype).itemsize * int(np.prod(shape))
    if size != expected:
        raise damaged(path, f"it has {size:,} bytes, not {expected:,}")
    return np.asarray(np.memmap(path, dtype, "c", shape=shape)) if size else np.empty(shape, dtype)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


_FORMAT_1_FILES = [MODEL, NAMES, f"{LOG}-journal", LOG, *ARRAYS]

# fmt: off
_NODE = np.dtype([
    ("start", "<i8"), ("links", "<i8"), ("untrusted_links", "<i8"), ("degree", "<i4"), ("untrusted", "<i4"),
    ("exact", "<i4"), ("fit_row", "<i4"), ("error", "<f4"),
    ("known", "u1"), ("side", "i1"), ("has_guess", "u1"), ("updates", "u1"),
])
# fmt: on


def _read_format_1(folder: Path, about: About) -> tuple[State, Log]:
    """The stream with its log applied."""
    state = _without_arrays(folder, about)
    arrays = _map_arrays(folder, about, state, _NODE)
    nodes = _widened(arrays.nodes)
    if not _is_sound(arrays):
        raise damaged(folder, "a node does not match its checksum")
    # Nothing says whether a saved row is older than its edges, so each inferred one may be.
    nodes["stale"] = nodes["inferred"] = (nodes["error"] > 0) | (np.arange(len(nodes)) >= state.first_nodes)
    arrays = arrays._replace(nodes=nodes, seals=np.empty(0, np.uint64))
    state.adopt(*arrays, drift=about["error"], with_features=about["with_features"])
    log = Log(folder / LOG, about["checksum"], has_receipts=False)
    for *parts, texts in log.rows():
        dtypes: Any = (np.int64, _NODE, (state.number, (state.layout.own,)), (np.int64, (2,)), np.float64)
        ids, nodes, numbers, pairs, weights = map(np.frombuffer, map(bytearray, parts), dtypes)
        nodes, action = _widened(nodes), Action.ADD
        nodes["version"] = state.version + 1
        if len(ids) and ids[0] < state.num_nodes:
            nodes["basis"], action = state.edges(ids).degrees, Action.REFRESH
        state.apply(
            Change(action, ids, nodes, numbers, pairs, weights, node_names=json.loads(texts or b"[]"))
        )
    return state, log


def _widened(old: ndarray) -> ndarray:
    nodes = np.zeros(len(old), NODE)
    for name in _NODE.names or ():
        nodes[name] = old[name]
    nodes["basis"] = old["degree"]
    return nodes


@kernel
def _is_sound(old: Arrays) -> bool:
    """Whether all seals hold; they would not on the wider records."""
    for v in range(len(old.nodes)):
        if seal(v, old.nodes[v : v + 1], old.numbers[v], old, np.int64(0)) != old.seals[v]:
            return False
    return True


_LEFT_OVER = re.compile(rf"{name_of('[0-9]+')}|\.[0-9a-f]+\.{re.escape(DESCRIPTION)}")
_EARLIER_LOGS = 256  # A reader that has missed more compactions must open the folder again.


def create(folder: Path, state: State, log: Log, revise: Revise) -> None:
    scratch = scratch_beside(folder)
    try:
        with _explaining(f"save the stream to {folder}"):
            check_unused(folder)
            write_description(scratch, _write_table(scratch / name_of(1), state, log, revise, {"table": 1}))
            if os.name == "nt" and folder.exists():
                folder.rmdir()
            scratch.rename(folder)
            sync(folder.parent)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def check_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise StorageError(
            f"{folder} exists already, and a stream never replaces anything. Name a new folder."
        )


def read(folder: Path, writes: bool) -> tuple[About, State, Log]:
    while True:
        about = read_description(folder)
        try:
            return about, *_read(folder, about, writes)
        except StorageError:
            if read_description(folder) == about:  # If not, the writer has just compacted it.
                raise


def _read(folder: Path, about: About, writes: bool) -> tuple[State, Log]:
    try:
        with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            if about["format_version"] == 1:
                return _read_format_1(folder, about)
            return _read_table(folder, about, writes)
    except StorageError:
        raise
    except FileNotFoundError as error:
        raise damaged(folder, f"{Path(error.filename).name} is missing") from error
    except OSError as error:
        raise unreadable(folder, error) from error


def next_table(folder: Path, about: About, state: State, log: Log, revise: Revise, check: Check) -> None:
    """Write the next table beside the one in use, and switch to it. `sweep` must follow, even on an error.

    Until `check` has passed, the table has a name of its own.
    """
    if (end := log.last_checksum()) != log.position.checksum:
        raise replaced(folder)
    number, earlier = about.get("table", 0) + 1, [*about.get("earlier_logs", ()), end]
    scratch, table = (folder / name_of(n) for n in (secrets.randbits(64), number))
    try:
        with _explaining(f"write a new table in {folder}"):
            lineage = {"table": number, "earlier_logs": earlier[-_EARLIER_LOGS:]}
            about = _write_table(scratch, state, log, revise, lineage)
            check()
            shutil.rmtree(table, ignore_errors=True)  # Left by a call that was interrupted.
            scratch.rename(table)
            sync(folder)
            check()
            write_description(folder, about)
    except StorageError:
        check()  # If it fails, that is the cause.
        raise


def sweep(folder: Path, about: About, check: Check) -> None:
    """Delete every table but the one in use, and whatever a killed writer left."""
    check()
    in_use, mapped = name_of(about.get("table", "")), list[Path]()
    old = [path for path in folder.iterdir() if _LEFT_OVER.fullmatch(path.name) and path.name != in_use]
    # Without the last of these, a file with such a name is the user's.
    if about["format_version"] > 1 and (folder / _FORMAT_1_FILES[-1]).exists():
        old += filter(Path.exists, (folder / name for name in _FORMAT_1_FILES))
    if not old:
        return
    with _explaining(f"delete the earlier files of {folder}, which may still hold removed nodes"):
        sync(folder)  # The description that no longer needs them must last.
        for path in old:
            check()
            try:
                if path.is_dir():
                    shutil.rmtree(path)
                elif not mapped or path.name != _FORMAT_1_FILES[-1]:
                    path.unlink()
            except PermissionError:  # Windows deletes no file that a reader has mapped.
                mapped.append(path)
        sync(folder)
    if mapped:
        warn(
            f"Could not delete {mapped[0]}, which may still hold removed nodes: a reader has it open, or it "
            "is protected. Let the readers catch up or end; the next compact or writer deletes it."
        )


@contextmanager
def _explaining(task: str) -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except (OSError, sqlite3.Error) as error:
        raise StorageError(
            f"Could not {task}: {getattr(error, 'strerror', None) or error}. Check that the place is "
            "writable and that the disk is not full."
        ) from error
