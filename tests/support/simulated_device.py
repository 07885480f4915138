"""CPU tensors that pass for CUDA tensors, so that the code for other devices runs without one.

It shows which branches run, what mixes devices, and what waits for the device, but nothing of CUDA's kernels.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

_CUDA = torch.device("cuda", 0)
_WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "nonzero", "equal", "unique", "bincount"}
_MIXING = {"__getitem__", "copy_", "__set__", "_has_compatible_shallow_copy_type"}


class SimulatedDevice(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = 0
        self.copies = 0  # Between host and device, either way. Each one waits too.
        self.largest_download = 0  # In elements.
        self._in_backward = False  # Autograd's own tensors bypass this mode, and carry no mark.

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        on_device = any(map(_on_device, tensors))
        if func == Tensor.device.__get__ and on_device:
            return _CUDA
        if name == "backward":
            return self._backward(*tensors)
        if name == "_parse_to":
            return func(*args, **kwargs)
        if name == "numpy" and on_device and not kwargs.get("force"):
            raise TypeError("can't convert a cuda tensor to numpy")

        to_device = _target(name, leaves, tensors, on_device)
        moved = to_device != on_device
        makes = name in ("tensor", "new_tensor", "as_tensor")
        self.copies += (bool(tensors) and moved) or (to_device and (makes or name == "tolist"))
        if on_device and (name in _WAITING or moved):
            self.waits += 1
            if moved or name == "tolist":
                self.largest_download = max(self.largest_download, tensors[0].numel())
        on_host = [t for t in tensors if t.dim() and not _on_device(t)]
        if on_device and on_host and name not in {"to", *_MIXING} and not self._in_backward:
            raise RuntimeError(f"{name} got tensors on cuda and on {on_host[0].device}")

        args, kwargs = tree_map(lambda leaf: "cpu" if _names(leaf, "cuda") else leaf, (args, kwargs))
        out = func(*args, **kwargs)
        if isinstance(out, Tensor) and tensors and (moved or (name == "to" and to_device != _on_device(out))):
            out = out.clone()
        if to_device and name != "copy_":
            for leaf in tree_leaves(out):
                if isinstance(leaf, Tensor):
                    _storage(leaf).on_device = True
        return out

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


def _target(name, leaves, tensors, on_device):
    """Whether the call's result is on the device."""
    if any(_names(leaf, "cuda") for leaf in leaves):
        return True
    if name in ("cpu", "numpy") or any(_names(leaf, "cpu") for leaf in leaves):
        return False
    return _on_device(tensors[-1]) if name == "to" else on_device


def _names(value, kind):
    return isinstance(value, str | torch.device) and str(value).startswith(kind)


def _storage(tensor):
    if tensor.layout == torch.sparse_coo:
        tensor = tensor._values()
    return (tensor if tensor.layout == torch.strided else tensor.values()).untyped_storage()


def _on_device(tensor):
    return getattr(_storage(tensor), "on_device", False)
