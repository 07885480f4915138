"""The layer's sparse products, all of which go through PyG's `propagate`."""

from typing import Any

import torch
import torch_geometric.typing
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptPairTensor, OptTensor
from torch_geometric.utils import scatter

from .. import linalg
from ..errors import InputError
from ..linalg import fused
from ..linalg.backend import PLAIN, Epilogue
from ..utils import checks


class SparseProducts(MessagePassing):
    """Hooks and subclasses see each product as `adj_t @ x`, whatever the backend."""

    def __init__(self, backend: str, message_budget: int) -> None:
        super().__init__(aggr="sum", node_dim=0)
        checks.choice("backend", backend, linalg.NAMES)
        self.backend, self.message_budget = backend, checks.count("message_budget", message_budget)

    def backend_on(self, device: torch.device) -> linalg.Backend:
        if self.backend == "fused" and device.type != "cpu":
            raise InputError(f"backend='fused' runs on a CPU, but the inputs are on {device}. Use 'auto'.")
        name = self.backend if self.backend != "auto" else "fused" if device.type == "cpu" else "scatter"
        if self.explain or self._is_watched("message") or self._is_watched("aggregate"):
            name = "scatter"  # The others form no messages, so the change would be ignored.
        observed = any(map(self._is_watched, ("propagate", "message_and_aggregate", "update")))
        return linalg.BACKENDS[name](self._send, self.message_budget, observed)

    def _is_watched(self, step: str) -> bool:
        """Whether a step of `propagate` has a hook, or a subclass has its own."""
        method = getattr(type(self), step)
        # PyG generates a `propagate` for each class, in a module that it names so.
        is_own = method is getattr(SparseProducts, step) or method.__module__.endswith("_propagate")
        return not is_own or any(vars(self).get(f"_{step}_forward{when}_hooks") for when in ("", "_pre"))

    def _send(
        self, edges: Tensor, x: Tensor, weight: OptTensor = None, rows: Any = None, epilogue: Epilogue = PLAIN
    ) -> Tensor:
        # propagate_type: (x: OptPairTensor, edge_weight: OptTensor, epilogue: Epilogue)
        return self.propagate(edges, x=(x, None), edge_weight=weight, epilogue=epilogue, size=(len(x), rows))

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        return x_j if edge_weight is None else edge_weight.view(-1, 1) * x_j

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        if torch_geometric.typing.WITH_TORCH_SCATTER:
            return torch_geometric.typing.torch_scatter.segment_coo(inputs, index, dim_size=dim_size)
        return scatter(inputs, index, dim_size=dim_size)

    def message_and_aggregate(self, adj_t: Tensor, x: OptPairTensor, epilogue: Epilogue = PLAIN) -> Tensor:
        return adj_t @ x[0].contiguous() if self.backend == "csr" else fused.product(adj_t, x[0], epilogue)

    def explain_message(self, inputs: Tensor) -> Tensor:
        return inputs  # The mask is in the edge weights already.
