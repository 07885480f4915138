"""Read a folder of format 1, which had its table beside the description and knew no removals or types."""

import json
from pathlib import Path

import numpy as np
from numpy import ndarray

from ..kernels.compiler import kernel
from .adjacency import EdgeList
from .changes import Action, Change
from .description import Description
from .log import LOG, Log
from .state import Arrays, State
from .storage_errors import damaged
from .store import NODE, seal
from .table_files import ARRAYS, MODEL, NAMES, empty_state, map_arrays

# The marker is deleted last. Without it, a file with one of these names is the user's own.
MARKER = "seals.bin"
FILES = [MODEL, NAMES, f"{LOG}-journal", LOG, *(name for name in ARRAYS if name != MARKER), MARKER]

# A node's record in that format. Each field means what it does today.
_NODE = np.dtype(
    [
        ("start", "<i8"),
        ("links", "<i8"),
        ("untrusted_links", "<i8"),
        ("degree", "<i4"),
        ("untrusted", "<i4"),
        ("exact", "<i4"),
        ("fit_row", "<i4"),
        ("error", "<f4"),
        ("known", "u1"),
        ("side", "i1"),
        ("has_guess", "u1"),
        ("updates", "u1"),
    ]
)


def read(folder: Path, description: Description) -> tuple[State, Log]:
    """Return the stream in a folder of format 1, with its log applied. The files are not changed."""
    state = empty_state(folder, description)
    arrays = map_arrays(folder, description, state, _NODE)
    if not _is_sound(arrays):
        raise damaged(folder, "a node does not match its checksum")
    nodes = _widened(arrays.nodes)
    has_arrived = np.arange(len(nodes)) >= state.first_nodes
    nodes["inferred"] = has_arrived | (nodes["error"] > 0)
    nodes["stale"] = nodes["inferred"]  # Nothing says whether a saved row is older than its edges.
    arrays = arrays._replace(nodes=nodes, seals=np.empty(0, np.uint64))
    state.adopt(arrays, drift=description["error"], with_features=description["with_features"])
    log = Log(folder / LOG, description["checksum"], has_receipts=False)
    for columns in log.rows():
        state.apply(_change(state, columns))
    return state, log


def _change(state: State, columns: list[bytes]) -> Change:
    """Return the change in a row of the log. It is a refresh if the stream has its nodes already."""
    id_bytes, records, numbers, pairs, weights, names = map(bytearray, columns)
    ids = np.frombuffer(id_bytes, np.int64)
    nodes = _widened(np.frombuffer(records, _NODE))
    nodes["version"] = state.version + 1
    action = Action.ADD
    if len(ids) and ids[0] < state.num_nodes:
        action = Action.REFRESH
        nodes["basis"] = state.edges(ids).degrees
    own = np.frombuffer(numbers, state.number).reshape(-1, state.layout.own)
    edges = EdgeList(np.frombuffer(pairs, np.int64).reshape(-1, 2), np.frombuffer(weights, np.float64))
    return Change(action, ids, nodes, own, edges, json.loads(names or b"[]"))


def _widened(old: ndarray) -> ndarray:
    """Return records of format 1 as today's."""
    nodes = np.zeros(len(old), NODE)
    for field in _NODE.names or ():
        nodes[field] = old[field]
    nodes["basis"] = old["degree"]
    return nodes


@kernel
def _is_sound(old: Arrays) -> bool:
    """Return whether all nodes match their checksums. Those would not hold for the wider records."""
    for v in range(len(old.nodes)):
        if seal(v, old.nodes[v : v + 1], old.numbers[v], old, np.int64(0)) != old.seals[v]:
            return False
    return True
