"""The user's loss may change the model, draw random numbers, overflow or give NaN."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_geometric.nn import TransE
from torch_geometric.utils import negative_sampling

from depthlap_pyg import grow
from tests.growth.cases import ALL, EDGES, FACTS, OLD, RELATIONS, ROWS, check_rows, refused, table_of
from tests.support.growing import shop


def distance(rows):
    """The loss for rows of shape [2, edges, columns]."""
    return rows.diff(dim=0).square().mean()


def test_max_norm_shortens_no_old_row_of_a_type_that_gains_none():
    data = shop()
    pairs = data["buys"].edge_index
    users = table_of(data["user"].truth[:125], max_norm=1.0)
    items = table_of(data["item"].truth, max_norm=1.0)
    lengths = []

    def loss(ids):
        user, item = pairs[:, ids["user", "buys", "item"]]
        lengths.append(float(items(item).norm(dim=1).max().detach()))
        return (users(user) * items(item)[:, :5]).mean()

    grow({"user": users, "item": items}, data.edge_index_dict, loss=loss, refine_steps=2)
    assert torch.equal(items.weight, data["item"].truth)
    assert torch.equal(users.weight[:125], data["user"].truth[:125])
    assert max(lengths) < 1.001 and users.weight[125:].norm(dim=1).max() < 1.001


class Restless(nn.Module):
    """Each call changes its tensors."""

    def __init__(self):
        super().__init__()
        self.rows = table_of()
        self.weekday = nn.Embedding(7, ROWS.size(1), max_norm=0.1)
        self.norm = nn.BatchNorm1d(ROWS.size(1))

    def forward(self, ids):
        self.rows.weight.data = nn.functional.normalize(self.rows.weight.data)
        return self.norm(self.rows(ids.flatten()) + self.weekday(ids.flatten() % 7)).view(*ids.shape, -1)


@pytest.mark.parametrize("fails", [False, True])
def test_nothing_that_the_loss_changes_stays_changed(fails):
    model = Restless()
    before = copy.deepcopy(model.state_dict())
    if fails:
        with refused(model, "not finite"):
            grow(model, EDGES, loss=lambda ids: distance(model(EDGES[:, ids])) / 0, refine_steps=2)
    else:
        grow(model, EDGES, loss=lambda ids: distance(model(EDGES[:, ids])), refine_steps=2)
        check_rows(model.rows.weight)
    assert_close(model.state_dict() | {"rows.weight": model.rows.weight[:OLD]}, dict(before), rtol=0, atol=0)


def test_a_loss_of_nan_cannot_choose_the_steps_but_can_take_them():
    table = table_of()

    def loss(ids):
        return (table(EDGES[:, ids]) - 1).square().mean() + table(ids[:0]).mean()

    with refused(table, r"loss gave nan.*pass refine_steps"):
        grow(table, EDGES, loss=loss)
    grow(table, EDGES, loss=loss, refine_steps=20)
    assert (table.weight[OLD:] - ROWS[OLD:]).mean() > 0.1


def test_a_score_of_nan_is_refused():
    class Spoiled(TransE):
        def forward(self, head, relation, tail):
            return super().forward(head, relation, tail).masked_fill(relation == 1, torch.nan)

    model = Spoiled(OLD, RELATIONS, 4)
    with refused(model, "score of NaN"):
        grow(model, FACTS[::2], edge_type=FACTS[1])


@pytest.mark.parametrize("size", [1e-4, 1, 1e3])
def test_float16_refines_as_float32_does(size):
    edges = EDGES.repeat(1, 100)  # More than float16 can count.
    found = []
    for dtype in (torch.float32, torch.float16):
        table = table_of().to(dtype)

        def loss(ids, table=table):
            return size * (table(edges[:, ids]) - 1).square().mean()

        grow(table, edges, loss=loss, refine_steps=10)
        found.append(table.weight[OLD:].float() - ROWS[OLD:])
    assert found[0].mean() > 0.01 * min(size, 1) and (found[0] - found[1]).abs().mean() < 0.01


DRAWS = {
    "PyG": lambda count: negative_sampling(EDGES, ALL, count)[0],
    "Python": lambda count: torch.tensor(random.choices(range(ALL), k=count)),
    "NumPy": lambda count: torch.from_numpy(np.random.randint(ALL, size=count)),
}


@pytest.mark.parametrize("source", DRAWS)
def test_the_seed_fixes_every_generator_and_leaves_the_callers(source):
    def refined(seed):
        table = table_of()
        grow(table, EDGES, loss=lambda _: table(DRAWS[source](100)).sum(), refine_steps=2, seed=seed)
        return table.weight

    first = refined(1)
    random.seed(5)
    np.random.seed(5)
    assert torch.equal(refined(1), first) and not torch.equal(refined(2), first)
    assert random.random() == random.Random(5).random()
    assert np.random.random() == np.random.RandomState(5).random()
