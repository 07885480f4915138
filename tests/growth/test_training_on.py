"""Refining the new rows, and training on afterwards."""

import copy
from functools import partial

import pytest
import torch
from torch import nn, optim
from torch_geometric.nn import LightGCN

from depthlap_pyg import InputError, grow
from tests.growth.test_gradient import Scaled
from tests.support.model_cases import allow_unreached, communities
from tests.support.problems import DEVICES

pytestmark = allow_unreached
CASE = communities()
OLD = CASE.truth[~CASE.new]


def table_of(sparse=False):
    return nn.Embedding.from_pretrained(OLD.clone(), freeze=False, sparse=sparse)


def step(table, optimizer):
    optimizer.zero_grad()
    loss = table(torch.arange(table.num_embeddings)).square().sum()
    loss.backward()
    optimizer.step()
    return loss


@pytest.mark.parametrize(
    ("make", "sparse"),
    [
        (partial(optim.Adam, amsgrad=True), False),
        (partial(optim.Adam, fused=True), False),
        (optim.AdamW, False),
        (optim.SparseAdam, True),
        (optim.Adagrad, False),
        (optim.Adagrad, True),
        (partial(optim.SGD, momentum=0.9), False),
        (partial(optim.SGD, momentum=0.9), True),
    ],
)
def test_old_rows_train_on_as_if_nothing_had_happened_and_new_ones_gently(make, sparse):
    def started():
        table = table_of(sparse)
        optimizer = make(list(table.parameters()), lr=0.01)
        schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        for _ in range(5):
            loss = step(table, optimizer)
        return table, optimizer, schedule, loss  # A script keeps its last loss, and so autograd's notes.

    ours, control = started(), started()
    growth = grow(ours[0], CASE.edges, new_mask=CASE.new, optimizer=ours[1])
    before = ours[0].weight.detach().clone()
    for table, optimizer, schedule, _ in (ours, control):
        schedule.step()
        step(table, optimizer)
    torch.testing.assert_close(ours[0].weight[growth.old_ids], control[0].weight)
    moved = (ours[0].weight - before).abs().mean(1)
    assert moved[CASE.new].min() > 0 and moved[CASE.new].mean() < 1.5 * moved[~CASE.new].mean()


@pytest.mark.parametrize("fault", [KeyboardInterrupt, InputError])
def test_a_failure_leaves_model_and_optimiser_as_they_were(fault):
    model = LightGCN(len(OLD), 11, 1)
    model.embedding = table_of()
    optimizer = optim.Adam(model.parameters())
    step(model.embedding, optimizer)
    before, grad = (
        copy.deepcopy((model.state_dict(), optimizer.state_dict()["state"])),
        model.embedding.weight.grad,
    )

    def loss(ids):
        if fault is KeyboardInterrupt:
            raise fault
        return model.embedding(ids[:1] % 9).sum() * torch.nan + model.embedding.weight.sum() * torch.nan

    with pytest.raises(fault):
        grow(model, CASE.edges, new_mask=CASE.new, optimizer=optimizer, loss=loss)
    torch.testing.assert_close((model.state_dict(), optimizer.state_dict()["state"]), before, rtol=0, atol=0)
    assert (
        model.num_nodes == model.embedding.num_embeddings == len(OLD) and model.embedding.weight.grad is grad
    )
    assert model.training and not model.embedding.sparse and step(model.embedding, optimizer).isfinite()


def refined(loss, device="cpu", **options):
    table, edges = table_of().to(device), CASE.edges.to(device)
    growth = grow(table, edges, new_mask=CASE.new, loss=lambda ids: loss(table, edges[:, ids]), **options)
    assert torch.equal(table.weight[growth.old_ids].cpu(), OLD)
    return table.weight.detach().cpu(), growth.choices["refine_steps"]


def shifted_truth(table, ends):
    """What the graph cannot tell: each row lies a little off."""
    return (table(ends) - (CASE.truth + 0.5).to(ends.device)[ends]).square().sum(2).mean()


@pytest.mark.parametrize("device", DEVICES)
def test_a_loss_that_knows_more_moves_the_new_rows(device):
    rows, steps = refined(shifted_truth, device)
    assert (
        steps > 0
        and CASE.errors(rows - 0.5).mean() < CASE.errors(refined(None, refine_steps=0)[0] - 0.5).mean() / 4
    )


def test_a_loss_that_held_out_edges_do_not_bear_out_changes_nothing():
    noise = torch.randn(240, 240, 11)
    rows, steps = refined(
        lambda table, ends: (
            (table.weight[ends[0]] - CASE.truth[ends[0]] - 9 * noise[ends[0], ends[1]]).square().mean()
        )
    )
    assert steps == 0 and torch.equal(rows, refined(None, refine_steps=0)[0])


def test_a_seed_repeats_it_and_the_callers_generator_stays():
    def noisy(table, ends):
        return (table(ends) * torch.randn(11)).mean()

    state = torch.get_rng_state()
    first, same, other = (refined(noisy, refine_steps=3, seed=seed)[0] for seed in (1, 1, 2))
    assert torch.equal(first, same) and not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(("kind", "expected"), [(nn.Embedding, set()), (Scaled, {torch.sparse_coo})])
def test_no_gradient_covers_the_whole_table_and_progress_shows(capsys, kind, expected):
    table, layouts = kind.from_pretrained(table_of().weight, freeze=False), set()
    table.weight.register_hook(lambda grad: layouts.add(grad.layout))
    loss = lambda ids: shifted_truth(table, CASE.edges[:, ids])  # noqa: E731
    grow(table, CASE.edges, new_mask=CASE.new, loss=loss, refine_steps=2, progress=True)
    assert layouts == expected and "refine" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda table, ends: table(ends), "mean loss"),
        (lambda table, ends: table(ends).sum().detach(), "no gradient"),
    ],
)
def test_a_loss_that_cannot_be_used(loss, message):
    with pytest.raises(InputError, match=message):
        refined(loss)
