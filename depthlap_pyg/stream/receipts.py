"""What is remembered of a call with a `batch_id`, so that a repeat of it changes nothing."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from numbers import Integral
from typing import NamedTuple
from uuid import UUID

import numpy as np
import torch
from numpy import ndarray

from ..data.features import Features
from ..errors import InputError
from ..named.records import shown
from ..utils import checks
from .adjacency import NO_IDS
from .arrivals import CPU, Arrivals
from .changes import Action

BatchId = str | bytes | int | UUID

_HASH_BYTES = 16


class Receipt(NamedTuple):
    """The record of one call. It holds no name, so that erasing a node need not search it for one."""

    key: bytes  # A hash of the batch id.
    content: bytes  # A hash of what the call said.
    ids: ndarray = NO_IDS  # Of the nodes that came or went.
    first_id: int = 0  # The id from which the call numbered its new nodes.
    places: ndarray = NO_IDS  # Where the new nodes' names stand among all of the batch's, when sorted.
    answer: ndarray = np.empty(0, np.uint8)  # As many bytes for each new node, with its row and variance.

    def to_parts(self) -> list[bytes]:
        """Return the bytes of each field, in order."""
        arrays = self.ids, np.int64(self.first_id), self.places, self.answer
        return [self.key, self.content, *(array.tobytes() for array in arrays)]

    @classmethod
    def from_parts(cls, parts: Sequence[bytes]) -> "Receipt":
        key, content, ids, first_id, places, answer = parts
        return cls(
            key,
            content,
            ids=np.frombuffer(ids, np.int64).copy(),
            first_id=np.frombuffer(first_id, np.int64).item(),
            places=np.frombuffer(places, np.int64).copy(),
            answer=np.frombuffer(answer, np.uint8),
        )


Revise = Callable[[Receipt], Receipt]  # What becomes of each receipt when a table is written anew.


def key_of(batch_id: BatchId) -> bytes:
    """Return the hash under which a batch id is remembered. 7 and "7" have the same."""
    if isinstance(batch_id, bool) or not isinstance(batch_id, str | bytes | Integral | UUID):
        raise InputError(
            f"batch_id must be text, bytes, an integer or a UUID, but is {checks.describe(batch_id)}."
        )
    text = batch_id if isinstance(batch_id, bytes) else str(batch_id).encode(errors="surrogatepass")
    if not text:
        raise InputError("batch_id is empty. Give each batch an id of its own, or pass None.")
    return hashlib.sha256(text).digest()[:_HASH_BYTES]


def check_repeat(batch_id: BatchId | None, earlier: Receipt, content: Callable[[], bytes]) -> None:
    """Raise `InputError` unless `content()`, the fingerprint of the present call, is that of the earlier."""
    with suppress(InputError):  # What cannot be read as the first call was is not that call.
        if content() == earlier.content:
            return
    raise InputError(
        f"The batch_id {shown(batch_id)} was used before, for other content. A retry must repeat the first "
        "call; give a new batch an id of its own."
    )


def fingerprint(action: Action, arrays: Sequence[ndarray], names: Sequence[str] = ()) -> bytes:
    """Return a hash of a call's action, arrays and names. Folders store it, so it must never change."""
    shapes = [array.shape for array in arrays]
    digest = hashlib.sha256(json.dumps([action, shapes, names]).encode())
    for array in arrays:
        digest.update(array.tobytes())
    return digest.digest()[:_HASH_BYTES]


def arrays_of(batch: Arrivals) -> list[ndarray]:
    """Return all that a batch says as arrays, which do not depend on the order or the form of its edges."""
    heads, tails = batch.edges
    weight = batch.weight if len(batch.weight) else np.ones(len(heads))
    columns = [heads, tails, weight]
    if len(batch.relations):
        columns.append(batch.relations)
    order = np.lexsort(columns)
    arrays = [np.array([batch.num_new]), batch.types]
    arrays += [column[order] for column in columns]
    if batch.features is not None:
        rows = Features.read(batch.features, CPU).sparse(torch.arange(batch.num_new, device=CPU))
        arrays += [rows.rowptr.numpy(), rows.col.numpy(), rows.weights(torch.float64).numpy()]
    return arrays
