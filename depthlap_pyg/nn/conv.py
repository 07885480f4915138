"""The Gaussian-process layer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import Adj, OptTensor

from .. import migrations
from ..data.edges import Edges
from ..data.graph import Graph
from ..data.region import Region
from ..errors import InputError
from ..kernels.choice import change_over, count_work
from ..linalg.backend import needs_gradient, times
from ..linalg.solver import Solver
from ..utils import checks
from ..utils.modules import eager, tied
from ..utils.waits import marked
from . import arguments, cells, covariance, layer_variance
from .caching import CachingLayer
from .covariance import PosteriorVariance
from .operator import Operator, needs_kernels
from .precision import Proximity, orders
from .propagation import SparseProducts

# How much work a call counts as, when a CPU decides whether compiling its kernels would pay.
_PREDICTIONS_PER_PASS = 2
_COLUMNS_PER_PASS = 128  # A wider table counts as several passes.
_EPOCHS = 200  # The calls that are expected of a layer in training.


class Conditioned(NamedTuple):
    """The posterior of n unknown nodes U, given the known ones O. Its mean is `precision.solve(pull(h))`."""

    precision: Operator  # M_UU
    pull: Callable[[Tensor], Tensor]  # From all nodes' rows h, [N, columns], to -M_UO h_O, [n, columns].


class DepthLapConv(CachingLayer):
    r"""The Gaussian-process layer of "DepthLGP: Learning Embeddings of Out-of-Sample Nodes in Dynamic
    Networks" (Ma, Cui and Zhu, AAAI 2018).

    Each column is a Gaussian process over the nodes, with precision matrix

    .. math::
        M = I + \eta L(B) + \zeta L(BB), \quad B = \mathrm{diag}(a) \, A \, \mathrm{diag}(a),

    where :math:`L` is the graph Laplacian. With `new_mask`, the marked rows :math:`U` become their posterior
    mean :math:`M_{UU}^{-1} (\mathrm{prior}_U - M_{UO} x_O)` and the others are returned as they are. A mask
    of cells gives each column its own :math:`U`. Without a mask, the layer is the smoother :math:`M^{-1} x`.

    Args:
        channels: The number of columns, or -1 to take it from the first input.
        eta: The learnable weight of an edge, as a number or one per column. A 0 stays 0.
        zeta: The same for a shared neighbour.
        tol: The relative residual at which a column's solve stops.
        max_iter: The most solver steps. Running out of them raises a `ConvergenceError`.
        backend: "triton" (CUDA only), "fused" (CPU only), "csr", "scatter", or "auto". On CUDA that is
            triton, or csr where Triton cannot run. On a CPU it is fused once compiling its kernels pays.
        normalize: Multiply a by (1 + degree)^-1/2. That calls for a larger eta, as `smoother` has.
        cached: Keep the first call's graph and ignore later ones, until `reset_parameters`. As in PyG, this
            is for transductive learning only. Masks and node weights are never cached.
        message_budget: The bytes that the scatter backend's messages may take at one time. By default
            that is 64 MiB, or on CUDA up to a quarter of the free memory.

    Shapes:
        - input: `x` [N, channels], `edge_index` [2, E] or a sparse matrix, `edge_weight` [E], `new_mask` [N]
          or [N, channels], `node_weight` [N] or [N, channels] from 0 to 1, `prior` [N, channels]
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

    @arguments.refusing_two_widths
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
        message_budget: int | None = None,
    ) -> None:
        super().__init__(backend, message_budget, cached)
        checks.choice("normalize", normalize, (False, True))
        self.channels = arguments.channels(channels, eta, zeta)
        self.solver = Solver(tol, max_iter)
        self.normalize = normalize
        # A start times exp(parameter) stays >= 0, keeps a 0, and makes weight decay pull towards the start.
        self.register_buffer("eta_start", arguments.start("eta", eta, self.channels))
        self.register_buffer("zeta_start", arguments.start("zeta", zeta, self.channels))
        self.eta_log_gain = Parameter(torch.zeros_like(self.eta_start))
        self.zeta_log_gain = Parameter(torch.zeros_like(self.zeta_start))
        self._remember_starts()
        devices = [value.device for value in (eta, zeta) if isinstance(value, Tensor)]
        self.to(devices[0] if devices else torch.get_default_device())

    @classmethod
    def smoother(cls, channels: int, alpha: float = 0.1, **options: Any) -> Self:
        """Return a layer that goes where `APPNP(10, alpha)` goes, untuned. `options` go to the constructor.

        Its eta and zeta are fixed. A network fits its few labels without help, so its loss would teach them
        not to smooth. To smooth less, raise `alpha`, APPNP's chance of teleporting, up to 1.
        """
        if checks.number("alpha", alpha, positive=True) > 1:
            raise InputError(f"alpha must be at most 1, since it is a probability, but is {alpha!r}.")
        reach = (1 - alpha) / alpha  # APPNP's own eta, on a Laplacian with heavier edges than ours.
        defaults: dict[str, Any] = {"eta": reach * 5 / 3, "zeta": reach / 9, "normalize": True, "tol": 0.05}
        return cls(channels, **(defaults | options)).requires_grad_(False)

    @property
    def eta(self) -> Tensor:
        """The weight of an edge as it stands now, [1 or channels]."""
        return self.eta_start * self.eta_log_gain.exp()

    @property
    def zeta(self) -> Tensor:
        """The weight of a shared neighbour as it stands now, [1 or channels]."""
        return self.zeta_start * self.zeta_log_gain.exp()

    @property
    def tol(self) -> float:
        return self.solver.tol

    @tol.setter
    def tol(self, tol: float) -> None:
        self.solver = replace(self.solver, tol=tol)

    @property
    def max_iter(self) -> int:
        return self.solver.max_iter

    @max_iter.setter
    def max_iter(self, max_iter: int) -> None:
        self.solver = replace(self.solver, max_iter=max_iter)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for name, values in self._starts.items():
            start = self.get_buffer(name)
            start.copy_(start.new_tensor(values))
        torch.nn.init.zeros_(self.eta_log_gain)
        torch.nn.init.zeros_(self.zeta_log_gain)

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
        graph = self._graph_for(x, edge_index, edge_weight)
        self.channels = x.size(1)
        h = x.to(torch.promote_types(x.dtype, torch.float32))
        a = self._checked_node_weight(node_weight, graph, new, h.dtype)
        has_unknown = len(x) > 0 if new is None else bool(new.any())
        if not has_unknown:
            return tied(x.clone(), *self.parameters(), graph.weight, a, prior)
        with torch.autocast(x.device.type, enabled=False):
            if new is None:  # inverse(M) x
                return self._smoothing_precision(graph, a, h.dtype).solve(h).to(x.dtype)
            a = self._normalised(a, graph, new, h.dtype)
            if new.dim() == 2:  # Each column has its own unknown nodes.
                on_all_nodes = self.conditioned(graph, None, a, h.dtype).precision
                inferred = cells.posterior_mean(on_all_nodes, h, new, prior)
                return torch.where(new, inferred.to(x.dtype), x)
            precision, pull = self.conditioned(graph, new, a, h.dtype)
            unknown = precision.proximity.region.unknown
            rhs = pull(h)  # -M_UO h_O
            if prior is not None:
                rhs = rhs + prior[unknown].to(h.dtype)
            inferred = precision.solve(rhs)
            return x.index_put((unknown,), inferred.to(x.dtype))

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
        """Return the diagonal of the posterior covariance and its standard error, both [N, channels].

        Rows that `new_mask` does not mark get 0; without a mask it is the diagonal of inverse(M). Values are
        exact in groups of up to `probes` coupled nodes, and unbiased estimates, cut to bounds that always
        hold, in larger ones. Per-column parameters, or a mask of cells, cost a solve of `probes` columns
        for every channel.
        """
        device = self.eta_start.device
        dtype = torch.promote_types(self.eta_start.dtype, torch.float32)
        probes = checks.count("probes", probes, 2)
        edges = Edges.read(edge_index, edge_weight, device)
        if self.channels == arguments.LAZY:
            raise InputError("The layer has no width yet. Call it on a table first, or give it channels.")
        if new_mask is None:
            num_nodes = edges.count_nodes(0, num_nodes)
        else:
            new_mask = arguments.mask(new_mask, num_nodes, self.channels, device)
            num_nodes = len(new_mask)
        graph = self.graph(edges, num_nodes)
        a = self._checked_node_weight(node_weight, graph, new_mask, dtype)
        a = self._normalised(a, graph, new_mask, dtype)

        def precision_of(new: OptTensor, weights: OptTensor) -> Operator:
            return self.conditioned(graph, new, weights, dtype).precision

        zeros = torch.zeros(num_nodes, self.channels, dtype=dtype, device=device)
        return layer_variance.of_cells(precision_of, new_mask, a, zeros, probes)

    def count_pass(self, edges: int, x: Tensor) -> None:
        """Count a pass of the table `x` over so many `edges` towards the work that repays compiling."""
        # A pass with gradients has many to follow.
        epochs = _EPOCHS if needs_gradient(x, self.eta_log_gain, self.zeta_log_gain) else 1
        passes = _PREDICTIONS_PER_PASS * max(1, x.size(1) // _COLUMNS_PER_PASS)
        count_work(x.device.type, edges, passes, epochs)
        # The two paths put a row's entries in different orders, which the smoother's preconditioner follows.
        if x.is_cpu and needs_kernels(self.solver, entries=2 * edges):
            change_over()

    def proximity(self, region: Region, a: OptTensor, dtype: torch.dtype) -> Proximity:
        """Return W = eta B + zeta B B on a `region` whose nodes have the weights `a`, [nodes, 1 or channels].

        With `precision`, this is how the rest of the package reaches the solve.
        """
        if region.nodes.is_cpu and needs_kernels(self.solver, len(region.to_relays.col)):
            change_over()
        backend = self.backend_on(region.nodes.device)
        return Proximity(backend, region, self.eta.to(dtype)[None], self.zeta.to(dtype)[None], a)

    def precision(self, proximity: Proximity, held: OptTensor = None) -> Operator:
        """Return M_UU, the precision matrix of the n unknown nodes of `proximity`, with the layer's solver.

        `held`, [n, 1 or channels], is how firmly each is held: W_UO 1 by the known nodes, plus the weight of
        any other observation. None stands for 0, as in the smoother.
        """
        if held is None:
            held = proximity.eta.new_zeros(proximity.region.size, 1)
        return Operator(proximity, 1 + held, self.solver)

    def conditioned(self, graph: Graph, new: OptTensor, a: OptTensor, dtype: torch.dtype) -> Conditioned:
        """Return the posterior of the nodes in the mask `new`, [N], with weights `a`, [N, 1 or channels].

        Without a mask it is the smoother, for which all nodes are unknown and each is pulled by its own row.
        """
        if new is None:
            whole = self.proximity(Region.whole(graph), a, dtype)
            return Conditioned(self.precision(whole), pull=lambda h: h)
        region = Region.of(graph, marked(new))
        proximity = self.proximity(region, None if a is None else a[region.nodes], dtype)
        backend = proximity.backend
        to_known = graph.take(region.nodes, keep=~new)

        def pull(h: Tensor) -> Tensor:
            if a is not None and a.size(1) > 1:
                h = h.masked_fill(new[:, None], 0)  # Or a NaN there would reach the gradient of a.
            sums = backend.weighted_product(to_known, a, h)
            first, second = orders(backend, region, proximity.a, sums)
            return proximity.pull(first, second)

        held = pull(proximity.eta.new_ones(graph.num_nodes, 1))
        return Conditioned(self.precision(proximity, held), pull)

    def _smoothing_precision(self, graph: Graph, a: OptTensor, dtype: torch.dtype) -> Operator:
        """Return M on all nodes. On a cached graph it is kept, unless it changes or needs a gradient."""

        def build() -> Operator:
            return self.conditioned(graph, None, self._normalised(a, graph, None, dtype), dtype).precision

        parameters = [self.eta_start, self.zeta_start, self.eta_log_gain, self.zeta_log_gain]
        if graph is not self._cached_graph or a is not None or needs_gradient(*parameters):
            return build()
        backend = self.backend_on(graph.device)
        what_it_is = (graph, torch.cat(parameters).tolist(), self.normalize, dtype)
        how_it_solves = (type(backend), backend.observed, self.message_budget, self.solver)
        return self._kept((what_it_is, how_it_solves, torch.is_inference_mode_enabled()), build)

    def _graph_for(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Graph:
        """Return the graph for a pass over the table `x`, and count that pass."""
        cached = self._graph_without_reading(x, edge_index, edge_weight)
        if cached is not None:
            self.count_pass(len(cached.col), x)
            return cached
        edges = Edges.read(edge_index, edge_weight, x.device)
        self.count_pass(edges.index.size(1), x)
        return self.graph(edges, len(x))

    def _checked_node_weight(
        self, a: OptTensor, graph: Graph, new: OptTensor, dtype: torch.dtype
    ) -> OptTensor:
        """Check the caller's node weights `a`, and return them as [N, 1 or channels], with 1 where `new`."""
        if a is None:
            return None
        return arguments.node_weight(a, new, graph.num_nodes, self.channels, graph.device).to(dtype)

    def _normalised(self, a: OptTensor, graph: Graph, new: OptTensor, dtype: torch.dtype) -> OptTensor:
        """Return the node weights `a`, times (1 + degree)^-1/2 outside `new` if the layer normalises."""
        if not self.normalize:
            return a
        damping = (1 + graph.row_sums(dtype)).rsqrt()[:, None]
        if new is not None:
            damping = torch.where(arguments.as_cells(new), 1, damping)
        return times(a, damping)

    def _remember_starts(self) -> None:
        """Copy eta's and zeta's starts to where `to_empty` does not reach, for `reset_parameters`."""
        if not self.eta_start.is_meta:
            self._starts = {"eta_start": self.eta_start.tolist(), "zeta_start": self.zeta_start.tolist()}

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self._remember_starts()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle holds PyG's notes on the methods of its own release.
        SparseProducts.__init__(self, state["backend"], state["message_budget"])
        state = state | {name: vars(self)[name] for name in ("inspector", "fuse", "_fused_user_args")}
        super().__setstate__({"_kept_precision": None} | migrations.layer_state(state))

    def __repr__(self) -> str:
        def show(value: Tensor) -> str:
            return f"{value.item():.4g}" if len(value) == 1 and not value.is_meta else f"[{len(value)}]"

        flags = "".join(f", {name}=True" for name in ("normalize", "cached") if getattr(self, name))
        return f"{type(self).__name__}({self.channels}, eta={show(self.eta)}, zeta={show(self.zeta)}{flags})"
