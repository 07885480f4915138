"""Any adjacency format as one checked edge list."""

from dataclasses import dataclass, replace
from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor

from ..errors import InputError
from ..kernels.choice import count_work
from ..utils import checks

MAX_RELATIONS = 2**16


@dataclass(frozen=True)
class Edges:
    """Edges as they were listed, with repeats and self-loops."""

    index: Tensor
    weight: Tensor | None
    size: int | None  # The side of the matrix that they came in, if they did.
    end: int  # The largest id plus one.
    relation: Tensor | None = None  # With it, each edge is a directed fact.
    are_ratings: bool = False  # Whether `weight` holds values of any sign, which are no strengths.

    @classmethod
    def read(cls, edge_index: Any, edge_weight: Any = None, device: torch.device | None = None) -> "Edges":
        return cls.signed(edge_index, edge_weight, device).meaning(ratings=False)

    @classmethod
    def signed(cls, edge_index: Any, edge_weight: Any, device: torch.device | None) -> "Edges":
        """With numbers that are not checked until their `meaning` is known."""
        edges, shape = cls._read(edge_index, edge_weight, device)
        if shape is not None and shape[0] != shape[1]:
            raise InputError(
                f"edge_index must be a square matrix, but its shape is {shape}. "
                "Number all nodes in one range, whatever their type."
            )
        return edges

    @classmethod
    def listed(cls, edge_index: Any, edge_weight: Any, device: torch.device | None) -> "Edges":
        """Edges from one kind of node to another. A matrix is transposed, like `adj_t`."""
        return cls._listed(edge_index, edge_weight, device).meaning(ratings=False)

    @classmethod
    def _listed(cls, edge_index: Any, edge_weight: Any, device: torch.device | None) -> "Edges":
        edges, shape = cls._read(edge_index, edge_weight, device)
        return replace(edges, index=edges.index if shape is None else edges.index.flip(0), size=None)

    @classmethod
    def between(cls, edge_index: Any, edge_weight: Any, device: torch.device, sizes: list[int]) -> "Edges":
        """The same, but `signed`, from `sizes[0]` nodes to `sizes[1]` others."""
        edges = cls._listed(edge_index, edge_weight, device)
        index = edges.index
        limits = index.new_tensor(sizes)[:, None]
        rule = "below the number of nodes, " + " and ".join(f"{size:,}" for size in dict.fromkeys(sizes))
        checks.entries(
            "edge_index", index, index < limits, rule, "Count every node in the mask or num_nodes."
        )
        return edges

    @classmethod
    def _read(
        cls, edge_index: Any, edge_weight: Any, device: torch.device | None
    ) -> tuple["Edges", list[int] | None]:
        shape = None
        if isinstance(edge_index, EdgeIndex):
            edge_index = edge_index.as_tensor()
        elif (matrix := _matrix_parts(edge_index)) is not None:
            edge_index, values, shape = matrix
            if edge_weight is not None:
                raise InputError(
                    "edge_weight cannot go with a sparse matrix, which carries its own weights. "
                    "Put the weights in the matrix, or pass a [2, E] edge_index."
                )
            edge_weight = values
        index = checks.tensor("edge_index", edge_index, device)
        if index.dim() != 2 or index.size(0) != 2 or not (checks.is_integer(index) or index.numel() == 0):
            raise InputError(
                f"edge_index must be an integer tensor of shape [2, E] or a sparse matrix, but is "
                f"{checks.describe(index)}. Transpose a list of pairs with .t(), and convert with .long()."
            )
        index = index.long()
        count_work(index.device.type, index.size(1))
        low, high = torch.stack(index.aminmax()).tolist() if index.numel() else (0, -1)
        if low < 0:
            checks.entries("edge_index", index, index >= 0, ">= 0", "Number the nodes from 0.")
        return cls(index, _weights(edge_weight, index), shape[0] if shape else None, high + 1), shape

    def meaning(self, ratings: bool) -> "Edges":
        """The edges with their numbers checked, as ratings or as weights."""
        values = self.weight
        if values is None:
            if ratings and self.index.numel():
                raise InputError(
                    "The model reads ratings, and the edges have none. Pass them as edge_weight."
                )
            values = self.index.new_zeros(0, dtype=torch.float32) if ratings else None
        elif ratings:
            checks.entries("edge_weight", values, values.isfinite(), "finite", "Drop those ratings.")
        else:
            remedy = (
                "Drop those edges or pass their absolute values. If they are ratings, fit with ratings=True."
            )
            checks.entries(
                "edge_weight", values, (values >= 0) & (values < torch.inf), "finite and >= 0", remedy
            )
        return replace(self, weight=values, are_ratings=True) if ratings else self

    def typed(self, edge_type: Any) -> "Edges":
        relation = checks.ids("edge_type", edge_type, self.index.device, MAX_RELATIONS)
        if self.size is not None:
            raise InputError(
                "edge_type cannot go with a sparse matrix. Pass the facts as a [2, E] edge_index."
            )
        check_one_relation_each(len(relation), self.index.size(1))
        return replace(self, relation=relation)

    def where(self, chosen: Tensor) -> "Edges":
        weight, relation = (None if part is None else part[chosen] for part in (self.weight, self.relation))
        return replace(self, index=self.index[:, chosen], weight=weight, relation=relation)

    def detached(self) -> "Edges":
        return self if self.weight is None else replace(self, weight=self.weight.detach())

    def count_nodes(self, known: int, num_nodes: Any = None) -> int:
        """`num_nodes` if it is plausible, or the number that the edges imply beside ids below `known`."""
        if num_nodes is not None:
            return checks.plausible_size("num_nodes", num_nodes, known + self.index.numel())
        if self.size is not None:
            return checks.plausible_size("The matrix", max(known, self.size), known + self.index.numel())
        if self.end <= known:
            return known
        if mostly_unmentioned(self.index, known, beyond := self.end - known):
            raise InputError(
                f"edge_index has the id {self.end - 1:,}, which would make {beyond:,} new nodes, most "
                "in no edge. Number the new nodes consecutively, or pass num_nodes if that many are meant."
            )
        return self.end

    def check_fit(self, num_nodes: int) -> None:
        if self.size is not None and self.size > num_nodes:
            raise InputError(
                f"edge_index is a matrix over {self.size:,} nodes, but there are {num_nodes:,}. "
                "Pass the adjacency matrix of the same nodes."
            )
        if self.end > num_nodes:
            remedy = "Number the nodes from 0, and count every node in x, new_mask or num_nodes."
            rule = f"below the number of nodes, {num_nodes:,}"
            checks.entries("edge_index", self.index, self.index < num_nodes, rule, remedy)


