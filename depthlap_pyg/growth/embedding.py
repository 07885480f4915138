"""Giving some of a `DepthLapEmbedding`'s later nodes rows of their own."""

import math
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..data.numbered import Numbered, each_side
from ..errors import InputError
from ..nn import learned_nodes
from ..nn.embedding import DepthLapEmbedding
from ..utils import checks
from . import describing, finding, graphs, optimizers
from .change import Change
from .resizing import RowMap, assign
from .result import Growth


def grow_embedding(
    change: Change, model: DepthLapEmbedding, graph: Any, keywords: dict[str, Any], optimizer: object
) -> Growth:
    """Add rows for as many new nodes as keep the share of nodes that have one.

    A row starts as the state that was inferred for its node, so no vector moves. `keywords` has the
    `edge_weight`, `num_nodes` and `new_mask` that `grow` was given.
    """
    weight = model.table.weight
    given_optimizers = optimizers.checked(optimizer, [weight])
    _check_holds_all_rows(change, model)
    nodes, new_mask = _read(model, graph, keywords)

    moved_ids = _moved_ids(model, nodes, new_mask)
    assign(change.undo, model, ids=moved_ids, sizes=model.sizes.new_tensor(nodes.sizes))
    first_rows, first_nodes = model.share.tolist()
    wanted = math.ceil(len(new_mask) * first_rows / first_nodes) - len(model.ids)
    count = min(wanted, int(new_mask.sum()))
    plan = model.plan(nodes)
    has_row = torch.isin(nodes.n_id, model.ids)
    chosen = learned_nodes.choose(plan.graph, model.conv, count, has_row, new_mask)
    states = plan.states(weight[plan.slots])[chosen]

    row_map = RowMap.appending(len(weight), len(weight) + count, weight.device)
    grown = change.resize({weight: row_map}, given_optimizers, left_alone=model)
    weight.data[row_map.new_ids] = states.to(weight.dtype)
    assign(change.undo, model, ids=torch.cat([model.ids, nodes.n_id[chosen]]))
    change.hand_over()

    old_ids = tuple((~own).nonzero().view(-1) for own in new_mask.split(nodes.sizes))
    return Growth(
        new_mask=nodes.split(new_mask),
        old_ids=old_ids if len(old_ids) > 1 else old_ids[0],
        variance=None,
        reached=None,
        choices={"new_rows": count},
        scores={},
        grown=grown,
    )


def _check_holds_all_rows(change: Change, model: DepthLapEmbedding) -> None:
    """Refuse if a module around the embedding has tensors by node too, which would keep their old size."""
    around = describing.parts_around(model, change.parts)
    if any(finding.with_rows(around, size) for size in model.sizes.tolist()):
        raise InputError(
            "The module has other tensors with a row for each node beside its DepthLapEmbedding. Grow the "
            "embedding in one call, and a list of those in another."
        )


def _read(model: DepthLapEmbedding, graph: Any, keywords: dict[str, Any]) -> tuple[Numbered, Tensor]:
    """The grown graph, and the mask of its new nodes over both sides."""
    old_sizes = model.sizes.tolist()
    device = model.ids.device
    if isinstance(graph, Data) and len(old_sizes) == 1:
        data = graphs.read(graph, keywords, {None: old_sizes[0]}, device, model.embedding_dim)
        graph = data.get("edge_index", data.get("adj_t"))
        keywords = {"edge_weight": data.edge_weight, "num_nodes": data.num_nodes, "new_mask": data.new_mask}

    masks = each_side("new_mask", keywords["new_mask"], len(old_sizes))
    counts = each_side("num_nodes", keywords["num_nodes"], len(old_sizes))
    for side, mask in enumerate(masks):
        if mask is not None:
            lengths = [] if counts[side] is None else [counts[side]]
            masks[side] = checks.mask("new_mask", mask, device, lengths)
            counts[side] = len(mask)
    num_nodes = counts[0] if len(old_sizes) == 1 else counts
    nodes = Numbered.read(graph, keywords["edge_weight"], num_nodes, None, old_sizes, device)

    for side, (old_size, size) in enumerate(zip(old_sizes, nodes.sizes, strict=True)):
        if masks[side] is None:
            masks[side] = torch.arange(size, device=device) >= old_size
        unmarked = size - int(masks[side].sum())
        if unmarked != old_size:
            raise InputError(
                f"The graph has {unmarked:,} old nodes where the embedding has {old_size:,}. Count every "
                "node, and mark exactly those that came since it was made or last grown."
            )
    return nodes, torch.cat(masks)


def _moved_ids(model: DepthLapEmbedding, nodes: Numbered, new_mask: Tensor) -> Tensor:
    """The new ids of the nodes that have rows. The old nodes take the unmarked ids, in order."""
    num_sides = len(nodes.sizes)
    side = model.ids % num_sides
    id_within_side = model.ids // num_sides
    first_of_side = model.sizes.cumsum(0) - model.sizes
    return nodes.n_id[~new_mask][first_of_side[side] + id_within_side]
