"""Sparse products and solves, which know nothing of the model."""

import torch

from ..errors import InputError
from ..kernels import gpu
from ..kernels.choice import uses_kernels
from .backend import Backend
from .bags import BagBackend
from .fused import FusedBackend
from .scatter import ScatterBackend
from .torch_csr import CsrBackend

NAMES = ("auto", "scatter", "csr", "fused", "triton")


def backend_class(name: str, device: torch.device) -> type[Backend]:
    """The backend that one of the `NAMES` stands for on this device."""
    if name == "auto":
        return _automatic(device)
    if name == "fused" and device.type != "cpu":
        raise InputError(f"backend='fused' runs on a CPU, but the inputs are on {device}. Use 'auto'.")
    if name == "triton":
        if not (gpu.can_run_on(device) or gpu.is_interpreted()):
            raise InputError(
                "backend='triton' needs Triton, a C compiler and an NVIDIA card of compute capability 8.0 or "
                f"more, and the inputs are on {device}, where one of them is lacking. Use 'auto'."
            )
        return _triton()
    named: dict[str, type[Backend]] = {"scatter": ScatterBackend, "csr": CsrBackend, "fused": FusedBackend}
    return named[name]


def _automatic(device: torch.device) -> type[Backend]:
    if device.type == "cpu":
        return FusedBackend if uses_kernels() else BagBackend
    if device.type == "cuda":
        return _triton() if gpu.can_run_on(device) else CsrBackend
    return ScatterBackend


def _triton() -> type[Backend]:
    from .triton_backend import TritonBackend  # It imports Triton, which may be absent.

    return TritonBackend
