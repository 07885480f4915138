"""A change to a stream, complete enough to be applied again without inferring anything."""

import json
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from .store import NODE


class Action(IntEnum):
    ADD = 0
    REFRESH = 1
    REMOVE = 2
    REMOVE_EDGES = 3


class Change(NamedTuple):
    action: Action
    ids: ndarray = np.empty(0, np.int64)
    nodes: ndarray = np.empty(0, NODE)
    numbers: ndarray = np.empty(0)  # Without sums and mass.
    pairs: ndarray = np.empty((0, 2), np.int64)
    weights: ndarray = np.empty(0)
    relations: ndarray = np.empty(0, np.int64)
    node_names: Sequence[str] = ()  # Those that it brings.
    relation_names: Sequence[str] = ()

    def to_bytes(self) -> bytes:
        names = json.dumps(self[7:]).encode() if self.node_names or self.relation_names else b""
        parts = [array.tobytes() for array in self[1:7]]
        return b"".join([_HEADER.pack(self.action, *map(len, parts)), *parts, names])

    @classmethod
    def from_bytes(cls, data: bytes, number: np.dtype, width: int) -> "Change":
        """`number` and `width` are those of `numbers`."""
        action, *sizes = _HEADER.unpack_from(data)
        dtypes: Any = (np.int64, NODE, (number, (width,)), (np.int64, (2,)), np.float64, np.int64)
        parts, start = list[Any](), _HEADER.size
        for size, dtype in zip(sizes, dtypes, strict=True):
            parts.append(np.frombuffer(bytearray(memoryview(data)[start : start + size]), dtype))
            start += size
        return cls(Action(action), *parts, *json.loads(data[start:] or b"[]"))


_HEADER = struct.Struct("<7q")  # The action, and the bytes of each array.
