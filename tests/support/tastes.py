"""A shop whose users have tastes, with recommenders trained as people write them. Old ones come first."""

import copy
import functools

import torch
from torch import nn
from torch.nn.functional import softplus

LIKES = "user", "likes", "item"
USERS, ITEMS, OLD_USERS, OLD_ITEMS = 500, 200, 400, 160

_random = torch.Generator().manual_seed(0)
_taste = torch.randn(USERS, 3, generator=_random)
_style = nn.functional.normalize(torch.randn(ITEMS, 3, generator=_random))
_fame = torch.randn(ITEMS, generator=_random)
CHANCE = (2.5 * _taste @ _style.T + _fame - 4.5).sigmoid()
LIKED = torch.rand(USERS, ITEMS, generator=_random) < CHANCE
PAIRS = LIKED.nonzero().T


def pairs_of(users=USERS, items=ITEMS):
    return PAIRS[:, (PAIRS[0] < users) & (PAIRS[1] < items)]


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        self.user = nn.Embedding.from_pretrained(0.1 * torch.randn(OLD_USERS, 8), freeze=False)
        self.item = nn.Embedding.from_pretrained(0.1 * torch.randn(OLD_ITEMS, 8), freeze=False)

    def tables(self):
        return {"user": [self.user], "item": [self.item]}

    def forward(self, user, item):
        return (self.user(user) * self.item(item)).sum(-1)

    def loss(self, user, item):
        other = torch.randint_like(item, self.item.num_embeddings)
        return (softplus(-self(user, item)) + 3 * softplus(self(user, other))).mean()


class Biased(Products):
    def __init__(self):
        super().__init__()
        self.user_bias = nn.Parameter(torch.zeros(OLD_USERS))
        self.item_bias = nn.Embedding.from_pretrained(torch.zeros(OLD_ITEMS, 1), freeze=False)

    def tables(self):
        return {"user": [self.user_bias, self.user], "item": [self.item, self.item_bias]}

    def forward(self, user, item):
        return super().forward(user, item) + self.user_bias[user] + self.item_bias(item)[..., 0]


class Tower(Products):
    """Users pass a network, with dropout, before they meet items."""

    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, 8))

    def forward(self, user, item):
        return (self.tower(self.user(user)) * self.item(item)).sum(-1)


@functools.cache
def _trained(kind):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = kind()
        optimizer = torch.optim.Adam(model.parameters(), 0.03, weight_decay=2e-5)
        old = pairs_of(OLD_USERS, OLD_ITEMS)
        for _ in range(150):
            optimizer.zero_grad()
            model.loss(*old).backward()
            optimizer.step()
    optimizer.zero_grad()
    return model


def trained(kind):
    return copy.deepcopy(_trained(kind))


@torch.no_grad()
def all_scores(model):
    """The model's score for each user and item that it has rows for, on the CPU."""
    device = model.user.weight.device
    users = torch.arange(model.user.num_embeddings, device=device)
    items = torch.arange(model.item.num_embeddings, device=device)
    return copy.deepcopy(model).eval()(users[:, None], items[None]).cpu()


def worth(scores, users, items, of_items=False):
    """The chance of a liking among the ten best pairs of each user or item, over the most possible."""
    liked = LIKED[users, items]
    chance = CHANCE[users, items].masked_fill(liked, 0)
    scores = scores[users, items].masked_fill(liked, -torch.inf)
    side = 0 if of_items else 1
    return float(
        chance.gather(side, scores.topk(10, side).indices).sum() / chance.topk(10, side).values.sum()
    )
