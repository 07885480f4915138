"""What is remembered of a call with a `batch_id`. Ids and contents may hold names, so they are hashed."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import torch
from numpy import ndarray

from ..data.features import Features
from ..errors import InputError
from ..named.records import shown
from ..utils import checks
from .arrivals import CPU, NO_IDS, Arrivals
from .change import Action

REMEMBERED = 1_000_000  # The latest ids.


class Receipt(NamedTuple):
    key: bytes
    content: bytes
    ids: ndarray = NO_IDS  # Of the nodes that came or went.
    first_id: int = 0
    places: ndarray = NO_IDS  # Where the names of those that came stand among the batch's, when sorted.
    answer: ndarray = np.empty(0, np.uint8)  # For each: its row, its variance and whether it was reached.

    @classmethod
    def of(cls, batch_id: Any, *rest: Any) -> "Receipt":
        return cls(key_of(batch_id), *rest)

    @property
    def numbering(self) -> tuple[int, ndarray]:
        return self.first_id, self.places

    def to_parts(self) -> list[bytes]:
        arrays = self.ids, np.int64(self.first_id), self.places, self.answer
        return [self.key, self.content, *(array.tobytes() for array in arrays)]

    @classmethod
    def from_parts(cls, parts: Sequence[bytes]) -> "Receipt":
        ids, first_id, places = (np.frombuffer(part, np.int64).copy() for part in parts[2:5])
        return cls(parts[0], parts[1], ids, int(first_id[0]), places, np.frombuffer(parts[5], np.uint8))

    def erased(self, removed: ndarray) -> "Receipt":
        """With zeros for the answers of the nodes in a mask."""
        if len(self.answer) and (gone := removed[self.ids]).any():
            return self._replace(answer=np.where(gone[:, None], 0, self.answer.reshape(len(gone), -1)))
        return self


def key_of(batch_id: Any) -> bytes:
    if isinstance(batch_id, bool) or not isinstance(batch_id, str | bytes | Integral | UUID):
        raise InputError(
            f"batch_id must be text, bytes, an integer or a UUID, but is {checks.describe(batch_id)}."
        )
    text = batch_id if isinstance(batch_id, bytes) else str(batch_id).encode(errors="surrogatepass")
    if not text:
        raise InputError("batch_id is empty. Give each batch an id of its own, or pass None.")
    return hashlib.sha256(text).digest()[:16]


def check_repeat(batch_id: Any, earlier: Receipt, content: Callable[[], bytes]) -> None:
    with suppress(InputError):  # What cannot be read as the first call was is not that call.
        if content() == earlier.content:
            return
    raise InputError(
        f"The batch_id {shown(batch_id)} was used before, for other content. A retry must repeat the first "
        "call; give a new batch an id of its own."
    )


def fingerprint(action: Action, arrays: Sequence[ndarray], names: Any = ()) -> bytes:
    digest = hashlib.sha256(json.dumps([action, [array.shape for array in arrays], names]).encode())
    for array in arrays:
        digest.update(array.tobytes())
    return digest.digest()[:16]


def arrays_of(batch: Arrivals) -> list[ndarray]:
    """All that a batch says, whatever the order of its edges and the form that they came in."""
    weight = batch.weight if len(batch.weight) else np.ones(batch.edges.shape[1])
    columns = [*batch.edges, weight, *([batch.relations] if len(batch.relations) else [])]
    order = np.lexsort(columns)
    arrays = [np.array([batch.num_new]), batch.types, *(column[order] for column in columns)]
    if batch.features is not None:
        rows = Features(batch.features, CPU).sparse(torch.arange(batch.num_new, device=CPU))
        arrays += [part.numpy() for part in (rows.rowptr, rows.col, rows.weights(torch.float64))]
    return arrays
