"""PyKEEN's models grow, and then score, evaluate and train on."""

import copy
import gc
import os
import tempfile

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from depthlap_pyg import DepthLap, grow, resize_to
from depthlap_pyg.growth import describing
from depthlap_pyg.growth.change import changing
from depthlap_pyg.growth.description import tables_of
from tests.growth.cases import ALL, FACTS, OLD, OLD_FACTS, RELATIONS, refused, share_of_right_tails
from tests.test_examples import score  # noqa: F401

# Importing PyKEEN makes its folders, by default in the user's home.
_HOME = tempfile.TemporaryDirectory()
os.environ["PYSTOW_HOME"] = _HOME.name
pytest.importorskip("pykeen")


@pytest.fixture(autouse=True)
def no_collections(monkeypatch):
    """PyKEEN collects garbage in every epoch, which takes far longer than these epochs do."""
    monkeypatch.setattr(gc, "collect", lambda: 0)


def factory_of(facts, num_entities, inverse):
    from pykeen.triples import CoreTriplesFactory

    return CoreTriplesFactory.create(facts.T, num_entities, RELATIONS, create_inverse_triples=inverse)


def built(name, inverse=False, num_entities=OLD, **options):
    from pykeen.models import model_resolver

    factory = factory_of(OLD_FACTS, num_entities, inverse)
    return model_resolver.make(name, triples_factory=factory, embedding_dim=16, random_seed=0, **options)


def train(model, optimizer, factory, epochs):
    """Without an optimiser that has state, PyKEEN starts afresh. Returns its optimiser and last loss."""
    from pykeen.training import SLCWATrainingLoop

    loop = SLCWATrainingLoop(
        model=model, triples_factory=factory, optimizer=optimizer, automatic_memory_optimization=False
    )
    options = {"batch_size": 8192, "use_tqdm": False, "pin_memory": False}
    losses = loop.train(factory, epochs, continue_training=bool(optimizer.state), **options)
    return loop.optimizer, losses[-1]


def tails_right(model):
    return share_of_right_tails(lambda *facts: model.predict_hrt(torch.stack(facts, 1)))


@pytest.mark.parametrize(
    ("name", "inverse", "loss"),
    [("TransE", False, None), ("DistMult", True, None), ("ComplEx", True, None), ("RotatE", False, "nssa")],
)
def test_it_grows_and_goes_on(name, inverse, loss):
    from pykeen.evaluation import RankBasedEvaluator

    model = built(name, inverse, loss=loss)
    optimizer, _ = train(
        model, torch.optim.Adam(model.parameters(), 0.1), factory_of(OLD_FACTS, OLD, inverse), 40
    )
    before = copy.deepcopy(model.state_dict())
    options = {"refine_steps": 5, "depthlap": DepthLap(stand_back=False)}
    growth = grow(model, FACTS[::2], edge_type=FACTS[1], optimizer=optimizer, **options)

    for key, value in model.state_dict().items():
        assert torch.equal(
            value[growth.old_ids] if "entity_representations.0._emb" in key else value, before[key]
        )
    assert model.num_entities == model.entity_representations[0].max_id == ALL
    grown = model.eval().entity_representations[0]().detach().clone()
    model.post_parameter_update()
    assert_close(model.entity_representations[0](), grown)  # The new rows obey the constraints already.
    assert tails_right(model) > 0.9

    asked = FACTS[:, (FACTS[::2] >= OLD).any(0)].T
    ranks = RankBasedEvaluator().evaluate(
        model, asked, batch_size=512, additional_filter_triples=FACTS.T, use_tqdm=False
    )
    # A group has 20 entities, and chance gives a rank of over 100.
    assert ranks.get_metric("both.realistic.arithmetic_mean_rank") < 20
    train(model, optimizer, factory_of(FACTS, ALL, inverse), 1)
    assert (model.entity_representations[0]() != grown)[OLD:].any(1).float().mean() > 0.8

    rebuilt = built(name, inverse, loss=loss)
    resize_to(rebuilt, model.state_dict())
    rebuilt.load_state_dict(model.state_dict())
    assert torch.equal(rebuilt.predict_t(asked[:, :2]), model.predict_t(asked[:, :2]))


@pytest.mark.parametrize("inverse", [False, True])
def test_its_loss_is_that_of_its_training_loop(inverse):
    model = built("ComplEx", inverse, regularizer_kwargs={"weight": 3.0}, entity_initializer="uniform")
    _, theirs = train(model, torch.optim.SGD(model.parameters(), 0), factory_of(OLD_FACTS, OLD, inverse), 1)
    model.eval()
    with changing(model) as change:
        describing.known_model(model, change.parts)
    graph = Data(edge_index=OLD_FACTS[::2], edge_type=OLD_FACTS[1])
    ours = tables_of(model).loss(graph, torch.arange(OLD_FACTS.size(1)))

    assert float(ours.detach()) == pytest.approx(theirs, rel=0.03)


@pytest.mark.parametrize("inverse", [False, True])
def test_a_new_relation_gets_a_row_and_one_for_its_inverse(inverse):
    from pykeen.evaluation import RankBasedEvaluator

    model = built("RotatE", inverse)
    optimizer, _ = train(
        model, torch.optim.Adam(model.parameters(), 0.1), factory_of(OLD_FACTS, OLD, inverse), 40
    )
    before = model.relation_representations[0]().detach().clone()
    facts = FACTS.clone()
    facts[1, ::2] *= 2  # The new relation takes half of the second one's facts.
    grow(model, facts[::2], edge_type=facts[1], optimizer=optimizer, refine_steps=5)

    relations = model.relation_representations[0]()
    assert model.num_real_relations == RELATIONS + 1 and len(relations) == (RELATIONS + 1) * (1 + inverse)
    assert torch.equal(relations[: len(before)], before)
    assert_close(relations.abs(), torch.ones_like(relations.abs()))
    asked = facts[:, facts[1] == RELATIONS].T
    ranks = RankBasedEvaluator().evaluate(
        model, asked, batch_size=512, additional_filter_triples=facts.T, use_tqdm=False
    )
    assert ranks.get_metric("head.realistic.arithmetic_mean_rank") < 20
    assert ranks.get_metric("tail.realistic.arithmetic_mean_rank") < 20


def test_an_inverses_id_is_no_relation():
    model = built("TransE", inverse=True)
    with refused(model, "leave room for inverses"):
        grow(model, FACTS[::2], edge_type=2 * FACTS[1])


def test_computed_vectors_are_refused():
    model = built("CompGCN", inverse=True)
    with refused(model, "only gives rows to a plain Embedding"):
        grow(model, FACTS[::2], edge_type=FACTS[1])


def test_the_example(score):  # noqa: F811
    assert score("extend_pykeen", "--entities", 200, "--epochs", 30) > 0.8
