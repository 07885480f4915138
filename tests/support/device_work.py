"""What a call would cost an accelerator: the operations that it launches, and the waits for results."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.simulated_device import SimulatedDevice

# The host needs these operations' values, if only to know the size of their results.
_WAITING = {
    "_local_scalar_dense",
    "nonzero",
    "equal",
    "bincount",
    "masked_select",
    "_unique2",
    "unique_consecutive",
    "unique_dim",
    "isin",
}
_NO_LAUNCH = {
    "empty",
    "empty_like",
    "new_empty",
    "empty_strided",
    "_unsafe_view",
    "scalar_tensor",
    "promote_types",
}


class DeviceWork(TorchDispatchMode):
    """Lists torch's operations, without views and bare allocations, which launch nothing."""

    def __init__(self):
        super().__init__()
        self.operations, self.waits = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if not func.is_view and name not in _NO_LAUNCH:
            self.operations.append(name)
        masks = name.startswith("index") and isinstance(args[1], list) and any(map(_is_mask, args[1]))
        if masks or name in _WAITING or (name == "repeat_interleave" and "output_size" not in kwargs):
            self.waits.append(name)
        return func(*args, **kwargs)


def _is_mask(index):
    return index is not None and index.dtype == torch.bool


def device_work(prepare, call):
    """The operations and the waits of `call(*prepare())`. `prepare` moves the arguments to "cuda"."""
    with SimulatedDevice() as device:
        arguments = prepare()
        before = device.copies
        with DeviceWork() as work:
            call(*arguments)
    return work.operations, work.waits + ["copy"] * (device.copies - before)
