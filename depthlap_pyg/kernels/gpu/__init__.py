"""Triton kernels for a GPU. This file imports no Triton, which a CPU install lacks; the others do."""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import torch

_OLDEST_CAPABILITY = (8, 0)  # Triton supports no earlier NVIDIA card.


def can_run_on(device: torch.device) -> bool:
    """Whether the kernels can be compiled for this device and launched on it."""
    return device.type == "cuda" and _compiles_for(device)


def is_interpreted() -> bool:
    """Whether Triton's interpreter is on, which runs the kernels on a CPU, slowly, to test them."""
    return os.environ.get("TRITON_INTERPRET") == "1" and find_spec("triton") is not None


@cache
def _compiles_for(device: torch.device) -> bool:
    """Whether this CUDA device is an NVIDIA card that Triton supports, and Triton's driver starts."""
    if not torch.cuda.is_available() or torch.version.hip:
        return False
    if torch.cuda.get_device_capability(device) < _OLDEST_CAPABILITY:
        return False
    try:
        # Starting the driver builds a C extension, which fails in many slim containers.
        import_module("triton").runtime.driver.active.get_current_target()
    except Exception:
        return False
    return True
