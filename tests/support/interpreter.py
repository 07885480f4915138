"""Triton's kernels on the simulated device: the interpreter runs them, and each counts as one launch."""

import contextlib
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode

from depthlap_pyg.kernels import gpu


@contextlib.contextmanager
def triton_on_the_simulated_device():
    launcher = pytest.importorskip("depthlap_pyg.kernels.gpu.launch").Launch
    launch_on = launcher.on
    interpreter = pytest.importorskip("triton.runtime.interpreter")
    # The interpreter works out whether each sum of integers overflows, and then ignores the answer.
    builder = interpreter.interpreter_builder
    options = replace(builder.options, sanitize_overflow=builder.options.debug)

    def interpreted(launch, device, stream):
        counter = _get_current_dispatch_mode()
        if counter is not None:
            counter.operations.append(launch.kernel.__name__)
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            tensors = [value for value in launch.arguments if isinstance(value, torch.Tensor)]
            assert all(tensor.is_contiguous() for tensor in tensors), "a kernel ignores strides"
            with _patching_the_language_once(interpreter):
                launch_on(launch, device, stream)

    with (
        mock.patch.object(gpu, "can_run_on", lambda device: device.type == "cuda"),
        mock.patch.object(launcher, "on", interpreted),
        mock.patch.object(interpreter.ScanOps, "generic_scan", _scan_by_doubling),
        mock.patch.object(builder, "options", options),
    ):
        yield


def _patching_the_language_once(interpreter):
    """The interpreter puts its own functions into `triton.language` anew at each call inside a kernel."""
    patch_language = interpreter._patch_lang
    by_module = {}

    def once(function):
        if function.__module__ not in by_module:
            by_module[function.__module__] = patch_language(function)
        return by_module[function.__module__]

    return mock.patch.object(interpreter, "_patch_lang", once)


def _scan_by_doubling(scan, inputs):
    """The interpreter's own scan calls the kernel's function once for each number, which takes minutes."""
    runs = [tensor.handle.data.copy() for tensor in inputs]

    def tensors(some):
        return [scan.to_tensor(run[some].copy(), like.dtype) for run, like in zip(runs, inputs, strict=True)]

    size = len(runs[0])
    for step in 2 ** np.arange(size.bit_length() - 1):
        earlier = np.arange(size) - step  # The first few wrap around, and are not used.
        joined = scan.combine_fn.fn(*tensors(earlier), *tensors(slice(None)))
        for run, values in zip(runs, joined, strict=True):
            run[step:] = values.handle.data[step:]
    return tensors(slice(None))


def with_large_tiles(monkeypatch):
    """The interpreter takes about as long for a program of any size. The launches stay the same."""
    if not torch.cuda.is_available():
        monkeypatch.setattr("depthlap_pyg.kernels.gpu.products.TILE_NUMBERS", 2**13)
        monkeypatch.setattr("depthlap_pyg.kernels.gpu.products.MOST_TILE_ROWS", 2**11)
        monkeypatch.setattr("depthlap_pyg.kernels.gpu.stepwise.TILE_NUMBERS", 2**16)
