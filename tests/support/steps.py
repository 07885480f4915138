"""A knowledge graph whose relations are steps in space, in which posterior means crowd out answers."""

import torch
from torch import nn
from torch_geometric.nn.kge import KGEModel

OLD, ALL, GROUPS, RELATIONS, WIDTH = 640, 800, 5, 4, 24

_random = torch.Generator().manual_seed(0)
_centers = 1.5 * torch.randn(GROUPS, WIDTH, generator=_random)
_group = torch.arange(ALL) % GROUPS
ROWS = _centers[_group] + torch.randn(ALL, WIDTH, generator=_random) * torch.linspace(1, 0.3, WIDTH)
STEPS = _centers[1:] - _centers[:-1]  # Relation r leads from group r to the next.


def _facts():
    """Each head leads to the six entities that are nearest to where its step ends."""
    head = (_group < RELATIONS).nonzero().view(-1)
    tail = torch.cdist(ROWS[head] + STEPS[_group[head]], ROWS).topk(6, largest=False).indices
    head = head.repeat_interleave(6)
    return torch.stack([head, _group[head], tail.flatten()])


_all_facts = _facts()
_is_held = torch.rand(_all_facts.size(1), generator=_random) < 0.25
FACTS = _all_facts[:, ~_is_held]
HELD = _all_facts[:, _is_held]
OLD_FACTS = FACTS[:, (FACTS[::2] < OLD).all(0)]
ARE_OLD = (HELD[::2] < OLD).all(0)


class Steps(KGEModel):
    """A model that knows the old entities and the first relations. It brings no loss."""

    def __init__(self, num_relations=RELATIONS):
        super().__init__(OLD, num_relations, WIDTH)
        self.node_emb.weight.data = ROWS[:OLD].clone()
        self.rel_emb.weight.data = STEPS[:num_relations].clone()

    def forward(self, head, relation, tail):
        return -3 * (self.node_emb(head) + self.rel_emb(relation) - self.node_emb(tail)).norm(dim=-1)


class WithLoss(Steps):
    def loss(self, head, relation, tail):
        other = torch.randint_like(tail, self.num_nodes)
        return nn.functional.softplus(self(head, relation, other) - self(head, relation, tail)).mean()


def mrr(rows, asked, steps=STEPS):
    """Of the held-out facts that `asked` marks, from their heads, among `rows` that may have more columns."""
    head, relation, tail = HELD[:, asked]
    rows = rows.detach().cpu()
    steps = nn.functional.pad(steps.detach().cpu(), (0, rows.size(1) - WIDTH))
    queries = nn.functional.pad(rows[head, :WIDTH], (0, rows.size(1) - WIDTH)) + steps[relation]
    distance = torch.cdist(queries, rows)
    is_true = torch.zeros(ALL, ALL, dtype=torch.bool).index_put_(
        (_all_facts[0], _all_facts[2]), torch.tensor(True)
    )
    ahead = (distance < distance.gather(1, tail[:, None])) & ~is_true[head, : len(rows)]
    return float((1 / (1 + ahead.sum(1))).mean())
