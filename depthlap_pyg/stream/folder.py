"""A stream's files. All but the log are written once, and are then only mapped."""

import hashlib
import json
import os
import shutil
import sqlite3
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from ..errors import StorageError
from ..models.depthlap import DepthLap, predictor_of
from ..utils.atomic import scratch_beside, sync
from ..utils.pieces import rows_per_piece
from . import log, updates
from .log import damaged
from .state import State
from .store import NODE

FORMAT = "depthlap_pyg.stream"
FORMAT_VERSION = 1
DESCRIPTION, MODEL, NAMES = "stream.json", "model.safetensors", "names.json"


def _arrays(state: State, about: dict[str, Any]) -> dict[str, tuple[np.dtype, tuple[int, ...]]]:
    """Each file's dtype and shape, in the order of `State.adopt`."""
    nodes, entries = about["nodes"], about["entries"]
    return {
        "nodes.bin": (NODE, (nodes,)),
        "numbers.bin": (state.number, (nodes, state.layout.total)),
        "neighbours.bin": (np.dtype("<i4"), (entries,)),
        "weights.bin": (state.number, (entries if about["weighted"] else 0,)),
        "seals.bin": (np.dtype("<u8"), (nodes,)),
    }


def write(folder: Path, model: DepthLap, state: State, names: list[str] | None, first_nodes: int) -> None:
    """The folder appears whole or not at all."""
    scratch = scratch_beside(folder)
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise StorageError(
                f"{folder} exists already, and a stream never replaces anything. Name a new folder."
            )
        scratch.mkdir(parents=True)
        _fill(scratch, model, state, names, first_nodes)
        for path in (*scratch.iterdir(), scratch):
            sync(path)
        if os.name == "nt" and folder.exists():
            folder.rmdir()
        scratch.rename(folder)
        sync(folder.parent)
    except StorageError:
        raise
    except (OSError, sqlite3.Error) as error:
        raise StorageError(
            f"Could not save the stream to {folder}: {getattr(error, 'strerror', None) or error}. Check that "
            "the place is writable and that the disk is not full."
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _fill(folder: Path, model: DepthLap, state: State, names: list[str] | None, first_nodes: int) -> None:
    store, size, links = state.store, state.num_nodes, int(state.totals["links"])
    about: dict[str, Any] = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "dtype": str(state.table_dtype).removeprefix("torch."),
        "nodes": size,
        "first_nodes": first_nodes,
        "entries": len(store.neighbours) + links,
        "weighted": bool(len(store.weights) or (store.links["weight"][1 : links + 1] != 1).any()),
        "with_features": state.with_features,
        "error": float(state.totals["error"]),
    }
    contents, offset, step = hashlib.sha256(), 0, rows_per_piece(state.layout.total)
    with ExitStack() as stack:
        files = [stack.enter_context((folder / name).open("wb")) for name in _arrays(state, about)]
        for first in range(0, size, step):
            rows = min(step, size - first)
            nodes, seals = np.empty(rows, NODE), np.empty(rows, np.uint64)
            numbers = np.empty((rows, state.layout.total), state.number)
            edges = updates.export(store, first, offset, nodes, numbers, seals, about["weighted"])
            for file, array in zip(files, (nodes, numbers, *edges, seals), strict=True):
                file.write(array.data)
            offset += len(edges[0])
            contents.update(seals.data)
    model.save(folder / MODEL)
    if names is not None:
        (folder / NAMES).write_text(json.dumps(names))
    about["sha256"] = {
        name: _sha256(folder / name) for name in ([MODEL] if names is None else [MODEL, NAMES])
    }
    about["contents"] = contents.hexdigest()  # Ties the log to this table.
    checksum = _checksum(about)
    (folder / DESCRIPTION).write_text(json.dumps(about | {"checksum": checksum}, indent=1) + "\n")
    log.create(folder, checksum)


def read(folder: Path) -> tuple[DepthLap, State, list[str] | None, int, int]:
    """What `write` was given, and the checksum from which the log continues."""
    try:
        about, checksum = _description(folder)
        for name, digest in about["sha256"].items():
            if _sha256(folder / name) != digest:
                raise damaged(folder / name, "it does not match its checksum")
        model = DepthLap.load(folder / MODEL).requires_grad_(False)
        state = State(predictor_of(model), getattr(torch, about["dtype"]))
        state.adopt(*(_mapped(folder / name, *form) for name, form in _arrays(state, about).items()))
        state.totals["error"], state.totals["with_features"] = about["error"], about["with_features"]
        names = json.loads((folder / NAMES).read_bytes()) if NAMES in about["sha256"] else None
    except StorageError:
        raise
    except FileNotFoundError as error:
        raise damaged(folder, f"{Path(error.filename).name} is missing") from error
    except OSError as error:
        raise StorageError(f"Could not read the stream {folder}: {error}. Check its permissions.") from error
    return model, state, names, about["first_nodes"], checksum


def _description(folder: Path) -> tuple[dict[str, Any], int]:
    path = folder / DESCRIPTION
    if not path.is_file():
        raise StorageError(f"{folder} has no {DESCRIPTION}. Pass a folder that NodeStream.save wrote.")
    try:
        about = json.loads(path.read_bytes())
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
    checksum = about.pop("checksum", None)
    if checksum != _checksum(about):
        raise damaged(path, "it does not match its checksum")
    return about, checksum


def _mapped(path: Path, dtype: np.dtype, shape: tuple[int, ...]) -> ndarray:
    """The file as an array. Changes to it stay in this process."""
    size, expected = path.stat().st_size, dtype.itemsize * int(np.prod(shape))
    if size != expected:
        raise damaged(path, f"it has {size:,} bytes, not {expected:,}")
    return np.asarray(np.memmap(path, dtype, "c", shape=shape)) if size else np.empty(shape, dtype)


def _checksum(about: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(about, sort_keys=True).encode())


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
