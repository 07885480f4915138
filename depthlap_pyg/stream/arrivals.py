"""A batch of new nodes and edges, by id, as checked arrays."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..data.edges import MAX_RELATIONS, Edges, check_one_relation_each, mostly_unmentioned
from ..errors import InputError
from ..kernels.compiler import kernel
from ..utils import checks
from .adjacency import NO_IDS, NO_WEIGHTS, EdgeList

CPU = torch.device("cpu")
_HEAVIEST = 1e18  # Its square fits float32. One overflow would spoil a node's sums for good.
_UNSOUND = -1
_NOT_PLAIN = NO_IDS, NO_WEIGHTS, _UNSOUND
_QUICKER_AS_A_LIST = 64  # Up to this many types or relations are checked without torch.
_ID_DTYPES = (torch.int64, torch.int32)
_WEIGHT_DTYPES = (torch.float32, torch.float64)


class MissingRelationsError(InputError):
    """The stream holds facts, and some edges came without their relations."""


class Arrivals(NamedTuple):
    """What one `query` or `add` brings. The new nodes have the ids from `first_id` up."""

    edges: ndarray  # [2, E]
    weight: ndarray  # [E], or empty if all are 1.
    first_id: int
    num_new: int
    features: Any  # A dense or sparse matrix with a row for each new node, or None.
    types: ndarray = NO_IDS  # [num_new], or empty if the model has no node types.
    relations: ndarray = NO_IDS  # [E], or empty if the model has no relations.
    names: list[Hashable] | None = None  # Of the new nodes, as the caller spelled them.
    texts: Sequence[str] = ()  # The same names as text.
    relation_names: Sequence[str] = ()  # Of the relations that the stream has not met before.

    @classmethod
    def none(cls, first_id: int) -> "Arrivals":
        """Return a batch without nodes or edges."""
        return cls(np.empty((2, 0), np.int64), NO_WEIGHTS, first_id, 0, None)

    @classmethod
    def read(
        cls,
        edge_index: Any,
        edge_weight: Any,
        features: Any,
        num_new: int | None,
        first_id: int,
        rated: bool,
    ) -> "Arrivals":
        """Check the arguments of `add` that have these names. If `rated`, the weights are ratings."""
        index, weight, end = _plain_edges(edge_index, edge_weight, rated)
        size = None  # That of a sparse matrix, which may have nodes past its last edge.
        if end < 0:  # `_UNSOUND`, or an id so large that adding 1 has overflowed.
            edges = Edges.signed(on_cpu(edge_index), on_cpu(edge_weight), CPU).meaning(rated).detached()
            index = edges.index.contiguous().numpy()
            end = edges.end
            size = None if edges.shape is None else edges.shape[0]
            if edges.weight is not None:
                fits = edges.weight.abs() <= _HEAVIEST
                checks.entries("edge_weight", edges.weight, fits, "at most 1e18", "Scale the weights down.")
                weight = edges.weight.double().contiguous().numpy()
        if num_new is not None:
            num_new = checks.count("num_new", num_new, 0)
            if num_new > index.size and features is None:
                checks.plausible_size("num_new", num_new, index.size)
        if features is not None and len(getattr(features, "shape", ())) == 2:
            _check_feature_rows(features.shape[0], num_new, first_id, end)
            num_new = features.shape[0]
            features = on_cpu(features)
        if size is not None:
            end = max(end, size)

        if num_new is None:
            num_new = max(end - first_id, 0)
            if size is None and mostly_unmentioned(index, first_id, num_new):
                raise InputError(
                    f"edge_index has the id {end - 1:,}, which would make {num_new:,} new nodes, most in no "
                    f"edge. Number the new nodes from {first_id:,}, or pass num_new if so many are meant."
                )
        elif end > first_id + num_new:
            raise InputError(
                f"edge_index reaches the id {end - 1:,}, but with {num_new:,} new nodes (by num_new or "
                f"the rows of features) the last is {first_id + num_new - 1:,}. Number new nodes from "
                f"{first_id:,}."
            )
        return cls(index, weight, first_id, num_new, features)

    @property
    def ids(self) -> ndarray:
        """The ids of the new nodes."""
        return np.arange(self.first_id, self.first_id + self.num_new)

    def listed(self, num_nodes: int, rated: bool) -> EdgeList:
        """Return its edges as they were given, but with the new nodes numbered from `num_nodes`.

        Loops are left out, and so are edges of weight 0 unless the weights are ratings.
        """
        renumbered = self.edges + (num_nodes - self.first_id)
        heads, tails = np.where(self.edges < self.first_id, self.edges, renumbered)
        weight = self.weight if len(self.weight) else np.ones(len(heads))
        kept = heads != tails
        if not rated:
            kept &= weight > 0
        relations = self.relations[kept] if len(self.relations) else NO_IDS
        return EdgeList(np.column_stack([heads[kept], tails[kept]]), weight[kept], relations)

    def with_types(self, node_type: Any, num_types: int) -> "Arrivals":
        """Return the batch with the caller's `node_type`, checked for a model that has `num_types`."""
        if not num_types:
            raise InputError("node_type was given, but the model was fitted without. Leave it out.")
        if node_type is None:
            if self.num_new:
                raise InputError("The model was fitted with node_type. Pass the type of each new node too.")
            return self
        types = _numbers_below(num_types, "node_type", node_type)
        checks.one_per_node("node_type, which is for the new nodes alone,", len(types), [self.num_new])
        return self._replace(types=types)


