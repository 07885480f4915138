"""`DepthLap.forward` accepts a table that is being trained, and `predict` does not."""

import pytest
import torch

from depthlap_pyg import DepthLap, InputError
from tests.support.growing import grown_graph
from tests.support.model_cases import MODELS
from tests.support.problems import assert_near


@pytest.mark.parametrize(
    "make", [DepthLap, MODELS["linear"], MODELS["full"]], ids=["default", "linear", "full"]
)
def test_a_table_trains_through_the_model(make):
    data = grown_graph()
    graph, new, x = (data.edge_index, data.edge_weight, data.new_mask), data.new_mask, data.x.nan_to_num()
    model, table = make().fit(x, *graph), x.clone().requires_grad_()
    assert_near(model(table, *graph), model.predict(x, *graph).x, 1e-4)
    optimizer, losses = torch.optim.Adam([table], 0.1), []
    for _ in range(30):
        optimizer.zero_grad()
        losses.append((model(table, *graph) + data.truth).square().mean(1))
        losses[-1].mean().backward()
        optimizer.step()
    assert losses[-1][new].mean() < 0.5 * losses[0][new].mean()
    with torch.no_grad():
        evaluated = model.eval()(table.detach(), *graph)
    assert_near(evaluated, model(table, *graph), 1e-4)
    with pytest.raises(InputError, match="not the table"):
        model.predict(table, *graph)


def test_some_of_the_rows_still_need_their_ids():
    data = grown_graph()
    model, n_id = DepthLap().fit(data.x, data.edge_index, new_mask=data.new_mask), torch.arange(20, 60)
    part = data.subgraph(n_id)
    given = {"x": part.truth.requires_grad_(), "edge_index": part.edge_index, "new_mask": part.new_mask}
    with pytest.raises(InputError, match="n_id"):
        model(**given)
    assert_near(model(**given, n_id=n_id), model.predict(**given, n_id=n_id).x, 1e-4)
