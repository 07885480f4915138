"""An embedding that learns rows for a few nodes, and infers the others."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch_geometric.typing import Adj, OptTensor

from ..data.graph import Graph
from ..data.numbered import Numbered, Sizes
from ..errors import InputError
from ..utils import checks
from ..utils.modules import eager, set_data, tied
from . import learned_nodes
from .conv import DepthLapConv

_ETA, _ZETA = 10.0, 30.0  # zeta is over the square of the mean degree, since dense graphs need little of it.
_TOL, _START, _SHRINKING_STEPS = 0.1, 0.03, 50


class _Plan(NamedTuple):
    """All that depends on the graph alone."""

    slots: Tensor  # The rows of the table that it reads.
    states: Callable[[Tensor], Tensor]
    vectors: Callable[[Tensor, Tensor], Tensor]


class DepthLapEmbedding(nn.Module):
    r"""Goes where `nn.Embedding` goes in a graph model, with rows for only some of the nodes.

    `DepthLapConv` infers the states :math:`h` of the others, later nodes too. The vectors are
    :math:`\hat{A} S h + S \mu`, where :math:`S` is the root of a node's relative degree, :math:`\hat{A}` is
    one hop as in a GCN, and :math:`\mu` is a learned mean, which a node that nothing reaches gets.

    Args:
        edge_index: The undirected graph on which to choose the nodes.
        embedding_dim: The number of columns.
        edge_weight: One weight >= 0 per edge.
        num_nodes: The number of nodes. For users and items, a pair: edges then lead from one to the other,
            each side counts from 0, and `n_id`, ids in `learned` and the output are pairs too.
        learned: The nodes that get a row: a share such as 0.1, a count, or their ids.
        sparse: Give the table sparse gradients, as `nn.Embedding` does.

    Example:
        >>> ring = torch.stack([torch.arange(40), torch.arange(40).roll(1)])
        >>> embedding = DepthLapEmbedding(ring, 8, learned=0.1)
        >>> len(embedding.ids), embedding(torch.cat([ring, torch.tensor([[40], [3]])], 1)).shape
        (4, torch.Size([41, 8]))
    """

    ids: Tensor  # Of the nodes whose rows follow the mean's in `table`.
    sizes: Tensor  # The nodes on each side when those were chosen.
    typical: Tensor  # An edge's weight, and a node's degree in such edges.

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
        given = Numbered.read(edge_index, edge_weight, num_nodes)
        graph = given.graph()
        weights = graph.weights(torch.float32)
        unit = float(weights.median()) if len(weights) else 1.0
        degree = max(1.0, float(weights.sum()) / unit / max(1, graph.num_nodes))
        self.embedding_dim, device = checks.count("embedding_dim", embedding_dim), graph.device
        self.conv = DepthLapConv(embedding_dim, _ETA / unit, _ZETA / (degree * unit) ** 2, tol=_TOL)
        self.conv.requires_grad_(False).to(device)
        self.register_buffer("ids", self._chosen(learned, given, graph))
        self.register_buffer("sizes", torch.tensor(given.sizes, device=device))
        self.register_buffer("typical", torch.tensor([unit, degree], device=device))
        self.table = nn.Embedding(1 + len(self.ids), embedding_dim, sparse=sparse, device=device)
        self.reset_parameters()

    @classmethod
    def from_pretrained(cls, x: Any, edge_index: Adj, edge_weight: OptTensor = None, **options: Any) -> Self:
        """The embedding whose vectors are nearest to a trained table, or to a pair of tables."""
        tables = [checks.table("x", part).detach() for part in (x if isinstance(x, tuple) else [x])]
        tables = [checks.table("x", part, tables[0].size(1)) for part in tables]
        sizes: Any = tuple(map(len, tables)) if isinstance(x, tuple) else len(tables[0])
        own = cls(edge_index, tables[0].size(1), edge_weight, **{"num_nodes": sizes} | options)
        target, plan = (
            torch.cat(tables).float(),
            own.plan(Numbered.read(edge_index, edge_weight, sizes, device=tables[0].device)),
        )
        checks.finite_rows("x", target.isfinite().all(1), "Mend those rows.")
        size = target.square().mean().sqrt().clamp_min(1e-30)
        rows = torch.zeros_like(own.table.weight, requires_grad=True)
        search = torch.optim.LBFGS([rows], max_iter=_SHRINKING_STEPS, line_search_fn="strong_wolfe")

        def error() -> Tensor:
            search.zero_grad()
            loss = (plan.vectors(plan.states(rows[plan.slots]), rows[:1]) - target / size).square().sum()
            loss.backward()
            return loss

        search.step(error)
        own.table.weight.data = (rows.detach() * size).to(tables[0].dtype)
        return own

    def reset_parameters(self) -> None:
        nn.init.normal_(self.table.weight, std=_START)
        self._plans: list[tuple[list[Any], _Plan]] = []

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
        given = Numbered.read(edge_index, edge_weight, num_nodes, n_id, self.sizes.tolist(), self.ids.device)
        with torch.autocast(self.ids.device.type, enabled=False):
            plan = self.plan(given)
            rows = self.table(nn.functional.pad(plan.slots, (1, 0)))
            out = plan.vectors(plan.states(rows[1:].to(self._dtype)), rows[:1]).to(rows.dtype)
        return given.split(tied(out, given.edges.weight))

    def plan(self, given: Numbered) -> _Plan:
        """Kept for the last two graphs, such as one for training and one for testing."""
        weight, conv = given.edges.weight, self.conv
        if (weight is not None and weight.requires_grad) or conv.eta_log_gain.requires_grad or conv.explain:
            return self._planned(given)
        key: list[Any] = [
            (self._dtype, self.ids.device, conv.solver, conv.backend, torch.is_inference_mode_enabled())
        ]
        key += [given.edges.index, weight, given.n_id, self.ids, self.typical, conv.eta, conv.zeta]
        for other, plan in self._plans:
            if all(map(_same, key, other)):
                return plan
        kept = [part.clone() if isinstance(part, Tensor) else part for part in key]
        self._plans = [(kept, self._planned(given)), *self._plans[:1]]
        return self._plans[0][1]

    def _planned(self, given: Numbered) -> _Plan:
        graph, dtype = self.conv.graph(given.edges, len(given.n_id)).owned(), self._dtype
        ids, order = self.ids.sort()
        place = torch.searchsorted(ids, given.n_id).clamp_max(len(ids) - 1)
        inferred = ids[place] != given.n_id
        learned, others = (~inferred).nonzero().view(-1), inferred.nonzero().view(-1)
        solve = self.conv.conditioned(graph, inferred, None, dtype) if len(learned) and len(others) else None
        unit, typical_degree = self.typical.to(dtype)
        degree = 1 + graph.row_sums(dtype)[:, None] / unit
        scale, product = (degree / (1 + typical_degree)).sqrt(), self.conv.backend_on(graph.device).product

        def states(rows: Tensor) -> Tensor:
            h = rows.new_zeros(len(inferred), rows.size(1)).index_copy(0, learned, rows)
            return h if solve is None else h.index_copy(0, others, solve[0].solve(solve[1](h)))

        def vectors(h: Tensor, mean: Tensor) -> Tensor:
            # In D^-1/2 (A + I) D^-1/2 S, the last two cancel but for a constant.
            return scale * ((h + product(graph, h) / unit) / degree + mean)

        return _Plan(1 + order[place[learned]], states, vectors)

    def _chosen(self, learned: Any, given: Numbered, graph: Graph) -> Tensor:
        if isinstance(learned, bool) or not isinstance(learned, Real):
            return given.ids_of("learned", learned)
        if (
            not 0 < float(learned) <= (graph.num_nodes if isinstance(learned, Integral) else 1)
            or not graph.num_nodes
        ):
            raise InputError(
                f"learned must be a share above 0 and up to 1.0, a count from 1 to the {graph.num_nodes:,} "
                f"nodes, or their ids, but is {learned!r}."
            )
        count = (
            int(learned) if isinstance(learned, Integral) else max(1, round(float(learned) * graph.num_nodes))
        )
        everyone = torch.ones_like(given.n_id, dtype=torch.bool)
        return given.n_id[learned_nodes.choose(graph, self.conv, count, ~everyone, everyone)]

    @property
    def _dtype(self) -> torch.dtype:
        return torch.promote_types(self.table.weight.dtype, torch.float32)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A checkpoint may have more rows, from `grow`."""
        if (ids := state.get(prefix + "ids")) is not None and len(ids) != len(self.ids):
            self.ids, self.table.num_embeddings = self.ids.new_empty(len(ids)), 1 + len(ids)
            set_data(self.table.weight, self.table.weight.new_zeros(1 + len(ids), self.embedding_dim))
        super()._load_from_state_dict(state, prefix, *rest)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_plans": []}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.embedding_dim}, learned={len(self.ids)})"


def _same(one: Any, other: Any) -> bool:
    return (
        torch.equal(one, other)
        if isinstance(one, Tensor) and isinstance(other, Tensor)
        else type(one) is type(other) and one == other
    )
