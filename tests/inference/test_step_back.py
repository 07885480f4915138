"""Where relations act by distance, `predict` lets inferred rows stand back."""

import copy
import functools
import pickle

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close
from torch_geometric.data import Data

from depthlap_pyg import DepthLap, NodeStream, embed
from depthlap_pyg.inference.step_back import StepBack
from tests.support.model_cases import allow_unreached
from tests.support.problems import DEVICES
from tests.support.steps import ALL, ARE_OLD, FACTS, OLD, OLD_FACTS, ROWS, WIDTH, mrr

pytestmark = allow_unreached

TABLES = {
    "real": ROWS[:OLD],
    "of length 1": normalize(ROWS[:OLD]),
    "complex": torch.view_as_complex(ROWS[:OLD].view(OLD, -1, 2)),
}


@functools.cache
def fitted(table="real", stand_back=True):
    return DepthLap(stand_back=stand_back).fit(TABLES[table], OLD_FACTS[::2], edge_type=OLD_FACTS[1])


def predicted(table="real", stand_back=True, **options):
    model = fitted(table, stand_back)
    return model.predict(TABLES[table], FACTS[::2], edge_type=FACTS[1], num_nodes=ALL, **options)


@pytest.mark.parametrize("device", DEVICES)
def test_old_answers_stay_and_new_entities_do_not_hide(device):
    x, facts = ROWS[:OLD].to(device), FACTS.to(device)
    model = DepthLap().fit(x, facts[::2], edge_type=facts[1])
    rows = model.predict(x, facts[::2], edge_type=facts[1], num_nodes=ALL).x
    assert model.choices["stand_back"] and mrr(rows, ARE_OLD) > 0.75 and mrr(rows, ~ARE_OLD) > 0.1
    assert (rows.cpu() - predicted().x)[OLD:].norm(dim=1).median() < 0.05  # The same on every device.
    assert mrr(predicted(stand_back=False).x, ARE_OLD) < 0.35


def test_rows_that_rank_by_inner_product_stay_at_their_mean():
    x = (0.3 * torch.randn(OLD, WIDTH)).exp()[:, :1] * ROWS[:OLD]
    head = torch.arange(OLD).repeat_interleave(5)
    tail = (x @ x.roll(1, 1).T).topk(5).indices.flatten()
    assert not DepthLap().fit(x, torch.stack([head, tail]), edge_type=0 * head).choices["stand_back"]


@pytest.mark.parametrize("table", TABLES)
def test_the_error_column_stays_exact(table):
    result, of_means = predicted(table), predicted(table, stand_back=False)
    assert (result.x - of_means.x)[OLD:].abs().square().sum(1).min() > 0.05
    assert torch.equal(result.variance, of_means.variance)
    for one in (result, pickle.loads(pickle.dumps(result))):
        assert_close(one.with_error_column(), of_means.with_error_column(), atol=1e-3, rtol=0)
    assert torch.equal(result.with_error_column()[:OLD, :-1], TABLES[table])


@pytest.mark.parametrize("unit_length", [False, True])
def test_a_step_inward_is_undone_too(unit_length):
    rows = normalize(ROWS) if unit_length else ROWS
    directions = torch.linalg.qr(torch.randn(WIDTH, 5)).Q.T
    step = StepBack(size=torch.tensor(0.75), inward=directions, center=rows.mean(0))
    moved = step(rows, unit_length)
    assert ((moved - rows.mean(0)) @ directions.T).norm() < 0.5 * (
        (rows - rows.mean(0)) @ directions.T
    ).norm()
    assert_close(step.undone(moved, unit_length), rows, atol=1e-4, rtol=0)


def test_a_memory_budget_and_embed_give_the_same():
    result = predicted()
    assert_close(predicted(memory_budget=40_000).x, result.x, atol=0.05, rtol=0)
    rows = embed(
        ROWS[:OLD], Data(edge_index=FACTS[::2], edge_type=FACTS[1]), model=fitted(), error_column=True
    )
    assert_close(rows, result.with_error_column()[: len(rows)], atol=0.05, rtol=0)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("size", [OLD + 1, OLD + 60])
def test_a_stream_equals_predict(table, size, tmp_path):
    model, x = fitted(table), TABLES[table]
    facts = FACTS[:, (FACTS[::2] < size).all(0)]
    expected = model.predict(x, facts[::2], edge_type=facts[1], num_nodes=size)
    arrived = facts[:, (facts[::2] >= OLD).any(0)]
    stream = NodeStream(model, x, OLD_FACTS[::2], edge_type=OLD_FACTS[1])
    added = stream.add(arrived[::2], edge_type=arrived[1], num_new=size - OLD)
    assert_close(added.x, expected.x[OLD:], atol=0.02, rtol=0)
    assert_close(added.with_error_column(), expected.with_error_column()[OLD:], atol=0.02, rtol=0)
    stream.save(tmp_path)
    with NodeStream.open(tmp_path) as opened:
        assert_close(opened.export(error_column=True).x, expected.with_error_column(), atol=0.02, rtol=0)


@pytest.mark.parametrize("table", ["real", "of length 1"])
def test_a_stream_steps_inward_as_predict_does(table):
    model = copy.deepcopy(fitted(table))
    x = TABLES[table]
    directions = torch.linalg.qr(torch.randn(WIDTH, 5)).Q.T.contiguous()
    model.predictor.step_back = StepBack(size=torch.tensor(0.75), inward=directions, center=x.mean(0))
    arrived = FACTS[:, FACTS[::2].amax(0) == OLD]
    expected = model.predict(x, arrived[::2], edge_type=arrived[1]).x[OLD:]
    stream = NodeStream(model, x, OLD_FACTS[::2], edge_type=OLD_FACTS[1])
    assert_close(stream.query(arrived[::2], edge_type=arrived[1]).x, expected, atol=1e-3, rtol=0)
