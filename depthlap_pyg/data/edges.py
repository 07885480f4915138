"""A list of edges between numbered nodes, checked."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor

from ..errors import InputError
from ..kernels.choice import count_work
from ..named.records import as_text
from ..utils import checks

MAX_RELATIONS = 2**16


@dataclass(frozen=True)
class Edges:
    """Edges as they were listed, with repeats and self-loops."""

    index: Tensor  # [2, E]
    weight: Tensor | None  # [E]
    shape: Sequence[int] | None  # Of the matrix that they came in, if they did.
    end: int  # The largest id plus one.
    relation: Tensor | None = None  # [E]. With it, each edge is a directed fact.
    relation_names: Sequence[Hashable] | None = None  # By number.
    are_ratings: bool = False  # Whether `weight` holds values of any sign, which are no strengths.
    origin: str = "edge_index"  # What an error calls them.
    refusal: str = ""  # The error to raise unless `weight` turns out to hold ratings.
    filled_in: str = ""  # The origin of any among them that came without numbers, and have 1 in `weight`.

    @classmethod
    def read(cls, edge_index: Any, edge_weight: Any = None, device: torch.device | None = None) -> "Edges":
        """Check [2, E] ids or a square sparse matrix, and weights that must not be negative."""
        return cls.signed(edge_index, edge_weight, device).meaning(ratings=False)

    @classmethod
    def signed(cls, edge_index: Any, edge_weight: Any, device: torch.device | None) -> "Edges":
        """Do as `read`, but leave the numbers unchecked until their `meaning` is known."""
        edges = cls.between_kinds(edge_index, edge_weight, device, is_transposed=False)
        if edges.shape is not None and edges.shape[0] != edges.shape[1]:
            raise InputError(
                f"edge_index must be a square matrix, but its shape is {edges.shape}. "
                "Number all nodes in one range, whatever their type."
            )
        return edges

    @classmethod
    def between_kinds(
        cls, edge_index: Any, edge_weight: Any, device: torch.device | None, is_transposed: bool = True
    ) -> "Edges":
        """Do as `signed` for edges between two kinds of node. A matrix `is_transposed` like PyG's `adj_t`."""
        if isinstance(edge_index, Edges):
            return edge_index
        index, values, shape = _unpacked(edge_index, device)
        index = checks.tensor("edge_index", index, device)
        if index.dim() != 2 or index.size(0) != 2 or not (checks.is_integer(index) or index.numel() == 0):
            raise InputError(
                f"edge_index must be an integer tensor of shape [2, E] or a sparse matrix, but is "
                f"{checks.describe(index)}. Transpose a list of pairs with .t(), and convert with .long()."
            )
        index = index.long()
        count_work(index.device.type, index.size(1))
        lowest, highest = torch.stack(index.aminmax()).tolist() if index.numel() else (0, -1)
        if lowest < 0:
            checks.entries("edge_index", index, index >= 0, ">= 0", "Number the nodes from 0.")
        if shape is not None and is_transposed:
            index = index.flip(0)
            shape = shape[::-1]
        edges = cls(index, None if values is None else _weights(values, index), shape, highest + 1)
        return edges if edge_weight is None else edges.weighted(edge_weight)

    @classmethod
    def joined(cls, parts: Sequence["Edges"]) -> "Edges":
        """List several sets of edges as one. Those without numbers get 1, if others have any."""
        if len(parts) == 1:
            return parts[0]
        whole = replace(
            parts[-1],
            index=torch.cat([part.index for part in parts], 1),
            shape=None,
            end=max(part.end for part in parts),
            refusal=max(part.refusal for part in parts),
        )
        if any(part.weight is not None for part in parts):
            weights = [
                torch.ones_like(part.index[0]) if part.weight is None else part.weight for part in parts
            ]
            lacking = [part.origin for part in parts if part.weight is None and part.index.numel()]
            whole = replace(whole, weight=torch.cat(weights), filled_in=min(lacking, default=""))
        if all(part.relation is None for part in parts):
            return whole
        if any(
            part.relation is None or (part.relation_names is None) != (whole.relation_names is None)
            for part in parts
        ):
            origins = " and ".join(part.origin for part in parts)
            raise InputError(
                f"Only one of {origins} has relations, or names for them. Give them to all alike."
            )
        if whole.relation_names is None:
            return replace(
                whole, relation=torch.cat([part.relation for part in parts if part.relation is not None])
            )
        names = list(dict.fromkeys(name for part in parts for name in part.relation_names or ()))
        relations = [part.relations_as_in(names) for part in parts]
        return replace(whole, relation=torch.cat(relations), relation_names=names)

    def weighted(self, edge_weight: Any) -> "Edges":
        """Return the edges with the caller's `edge_weight`, [E] or [E, 1], whose values are not checked."""
        if self.shape is not None or self.weight is not None:
            raise InputError(
                "edge_weight cannot go with a sparse matrix, or other edges that carry their own weights. "
                "Put the weights in those, or pass [2, E] ids."
            )
        return replace(self, weight=_weights(edge_weight, self.index))

    def typed(self, edge_type: Any) -> "Edges":
        """Return the edges as facts with the caller's `edge_type`, [E]."""
        relation = checks.ids("edge_type", edge_type, self.index.device, MAX_RELATIONS)
        if self.shape is not None or self.relation is not None:
            raise InputError(
                "edge_type cannot go with a sparse matrix, or with edges that carry their own relations. "
                "Pass the facts as [2, E] ids."
            )
        check_one_relation_each(len(relation), self.index.size(1))
        return replace(self, relation=relation)

    def merged(self) -> "Edges":
        """Return the edges without relations, as one undirected graph."""
        return replace(self, relation=None, relation_names=None)

    def meaning(self, ratings: bool) -> "Edges":
        """Return the edges with their numbers checked, as `ratings` or else as weights."""
        values = self.weight
        if not ratings:
            if self.refusal:
                raise InputError(self.refusal)
            if values is not None:
                is_sound = (values >= 0) & (values < torch.inf)
                remedy = "Drop those edges or take absolute values. For ratings, fit with ratings=True."
                checks.entries("edge_weight", values, is_sound, "finite and >= 0", remedy)
            return self

        if self.filled_in or (values is None and self.index.numel()):
            raise InputError(
                f"The model reads ratings, and {self.filled_in or self.origin} has none. Give each edge its "
                "own, as in edge_weight, or leave those edges out."
            )
        if values is None:
            values = self.index.new_zeros(0, dtype=torch.float32)
        checks.entries("edge_weight", values, values.isfinite(), "finite", "Drop those ratings.")
        return replace(self, weight=values, are_ratings=True)

    def where(self, chosen: Tensor) -> "Edges":
        """Return the edges that a mask of length E marks, or that lie at the places `chosen`."""
        return replace(
            self,
            index=self.index[:, chosen],
            weight=None if self.weight is None else self.weight[chosen],
            relation=None if self.relation is None else self.relation[chosen],
        )

    def detached(self) -> "Edges":
        return self if self.weight is None else replace(self, weight=self.weight.detach())

    def to(self, device: torch.device) -> "Edges":
        tensors = {name: part.to(device) for name, part in vars(self).items() if isinstance(part, Tensor)}
        return replace(self, **tensors)  # type: ignore[arg-type]

    def one_end(self, end: int) -> "Edges":
        """Return the sources (0) or the targets (1) as self-loops, to count or check those nodes alone."""
        ids = self.index[end]
        highest = int(ids.max()) if len(ids) else -1
        return Edges(ids.expand(2, -1), None, None, highest + 1, origin=self.origin)

    def relations_as_in(self, names: Sequence[Hashable]) -> Tensor:
        """Return each edge's relation, [E], as a place in `names`. Others count on from its end."""
        assert self.relation is not None and self.relation_names is not None
        number = {as_text(name): place for place, name in enumerate(names)}
        numbers = [number.setdefault(as_text(name), len(number)) for name in self.relation_names]
        return self.relation.new_tensor(numbers)[self.relation]

    def keys(self) -> Tensor:
        """Return a number for each edge, [E], which its repeats share.

        Without relations, so does the opposite direction. With them, that differs in the last bit alone.
        """
        pair = self.index.amin(0) << 32 | self.index.amax(0)
        if self.relation is None:
            return pair
        _, pair_number = pair.unique(return_inverse=True)
        return (pair_number * MAX_RELATIONS + self.relation) * 2 + (self.index[0] > self.index[1])

    def count_nodes(self, known: int, num_nodes: Any = None) -> int:
        """Return `num_nodes` if it is plausible, or else what the edges imply beside `known` nodes."""
        mentioned = known + self.index.numel()
        if num_nodes is not None:
            return checks.plausible_size("num_nodes", num_nodes, mentioned)
        if self.shape is not None:
            return checks.plausible_size("The matrix", max(known, self.shape[0]), mentioned)
        num_new = self.end - known
        if mostly_unmentioned(self.index, known, num_new):
            raise InputError(
                f"{self.origin} has the id {self.end - 1:,}, which would make {num_new:,} new nodes, most "
                "in no edge. Number the new nodes consecutively, or pass num_nodes if that many are meant."
            )
        return max(known, self.end)

    def check_fit(self, num_nodes: int) -> None:
        """Refuse edges that reach beyond so many nodes."""
        if self.shape is not None and self.shape[0] > num_nodes:
            raise InputError(
                f"{self.origin} is a matrix over {self.shape[0]:,} nodes, but there are {num_nodes:,}. "
                "Pass the adjacency matrix of the same nodes."
            )
        if self.end > num_nodes:
            remedy = "Number the nodes from 0, and count every node in x, new_mask or num_nodes."
            rule = f"below the number of nodes, {num_nodes:,}"
            checks.entries(self.origin, self.index, self.index < num_nodes, rule, remedy)


