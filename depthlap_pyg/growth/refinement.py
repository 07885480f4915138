"""The model's own loss as the likelihood, and DepthLap as the prior.

Over the new rows alone, it lowers

    (new edges) (their mean loss) + (old edges) (their mean loss) + c |row - inferred row|^2 / (2 variance)

New rows are the old edges' negatives, so the second term is what makes crowding them cost. A loss has no
natural scale, so no c suits all. It falls as one over the step, and the choice of steps then chooses it too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice

import torch
from torch import Tensor

from ..data.edges import Edges
from ..inference.result import Prediction
from ..utils.modules import seeded
from ..utils.sampling import FEWEST
from ..utils.waits import ids_of
from .objective import Batch, Objective

_PRIOR, _RATE = 0.2, 0.1  # c at the first step, and Adam's rate in standard deviations.
_BATCH, _BATCHES_PER_PASS = 2048, 8  # A step takes the larger: so many edges, or this part of the new ones.
STEPS = (0, 5, 10, 20, 40, 80)  # What held-out edges choose from.
_NEARLY = 0.01  # Fewer steps win if they are within this share of the best.
_HELD_SHARE, _RANKED, _RIVALS = 0.2, 512, 256

Done = Callable[[], object]


@dataclass(frozen=True)
class Refinement:
    """Descent on the new rows. Edges go by their place in the graph."""

    objective: Objective
    edges: Edges
    new_mask: Tensor  # The nodes that get a row.
    seed: int

    @cached_property
    def _new_and_old(self) -> list[Tensor]:
        touches = self.new_mask[self.edges.index].any(0)
        return ids_of(touches, ~touches)

    def merits(self, infer: Callable[[Tensor], Prediction], step_done: Done) -> dict[int, float]:
        """Try it without some new edges, and let those judge. `infer` takes a mask of the edges to use."""
        new, index = self._new_and_old[0], self.edges.index
        # Whole pairs are held out, or an edge's mirror image would give it away.
        pairs, pair = (index[:, new].amin(0) << 32 | index[:, new].amax(0)).unique(return_inverse=True)
        is_held = (torch.rand(len(pairs), device=new.device) < _HELD_SHARE)[pair]
        held = new[is_held]
        if len(held) < FEWEST:
            return {}
        start = infer(torch.ones_like(index[0], dtype=torch.bool).index_fill(0, held, False))
        descent = islice(self._descent(start, new[~is_held], step_done), STEPS[-1] + 1)
        return {step: self._merit(held) for step, _ in enumerate(descent) if step in STEPS}

    def run(self, start: Prediction, steps: int, step_done: Done) -> Tensor:
        """The new rows after so many steps, as [new nodes, columns]."""
        descent = self._descent(start, self._new_and_old[0], step_done)
        return next(islice(descent, steps, None), start.x)

    def _descent(self, start: Prediction, new: Tensor, step_done: Done) -> Iterator[Tensor]:
        """Put the start in the tables, and then each step's rows. They move in units of their doubt."""
        doubt = start.variance.sqrt()[:, None]
        shift = doubt.new_zeros(start.x.shape)
        adam = torch.optim.Adam([shift], _RATE)
        batch = max(_BATCH, len(new) // _BATCHES_PER_PASS)
        groups = [ids for ids in (new, self._new_and_old[1]) if len(ids)]
        if not groups:
            return
        for step in count(1):
            rows = start.x + doubt * shift
            self.objective.write(rows)
            yield rows
            batches = [Batch(_drawn(ids, batch), weight=len(ids)) for ids in groups]
            shift.grad = doubt * self.objective.gradient(rows, batches) + _PRIOR / step * shift
            with torch.device("cpu"):  # Adam counts its steps in a tensor on the default device.
                adam.step()
            step_done()

    def _merit(self, held: Tensor) -> float:
        """Over held-out edges for the new ones, and over old ones. Each call draws the same samples."""
        new, old = self._new_and_old
        with seeded(self.seed, held.device):
            total = len(new) * self._measure(held) + (len(old) and len(old) * self._measure(old))
        return total / (len(new) + len(old))

    def _measure(self, ids: Tensor) -> float:
        """The mean reciprocal rank from both ends, or else minus the loss, which says less of the ranks."""
        if not self.objective.has_score:
            return -self.objective.mean_loss(_drawn(ids, _BATCHES_PER_PASS * _BATCH))
        ranks = [
            self._ranks(some, end) for end in (0, 1) for some in _drawn(ids, _RANKED).split(_RANKED // 16)
        ]
        return float(torch.cat(ranks).reciprocal().mean())

    def _ranks(self, ids: Tensor, end: int) -> Tensor:
        """Of these edges, among copies that have a random node at one end and are no true edge."""
        ends = self.edges.index[:, ids, None].repeat(1, 1, 1 + _RIVALS)
        ends[end, :, 1:].random_(len(self.new_mask))
        ids, ends = ids.repeat_interleave(1 + _RIVALS), ends.flatten(1)
        scores = self.objective.scores(ids, *ends).view(-1, 1 + _RIVALS)
        keys = self._keys(ids, ends)
        true = self._true_keys
        is_false = true[torch.searchsorted(true, keys).clamp_max(len(true) - 1)] != keys
        return 1 + ((scores >= scores[:, :1]) & is_false.view_as(scores)).sum(1)

    def _keys(self, ids: Tensor | slice, ends: Tensor) -> Tensor:
        relation, size = self.edges.relation, len(self.new_mask)
        return ((0 if relation is None else relation[ids]) * size + ends[0]) * size + ends[1]

    @cached_property
    def _true_keys(self) -> Tensor:
        return self._keys(slice(None), self.edges.index).sort().values


def fewest_good(merits: dict[int, float]) -> int:
    best = max(merits.values(), default=0)
    return next((steps for steps, merit in merits.items() if merit >= best - _NEARLY * abs(best)), 0)


def _drawn(ids: Tensor, size: int) -> Tensor:
    return ids[torch.randint(len(ids), (size,), device=ids.device)]
