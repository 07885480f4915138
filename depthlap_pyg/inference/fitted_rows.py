"""Per-node state, and the check that a table's rows are the ones it belongs to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..errors import InputError
from ..linalg import tables
from ..utils import checks
from ..utils.pieces import in_pieces, rows_per_piece
from ..utils.waits import counts, marked
from .part import Part

UNSEEN = -1  # The `fit_id` of a node without stored state. It indexes each vector's last, default entry.
_RELATIVE_TOLERANCE = 0.004  # Of a signature, beside `tolerance`: the step of bfloat16.
_WILD_MOVE = 3000  # In tolerances: 30 times the rows' spread. Only a wild cell moves a row so far.

Total = Callable[[Tensor], Tensor]  # See `Predictor.total`.


@dataclass(frozen=True)
class OldRows:
    """A caller's rows as the model sees them. The vectors cover all nodes; `x` may lack new ones."""

    x: Tensor
    known: Tensor  # Which rows are evidence.
    fit_id: Tensor
    side: Tensor | None = None  # 1 or -1 for the known nodes of a bipartite graph, else 0.
    node_type: Tensor | None = None

    @property
    def dtype(self) -> torch.dtype:
        """The dtype to compute in."""
        return torch.promote_types(self.x.dtype, torch.float32)

    def rows(self, ids: Tensor) -> Tensor:
        return self.x.index_select(0, ids).to(self.dtype)

    def hiding(self, ids: Tensor) -> "OldRows":
        side = None if self.side is None else self.side.index_fill(0, ids, 0)
        known, fit_id = self.known.index_fill(0, ids, False), self.fit_id.index_fill(0, ids, UNSEEN)
        return replace(self, known=known, fit_id=fit_id, side=side)

    def take(self, ids: Tensor) -> "OldRows":
        side, node_type = (None if part is None else part[ids] for part in (self.side, self.node_type))
        return OldRows(self.x.index_select(0, ids), self.known[ids], self.fit_id[ids], side, node_type)

    def kind(self, ids: Tensor) -> Tensor | None:
        """The kind of known nodes."""
        if self.node_type is not None:
            return self.node_type[ids]
        return None if self.side is None else (self.side[ids] > 0).long()


def with_default(values: Tensor, default: float) -> Tensor:
    """`values`, and the entry that `UNSEEN` indexes."""
    return torch.cat([values, values.new_full((1,), default)])


def project(x: Tensor, direction: Tensor, copy_to: Tensor | None = None) -> Tensor:
    """`x @ direction`, without converting a half-precision or memory-mapped table all at once.

    With `copy_to`, the table is copied there too. Reading a large one takes longer than either job, so both
    are done in one pass.
    """
    dtype = torch.promote_types(x.dtype, torch.float32)
    direction = direction.to(dtype)
    if copy_to is not None:
        if tables.can_copy_and_project(x):
            return tables.copy_and_project(x, direction, copy_to)
        copy_to.copy_(x)
    needs_no_room = x.dtype == dtype and not x.is_cpu
    step = None if needs_no_room else rows_per_piece(x.size(1), x.device)
    return in_pieces(lambda rows: x[rows].detach().to(dtype) @ direction, len(x), step)


def zero_rows(x: Tensor, signature: Tensor, total: Total = lambda partial: partial) -> Tensor:
    """The mask of the rows of `x` that are all zero. Only those with a `signature` of 0 are read."""
    is_zero = signature == 0
    candidates = marked(is_zero)
    if len(candidates) == 0:
        return is_zero
    step = rows_per_piece(x.size(1), x.device)
    filled = in_pieces(lambda some: x[candidates[some]].count_nonzero(1), len(candidates), step)
    return is_zero.index_copy_(0, candidates, total(filled) == 0)


