"""The arguments that `fit` and `predict` share, checked and in one form."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..utils import checks
from .edges import Edges
from .features import Features


@dataclass(frozen=True)
class Inputs:
    x: Tensor
    edges: Edges
    num_nodes: int
    new: Tensor  # [nodes]
    trusted: Tensor | None  # [rows of x]
    features: Features | None
    n_id: Tensor | None
    node_type: Tensor | None
    is_complex: bool = False  # Whether the caller's table is. `x` then has two columns for each of its own.

    def computing(self) -> torch.autocast:
        """Keeps the table's precision under autocast."""
        return torch.autocast(self.x.device.type, enabled=False)

    def meaning(self, ratings: bool) -> "Inputs":
        """With the edges' numbers checked, which `read` leaves to whoever knows what they are."""
        return replace(self, edges=self.edges.meaning(ratings))

    @classmethod
    def read(
        cls,
        x: Any,
        edge_index: Any,
        edge_weight: Any,
        new_mask: Any,
        features: Any = None,
        trusted: Any = None,
        node_type: Any = None,
        num_nodes: Any = None,
        n_id: Any = None,
        edge_type: Any = None,
    ) -> "Inputs":
        x, is_complex = as_real(x)
        x = checks.table("x", x)
        device, rows = x.device, len(x)
        edges = Edges.signed(edge_index, edge_weight, device)
        edges = edges if edge_type is None else edges.typed(edge_type)
        lengths = {}
        if new_mask is not None:
            new_mask = checks.mask("new_mask", new_mask, device)
            lengths["new_mask"] = len(new_mask)
        if features is not None:
            features = Features(features, device)
            lengths["features"] = features.num_rows
        if node_type is not None:
            node_type = checks.ids("node_type", node_type, device, limit=1024)
            lengths["node_type"] = len(node_type)
        if n_id is not None:
            n_id = checks.ids("n_id", n_id, device, limit=2**63 - 1)
            lengths["n_id"] = len(n_id)
        if num_nodes is None and lengths:
            num_nodes = next(iter(lengths.values()))
        else:
            num_nodes = edges.count_nodes(max([rows, *lengths.values()]), num_nodes)
        for name, length in lengths.items():
            checks.one_per_node(name, length, [num_nodes])
        if num_nodes < rows:
            raise InputError(
                f"x has {rows:,} rows, but {next(iter(lengths), 'num_nodes')} gives only {num_nodes:,} "
                "nodes. Count every node, old and new."
            )
        edges.check_fit(num_nodes)
        new = torch.ones(num_nodes, dtype=torch.bool, device=device)
        new[:rows] = False if new_mask is None else new_mask[:rows]
        if n_id is None:  # A sampled subgraph may well have no old node.
            checks.some_old_nodes(rows if new_mask is None else num_nodes - int(new.count_nonzero()))
        trusted = _trusted(trusted, x, num_nodes)
        return cls(x, edges, num_nodes, new, trusted, features, n_id, node_type, is_complex)


def as_real(x: Any) -> tuple[Any, bool]:
    """A complex table with each number's two parts side by side, and whether it was one."""
    if isinstance(x, np.ndarray) and x.dtype.kind == "c" and x.ndim == 2:
        return np.ascontiguousarray(x).view(x.real.dtype), True
    if isinstance(x, Tensor) and x.is_complex() and x.dim() == 2:
        return torch.view_as_real(x.resolve_conj()).flatten(1), True
    return x, False


def as_complex(rows: Tensor) -> Tensor:
    return torch.view_as_complex(rows.unflatten(1, (-1, 2)))


def _trusted(trusted: Any, x: Tensor, num_nodes: int) -> Tensor | None:
    if isinstance(trusted, str):
        if trusted != "all":
            raise InputError(f"trusted must be a bool mask, 'all' or None, but is {trusted!r}.")
        return torch.ones(len(x), dtype=torch.bool, device=x.device)
    rows = len(x)
    return None if trusted is None else checks.mask("trusted", trusted, x.device, [rows, num_nodes])[:rows]
