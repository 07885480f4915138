"""The work of a `DepthLapEmbedding` that depends on the graph, and not on the rows."""

import torch
from torch import Tensor

from ..data.edges import Edges
from ..utils.waits import marked
from .conv import Conditioned, DepthLapConv


class Plan:
    """How to get from an embedding's learned rows to the states of all N nodes of one graph.

    Args:
        conv: The layer that infers the states of nodes without a row.
        edges: The graph.
        n_id: The id of each of its nodes, [N], which stays the same from one graph to the next.
        ids: The ids of the nodes that have a row, in the order of the table.
        mean_degree: That of the graph on which the embedding was made.
    """

    def __init__(
        self, conv: DepthLapConv, edges: Edges, n_id: Tensor, ids: Tensor, mean_degree: Tensor
    ) -> None:
        self.graph = conv.graph(edges, len(n_id)).owned()
        self.backend = conv.backend_on(ids.device)
        self.degree = 1 + self.graph.row_sums(mean_degree.dtype)[:, None]  # [N, 1], with a self-loop.
        self.scale = (self.degree / (1 + mean_degree)).sqrt()

        sorted_ids, order = ids.sort()
        place = torch.searchsorted(sorted_ids, n_id).clamp_max(len(ids) - 1)
        has_row = sorted_ids[place] == n_id
        self.learned = marked(has_row)
        self.inferred = marked(~has_row)
        self.slots = 1 + order[place[self.learned]]  # Their rows in the table, whose first is the mean.
        self.posterior: Conditioned | None = None
        if len(self.learned) and len(self.inferred):
            self.posterior = conv.conditioned(self.graph, ~has_row, None, mean_degree.dtype)

    def states(self, rows: Tensor) -> Tensor:
        """Return all nodes' states, [N, columns], from the table's `rows` at `slots`, [learned, columns]."""
        h = self.degree.new_zeros(len(self.degree), rows.size(1))
        h = h.index_copy_(0, self.learned, rows.to(h))
        if self.posterior is None:
            return h
        precision, pull = self.posterior
        return h.index_copy(0, self.inferred, precision.solve(pull(h)))
