"""A model's own loss and score, as functions of its new rows that are safe to call.

They are the user's code. It may change the model as it runs, draw random numbers, overflow in half precision
or give NaN. Whatever refines the new rows calls it through `guarded`, and need not think of any of that.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..utils import checks
from ..utils.modules import seeded
from . import layout, parallel
from .change import Change
from .gradient import Gradient
from .layout import Share
from .resizing import assign

Loss = Callable[[Tensor], Tensor]  # From edges' ids to their mean loss.
Score = Callable[[Tensor, Tensor, Tensor], Tensor]  # From edges' ids, and a head and a tail for each.

# The gradients of a mean over many edges would underflow in float16, so the loss is scaled by the first of
# these at which nothing overflows. In wider types, a power of two changes no bit of the result.
_LOSS_SCALES = (4096, 256, 16, 1)


@dataclass(frozen=True)
class Batch:
    """Some edges' ids, and how much their mean loss weighs."""

    ids: Tensor
    weight: float


class Objective:
    """The loss and the score of a model whose new rows are being refined. Get one from `guarded`.

    New rows have the shape [new nodes, columns], and the model's constraints are applied to them here.
    """

    def __init__(self, shares: list[Share], loss: Loss, score: Score | None) -> None:
        self._shares = shares
        self._loss = loss
        self._score = score
        self._gradient = Gradient(shares)
        self._loss_scales = list(_LOSS_SCALES)

    @property
    def has_score(self) -> bool:
        return self._score is not None

    def write(self, rows: Tensor) -> None:
        """Put the new rows in the tables, where the loss and the score will see them."""
        layout.write(self._shares, layout.constrained(self._shares, rows))

    def gradient(self, rows: Tensor, batches: Sequence[Batch]) -> Tensor:
        """The gradient to the new `rows`, which were last written, of the batches' weighted sum of losses."""
        with torch.enable_grad():
            free = rows.detach().requires_grad_()
            allowed = layout.constrained(self._shares, free)
        total_weight = sum(batch.weight for batch in batches)
        while self._loss_scales:
            scale = self._loss_scales[0] / total_weight
            scaled = self._gradient(partial(self._weighted_loss, batches, scale), allowed)
            (scaled,) = torch.autograd.grad(allowed, free, scaled)
            if bool(scaled.isfinite().all()):
                return scaled / scale
            del self._loss_scales[0]
        raise InputError("The loss has a gradient that is not finite. Mend it, or pass refine_steps=0.")

    def mean_loss(self, ids: Tensor) -> float:
        """The loss on these edges, as a number to judge by."""
        loss = self._checked_loss(ids)
        if not bool(loss.isfinite()):
            raise InputError(
                f"loss gave {float(loss)}, so held-out edges cannot say how far to refine. A batch may have "
                "only new edges, only old ones, or none of some edge type, and a mean over no edges is NaN. "
                "Mend the loss, or pass refine_steps."
            )
        return float(loss)

    def scores(self, ids: Tensor, head: Tensor, tail: Tensor) -> Tensor:
        """How likely the model finds each of these edges with the given head and tail in place of its own."""
        assert self._score is not None
        scores = self._score(ids, head, tail)
        if bool(scores.isnan().any()):
            raise InputError(
                "The model gives some edges a score of NaN, so held-out edges cannot say how far to refine. "
                "Look for NaN in its parameters."
            )
        return scores

    def _weighted_loss(self, batches: Sequence[Batch], scale: float) -> Tensor:
        return torch.stack([scale * batch.weight * self._checked_loss(batch.ids) for batch in batches]).sum()

    def _checked_loss(self, ids: Tensor) -> Tensor:
        loss = self._loss(ids)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise InputError(f"loss must return the mean loss as a tensor, but gave {checks.describe(loss)}.")
        return loss.reshape(()).to(torch.promote_types(loss.dtype, torch.float32))


@contextmanager
def guarded(
    change: Change, shares: list[Share], loss: Loss, score: Score | None, seed: int
) -> Iterator[Objective]:
    """Lend the model's loss and score to a block, in evaluation mode and with all generators seeded.

    Afterwards every tensor of the model holds what it held before, the new rows too.
    """
    with ExitStack() as undo:
        undo.enter_context(seeded(seed, shares[0].ids.device))
        undo.enter_context(torch.compiler.set_stance("force_eager"))  # Compiling anew would take longer.
        for wrapper in change.wrappers:
            undo.enter_context(parallel.bypassed(wrapper))
        for module in change.parts.modules:
            assign(undo, module.value, training=False)

        # A look-up with `max_norm` shortens the rows that it reads, and some models normalise their tables.
        for tensor in (part.value for part in change.parts.tensors):
            if tensor.layout == torch.strided and not tensor.is_meta:
                undo.callback(_restore, tensor, tensor.detach().clone())

        for table in (share.table for share in shares):
            assign(undo, table.tensor, requires_grad=True)
            if table.module is not None:
                assign(undo, table.module, scale_grad_by_freq=False)
            if isinstance(table.module, nn.Embedding) and not table.tensor.is_complex():
                assign(undo, table.module, sparse=True)  # A gradient then costs its own rows alone.
        yield Objective(shares, loss, score)


def _restore(tensor: Tensor, saved: Tensor) -> None:
    if tensor.shape == saved.shape and not torch.equal(tensor, saved):
        tensor.data.copy_(saved)
