"""Per-node state, and the check that a table's rows are the ones it belongs to.

A graph has N nodes. The caller's table `x` has a row of d numbers for each of the first ones, old or new.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..errors import InputError
from ..linalg import tables
from ..utils import checks
from ..utils.pieces import in_pieces, rows_per_piece, sliced
from ..utils.waits import counts, marked
from .part import Part

UNSEEN = -1  # The `fit_id` of a node without stored state. It indexes each vector's last, default entry.
_RELATIVE_TOLERANCE = 0.004  # Of a signature, beside `tolerance`: the step of bfloat16.
_WILD_MOVE = 3000  # In tolerances: 30 times the rows' spread. Only a wild cell moves a row so far.

# Completes a sum over the columns that this process holds to the sum over all of the table's columns.
Total = Callable[[Tensor], Tensor]


def _is_total_already(partial: Tensor) -> Tensor:
    return partial


def _working_dtype(x: Tensor) -> torch.dtype:
    """Return the dtype to compute in for the real table `x`: its own, and float32 at least."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


@dataclass(frozen=True)
class OldRows:
    """A caller's table as the model sees it."""

    x: Tensor  # [rows, d]. It may lack the new nodes' rows.
    known: Tensor  # [N]: which nodes' rows are evidence.
    fit_id: Tensor  # [N]: each node's row in the table of `fit`, or UNSEEN.
    side: Tensor | None = None  # [N]: 1 or -1 for the known nodes of a bipartite graph, and 0 for others.
    node_type: Tensor | None = None  # [N]

    @property
    def dtype(self) -> torch.dtype:
        """The dtype to compute in."""
        return _working_dtype(self.x)

    def rows(self, ids: Tensor) -> Tensor:
        """Return a copy of the rows of the nodes `ids`, [n], as [n, d] in the dtype to compute in."""
        return self.x.index_select(0, ids).to(self.dtype)

    def hiding(self, ids: Tensor) -> "OldRows":
        """Return the same table with the nodes `ids`, [n], made to look new."""
        return replace(
            self,
            known=self.known.index_fill(0, ids, False),
            fit_id=self.fit_id.index_fill(0, ids, UNSEEN),
            side=None if self.side is None else self.side.index_fill(0, ids, 0),
        )

    def take(self, ids: Tensor) -> "OldRows":
        """Return the table of the nodes `ids`, [n], alone. They are numbered by their place in `ids`."""
        return OldRows(
            x=self.x.index_select(0, ids),
            known=self.known[ids],
            fit_id=self.fit_id[ids],
            side=None if self.side is None else self.side[ids],
            node_type=None if self.node_type is None else self.node_type[ids],
        )

    def kind(self, ids: Tensor) -> Tensor | None:
        """Return the type of each known node in `ids`, [n], or else its side as 0 or 1, or else None."""
        if self.node_type is not None:
            return self.node_type[ids]
        if self.side is not None:
            return (self.side[ids] > 0).long()
        return None


def with_default(values: Tensor, default: float) -> Tensor:
    """Append to the vector `values` the entry that `UNSEEN` indexes."""
    return torch.cat([values, values.new_full((1,), default)])


def project(x: Tensor, direction: Tensor, copy_to: Tensor | None = None) -> Tensor:
    """Return `x @ direction`, [rows], without converting a half-precision or memory-mapped table at once.

    With `copy_to`, the table is copied there too. Reading a large one takes longer than either job, so both
    are done in one pass. The product has no gradients, and the copy has.
    """
    dtype = _working_dtype(x)
    direction = direction.to(dtype)
    if copy_to is not None:
        if tables.can_copy_and_project(x):
            return tables.copy_and_project(x, direction, copy_to)
        copy_to.copy_(x)
    if x.requires_grad:
        x = x.detach()
    needs_no_room = x.dtype == dtype and not x.is_cpu
    step = None if needs_no_room else rows_per_piece(x.size(1), x.device)
    return in_pieces(lambda rows: sliced(x, rows).to(dtype) @ direction, len(x), step)


def zero_rows(x: Tensor, signature: Tensor, total: Total = _is_total_already) -> Tensor:
    """Return a mask, [rows], of the rows of `x` that are all zero.

    `signature`, [rows], is their projection on any direction. Only rows for which it is 0 are read.
    """
    is_zero = signature == 0
    candidates = marked(is_zero)
    if len(candidates) == 0:
        return is_zero
    step = rows_per_piece(x.size(1), x.device)
    nonzeros = in_pieces(lambda some: x[candidates[some]].count_nonzero(1), len(candidates), step)
    return is_zero.index_copy_(0, candidates, total(nonzeros) == 0)


