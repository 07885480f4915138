"""One change to a stream, and the bytes that a folder's log keeps of it."""

import json
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .adjacency import NO_EDGES, NO_IDS, EdgeList
from .store import NODE

_HEADER = struct.Struct("<7q")  # The action, and the length in bytes of each of the six arrays.


class Action(IntEnum):
    ADD = 0
    REFRESH = 1
    REMOVE = 2
    REMOVE_EDGES = 3


class Change(NamedTuple):
    """All that one call does to a stream, with its new rows computed already."""

    action: Action
    ids: ndarray = NO_IDS  # Of the nodes that are added, refreshed or removed.
    nodes: ndarray = np.empty(0, NODE)  # The new record of each node that is added or refreshed.
    numbers: ndarray = np.empty(0)  # The own numbers of each such node: all but its sums and mass.
    edges: EdgeList = NO_EDGES  # Those that are added or removed. Removed ones have no weights.
    node_names: Sequence[str] = ()  # Of the added nodes, if nodes go by name.
    relation_names: Sequence[str] = ()  # Of the relations that the stream has not met before.

    @property
    def arrays(self) -> tuple[ndarray, ...]:
        """Its ids, records and numbers, and then its edges' pairs, weights and relations."""
        return self.ids, self.nodes, self.numbers, *self.edges

    def to_bytes(self) -> bytes:
        """Return a header, the bytes of `arrays`, and any names as JSON."""
        parts = [array.tobytes() for array in self.arrays]
        header = _HEADER.pack(self.action, *map(len, parts))
        names = b""
        if self.node_names or self.relation_names:
            names = json.dumps([self.node_names, self.relation_names]).encode()
        return b"".join([header, *parts, names])

    @classmethod
    def from_bytes(cls, data: bytes, number: np.dtype, width: int) -> "Change":
        """Undo `to_bytes`, for a change whose `numbers` have the dtype `number` and `width` columns."""
        action, *sizes = _HEADER.unpack_from(data)
        parts = []
        start = _HEADER.size
        for size in sizes:
            parts.append(bytearray(memoryview(data)[start : start + size]))  # Kernels need writable arrays.
            start += size
        ids, nodes, numbers, pairs, weights, relations = parts
        node_names, relation_names = json.loads(data[start:] or b"[[], []]")
        edges = EdgeList(
            np.frombuffer(pairs, np.int64).reshape(-1, 2),
            np.frombuffer(weights, np.float64),
            np.frombuffer(relations, np.int64),
        )
        return cls(
            Action(action),
            np.frombuffer(ids, np.int64),
            np.frombuffer(nodes, NODE),
            np.frombuffer(numbers, number).reshape(-1, width),
            edges,
            node_names,
            relation_names,
        )
