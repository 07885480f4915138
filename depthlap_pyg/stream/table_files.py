"""The files of one table, which lie in a subfolder of a stream's folder. Only their log ever changes.

- `model.safetensors` is the model, as `DepthLap.save` writes it.
- `nodes.bin`, `numbers.bin`, `neighbours.bin`, `weights.bin`, `relations.bin` and `seals.bin` are the raw,
  little-endian arrays of those names in `Store`. The numbers are float32, or float64 for such a table.
- `names.json` has the arguments of `Names`, if nodes go by name.
- `log.sqlite` has the later changes, and the receipts of batches.
"""

import hashlib
import json
import math
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from numpy import ndarray
from numpy.typing import DTypeLike

from ..models.depthlap import DepthLap
from . import snapshot
from .description import Description, sealed
from .log import LOG, Log
from .names import Names
from .receipts import Revise
from .state import Arrays, State
from .storage_errors import damaged
from .store import NODE

MODEL = "model.safetensors"
NAMES = "names.json"
ARRAYS = [f"{field}.bin" for field in Arrays._fields]


def write_table(path: Path, state: State, log: Log, revise: Revise, lineage: Description) -> Description:
    """Write a stream's table into the empty folder `path`, and return the description that would commit it.

    The new log gets the receipts of `log`, as `revise` makes them. `lineage` has the table's number and its
    forerunners, for the description. Nothing is synced yet.
    """
    weighted = snapshot.is_weighted(state)
    contents = hashlib.sha256()
    num_entries = 0
    with ExitStack() as stack:
        files = [stack.enter_context((path / name).open("wb")) for name in ARRAYS]
        for piece in snapshot.pieces(state, weighted):
            for file, array in zip(files, piece, strict=True):
                file.write(array.data)
            num_entries += len(piece.neighbours)
            contents.update(piece.seals.data)
    snapshot.erased_model(state).save(path / MODEL)
    digests = {MODEL: _sha256(path / MODEL)}
    if state.names is not None:
        (path / NAMES).write_text(json.dumps(state.names.stored(state.num_nodes)))
        digests[NAMES] = _sha256(path / NAMES)
    description = sealed(
        {
            **lineage,
            "dtype": str(state.table_dtype).removeprefix("torch."),
            "complex": state.is_complex,
            "nodes": state.num_nodes,
            "first_nodes": state.first_nodes,
            "purged": snapshot.num_erased(state),
            "forms": state.forms,
            "entries": num_entries,
            "weighted": weighted,
            "totals": state.lasting_totals(),
            "sha256": digests,
            "contents": contents.hexdigest(),  # Through the description's checksum, it ties the log to these.
        }
    )
    log.write_successor(path / LOG, description["checksum"], state.version, revise)
    return description


def read_table(path: Path, description: Description, writes: bool) -> tuple[State, Log]:
    """Return the stream in the table's folder `path`, with its arrays mapped and its log applied."""
    state = empty_state(path, description)
    state.adopt(map_arrays(path, description, state, NODE), **description["totals"])
    log = Log(path / LOG, description["checksum"], writes)
    state.follow(log)
    return state, log


def empty_state(path: Path, description: Description) -> State:
    """Return a state with the model and the names in the folder `path`, and as yet without arrays."""
    for name, digest in description["sha256"].items():
        if _sha256(path / name) != digest:
            raise damaged(path / name, "it does not match its checksum")
    model = DepthLap.load(path / MODEL).requires_grad_(False)
    names = None
    if NAMES in description["sha256"]:
        stored = json.loads((path / NAMES).read_bytes())
        names = Names(stored) if description["format_version"] == 1 else Names(**stored)
    # Earlier releases did not write the keys that have a default here.
    state = State(model, getattr(torch, description["dtype"]), description.get("complex", False), names)
    state.first_nodes = description["first_nodes"]
    state.num_erased = description.get("purged")
    state.forms = description.get("forms", {})
    return state


def map_arrays(path: Path, description: Description, state: State, record: np.dtype) -> Arrays:
    """Map the arrays in the folder `path`, for the model of `state`. A node has a record of this dtype."""
    num_nodes = description["nodes"]
    num_entries = description["entries"]
    num_weights = num_entries if description["weighted"] else 0
    return Arrays(
        nodes=_mapped(path / "nodes.bin", record, num_nodes),
        numbers=_mapped(path / "numbers.bin", state.number, num_nodes, state.layout.total),
        neighbours=_mapped(path / "neighbours.bin", "<i4", num_entries),
        weights=_mapped(path / "weights.bin", state.number, num_weights),
        relations=_mapped(path / "relations.bin", "<i4", num_entries) if state.typed else np.empty(0, "<i4"),
        seals=_mapped(path / "seals.bin", "<u8", num_nodes),
    )


def _mapped(path: Path, dtype: DTypeLike, *shape: int) -> ndarray:
    """Return a file as an array of this dtype and shape. Changes to the array stay in this process."""
    size = path.stat().st_size
    expected = np.dtype(dtype).itemsize * math.prod(shape)
    if size != expected:
        raise damaged(path, f"it has {size:,} bytes, not {expected:,}")
    if not size:  # An empty file cannot be mapped.
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(path, dtype, "c", shape=shape))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
