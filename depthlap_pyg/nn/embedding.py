"""An embedding that learns rows for a few nodes, and infers the others."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch_geometric.typing import Adj, OptTensor

from .. import migrations
from ..data.edges import Edges
from ..data.graph import Graph
from ..data.numbered import Numbered, Sizes
from ..linalg.backend import needs_gradient
from ..utils import checks
from ..utils.modules import eager, set_data, tied
from . import learned_nodes
from .constants import ModuleWithConstants
from .conv import DepthLapConv
from .learned_nodes import Learned
from .plan import Plan

_ETA = 10.0
_ZETA = 30.0  # Over the square of the mean degree, since dense graphs need little of it.
_TOL = 0.1
_START_SPREAD = 0.03  # Of a row's numbers.
_SHRINKING_STEPS = 50  # Of L-BFGS, in `from_pretrained`.


class DepthLapEmbedding(ModuleWithConstants):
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

    ids: Tensor  # The nodes that have the rows of `table` after its first. Two sides' ids take turns.
    sizes: Tensor  # The number of nodes on each side when `ids` were last chosen.
    share: Tensor  # [2]: the numbers of rows and of nodes that it began with, whose ratio `grow` keeps.
    log_unit: Tensor  # The logarithm of the first graph's median weight.
    mean_degree: Tensor  # That of the first graph.
    constants = ("log_unit", "mean_degree", "ids", "sizes", "share")

    def __init__(
        self,
        edge_index: Adj,
        embedding_dim: int,
        edge_weight: OptTensor = None,
        *,
        num_nodes: Sizes | None = None,
        learned: Learned = 0.1,
        sparse: bool = False,
    ) -> None:
        super().__init__()
        self.embedding_dim = checks.count("embedding_dim", embedding_dim)
        given = Numbered.read(edge_index, edge_weight, num_nodes)
        edges = given.edges.detached()
        device = given.n_id.device
        self.log_unit = _median_weight(edges).log().float()
        graph = Graph.of(self._in_units(edges), len(given.n_id), sort=False)
        self.mean_degree = graph.row_sums(torch.float32).mean().nan_to_num().clamp_min(1)
        zeta = _ZETA / self.mean_degree**2
        self.conv = DepthLapConv(embedding_dim, eta=_ETA, zeta=zeta, tol=_TOL).requires_grad_(False)
        self.ids = learned_nodes.ids(learned, given, graph, self.conv)
        self.sizes = torch.tensor(given.sizes, device=device)
        self.share = torch.tensor([len(self.ids), graph.num_nodes], device=device)
        self.table = nn.Embedding(1 + len(self.ids), embedding_dim, sparse=sparse, device=device)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.conv.reset_parameters()
        nn.init.normal_(self.table.weight, std=_START_SPREAD)
        self._plans: list[_KeptPlan] = []

    @eager
    def forward(
        self,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        *,
        num_nodes: Sizes | None = None,
        n_id: Tensor | tuple[Tensor, Tensor] | None = None,
    ) -> Any:
        """Return a vector for each node of a graph, [N, embedding_dim], or a pair of those for two sides.

        The graph may have grown or changed. For a batch, `n_id` has each node's id in the whole graph.
        """
        device = self.ids.device
        with_gradients = torch.is_grad_enabled()
        with (
            torch.inference_mode(False),  # A plan that is made in evaluation must serve training too.
            torch.set_grad_enabled(with_gradients),
            torch.autocast(device.type, enabled=False),
        ):
            given = Numbered.read(edge_index, edge_weight, num_nodes, n_id, self.sizes.tolist(), device)
            self.conv.count_pass(given.edges.index.size(1), self.table.weight)
            plan = self.plan(given)
            rows = self.table(nn.functional.pad(plan.slots, (1, 0)))  # The table's first row is the mean.
            mean, learned_rows = rows.tensor_split([1])
            h = plan.states(learned_rows)
            averaged = (h + plan.backend.product(plan.graph, h)) / plan.degree
            out = (plan.scale * (averaged + mean)).to(rows.dtype)
            return given.split(tied(out, given.edges.weight, *self.conv.parameters()))

    @classmethod
    @torch.inference_mode(False)
    def from_pretrained(
        cls, x: Tensor | tuple[Tensor, Tensor], edge_index: Adj, edge_weight: OptTensor = None, **options: Any
    ) -> Self:
        """The embedding whose vectors are nearest to a trained table, or to a pair of tables."""
        is_pair = isinstance(x, tuple | list) and len(x) == 2
        tables = [checks.table("x", part) for part in (x if is_pair else [x])]
        first = tables[0]
        width = first.size(1)
        target = torch.cat([checks.table("x", part, width, first.device).detach() for part in tables]).float()
        checks.finite_rows("x", target.isfinite().all(1), "Mend those rows.")
        sizes: Sizes = (len(first), len(target) - len(first)) if is_pair else len(target)
        options["num_nodes"] = sizes
        embedding = cls(edge_index, width, edge_weight, **options).float()
        unit = target.square().mean().sqrt().clamp_min(1e-30)
        rows = nn.init.zeros_(embedding.table.weight)
        search = torch.optim.LBFGS(
            [rows], max_iter=_SHRINKING_STEPS, history_size=10, line_search_fn="strong_wolfe"
        )

        def error() -> Tensor:
            out = embedding(edge_index, edge_weight, num_nodes=sizes)
            vectors = torch.cat(out) if is_pair else out
            loss = (vectors - target / unit).square().sum()
            (rows.grad,) = torch.autograd.grad(loss, rows)
            return loss.detach()

        search.step(error)
        rows.grad = None
        rows.data = (rows.detach() * unit).to(first.dtype)
        return embedding

    def plan(self, given: Numbered) -> Plan:
        """The plan for a graph. It is kept for the last two, such as one for training and one for testing."""
        conv = self.conv
        dtype = torch.promote_types(self.table.weight.dtype, torch.float32)

        def anew() -> Plan:
            return Plan(conv, self._in_units(given.edges), given.n_id, self.ids, self.mean_degree.to(dtype))

        backend = conv.backend_on(self.ids.device)
        if needs_gradient(given.edges.weight, *conv.parameters()) or conv.explain or backend.observed:
            return anew()
        numbers = torch.cat([self.log_unit[None], self.mean_degree[None], conv.eta, conv.zeta]).tolist()
        settings = (dtype, self.ids.device, conv.solver, type(backend), numbers)
        tensors = [given.n_id, given.edges.index, given.edges.weight, self.ids]
        found = next((kept for kept in self._plans if kept.was_made_from(settings, tensors)), None)
        if found is None:
            copies = [None if tensor is None else tensor.clone() for tensor in tensors]
            found = _KeptPlan(settings, copies, anew())
        others = [kept for kept in self._plans if kept is not found]
        self._plans = [found, *others[:1]]
        return found.plan

    def _in_units(self, edges: Edges) -> Edges:
        """The edges with their weights over the median weight of the first graph."""
        weight = edges.weight
        return edges if weight is None else replace(edges, weight=weight / self.log_unit.to(weight).exp())

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Make room first, since a checkpoint may have more rows, from `grow`."""
        ids = state.get(prefix + "ids")
        rows = state.get(prefix + "table.weight")
        own = self.table.weight
        if ids is not None and rows is not None:
            rows_fit_ids = rows.shape == (1 + len(ids), own.size(1))
            if rows_fit_ids and rows.shape != own.shape:
                self.ids = self.ids.new_empty(len(ids))
                self.table.num_embeddings = len(rows)
                own.grad = None
                set_data(own, own.new_empty(rows.shape))
        super()._load_from_state_dict(state, prefix, *rest)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_plans": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrations.embedding_state(state))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.embedding_dim}, learned={len(self.ids)})"


class _KeptPlan(NamedTuple):
    """A plan, and all that it was made from."""

    settings: tuple[object, ...]
    tensors: list[OptTensor]
    plan: Plan

    def was_made_from(self, settings: tuple[object, ...], tensors: list[OptTensor]) -> bool:
        return settings == self.settings and all(map(_same, tensors, self.tensors))


def _same(one: OptTensor, other: OptTensor) -> bool:
    """Whether two tensors are equal, or both are None."""
    if one is None or other is None:
        return one is other
    return torch.equal(one, other)


def _median_weight(edges: Edges) -> Tensor:
    """The median of the positive weights, or 1 if there are none."""
    positive = edges.index.new_ones(0) if edges.weight is None else edges.weight[edges.weight > 0]
    return positive.median() if len(positive) else positive.new_ones(())
