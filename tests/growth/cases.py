"""Small grown graphs whose right answers are known. The nodes from OLD on are new."""

import copy
from contextlib import contextmanager

import pytest
import torch
from torch import nn

from depthlap_pyg import InputError
from tests.support.model_cases import communities

OLD, ALL = 200, 240

_COMMUNITIES = communities(mixing=0, noise=0.1)
ROWS = _COMMUNITIES.truth - 2
EDGES = _COMMUNITIES.edges
BIAS = 3 + ROWS[:, 0]

# Entity i is in group i % GROUPS. Relation r leads from group g < 4 to group g + 4 (r + 1), which a
# translation, a rotation and a product can all express.
GROUPS, RELATIONS = 12, 2


def tail_group(head, relation):
    return head % GROUPS + 4 * (relation + 1)


_random = torch.Generator().manual_seed(0)
_head = torch.randint(ALL, (7000,), generator=_random)
_head = _head[_head % GROUPS < 4]
_relation = torch.randint(RELATIONS, _head.shape, generator=_random)
_tail = tail_group(_head, _relation) + GROUPS * torch.randint(ALL // GROUPS, _head.shape, generator=_random)
FACTS = torch.stack([_head, _relation, _tail])
OLD_FACTS = FACTS[:, (FACTS[::2] < OLD).all(0)]


def table_of(rows=ROWS[:OLD], **options):
    return nn.Embedding.from_pretrained(rows.clone(), freeze=False, **options)


def check_rows(rows, truth=ROWS, old=OLD):
    """The old rows are the same bit for bit, and the new ones are near their true ones."""
    rows = rows.detach()
    assert rows.shape == truth.shape and torch.equal(rows[:old], truth[:old])
    error = (rows - truth)[old:].abs().square().mean()
    assert error < 0.2 * (truth - truth.mean(0)).abs().square().mean()


def train(loss, optimizer, facts, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss(*facts).backward()
        optimizer.step()
    optimizer.zero_grad()


@torch.no_grad()
def share_of_right_tails(score):
    """How often a new head's best tail, among all entities, lies in the right group. Chance gives 1 / 12."""
    heads = torch.arange(OLD, ALL)
    asked = torch.cartesian_prod(heads[heads % GROUPS < 4], torch.arange(RELATIONS), torch.arange(ALL))
    best = score(*asked.T).view(-1, ALL).argmax(1)
    head, relation, _ = asked[::ALL].T
    return float((best % GROUPS == tail_group(head, relation)).float().mean())


def step(table, optimizer, ids=None):
    optimizer.zero_grad()
    table(torch.arange(table.num_embeddings) if ids is None else ids).square().sum().backward()
    optimizer.step()


@contextmanager
def refused(model, message):
    """The block must raise an InputError, and leave the model as it was."""
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(InputError, match=message):
        yield
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
