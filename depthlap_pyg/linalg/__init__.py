"""One sparse product per backend."""

import torch

from ..errors import InputError
from .backend import Backend
from .fused import FusedBackend
from .scatter import Propagate, ScatterBackend
from .torch_csr import CsrBackend

NAMES = ("auto", "scatter", "csr", "fused")

__all__ = ["NAMES", "Backend", "choose"]


def choose(name: str, device: torch.device, propagate: Propagate, message_budget: int) -> Backend:
    if name == "csr":
        return CsrBackend()
    if name != "scatter" and device.type == "cpu":
        return FusedBackend()
    if name == "fused":
        raise InputError(f"backend='fused' runs on a CPU, but the inputs are on {device}. Use 'auto'.")
    return ScatterBackend(propagate, message_budget)
