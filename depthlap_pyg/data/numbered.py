"""A graph of one or two sides, whose nodes have ids that stay as it grows or is sampled."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..utils import checks
from ..utils.waits import marked
from .edges import Edges

Sizes = int | tuple[int, int]


@dataclass(frozen=True)
class Numbered:
    """The graph of a `DepthLapEmbedding`, in which the second side's N2 nodes follow the first side's N1."""

    edges: Edges
    sizes: list[int]  # [N1], or [N1, N2].
    n_id: Tensor  # [N1 + N2]. These stable ids interleave the two sides, so growing one renumbers nothing.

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
        """Check an embedding's arguments. Where nothing counts a side's nodes, it has at `least` so many."""
        if least is None:
            least = [0, 0] if isinstance(num_nodes, tuple | list) else [0]
        num_sides = len(least)
        read = Edges.signed if num_sides == 1 else Edges.between_kinds
        edges = read(edge_index, edge_weight, device).meaning(ratings=False)
        device = edges.index.device
        if num_sides == 2:
            edges = replace(edges, shape=None)

        counts = each_side("num_nodes", num_nodes, num_sides)
        stable_ids = []
        for side, ids in enumerate(each_side("n_id", n_id, num_sides)):
            ends = edges if num_sides == 1 else edges.one_end(side)
            if ids is None:
                ids = torch.arange(ends.count_nodes(least[side], counts[side]), device=device)
            else:
                ids = checks.ids("n_id", ids, device)
            if counts[side] is not None:
                checks.one_per_node("n_id", len(ids), [counts[side]])
            ends.check_fit(len(ids))
            stable_ids.append(ids * num_sides + side)
        sizes = [len(ids) for ids in stable_ids]
        if num_sides == 2:
            edges = replace(edges, index=edges.index + edges.index.new_tensor([[0], [sizes[0]]]))
        return cls(edges, sizes, torch.cat(stable_ids))

    def ids_of(self, name: str, given: Any) -> Tensor:
        """Return the stable ids of the distinct nodes that the argument `name` lists or marks, by side."""
        device = self.n_id.device
        stable_ids = []
        for side, ids in enumerate(each_side(name, given, len(self.sizes))):
            if isinstance(ids, list | tuple | range):
                ids = np.array(ids, None if ids else int)
            ids = checks.tensor(name, ids).to(device)
            if ids.dtype == torch.bool:
                ids = marked(ids)
            stable_ids.append(checks.ids(name, ids, device, self.sizes[side]) * len(self.sizes) + side)
        joined = torch.cat(stable_ids)
        if not len(joined) or len(joined.unique()) < len(joined):
            raise InputError(f"{name} must name at least one node, and each only once.")
        return joined

    def split(self, rows: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        """Return `rows`, [N1 + N2, ...], as they are for one side, and as a pair for two."""
        if len(self.sizes) == 1:
            return rows
        # Autograd forbids changing the parts of `Tensor.split` in place, so these are slices.
        return rows[: self.sizes[0]], rows[self.sizes[0] :]


def each_side(name: str, value: Any, num_sides: int) -> list[Any]:
    """Return the argument `name` as a list with an entry for each side. For two, it is a pair or None."""
    if num_sides == 1 or value is None:
        return [value] * num_sides
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise InputError(
            f"{name} must be a pair for two sides, such as (users, items), but is {checks.describe(value)}."
        )
    return list(value)
