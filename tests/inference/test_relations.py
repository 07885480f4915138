import functools
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from depthlap_pyg import DepthLap, DepthLapWarning, InputError
from depthlap_pyg.inference.messages import relations
from depthlap_pyg.utils import pieces
from tests.support.model_cases import allow_unreached
from tests.support.problems import DEVICES
from tests.support.trained_tables import Grown, on_a_circle, rotations

pytestmark = allow_unreached


@functools.cache
def fitted():
    return rotations().fit(DepthLap(tol=1e-5))


def with_more(case, facts, nodes):
    head, relation, tail = torch.tensor(facts).T
    edges = torch.cat([case.edges, torch.stack([head, tail])], 1)
    new = torch.cat([case.new, torch.ones(nodes, dtype=torch.bool)])
    return Grown(case.truth, edges, new, {"edge_type": torch.cat([case.types["edge_type"], relation])})


def predict_more(model, facts, nodes):
    case = with_more(rotations(), facts, nodes)
    return model.predict(rotations().x, case.edges, new_mask=case.new, **case.types)


def test_relations_and_directions_are_learned_and_old_rows_stay():
    case = rotations()
    rows = case.predict(fitted()).x
    assert case.cosine(rows) > 0.98 and torch.equal(rows[~case.new], case.truth[~case.new])
    merged = replace(case, types={})
    assert merged.cosine(merged.predict(merged.fit(DepthLap())).x) < 0.8


@pytest.mark.parametrize("copied", [0, 2**20])
def test_the_rows_are_the_mean_of_the_gaussian_that_the_docs_state(copied, monkeypatch):
    monkeypatch.setattr(relations, "_COPIED_ON_CPU", copied)
    case = rotations()
    case = replace(case, truth=case.truth.double())
    model = case.fit(DepthLap(variant="plain", tol=1e-10))
    parts, center = model.predictor.relations, model.predictor.space.centers[0]
    ends = torch.cat([case.edges, case.edges.flip(0)], 1)
    channel = torch.cat([2 * case.types["edge_type"], 2 * case.types["edge_type"] + 1])
    rows = (case.predict(model).x - center).requires_grad_()
    sent = torch.einsum("ei,eij->ej", rows[ends[1]], parts.matrices[parts.slot[channel]])
    gaps = (rows[ends[0]] - sent - parts.bias[channel]).square().sum(1)
    weight = model.choices["eta"] * parts.weight[channel] * case.new[ends[0]] / (1 + case.new[ends[1]])
    (rows.square().sum() + weight @ gaps).backward()
    assert rows.grad[case.new].abs().max() < 1e-6 < rows.grad[~case.new].abs().max()


def test_a_chain_of_new_entities_is_reached_with_rising_variance():
    start = int((~rotations().new).nonzero()[0])
    result = predict_more(fitted(), [(start, 0, 300), (300, 1, 301), (302, 2, 301)], 4)
    expected = on_a_circle(start + torch.tensor([40, 115, 5]))
    assert torch.cosine_similarity(result.x[300:303], expected).min() > 0.95
    assert result.reached[300:].tolist() == [True, True, True, False]
    assert bool((result.variance[300:].diff() > 0).all())


def test_the_length_law_keeps_rows_whole_without_a_centre():
    case = rotations()
    rows = case.predict(case.fit(DepthLap(center=False, length_law=True))).x
    assert rows[case.new].norm(dim=1).median() == pytest.approx(3**0.5, rel=0.05)


def test_a_relation_of_random_facts_counts_for_nothing():
    case = rotations(noise=3000)
    model = case.fit(DepthLap())
    assert case.cosine(case.predict(model).x) > 0.97
    weight = model.predictor.relations.weight
    assert weight[6:8].max() < 0.02 * weight[:6].min()


@pytest.mark.parametrize("unseen", [1, 7])
def test_a_relation_that_fit_never_saw_gets_the_pooled_map_and_a_warning(unseen):
    case = rotations(steps=(0, 0))
    case = replace(case, types={"edge_type": 2 * case.types["edge_type"]})
    model, old = case.fit(DepthLap()), int((~case.new).nonzero()[5])
    grown = with_more(case, [(300, unseen, old)], 1)
    with pytest.warns(DepthLapWarning, match=f"1 facts have a relation that fit never saw .* {unseen}"):
        row = model.predict(case.x, grown.edges, new_mask=grown.new, **grown.types).x[300]
    assert torch.cosine_similarity(row, case.truth[old], dim=0) > 0.95


