"""The posterior gives a start and a doubt, the model moves it, and held-out edges say how far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import by_loss, by_score, judging
from .descent import Task, descend
from .judging import Menu, Trial
from .rows import Links, Loss, Rows
from .standing_back import Retreat

# With 0 steps, the posterior's rows stay.
TAUGHT_STEPS = 15
STEPS_BY_SCORE = Menu((0, TAUGHT_STEPS), usual=TAUGHT_STEPS, margin=3.0)
STEPS_ON_FACTS = Menu((0, 20, 80), usual=80, margin=1.5)
# Of standing back, in units of a row's doubt. The model was trained on the old edges, so they lose less than
# unseen ones do, and a row that crowds goes on doing so for every node that comes later.
AMOUNTS = Menu((0.0, 0.5, 1.0, 1.6, 2.4, 3.3), usual=1.0, margin=0.5, old_weight=1.7)
# On other graphs the posterior is hard to beat, so held-out edges must show that anything helps.
DOUBTED_STEPS_BY_SCORE = Menu((0, TAUGHT_STEPS), usual=0, margin=1.0)
DOUBTED_STEPS_BY_LOSS = Menu((0, 5, 10, 20, 40, 80), usual=0, margin=0.5)
DOUBTED_AMOUNTS = Menu(AMOUNTS.options, usual=0.0, margin=1.0)
POSTERIOR_SHARE = (
    0.3  # Of a taught row. Teachers err in other ways than the posterior, so a blend beats both.
)
# New nodes that differ more from old ones show no fair sample of their edges, as in a first visit to a shop.
MOST_UNLIKENESS = 0.1


class Posterior(NamedTuple):
    """The new nodes' rows, [new, columns], and their expected squared error per column, [new]."""

    rows: Tensor
    variance: Tensor


@dataclass(frozen=True)
class Choice:
    """How many steps to take and how far to stand back, with each option's gain on held-out edges."""

    steps: int = 0
    amount: float = 0.0
    gains_of_steps: dict[int, float] = field(default_factory=dict)
    gains_of_amounts: dict[float, float] = field(default_factory=dict)


class _Descended(NamedTuple):
    """The new rows by number of steps, and whether the new nodes' own edges can fairly judge between them."""

    rows: dict[int, Tensor]
    is_fair: bool = True


