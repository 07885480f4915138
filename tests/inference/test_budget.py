import numpy as np
import pytest
import torch
from torch.testing import assert_close

from depthlap_pyg.data.graph import Graph
from depthlap_pyg.data.region import Region
from depthlap_pyg.inference import budget
from depthlap_pyg.inference.fitted_rows import OldRows
from depthlap_pyg.inference.messages import Reader
from tests.support.model_cases import MODELS, allow_unreached, communities, fitted, on_every_model


@on_every_model
@pytest.mark.parametrize("size", [1, 20_000])
def test_a_budget_changes_nothing(kind, size):
    case, model = communities(), fitted(kind, True)
    whole = case.predict(model, features=case.features)
    cut = case.predict(model, features=case.features, memory_budget=size, only_new=True)
    assert torch.equal(cut.n_id, case.new.nonzero()[:, 0]) and cut.reached.all()
    assert_close(cut.x, whole.x[case.new], atol=5e-3, rtol=0)
    assert_close(cut.variance, whole.variance[case.new], atol=0, rtol=2e-2)


@allow_unreached
def test_many_groups_are_packed_and_a_giant_one_is_cut_by_columns():
    case = communities(nodes=2000, degree=1, new_share=0.3)
    graph, unknown = Graph.from_edges(case.edges), case.new.nonzero()[:, 0]
    region = Region.around(unknown, graph.take(unknown))
    model, shapes = case.fit(MODELS["plain"]()), []
    table = OldRows(case.x, ~case.new, torch.arange(2000))
    packs = list(budget.packs(Reader(model.predictor, graph, table, budget=8000), region))
    assert len(packs) > 10 and torch.equal(torch.cat([pack.unknown for pack in packs]).sort().values, unknown)
    whole = case.predict(model)
    model.predictor.conv.register_propagate_forward_hook(lambda *call: shapes.append(call[-1].shape))
    cut = case.predict(model, memory_budget=8000)
    assert any(1 < columns < 11 for _, columns in shapes)
    assert_close(cut.x, whole.x, atol=1e-2, rtol=0)
    assert_close(cut.variance, whole.variance, atol=0, rtol=2e-2)
    assert torch.equal(cut.reached, whole.reached) and not cut.reached.all()


@pytest.mark.parametrize("kind", ["plain", "full"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.filterwarnings("error")
def test_a_read_only_memory_mapped_table(kind, dtype, tmp_path):
    case = communities()
    np.save(tmp_path / "x.npy", case.x.numpy().astype(dtype))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    model = MODELS[kind]().fit(x, case.edges, new_mask=case.new)
    rows = model.predict(x, case.edges, new_mask=case.new, only_new=True).x
    assert_close(rows.float(), case.predict(fitted(kind)).x[case.new], atol=2e-2, rtol=0)
