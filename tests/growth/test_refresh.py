"""`refresh` infers named rows again."""

import pytest
import torch
from torch import nn

from depthlap_pyg import grow
from tests.growth.cases import ALL, EDGES, OLD, ROWS, check_rows, refused, step, table_of
from tests.support.model_cases import allow_unreached
from tests.support.problems import DEVICES
from tests.support.tastes import LIKES, OLD_ITEMS, OLD_USERS, Biased, all_scores, pairs_of, trained, worth

pytestmark = allow_unreached

NAMED = torch.tensor([3, 50, 199])


def spoiled(rows):
    return table_of(rows.index_fill(0, NAMED, torch.nan))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [OLD, ALL])
@pytest.mark.parametrize("form", [torch.Tensor.clone, torch.Tensor.tolist, "mask"])
def test_named_rows_come_back_and_all_others_stay(device, size, form):
    table = spoiled(ROWS[:size]).to(device)
    is_named = torch.isin(torch.arange(size), NAMED)
    growth = grow(table, EDGES, refresh=is_named if form == "mask" else form(NAMED))
    rows = table.weight.detach().cpu()
    assert torch.equal(rows[:size][~is_named], ROWS[:size][~is_named])
    check_rows(rows[NAMED], ROWS[NAMED], 0)
    assert torch.equal(growth.new_mask.cpu(), torch.arange(ALL) >= size) and len(growth.old_ids) == size
    assert torch.equal(growth.variance.cpu()[:size] > 0, is_named)


def test_an_unreached_node_is_reported_until_a_refresh_reaches_it():
    table = table_of()
    without = EDGES[:, (EDGES != 210).all(0)]
    unreached = (~grow(table, without).reached).nonzero().view(-1)
    assert unreached.tolist() == [210]
    assert (~grow(table, without, refresh=unreached).reached).nonzero().tolist() == [[210]]
    assert (table.weight[210] - ROWS[210]).norm() > 0.8 * (ROWS.mean(0) - ROWS[210]).norm()
    assert grow(table, EDGES, refresh=unreached).reached.all()
    assert (table.weight[210] - ROWS[210]).norm() < 0.3 * (ROWS.mean(0) - ROWS[210]).norm()


def test_rounds_that_refresh_end_where_one_call_does():
    at_once, in_rounds = table_of(), table_of()
    grow(at_once, EDGES)
    for size in (210, 225, ALL):
        inferred = range(OLD, in_rounds.num_embeddings)
        grow(in_rounds, EDGES[:, (size > EDGES).all(0)], num_nodes=size, refresh=inferred)
    torch.testing.assert_close(in_rounds.weight, at_once.weight, atol=0.01, rtol=0)


def test_by_node_type_with_a_score_and_beside_a_buffer():
    model = trained(Biased)
    users = slice(100, 160)
    model.user.weight.data[users] = 0.1
    age = torch.rand(OLD_USERS)
    tables = model.tables() | {"user": [*model.tables()["user"], age]}
    before = model.user.weight.detach().clone(), model.item.weight.detach().clone(), age.clone()
    grow(tables, {LIKES: pairs_of(OLD_USERS, OLD_ITEMS)}, score=model, refresh={"user": range(100, 160)})
    assert (model.user.weight != before[0]).any(1).nonzero().view(-1).tolist() == list(range(100, 160))
    assert torch.equal(model.item.weight, before[1]) and torch.equal(age, before[2])
    assert worth(all_scores(model), users, slice(OLD_ITEMS)) > 0.72


def test_a_refreshed_row_loses_its_momentum():
    table = table_of(ROWS)
    step(table, optimizer := torch.optim.Adam(table.parameters(), 1e-3))
    grow(table, EDGES, refresh=NAMED, optimizer=optimizer)
    assert torch.equal((optimizer.state[table.weight]["exp_avg"] == 0).all(1).nonzero().view(-1), NAMED)


def test_a_failure_brings_the_named_rows_back():
    table = table_of(ROWS)
    with refused(table, "not finite"):
        grow(table, EDGES, refresh=NAMED, loss=lambda ids: table(EDGES[:, ids]).sum() / 0, refine_steps=1)


@pytest.mark.parametrize(
    ("refresh", "message"),
    [
        ([ALL], "refresh"),
        ([-1], "refresh"),
        ([0.5], "refresh"),
        (["ann"], "refresh"),
        (torch.ones(7, dtype=torch.bool), "refresh"),
        ({"user": [1]}, "no node type that has a table"),
        (range(OLD), "no old node"),
    ],
)
def test_bad_ids_are_refused(refresh, message):
    table = table_of()
    with refused(table, message):
        grow(table, EDGES, refresh=refresh)


def test_several_types_need_a_dict():
    model = nn.ModuleDict({"user": nn.Embedding(3, 2), "item": nn.Embedding(2, 2)})
    with refused(model, "a dict of ids"):
        grow(model, {LIKES: torch.tensor([[0], [1]])}, refresh=[0])
