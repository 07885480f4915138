"""Evidence that passes through node types without a table.

Solving for an unknown node u links each two of its neighbours, v and v', by w(v, u) w(u, v') / degree(u).
Making those links first gives `fit` pairs of old rows to learn from, which u's own edges do not.
"""

from collections.abc import Container
from dataclasses import replace

import torch
from torch import Tensor
from torch_geometric.utils import coalesce

from ..data.edges import Edges
from ..transforms.flat_graph import Block, FlatGraph

_REACH = 4  # A hub has too many pairs, so its neighbours stand in a ring, and each links to the next few.


def direct(flat: FlatGraph, blocks: list[Block], with_table: Container[str | None]) -> FlatGraph:
    """The graph of the types that have a table. The others have no new nodes, so those keep their order."""
    if all(block.key in with_table for block in blocks):
        return flat
    node_type = flat.nodes.node_type
    assert node_type is not None
    has_table = flat.nodes.new_mask.new_tensor([block.key in with_table for block in blocks])
    kept = has_table[node_type]
    nodes = replace(flat.nodes, node_type=has_table.cumsum(0)[node_type] - 1).select(kept.nonzero().view(-1))
    edges = flat.edges.where(kept[flat.edges.index].all(0))
    edges = replace(edges, index=kept.cumsum(0)[edges.index] - 1, end=len(nodes.new_mask))
    return replace(flat, nodes=nodes, edges=edges)


def bridged(flat: FlatGraph, blocks: list[Block], with_table: Container[str | None]) -> FlatGraph:
    """That graph with links for the paths through the other types, and a relation for each pair of types."""
    for block in _nearest_first(flat, blocks, with_table):
        edges, keys, node_type = flat.edges.meaning(ratings=False), flat.relation_keys, flat.nodes.node_type
        assert edges.relation is not None and keys is not None and node_type is not None
        weight = torch.ones_like(edges.relation).float() if edges.weight is None else edges.weight
        inside = (edges.index >= block.rows.start) & (edges.index < block.rows.stop)
        outward, crosses = torch.where(inside[0], edges.index, edges.index.flip(0)), inside[0] != inside[1]
        links, strength = _links(*coalesce(outward[:, crosses], weight[crosses], reduce="mean"))
        relation = len(keys) + node_type[links[0]] * len(blocks) + node_type[links[1]]
        kept = ~inside.any(0)
        joined = Edges(
            torch.cat([edges.index[:, kept], links], 1),
            torch.cat([weight[kept], strength]),
            None,
            edges.end,
            torch.cat([edges.relation[kept], relation]),
        )
        added = [(str(one.key), f"through {block.key}", str(other.key)) for one in blocks for other in blocks]
        flat = replace(flat, edges=joined, relation_keys=keys + added)
    return direct(flat, blocks, with_table)


def _nearest_first(flat: FlatGraph, blocks: list[Block], with_table: Container[str | None]) -> list[Block]:
    """The types without a table. A link between two nodes of one such type would be lost with that type."""
    found, pairs = [block for block in blocks if block.key in with_table], flat.relation_keys or []
    for near in found:  # The list grows meanwhile.
        linked = {end for pair in pairs if near.key in pair[::2] for end in pair[::2]}
        found += [block for block in blocks if block.key in linked and block not in found]
    return [block for block in found if block.key not in with_table]


def _links(outward: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """From edges that lead away from unknown nodes, the links among their other ends, and their weights."""
    order = torch.randperm(len(weight), device=weight.device)
    order = order[outward[0, order].argsort(stable=True)]
    (middle, end), weight = outward[:, order], weight[order]
    _, group, counts = middle.unique_consecutive(return_inverse=True, return_counts=True)
    degree = weight.new_zeros(len(counts)).index_add(0, group, weight)[group]
    first, count = (counts.cumsum(0) - counts)[group], counts[group]
    steps = torch.arange(1, _REACH + 1, device=weight.device)
    own, step = ((steps < count[:, None]) & (degree[:, None] > 0)).nonzero().unbind(1)
    other = first[own] + (own - first[own] + steps[step]) % count[own]
    # A link stands for the pairs that were left out, and a pair has two ends to start from.
    pairs = (count[own] - 1) / (count[own] - 1).clamp_max(_REACH) / 2
    return torch.stack([end[own], end[other]]), weight[own] * weight[other] / degree[own] * pairs