class FittedRows(Part):
    """Vectors with one entry per row of the fitted table, and a last one for all other nodes.

    A row is recognised by its signature, its projection on `probe`. One that has changed since `fit`, as a
    refreshed node's has, counts as never seen.
    """

    by_column = ("probe",)

    probe: Tensor  # [d]: a random direction.
    tolerance: Tensor  # How far a signature may move, as by a trip through half precision or text.
    signature: Tensor  # [fitted rows + 1], and NaN where `fit` had no row.
    trusted: Tensor  # [fitted rows + 1]: which rows `fit` took as evidence.
    weight: Tensor | None  # [fitted rows + 1]: the node weights a before any training.
    side: Tensor | None  # [fitted rows + 1]: 1 or -1 in a bipartite graph, and 0 where it is not known.
    side_rule: Tensor | None  # [d + 1]: weights and a bias, which guess the side of a row from the row.

    def columns(self, block: slice) -> Self:
        cut = super().columns(block)
        if self.side_rule is not None:
            bias = self.side_rule[-1:]
            cut.side_rule = torch.cat([self.side_rule[block], bias])
        return cut

    def read(
        self,
        x: Tensor,
        new: Tensor,
        n_id: Tensor | None,
        trusted: Tensor | None,
        trust_zero_rows: bool,
        total: Total = _is_total_already,
        *,
        needs_evidence: bool = False,
        copy_to: Tensor | None = None,
        may_train: bool = False,
    ) -> OldRows:
        """Check that the old rows of `x` are finite and mostly those of `fit`, and look up their state.

        Args:
            x: The caller's table, [rows, d].
            new: A mask of the new nodes, [N]. Their rows in `x` may hold anything.
            n_id: The id that each node had in `fit`, [N], if that is not its place.
            trusted: Which rows are evidence, [rows]. By default those are that were so in `fit`, and any
                that `fit` never saw, unless it has a wild value in place of one that `fit` saw.
            trust_zero_rows: Whether a row that `fit` never saw is evidence even if it is all zero.
            total: Completes a sum over columns, if `x` has only some of them.
            needs_evidence: Refuse a table of which no row is evidence.
            copy_to: Where to copy `x`, [rows, d], in the same pass.
            may_train: Whether the table may be in training. Its rows move then, and are known by their ids.
        """
        rows = slice(len(x))
        signature = total(project(x, self.probe, copy_to))
        if n_id is None and not may_train and self._can_be_as_fitted(x):
            # Nearly always no old row has changed, which takes far fewer operations to see.
            table = self._as_fitted(x, new, trusted)
            is_new_or_same = self._matches(signature, self.signature[rows]) | sliced(new, rows)
            num_new_or_same, num_known = counts(is_new_or_same, sliced(table.known, rows))
            if num_new_or_same == len(x) and num_known > 0:
                return table

        old = ~sliced(new, rows)
        ids = torch.arange(len(x), device=x.device) if n_id is None else sliced(n_id, rows)
        num_fitted = len(self.signature) - 1
        are_in_order = n_id is None and len(x) <= num_fitted
        places = rows if are_in_order else ids.clamp_max(num_fitted)  # Of their entries in the vectors here.
        stored_signature = self.signature[places]
        was_trusted = self.trusted[places]
        same = old & self._matches(signature, stored_signature)
        comparable = old & was_trusted & ~stored_signature.isnan()
        if may_train and (n_id is not None or not self._trusts_any_row_past(len(x))):
            most_have_moved = 2 * (comparable & same).sum() < comparable.sum()
            is_in_training = most_have_moved | x.requires_grad
            same = same | (comparable & is_in_training)

        if trusted is None:
            trusted_if_unseen = old if trust_zero_rows else ~zero_rows(x, signature, total)
            trusted_if_unseen = trusted_if_unseen & ~self._have_gone_wild(signature, stored_signature)
            trusted = torch.where(same, was_trusted, trusted_if_unseen)
        known = old & trusted
        _check_rows(signature, old, comparable, same, known, needs_evidence)

        side = None
        if self.side is not None and self.side_rule is not None:
            stored_side = self.side[places]
            guessed_side = _guess_sides(x, self.side_rule, total).to(stored_side)
            side = torch.where(same & (stored_side != 0), stored_side, guessed_side)
            side = _padded(side * known, len(new), 0)
        fit_id = ids.masked_fill(~(same & known), UNSEEN)
        return OldRows(x, _padded(known, len(new), 0), _padded(fit_id, len(new), UNSEEN), side)

    def as_fitted(self, x: Tensor, new: Tensor, trusted: Tensor | None) -> OldRows | None:
        """Return what `read` would if no old row of `x` has changed since `fit`, without reading any row.

        Returns None if that cannot be said without them, as where `fit` had no row for some old node.
        """
        if not self._can_be_as_fitted(x):
            return None
        is_old_but_unseen = self.signature[: len(x)].isnan() & ~new[: len(x)]
        if is_old_but_unseen.any():
            return None
        return self._as_fitted(x, new, trusted)

    def are_unchanged(self, x: Tensor, ids: Tensor) -> bool:
        """Whether the rows of `x` with these `ids`, [n], are as they were in `fit`."""

        def check(some: slice) -> Tensor:
            some_ids = sliced(ids, some)
            return self._matches(project(x[some_ids], self.probe), self.signature[some_ids])

        step = rows_per_piece(x.size(1), x.device)
        return bool(in_pieces(check, len(ids), step).all())

    def _can_be_as_fitted(self, x: Tensor) -> bool:
        """Whether `fit` had as many rows as `x` has, and no sides, which are partly read off the rows."""
        return self.side is None and len(x) < len(self.signature)

    def _as_fitted(self, x: Tensor, new: Tensor, trusted: Tensor | None) -> OldRows:
        """Return the table in which each old row of `x` is taken to be the one that `fit` had there."""
        if trusted is None:
            trusted = self.trusted[: len(x)]
        known = _padded(trusted, len(new), 0) > new  # Trusted and not new, in one operation.
        fit_id = torch.where(known, torch.arange(len(new), device=x.device), UNSEEN)
        return OldRows(x, known, fit_id)

    def _trusts_any_row_past(self, num_rows: int) -> bool:
        """Whether `fit` had evidence beyond its first `num_rows` rows, so that those are only a part."""
        return bool(self.trusted[num_rows:-1].any())

    def _matches(self, signature: Tensor, stored: Tensor) -> Tensor:
        """Return a mask, [n], of where two vectors of signatures agree within the tolerance. NaN does not."""
        return (signature - stored).abs() <= self.tolerance.add(stored.abs(), alpha=_RELATIVE_TOLERANCE)

    def _have_gone_wild(self, signature: Tensor, stored: Tensor) -> Tensor:
        """Return a mask, [n], of the rows whose `signature` is absurdly far from the `stored` one."""
        rows_have_spread = self.tolerance > 1e-29
        return ((signature - stored).abs() > _WILD_MOVE * self.tolerance) & rows_have_spread


