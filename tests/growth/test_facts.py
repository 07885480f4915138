"""`grow` on a knowledge graph: old answers stay, new entities are found, and new relations get rows."""

import pytest
import torch
from torch_geometric.nn.kge import ComplEx, DistMult, RotatE, TransE

from depthlap_pyg import DepthLap, UnreachedWarning, grow
from depthlap_pyg.growth import inferring
from tests.growth import cases
from tests.growth.cases import refused, share_of_right_tails, train
from tests.support.device_work import DeviceWork
from tests.support.model_cases import allow_unreached
from tests.support.problems import DEVICES
from tests.support.steps import ALL, ARE_OLD, FACTS, HELD, OLD, OLD_FACTS, ROWS, STEPS, Steps, WithLoss, mrr

pytestmark = allow_unreached


def grown(model, facts=FACTS, **options):
    return grow(model, facts[::2], edge_type=facts[1], **{"num_nodes": ALL} | options)


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(inferring, "_MOST_WORK_OF_A_FIT", 0)
    monkeypatch.setattr(inferring, "fit_on", None)


@pytest.mark.parametrize("kind", [Steps, WithLoss])
def test_old_answers_stay_and_new_entities_are_found(kind):
    grown(model := kind())
    rows = model.node_emb.weight
    assert torch.equal(rows[:OLD], ROWS[:OLD])
    assert mrr(rows, ARE_OLD) > 0.85 and mrr(rows, ~ARE_OLD) > 0.35  # The posterior means have 0.30 and 0.26.


@pytest.mark.parametrize("device", DEVICES)
def test_a_large_graph_needs_no_fit(device, as_if_large):
    with pytest.warns(UnreachedWarning):
        growth = grown(model := WithLoss().to(device), num_nodes=ALL + 1)
    rows = model.node_emb.weight[:ALL]
    # A GPU draws other negatives. Over twenty seeds the new entities have 0.30 to 0.42, and their means 0.26.
    assert mrr(rows, ARE_OLD) > 0.85 and mrr(rows, ~ARE_OLD) > 0.28
    has_a_fact = torch.isin(torch.arange(ALL + 1), FACTS[::2])
    assert torch.equal(growth.reached.cpu()[OLD:], has_a_fact[OLD:])
    assert 0.25 < growth.variance[OLD:ALL].median() < 0.5  # An entity's own part has a variance of 0.47.


def test_after_a_short_descent_rows_stand_back_unless_told_not_to(as_if_large):
    growth = grown(model := WithLoss(), refine_steps=2)
    assert growth.choices["stand_back_by"] >= 1 and mrr(model.node_emb.weight, ARE_OLD) > 0.7


def test_they_can_be_told_not_to():
    growth = grown(model := WithLoss(), refine_steps=2, depthlap=DepthLap(stand_back=False))
    assert growth.choices["stand_back_by"] == 0 and mrr(model.node_emb.weight, ARE_OLD) < 0.5


def test_a_wild_or_untrained_row_is_no_evidence(as_if_large):
    model = WithLoss()
    lonely = int(OLD_FACTS[0, 0])
    model.node_emb.weight.data[lonely] = 1e4
    grown(model, refine_steps=1, force=True)
    assert model.node_emb.weight[OLD:].abs().max() < 3 * ROWS.abs().max()


def test_a_step_waits_for_the_device_a_few_times(as_if_large):
    def waits(steps):
        with DeviceWork() as work:
            grown(WithLoss(), refine_steps=steps)
        return len(work.waits)

    # The trial and the descent each call the loss twice a step, and it looks up four times.
    assert (waits(12) - waits(2)) / 10 <= 2 * 2 * (4 + 1)


@pytest.mark.parametrize("device", DEVICES)
def test_new_relations_without_new_entities(device):
    model = WithLoss(num_relations=2).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    growth = grown(model, OLD_FACTS, num_nodes=OLD, optimizer=optimizer)
    assert torch.equal(model.rel_emb.weight[:2].cpu(), STEPS[:2]) and model.num_relations == 4
    assert torch.equal(model.node_emb.weight.cpu(), ROWS[:OLD]) and "model.rel_emb.weight" in growth.grown
    assert mrr(model.node_emb.weight, ARE_OLD & (HELD[1] >= 2), model.rel_emb.weight) > 0.85


@pytest.mark.parametrize("kind", [TransE, RotatE, ComplEx, DistMult])
def test_a_new_relation_and_new_entities_at_once_train_on(kind):
    model = kind(cases.OLD, 2, 16)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    train(model.loss, optimizer, cases.OLD_FACTS, 80)
    before = model.rel_emb.weight.detach().clone()
    # The new relation is the second under another number, and takes half of its facts.
    facts = cases.FACTS.clone()
    facts[1, ::2] *= 2
    grown(model, facts, num_nodes=cases.ALL, optimizer=optimizer)
    assert torch.equal(model.rel_emb.weight[:2], before)
    assert share_of_right_tails(lambda head, relation, tail: model(head, 2 * relation, tail)) > 0.9
    train(model.loss, optimizer, facts, 1)
    assert optimizer.state[model.rel_emb.weight]["exp_avg"][2].any()


def test_relations_in_another_numbering_are_refused():
    model = WithLoss()
    with refused(model, "most numbers in between have no fact"):
        grown(model, FACTS * torch.tensor([[1], [100], [1]]))


def test_a_score_of_pairs_is_refused():
    model = WithLoss()
    with refused(model, "cannot tell the relations"):
        grown(model, score=torch.add)
