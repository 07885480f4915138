"""The arguments of `query` and `add`, checked."""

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

CPU = torch.device("cpu")
NO_IDS, NO_EDGES, NO_WEIGHTS = np.empty(0, np.int64), np.empty((2, 0), np.int64), np.empty(0)
_HEAVIEST = 1e18  # Its square fits float32. One overflow would spoil a node's sums for good.


class Arrivals(NamedTuple):
    edges: ndarray  # [2, E]
    weight: ndarray  # Empty if all are 1.
    first_id: int
    num_new: int
    features: Any
    types: ndarray = NO_IDS  # Of the new nodes, if the model has any.
    relations: ndarray = NO_IDS  # Of the edges, likewise.
    names: list[Hashable] | None = None  # Of the new nodes, as the caller spelled them,
    texts: Sequence[str] = ()  # and as text.
    relation_names: Sequence[str] = ()  # Those that are new.

    @classmethod
    def none(cls, first_id: int) -> "Arrivals":
        return cls(NO_EDGES, NO_WEIGHTS, first_id, 0, None)

    @property
    def ids(self) -> ndarray:
        return np.arange(self.first_id, self.first_id + self.num_new)

    def listed(self, num_nodes: int, rated: bool) -> tuple[ndarray, ndarray, ndarray]:
        """Its edges, one by one, as a `Change` has them, for a stream of this size."""
        pairs = np.where(self.edges < self.first_id, self.edges, self.edges + num_nodes - self.first_id).T
        weight = self.weight if len(self.weight) else np.ones(len(pairs))
        kept = (pairs[:, 0] != pairs[:, 1]) & (rated | (weight > 0))
        return np.ascontiguousarray(pairs[kept]), weight[kept], self.relations[kept[: len(self.relations)]]

    def with_types(self, node_type: Any, num_types: int) -> "Arrivals":
        if not num_types:
            raise InputError("node_type was given, but the model was fitted without. Leave it out.")
        if node_type is None:
            if self.num_new:
                raise InputError("The model was fitted with node_type. Pass the type of each new node too.")
            return self
        types = _codes("node_type", node_type, num_types)
        checks.one_per_node("node_type, which is for the new nodes alone,", len(types), [self.num_new])
        return self._replace(types=types)

    @classmethod
    def read(
        cls, edge_index: Any, edge_weight: Any, features: Any, num_new: Any, first_id: int, rated: bool
    ) -> "Arrivals":
        index, weight, end = _plain(edge_index, edge_weight, rated)
        edges = None
        if end < 0:
            edges = Edges.signed(on_cpu(edge_index), on_cpu(edge_weight), CPU).meaning(rated).detached()
            index, end = edges.index.contiguous().numpy(), edges.end
            if edges.weight is not None:
                fits = edges.weight.abs() <= _HEAVIEST
                checks.entries("edge_weight", edges.weight, fits, "at most 1e18", "Scale the weights down.")
                weight = edges.weight.double().contiguous().numpy()
        if num_new is not None:
            num_new = checks.count("num_new", num_new, 0)
            if num_new > index.size and features is None:
                checks.plausible_size("num_new", num_new, index.size)
        shape: Any = getattr(features, "shape", ())
        if len(shape) == 2:
            _check_feature_rows(shape[0], num_new, first_id, end)
            num_new, features = shape[0], on_cpu(features)
        end = max(end, 0 if edges is None else edges.size or 0)
        if num_new is None:
            num_new = max(end - first_id, 0)
            if (edges is None or edges.size is None) and mostly_unmentioned(index, first_id, num_new):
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


def on_cpu(value: Any) -> Any:
    """A stream runs there, wherever its caller's tensors are. torch_sparse's move in the same way."""
    return value.cpu() if hasattr(value, "cpu") and not getattr(value, "is_meta", False) else value


def relations_of(edge_type: Any, edges: ndarray, typed: bool) -> ndarray:
    if not typed:
        raise InputError("edge_type was given, but the model was fitted without. Leave it out.")
    if edge_type is None and edges.size:
        raise InputError(
            "The model was fitted with relations, and these edges have none. Pass edge_type, or by name "
            "(head, relation, tail); on the command line, name their column with --relations."
        )
    relations = NO_IDS if edge_type is None else _codes("edge_type", edge_type, MAX_RELATIONS)
    check_one_relation_each(len(relations), edges.shape[1])
    return relations


def _codes(argument: str, values: Any, limit: int) -> ndarray:
    if _is_plain(values, (torch.int64,)) and values.dim() == 1 and len(values) < 64:  # Quicker as a list.
        values = values.tolist()
    if isinstance(values, list | tuple):
        if all(type(value) is int and 0 <= value < limit for value in values):
            return np.array(values, np.int64)
        values = np.array(values)
    return np.array(checks.ids(argument, on_cpu(values), CPU, limit).numpy())


def _plain(edge_index: Any, edge_weight: Any, rated: bool) -> tuple[ndarray, ndarray, int]:
    """Ordinary, sound tensors as arrays, and their largest id plus one. For all else that is -1.

    `Edges.read` takes any format and explains any fault, but it takes longer than embedding one node.
    """
    index, weight = NO_EDGES, NO_WEIGHTS
    if _is_plain(edge_index, (torch.int64, torch.int32)) and edge_index.dim() == 2:
        index = np.ascontiguousarray(edge_index.numpy(), np.int64)
        if _is_plain(edge_weight, (torch.float32, torch.float64)) and edge_weight.shape == index.shape[1:]:
            weight = np.ascontiguousarray(edge_weight.numpy(force=True), np.float64)
    has_numbers = weight is not NO_WEIGHTS or (edge_weight is None and not rated)
    usable = index is not NO_EDGES and len(index) == 2 and has_numbers
    return index, weight, _end(index, abs(weight) if rated else weight) if usable else -1


def _is_plain(value: Any, dtypes: tuple[torch.dtype, ...]) -> bool:
    return type(value) is Tensor and value.dtype in dtypes and value.is_cpu and value.layout is torch.strided


@kernel
def _end(index: ndarray, weight: ndarray) -> int:
    low, high = 0, -1
    for ends in index:
        for v in ends:
            low, high = min(low, v), max(high, v)
    for w in weight:
        if not 0 <= w <= _HEAVIEST:
            return -1
    return -1 if low < 0 else high + 1


def _check_feature_rows(rows: int, num_new: int | None, first_id: int, end: int) -> None:
    if num_new not in (None, rows):
        raise InputError(
            f"features has {rows:,} rows, but num_new is {num_new:,}. Give one row per new node."
        )
    if num_new is None and rows >= max(first_id, end):
        raise InputError(
            f"features must cover the new nodes only, but has {rows:,} rows, as if for all nodes. Pass its "
            f"rows from {first_id:,} on, or pass num_new if that many nodes are new."
        )