def _guess_sides(x: Tensor, rule: Tensor, total: Total) -> Tensor:
    """Return 1 or -1 for each row of `x`, by the sign of a linear `rule`, [d + 1], that ends in its bias."""
    weights = rule[:-1]
    bias = rule[-1]
    leaning = total(project(x, weights)) + bias
    return torch.where(leaning > 0, 1, -1)


def _padded(values: Tensor, length: int, fill: int) -> Tensor:
    """Return the vector `values` with `fill` appended up to `length`, or itself if it is that long."""
    missing = length - len(values)
    return pad(values, (0, missing), value=fill) if missing else values


def _check_rows(
    signature: Tensor, old: Tensor, comparable: Tensor, same: Tensor, known: Tensor, needs_evidence: bool
) -> None:
    """Refuse old rows that are not finite, a table that `fit` did not see, or one without evidence.

    `signature` is each row's projection. The masks, [rows], mark the old rows, those that can be compared
    with a row of `fit`, those that equal theirs, and those that are evidence. One wait serves all checks.
    """
    old_and_finite = old & (signature.abs() < torch.inf)
    num_old, num_finite, num_same, num_compared, num_known = counts(
        old, old_and_finite, comparable & same, comparable, known
    )
    if num_finite < num_old:
        checks.finite_old_rows(old_and_finite | ~old)
    if 2 * num_same < num_compared:
        raise InputError(
            f"x is not the table that this model was fitted on: {num_compared - num_same:,} of "
            f"{num_compared:,} old rows differ. Refit the model on x, or pass n_id if x holds some of its "
            "rows or another order. Ahead of a PyG loader that sets none, set "
            "data.n_id = torch.arange(data.num_nodes)."
        )
    if needs_evidence and num_known == 0:
        raise checks.no_evidence()
