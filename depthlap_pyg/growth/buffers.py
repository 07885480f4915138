"""Entries for the new nodes in tensors that lie beside the trained row, such as a buffer of popularity."""

import torch
from torch import Tensor

from ..data.embedded_graph import Block
from ..utils.waits import marked
from .reading import Job

_NEAREST = 10
_MOST_COMPARED = 4096  # Old nodes.
_AT_ONCE = 4096  # New nodes.


def fill(job: Job, block: Block, inferred: Tensor) -> None:
    """Give each new node of one type the mean entry of the old nodes whose rows are nearest to its own.

    `inferred` has a row for each new node of the graph.
    Such a tensor may be in any unit, so it takes no part in inferring the rows. Counts and flags stay 0.
    """
    tables = [table for table in job.layout.beside_row[block.key] if table.holds_numbers]
    if not tables:
        return
    is_new = job.graph.new[block.rows]
    old_ids = marked(~is_new)
    old_ids = old_ids[:: len(old_ids) // _MOST_COMPARED + 1]
    old_rows = job.graph.x[block.rows.start + old_ids, block.columns].float()
    new_ids = marked(job.added(block))
    place_among_new = job.graph.new.cumsum(0)[block.rows.start + new_ids] - 1
    new_rows = inferred[place_among_new, block.columns].float()

    first_row = job.layout.first_row(job.data, block.key)
    for ids, rows in zip(new_ids.split(_AT_ONCE), new_rows.split(_AT_ONCE), strict=True):
        nearest = torch.cdist(rows, old_rows).topk(min(_NEAREST, len(old_ids)), largest=False).indices
        for table in tables:
            entries = table.tensor.data[(first_row + old_ids[nearest]).to(table.tensor.device)]
            table.write(first_row + ids, table.as_columns(entries.mean(1)))