def on_cpu(value: Any) -> Any:
    """Return a dense or sparse tensor on the CPU, where a stream runs, and any other value as it is."""
    return value if isinstance(value, ndarray) else checks.moved(value, CPU)


def relations_of(edge_type: Any, edges: ndarray, typed: bool) -> ndarray:
    """Return the caller's `edge_type` as an array, checked against [2, E] `edges`.

    `typed` says whether the model was fitted with relations.
    """
    if not typed:
        raise InputError("edge_type was given, but the model was fitted without. Leave it out.")
    if edge_type is None and edges.size:
        raise MissingRelationsError(
            "The model was fitted with relations, and these edges have none. Pass edge_type, or by name "
            "(head, relation, tail)."
        )
    relations = NO_IDS if edge_type is None else _numbers_below(MAX_RELATIONS, "edge_type", edge_type)
    check_one_relation_each(len(relations), edges.shape[1])
    return relations


def _numbers_below(limit: int, argument: str, values: Any) -> ndarray:
    """Return a copy of the `values` of this argument as int64, if all are integers from 0 up to `limit`."""
    if _is_plain(values, (torch.int64,)) and values.dim() == 1 and len(values) < _QUICKER_AS_A_LIST:
        values = values.tolist()
    if isinstance(values, list | tuple):
        if all(type(value) is int and 0 <= value < limit for value in values):
            return np.array(values, np.int64)
        values = np.array(values)
    return np.array(checks.ids(argument, on_cpu(values), CPU, limit).numpy())


def _plain_edges(edge_index: Any, edge_weight: Any, rated: bool) -> tuple[ndarray, ndarray, int]:
    """Return ordinary, sound tensors as arrays of [2, E] and of [E] or none, and their largest id plus 1.

    For any other input the last is `_UNSOUND`. `Edges.signed` takes every form and explains every fault, but
    it takes longer than embedding one node does.
    """
    if not _is_plain(edge_index, _ID_DTYPES):
        return _NOT_PLAIN
    index = np.ascontiguousarray(edge_index.numpy(), np.int64)
    if index.ndim != 2 or len(index) != 2:
        return _NOT_PLAIN
    if edge_weight is None and not rated:
        return index, NO_WEIGHTS, _end_if_sound(index, NO_WEIGHTS)
    if not _is_plain(edge_weight, _WEIGHT_DTYPES) or edge_weight.shape != index.shape[1:]:
        return _NOT_PLAIN
    weight = np.ascontiguousarray(edge_weight.numpy(force=True), np.float64)
    return index, weight, _end_if_sound(index, abs(weight) if rated else weight)


def _is_plain(value: object, dtypes: tuple[torch.dtype, ...]) -> bool:
    """Return whether a value is a dense tensor on the CPU, of no subclass, with one of these dtypes."""
    return type(value) is Tensor and value.dtype in dtypes and value.is_cpu and value.layout is torch.strided


@kernel
def _end_if_sound(index: ndarray, weight: ndarray) -> int:
    """Return the largest id plus 1, or `_UNSOUND` if an id is negative or a weight is out of range."""
    lowest = 0
    highest = -1
    for ends in index:
        for v in ends:
            lowest = min(lowest, v)
            highest = max(highest, v)
    for value in weight:
        if not 0 <= value <= _HEAVIEST:
            return _UNSOUND
    return _UNSOUND if lowest < 0 else highest + 1


def _check_feature_rows(rows: int, num_new: int | None, first_id: int, end: int) -> None:
    """Refuse features whose number of `rows` is not that of the new nodes. The edges' ids are below `end`."""
    if num_new not in (None, rows):
        raise InputError(
            f"features has {rows:,} rows, but num_new is {num_new:,}. Give one row per new node."
        )
    if num_new is None and rows >= max(first_id, end):
        raise InputError(
            f"features must cover the new nodes only, but has {rows:,} rows, as if for all nodes. Pass its "
            f"rows from {first_id:,} on, or pass num_new if that many nodes are new."
        )
