"""Whether a knowledge graph's inferred rows crowd out old answers, and how they should stand back.

The table's trainer is not at hand. Its queries are stood in for by the messages that `fit` has learned.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..data.graph import Graph
from ..inference.fitted_rows import OldRows
from ..inference.predictor import Predictor
from ..inference.step_back import StepBack
from ..refining import judging
from ..refining.judging import Menu, Trial
from ..refining.ranks import Questions
from ..refining.rows import Links, Rows
from ..refining.standing_back import FEWEST_COLUMNS, Aside
from ..utils.sampling import REGRESSION_ROWS, sample, shuffled
from .holdout import Holdout

_INWARD_SHARE = 0.75
_CAUTIOUS_SHARE = 0.4  # Where it is not clear that relations act by distance.
_LENGTHS_ASIDE = (0.5, 0.8, 1.1)  # In units of an inferred row's error.
_LONGEST_ON_A_SPHERE = 0.9  # A step of 1 or more could not be undone.
_MARGIN = 1.0  # Standard errors by which a way must beat staying put.
_QUESTIONS = 2048
_CLEAR_LEAD = 0.12  # Of distances over inner products, or the reverse, in the mean logarithm of the rank.
_SAMPLED_ROWS = 1024  # Whose nearest rows show how the rows of one group differ.
_NEAREST = 10


def step_back(
    predictor: Predictor, table: OldRows, holdout: Holdout, rng: np.random.Generator
) -> StepBack | None:
    """Return how the rows of `predictor`, which has relations, should stand back. None leaves them."""
    facts = holdout.graph.facts
    assert facts is not None and facts.relation is not None
    is_hidden = torch.zeros_like(table.known).index_fill_(0, holdout.ids, True)
    # Each fact is listed from both ends, since it sends another message each way.
    ends = torch.cat([facts.index, facts.index.flip(0)], 1)
    trial = Trial.draw(ends, is_hidden, rng) if predictor.width >= FEWEST_COLUMNS else None
    if trial is None:
        return None
    true_rows = table.rows(holdout.ids)
    rows = Rows(table.x, is_hidden, true_rows)
    channel = torch.cat([2 * facts.relation + 1, 2 * facts.relation])
    by_distance, by_product = _stand_ins(predictor, rows, ends, channel, table.known)
    unit_length = predictor.recipe.unit_length
    # Rows of one length rank alike both ways, and crowd as under a distance.
    lead = math.inf if unit_length else _lead_of_distances(rows, by_distance, by_product, rng)
    if lead < -_CLEAR_LEAD:
        return None
    judge = judging.of_ranks(rows, [by_distance], trial, rng)
    if judge is None:
        return None

    is_shown = is_hidden[facts.index].any(0) & ~trial.held[: len(facts.relation)]
    shown = Holdout(Graph.of(facts.where(is_shown), len(is_hidden)), holdout.ids)
    means, _ = predictor.infer(shown.evidence(predictor, table))
    is_clear = lead > _CLEAR_LEAD
    ways = [None, _inward(predictor, table, ends[0], _INWARD_SHARE if is_clear else _CAUTIOUS_SHARE, rng)]
    if is_clear:  # Stepping aside costs a new entity more of its own ranks.
        aside = Aside.of(table.rows(sample(table.known, REGRESSION_ROWS, rng)), rng)
        error = (means - true_rows).square().sum(1).mean().sqrt()
        for share in _LENGTHS_ASIDE:
            length = (share * error).clamp_max(_LONGEST_ON_A_SPHERE if unit_length else math.inf)
            ways.append(StepBack(size=length, planes=aside.planes, angles=aside.angles))

    def standing(way: StepBack | None) -> Tensor:
        return means if way is None else way(means, unit_length)

    best, _ = judge.choose(Menu(ways, None, _MARGIN), standing)
    return best


def _stand_ins(
    predictor: Predictor, rows: Rows, ends: Tensor, channel: Tensor, known: Tensor
) -> tuple[Links, Links]:
    """The arcs `ends`, [2, arcs], scored by distance to their message, and by inner product with it."""
    center = predictor.space.center(None).to(rows.new)

    def scored_by(match: Callable[[Tensor, Tensor], Tensor]) -> Links:
        def score(arcs: Tensor, sender: Tensor, receivers: Tensor) -> Tensor:
            assert predictor.relations is not None
            message, _ = predictor.relations.sent(channel[arcs[:, 0]], rows[sender] - center)
            return match(center + message, rows[receivers]).sum(2)

        return replace(links, score=score)

    ids = torch.arange(len(channel), device=channel.device)
    links = Links(ids, ends, known.expand(2, -1), rows.inner_products, channel)
    return scored_by(lambda query, row: -(query - row).square()), scored_by(torch.mul)


def _lead_of_distances(rows: Rows, by_distance: Links, by_product: Links, rng: np.random.Generator) -> float:
    """By how much distances find the true ends of facts better than inner products do, in log rank."""
    pool = shuffled(sample(by_distance.can_be[1], judging.OLD_RIVALS, rng), rng)
    chosen = sample(torch.ones_like(by_distance.ids, dtype=torch.bool), _QUESTIONS, rng)
    questions = Questions.of(by_distance, chosen, 0, pool)
    of_products = replace(questions, asked=by_product.where(chosen))
    return float((questions.reciprocal_ranks(rows) / of_products.reciprocal_ranks(rows)).log().mean())


def _inward(
    predictor: Predictor, table: OldRows, mentions: Tensor, share: float, rng: np.random.Generator
) -> StepBack:
    """Find the quarter of all directions in which the table varies most, against how near rows differ.

    `mentions` lists each node once for each of its facts. A row is to go the `share` of the way inward.
    """
    old = table.rows(sample(table.known, REGRESSION_ROWS, rng))
    # Most answers are popular entities, so the differences around those decide a ranking.
    chance = mentions.bincount().double().square().cumsum(0)
    points = torch.from_numpy(rng.random(_SAMPLED_ROWS)).to(chance.device) * chance[-1]
    popular = table.rows(torch.searchsorted(chance, points, right=True))
    nearest = torch.cdist(popular, old).topk(min(1 + _NEAREST, len(old)), largest=False).indices
    differences = (popular[:, None] - old[nearest]).flatten(0, 1)
    local, directions = torch.linalg.eigh((differences.T @ differences).double())
    directions = directions.to(old)
    ratio = (old @ directions).var(0) / local.clamp_min(1e-6 * local[-1] + 1e-300)
    return StepBack(
        size=old.new_tensor(share),
        inward=directions.T[ratio.topk(old.size(1) // FEWEST_COLUMNS).indices].contiguous(),
        center=predictor.space.center(None)[0].to(old, copy=True),
    )
