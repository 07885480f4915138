"""The transform that fills missing node features."""

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from ..data.edges import Edges
from ..data.graph import Graph
from ..errors import InputError
from ..nn.conv import DepthLapConv
from ..utils import checks

_TOL = 3e-3


class FillMissingFeatures(BaseTransform):
    """Fills the missing cells of `data.x` from the graph. It goes where PyG's `FeaturePropagation` goes.

    Each gets its posterior mean under `DepthLapConv`, on edges that are divided by the root of both ends'
    degrees. Known cells stay bit for bit, and missing ones are never read. Far from any known cell, a column
    falls back to its prior: 0 if most of its known cells are 0, as counts of words are, and else their mean.

    Args:
        missing_mask: The missing cells, [N, F], or the missing rows, [N]. By default, the NaNs in `data.x`.
        eta: The weight of an edge, where the prior's is 1. A larger one carries known cells further.
        zeta: The weight of a shared neighbour.
        random_field: Add a smooth random field to the missing cells. The result is a draw and no estimate,
            but a GNN can tell regions apart by it, which pays when nearly all rows are missing.
        seed: Fixes that field.
        variance_attr: The attribute in which to store each cell's variance, which is 0 for a known one.

    Example:
        >>> x = torch.tensor([[1.0], [torch.nan], [3.0]])
        >>> data = Data(x=x, edge_index=torch.tensor([[0, 1], [1, 2]]))
        >>> FillMissingFeatures()(data).x.tolist()
        [[1.0], [2.0], [3.0]]
    """

    def __init__(
        self,
        missing_mask: Tensor | None = None,
        *,
        eta: float = 100.0,
        zeta: float = 10.0,
        random_field: bool = False,
        seed: int = 0,
        variance_attr: str | None = None,
    ) -> None:
        checks.choice("random_field", random_field, (False, True))
        self.missing_mask = missing_mask
        self.eta = checks.number("eta", eta)
        self.zeta = checks.number("zeta", zeta)
        self.random_field = random_field
        self.seed = checks.count("seed", seed, 0)
        self.variance_attr = variance_attr

    def forward(self, data: Data) -> Data:
        if not isinstance(data, Data):
            raise InputError(
                f"FillMissingFeatures takes a Data, but got {checks.describe(data)}. Fill one node type at a "
                "time, on the edges among its nodes."
            )
        x = checks.table("data.x", data.x)
        missing = self._missing_cells(x)
        graph = _normalised_graph(data, x)
        edges = {"edge_index": torch.stack([graph.row, graph.col]), "edge_weight": graph.weight}
        eta = torch.tensor(self.eta, device=x.device)
        conv = DepthLapConv(x.size(1), eta=eta, zeta=self.zeta, tol=_TOL).requires_grad_(False)

        known = x.masked_fill(missing, 0).to(torch.promote_types(x.dtype, torch.float32))
        checks.finite_rows("data.x", (known * 0).sum(1) == 0, "Mark those cells in missing_mask.")
        num_known = len(x) - missing.count_nonzero(0)
        is_dense = 2 * known.count_nonzero(0) > num_known
        prior = known.sum(0) / num_known.clamp_min(1) * is_dense
        centered = (known - prior).masked_fill_(missing, 0)
        filled = conv(centered, **edges, new_mask=missing)

        if self.variance_attr is not None:
            data[self.variance_attr] = _variance(conv, graph, filled, missing)
        if self.random_field:
            generator = torch.Generator().manual_seed(self.seed)
            noise = torch.randn(x.shape, generator=generator, device="cpu").to(centered)
            field = conv(torch.zeros_like(centered), **edges, new_mask=missing, prior=noise)
            field_spread = _mean_squares(field, missing).sqrt().clamp_min(1e-30)
            filled = filled + field * (
                _pooled(_mean_squares(centered, ~missing), is_dense).sqrt() / field_spread
            )
        data.x = torch.where(missing, (filled + prior).to(x.dtype), x)
        return data

    def _missing_cells(self, x: Tensor) -> Tensor:
        """The mask of the missing cells, in the shape of `x` and on its device."""
        if self.missing_mask is None:
            return x.isnan()
        mask = checks.tensor("missing_mask", self.missing_mask)
        if mask.dtype != torch.bool or mask.shape not in (x.shape, (len(x),), (len(x), 1)):
            raise InputError(
                f"missing_mask must be a bool tensor of shape {list(x.shape)} or [{len(x)}], like data.x, "
                f"but is {checks.describe(mask)}. For graphs of many sizes, leave it out and put NaN in the "
                "missing cells."
            )
        return (mask[:, None] if mask.dim() == 1 else mask).to(x.device).expand_as(x)

    def __repr__(self) -> str:
        field = f", random_field=True, seed={self.seed}" if self.random_field else ""
        return f"{type(self).__name__}(eta={self.eta:g}, zeta={self.zeta:g}{field})"


def _normalised_graph(data: Data, x: Tensor) -> Graph:
    """The graph of `data`, with each weight over the root of its ends' degrees, so that no unit matters."""
    weight = data.edge_weight
    if weight is None and data.edge_attr is not None and data.num_edge_features == 1:
        weight = data.edge_attr
    edges = Edges.read(data.get("edge_index", data.get("adj_t")), weight, x.device)
    graph = Graph.of(edges, len(x))
    dtype = torch.promote_types(x.dtype, torch.float32)
    damping = graph.row_sums(dtype).clamp_min(torch.finfo(dtype).tiny).rsqrt()
    return Graph(graph.rowptr, graph.col, graph.weights(dtype) * (damping[graph.row] * damping[graph.col]))


def _mean_squares(table: Tensor, cells: Tensor) -> Tensor:
    """Each column's mean square over the cells of a mask, outside which `table` is 0."""
    return table.square().sum(0) / cells.count_nonzero(0).clamp_min(1)


def _pooled(values: Tensor, is_dense: Tensor) -> Tensor:
    """A value for each column, where those that are not dense share their mean.

    Few known rows hold a given word, so most sparse columns would show no spread of their own.
    """
    is_sparse = ~is_dense
    return torch.where(is_dense, values, (values * is_sparse).sum() / is_sparse.sum().clamp_min(1))


@torch.no_grad()
def _variance(conv: DepthLapConv, graph: Graph, filled: Tensor, missing: Tensor) -> Tensor:
    """The posterior variance of each cell, in the unit under which its column's known cells are likeliest."""
    precision, _ = conv.conditioned(graph, None, None, filled.dtype)
    num_known = len(filled) - missing.count_nonzero(0)
    unit = (filled * precision(filled)).sum(0) / num_known.clamp_min(1)
    # A column whose known cells show no spread takes that of the others.
    unit = torch.where(unit > 0, unit, unit.mean().where(unit.any(), 1))
    edge_index = torch.stack([graph.row, graph.col])
    return unit * conv.variance(edge_index, graph.weight, missing).variance
