"""Where a model ranks the true ends of some edges among thousands of nodes, from a few hundred scores each.

Crowding happens in the first places of a ranking, which a sample of rivals does not show. So the scores of
a sample only serve to guess all others from their rows, and the model then scores the best of those guesses.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.arcs import places
from ..utils.pieces import in_pieces, rows_per_piece
from .paths import ranges
from .rows import Links, Rows

SAMPLED = 192  # The rivals that are scored for every question,
SHORTLIST = 48  # and those that are scored because they seem to be the best for it.
_PAIRS_IN_CACHE = 2**19  # Numbers in the rows of the pairs that a CPU scores at once.


@dataclass(frozen=True)
class Questions:
    """Edges that are asked from one end. The rivals of each are the nodes that are no true answer to it.

    Attributes:
        asked: The edges.
        end: 0 if their sources ask for the target, and 1 if their targets ask for the source.
        pool: The nodes that may be rivals, in random order, [pool].
        is_true: Which of those answer each question in some edge of the graph, [questions, pool].
    """

    asked: Links
    end: int
    pool: Tensor
    is_true: Tensor

    @classmethod
    def of(cls, links: Links, chosen: Tensor, end: int, pool: Tensor) -> "Questions":
        """Ask the edges at the places `chosen` in `links`, whose other edges are true answers too."""
        asked = links.where(chosen)
        column = places(pool, links.can_be.size(1))

        asks = torch.zeros_like(links.can_be[0]).index_fill_(0, asked.ends[end], True)
        wanted = _keys(asked, end)
        is_true = torch.zeros(len(wanted), len(pool), dtype=torch.bool, device=pool.device)
        for own_end in (0, 1) if links.is_mutual else (end,):
            near = links.where(asks[links.ends[own_end]] & (column[links.ends[1 - own_end]] >= 0))
            keys, order = _keys(near, own_end).sort()
            first = torch.searchsorted(keys, wanted)
            question, entry = ranges(first, torch.searchsorted(keys, wanted, right=True) - first)
            is_true[question, column[near.ends[1 - own_end, order[entry]]]] = True
        return cls(asked, end, pool, is_true)

    def reciprocal_ranks(self, rows: Rows) -> Tensor:
        """One over the rank of each true answer under the present `rows`, [questions]. A tie ranks last."""
        bar = self._scores(rows, self.asked.ends[1 - self.end, :, None])
        is_exact = len(self.pool) <= SAMPLED + SHORTLIST
        sampled = self.pool if is_exact else self.pool[:SAMPLED]
        scores = self._scores(rows, sampled.expand(len(bar), -1))
        ahead = (scores >= bar) & ~self.is_true[:, : len(sampled)]
        if is_exact:
            return 1 / (1 + ahead.sum(1))

        best = self._shortlist(rows, scores)
        listed_ahead = (self._scores(rows, self.pool[best]) >= bar) & ~self.is_true.gather(1, best)
        # The sample stands for all that are not on the shortlist. The last column takes the other marks.
        ahead = torch.nn.functional.pad(ahead, (0, 1)).scatter_(1, best.clamp_max(SAMPLED), False)
        return 1 / (1 + listed_ahead.sum(1) + ahead.sum(1) * len(self.pool) / SAMPLED)

    def _shortlist(self, rows: Rows, scores: Tensor) -> Tensor:
        """The places in the pool of each question's likely best rivals, as [questions, SHORTLIST].

        The sample's `scores`, [questions, SAMPLED], are regressed on the rows and their squared lengths. That
        is exact for an inner product and for a squared distance.
        """
        features = rows[self.pool].float()
        features = features - features.mean(0)
        features = features / features.square().sum(1).mean().sqrt().clamp_min(1e-30)
        squares = features.square().sum(1, keepdim=True)
        features = torch.cat([features, squares - 1, torch.ones_like(squares)], 1)
        known = features[:SAMPLED].double()
        gram = known @ known.T + 0.01 * torch.eye(SAMPLED, dtype=known.dtype, device=known.device)
        scores = scores.nan_to_num(neginf=0, posinf=0).double()
        slopes = ((scores - scores.mean(1, keepdim=True)) @ torch.linalg.solve_ex(gram, known).result).float()

        def best(some: slice) -> Tensor:
            guesses = (slopes[some] @ features.T).masked_fill_(self.is_true[some], -torch.inf)
            return guesses.topk(SHORTLIST, sorted=False).indices

        return in_pieces(best, len(slopes), rows_per_piece(4 * len(features), features.device))

    def _scores(self, rows: Rows, answers: Tensor) -> Tensor:
        """The model's scores for the `answers`, [questions, answers]."""

        def scores(some: slice) -> Tensor:
            asker = self.asked.ends[self.end, some, None]
            return self.asked.scores_from(self.end, self.asked.ids[some, None], asker, answers[some])

        numbers = max(1, answers.size(1)) * rows.new.size(1)
        step = (
            max(1, _PAIRS_IN_CACHE // numbers) if answers.is_cpu else rows_per_piece(numbers, answers.device)
        )
        return in_pieces(scores, len(answers), step)


def _keys(links: Links, end: int) -> Tensor:
    """A number for each edge, which is the same for edges that ask the same question from this end."""
    return links.ends[end] if links.relation is None else links.relation << 32 | links.ends[end]
