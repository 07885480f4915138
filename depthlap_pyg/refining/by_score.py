"""What moves new rows where a model gives only its score: a softmax over the nodes that they could link to.

A new node's own edges, and those that its teachers suggest, should outscore the pairs that it does not have.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from ..utils.pieces import rows_per_piece
from . import like_nodes
from .descent import Task
from .like_nodes import Lesson
from .paths import even_pieces
from .rows import Links, Rows

GUESSED_EDGES = 40  # All of a node's guesses together count as so many edges.
HOLD = 0.5
LEVEL = 0.2  # For each edge, how firmly a new node is held to the scores of old ones with as many edges.
RIVALS = 128  # The nodes that stand for all others in one step.
_FOR_TEMPERATURE = 1024  # Askers.
_ABSENT = -1e9  # The score of a pair that is not to count.


class Teaching(NamedTuple):
    """The descent that teachers ask for, and from 0 to 1 how much new nodes' edges differ from old ones'."""

    task: Task
    unlikeness: float


def teaching(
    rows: Rows,
    all_links: Sequence[Links],
    posterior: Tensor,
    moving: Tensor,
    known: Tensor,
    rng: np.random.Generator,
) -> Teaching:
    """Start the new rows at their teachers', and move them by the scores of `all_links`.

    `moving` and `known`, [nodes], mark the new nodes to teach, and the old ones that may teach. A new node
    that is not taught keeps its row of `posterior`, [new, columns].
    """
    sides = []
    for links in all_links:
        for end in (0,) if links.is_mutual else (0, 1):
            pairs = links.ends.flip(0) if end else links.ends
            weight = links.weight
            if links.is_mutual:
                pairs = torch.cat([pairs, pairs.flip(0)], 1)
                weight = None if weight is None else weight.repeat(2)
            asks = moving & links.can_be[end]
            lesson = like_nodes.teach(rows, pairs, weight, asks, known, rng) if bool(asks.any()) else None
            if lesson is not None:
                sides.append(_Side(rows, links, end, lesson))

    # A node with several types of edge has a lesson from each, which counts by its number of edges.
    start = posterior.clone()
    doubt = torch.zeros_like(posterior)
    edges = torch.zeros_like(posterior[:, :1])
    for side in sides:
        more = side.lesson.shown.rowptr.diff()[:, None].to(edges)
        edges[side.places] += more
        start[side.places] = start[side.places].lerp(side.lesson.start, more / edges[side.places])
        doubt[side.places] = side.lesson.doubt
    start = rows.write(start)
    for side in sides:
        side.fit_temperature(rng)

    def gradient() -> Tensor:
        total = torch.zeros_like(start)
        for side in sides:
            side.add_gradient(total, rng)
        return total

    unlikeness = max((float(side.lesson.unlikeness) for side in sides), default=0.0)
    return Teaching(Task(start, doubt, gradient, HOLD), unlikeness)


class _Piece(NamedTuple):
    """A run of a lesson's askers, their entries in its `shown`, and the places that hold their rows."""

    askers: slice
    entries: slice
    places: slice


class _Rivals(NamedTuple):
    """Nodes in ascending order, and the logarithm of how many nodes each stands for. Both are [RIVALS]."""

    ids: Tensor
    log_count: Tensor


class _Scores(NamedTuple):
    """The model's scores for some askers. A pair that must not count has `_ABSENT`."""

    shown: Tensor  # [entries]
    owner: Tensor  # [entries]: the asker of each.
    guessed: Tensor  # [askers, guesses]
    rivals: Tensor  # [askers, RIVALS]
    everyone: Tensor  # The same, with no pair left out.