def test_the_rarest_channels_share_a_matrix_where_memory_is_short(monkeypatch):
    monkeypatch.setattr(relations, "MATRIX_NUMBERS", 4 * 36)
    case = rotations()
    kept = (case.types["edge_type"] != 1) | (torch.arange(900) % 3 == 0)
    case = replace(case, edges=case.edges[:, kept], types={"edge_type": case.types["edge_type"][kept]})
    model = case.fit(DepthLap())
    parts = model.predictor.relations
    assert len(parts.matrices) == 5 and parts.slot[2:4].tolist() == [4, 4]
    assert case.cosine(case.predict(model).x) > 0.9


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", ["auto", "scatter", "csr"])
def test_every_backend_and_device_agrees_and_goes_through_the_layer(backend, device):
    case, calls = rotations(), []
    moved = Grown(*(part.to(device) for part in (case.truth, case.edges, case.new)), {})
    types = {"edge_type": case.types["edge_type"].to(device)}
    model = moved.fit(DepthLap(tol=1e-5, backend=backend), **types)
    model.predictor.conv.register_propagate_forward_hook(lambda *_: calls.append(1))
    result, expected = moved.predict(model, **types), case.predict(fitted())
    assert_close(result.x.cpu(), expected.x, atol=2e-3, rtol=0)
    assert_close(result.variance.cpu(), expected.variance, atol=2e-3, rtol=0.02)
    assert calls


def test_pieces_budgets_and_the_order_of_facts_change_nothing(monkeypatch):
    case = rotations()
    expected, order = case.predict(fitted()).x, torch.randperm(900)
    shuffled = replace(case, edges=case.edges[:, order], types={"edge_type": case.types["edge_type"][order]})
    monkeypatch.setattr("depthlap_pyg.data.arcs.rows_per_piece", lambda *_: pieces.rows_per_piece(2**17))
    assert_close(shuffled.predict(fitted(), memory_budget=2000).x, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("copied", [0, 2**20])
def test_gradients_reach_the_table_and_the_weights(copied, monkeypatch):
    monkeypatch.setattr(relations, "_COPIED_ON_CPU", copied)
    case = rotations(nodes=30, steps=(4, 9))
    x, weight = case.truth.double(), torch.rand(60, dtype=torch.float64) + 0.5
    model = DepthLap(tol=1e-12).fit(x, case.edges, weight, case.new, **case.types)
    assert case.new[case.edges].all(0).any()

    def rows(x, weight):
        return model(x, case.edges, weight, case.new, **case.types)[case.new]

    assert torch.autograd.gradcheck(rows, (x.requires_grad_(), weight.requires_grad_()), fast_mode=True)


def test_features_are_the_prior_of_an_entity_without_facts():
    case = rotations()
    features = on_a_circle(torch.arange(301) % 300) @ torch.randn(6, 10)
    model = case.fit(DepthLap(), features=features[:300])
    new = torch.cat([case.new, torch.tensor([True])])
    row = model.predict(case.x, case.edges, None, new, features=features, **case.types).x[300]
    assert torch.cosine_similarity(row, case.truth[0], dim=0) > 0.9


@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.numpy])
def test_a_complex_table_comes_back_complex(convert):
    case = rotations()
    x = torch.view_as_complex(case.x.view(-1, 3, 2))
    model = DepthLap(tol=1e-5).fit(convert(x), case.edges, new_mask=case.new, **case.types)
    rows = model.predict(convert(x), case.edges, new_mask=case.new, **case.types).x
    assert rows.dtype == torch.complex64
    assert torch.equal(torch.view_as_real(rows).flatten(1), case.predict(fitted()).x)


def test_a_saved_model_keeps_its_relations_and_their_names(tmp_path):
    case = rotations()
    model = case.fit(DepthLap())
    model.relation_names = ["near", "far", "très loin"]
    model.save(tmp_path / "model")
    loaded = DepthLap.load(tmp_path / "model")
    assert loaded.relation_names == model.relation_names
    assert torch.equal(case.predict(loaded).x, case.predict(model).x)


def test_bad_input():
    case, plain = rotations(), replace(rotations(), types={})
    relation = case.types["edge_type"]
    for call, message in [
        (lambda: plain.predict(fitted()), "fitted with relations"),
        (lambda: case.predict(plain.fit(DepthLap(variant="plain"))), "both fit and predict"),
        (lambda: case.predict(fitted(), edge_type=relation[1:]), "each of the 900 edges"),
        (lambda: case.predict(fitted(), edge_type=relation - 1), "Count from 0"),
        (lambda: case.predict(fitted(), edge_type=relation.float()), "integers"),
        (lambda: case.predict(fitted(), smooth_old=True), "look alike"),
        (lambda: case.fit(DepthLap(variant="full")), "variant='full' cannot go with edge_type"),
        (lambda: case.fit(DepthLap(zeta=1)), "zeta=1.0 cannot go with edge_type"),
        (lambda: DepthLap().fit(case.truth, torch.eye(300).to_sparse(), edge_type=relation), "sparse matrix"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
