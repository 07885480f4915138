"""A loss's gradient to the new rows alone, at a cost that follows its look-ups and not the tables."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..utils.waits import ids_of
from .layout import Share


class Gradient:
    """Look-ups take their new rows from one small tensor, which so collects the gradient.

    The tables' own sparse gradients would do, but adding them up takes longer than the loss does.
    """

    def __init__(self, shares: list[Share]) -> None:
        self._shares = shares
        self._places: dict[nn.Embedding, list[tuple[Share, Tensor]]] = {}
        for share in shares:
            if type(share.table).forward is nn.Embedding.forward:  # Another may return more than the rows.
                place = share.ids.new_full((len(share.table.weight),), -1)
                place[share.ids] = torch.arange(share.nodes.start, share.nodes.stop, device=place.device)
                self._places.setdefault(share.table, []).append((share, place))

    @torch.enable_grad()
    def __call__(self, loss: Callable[[], Tensor], rows: Tensor) -> Tensor:
        """At the new `rows`, which the tables must hold too: a loss may also read their weights directly."""
        rows = rows.detach().requires_grad_()
        with ExitStack() as hooks:
            for table in self._places:
                hook = partial(self._looked_up, rows)
                hooks.enter_context(table.register_forward_hook(hook, prepend=True, with_kwargs=True))
            total, sources = loss(), [rows, *(share.table.weight for share in self._shares)]
            parts = torch.autograd.grad(total, sources, allow_unused=True) if total.requires_grad else ()
        if all(part is None for part in parts):
            raise InputError("loss has no gradient to the tables. Compute it from them, without detach.")
        out = torch.zeros_like(rows) if parts[0] is None else parts[0]
        for share, part in zip(self._shares, parts[1:], strict=True):
            if part is not None:
                out[share.nodes, share.columns] += part.index_select(0, share.ids).to_dense()
        return out

    def _looked_up(self, rows: Tensor, table: nn.Embedding, args: Any, kwargs: Any, found: Tensor) -> Tensor:
        ids, flat = [*args, *kwargs.values()][0].flatten(), found.detach().view(-1, found.size(-1))
        for share, place in self._places[table]:
            wanted = place[ids]
            (new,) = ids_of(wanted >= 0)
            flat.index_copy_(0, new, rows[:, share.columns].index_select(0, wanted[new]).to(flat))
        return flat.view_as(found)
