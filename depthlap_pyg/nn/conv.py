"""The Gaussian-process layer."""

from dataclasses import replace
from typing import Any

import torch
import torch_geometric.typing
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptPairTensor, OptTensor  # noqa: F401 (PyG reads propagate_type)
from torch_geometric.utils import scatter

from .. import linalg
from ..data.edges import Edges
from ..data.graph import Graph
from ..data.region import Region
from ..errors import InputError
from ..linalg.backend import MESSAGE_BUDGET, times
from ..utils import checks
from . import covariance
from .covariance import PosteriorVariance
from .precision import Precision, Proximity, select_columns


class DepthLapConv(MessagePassing):
    r"""The Gaussian-process layer of "DepthLGP: Learning Embeddings of Out-of-Sample Nodes in Dynamic
    Networks" (Ma, Cui and Zhu, AAAI 2018).

    Each column is a Gaussian process over the nodes, with precision matrix

    .. math::
        M = I + \eta L(B) + \zeta L(BB), \quad B = \mathrm{diag}(a) \, A \, \mathrm{diag}(a),

    where :math:`L` is the graph Laplacian. With `new_mask`, the marked rows :math:`U` become their posterior
    mean :math:`M_{UU}^{-1} (\mathrm{prior}_U - M_{UO} x_O)` and the others are returned as they are. Without
    it, the layer is the smoother :math:`M^{-1} x`.

    Args:
        channels: The number of columns.
        eta: The learnable weight of an edge, as a number or one per column. A 0 stays 0.
        zeta: The same for a shared neighbour.
        tol: The relative residual at which a column's solve stops.
        max_iter: The most solver steps. Running out of them gives a `ConvergenceWarning`.
        backend: "scatter", "csr", "fused" (CPU only), or "auto": fused on a CPU and scatter elsewhere.
        normalize: Multiply a by (1 + degree)^-1/2, which suits the smoother.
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
        super().__init__(aggr="sum", node_dim=0)
        checks.choice("backend", backend, linalg.NAMES)
        checks.choice("normalize", normalize, (False, True))
        checks.choice("cached", cached, (False, True))
        self.channels = checks.count("channels", channels)
        self.tol = checks.number("tol", tol, positive=True)
        if self.tol >= 1:
            raise InputError(f"tol must be below 1, since it is a relative residual, but is {tol!r}.")
        self.max_iter = checks.count("max_iter", max_iter)
        self.message_budget = checks.count("message_budget", message_budget)
        self.backend, self.normalize, self.cached = backend, normalize, cached
        self._cached_graph: Graph | None = None
        # A start times exp(parameter) stays >= 0, keeps a 0, and makes weight decay pull towards the start.
        self.register_buffer("eta_start", _start("eta", eta, self.channels))
        self.register_buffer("zeta_start", _start("zeta", zeta, self.channels))
        self.eta_log_gain = Parameter(torch.zeros_like(self.eta_start))
        self.zeta_log_gain = Parameter(torch.zeros_like(self.zeta_start))

    @property
    def eta(self) -> Tensor:
        return self.eta_start * self.eta_log_gain.exp()

    @property
    def zeta(self) -> Tensor:
        return self.zeta_start * self.zeta_log_gain.exp()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        torch.nn.init.zeros_(self.eta_log_gain)
        torch.nn.init.zeros_(self.zeta_log_gain)
        self._cached_graph = None

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        new_mask: OptTensor = None,
        node_weight: OptTensor = None,
        prior: OptTensor = None,
    ) -> Tensor:
        # The number of solver steps depends on the data, so a compiled graph cannot hold them.
        run = torch.compiler.disable(self._forward) if torch.compiler.is_compiling() else self._forward
        return run(x, edge_index, edge_weight, new_mask, node_weight, prior)

    def _forward(self, x: Any, edge_index: Any, edge_weight: Any, new: Any, a: Any, prior: Any) -> Tensor:
        if isinstance(x, tuple):
            raise InputError(
                "x is a pair, as on a relation between two node types, but DepthLapConv needs one table. Use "
                "it on same-type relations (HeteroConv picks a layer for each), or use EmbedNewNodes."
            )
        x = checks.table("x", x, self.channels)
        checks.tensor("The layer", self.eta_start, x.device)
        if new is not None:
            new = checks.mask("new_mask", new, x.device, [len(x)])
        prior = self._marked_prior(prior, new, x)
        finite = x.detach().isfinite().all(1)
        checks.finite_old_rows(finite if new is None else finite | new)
        graph = self._graph(Edges.read(edge_index, edge_weight, x.device), len(x))
        dtype = torch.promote_types(x.dtype, torch.float32)
        a = self._node_weight(a, graph, new, dtype)
        num_unknown = len(x) if new is None else int(new.sum())
        if num_unknown == 0:
            return x.clone()
        if new is not None and prior is None:
            checks.some_old_nodes(len(x) - num_unknown)
        with torch.autocast(x.device.type, enabled=False):
            proximity, anchor, rhs = self._system(graph, new, a, x.to(dtype), dtype)
            assert rhs is not None
            precision = Precision.accurate_to(self.tol, proximity, anchor)
            z = precision.solve(rhs if prior is None else rhs + prior.to(dtype), self.tol, self.max_iter)
            z = z.to(x.dtype)
            return z if new is None else x.index_put((proximity.region.unknown,), z)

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
        if new_mask is not None:
            new_mask = checks.mask("new_mask", new_mask, device, [] if num_nodes is None else [num_nodes])
            num_nodes = len(new_mask)
        graph = self._graph(edges, edges.count_nodes(0) if num_nodes is None else num_nodes)
        a = self._node_weight(node_weight, graph, new_mask, dtype)
        out = torch.zeros(2, graph.num_nodes, self.channels, dtype=dtype, device=device)
        if graph.num_nodes and (new_mask is None or new_mask.any()):
            proximity, anchor, _ = self._system(graph, new_mask, a, None, dtype)
            shared = max(len(self.eta), len(self.zeta), 1 if a is None else a.size(1)) == 1
            for block in [slice(None)] if shared else [slice(k, k + 1) for k in range(self.channels)]:
                one = Precision.accurate_to(self.tol, proximity.columns(block), select_columns(anchor, block))
                parts = covariance.diagonal(one, self.tol, self.max_iter, probes)
                out[:, proximity.region.unknown, block] = torch.stack(parts).to(dtype)[:, :, None]
        return PosteriorVariance(*out)

    def _system(
        self, graph: Graph, new: OptTensor, a: OptTensor, x: OptTensor, dtype: torch.dtype
    ) -> tuple[Proximity, Tensor, OptTensor]:
        """W, the anchor and, if `x` is given, the right-hand side."""
        ones = torch.ones(graph.num_nodes, 1, dtype=dtype, device=graph.device)
        if new is None:
            return self._proximity(Region.whole(graph), a, dtype, weighs_unknown=True), ones, x
        unknown = new.nonzero().view(-1)
        region = Region.around(unknown, graph.take(unknown))
        proximity = self._proximity(region, None if a is None else a[region.nodes], dtype)
        to_known = graph.take(region.nodes, keep=~new)

        def pull(h: Tensor) -> Tensor:
            return proximity.pull(*proximity.orders(proximity.backend.weighted_product(to_known, a, h)))

        if x is not None and a is not None and a.size(1) > 1:
            x = x.masked_fill(new[:, None], 0)  # Or a NaN there would reach the gradient of a.
        return proximity, 1 + pull(ones), None if x is None else pull(x)

    def _proximity(
        self, region: Region, a: OptTensor, dtype: torch.dtype, weighs_unknown: bool = False
    ) -> Proximity:
        eta, zeta = self.eta.to(dtype)[None], self.zeta.to(dtype)[None]
        return Proximity(self._backend(region.nodes.device), region, eta, zeta, a, weighs_unknown)

    def _backend(self, device: torch.device) -> linalg.Backend:
        return linalg.choose(self.backend, device, self._send, self.message_budget)

    def _graph(self, edges: Edges, num_nodes: int) -> Graph:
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
            a, n = checks.tensor("node_weight", a, graph.device), graph.num_nodes
            if a.shape not in ((n,), (n, 1), (n, self.channels)) or a.is_complex():
                raise InputError(
                    f"node_weight must have shape [{n}] or [{n}, {self.channels}] and be real, but is "
                    f"{checks.describe(a)}. Give one weight per node, or one per node and column."
                )
            a = (a[:, None] if a.dim() == 1 else a).to(dtype)
        if a is not None and new is not None:
            a = a.masked_fill(new[:, None], 1)
        if a is not None:
            # The slack lets a finite difference step over either end.
            good = (a > -1e-3) & (a < 1 + 1e-3)
            checks.entries(
                "node_weight", a, good, "from 0 to 1", "Pass it through torch.sigmoid or clamp it."
            )
        if self.normalize:
            damping = (1 + graph.row_sums(dtype)).rsqrt()[:, None]
            a = times(a, damping if new is None else damping.masked_fill(new[:, None], 1))
        return a

    def _marked_prior(self, prior: Any, new: OptTensor, x: Tensor) -> OptTensor:
        if prior is None:
            return None
        if new is None:
            raise InputError("prior needs new_mask: it is the prior of the marked rows. Or add it to x.")
        prior = checks.table("prior", prior, self.channels, x.device)
        checks.one_per_node("prior", len(prior), [len(x)])
        checks.finite_rows("prior", prior.detach().isfinite().all(1) | ~new, "Use 0 for no prior.")
        return prior[new]

    def _send(self, edge_index: Tensor, x: Tensor, edge_weight: OptTensor, num_targets: int) -> Tensor:
        # propagate_type: (x: OptPairTensor, edge_weight: OptTensor)
        return self.propagate(edge_index, x=(x, None), edge_weight=edge_weight, size=(len(x), num_targets))

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        return x_j if edge_weight is None else edge_weight.view(-1, 1) * x_j

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        if torch_geometric.typing.WITH_TORCH_SCATTER:
            return torch_geometric.typing.torch_scatter.segment_coo(inputs, index, dim_size=dim_size)
        return scatter(inputs, index, dim_size=dim_size)

    def explain_message(self, inputs: Tensor) -> Tensor:
        return inputs  # The mask is in the edge weights already.

    def __repr__(self) -> str:
        def show(value: Tensor) -> str:
            return f"{value.item():.4g}" if len(value) == 1 and not value.is_meta else f"[{len(value)}]"

        flags = "".join(f", {name}=True" for name in ("normalize", "cached") if getattr(self, name))
        return f"{type(self).__name__}({self.channels}, eta={show(self.eta)}, zeta={show(self.zeta)}{flags})"


def _start(name: str, value: Any, channels: int) -> Tensor:
    if not isinstance(value, Tensor):
        if checks.number(name, value) > torch.finfo(torch.get_default_dtype()).max:
            raise InputError(
                f"{name} must be small enough for {torch.get_default_dtype()}, but is {value!r}."
            )
        return torch.tensor([float(value)])
    if value.shape not in ((), (1,), (channels,)):
        raise InputError(
            f"{name} must be a number or a tensor of shape [{channels}], but is {checks.describe(value)}."
        )
    value = value.detach().reshape(-1).to(torch.promote_types(value.dtype, torch.float32), copy=True)
    checks.entries(name, value, (value >= 0) & value.isfinite(), "finite and >= 0", "Use 0 to turn it off.")
    return value
