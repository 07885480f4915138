"""A table whose new rows are being moved, and the edges that a model scores with it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..data.arcs import places
from ..utils.waits import marked

# From edges' ids, and a source and a target in place of each one's own, to how likely the model finds them.
# The three broadcast to one shape, which is that of the result.
Score = Callable[[Tensor, Tensor, Tensor], Tensor]
Loss = Callable[[Tensor], Tensor]  # From edges' ids to their mean loss.


class Rows:
    """The rows of all nodes. Those of the new nodes can be replaced, and the old ones are only read.

    Attributes:
        new_ids: The new nodes in ascending order, [new]. A new node's *place* is its index here.
        place: Each node's place, or -1 for an old one, [nodes].
        new: The new nodes' present rows, [new, columns], in 32 bits or more.
    """

    def __init__(
        self, x: Tensor, new_mask: Tensor, new: Tensor, constrain: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        """`x` has a row for each old node at its id. `constrain` gives the nearest new rows allowed."""
        self._x = x
        self._constrain = constrain
        self.new_mask = new_mask
        self.new_ids = marked(new_mask)
        self.place = places(self.new_ids, len(new_mask))
        self.new = new.to(torch.promote_types(new.dtype, torch.float32))
        self._varied: tuple[slice, Tensor] | None = None

    def write(self, new: Tensor) -> Tensor:
        """Replace the new rows by the nearest to `new`, [new, columns], that are allowed. Return those."""
        self.new = new if self._constrain is None else self._constrain(new)
        return self.new

    def __getitem__(self, ids: Tensor) -> Tensor:
        """The rows of the nodes `ids`, as [*ids.shape, columns]."""
        flat = ids.flatten()
        rows = self._x.index_select(0, flat.clamp_max(len(self._x) - 1)).to(self.new.dtype)
        at_new = marked(self.new_mask[flat])
        place = self.place[flat[at_new]]
        new_rows = self.new.index_select(0, place)
        if self._varied is not None:
            some, varied = self._varied
            at_varied = marked((place >= some.start) & (place < some.stop))
            if len(at_varied):  # Or autograd would take a gradient to all these rows for nothing.
                new_rows.index_copy_(0, at_varied, varied.index_select(0, place[at_varied] - some.start))
        return rows.index_copy_(0, at_new, new_rows).view(*ids.shape, rows.size(1))

    def inner_products(self, _edges: Tensor, source: Tensor, target: Tensor) -> Tensor:
        """The `Score` of a model that has no other."""
        return torch.einsum("...c,...c->...", self[source], self[target])

    def gradient(self, value: Callable[[], Tensor], some: slice) -> Tensor:
        """The gradient of the number `value()` to the new rows at the places `some`, as [some, columns]."""
        with self._varying(some) as varied:
            total = value()
            if not total.requires_grad:  # It has read none of those rows.
                return torch.zeros_like(varied)
            return torch.autograd.grad(total, varied)[0]

    @contextmanager
    def _varying(self, some: slice) -> Iterator[Tensor]:
        """Give a block the new rows at the places `some` as a leaf of autograd, from which look-ups read."""
        varied = self.new[some].detach().requires_grad_()
        self._varied = some, varied
        try:
            with torch.enable_grad():
                yield varied
        finally:
            self._varied = None


@dataclass(frozen=True)
class Links:
    """The edges that one function scores: those of one type, or all facts of a knowledge graph.

    Attributes:
        ids: Their places among all edges of the graph, [edges].
        ends: Their sources and targets, [2, edges].
        can_be: Which nodes could be a source, and which a target, [2, nodes].
        score: The model's score.
        relation: Each one's relation, [edges], if they are facts.
        weight: Each one's weight, [edges], if they differ.
        asking_ends: The ends from which the model is asked in use. Users ask for items; facts go both ways.
        is_mutual: Whether an edge also leads back, as in an undirected graph of one kind of node.
    """

    ids: Tensor
    ends: Tensor
    can_be: Tensor
    score: Score
    relation: Tensor | None = None
    weight: Tensor | None = None
    asking_ends: tuple[int, ...] = (0,)
    is_mutual: bool = False

    def where(self, chosen: Tensor) -> "Links":
        """Only the edges that `chosen` marks or lists."""
        return replace(
            self,
            ids=self.ids[chosen],
            ends=self.ends[:, chosen],
            relation=None if self.relation is None else self.relation[chosen],
            weight=None if self.weight is None else self.weight[chosen],
        )

    def scores_from(self, end: int, edges: Tensor, asker: Tensor, answer: Tensor) -> Tensor:
        """The `score` of the `edges` with `asker` at the `end` 0 or 1, and `answer` at the other."""
        return self.score(edges, answer, asker) if end else self.score(edges, asker, answer)
