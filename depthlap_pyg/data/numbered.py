"""A graph of one or two sides, whose nodes have ids that last as it grows or is sampled."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..utils import checks
from .edges import Edges

Sizes = int | tuple[int, int]


@dataclass(frozen=True)
class Numbered:
    """The second side's nodes follow the first's. Their lasting ids take turns, so that neither shifts."""

    edges: Edges
    sizes: list[int]
    n_id: Tensor

    @classmethod
    def read(
        cls,
        edge_index: Any,
        edge_weight: Any,
        num_nodes: Any,
        n_id: Any = None,
        least: list[int] | None = None,
        device: torch.device | None = None,
    ) -> "Numbered":
        """Where nothing counts the nodes, each side has at `least` so many."""
        least = least or [0] * (2 if isinstance(num_nodes, tuple | list) else 1)
        read = Edges.read if len(least) == 1 else Edges.listed
        edges, ids = read(edge_index, edge_weight, device), []
        device, sides = edges.index.device, len(least)
        counts, given = each_side("num_nodes", num_nodes, sides), each_side("n_id", n_id, sides)
        for side, (count, own) in enumerate(zip(counts, given, strict=True)):
            ends = edges if sides == 1 else Edges.read(edges.index[side].expand(2, -1))
            if own is None:
                own = torch.arange(ends.count_nodes(least[side], count), device=device)
            else:
                own = checks.ids("n_id", own, device)
            checks.one_per_node("n_id", len(own), [len(own) if count is None else count])
            ends.check_fit(len(own))
            ids.append(own * sides + side)
        if len(ids) == 2:
            edges = replace(edges, index=edges.index + edges.index.new_tensor([[0], [len(ids[0])]]))
        return cls(edges, [*map(len, ids)], torch.cat(ids))

    def ids_of(self, name: str, given: Any) -> Tensor:
        """The lasting ids of some distinct nodes."""
        ids = []
        for side, own in enumerate(each_side(name, given, len(self.sizes))):
            if isinstance(own, list | tuple | range):
                own = np.array(own, None if own else int)
            own = checks.tensor(name, own)
            own = (own.nonzero().view(-1) if own.dtype == torch.bool else own).to(self.n_id.device)
            ids.append(checks.ids(name, own, own.device, self.sizes[side]) * len(self.sizes) + side)
        joined = torch.cat(ids)
        if not 0 < len(joined) == len(joined.unique()):
            raise InputError(f"{name} must name at least one node, and each only once.")
        return joined

    def split(self, rows: Tensor) -> Any:
        """By side, as slices: autograd forbids changing the parts of `Tensor.split` in place."""
        return rows if len(self.sizes) == 1 else (rows[: self.sizes[0]], rows[self.sizes[0] :])


def each_side(name: str, value: Any, sides: int) -> list[Any]:
    if sides == 2 and value is not None and not (isinstance(value, tuple | list) and len(value) == 2):
        raise InputError(f"With two sides, {name} must be a pair, but is {checks.describe(value)}.")
    return [value] * sides if sides == 1 or value is None else [*value]
