"""CPU tensors that pass for CUDA tensors, so that the code for other devices runs without one.

It shows which branches run, what mixes devices, and what waits for the device, but nothing of CUDA's kernels.
"""

import contextlib
import functools
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CUDA = torch.device("cuda", 0)
_WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "nonzero", "equal", "unique", "bincount"}
_AS_CUDA = {"device": _CUDA, "is_cuda": True, "is_cpu": False}
_HARMLESS = {
    "device",
    "_parse_to",
    "__len__",
    "size",
    "dim",
    "numel",
    "is_floating_point",
    "is_complex",
    "__hash__",
}
_MIXING = {"to", "grad", "__getitem__", "copy_", "__set__", "_has_compatible_shallow_copy_type"}


class SimulatedDevice(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = 0
        self.copies = 0  # Between host and device, either way. Each one waits too.
        self.largest_download = 0  # In elements.
        self._in_backward = False  # Autograd's own tensors bypass this mode, and carry no mark.

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in _HARMLESS:
            return func(*args, **kwargs)
        leaves = _leaves((*args, *kwargs.values()))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        places = [str(leaf) for leaf in leaves if isinstance(leaf, str | torch.device)]
        marks, to_cuda = [*map(_on_device, tensors)], any(place.startswith("cuda") for place in places)
        on_device = any(marks)
        if not (on_device or to_cuda):
            return func(*args, **kwargs)
        if name == "backward":
            return self._backward(*tensors)
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert a cuda tensor to numpy")
        if name == "__getitem__" and not marks[0] and not self._in_backward:
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")

        to_host = name in ("cpu", "numpy") or "cpu" in places or (name == "to" and marks and not marks[-1])
        to_device = to_cuda or not to_host
        moved = to_device != on_device
        makes = name in ("tensor", "new_tensor", "as_tensor")
        self.copies += (bool(tensors) and moved) or (to_device and (makes or name == "tolist"))
        if on_device and (name in _WAITING or moved):
            self.waits += 1
            if moved or name == "tolist":
                self.largest_download = max(self.largest_download, tensors[0].numel())
        if on_device and not all(marks) and name not in _MIXING and not self._in_backward:
            for tensor, mark in zip(tensors, marks, strict=True):
                if tensor.dim() and not mark:
                    raise RuntimeError(f"{name} got tensors on cuda and on {tensor.device}")

        if to_cuda:
            args, kwargs = [*map(_on_host, args)], {key: _on_host(value) for key, value in kwargs.items()}
        out = func(*args, **kwargs)
        if isinstance(out, Tensor) and tensors and (moved or (name == "to" and to_device != _on_device(out))):
            out = out.clone()
        return _marked(out) if to_device and name != "copy_" else out

    @staticmethod
    def _attribute(getter, tensor):
        name = getter.__self__.__name__
        if name in ("device", "is_cuda", "is_cpu", "grad") and _on_device(tensor):
            return _marked(getter(tensor)) if name == "grad" else _AS_CUDA[name]
        return getter(tensor)

    def _backward(self, loss):
        self._in_backward = True
        try:
            with self:  # Tensor.backward would come back here for ever.
                torch.autograd.graph._engine_run_backward(
                    (loss,),
                    (torch.ones_like(loss),),
                    False,
                    False,
                    (),
                    allow_unreachable=True,
                    accumulate_grad=True,
                )
        finally:
            self._in_backward = False


def _leaves(values):
    nested = (list, tuple)
    return [leaf for value in values for leaf in (_leaves(value) if isinstance(value, nested) else [value])]


def _marked(out):
    for leaf in _leaves([out]):
        if isinstance(leaf, Tensor):
            _storage(leaf).on_device = True
    return out


def _on_host(value):
    return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


def _storage(tensor):
    if tensor.layout == torch.sparse_coo:
        tensor = tensor._values()
    return (tensor if tensor.layout == torch.strided else tensor.values()).untyped_storage()


def _on_device(tensor):
    return getattr(_storage(tensor), "on_device", False)


@contextlib.contextmanager
def as_the_gpu():
    """The device, and the two contexts that torch offers only with a real one."""
    on_cpu = functools.partial(torch.autocast, "cpu")
    with (
        mock.patch.object(torch, "autocast", lambda _, *rest, **options: on_cpu(*rest, **options)),
        mock.patch.object(torch.cuda, "device", contextlib.nullcontext),
        SimulatedDevice(),
    ):
        yield
