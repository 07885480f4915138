"""Giving some of a `DepthLapEmbedding`'s later nodes rows of their own."""

import math

import torch
from torch import Tensor

from ..data.edges import is_matrix
from ..data.numbered import Numbered, each_side
from ..errors import InputError
from ..named.records import SIDES
from ..nn import learned_nodes
from ..nn.embedding import DepthLapEmbedding
from ..reading.arguments import Arguments
from ..reading.graphs import has_node_types, read_graph
from ..utils import checks
from ..utils.waits import marked
from . import describing, finding, optimizers
from .change import Change
from .resizing import RowMap, assign
from .result import Growth


def grow_embedding(
    change: Change, model: DepthLapEmbedding, arguments: Arguments, optimizer: object
) -> Growth:
    """Add rows for as many new nodes as keep the share of nodes that have one.

    A row starts as the state that was inferred for its node, so no vector moves.
    """
    weight = model.table.weight
    given_optimizers = optimizers.checked(optimizer, [weight])
    _check_holds_all_rows(change, model)
    nodes, new_mask = _read(model, arguments)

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

    old_ids = tuple(marked(~own) for own in new_mask.split(nodes.sizes))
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


def _read(model: DepthLapEmbedding, arguments: Arguments) -> tuple[Numbered, Tensor]:
    """The grown graph, and the mask of its new nodes over both sides, [N]."""
    old_sizes = model.sizes.tolist()
    device = model.ids.device
    num_sides = len(old_sizes)
    masks = each_side("new_mask", arguments.new_mask, num_sides)
    counts = each_side("num_nodes", arguments.num_nodes, num_sides)
    graph = arguments.graph
    if num_sides == 2 and is_matrix(graph):  # The embedding reads it as `adj_t`, as under an edge type.
        graph = {("source", "to", "target"): graph}
    table_keys = SIDES if num_sides == 2 and not has_node_types(graph) else ()
    bare = read_graph(Arguments(None, graph, arguments.edge_weight), device, table_keys)
    edges, sides = bare.as_sides(num_sides)

    new_masks = []
    sizes = []
    for side, (nodes, old_size) in enumerate(zip(sides, old_sizes, strict=True)):
        mask = nodes.new_mask if masks[side] is None else masks[side]
        count = nodes.num_nodes if counts[side] is None else counts[side]
        if mask is None:
            ends = edges if num_sides == 1 else edges.one_end(side)
            size = ends.count_nodes(max(old_size, nodes.counted), count)
            mask = torch.arange(size, device=device) >= old_size
        mask = checks.mask("new_mask", checks.moved(mask, device), device, [] if count is None else [count])
        num_unmarked = len(mask) - int(mask.sum())
        if num_unmarked != old_size:
            raise InputError(
                f"The graph has {num_unmarked:,} old nodes where the embedding has {old_size:,}. Count every "
                "node, and mark exactly those that came since it was made or last grown."
            )
        new_masks.append(mask)
        sizes.append(len(mask))
    num_nodes = sizes[0] if num_sides == 1 else sizes
    return Numbered.read(edges.merged(), None, num_nodes, None, old_sizes, device), torch.cat(new_masks)


def _moved_ids(model: DepthLapEmbedding, nodes: Numbered, new_mask: Tensor) -> Tensor:
    """The new ids of the nodes that have rows. The old nodes take the unmarked ids, in order."""
    num_sides = len(nodes.sizes)
    side = model.ids % num_sides
    id_within_side = model.ids // num_sides
    first_of_side = model.sizes.cumsum(0) - model.sizes
    return nodes.n_id[~new_mask][first_of_side[side] + id_within_side]
