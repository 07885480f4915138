"""PyG's knowledge-graph models: their training, and their scores against all entities at once.

Facts are columns of head, tail and relation.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn.kge import ComplEx, DistMult, KGEModel, RotatE, TransE

STEPS, BATCHES_PER_PASS, RATE, DECAY, CANDIDATES = 400, 12, 0.03, 1e-5, 128


class SoftmaxRotatE(RotatE):
    """A better loss than PyG's, which shows a fact only one false rival."""

    def loss(self, head: Tensor, kind: Tensor, tail: Tensor) -> Tensor:
        asked = questions(torch.stack([head, tail, kind]))
        own, answer, kind, sign = asked[:, torch.randperm(asked.size(1))[: len(head)]]
        expected, true = carried(self, own, kind, sign), rows(self, answer)
        rivals = scores(self, expected, rows(self, torch.randint(self.num_nodes, (CANDIDATES,))))
        logits = torch.cat([(true * (expected - true / 2)).sum(1, keepdim=True), rivals], 1)
        return F.cross_entropy(logits, torch.zeros_like(own))


# From the numbers of entities and of relations. An entity has 64 real numbers in each.
MODELS: dict[str, Callable[[int, int], KGEModel]] = {
    "DistMult": partial(DistMult, hidden_channels=64),
    "ComplEx": partial(ComplEx, hidden_channels=32),
    "TransE": partial(TransE, hidden_channels=64, p_norm=2, margin=0.5),
    "RotatE": partial(RotatE, hidden_channels=32, margin=4.0),
    "RotatE, softmax": partial(SoftmaxRotatE, hidden_channels=32),
}


def by_distance(model: KGEModel) -> bool:
    return isinstance(model, TransE | RotatE)


def entity_tables(model: KGEModel) -> list[nn.Embedding]:
    return [table for name, table in model.named_children() if name.startswith("node")]


def rows(model: KGEModel, ids: Tensor | None = None) -> Tensor:
    """Entities as the model uses them. Real parts come before imaginary ones."""
    x = torch.cat([table.weight if ids is None else table(ids) for table in entity_tables(model)], 1)
    return F.normalize(x) if isinstance(model, TransE) else x


def questions(facts: Tensor) -> Tensor:
    """Each fact from both ends: the end that asks, the answer, the relation, and 1 from a head, else -1."""
    forward = F.pad(facts, (0, 0, 0, 1), value=1)
    return torch.cat([forward, F.pad(facts[[1, 0, 2]], (0, 0, 0, 1), value=-1)], 1)


def carried(model: KGEModel, own: Tensor, kind: Tensor, sign: Tensor) -> Tensor:
    """Where the model expects each question's answer."""
    x, relation, sign = rows(model, own), model.rel_emb(kind), sign[:, None]
    if isinstance(model, TransE | DistMult):
        return x + sign * relation if isinstance(model, TransE) else x * relation
    c, s = (relation.cos(), relation.sin()) if by_distance(model) else (relation, model.rel_emb_im(kind))
    (a, b), s = x.chunk(2, 1), sign * s
    return torch.cat([a * c - b * s, a * s + b * c], 1)


def scores(model: KGEModel, expected: Tensor, candidates: Tensor) -> Tensor:
    """They order each question's candidates as the model's `forward` does."""
    return F.linear(expected, candidates, -candidates.square().sum(1) / 2 if by_distance(model) else None)


def descend(model: KGEModel, optimizer: torch.optim.Optimizer, facts: Tensor, steps: int, batch: int) -> None:
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        head, tail, kind = facts[:, torch.randint(facts.size(1), (batch,))]
        model.zero_grad()
        model.loss(head, kind, tail).backward()
        optimizer.step()
        schedule.step()
    model.zero_grad()


def train(model: KGEModel, facts: Tensor, steps: int = STEPS) -> KGEModel:
    """From scratch. A larger graph gets larger batches, and so as many passes."""
    model.reset_parameters()
    decay = 0 if by_distance(model) else DECAY
    optimizer = torch.optim.Adam(model.parameters(), RATE, weight_decay=decay, fused=True)
    descend(model, optimizer, facts, steps, facts.size(1) // BATCHES_PER_PASS)
    return model
