"""A model's own loss and score, as functions of its new rows that are safe to call.

They are the user's code. It may change the model as it runs, draw random numbers, overflow in half precision
or give NaN. Whatever refines the new rows calls it as this file has it, and need not think of any of that.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..refining.rows import Loss, Rows, Score
from ..utils import checks
from ..utils.modules import seeded
from . import layout, parallel
from .change import Change
from .gradient import Gradient
from .layout import Share
from .parts import Parts
from .resizing import assign

# The gradients of a mean over many edges would underflow in float16, so the loss is scaled by the first of
# these at which nothing overflows. In wider types, a power of two changes no bit of the result.
_LOSS_SCALES = (4096, 256, 16, 1)


class RowsInTables(Rows):
    """New rows that a model reads from its own tables, where the `shares` say. Use it within `guarded`."""

    def __init__(
        self,
        x: Tensor,
        new_mask: Tensor,
        new: Tensor,
        shares: list[Share],
        constrain: Callable[[Tensor], Tensor],
    ) -> None:
        super().__init__(x, new_mask, new, constrain)
        self._shares = shares
        self._gradient = Gradient(shares)
        self._loss_scales = list(_LOSS_SCALES)

    def write(self, new: Tensor) -> Tensor:
        allowed = super().write(new)
        layout.write(self._shares, allowed)
        return allowed

    def gradient(self, value: Callable[[], Tensor], some: slice) -> Tensor:
        while self._loss_scales:
            scale = self._loss_scales[0]
            with self._varying(some) as varied:
                scaled = self._gradient(partial(_scaled, value, scale), varied, some.start)
            if bool(scaled.isfinite().all()):
                return scaled / scale
            del self._loss_scales[0]
        raise InputError(
            "The loss or the score has a gradient that is not finite. Mend it, or pass refine_steps=0."
        )


def _scaled(value: Callable[[], Tensor], scale: float) -> Tensor:
    return scale * value()


def _present_autocast(device: torch.device) -> Callable[[], torch.autocast]:
    """Return what brings back the caller's autocast, which refining turns off for its own arithmetic."""
    is_enabled = torch.is_autocast_enabled(device.type)
    dtype = torch.get_autocast_dtype(device.type) if is_enabled else None
    # A cached cast of a table would miss the rows that are written to it.
    return partial(torch.autocast, device.type, dtype, is_enabled, cache_enabled=False)


def checked_loss(loss: Loss, device: torch.device) -> Loss:
    """The user's `loss`, giving one number of 32 bits or more. Where it is to judge, that must be finite."""
    as_called = _present_autocast(device)

    def checked(ids: Tensor) -> Tensor:
        with as_called():
            value = loss(ids)
        if not isinstance(value, Tensor) or value.numel() != 1:
            raise InputError(
                f"loss must return the mean loss as a tensor, but gave {checks.describe(value)}."
            )
        if not torch.is_grad_enabled() and not bool(value.isfinite()):
            raise InputError(
                f"loss gave {float(value)}, so held-out edges cannot say how far to refine. A batch may have "
                "only new edges, only old ones, or none of some edge type, and a mean over no edges is NaN. "
                "Mend the loss, or pass refine_steps."
            )
        return value.reshape(()).to(torch.promote_types(value.dtype, torch.float32))

    return checked


def checked_score(score: Score, device: torch.device) -> Score:
    """The user's `score`, which takes three vectors of one length, as one that broadcasts."""
    as_called = _present_autocast(device)

    def checked(edges: Tensor, source: Tensor, target: Tensor) -> Tensor:
        edges, source, target = torch.broadcast_tensors(edges, source, target)
        with as_called():
            scores = score(edges.flatten(), source.flatten(), target.flatten())
        if (
            not isinstance(scores, Tensor)
            or scores.numel() != edges.numel()
            or not scores.is_floating_point()
        ):
            raise InputError(
                f"score must return a floating-point number for each of the {edges.numel():,} pairs, "
                f"but gave {checks.describe(scores)}. Score source[i] against target[i] alone."
            )
        if not torch.is_grad_enabled() and bool(scores.isnan().any()):
            raise InputError(
                "The model gives some edges a score of NaN, so held-out edges cannot say how far to refine. "
                "Look for NaN in its parameters."
            )
        return scores.reshape(edges.shape).to(edges.device, torch.promote_types(scores.dtype, torch.float32))

    return checked


@contextmanager
def guarded(change: Change, shares: list[Share], functions: Sequence[object], seed: int) -> Iterator[None]:
    """Let a block call the user's `functions`, in evaluation mode and with all generators seeded.

    Afterwards every tensor of the model holds what it held before, the new rows too. That also goes for a
    module that is one of the `functions`, or has one as its method.
    """
    owners = [getattr(function, "__self__", function) for function in functions]
    modules = [part.value for part in change.parts.modules] + [
        one for one in owners if isinstance(one, nn.Module)
    ]
    parts = Parts.of([*modules, *(part.value for part in change.parts.tensors)])
    with ExitStack() as undo:
        undo.enter_context(seeded(seed, shares[0].ids.device))
        undo.enter_context(torch.compiler.set_stance("force_eager"))  # Compiling anew would take longer.
        for wrapper in change.wrappers:
            undo.enter_context(parallel.bypassed(wrapper))
        for module in parts.modules:
            assign(undo, module.value, training=False)

        # A look-up with `max_norm` shortens the rows that it reads, and some models normalise their tables.
        for tensor in (part.value for part in parts.tensors):
            if tensor.layout == torch.strided and not tensor.is_meta:
                undo.callback(_restore, tensor, tensor.detach().clone())

        for table in (share.table for share in shares):
            assign(undo, table.tensor, requires_grad=True)
            if table.module is not None:
                assign(undo, table.module, scale_grad_by_freq=False)
            if isinstance(table.module, nn.Embedding) and not table.tensor.is_complex():
                assign(undo, table.module, sparse=True)  # A gradient then costs its own rows alone.
        yield


def _restore(tensor: Tensor, saved: Tensor) -> None:
    if tensor.shape == saved.shape and not torch.equal(tensor, saved):
        tensor.data.copy_(saved)