class _Side:
    """The new nodes at one end of some links, as they rank the nodes at the other end."""

    def __init__(self, rows: Rows, links: Links, end: int, lesson: Lesson) -> None:
        self.lesson = lesson
        self.places = rows.place[lesson.askers]
        self._rows = rows
        self._degree = lesson.shown.rowptr.diff()
        self._score = partial(links.scores_from, end, links.ids[:1])
        self._temperature = rows.new.new_ones(())

        # Popular nodes score high, so they make up most of a softmax's sum, and are drawn more often.
        chance = ((lesson.popularity + 1) * links.can_be[1 - end]).double()
        self._chance = chance / chance.sum()
        self._cumulative_chance = self._chance.cumsum(0)

        pairs_before = lesson.shown.rowptr + (like_nodes.GUESSES + RIVALS) * torch.arange(
            len(self.places) + 1, device=self.places.device
        )
        most_pairs = rows_per_piece(rows.new.size(1), self.places.device)
        self._pieces = [self._piece(askers) for askers in even_pieces(pairs_before, most_pairs)]

    def fit_temperature(self, rng: np.random.Generator) -> None:
        """Find the factor for the scores under which the present rows best explain the shown edges."""
        rivals = self._draw(rng)
        scores = self._scores(self._piece(slice(0, min(len(self.places), _FOR_TEMPERATURE))), rivals)
        is_there = scores.rivals > _ABSENT
        mean = (scores.rivals * is_there).sum(1, keepdim=True) / is_there.sum(1, keepdim=True).clamp_min(1)
        spread = ((scores.rivals - mean) * is_there).square().mean().sqrt().clamp_min(1e-12)
        factors = 2 ** torch.linspace(-3, 3, 25, device=spread.device).to(spread) / spread
        losses = []
        for factor in factors:
            total = self._log_sum(scores, rivals, factor)[scores.owner]
            losses.append(softplus(total - factor * scores.shown).sum())
        self._temperature = factors[torch.stack(losses).argmin()]

    def add_gradient(self, total: Tensor, rng: np.random.Generator) -> None:
        """Add the gradient of the askers' loss to their rows of `total`, [new, columns]."""
        rivals = self._draw(rng)
        levels = self._usual_levels(rivals)
        for piece in self._pieces:
            gradient = self._rows.gradient(partial(self._loss, piece, rivals, levels), piece.places)
            places = self.places[piece.askers]
            total.index_add_(0, places, gradient[places - piece.places.start])

    def _piece(self, askers: slice) -> _Piece:
        """Look up where a run of `askers` has its shown edges and its rows, in one wait for the device."""
        rowptr = self.lesson.shown.rowptr
        places = self.places[askers]
        bounds = torch.stack([rowptr[askers.start], rowptr[askers.stop], places[0], places[-1]])
        first_entry, entries_end, first_place, last_place = bounds.tolist()
        return _Piece(askers, slice(first_entry, entries_end), slice(first_place, last_place + 1))

    def _draw(self, rng: np.random.Generator) -> _Rivals:
        device = self.places.device
        points = (torch.arange(RIVALS, dtype=torch.float64, device=device) + rng.random()) / RIVALS
        ids = torch.searchsorted(self._cumulative_chance, points * self._cumulative_chance[-1], right=True)
        # A node that was drawn several times counts so often where it first stands, and not after that.
        first = torch.searchsorted(ids, ids)
        times = torch.zeros_like(points).index_add_(0, first, torch.ones_like(points))
        count = times / (RIVALS * self._chance[ids])
        return _Rivals(ids, count.log().clamp_min(_ABSENT).to(self._rows.new))

    def _scores(self, piece: _Piece, rivals: _Rivals) -> _Scores:
        askers = self.lesson.askers[piece.askers]
        owner = self.lesson.shown.row[piece.entries] - piece.askers.start
        shown = self.lesson.shown.col[piece.entries]
        guessed = self.lesson.guesses.ids[piece.askers]
        is_guess = self.lesson.guesses.weight[piece.askers] > 0
        # Padding must name a node that the model can score.
        guessed = torch.where(is_guess, guessed, rivals.ids[0])

        # A rival that is shown or guessed has its own term. The last column takes the marks of all others.
        is_listed = torch.zeros(len(askers), RIVALS + 1, dtype=torch.bool, device=askers.device)
        is_listed.index_put_((owner, _column_of(shown, rivals.ids)), is_listed.new_ones(()))
        is_listed.scatter_(1, _column_of(guessed, rivals.ids).masked_fill(~is_guess, RIVALS), True)
        everyone = self._score(askers[:, None], rivals.ids[None])
        return _Scores(
            self._score(askers[owner], shown),
            owner,
            self._score(askers[:, None], guessed).masked_fill(~is_guess, _ABSENT),
            everyone.masked_fill(is_listed[:, :-1], _ABSENT),
            everyone,
        )

    @staticmethod
    def _log_sum(scores: _Scores, rivals: _Rivals, temperature: Tensor) -> Tensor:
        """For each asker, the softmax's log denominator over all nodes that it has no edge to, [askers]."""
        terms = [temperature * scores.guessed, temperature * scores.rivals + rivals.log_count]
        return torch.cat(terms, 1).logsumexp(1)

    def _level(self, scores: Tensor, rivals: _Rivals) -> Tensor:
        """How high some nodes score with all others, [nodes], from their `scores`, [nodes, RIVALS]."""
        return (self._temperature * scores + rivals.log_count).logsumexp(1)

    def _usual_levels(self, rivals: _Rivals) -> Tensor:
        """The `_level` that old nodes have with as many edges as each asker, [askers]."""
        peers = self.lesson.peers
        levels = self._level(self._score(peers.ids[:, None], rivals.ids[None]), rivals)
        return (peers.blend @ levels.to(peers.blend))[peers.of_asker].to(levels)

    def _loss(self, piece: _Piece, rivals: _Rivals, levels: Tensor) -> Tensor:
        scores = self._scores(piece, rivals)
        total = self._log_sum(scores, rivals, self._temperature)
        of_shown = softplus(total[scores.owner] - self._temperature * scores.shown)
        if self.lesson.shown.weight is not None:
            of_shown = of_shown * self.lesson.shown.weight[piece.entries]
        of_guessed = total[:, None] - self._temperature * scores.guessed
        loss = of_shown.sum() + GUESSED_EDGES * (self.lesson.guesses.weight[piece.askers] * of_guessed).sum()
        # A softmax is blind to a rise of all its scores, and gains by longer rows. But a new item competes
        # with the old ones, and a new user's scores should mean what theirs do.
        excess = self._level(scores.everyone, rivals) - levels[piece.askers]
        edges = self._degree[piece.askers] + GUESSED_EDGES
        return loss + LEVEL / 2 * (edges * excess.square()).sum()


def _column_of(ids: Tensor, ascending: Tensor) -> Tensor:
    """Where each of the `ids` first stands in `ascending`, or the length of that if it is not there."""
    column = torch.searchsorted(ascending, ids.contiguous())
    is_there = ascending[column.clamp_max(len(ascending) - 1)] == ids
    return torch.where(is_there, column, len(ascending))
