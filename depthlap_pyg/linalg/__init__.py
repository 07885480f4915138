"""Sparse products and solves, which know nothing of the model."""

from .backend import Backend
from .fused import FusedBackend
from .scatter import ScatterBackend
from .torch_csr import CsrBackend

BACKENDS: dict[str, type[Backend]] = {"scatter": ScatterBackend, "csr": CsrBackend, "fused": FusedBackend}
NAMES = ("auto", *BACKENDS)
