"""EmbedNewNodes on edges that have relations."""

import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from torch.testing import assert_close
from torch_geometric.data import Batch, Data, HeteroData

from depthlap_pyg import DepthLap, DepthLapWarning, EmbedNewNodes, InputError, exact_subgraph
from tests.support.model_cases import allow_unreached
from tests.support.trained_tables import USERS, factorised, rotations

pytestmark = allow_unreached


def as_data(case):
    return Data(case.x, case.edges, new_mask=case.new, **case.types)


def as_hetero(case, kinds=1):
    """With two kinds, the nodes of the circle's two halves."""
    node_type = torch.arange(300) * kinds // 300
    keys = torch.stack([node_type[case.edges[0]], case.types["edge_type"], node_type[case.edges[1]]], 1)
    data = HeteroData()
    for kind in range(kinds):
        data[f"n{kind}"].x, data[f"n{kind}"].new_mask = case.x[node_type == kind], case.new[node_type == kind]
    for key in keys.unique(dim=0):
        head, relation, tail = key.tolist()
        data[f"n{head}", f"r{relation}", f"n{tail}"].edge_index = case.edges[:, (keys == key).all(1)] % (
            300 // kinds
        )
    return data


def table(data):
    return torch.cat([data[key].x for key in sorted(data.node_types)])


def test_edge_type_of_a_data_and_the_relations_of_a_hetero_data_are_the_models():
    case = rotations()
    expected = case.predict(case.fit(DepthLap())).x
    assert torch.equal(EmbedNewNodes()(as_data(case)).x, expected)
    assert_close(table(EmbedNewNodes()(as_hetero(case))), expected, atol=2e-3, rtol=0)
    assert torch.equal(EmbedNewNodes()(Batch.from_data_list([as_data(case)] * 2)).x[300:], expected)
    assert case.cosine(EmbedNewNodes(relation_attr=None)(as_data(case)).x) < 0.8


def test_a_useless_relation_does_no_harm_among_several_node_types():
    case = rotations(noise=3000)
    assert case.cosine(table(EmbedNewNodes()(as_hetero(case, kinds=2)))) > 0.95


def test_reverse_relations_count_once_whichever_a_batch_holds(tmp_path):
    data = as_hetero(rotations(), kinds=2).coalesce()
    both = T.ToUndirected(merge=False)(data)
    EmbedNewNodes().fit(both).model.save(tmp_path / "model")
    transform, expected = EmbedNewNodes(DepthLap.load(tmp_path / "model")), table(EmbedNewNodes()(data))
    assert not any("rev_" in name for name in transform.model.relation_names)
    half = both.clone()
    for key in data.edge_types:
        half[key].edge_index = half[key].edge_index[:, ::2]
    for given in (data, both, half):
        assert_close(table(transform(given)), expected, atol=5e-3, rtol=0)


def test_a_relation_that_was_made_symmetric_counts_once():
    data = as_hetero(rotations(steps=(0, 0)))
    both = T.ToUndirected()(data)
    transform = EmbedNewNodes(variance_attr="variance").fit(both)
    once, twice = (transform(given)["n0"].variance.sum() for given in (data, both))
    assert twice / once == pytest.approx(1, abs=0.1)


def test_a_new_relation_is_warned_of_and_a_subgraph_is_exact():
    data = as_hetero(rotations())
    transform = EmbedNewNodes().fit(data)
    targets = rotations().new.nonzero()[:2, 0]
    part, rows = exact_subgraph(data, ("n0", targets), transform.model)
    assert_close(transform(part)["n0"].x[rows], transform(data)["n0"].x[targets], atol=5e-3, rtol=0)
    data["n0", "later", "n0"].edge_index = torch.tensor([[0], [1]])
    with pytest.warns(DepthLapWarning, match="never saw"):
        transform(data)
    with pytest.raises(InputError, match="fitted with relations, and edge_index has none"):
        EmbedNewNodes(EmbedNewNodes().fit(as_data(rotations())).model, relation_attr=None)(
            as_data(rotations())
        )


def test_a_model_without_relations_merges_them():
    case = rotations()
    data = as_data(case)
    transform = EmbedNewNodes(DepthLap(variant="full", max_steps=0)).fit(data)
    assert torch.equal(transform(data).x, transform.model.predict(case.x, case.edges, new_mask=case.new).x)


@pytest.mark.parametrize("steps", [[], [T.ToUndirected()]])
def test_users_and_items_of_one_width_are_folded_in(steps):
    case, data = factorised(typed=True), HeteroData()
    for key, rows in (("a_user", slice(USERS)), ("item", slice(USERS, None))):
        data[key].x, data[key].new_mask = case.x[rows], case.new[rows]
    data["a_user", "likes", "item"].edge_index = case.edges - torch.tensor([[0], [USERS]])
    found = T.Compose([*steps, EmbedNewNodes(DepthLap(refine=False)).fit(T.Compose(steps)(data))])(data)
    assert_close(table(found), case.predict(case.fit(DepthLap())).x)


def test_a_complex_table():
    data = as_data(rotations())
    expected = EmbedNewNodes()(data).x
    data.x = torch.view_as_complex(data.x.view(-1, 3, 2))
    assert torch.equal(torch.view_as_real(EmbedNewNodes()(data).x).flatten(1), expected)


def test_relations_beside_a_sparse_matrix_count_or_are_refused():
    case = rotations()
    first = np.unique(case.edges.numpy(), return_index=True, axis=1)[1]
    data = Data(case.x, case.edges[:, first], new_mask=case.new, edge_type=case.types["edge_type"][first])
    assert_close(EmbedNewNodes()(T.ToSparseTensor()(data)).x, EmbedNewNodes()(data).x, atol=0.05, rtol=0)
    merged = T.ToSparseTensor()(data)
    merged.edge_type = case.types["edge_type"]
    with pytest.raises(InputError, match="remove_edge_index=False"):
        EmbedNewNodes()(merged)


def test_node_id_counts_the_nodes():
    data = HeteroData()
    data["n"].emb, data["n"].node_id = torch.randn(20, 3), torch.arange(23)
    data["n", "to", "n"].edge_index = torch.stack([torch.arange(21), torch.arange(21).roll(1)])
    assert len(EmbedNewNodes(attr="emb", mask_attr=None)(data)["n"].emb) == 23
