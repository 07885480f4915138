"""Four models of a knowledge graph, with one loss. A table holds the entities' rows, then the relations'.

Facts are columns of head, tail and relation. A complex number takes two neighbouring columns.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from depthlap_pyg.data.inputs import as_complex

WIDTH, BATCH, CANDIDATES, RATE, PENALTY = 64, 512, 512, 0.04, 0.01


def as_real(x: Tensor) -> Tensor:
    return torch.view_as_real(x).flatten(1)


def _times(x: Tensor, relation: Tensor, sign: Tensor) -> Tensor:
    return as_real(as_complex(x) * torch.complex(relation.real, sign * relation.imag))


@dataclass(frozen=True)
class Scorer:
    # Where the other end of a fact should lie, given one end, the relation, and 1 from a head, else -1.
    carry: Callable[[Tensor, Tensor, Tensor], Tensor]
    by_distance: bool
    is_complex: bool

    def scores(self, expected: Tensor, candidates: Tensor) -> Tensor:
        return expected @ candidates.T - self.offset(candidates)

    def offset(self, candidates: Tensor) -> Tensor | float:
        """With this taken off, inner products rank as distances do."""
        return candidates.square().sum(1) / 2 if self.by_distance else 0.0

    def loss(self, x: Tensor, relations: Tensor, asked: Tensor, entities: Tensor) -> Tensor:
        """Softmax of a batch of the questions against random entities, and a penalty on cubes."""
        own, other, kind, sign = asked[:, torch.randint(asked.size(1), (BATCH,))]
        rivals = entities[torch.randint(len(entities), (CANDIDATES,))]
        rows = F.embedding(own, x), F.embedding(kind, relations), F.embedding(other, x)
        expected = self.carry(rows[0], rows[1], sign[:, None])
        true = (expected * rows[2]).sum(1) - self.offset(rows[2])
        logits = torch.cat([true[:, None], self.scores(expected, F.embedding(rivals, x))], 1)
        size = sum(part.abs().pow(3).sum(1).mean() for part in rows)
        return F.cross_entropy(logits, torch.zeros_like(own)) + PENALTY * size


SCORERS = {
    "TransE": Scorer(lambda x, r, sign: x + sign * r, by_distance=True, is_complex=False),
    "DistMult": Scorer(lambda x, r, sign: x * r, by_distance=False, is_complex=False),
    "ComplEx": Scorer(lambda x, r, sign: _times(x, as_complex(r), sign), by_distance=False, is_complex=True),
    "RotatE": Scorer(
        lambda x, r, sign: _times(x, as_complex(r).sgn(), sign), by_distance=True, is_complex=True
    ),
}


def questions(facts: Tensor) -> Tensor:
    """Each fact from both ends: the end that asks, the answer, the relation, and the sign for `carry`."""
    forward = F.pad(facts, (0, 0, 0, 1), value=1)
    return torch.cat([forward, F.pad(facts[[1, 0, 2]], (0, 0, 0, 1), value=-1)], 1)


def descend(parameters: list[Tensor], loss: Callable[[], Tensor], steps: int, rate: float) -> None:
    optimizer = torch.optim.Adam([p.requires_grad_() for p in parameters], rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        schedule.step()


def train(facts: Tensor, num_nodes: int, model: str, relations: int, seed: int, steps: int = 600) -> Tensor:
    torch.manual_seed(seed)
    x, rows = 0.1 * torch.randn(num_nodes, WIDTH), 0.1 * torch.randn(relations, WIDTH)
    asked, entities = questions(facts), facts[:2].unique()
    descend([x, rows], lambda: SCORERS[model].loss(x, rows, asked, entities), steps, RATE)
    return torch.cat([x * torch.isin(torch.arange(num_nodes), entities)[:, None], rows]).detach()
