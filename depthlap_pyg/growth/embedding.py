"""Giving some of a `DepthLapEmbedding`'s later nodes rows of their own."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from ..data.numbered import Numbered
from ..errors import InputError
from ..nn import learned_nodes
from ..nn.embedding import DepthLapEmbedding
from ..utils import checks
from . import resizing


def add_rows(
    undo: ExitStack, model: DepthLapEmbedding, given: Numbered, new_mask: Any
) -> tuple[Tensor, Tensor]:
    """For the same share of the new nodes as of the old ones. Returns masks of the new nodes and new rows.

    A row starts as the state that was inferred for its node, so no vector moves.
    """
    sizes, device = model.sizes.tolist(), model.ids.device
    new = given.n_id // len(sizes) >= model.sizes[given.n_id % len(sizes)]
    if new_mask is not None:
        masks = new_mask if isinstance(new_mask, tuple | list) else [new_mask]
        new = checks.mask(
            "new_mask",
            torch.cat([checks.tensor("new_mask", m) for m in masks]).to(device),
            device,
            [len(new)],
        )
    was = torch.cat(
        [torch.arange(size, device=device) * len(sizes) + side for side, size in enumerate(sizes)]
    )
    if [int((~own).sum()) for own in new.split(given.sizes)] != sizes:
        raise InputError(
            f"The graph must hold the embedding's {len(was):,} nodes, and only those may be unmarked."
        )
    ids, order = was.sort()
    resizing.assign(undo, model, ids=given.n_id[~new][order[torch.searchsorted(ids, model.ids)]])
    plan, count = model.plan(given), -(-int(new.sum()) * len(model.ids) // len(was))
    rows = model.table.weight[plan.slots]
    states = plan.states(rows.to(torch.promote_types(rows.dtype, torch.float32)))
    chosen = learned_nodes.choose(given.graph(), model.conv, count, torch.isin(given.n_id, model.ids), new)
    new_rows = torch.arange(model.table.num_embeddings + count, device=device) >= model.table.num_embeddings
    resizing.insert_rows(undo, model.table, new_rows)
    model.table.weight.data[new_rows] = states[chosen].to(rows.dtype)
    resizing.assign(
        undo, model, ids=torch.cat([model.ids, given.n_id[chosen]]), sizes=model.sizes.new_tensor(given.sizes)
    )
    return new, new_rows
