"""The Gaussian-process layer."""

from collections.abc import Callable, Iterator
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
from . import arguments, cells, covariance
from .covariance import PosteriorVariance
from .operator import Operator, needs_kernels
from .precision import Proximity, orders
from .propagation import SparseProducts

_PREDICTIONS_PER_PASS = 2  # The work that a call stands for.
_COLUMNS_PER_PASS = 128  # A wider table stands for more.
_EPOCHS = 200  # The calls that training does.


class _KeptPrecision(NamedTuple):
    key: tuple[object, ...]  # All that it was made from.
    precision: Operator


def _of_solver(name: str) -> Any:
    """A property of the layer that reads and sets this field of its solver."""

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
        super().__init__(backend, message_budget)
        checks.choice("normalize", normalize, (False, True))
        checks.choice("cached", cached, (False, True))
        self.channels = arguments.channels(channels, eta, zeta)
        self.solver = Solver(tol, max_iter)
        self.normalize = normalize
        self.cached = cached
        self._cached_graph: Graph | None = None
        self._kept_precision: _KeptPrecision | None = None
        # A start times exp(parameter) stays >= 0, keeps a 0, and makes weight decay pull towards the start.
        self.register_buffer("eta_start", arguments.start("eta", eta, self.channels))
        self.register_buffer("zeta_start", arguments.start("zeta", zeta, self.channels))
        self.eta_log_gain = Parameter(torch.zeros_like(self.eta_start))
        self.zeta_log_gain = Parameter(torch.zeros_like(self.zeta_start))
        self._remember_starts()
        given = [value for value in (eta, zeta) if isinstance(value, Tensor)]
        self.to(given[0].device if given else torch.get_default_device())

    @classmethod
    def smoother(cls, channels: int, alpha: float = 0.1, **options: Any) -> Self:
        """The layer that goes where `APPNP(10, alpha)` goes, with no tuning. `options` go to the constructor.

        Its eta and zeta are fixed. A network fits its few labels without help, so its loss would teach them
        not to smooth. To smooth less, raise `alpha`, APPNP's chance of teleporting, up to 1.
        """
        if checks.number("alpha", alpha, positive=True) > 1:
            raise InputError(f"alpha must be at most 1, since it is a probability, but is {alpha!r}.")
        reach = (1 - alpha) / alpha  # APPNP's own eta, on a Laplacian with heavier edges than ours.
        chosen: dict[str, Any] = {"eta": reach * 5 / 3, "zeta": reach / 9, "normalize": True, "tol": 0.05}
        return cls(channels, **chosen | options).requires_grad_(False)

    @property
    def eta(self) -> Tensor:
        return self.eta_start * self.eta_log_gain.exp()

    @property
    def zeta(self) -> Tensor:
        return self.zeta_start * self.zeta_log_gain.exp()

    tol = _of_solver("tol")
    max_iter = _of_solver("max_iter")

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for name, values in self._starts.items():
            start = self.get_buffer(name)
            start.copy_(start.new_tensor(values))
        torch.nn.init.zeros_(self.eta_log_gain)
        torch.nn.init.zeros_(self.zeta_log_gain)
        self._cached_graph = None
        self._kept_precision = None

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
        if not (len(x) if new is None else new.any()):
            return tied(x.clone(), *self.parameters(), graph.weight, a, prior)
        with torch.autocast(x.device.type, enabled=False):
            if new is None:
                return self._smoothing_precision(graph, a, h.dtype).solve(h).to(x.dtype)
            a = self._normalised(a, graph, new, h.dtype)
            if new.dim() == 2:
                whole, _ = self.conditioned(graph, None, a, h.dtype)
                return torch.where(new, cells.posterior_mean(whole, h, new, prior).to(x.dtype), x)
            precision, pull = self.conditioned(graph, new, a, h.dtype)
            unknown = precision.proximity.region.unknown
            rhs = pull(h) if prior is None else pull(h) + prior[unknown].to(h.dtype)  # prior_U - M_UO h_O
            return x.index_put((unknown,), precision.solve(rhs).to(x.dtype))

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
        hold, in larger ones. Per-column parameters, or a mask of cells, cost a solve of `probes` columns
        for every channel.
        """
        device = self.eta_start.device
        dtype = torch.promote_types(self.eta_start.dtype, torch.float32)
        probes = checks.count("probes", probes, 2)
        edges = Edges.read(edge_index, edge_weight, device)
        if self.channels == arguments.LAZY:
            raise InputError("The layer has no width yet. Call it on a table first, or give it channels.")
        if new_mask is not None:
            new_mask = arguments.mask(new_mask, num_nodes, self.channels, device)
        graph = self.graph(edges, edges.count_nodes(0, num_nodes) if new_mask is None else len(new_mask))
        a = self._checked_node_weight(node_weight, graph, new_mask, dtype)
        a = self._normalised(a, graph, new_mask, dtype)
        out = torch.zeros(2, graph.num_nodes, self.channels, dtype=dtype, device=device)
        for block, precision in self._each_precision(graph, new_mask, a, dtype):
            parts = covariance.diagonal(precision, probes)
            out[:, precision.proximity.region.unknown, block] = torch.stack(parts).to(dtype)[:, :, None]
        return PosteriorVariance(*out)

    def _each_precision(
        self, graph: Graph, new: OptTensor, a: OptTensor, dtype: torch.dtype
    ) -> Iterator[tuple[slice, Operator]]:
        """The columns that have unknown nodes, in blocks that share one M_UU, each with that matrix."""
        each_column = [slice(column, column + 1) for column in range(self.channels)]
        if new is not None and new.dim() == 2:
            for block in each_column:
                if new[:, block].any():
                    own_a = None if a is None else a[:, block]
                    precision, _ = self.conditioned(graph, new[:, block.start], own_a, dtype)
                    yield block, precision.columns(block)
        elif graph.num_nodes and (new is None or new.any()):
            precision, _ = self.conditioned(graph, new, a, dtype)
            for block in [slice(None)] if precision.is_shared else each_column:
                yield block, precision.columns(block)

    def count_pass(self, edges: int, x: Tensor) -> None:
        """Count a pass over so many edges towards the work that repays compiling the CPU's kernels."""
        # A pass with gradients has many to follow.
        epochs = _EPOCHS if needs_gradient(x, self.eta_log_gain, self.zeta_log_gain) else 1
        passes = _PREDICTIONS_PER_PASS * max(1, x.size(1) // _COLUMNS_PER_PASS)
        count_work(x.device.type, edges, passes, epochs)
        # The two paths put a row's entries in different orders, which the smoother's preconditioner follows.
        if x.is_cpu and needs_kernels(self.solver, entries=2 * edges):
            change_over()

    def proximity(self, region: Region, a: OptTensor, dtype: torch.dtype) -> Proximity:
        """W = eta B + zeta B B on a region. With `precision`, this is how the package reaches the solve."""
        if region.nodes.is_cpu and needs_kernels(self.solver, len(region.to_relays.col)):
            change_over()
        backend = self.backend_on(region.nodes.device)
        return Proximity(backend, region, self.eta.to(dtype)[None], self.zeta.to(dtype)[None], a)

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
            sums = proximity.backend.weighted_product(to_known, a, h)
            return proximity.pull(*orders(proximity.backend, region, proximity.a, sums))

        return self.precision(proximity, pull(proximity.eta.new_ones(graph.num_nodes, 1))), pull

    def _smoothing_precision(self, graph: Graph, a: OptTensor, dtype: torch.dtype) -> Operator:
        """M on all nodes. On a cached graph it is kept, while nothing changes it or needs a gradient."""

        def build() -> Operator:
            precision, _ = self.conditioned(graph, None, self._normalised(a, graph, None, dtype), dtype)
            return precision

        parameters = [self.eta_start, self.zeta_start, self.eta_log_gain, self.zeta_log_gain]
        if graph is not self._cached_graph or a is not None or needs_gradient(*parameters):
            return build()
        backend = self.backend_on(graph.device)
        how_it_solves = (type(backend), backend.observed, self.message_budget, self.solver)
        values = torch.cat(parameters).tolist()
        key = (graph, values, self.normalize, dtype, how_it_solves, torch.is_inference_mode_enabled())
        kept = self._kept_precision
        if kept is None or kept.key != key:
            kept = _KeptPrecision(key, build())
            self._kept_precision = kept
        return kept.precision

    def _graph_for(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Graph:
        """The graph for a pass over `x`. Where the cached one serves, the edges are not even read."""
        cached = self._cached_graph if self.cached and not self.explain else None
        given = [edge_index] if edge_weight is None else [edge_index, edge_weight]
        are_fixed = all(isinstance(part, Tensor) and not part.requires_grad for part in given)
        if cached is not None and are_fixed and cached.device == x.device and cached.num_nodes == len(x):
            self.count_pass(len(cached.col), x)
            return cached
        edges = Edges.read(edge_index, edge_weight, x.device)
        self.count_pass(edges.index.size(1), x)
        return self.graph(edges, len(x))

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
                graph = Graph.of(edges, num_nodes, sort=False).owned()
            self._cached_graph = graph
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

    def _checked_node_weight(
        self, a: OptTensor, graph: Graph, new: OptTensor, dtype: torch.dtype
    ) -> OptTensor:
        if a is None:
            return None
        return arguments.node_weight(a, new, graph.num_nodes, self.channels, graph.device).to(dtype)

    def _normalised(self, a: OptTensor, graph: Graph, new: OptTensor, dtype: torch.dtype) -> OptTensor:
        """The node weights, divided by the root of each known node's degree if the layer normalises."""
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

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kept_precision": None}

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
