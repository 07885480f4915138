"""The one place where held-out edges judge new rows: how many steps to take, and how far to stand back."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..utils.modules import seeded
from ..utils.sampling import drawn, sample, shuffled
from ..utils.waits import marked
from .ranks import Questions
from .rows import Links, Loss, Rows

TRIED_NODES = 512  # The most new nodes whose edges are held out.
HELD_SHARE = 0.25  # Of their neighbours.
QUESTIONS = 400  # The most of one kind, from each end.
OLD_RIVALS = 4096  # The most old nodes among which an answer is ranked.
FEWEST_HELD = 24  # Fewer edges decide nothing.
_FOLDS = 8  # The edges are dealt into so many groups, whose differences give a standard error.
_EDGES_PER_FOLD = 1024  # On which a loss is taken.

Option = TypeVar("Option", bound=Hashable)


@dataclass(frozen=True)
class Menu(Generic[Option]):
    """What held-out edges choose from. The `usual` option stands unless another is `margin` errors ahead.

    Where old edges are judged too, what they gain or lose counts `old_weight` times.
    """

    options: Sequence[Option]
    usual: Option
    margin: float
    old_weight: float = 1.0


@dataclass(frozen=True)
class Trial:
    """Some new nodes that are to do without some of their edges.

    Attributes:
        nodes: A mask of those nodes, [nodes].
        held: A mask of the edges that they do without, [edges].
    """

    nodes: Tensor
    held: Tensor

    @classmethod
    def draw(cls, ends: Tensor, new_mask: Tensor, rng: np.random.Generator) -> "Trial | None":
        """Hold out some of the edges `ends`, [2, edges], or return None if too few are new to judge by."""
        new = marked(new_mask[ends].any(0))
        # Whole pairs are held out, or an edge's mirror image would give it away.
        pairs, pair = (ends[:, new].amin(0) << 32 | ends[:, new].amax(0)).unique(return_inverse=True)
        pair_ends = torch.stack([pairs >> 32, pairs & (2**32 - 1)])
        degree = pair_ends.flatten().bincount(minlength=len(new_mask))
        tried = sample(new_mask & (degree > 1), TRIED_NODES, rng)
        nodes = torch.zeros_like(new_mask).index_fill_(0, tried, True)

        # Each new node keeps its edge of the highest chance, since one without any shows nothing of refining.
        chance = torch.from_numpy(rng.random(len(pairs))).to(ends.device)
        highest = chance.new_zeros(len(new_mask)).scatter_reduce_(
            0, pair_ends.flatten(), chance.repeat(2), "amax"
        )
        is_last = (new_mask[pair_ends] & (highest[pair_ends] == chance)).any(0)
        is_held = nodes[pair_ends].any(0) & (chance < HELD_SHARE) & ~is_last
        if int(is_held.sum()) < FEWEST_HELD:
            return None
        return cls(nodes, torch.zeros_like(ends[0], dtype=torch.bool).index_put_((new,), is_held[pair]))


@dataclass(frozen=True)
class Judge:
    """Compares candidates for the new rows, on the same edges each time.

    Attributes:
        rows: Where a candidate is written.
        measure: Gives a figure for each fold of the held-out edges, and perhaps a second row for old edges,
            as [1 or 2, folds]. Higher is better.
        old_share: How much of a relative gain that second row decides.
    """

    rows: Rows
    measure: Callable[[], Tensor]
    old_share: float = 0.0

    def choose(
        self, menu: Menu[Option], rows_of: Callable[[Option], Tensor]
    ) -> tuple[Option, dict[Option, float]]:
        """Return the best option, and each one's relative gain over the usual one.

        `rows_of` gives an option's new rows, as [new, columns].
        """
        options = menu.options
        measured = []
        for option in options:
            self.rows.write(rows_of(option))
            measured.append(self.measure())
        figures = torch.stack(measured).cpu().double()
        base = figures[options.index(menu.usual)]
        # A change is set against the mean of both figures, so that a halving and a doubling cancel out.
        size = (figures.abs() + base.abs()).mean(2, keepdim=True) / 2
        weights = base.new_tensor([1 - self.old_share, menu.old_weight * self.old_share])[: len(base)]
        gains = (weights[:, None] * (figures - base) / size.clamp_min(1e-300)).sum(1)
        sure_gains = gains.mean(1) - menu.margin * gains.std(1) / _FOLDS**0.5
        best = options[int(sure_gains.argmax())] if float(sure_gains.max()) > 0 else menu.usual
        return best, dict(zip(options, gains.mean(1).tolist(), strict=True))


def of_ranks(rows: Rows, all_links: Sequence[Links], trial: Trial, rng: np.random.Generator) -> Judge | None:
    """Judge by the ranks of held-out edges and of old edges, among the old nodes and those of the trial.

    So rows that crowd out old answers lose, and so do rows that hide. Returns None if too few of the
    held-out edges have a score.
    """
    of_new = []
    of_old = []
    old_shares = []
    for links in all_links:
        both_old = torch.ones((), device=trial.held.device)
        for end in (0, 1):
            pool = _pool(links.can_be[1 - end], rows.new_mask, trial, rng)
            share_of_trial = trial.nodes[pool].float().mean()
            both_old = both_old * (1 - share_of_trial)
            if end in links.asking_ends:
                of_new += _asked(links, trial.held[links.ids], end, pool, rng)
            if end in links.asking_ends and float(share_of_trial) > 0:
                of_old += _asked(links, ~rows.new_mask[links.ends].any(0), end, pool, rng)
        old_shares.append(both_old)
    if _count(of_new) < FEWEST_HELD:
        return None
    groups = [of_new, of_old] if _count(of_old) >= FEWEST_HELD else [of_new]
    # New nodes have few edges as yet, but are to be asked about as often as any.
    old_share = float(torch.stack(old_shares).mean())

    def measure() -> Tensor:
        return torch.stack([_mean_reciprocal_ranks(rows, questions) for questions in groups])

    return Judge(rows, measure, old_share if len(groups) > 1 else 0.0)


def of_loss(rows: Rows, loss: Loss, ends: Tensor, trial: Trial, rng: np.random.Generator) -> Judge:
    """Judge by the loss on the held-out edges and on those of other nodes. It says less than ranks do."""
    is_own = trial.nodes[ends].any(0)
    own_share = float(is_own.float().mean())
    held = shuffled(marked(trial.held), rng)
    others = marked(~is_own)
    folds = []
    for fold in range(_FOLDS):
        groups = [(held[fold::_FOLDS], own_share), (others, 1 - own_share)]
        folds.append([(drawn(ids, _EDGES_PER_FOLD, rng), share) for ids, share in groups if len(ids)])
    seed = int(rng.integers(2**31))

    def measure() -> Tensor:
        with seeded(seed, ends.device):  # The loss draws the same negatives each time.
            losses = [torch.stack([share * loss(ids) for ids, share in fold]).sum() for fold in folds]
        return -torch.stack(losses)[None]

    return Judge(rows, measure)


def _pool(eligible: Tensor, new_mask: Tensor, trial: Trial, rng: np.random.Generator) -> Tensor:
    """The ids of the `eligible` nodes of the trial and of a sample of the old ones, in random order."""
    tried = marked(eligible & trial.nodes)
    return shuffled(torch.cat([tried, sample(eligible & ~new_mask, OLD_RIVALS, rng)]), rng)


def _asked(links: Links, mask: Tensor, end: int, pool: Tensor, rng: np.random.Generator) -> list[Questions]:
    """Questions from a sample of the edges that `mask` marks in `links`, or none if it marks none."""
    chosen = sample(mask, QUESTIONS, rng)
    return [Questions.of(links, chosen, end, pool)] if len(chosen) and len(pool) else []


def _count(questions: list[Questions]) -> int:
    return sum(len(some.is_true) for some in questions)


def _mean_reciprocal_ranks(rows: Rows, questions: list[Questions]) -> Tensor:
    """The mean over each fold of the questions, [folds]."""
    values = torch.cat([some.reciprocal_ranks(rows) for some in questions])
    return torch.stack([values[fold::_FOLDS].mean() for fold in range(_FOLDS)])
