"""A table that was built too large has the marked rows filled in place."""

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import DistMult

from depthlap_pyg import grow
from tests.growth.cases import (
    ALL,
    EDGES,
    FACTS,
    OLD,
    OLD_FACTS,
    RELATIONS,
    ROWS,
    check_rows,
    refused,
    share_of_right_tails,
    step,
    table_of,
    train,
)
from tests.support.growing import shop
from tests.support.problems import DEVICES


def marking(length):
    return (torch.arange(length) >= OLD) & (torch.arange(length) < ALL)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("length", "spread"), [(ALL, 1), (300, 0), (5000, 1), (5000, 30)])
def test_only_the_marked_rows_change_and_the_other_spare_ones_sway_nothing(length, spread, device):
    spare = spread * torch.randn(length - OLD, ROWS.size(1))
    table = table_of(torch.cat([ROWS[:OLD], spare])).to(device)
    address = table.weight.data_ptr()
    growth = grow(table, Data(edge_index=EDGES, num_nodes=ALL), new_mask=marking(length))
    assert table.weight.data_ptr() == address and table.num_embeddings == length
    assert torch.equal(table.weight[ALL:].cpu(), spare[ALL - OLD :]) and growth.grown == ["model.weight"]
    check_rows(table.weight[:ALL].cpu())

    exact = table_of()
    grow(exact, EDGES)
    torch.testing.assert_close(table.weight[:ALL].cpu(), exact.weight, atol=0.05, rtol=0)


def test_filled_rows_train_on_gently():
    table = table_of(torch.cat([ROWS[:OLD], torch.zeros(100, ROWS.size(1))]))
    optimizer = torch.optim.Adam(table.parameters(), 0.001)
    for _ in range(200):
        step(table, optimizer, torch.arange(OLD))
    grow(table, EDGES, new_mask=marking(300), optimizer=optimizer)
    before = table.weight.detach().clone()
    step(table, optimizer, torch.arange(ALL))
    moved = (table.weight - before).norm(dim=1)
    assert 0 < moved[OLD:ALL].min() <= moved[OLD:ALL].max() < moved[:OLD].mean() / 2


def test_a_failure_puts_the_spare_rows_back():
    table = table_of(torch.cat([ROWS[:OLD], torch.randn(100, ROWS.size(1))]))
    with refused(table, "must return the mean loss"):
        grow(table, EDGES, new_mask=marking(300), loss=len, refine_steps=1)
    with refused(table, "as long as the table"):
        grow(table, EDGES, new_mask=marking(ALL))


def test_one_type_is_filled_while_another_grows():
    data = shop()
    users = table_of(torch.cat([data["user"].truth[:125], torch.randn(75, 5)]))
    items = table_of(data["item"].truth[:75])
    new_users = (torch.arange(200) >= 125) & (torch.arange(200) < 150)
    grow({"user": users, "item": items}, data.edge_index_dict, new_mask={"user": new_users})
    check_rows(users.weight[:150], data["user"].truth, 125)
    check_rows(items.weight, data["item"].truth, 75)


def test_a_knowledge_graph_model():
    model = DistMult(300, RELATIONS, 16)
    train(model.loss, torch.optim.Adam(model.parameters(), 0.05), OLD_FACTS, 80)
    before = model.node_emb.weight.detach().clone()
    grow(model, FACTS[::2], edge_type=FACTS[1], new_mask=marking(300))
    assert torch.equal((model.node_emb.weight != before).any(1), marking(300))
    assert model.num_nodes == 300 and share_of_right_tails(model) > 0.9
