"""Sparse products and solves, which know nothing of the model."""

from ..kernels.choice import uses_kernels
from .backend import Backend
from .bags import BagBackend
from .fused import FusedBackend
from .scatter import ScatterBackend
from .torch_csr import CsrBackend

BACKENDS: dict[str, type[Backend]] = {"scatter": ScatterBackend, "csr": CsrBackend, "fused": FusedBackend}
NAMES = ("auto", *BACKENDS)


def automatic(device_type: str) -> type[Backend]:
    if device_type != "cpu":
        return ScatterBackend
    return FusedBackend if uses_kernels() else BagBackend
