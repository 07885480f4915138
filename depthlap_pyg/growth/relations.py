"""Rows for the relations that a grown knowledge graph has and its model lacks."""

from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..refining import by_loss
from ..refining.descent import descend
from ..refining.rows import Loss
from . import layout
from .layout import Layout, Share
from .objective import RowsInTables
from .resizing import RowMap
from .table import Table

STEPS = 60
_RENUMBER = "Keep the numbers that the model has for its relations, and count the new ones on from there."


@dataclass(frozen=True)
class NewRelations:
    """The relations of a graph's facts from `num_old` on. A relation's row has all its tables side by side.

    Attributes:
        tables: Those with a row for each relation, or two if the model has inverses.
        relation: Each fact's, [facts].
        num_old: How many relations the model knows.
        num_all: How many it is to know.
    """

    tables: list[Table]
    relation: Tensor
    num_old: int
    num_all: int

    @classmethod
    def of(cls, tables: Layout, relation: Tensor, model: object) -> "NewRelations | None":
        """Check the facts' `relation` against a `model` and its `tables`. Return None if none is new."""
        num_old = tables.description.num_relations
        assert num_old is not None
        counts = relation.bincount(minlength=num_old)
        if len(counts) == num_old:
            return None
        found = (
            f"edge_type goes up to {len(counts) - 1:,}, and the model's number of relations is {num_old:,}"
        )
        description = tables.description
        if not tables.relations or (description.loss is None and description.score is None):
            raise InputError(
                f"{found}. Nothing says how a {type(model).__name__} gets a new one. Leave those facts "
                "out, or give its Tables the relations, and a loss or a score."
            )
        has_inverses = any(len(table) == 2 * num_old for table in tables.relations)
        if has_inverses and len(counts) <= 2 * num_old:
            forward, inverse = torch.nn.functional.pad(counts, (0, len(counts) % 2)).view(-1, 2).T
            if not bool(inverse.any()) or torch.equal(forward, inverse):
                raise InputError(
                    f"{found}. These numbers leave room for inverses. Pass those of mapped_triples."
                )
        if 2 * int(counts[num_old:].count_nonzero()) < len(counts) - num_old:
            raise InputError(f"{found}, but most numbers in between have no fact. {_RENUMBER}")
        return cls(tables.relations, relation, num_old, len(counts))

    def row_maps(self) -> dict[Tensor, RowMap]:
        """Where the rows of each table go. Call it before they are resized."""
        return {
            table.tensor: RowMap.appending(
                len(table), len(table) // self.num_old * self.num_all, self.relation.device
            )
            for table in self.tables
        }

    def shares(self) -> list[Share]:
        """Which of the resized tables holds which part of the new relations' rows."""
        found = []
        column = 0
        new = torch.arange(self.num_old, self.num_all, device=self.relation.device)
        for table in self.tables:
            rows_each = len(table) // self.num_all
            for direction in range(rows_each):
                columns = slice(column, column + table.width)
                found.append(Share(table, rows_each * new + direction, slice(0, len(new)), columns))
                column += table.width
        return found


class RelationLearner:
    """Moves the rows of new relations by the model's loss on their facts. Use it within `guarded`.

    They start at the old relations' mean, and are as doubtful as those are spread.
    """

    def __init__(self, new: NewRelations, loss: Loss, seed: int) -> None:
        self._new = new
        self._loss = loss
        self._rng = np.random.default_rng(seed)
        device = new.relation.device
        pieces = []
        doubts = []
        for table in new.tables:
            columns = table.as_columns(table.tensor.detach()).to(device)
            old = columns.reshape(new.num_all, -1)[: new.num_old]
            old = old.to(torch.promote_types(old.dtype, torch.float32))
            # A few relations show no spread by column, and a single one none at all.
            spread = (old.square().mean() if new.num_old == 1 else old.var(0).mean()).sqrt()
            pieces.append(old)
            doubts.append(spread.expand(old.size(1)))
        old_rows = torch.cat(pieces, 1)
        start = old_rows.mean(0).repeat(new.num_all - new.num_old, 1)
        self._doubt = torch.cat(doubts).expand_as(start)
        is_new = torch.arange(new.num_all, device=device) >= new.num_old
        shares = new.shares()
        self.rows = RowsInTables(old_rows, is_new, start, shares, partial(layout.constrained, shares))
        self.rows.write(start)

    def learn(self, share_of_doubt: float) -> None:
        """Descend from the present rows, against the entities' present ones, with so much doubt left."""
        relation = self._new.relation
        is_new = relation >= self._new.num_old
        doubt = share_of_doubt * self._doubt
        task = by_loss.task(self.rows, self._loss, relation[None], is_new, self.rows.new, doubt, self._rng)
        self.rows.write(next(islice(descend(self.rows, task), STEPS, None)))
