"""Reading a folder of format 1, which had its one table beside the description."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

from ..kernels.compiler import kernel
from . import generation
from .change import Action, Change
from .contents import Contents
from .database import damaged
from .description import About
from .directory import Names
from .log import LOG, Log
from .snapshot import Arrays
from .store import NODE, seal

FILES = [generation.MODEL, generation.NAMES, f"{LOG}-journal", LOG, *generation.ARRAYS]

# fmt: off
_NODE = np.dtype([
    ("start", "<i8"), ("links", "<i8"), ("untrusted_links", "<i8"), ("degree", "<i4"), ("untrusted", "<i4"),
    ("exact", "<i4"), ("fit_row", "<i4"), ("error", "<f4"),
    ("known", "u1"), ("side", "i1"), ("has_guess", "u1"), ("updates", "u1"),
])
# fmt: on


def read(folder: Path, about: About) -> tuple[Contents, Log]:
    """The stream with its log applied."""
    model, state, names = generation.read_model(folder, about)
    arrays = generation.map_arrays(folder, about, state, _NODE)
    nodes = _widened(arrays.nodes)
    if not _is_sound(arrays):
        raise damaged(folder, "a node does not match its checksum")
    # Nothing says whether a saved row is older than its edges, so each inferred one may be.
    nodes["stale"] = nodes["inferred"] = (nodes["error"] > 0) | (
        np.arange(len(nodes)) >= about["first_nodes"]
    )
    arrays = arrays._replace(nodes=nodes, seals=np.empty(0, np.uint64))
    state.adopt(*arrays, drift=about["error"], with_features=about["with_features"])
    contents = Contents(model, state, None if names is None else Names(names), about["first_nodes"])
    log = Log(folder / LOG, about["checksum"], has_receipts=False)
    for *parts, texts in log.rows():
        dtypes: Any = (np.int64, _NODE, (state.number, (state.layout.own,)), (np.int64, (2,)), np.float64)
        ids, nodes, numbers, pairs, weights = map(np.frombuffer, map(bytearray, parts), dtypes)
        nodes, action = _widened(nodes), Action.ADD
        nodes["version"] = state.version + 1
        if len(ids) and ids[0] < state.num_nodes:
            nodes["basis"], action = state.edges(ids).degrees, Action.REFRESH
        contents.apply(
            Change(action, ids, nodes, numbers, pairs, weights, node_names=json.loads(texts or b"[]"))
        )
    return contents, log


def _widened(old: ndarray) -> ndarray:
    nodes = np.zeros(len(old), NODE)
    for name in _NODE.names or ():
        nodes[name] = old[name]
    nodes["basis"] = old["degree"]
    return nodes


@kernel
def _is_sound(old: Arrays) -> bool:
    """Whether all seals hold; they would not on the wider records."""
    nodes = old.nodes
    for v in range(len(nodes)):
        own = slice(nodes[v].start, nodes[v].start + nodes[v].degree)
        edges = old.neighbours[own], old.weights[own], old.relations
        if seal(v, old.nodes[v : v + 1], old.numbers[v], edges) != old.seals[v]:
            return False
    return True