class FittedRows(Part):
    """Vectors with one entry per row of the fitted table, and a last one for all other nodes.

    A row is recognised by its signature, its projection on `probe`. One that has changed since `fit`, as a
    refreshed node's has, counts as never seen.
    """

    by_column = ("probe",)

    probe: Tensor  # [d]
    tolerance: Tensor  # How far a signature may move, as by a trip through half precision or text.
    signature: Tensor  # NaN where `fit` had no row.
    trusted: Tensor
    weight: Tensor | None  # The starting a.
    side: Tensor | None
    side_rule: Tensor | None  # [d + 1]: a linear guess at the side of a row that `fit` never saw.

    def columns(self, block: slice) -> Self:
        cut = super().columns(block)
        if self.side_rule is not None:
            cut.side_rule = torch.cat([self.side_rule[block], self.side_rule[-1:]])
        return cut

    def read(
        self,
        x: Tensor,
        new: Tensor,
        n_id: Tensor | None,
        trusted: Tensor | None,
        trust_zero_rows: bool,
        total: Total = lambda partial: partial,
        *,
        needs_evidence: bool = False,
        copy_to: Tensor | None = None,
        may_train: bool = False,
    ) -> OldRows:
        """Check the old rows of `x` and look up their state. `new` covers all nodes, `trusted` those of `x`.

        The rows of a table that `may_train` move, and are known by their ids instead.
        """
        signature = total(project(x, self.probe, copy_to))
        if n_id is None and not may_train and self._can_be_as_fitted(x):
            # Nearly always no old row has changed, which takes far fewer operations to see.
            table = self._as_fitted(x, new, trusted)
            fine = self._matches(signature, self.signature[: len(x)]) | new[: len(x)]
            num_fine, num_known = counts(fine, table.known[: len(x)])
            if num_fine == len(x) and num_known > 0:
                return table
        old = ~new[: len(x)]
        ids = torch.arange(len(x), device=x.device) if n_id is None else n_id[: len(x)]
        in_order = n_id is None and len(x) < len(self.signature)
        places = slice(len(x)) if in_order else ids.clamp_max(len(self.signature) - 1)
        stored = self.signature[places]
        was_trusted = self.trusted[places]
        same = old & self._matches(signature, stored)
        comparable = old & was_trusted & ~stored.isnan()
        if may_train and (n_id is not None or not bool(self.trusted[len(x) : -1].any())):
            has_moved = 2 * (comparable & same).sum() < comparable.sum()
            same = same | (comparable & (has_moved | x.requires_grad))
        if trusted is None:
            if_unseen = old if trust_zero_rows else ~zero_rows(x, signature, total)
            rows_have_spread = self.tolerance > 1e-29
            has_gone_wild = ((signature - stored).abs() > _WILD_MOVE * self.tolerance) & rows_have_spread
            trusted = torch.where(same, was_trusted, if_unseen & ~has_gone_wild)
        known = old & trusted

        sound = old & (signature.abs() < torch.inf)
        tallies = counts(old, sound, comparable & same, comparable, known)
        num_old, num_sound, num_same, num_compared, num_known = tallies
        if num_sound < num_old:
            checks.finite_old_rows(sound | ~old)
        self._check_same_table(num_same, num_compared)
        if needs_evidence and num_known == 0:
            raise checks.no_evidence()

        def padded(values: Tensor, fill: int) -> Tensor:
            return torch.nn.functional.pad(values, (0, len(new) - len(x)), value=fill)

        side = None
        if self.side is not None and self.side_rule is not None:
            stored_side = self.side[places]
            leaning = total(project(x, self.side_rule[:-1])) + self.side_rule[-1]
            guessed_side = torch.where(leaning > 0, 1, -1).to(stored_side)
            side = padded(torch.where(same & (stored_side != 0), stored_side, guessed_side) * known, 0)
        fit_id = ids.masked_fill(~(same & known), UNSEEN)
        return OldRows(x, padded(known, 0), padded(fit_id, UNSEEN), side)

    def as_fitted(self, x: Tensor, new: Tensor, trusted: Tensor | None) -> OldRows | None:
        """What `read` gives if no old row has changed, where that can be said without reading any."""
        if not self._can_be_as_fitted(x) or (self.signature[: len(x)].isnan() & ~new[: len(x)]).any():
            return None
        return self._as_fitted(x, new, trusted)

    def _can_be_as_fitted(self, x: Tensor) -> bool:
        """Whether `fit` had as many rows, and no sides, which are partly read off the rows."""
        return self.side is None and len(x) < len(self.signature)

    def _as_fitted(self, x: Tensor, new: Tensor, trusted: Tensor | None) -> OldRows:
        trusted = self.trusted[: len(x)] if trusted is None else trusted
        known = torch.nn.functional.pad(trusted, (0, len(new) - len(x))) & ~new
        return OldRows(x, known, torch.where(known, torch.arange(len(new), device=x.device), UNSEEN))

    def are_unchanged(self, x: Tensor, ids: Tensor) -> bool:
        """Whether the rows of `x` with these ids are as they were in `fit`."""

        def check(some: slice) -> Tensor:
            return self._matches(project(x[ids[some]], self.probe), self.signature[ids[some]])

        return bool(in_pieces(check, len(ids), rows_per_piece(x.size(1), x.device)).all())

    def _matches(self, signature: Tensor, stored: Tensor) -> Tensor:
        return (signature - stored).abs() <= self.tolerance.add(stored.abs(), alpha=_RELATIVE_TOLERANCE)

    @staticmethod
    def _check_same_table(same: int, compared: int) -> None:
        if 2 * same < compared:
            raise InputError(
                f"x is not the table that this model was fitted on: {compared - same:,} of {compared:,} old "
                "rows differ. Refit the model on x, or pass n_id if x holds some of its rows or another "
                "order. Ahead of a PyG loader that sets none, set data.n_id = torch.arange(data.num_nodes)."
            )
