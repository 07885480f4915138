"""A loss's gradient to the new rows alone, at a cost that follows its look-ups and not the tables."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..utils.waits import marked
from .layout import Share


class Gradient:
    """Collects a loss's gradient in one small tensor, from which look-ups take their new rows.

    The tables' own sparse gradients would do, but adding them up takes longer than the loss does.
    """

    def __init__(self, shares: list[Share]) -> None:
        self._shares = shares
        # For each share of an embedding, every row's place among the new rows, or -1.
        self._places: dict[nn.Module, list[tuple[Share, Tensor]]] = {}
        for share in shares:
            module = share.table.module
            # Another `forward` may return more than the rows.
            is_plain = module is not None and type(module).forward is nn.Embedding.forward
            if module is not None and is_plain and not share.table.tensor.is_complex():
                place = share.ids.new_full((len(share.table),), -1)
                place[share.ids] = torch.arange(share.nodes.start, share.nodes.stop, device=place.device)
                self._places.setdefault(module, []).append((share, place))

    @torch.enable_grad()
    def __call__(self, loss: Callable[[], Tensor], rows: Tensor, first: int = 0) -> Tensor:
        """The gradient of `loss()` to some new `rows`, both of shape [rows, columns].

        They are those from the place `first` on, and require a gradient. The tables must hold them too, since
        a loss may also read their tensors directly.
        """
        sources = [rows, *(share.table.tensor for share in self._shares)]
        with ExitStack() as hooks:
            for module in self._places:
                hook = partial(self._with_new_rows, rows, first)
                hooks.enter_context(module.register_forward_hook(hook, prepend=True, with_kwargs=True))
            total = loss()
            gradients = torch.autograd.grad(total, sources, allow_unused=True) if total.requires_grad else ()
        if all(gradient is None for gradient in gradients):
            raise InputError(
                "The loss or the score has no gradient to the tables. Compute it without detach."
            )

        of_look_ups, *of_tables = gradients
        out = torch.zeros_like(rows) if of_look_ups is None else of_look_ups
        for share, gradient in zip(self._shares, of_tables, strict=True):
            start = max(share.nodes.start, first)
            stop = min(share.nodes.stop, first + len(rows))
            if gradient is not None and start < stop:
                ids = share.ids[start - share.nodes.start : stop - share.nodes.start]
                of_new_rows = share.table.as_columns(
                    gradient.index_select(0, ids.to(gradient.device)).to_dense()
                )
                out[start - first : stop - first, share.columns] += share.unit * of_new_rows.to(out)
        return out

    def _with_new_rows(
        self,
        rows: Tensor,
        first: int,
        module: nn.Module,
        args: tuple[Tensor, ...],
        kwargs: dict[str, Tensor],
        found: Tensor,
    ) -> Tensor:
        """The rows that an embedding has `found`, in which the new ones are taken from `rows`."""
        (ids,) = (*args, *kwargs.values())
        flat = found.detach().view(-1, found.size(-1))
        for share, place in self._places[module]:
            wanted = place[ids.flatten()] - first
            new = marked((wanted >= 0) & (wanted < len(rows)))
            flat.index_copy_(0, new, share.in_own_unit(rows).index_select(0, wanted[new]).to(flat))
        return flat.view_as(found)
