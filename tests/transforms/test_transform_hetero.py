"""EmbedNewNodes on graphs with an embedding per node type."""

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Batch, HeteroData

from depthlap_pyg import DepthLap, EmbedNewNodes, InputError
from tests.support.growing import error_on_new_nodes, grown_graph, shop
from tests.support.problems import DEVICES, assert_near

BUYS = ("user", "buys", "item")
TYPES = ("user", "item")


@pytest.fixture(scope="module")
def transform():
    return EmbedNewNodes().fit(shop())


def assert_same_tables(actual, expected):
    for key in TYPES:
        assert_near(actual[key].x, expected[key].x, 1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_new_nodes_of_either_type_are_embedded(device):
    data = shop().to(device)
    data["item"].x = data["item"].x.double()
    out = EmbedNewNodes(variance_attr="variance")(data)
    for key in TYPES:
        new = data[key].new_mask
        assert out[key].x.dtype == data[key].x.dtype and torch.equal(out[key].x[~new], data[key].x[~new])
        assert error_on_new_nodes(out[key]) < 0.2
        assert torch.equal(out[key].variance > 0, new) and data[key].x[new].isnan().all()
        assert 0.5 < out[key].variance[new].mean() / (out[key].x - out[key].truth)[new].square().mean() < 2


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [T.ToUndirected()],
        [T.ToSparseTensor()],
        [T.ToUndirected(), T.ToSparseTensor(layout=torch.sparse_coo)],
    ],
)
def test_reverse_relations_and_sparse_matrices_change_nothing(transform, steps):
    data = shop()
    data[BUYS].edge_weight = 0.1 + 5 * torch.rand(data[BUYS].num_edges)
    assert_same_tables(T.Compose([*steps, transform])(data), transform(data))
    assert not torch.allclose(transform(data)["user"].x, transform(shop())["user"].x, atol=1e-3)


def test_relations_add_up(transform):
    twice, heavy = shop(), shop()
    twice["user", "views", "item"].edge_index = twice[BUYS].edge_index
    twice["user", "views", "item"].edge_weight = torch.full((twice[BUYS].num_edges,), 2.0)
    heavy[BUYS].edge_weight = torch.full((heavy[BUYS].num_edges,), 3.0)
    assert_same_tables(transform(twice), transform(heavy))


def test_the_order_of_types_does_not_matter(transform):
    data = shop()
    assert_same_tables(
        transform(HeteroData({key: data[key].to_dict() for key in ("item", "user", BUYS)})), transform(data)
    )


def test_a_saved_model_serves_while_both_types_grow(tmp_path):
    data = shop()
    before = data.subgraph({key: ~data[key].new_mask for key in TYPES})
    EmbedNewNodes().fit(before).model.save(tmp_path / "model")
    for key in TYPES:
        data[key].x = before[key].x
    out = EmbedNewNodes(DepthLap.load(tmp_path / "model"))(data)
    assert all(error_on_new_nodes(out[key]) < 0.2 for key in TYPES)

    for key in TYPES:  # The result goes back in, and one of the fitted users is refreshed.
        out[key].new_mask = (torch.arange(out[key].num_nodes) == 0) & (key == "user")
    assert error_on_new_nodes(EmbedNewNodes(DepthLap.load(tmp_path / "model"))(out)["user"]) < 0.2


def test_a_type_without_a_mask_has_no_new_nodes():
    data = shop()
    data["item"].x, data["item"].new_mask = data["item"].truth, None
    out = EmbedNewNodes()(data)
    assert torch.equal(out["item"].x, data["item"].x) and error_on_new_nodes(out["user"]) < 0.2


def test_features_of_one_type():
    data = shop()
    data["user"].features = torch.nn.functional.one_hot(data["user"].y).float()
    out, plain = EmbedNewNodes(features_attr="features")(data), EmbedNewNodes()(data)
    assert all(error_on_new_nodes(out[key]) < 0.2 for key in TYPES)
    assert not torch.equal(out["user"].x, plain["user"].x)


@pytest.mark.parametrize("fitted", [False, True])
def test_a_batch_equals_its_graphs(transform, fitted):
    graphs = [shop(), shop() if fitted else shop(1, 60, 30)]
    transform = EmbedNewNodes(transform.model if fitted else None, out_attr="z")
    for out, graph in zip(transform(Batch.from_data_list(graphs)).to_data_list(), graphs, strict=True):
        for key in TYPES:
            assert_near(out[key].z, transform(graph)[key].z, 1e-4)


def test_bad_data(transform):
    data = shop()
    data[BUYS].edge_index[1, 3] = 90  # As a global id, it would be a user.
    with pytest.raises(InputError, match=r"edge_index of \('user', 'buys', 'item'\) must be below"):
        transform(data)
    data = shop()
    del data["item"].x
    with pytest.raises(InputError, match=r"'item' has no x.*Set its num_nodes"):
        transform(data)
    data = shop()
    data["user", "uses", "tag"].edge_index = data[BUYS].edge_index
    with pytest.raises(InputError, match="'tag' has no x, and nothing counts its nodes"):
        transform(data)
    with pytest.raises(InputError, match=r"mask_attr='fresh' is not in the data, which has user: new_mask"):
        EmbedNewNodes(mask_attr="fresh")(shop())
    for fitted, other in [(transform, grown_graph()), (EmbedNewNodes().fit(grown_graph()), shop())]:
        with pytest.raises(InputError, match="fitted on other node types"):
            fitted(other)
