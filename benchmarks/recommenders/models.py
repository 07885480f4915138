"""Three recommenders as their users write them in torch, and the ways to give them new users and items.

A model has a row for every user and item from the start. Those of new nodes are untrained until a method
fills them, and no method changes any other.
"""

import copy
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, softplus

from depthlap_pyg import grow

SIDES = ("user", "item")
LIKES = ("user", "likes", "item")
WIDTH = 32
EPOCHS = 60
BATCH = 4096
RATE = 0.01
NEGATIVES = 4
LIKE_NODES = (10, 30, 100)
DESCENT_STEPS = (5, 20, 80)
DESCENT_RATE = 0.05  # Of the old rows' standard deviation.

Masks = dict[str, Tensor]  # By side, one value for each node.


class Bpr(nn.Module):
    """An inner product, which is to be higher for an item that the user has than for a random one."""

    def __init__(self, users: int, items: int, decay: float = 0.0) -> None:
        super().__init__()
        self.decay = decay  # Of the weights, in training.
        self.user = _table(0.1 * torch.randn(users, WIDTH))
        self.item = _table(0.1 * torch.randn(items, WIDTH))

    def tables(self) -> dict[str, list[nn.Embedding]]:
        return {"user": [self.user], "item": [self.item]}

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return (self.user(user) * self.item(item)).sum(-1)

    def loss(self, user: Tensor, item: Tensor, rivals: Tensor) -> Tensor:
        """`rivals`, [pairs, NEGATIVES], are random items."""
        return softplus(self(user, rivals[:, 0]) - self(user, item)).mean()


class Logistic(Bpr):
    """An inner product and two biases, as the log odds that a pair is real."""

    def __init__(self, users: int, items: int, decay: float = 0.0) -> None:
        super().__init__(users, items, decay)
        self.user_bias = _table(torch.zeros(users, 1))
        self.item_bias = _table(torch.zeros(items, 1))

    def tables(self) -> dict[str, list[nn.Embedding]]:
        return {"user": [self.user, self.user_bias], "item": [self.item, self.item_bias]}

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        biases = self.user_bias(user) + self.item_bias(item)
        return super().forward(user, item) + biases.squeeze(-1)

    def loss(self, user: Tensor, item: Tensor, rivals: Tensor) -> Tensor:
        return softplus(-self(user, item)).mean() + NEGATIVES * softplus(self(user[:, None], rivals)).mean()


class Ncf(Bpr):
    """A small network on both rows (He et al., 2017)."""

    def __init__(self, users: int, items: int, decay: float = 0.0) -> None:
        super().__init__(users, items, decay)
        self.of_user = nn.Linear(WIDTH, 32)
        self.of_item = nn.Linear(WIDTH, 32, bias=False)
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return self.head(self.of_user(self.user(user)) + self.of_item(self.item(item))).squeeze(-1)

    loss = Logistic.loss


MODELS = {"BPR": Bpr, "Logistic": Logistic, "NCF": Ncf}


def _table(rows: Tensor) -> nn.Embedding:
    return nn.Embedding.from_pretrained(rows, freeze=False)


def _step(model: Bpr, optimizer: torch.optim.Optimizer, pairs: Tensor, items: Tensor) -> None:
    """Take one step on `pairs`, [2, pairs], with negatives from the `items`."""
    optimizer.zero_grad()
    rivals = items[torch.randint(len(items), (pairs.size(1), NEGATIVES))]
    model.loss(pairs[0], pairs[1], rivals).backward()
    optimizer.step()


def train(model: Bpr, pairs: Tensor) -> None:
    optimizer = torch.optim.Adam(model.parameters(), RATE, weight_decay=model.decay, fused=True)
    items = pairs[1].unique()
    for _ in range(EPOCHS):
        for batch in torch.randperm(pairs.size(1)).split(BATCH):
            _step(model, optimizer, pairs[:, batch], items)
    model.zero_grad()


def trained_nodes(pairs: Tensor, new: Masks) -> Masks:
    """The old nodes that have a pair with another old node."""
    old_pairs = pairs[:, ~new["user"][pairs[0]] & ~new["item"][pairs[1]]]
    return {
        side: ids.bincount(minlength=len(new[side])) > 0 for side, ids in zip(SIDES, old_pairs, strict=True)
    }


# Each method takes a trained model, the grown graph's pairs and the new nodes. It yields a model with their
# rows for each of its settings.


def mean_row(model: Bpr, pairs: Tensor, new: Masks) -> Iterator[Bpr]:
    model = copy.deepcopy(model)
    for side, is_trained in trained_nodes(pairs, new).items():
        for table in model.tables()[side]:
            table.weight.data[new[side]] = table.weight.data[is_trained].mean(0)
    yield model


def like_nodes(model: Bpr, pairs: Tensor, new: Masks) -> Iterator[Bpr]:
    """The mean row of the old nodes whose neighbours are most alike, weighted by the cosine."""
    trained = trained_nodes(pairs, new)
    shape = (len(new["user"]), len(new["item"]))
    matrix = sp.csr_array((np.ones(pairs.size(1), np.float32), pairs.numpy()), shape)
    cosines = {}
    for side, neighbours in zip(SIDES, (matrix, matrix.T.tocsr()), strict=True):
        unit = sp.diags_array(neighbours.sum(1).clip(1) ** -0.5) @ neighbours
        cosines[side] = torch.from_numpy((unit[new[side].numpy()] @ unit[trained[side].numpy()].T).toarray())
    for count in LIKE_NODES:
        grown = next(mean_row(model, pairs, new))
        for side, cosine in cosines.items():
            weight, nearest = cosine.topk(min(count, cosine.size(1)))
            has_any = weight[:, 0] > 0
            ids = new[side].nonzero().view(-1)[has_any]
            for table in grown.tables()[side]:
                rows = table.weight.data[trained[side]][nearest[has_any]]
                table.weight.data[ids] = (normalize(weight[has_any], p=1)[:, :, None] * rows).sum(1)
        yield grown


def descent(model: Bpr, pairs: Tensor, new: Masks) -> Iterator[Bpr]:
    """From the mean row, Adam on the new rows alone, with the model's loss on the new pairs."""
    model = next(mean_row(model, pairs, new)).requires_grad_(False)
    moving = [(table.weight, new[side]) for side in SIDES for table in model.tables()[side]]
    for weight, is_new in moving:
        weight.requires_grad_().register_hook(lambda gradient, is_new=is_new: gradient * is_new[:, None])
    rate = DESCENT_RATE * float(model.user.weight.data[~new["user"]].std())
    optimizer = torch.optim.Adam([weight for weight, _ in moving], rate)
    new_pairs = pairs[:, new["user"][pairs[0]] | new["item"][pairs[1]]]
    items = pairs[1].unique()
    for step in range(1, max(DESCENT_STEPS) + 1):
        _step(model, optimizer, new_pairs, items)
        if step in DESCENT_STEPS:
            yield model


def grown(model: Bpr, pairs: Tensor, new: Masks) -> Iterator[Bpr]:
    model = copy.deepcopy(model)
    score = model if isinstance(model, Ncf) else None  # The others score as `grow` assumes.
    grow(model.tables(), {LIKES: pairs}, new_mask=new, score=score, progress=False)
    yield model


def retraining(model: Bpr, pairs: Tensor, new: Masks) -> Iterator[Bpr]:
    model = type(model)(len(new["user"]), len(new["item"]), model.decay)
    train(model, pairs)
    yield model


METHODS = {
    "The mean row": mean_row,
    "Like nodes' mean": like_nodes,
    "Descent": descent,
    "`grow`": grown,
    "Retraining": retraining,
}
