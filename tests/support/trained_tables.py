"""Tables as a matrix factorisation and a knowledge-graph trainer leave them."""

import functools
from dataclasses import dataclass

import torch

USERS, ITEMS, OLD_USERS, OLD_ITEMS = 400, 200, 340, 160


@dataclass(frozen=True)
class Grown:
    truth: torch.Tensor
    edges: torch.Tensor
    new: torch.Tensor
    types: dict

    @property
    def x(self):
        return self.truth.masked_fill(self.new[:, None], torch.nan)

    def fit(self, model, **options):
        return model.fit(self.x, self.edges, new_mask=self.new, **self.types | options)

    def predict(self, model, **options):
        return model.predict(self.x, self.edges, new_mask=self.new, **self.types | options)

    def cosine(self, rows):
        return float(torch.cosine_similarity(rows[self.new], self.truth[self.new]).mean())


@functools.cache
def factorised(typed=False, biased=True):
    """Users, then items, by a truncated SVD of the old ones. If `biased`, users end in a constant 1."""
    random = torch.Generator().manual_seed(0)
    taste, genre = torch.arange(USERS) % 4, torch.arange(ITEMS) % 4
    fame = 0.3 + torch.rand(ITEMS, generator=random)
    chance = torch.where(taste[:, None] == genre, 0.35, 0.02) * fame
    liked = (torch.rand(USERS, ITEMS, generator=random) < chance).float()
    u, s, v = torch.linalg.svd(liked[:OLD_USERS, :OLD_ITEMS])
    users, items = liked[:, :OLD_ITEMS] @ v[:4].T, liked[:OLD_USERS].T @ u[:, :4]
    users, items = users / s[:4].sqrt(), items / s[:4].sqrt()
    if biased:
        users, items = torch.cat([users, torch.ones(USERS, 1)], 1), torch.cat([items, fame[:, None] / 50], 1)
    new = torch.cat([torch.arange(USERS) >= OLD_USERS, torch.arange(ITEMS) >= OLD_ITEMS])
    types = {"node_type": (torch.arange(USERS + ITEMS) >= USERS).long()} if typed else {}
    return Grown(torch.cat([users, items]), liked.nonzero().T + torch.tensor([[0], [USERS]]), new, types)


def on_a_circle(position, nodes=300):
    angle = position[:, None] * torch.arange(1, 4) * 2 * torch.pi / nodes
    return torch.cat([angle.sin(), angle.cos()], 1)


@functools.cache
def rotations(nodes=300, steps=(40, 75, 110), noise=0):
    """Relation r leads about `steps[r]` places round a circle. `noise` more facts have a last relation."""
    random = torch.Generator().manual_seed(0)
    relation = torch.arange(len(steps)).repeat_interleave(nodes)
    head = torch.randint(nodes, relation.shape, generator=random)
    tail = (head + torch.tensor(steps)[relation] + torch.randint(-3, 4, head.shape, generator=random)) % nodes
    edges = torch.cat([torch.stack([head, tail]), torch.randint(nodes, (2, noise), generator=random)], 1)
    relation = torch.cat([relation, torch.full((noise,), len(steps))])
    new = torch.rand(nodes, generator=random) < 0.2
    return Grown(on_a_circle(torch.arange(nodes), nodes), edges, new, {"edge_type": relation})
