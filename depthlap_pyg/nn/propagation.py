"""The layer's sparse products, which go through PyG's `propagate` whenever anything can tell."""

from functools import cache

import torch
import torch_geometric.typing
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptPairTensor, OptTensor
from torch_geometric.utils import scatter

from .. import linalg
from ..utils import checks

# For each step of `propagate`, the attributes in which PyG keeps the hooks that run after it and before it.
_HOOKS = {
    step: (f"_{step}_forward_hooks", f"_{step}_forward_pre_hooks")
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "update")
}


@cache
def _generated_modules(classes: tuple[type, ...]) -> set[str]:
    """Return the names of the modules in which PyG generates a `propagate` for these classes of layer."""
    return {f"{kind.__module__}_{kind.__name__}_propagate" for kind in classes}


class SparseProducts(MessagePassing):
    """Hooks and subclasses see each product as `adj_t @ x`, whatever the backend."""

    def __init__(self, backend: str, message_budget: int | None) -> None:
        super().__init__(aggr="sum", node_dim=0)
        checks.choice("backend", backend, linalg.NAMES)
        self.backend = backend
        if message_budget is not None:
            message_budget = checks.count("message_budget", message_budget)
        self.message_budget = message_budget

    def backend_on(self, device: torch.device) -> linalg.Backend:
        """The backend for inputs on this device, given the hooks and overrides that the layer has now."""
        kind = linalg.backend_class(self.backend, device)
        watched = self._watched_steps()
        if self.explain or "message" in watched or "aggregate" in watched:
            kind = linalg.ScatterBackend  # The others form no messages, so the change would be ignored.
        return kind(self._send, self.message_budget, bool(watched))

    def _watched_steps(self) -> list[str]:
        """The steps of `propagate` that have a hook, or for which a subclass or the instance has its own."""
        attributes = vars(self)
        return [
            step
            for step, (after, before) in _HOOKS.items()
            if attributes.get(after) or attributes.get(before) or not self._is_ours(step)
        ]

    def _is_ours(self, step: str) -> bool:
        """Whether the method for this `step` is still this class's, or the `propagate` that PyG generated."""
        method = getattr(self, step)
        if getattr(method, "__func__", None) is getattr(SparseProducts, step):
            return True
        module = getattr(method, "__module__", None)
        return step == "propagate" and module in _generated_modules(type(self).__mro__)

    def _send(self, edges: Tensor, x: Tensor, weight: OptTensor = None, rows: int | None = None) -> Tensor:
        """Sum `x` along a sparse CSR matrix, or along [2, E] edges with their weights into so many rows."""
        # propagate_type: (x: OptPairTensor, edge_weight: OptTensor)
        return self.propagate(edges, x=(x, None), edge_weight=weight, size=(len(x), rows))

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        return x_j if edge_weight is None else edge_weight.view(-1, 1) * x_j

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        if _has_segment_kernels(inputs.device):
            return torch_geometric.typing.torch_scatter.segment_coo(inputs, index, dim_size=dim_size)
        return scatter(inputs, index, dim_size=dim_size)

    def message_and_aggregate(self, adj_t: Tensor, x: OptPairTensor) -> Tensor:
        senders, _ = x
        return adj_t @ senders.contiguous()

    def explain_message(self, inputs: Tensor) -> Tensor:
        return inputs  # The mask is in the edge weights already.


def _has_segment_kernels(device: torch.device) -> bool:
    """Whether torch_scatter is installed, and was built for this `device`."""
    if not torch_geometric.typing.WITH_TORCH_SCATTER:
        return False
    if device.type == "cuda":
        return torch_geometric.typing.torch_scatter.cuda_version != -1  # That is a CPU build's.
    return device.type == "cpu"