def check_one_relation_each(relations: int, edges: int) -> None:
    if relations != edges:
        raise InputError(
            f"edge_type must hold a relation for each of the {edges:,} edges, but holds "
            f"{relations:,}. Give one per column of edge_index."
        )


def mostly_unmentioned(index: Any, first: int, count: int) -> bool:
    """Whether over E of the `count` ids from `first` on are missing from the array `index`, [2, E]."""
    num_edges = index.shape[1]
    return count > num_edges and count - len(set(index[index >= first].tolist())) > num_edges


def is_matrix(graph: object) -> bool:
    """Whether `graph` is a sparse matrix of torch, torch_sparse or SciPy."""
    if isinstance(graph, Tensor):
        return graph.layout != torch.strided
    return isinstance(graph, SparseTensor) or sp.issparse(graph)


def _unpacked(graph: Any, device: torch.device | None) -> tuple[Any, Tensor | None, list[int] | None]:
    """Return a graph's ids, [2, E], and if it is a sparse matrix also its values, [E], and its shape."""
    if not is_matrix(graph):
        return graph.as_tensor() if isinstance(graph, EdgeIndex) else graph, None, None
    shape = list(graph.sizes() if isinstance(graph, SparseTensor) else graph.shape)
    if len(shape) != 2:
        raise InputError(
            f"edge_index must be a matrix with one number per edge, but its shape is {shape}. "
            "Reduce each edge's attributes to one weight."
        )
    if isinstance(graph, SparseTensor):
        row, col, values = graph.coo()
    elif sp.issparse(graph):
        coo = graph.tocoo()
        row, col, values = (
            checks.tensor("edge_index", part).to(device) for part in (coo.row, coo.col, coo.data)
        )
    elif graph.layout == torch.sparse_csr:
        col = graph.col_indices()
        row = torch.repeat_interleave(graph.crow_indices().diff(), output_size=len(col))
        values = graph.values()
    elif graph.layout == torch.sparse_csc:
        row = graph.row_indices()
        col = torch.repeat_interleave(graph.ccol_indices().diff(), output_size=len(row))
        values = graph.values()
    else:
        coo = graph.to_sparse_coo()
        if not coo.requires_grad:
            return coo._indices(), coo._values(), shape
        coo = coo.coalesce()  # Only then do its values carry a gradient.
        return coo.indices(), coo.values(), shape
    return torch.stack([row, col]), values, shape


def _weights(edge_weight: Any, index: Tensor) -> Tensor:
    """Return one number for each column of `index` as [E], in float32 or better."""
    weight = checks.tensor("edge_weight", edge_weight, index.device)
    if weight.shape not in ((index.size(1),), (index.size(1), 1)) or weight.is_complex():
        raise InputError(
            f"edge_weight must hold one real number for each of the {index.size(1):,} edges, but is "
            f"{checks.describe(weight)}. Give one weight per column of edge_index."
        )
    return weight.reshape(-1).to(torch.promote_types(weight.dtype, torch.float32))