def check_one_relation_each(relations: int, edges: int) -> None:
    if relations != edges:
        raise InputError(
            f"edge_type must hold a relation for each of the {edges:,} edges, but holds "
            f"{relations:,}. Give one per column of edge_index."
        )


def mostly_unmentioned(index: Any, first: int, count: int) -> bool:
    """Whether, of the `count` ids from `first` on, more are in no edge than there are edges."""
    entries = index.shape[1]
    return count > entries and count - len(set(index[index >= first].tolist())) > entries


def _matrix_parts(matrix: Any) -> tuple[Tensor, Tensor | None, list[int]] | None:
    """Indices, values and shape of a sparse matrix."""
    if isinstance(matrix, SparseTensor):
        row, col, values = matrix.coo()
        index, shape = torch.stack([row, col]), matrix.sizes()
    elif sp.issparse(matrix) and matrix.ndim == 2:
        coo = matrix.tocoo()
        index = torch.stack([checks.tensor("edge_index", part) for part in (coo.row, coo.col)])
        values, shape = checks.tensor("edge_index", coo.data), matrix.shape
    elif isinstance(matrix, Tensor) and matrix.layout != torch.strided:
        shape = matrix.shape
        if matrix.layout in (torch.sparse_csr, torch.sparse_csc) and len(shape) == 2:
            by_row = matrix.layout == torch.sparse_csr
            starts = matrix.crow_indices() if by_row else matrix.ccol_indices()
            minor = matrix.col_indices() if by_row else matrix.row_indices()
            major = torch.repeat_interleave(starts.diff(), output_size=len(minor))
            index, values = torch.stack([major, minor] if by_row else [minor, major]), matrix.values()
        else:
            coo = matrix.to_sparse_coo()
            coo = coo.coalesce() if coo.requires_grad else coo
            index, values = coo._indices(), coo.values() if coo.requires_grad else coo._values()
    else:
        return None
    if len(shape) != 2:
        raise InputError(
            f"edge_index must be a matrix with one number per edge, but its shape is {list(shape)}. "
            "Reduce each edge's attributes to one weight."
        )
    return index, values, list(shape)


def _weights(edge_weight: Any, index: Tensor) -> Tensor | None:
    if edge_weight is None:
        return None
    weight = checks.tensor("edge_weight", edge_weight, index.device)
    if weight.shape not in ((index.size(1),), (index.size(1), 1)) or weight.is_complex():
        raise InputError(
            f"edge_weight must hold one real number for each of the {index.size(1):,} edges, but is "
            f"{checks.describe(weight)}. Give one weight per column of edge_index."
        )
    return weight.reshape(-1).to(torch.promote_types(weight.dtype, torch.float32))
