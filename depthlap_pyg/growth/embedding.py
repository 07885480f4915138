"""Giving some of a `DepthLapEmbedding`'s later nodes rows of their own."""

import math
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..data.numbered import Numbered, each_side
from ..errors import InputError
from ..nn import learned_nodes
from ..nn.embedding import DepthLapEmbedding
from ..utils import checks
from . import graphs, resizing


def read(
    model: DepthLapEmbedding, graph: Any, edge_weight: Any, num_nodes: Any, new_mask: Any
) -> tuple[Numbered, Tensor]:
    """The grown graph, and the mask of its new nodes."""
    sizes, device = model.sizes.tolist(), model.ids.device
    if isinstance(graph, Data) and len(sizes) == 1:
        keywords = {"edge_weight": edge_weight, "num_nodes": num_nodes, "new_mask": new_mask}
        data = graphs.read(graph, keywords, {None: sizes[0]}, device)
        graph, edge_weight = data.get("edge_index", data.get("adj_t")), data.edge_weight
        num_nodes, new_mask = data.num_nodes, data.new_mask
    masks, counts = each_side("new_mask", new_mask, len(sizes)), each_side("num_nodes", num_nodes, len(sizes))
    for side, mask in enumerate(masks):
        if mask is not None:
            masks[side] = checks.mask(
                "new_mask", mask, device, [] if counts[side] is None else [counts[side]]
            )
            counts[side] = len(mask)
    given = Numbered.read(graph, edge_weight, counts[0] if len(sizes) == 1 else counts, None, sizes, device)
    for side, (old, count) in enumerate(zip(sizes, given.sizes, strict=True)):
        if masks[side] is None:
            masks[side] = torch.arange(count, device=device) >= old
        if (unmarked := count - int(masks[side].sum())) != old:
            raise InputError(
                f"The graph has {unmarked:,} old nodes where the embedding has {old:,}. Count every node, "
                "and mark exactly those that came since it was made or last grown."
            )
    return given, torch.cat(masks)


def add_rows(undo: ExitStack, model: DepthLapEmbedding, given: Numbered, new: Tensor) -> Tensor:
    """For as many new nodes as keep the share that has rows. Returns the mask of the table's new rows.

    A row starts as the state that was inferred for its node, so no vector moves.
    """
    resizing.assign(undo, model, ids=_moved_ids(model, given, new), sizes=model.sizes.new_tensor(given.sizes))
    (rows, per_nodes), plan, table = model.share.tolist(), model.plan(given), model.table
    count = min(math.ceil(len(new) * rows / per_nodes) - len(model.ids), int(new.sum()))
    chosen = learned_nodes.choose(plan.graph, model.conv, count, torch.isin(given.n_id, model.ids), new)
    states = plan.states(table.weight[plan.slots])[chosen]
    new_rows = torch.arange(table.num_embeddings + count, device=new.device) >= table.num_embeddings
    resizing.insert_rows(undo, table, new_rows)
    table.weight.data[new_rows] = states.to(table.weight.dtype)
    resizing.assign(undo, model, ids=torch.cat([model.ids, given.n_id[chosen]]))
    return new_rows


def _moved_ids(model: DepthLapEmbedding, given: Numbered, new: Tensor) -> Tensor:
    """The old nodes go to the unmarked ids, in order."""
    sides = len(given.sizes)
    first_of_side = model.sizes.cumsum(0) - model.sizes
    return given.n_id[~new][first_of_side[model.ids % sides] + model.ids // sides]
