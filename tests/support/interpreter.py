"""Triton's kernels on the simulated device: the interpreter runs them, and each counts as one launch."""

import contextlib
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode

from depthlap_pyg.kernels import gpu
from depthlap_pyg.kernels.gpu.launch import Launch

_launch = Launch.__call__


@contextlib.contextmanager
def triton_on_the_simulated_device():
    pytest.importorskip("triton")
    with (
        mock.patch.object(gpu, "can_run_on", lambda device: device.type == "cuda"),
        mock.patch.object(Launch, "__call__", _interpreted),
    ):
        yield


def _interpreted(launch):
    counter = _get_current_dispatch_mode()
    if counter is not None:
        counter.operations.append(launch.kernel.__name__)
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        tensors = [value for value in launch.arguments if isinstance(value, torch.Tensor)]
        assert all(tensor.is_contiguous() for tensor in tensors), "a kernel ignores strides"
        _launch(launch)


def with_large_tiles(monkeypatch):
    """The interpreter takes about as long for a program of any size. The launches stay the same."""
    if not torch.cuda.is_available():
        monkeypatch.setattr("depthlap_pyg.kernels.gpu.products.TILE_NUMBERS", 2**14)
        monkeypatch.setattr("depthlap_pyg.kernels.gpu.products.MOST_TILE_ROWS", 2**11)
        monkeypatch.setattr("depthlap_pyg.kernels.gpu.stepwise.TILE_NUMBERS", 2**16)