@dataclass(frozen=True)
class Refiner:
    """A graph with new nodes, and what its model can say of their rows.

    Attributes:
        rows: The rows of all nodes, through which the model sees the new ones.
        ends: All edges, [2, edges].
        known: Which nodes' rows are evidence, [nodes].
        posterior: That of the new nodes on all edges.
        posterior_from: Gives the same on the edges that a mask marks.
        links: The edges that the model can score.
        loss: The model's loss. It moves the rows after any teachers have.
        is_taught: Whether like nodes teach on the `links`. It needs that or a loss.
        stands_back: Whether new nodes that are answers on the `links` may stand back.
        is_bias: Which columns are biases, [columns].
        movable: The new nodes that get a row, [nodes], if not all do.
        step_done: Is called after each step of a descent.
    """

    rows: Rows
    ends: Tensor
    known: Tensor
    posterior: Posterior
    posterior_from: Callable[[Tensor], Posterior]
    links: Sequence[Links] = ()
    loss: Loss | None = None
    is_taught: bool = False
    stands_back: bool = True
    is_bias: Tensor | None = None
    movable: Tensor | None = None
    step_done: Callable[[], object] = lambda: None

    def run(self, steps: int | None, seed: int) -> tuple[Tensor, Choice]:
        """Return the new rows, [new, columns], after so many `steps` or as many as held-out edges choose."""
        # A generator for each, so that passing the steps that were chosen gives the same rows.
        of_retreat, of_trial, of_descent = np.random.default_rng(seed).spawn(3)
        self.rows.write(self.posterior.rows)
        retreat = Retreat(
            self.rows, self.links if self.stands_back else [], self.known, self.is_bias, of_retreat
        )
        chosen = self._chosen(steps, retreat, of_trial)

        everything = torch.ones_like(self.ends[0], dtype=torch.bool)
        descended = self._descend(self.posterior, self._moving, everything, [chosen.steps], of_descent)
        final = retreat(descended.rows[chosen.steps], self.posterior.variance, None, chosen.amount)
        return self.rows.write(final), chosen

    @property
    def _moving(self) -> Tensor:
        return self.rows.new_mask if self.movable is None else self.movable

    @property
    def _ranks_judge_the_loss(self) -> bool:
        """Teachers beside a loss go by inner products, which may not be the model's score."""
        return bool(self.links) and not self.is_taught

    def _menus(self) -> tuple[Menu[int], Menu[float]]:
        """The numbers of steps and the amounts of standing back that suit this kind of graph and model."""
        if any(links.relation is not None for links in self.links):
            return STEPS_ON_FACTS, AMOUNTS
        has_two_sides = any(len(links.asking_ends) == 1 for links in self.links)
        amounts = AMOUNTS if has_two_sides else DOUBTED_AMOUNTS
        if self.loss is not None:
            return DOUBTED_STEPS_BY_LOSS, amounts
        return STEPS_BY_SCORE if has_two_sides else DOUBTED_STEPS_BY_SCORE, amounts

    def _chosen(self, steps: int | None, retreat: Retreat, rng: np.random.Generator) -> Choice:
        """Refine a few new nodes without some of their edges, and let those choose what to do for all."""
        menu, amounts = self._menus()
        if steps is not None:
            menu = Menu((steps,), steps, 0)
        chosen = Choice(menu.usual, amounts.usual if retreat.is_needed else 0.0)
        has_choice = steps is None or retreat.is_needed
        trial = Trial.draw(self.ends, self._moving, rng) if has_choice else None
        if trial is None:
            return chosen

        of_ranks, of_loss, of_descent = rng.spawn(3)
        start = self.posterior_from(~trial.held)
        tried = self._descend(start, trial.nodes, ~trial.held, menu.options, of_descent)

        def candidate(steps: int, amount: float) -> Tensor:
            return retreat(tried.rows[steps], start.variance, ~trial.held, amount)

        by_ranks = judging.of_ranks(self.rows, self.links, trial, of_ranks) if self.links else None
        judge = by_ranks
        if self.loss is not None and not self._ranks_judge_the_loss:
            judge = judging.of_loss(self.rows, self.loss, self.ends, trial, of_loss)
        # Descent itself makes rows stand back, so the usual amount on top would count against more steps.
        amount_meanwhile = chosen.amount / 2
        if steps is None and judge is not None and tried.is_fair:
            best, gains = judge.choose(menu, lambda one: candidate(one, amount_meanwhile))
            chosen = replace(chosen, steps=best, gains_of_steps=gains)
        if retreat.is_needed and by_ranks is not None:
            amount, gains_of_amounts = by_ranks.choose(amounts, lambda one: candidate(chosen.steps, one))
            chosen = replace(chosen, amount=amount, gains_of_amounts=gains_of_amounts)
        return chosen

    def _descend(
        self, start: Posterior, moving: Tensor, used: Tensor, steps: Sequence[int], rng: np.random.Generator
    ) -> _Descended:
        """Move the nodes that `moving` marks on the edges that `used` marks, for each number of `steps`."""
        if self.loss is None and max(steps) == 0:
            return _Descended({0: start.rows})
        rows = start.rows
        is_fair = True
        if self.is_taught:
            links = [links.where(used[links.ids]) for links in self.links]
            teaching = by_score.teaching(self.rows, links, rows, moving, self.known, rng)
            is_fair = teaching.unlikeness <= MOST_UNLIKENESS
            last = max(steps) if self.loss is None else TAUGHT_STEPS
            rows = self._after([last], teaching.task)[last].lerp(rows, POSTERIOR_SHARE)
        if self.loss is None:
            return _Descended({0: start.rows, max(steps): rows}, is_fair)
        doubt = (start.variance.sqrt() * moving[self.rows.new_ids])[:, None].expand_as(rows)
        task = by_loss.task(self.rows, self.loss, self.ends, used, rows, doubt, rng)
        return _Descended(self._after(steps, task), is_fair)

    def _after(self, steps: Sequence[int], task: Task) -> dict[int, Tensor]:
        """The new rows after each number of `steps` of one descent."""
        found = {}
        for step, rows in enumerate(islice(descend(self.rows, task), max(steps) + 1)):
            if step in steps:
                found[step] = rows
            self.step_done()
        return found
