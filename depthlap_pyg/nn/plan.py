"""The work of a `DepthLapEmbedding` that depends on the graph, and not on the rows."""

import torch
from torch import Tensor

from ..data.edges import Edges
from ..utils.waits import marked
from .conv import DepthLapConv


class Plan:
    """For the graph of the `edges`, whose nodes have the lasting ids `n_id`. Those among `ids` have a row."""

    def __init__(
        self, conv: DepthLapConv, edges: Edges, n_id: Tensor, ids: Tensor, mean_degree: Tensor
    ) -> None:
        self.graph = conv.graph(edges, len(n_id)).owned()
        self.backend = conv.backend_on(ids.device)
        self.degree = 1 + self.graph.row_sums(mean_degree.dtype)[:, None]
        self.scale = (self.degree / (1 + mean_degree)).sqrt()
        sorted_ids, order = ids.sort()
        place = torch.searchsorted(sorted_ids, n_id).clamp_max(len(ids) - 1)
        has_row = sorted_ids[place] == n_id
        self.learned = marked(has_row)
        self.inferred = marked(~has_row)
        self.slots = 1 + order[place[self.learned]]  # The rows of the table that it reads.
        solves = len(self.learned) and len(self.inferred)
        self.posterior = conv.conditioned(self.graph, ~has_row, None, mean_degree.dtype) if solves else None

    def states(self, rows: Tensor) -> Tensor:
        """The states of all nodes, [nodes, columns], from the table's `rows` at the `slots`."""
        h = self.degree.new_zeros(len(self.degree), rows.size(1))
        h = h.index_copy_(0, self.learned, rows.to(h))
        if self.posterior is None:
            return h
        precision, pull = self.posterior
        return h.index_copy(0, self.inferred, precision.solve(pull(h)))
