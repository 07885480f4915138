"""Optimisers of any kind go on after `grow`, whether they were passed or not, or refuse to."""

import copy
import gc
from functools import partial
from unittest import mock

import pytest
import torch
from torch import optim
from torch.testing import assert_close

from depthlap_pyg import InputError, grow
from tests.growth.cases import ALL, EDGES, OLD, ROWS, check_rows, refused, step, table_of


class RowwiseAdagrad(optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            state = self.state[weight].setdefault("nested", {"total": [torch.zeros(len(weight))]})
            total = state["total"][0].add_(weight.grad.square().mean(1))
            weight -= 0.01 * weight.grad / total.sqrt()[:, None]


class Lookahead(optim.Optimizer):
    """It wraps another optimiser, and draws the rows to a slow copy of them."""

    def __init__(self, parameters):
        self.inner = optim.Adam(parameters, 0.01)
        super().__init__(self.inner.param_groups, {})

    @torch.no_grad()
    def step(self):
        self.inner.step()
        for weight in self.param_groups[0]["params"]:
            weight.copy_(self.state[weight].setdefault("slow", weight.clone()).lerp_(weight, 0.5))


class Flat(optim.SGD):
    def step(self):
        for weight in self.param_groups[0]["params"]:
            self.state[weight].setdefault("flat", torch.zeros(weight.numel()))


class Loose(optim.SGD):
    def step(self):
        self.sums = [torch.zeros_like(weight) for weight in self.param_groups[0]["params"]]


@pytest.mark.parametrize("is_passed", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        partial(optim.Adam, lr=0.01, fused=True),
        optim.Adafactor,
        optim.ASGD,
        optim.Rprop,
        RowwiseAdagrad,
        Lookahead,
    ],
)
def test_every_row_trains_on_and_none_leaps(make, is_passed):
    table = table_of()
    optimizer = make(list(table.parameters()))
    for _ in range(3):
        step(table, optimizer)
    grow(table, EDGES, optimizer=optimizer if is_passed else None)
    before = table.weight.detach().clone()
    step(table, optimizer)
    moved = (table.weight.detach() - before).norm(dim=1)
    assert moved.min() > 0 and moved[OLD:].max() < 2 * moved[:OLD].max()


def test_state_by_row_moves_with_its_rows():
    order = torch.randperm(ALL)
    table = table_of(ROWS[order][order < OLD])
    optimizer = RowwiseAdagrad(table.parameters())
    step(table, optimizer)
    (before,) = optimizer.state[table.weight]["nested"]["total"]
    growth = grow(table, order.argsort()[EDGES], new_mask=order >= OLD)
    (after,) = optimizer.state[table.weight]["nested"]["total"]
    assert torch.equal(after[growth.old_ids], before)
    assert_close(after[growth.new_mask], before.mean().expand(ALL - OLD))


@pytest.mark.parametrize(("kind", "reason"), [(Flat, "state of shape"), (Loose, "outside its `state`")])
def test_state_that_cannot_grow_stops_the_call_or_else_the_next_step(kind, reason):
    table = table_of()
    optimizer = kind(table.parameters())
    step(table, optimizer)
    with refused(table, reason):
        grow(table, EDGES, optimizer=optimizer)
    step(table, optimizer)

    grow(table, EDGES)
    check_rows(table.weight)
    with refused(table, f"{reason}.*Make a new optimiser"):
        step(table, optimizer)


def test_a_forgotten_lbfgs_refuses_its_next_step():
    table = table_of()
    optimizer = optim.LBFGS(table.parameters(), lr=0.01, max_iter=2)

    def loss():
        optimizer.zero_grad()
        value = table.weight.square().mean()
        value.backward()
        return value

    optimizer.step(loss)
    grow(table, EDGES)
    with pytest.raises(InputError, match="one history"):
        optimizer.step(loss)


def test_the_optimiser_of_a_copy_is_left_alone():
    table = table_of()
    twin = copy.deepcopy(table)
    optimizer = optim.Adam(twin.parameters())
    step(twin, optimizer)
    grow(table, EDGES)
    assert len(optimizer.state[twin.weight]["exp_avg"]) == OLD


def test_a_gradient_that_awaits_its_step_is_kept():
    table = table_of()
    table.weight.sum().backward()
    grow(table, EDGES)
    assert table.weight.grad[:, 0].tolist() == [1] * OLD + [0] * (ALL - OLD)


def test_the_process_is_searched_only_if_something_unknown_holds_a_table():
    def searches(table, optimizer=None):
        with mock.patch("gc.get_referrers", wraps=gc.get_referrers) as search:
            grow(table, EDGES, optimizer=optimizer)
        return search.called

    def trained():
        table = table_of()
        optimizer = torch.optim.Adam(table.parameters())
        step(table, optimizer)
        return table, optimizer

    assert not searches(*trained())
    assert not searches(table_of())
    table, forgotten = trained()
    assert searches(table, torch.optim.SGD(table.parameters()))
    assert len(forgotten.state[table.weight]["exp_avg"]) == ALL

    table, optimizer = trained()
    sharing = torch.optim.Adam([torch.zeros(1)])
    sharing.param_groups = optimizer.param_groups  # As a wrapper such as Lookahead does.
    assert searches(table, optimizer)
