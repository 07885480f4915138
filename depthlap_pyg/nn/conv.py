"""The Gaussian-process layer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import Adj, OptTensor

from ..data.edges import Edges
from ..data.graph import Graph
from ..data.region import Region
from ..errors import InputError
from ..kernels.choice import count_work
from ..linalg.backend import MESSAGE_BUDGET, needs_gradient, times
from ..linalg.solver import Solver
from ..utils import checks
from ..utils.modules import eager, tied
from . import arguments, covariance
from .covariance import PosteriorVariance
from .operator import Operator
from .precision import Proximity
from .propagation import SparseProducts

_PREDICTIONS_PER_PASS, _EPOCHS = 2, 200  # The work that a call stands for, and the calls that training does.


def _of_solver(name: str) -> Any:
    def change(conv: "DepthLapConv", value: Any) -> None:
        conv.solver = replace(conv.solver, **{name: value})

    return property(lambda conv: getattr(conv.solver, name), change)


class DepthLapConv(SparseProducts):
    r"""The Gaussian-process layer of "DepthLGP: Learning Embeddings of Out-of-Sample Nodes in Dynamic
    Networks" (Ma, Cui and Zhu, AAAI 2018).

    Each column is a Gaussian process over the nodes, with precision matrix

    .. math::
        M = I + \eta L(B) + \zeta L(BB), \quad B = \mathrm{diag}(a) \, A \, \mathrm{diag}(a),

    where :math:`L` is the graph Laplacian. With `new_mask`, the marked rows :math:`U` become their posterior
    mean :math:`M_{UU}^{-1} (\mathrm{prior}_U - M_{UO} x_O)` and the others are returned as they are. Without
    it, the layer is the smoother :math:`M^{-1} x`.

    Args:
        channels: The number of columns, or -1 to take it from the first input.
        eta: The learnable weight of an edge, as a number or one per column. A 0 stays 0.
        zeta: The same for a shared neighbour.
        tol: The relative residual at which a column's solve stops.
        max_iter: The most solver steps. Running out of them gives a `ConvergenceWarning`.
        backend: "scatter", "csr", "fused" (CPU only), or "auto": scatter on an accelerator, and on a CPU
            fused as soon as compiling its kernels pays.
        normalize: Multiply a by (1 + degree)^-1/2. That calls for a larger eta, as `smoother` has.
        cached: Keep the first call's graph and ignore later ones, until `reset_parameters`. As in PyG, this
            is for transductive learning only. Masks and node weights are never cached.
        message_budget: The bytes that the scatter backend's messages may take at one time.

    Shapes:
        - input: `x` [N, channels], `edge_index` [2, E] or a sparse matrix, `edge_weight` [E], `new_mask` [N],
          `node_weight` [N] or [N, channels] from 0 to 1, `prior` [N, channels]
        - output: [N, channels]

    Example:
        >>> path = torch.tensor([[0, 1], [1, 2]])
        >>> x = torch.tensor([[3.0], [torch.nan], [6.0]])
        >>> conv = DepthLapConv(1, eta=1.0, zeta=0.0)
        >>> conv(x, path, new_mask=torch.tensor([False, True, False])).tolist()
        [[3.0], [3.0], [6.0]]
    """

    eta_start: Tensor
    zeta_start: Tensor

    def __init__(
        self,
        channels: int,
        eta: float | Tensor = 1.0,
        zeta: float | Tensor = 0.1,
        *,
        tol: float = 1e-5,
        max_iter: int = 1000,
        backend: str = "auto",
        normalize: bool = False,
        cached: bool = False,
        message_budget: int = MESSAGE_BUDGET,
    ) -> None:
        super().__init__(backend, message_budget)
        checks.choice("normalize", normalize, (False, True))
        checks.choice("cached", cached, (False, True))
        self.channels, self.solver = arguments.channels(channels, eta, zeta), Solver(tol, max_iter)
        self.normalize, self.cached = normalize, cached
        self._cached_graph: Graph | None = None
        # A start times exp(parameter) stays >= 0, keeps a 0, and makes weight decay pull towards the start.
        self.register_buffer("eta_start", arguments.start("eta", eta, self.channels))
        self.register_buffer("zeta_start", arguments.start("zeta", zeta, self.channels))
        self.eta_log_gain = Parameter(torch.zeros_like(self.eta_start))
        self.zeta_log_gain = Parameter(torch.zeros_like(self.zeta_start))

    @classmethod
    def smoother(cls, channels: int, alpha: float = 0.1, **options: Any) -> Self:
        """The layer that goes where `APPNP(10, alpha)` goes, with no tuning. `options` go to the constructor.

        Its eta and zeta are fixed. A network fits its few labels without help, so its loss would teach them
        not to smooth. To smooth less, raise `alpha`, APPNP's chance of teleporting, up to 1.
        """
        if checks.number("alpha", alpha, positive=True) > 1:
            raise InputError(f"alpha must be at most 1, since it is a probability, but is {alpha!r}.")
        reach = (1 - alpha) / alpha  # APPNP's own eta, on a Laplacian with heavier edges than ours.
        chosen: Any = {"eta": reach * 5 / 3, "zeta": reach / 9, "normalize": True, "tol": 0.05}
        return cls(channels, **chosen | options).requires_grad_(False)

    @property
    def eta(self) -> Tensor:
        return self.eta_start * self.eta_log_gain.exp()

    @property
    def zeta(self) -> Tensor:
        return self.zeta_start * self.zeta_log_gain.exp()

    tol, max_iter = _of_solver("tol"), _of_solver("max_iter")

    def reset_parameters(self) -> None:
        super().reset_parameters()
        torch.nn.init.zeros_(self.eta_log_gain)
        torch.nn.init.zeros_(self.zeta_log_gain)
        self._cached_graph = None

    @eager
    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        new_mask: OptTensor = None,
        node_weight: OptTensor = None,
        prior: OptTensor = None,
    ) -> Tensor:
        x, new, prior = arguments.rows(x, new_mask, prior, self.channels, self.eta_start)
        edges = Edges.read(edge_index, edge_weight, x.device)
        self.count_pass(edges, x)
        graph = self.graph(edges, len(x))
        self.channels = x.size(1)
        h = x.to(torch.promote_types(x.dtype, torch.float32))
        a = self._node_weight(node_weight, graph, new, h.dtype)
        if not (len(x) if new is None else new.any()):
            return tied(x.clone(), *self.parameters(), graph.weight, a, prior)
        with torch.autocast(x.device.type, enabled=False):
            precision, pull = self.conditioned(graph, new, a, h.dtype)
            rhs = pull(h) if prior is None else pull(h) + prior.to(h.dtype)  # prior_U - M_UO h_O
            z = precision.solve(rhs).to(x.dtype)
        return z if new is None else x.index_put((precision.proximity.region.unknown,), z)

    @torch.no_grad()
    def variance(
        self,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        new_mask: OptTensor = None,
        node_weight: OptTensor = None,
        *,
        num_nodes: int | None = None,
        probes: int = covariance.PROBES,
    ) -> PosteriorVariance:
        """The diagonal of the posterior covariance and its standard error, both [N, channels].

        Rows that `new_mask` does not mark get 0; without a mask it is the diagonal of inverse(M). Values are
        exact in groups of up to `probes` coupled nodes, and unbiased estimates, cut to bounds that always
        hold, in larger ones. Per-column parameters cost a solve of `probes` columns for every channel.
        """
        device, dtype = self.eta_start.device, torch.promote_types(self.eta_start.dtype, torch.float32)
        probes = checks.count("probes", probes, 2)
        edges = Edges.read(edge_index, edge_weight, device)
        if self.channels == arguments.LAZY:
            raise InputError("The layer has no width yet. Call it on a table first, or give it channels.")
        if new_mask is not None:
            new_mask = checks.mask("new_mask", new_mask, device, [] if num_nodes is None else [num_nodes])
        graph = self.graph(edges, edges.count_nodes(0, num_nodes) if new_mask is None else len(new_mask))
        a = self._node_weight(node_weight, graph, new_mask, dtype)
        out = torch.zeros(2, graph.num_nodes, self.channels, dtype=dtype, device=device)
        if graph.num_nodes and (new_mask is None or new_mask.any()):
            precision = self.conditioned(graph, new_mask, a, dtype)[0]
            shared = max(len(self.eta), len(self.zeta), 1 if a is None else a.size(1)) == 1
            for block in [slice(None)] if shared else [slice(k, k + 1) for k in range(self.channels)]:
                parts = covariance.diagonal(precision.columns(block), probes)
                out[:, precision.proximity.region.unknown, block] = torch.stack(parts).to(dtype)[:, :, None]
        return PosteriorVariance(*out)

    def count_pass(self, edges: Edges, x: Tensor) -> None:
        """Towards the work that repays compiling the kernels. A pass with gradients has many to follow."""
        epochs = _EPOCHS if needs_gradient(x, *self.parameters()) else 1
        count_work(x.device.type, edges.index.size(1), _PREDICTIONS_PER_PASS, epochs)

    def proximity(self, region: Region, a: OptTensor, dtype: torch.dtype) -> Proximity:
        """W = eta B + zeta B B on a region. With `precision`, this is how the package reaches the solve."""
        eta, zeta = self.eta.to(dtype)[None], self.zeta.to(dtype)[None]
        return Proximity(self.backend_on(region.nodes.device), region, eta, zeta, a)

    def precision(self, proximity: Proximity, held: OptTensor = None) -> Operator:
        """M_UU. `held` is W_UO 1, plus the weight of any other observation. None is for the smoother."""
        if held is None:
            held = proximity.eta.new_zeros(proximity.region.size, 1)
        return Operator(proximity, 1 + held, self.solver)

    def conditioned(
        self, graph: Graph, new: OptTensor, a: OptTensor, dtype: torch.dtype
    ) -> tuple[Operator, Callable[[Tensor], Tensor]]:
        """M_UU, and the function from all rows h to -M_UO h_O. The smoother observes each row itself."""
        if new is None:
            return self.precision(self.proximity(Region.whole(graph), a, dtype)), lambda h: h
        region = Region.of(graph, new.nonzero().view(-1))
        proximity = self.proximity(region, None if a is None else a[region.nodes], dtype)
        to_known = graph.take(region.nodes, keep=~new)

        def pull(h: Tensor) -> Tensor:
            if a is not None and a.size(1) > 1:
                h = h.masked_fill(new[:, None], 0)  # Or a NaN there would reach the gradient of a.
            return proximity.pull(*proximity.orders(proximity.backend.weighted_product(to_known, a, h)))

        return self.precision(proximity, pull(proximity.eta.new_ones(graph.num_nodes, 1))), pull

    def graph(self, edges: Edges, num_nodes: int) -> Graph:
        """The graph that the layer works on: with an explainer's mask, or the cached one."""
        if self.explain:
            return Graph.of(self._masked(edges), num_nodes, sort=False)
        if not self.cached:
            return Graph.of(edges, num_nodes, sort=False)
        if edges.weight is not None and edges.weight.requires_grad:
            raise InputError("edge_weight requires gradients, which a cached graph loses. Use cached=False.")
        graph = self._cached_graph
        if graph is None or graph.device != edges.index.device:
            with torch.inference_mode(False):  # A graph first seen in evaluation must serve training too.
                graph = self._cached_graph = Graph.of(edges, num_nodes, sort=False).owned()
        if graph.num_nodes != num_nodes:
            raise InputError(
                f"x has {num_nodes:,} rows, but the cached graph has {graph.num_nodes:,} nodes. "
                "Use cached=False when the graph changes."
            )
        return graph

    def _masked(self, edges: Edges) -> Edges:
        """An explainer's mask as a factor on the weights: so it is symmetrised, and acts on both orders."""
        mask = self._edge_mask
        if mask is None or len(mask) != edges.index.size(1):
            raise InputError(
                f"The explainer's edge mask must cover the layer's {edges.index.size(1):,} edges, but is "
                f"{checks.describe(mask)}. Give the layer the explained edges, or set its explain to False."
            )
        return replace(edges, weight=times(edges.weight, mask.sigmoid() if self._apply_sigmoid else mask))

    def _node_weight(self, a: Any, graph: Graph, new: OptTensor, dtype: torch.dtype) -> OptTensor:
        if a is not None:
            a = arguments.node_weight(a, new, graph.num_nodes, self.channels, graph.device).to(dtype)
        if self.normalize:
            damping = (1 + graph.row_sums(dtype)).rsqrt()[:, None]
            a = times(a, damping if new is None else damping.masked_fill(new[:, None], 1))
        return a

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle holds PyG's notes on the methods of its own release.
        SparseProducts.__init__(self, state["backend"], state["message_budget"])
        state = state | {name: vars(self)[name] for name in ("inspector", "fuse", "_fused_user_args")}
        if "solver" not in state:
            state["solver"] = Solver(state.pop("tol"), state.pop("max_iter"))
        super().__setstate__(state)

    def __repr__(self) -> str:
        def show(value: Tensor) -> str:
            return f"{value.item():.4g}" if len(value) == 1 and not value.is_meta else f"[{len(value)}]"

        flags = "".join(f", {name}=True" for name in ("normalize", "cached") if getattr(self, name))
        return f"{type(self).__name__}({self.channels}, eta={show(self.eta)}, zeta={show(self.zeta)}{flags})"
