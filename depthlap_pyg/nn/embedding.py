"""An embedding that learns rows for a few nodes, and infers the others."""

from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch_geometric.typing import Adj, OptTensor

from ..data.edges import Edges
from ..data.graph import Graph
from ..data.numbered import Numbered, Sizes
from ..linalg.backend import needs_gradient
from ..utils import checks
from ..utils.modules import eager, set_data, tied
from . import learned_nodes
from .conv import DepthLapConv

_ETA, _ZETA = 10.0, 30.0  # zeta is over the square of the mean degree, since dense graphs need little of it.
_TOL, _START_SPREAD, _SHRINKING_STEPS = 0.1, 0.03, 50


class DepthLapEmbedding(nn.Module):
    r"""Goes where `nn.Embedding` goes in a graph model, with rows for only some of the nodes.

    Those rows are their nodes' states :math:`h`, and `DepthLapConv` infers the states of all others, later
    nodes too. The vectors are

    .. math::
        S \left( D^{-1} (A + I) \, h + \mu \right),

    where :math:`D` holds the degrees of :math:`A + I`, and :math:`S` the root of each one's ratio to their
    mean. A node that no row reaches gets the learned mean :math:`\mu` alone.

    Args:
        edge_index: The undirected graph on which to choose the nodes.
        embedding_dim: The number of columns.
        edge_weight: One weight >= 0 per edge, in any unit. Where a later call has none, each is the median.
        num_nodes: The number of nodes. For users and items, a pair: edges then lead from one to the other,
            each side counts from 0, and `n_id`, ids in `learned` and the output are pairs too.
        learned: The nodes that get a row: a share such as 0.1 or 1.0, a count, or their ids.
        sparse: Give the table sparse gradients, as `nn.Embedding` does.

    Example:
        >>> ring = torch.stack([torch.arange(40), torch.arange(40).roll(1)])
        >>> embedding = DepthLapEmbedding(ring, 8, learned=0.1)
        >>> len(embedding.ids), embedding(torch.cat([ring, torch.tensor([[40], [3]])], 1)).shape
        (4, torch.Size([41, 8]))
    """

    ids: Tensor  # Of the nodes whose rows follow the mean's in `table`, as `Numbered` counts them.
    sizes: Tensor  # The nodes on each side when those were last chosen.
    share: Tensor  # The rows and the nodes that it began with, whose ratio `grow` keeps.
    log_unit: Tensor  # Of the median weight, which itself may be too large for float16.
    mean_degree: Tensor

    def __init__(
        self,
        edge_index: Adj,
        embedding_dim: int,
        edge_weight: OptTensor = None,
        *,
        num_nodes: Sizes | None = None,
        learned: Any = 0.1,
        sparse: bool = False,
    ) -> None:
        super().__init__()
        self.embedding_dim = checks.count("embedding_dim", embedding_dim)
        given = Numbered.read(edge_index, edge_weight, num_nodes)
        edges, device = given.edges.detached(), given.n_id.device
        self.register_buffer("log_unit", _median_weight(edges).log().float())
        graph = Graph.of(self._in_units(edges), len(given.n_id), sort=False)
        self.register_buffer("mean_degree", graph.row_sums(torch.float32).mean().nan_to_num().clamp_min(1))
        eta, zeta = torch.tensor(_ETA, device=device), _ZETA / self.mean_degree**2
        self.conv = DepthLapConv(embedding_dim, eta, zeta, tol=_TOL).requires_grad_(False)
        self.register_buffer("ids", learned_nodes.ids(learned, given, graph, self.conv))
        self.register_buffer("sizes", torch.tensor(given.sizes, device=device))
        self.register_buffer("share", torch.tensor([len(self.ids), graph.num_nodes], device=device))
        self.table = nn.Embedding(1 + len(self.ids), embedding_dim, sparse=sparse, device=device)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.conv.reset_parameters()
        nn.init.normal_(self.table.weight, std=_START_SPREAD)
        self._plans: list[tuple[list[Any], Plan]] = []

    @eager
    def forward(
        self,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        *,
        num_nodes: Sizes | None = None,
        n_id: Any = None,
    ) -> Any:
        """A vector for each node of a graph, which may have grown or changed. `n_id` names a batch's."""
        device, with_gradients = self.ids.device, torch.is_grad_enabled()
        with (
            torch.inference_mode(False),  # A plan that is made in evaluation must serve training too.
            torch.set_grad_enabled(with_gradients),
            torch.autocast(device.type, enabled=False),
        ):
            given = Numbered.read(edge_index, edge_weight, num_nodes, n_id, self.sizes.tolist(), device)
            self.conv.count_pass(given.edges, self.table.weight)
            plan = self.plan(given)
            rows = self.table(nn.functional.pad(plan.slots, (1, 0)))
            mean, h = rows[:1], plan.states(rows[1:])
            out = plan.scale * ((h + plan.backend.product(plan.graph, h)) / plan.degree + mean)
            return given.split(tied(out.to(rows.dtype), given.edges.weight, *self.conv.parameters()))

    @classmethod
    @torch.inference_mode(False)
    def from_pretrained(cls, x: Any, edge_index: Adj, edge_weight: OptTensor = None, **options: Any) -> Self:
        """The embedding whose vectors are nearest to a trained table, or to a pair of tables."""
        is_pair = isinstance(x, tuple | list) and len(x) == 2
        tables = [checks.table("x", part) for part in (x if is_pair else [x])]
        device, width = tables[0].device, tables[0].size(1)
        target = torch.cat([checks.table("x", part, width, device).detach() for part in tables]).float()
        checks.finite_rows("x", target.isfinite().all(1), "Mend those rows.")
        sizes: Any = tuple(map(len, tables)) if is_pair else len(target)
        own = cls(edge_index, width, edge_weight, **options | {"num_nodes": sizes}).float()
        size, rows = target.square().mean().sqrt().clamp_min(1e-30), nn.init.zeros_(own.table.weight)
        search = torch.optim.LBFGS(
            [rows], max_iter=_SHRINKING_STEPS, history_size=10, line_search_fn="strong_wolfe"
        )

        def error() -> Tensor:
            out = own(edge_index, edge_weight, num_nodes=sizes)
            loss = ((torch.cat(out) if is_pair else out) - target / size).square().sum()
            (rows.grad,) = torch.autograd.grad(loss, rows)
            return loss.detach()

        search.step(error)
        rows.grad, rows.data = None, (rows.detach() * size).to(tables[0].dtype)
        return own

    def plan(self, given: Numbered) -> "Plan":
        """Kept for the last two graphs, such as one for training and one for testing."""
        conv, dtype = self.conv, torch.promote_types(self.table.weight.dtype, torch.float32)

        def anew() -> Plan:
            return Plan(conv, self._in_units(given.edges), given.n_id, self.ids, self.mean_degree.to(dtype))

        backend = conv.backend_on(self.ids.device)
        if needs_gradient(given.edges.weight, *conv.parameters()) or conv.explain or backend.observed:
            return anew()
        key: list[Any] = [(dtype, self.ids.device, conv.solver, type(backend)), given.n_id, given.edges.index]
        key += [given.edges.weight, self.ids, self.log_unit, self.mean_degree, conv.eta, conv.zeta]
        found = next((entry for entry in self._plans if all(map(_same, key, entry[0]))), None)
        found = found or ([part.clone() if isinstance(part, Tensor) else part for part in key], anew())
        self._plans = [found, *(entry for entry in self._plans if entry is not found)][:2]
        return found[1]

    def _in_units(self, edges: Edges) -> Edges:
        weight = edges.weight
        return edges if weight is None else replace(edges, weight=weight / self.log_unit.to(weight).exp())

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A checkpoint may have more rows, from `grow`."""
        ids, rows, own = state.get(prefix + "ids"), state.get(prefix + "table.weight"), self.table.weight
        if ids is not None and rows is not None and own.shape != rows.shape == (1 + len(ids), own.size(1)):
            self.ids, self.table.num_embeddings, own.grad = self.ids.new_empty(len(ids)), len(rows), None
            set_data(own, own.new_empty(rows.shape))
        super()._load_from_state_dict(state, prefix, *rest)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_plans": []}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.embedding_dim}, learned={len(self.ids)})"


class Plan:
    """All that depends on the graph, and not on the rows."""

    def __init__(
        self, conv: DepthLapConv, edges: Edges, n_id: Tensor, ids: Tensor, mean_degree: Tensor
    ) -> None:
        self.graph, self.backend = conv.graph(edges, len(n_id)).owned(), conv.backend_on(ids.device)
        self.degree = 1 + self.graph.row_sums(mean_degree.dtype)[:, None]
        self.scale = (self.degree / (1 + mean_degree)).sqrt()
        ids, order = ids.sort()
        place = torch.searchsorted(ids, n_id).clamp_max(len(ids) - 1)
        has_row = ids[place] == n_id
        self.learned, self.inferred = has_row.nonzero().view(-1), (~has_row).nonzero().view(-1)
        self.slots = 1 + order[place[self.learned]]  # The rows of the table that it reads.
        solves = len(self.learned) and len(self.inferred)
        self.posterior = conv.conditioned(self.graph, ~has_row, None, mean_degree.dtype) if solves else None

    def states(self, rows: Tensor) -> Tensor:
        """Those of all nodes, from the `rows` at the `slots`."""
        h = self.degree.new_zeros(len(self.degree), rows.size(1))
        h = h.index_copy_(0, self.learned, rows.to(h))
        if self.posterior is None:
            return h
        precision, pull = self.posterior
        return h.index_copy(0, self.inferred, precision.solve(pull(h)))


def _median_weight(edges: Edges) -> Tensor:
    positive = edges.index.new_ones(0) if edges.weight is None else edges.weight[edges.weight > 0]
    return positive.median() if len(positive) else positive.new_ones(())


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        return torch.equal(one, other)
    return type(one) is type(other) and one == other
