"""The files of one table. All but the log are written once, and are then only mapped."""

import hashlib
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from ..models.depthlap import DepthLap, predictor_of
from ..utils.atomic import sync
from . import description, snapshot
from .contents import Contents
from .database import damaged
from .description import About
from .directory import Names
from .log import LOG, Log
from .state import State
from .store import NODE

MODEL, NAMES = "model.safetensors", "names.json"
ARRAYS = ["nodes.bin", "numbers.bin", "neighbours.bin", "weights.bin", "relations.bin", "seals.bin"]


def name_of(number: int | str) -> str:
    return f"table-{number}"


def write(path: Path, contents: Contents, log: Log, lineage: About) -> About:
    """Put a table on the disk, in a new folder. Returns the description that would commit it."""
    state = contents.state
    path.mkdir(parents=True)
    weighted, digest, entries = snapshot.is_weighted(state), hashlib.sha256(), 0
    with ExitStack() as stack:
        files = [stack.enter_context((path / name).open("wb")) for name in ARRAYS]
        for piece in snapshot.pieces(state, weighted):
            for file, array in zip(files, piece, strict=True):
                file.write(array.data)
            entries += len(piece.neighbours)
            digest.update(piece.seals.data)
    model, names = contents.erased()
    model.save(path / MODEL)
    if names is not None:
        (path / NAMES).write_text(json.dumps(names.stored()))
    about = description.sealed(
        {
            **lineage,
            "dtype": str(state.table_dtype).removeprefix("torch."),
            "complex": state.is_complex,
            "nodes": state.num_nodes,
            "first_nodes": contents.first_nodes,
            "entries": entries,
            "weighted": weighted,
            "totals": state.lasting_totals(),
            "sha256": {name: _sha256(path / name) for name in ([MODEL] if names is None else [MODEL, NAMES])},
            "contents": digest.hexdigest(),  # Ties the log to this table.
        }
    )
    log.pass_on(path / LOG, about["checksum"], state.version, state.column("removed") > 0)
    for written in (*path.iterdir(), path):
        sync(written)
    return about


def read(folder: Path, about: About, writes: bool) -> tuple[Contents, Log]:
    """The stream with its log applied."""
    path = folder / name_of(about["table"])
    model, state, names = read_model(path, about)
    state.adopt(*map_arrays(path, about, state, NODE), **about["totals"])
    contents = Contents(model, state, None if names is None else Names(**names), about["first_nodes"])
    log = Log(path / LOG, about["checksum"], writes)
    contents.follow(log)
    return contents, log


def read_model(path: Path, about: About) -> tuple[DepthLap, State, Any]:
    """The model, a state without arrays, and what the file of names holds."""
    for name, digest in about["sha256"].items():
        if _sha256(path / name) != digest:
            raise damaged(path / name, "it does not match its checksum")
    model = DepthLap.load(path / MODEL).requires_grad_(False)
    names = json.loads((path / NAMES).read_bytes()) if NAMES in about["sha256"] else None
    return (
        model,
        State(predictor_of(model), getattr(torch, about["dtype"]), about.get("complex", False)),
        names,
    )


def map_arrays(path: Path, about: About, state: State, node: np.dtype) -> snapshot.Arrays:
    nodes, entries = about["nodes"], about["entries"]
    forms: Any = [
        (node, (nodes,)),
        (state.number, (nodes, state.layout.total)),
        ("<i4", (entries,)),
        (state.number, (entries if about["weighted"] else 0,)),
        ("<i4", (entries,) if state.typed else None),
        ("<u8", (nodes,)),
    ]
    return snapshot.Arrays(*(_mapped(path / name, *form) for name, form in zip(ARRAYS, forms, strict=True)))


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
