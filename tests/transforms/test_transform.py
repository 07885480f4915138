"""EmbedNewNodes on `Data` and `Batch`, and in PyG's pipelines."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.utils import subgraph

from depthlap_pyg import (
    DepthLap,
    DepthLapConv,
    EmbedNewNodes,
    InputError,
    NotFittedError,
    UnreachedWarning,
)
from tests.support.growing import error_on_new_nodes, grown_graph
from tests.support.problems import DEVICES, assert_near

TOL = 5e-3


@pytest.fixture(scope="module")
def model():
    return EmbedNewNodes().fit(grown_graph()).model


def changed(data, **attributes):
    """A shallow copy. None removes an attribute."""
    data = copy.copy(data)
    for name, value in attributes.items():
        data[name] = value
    return data


@pytest.mark.parametrize("device", DEVICES)
def test_without_a_model_it_fits_one_and_keeps_nothing(device):
    data, transform = grown_graph().to(device), EmbedNewNodes()
    before, state = data.clone(), torch.get_rng_state()
    out, old = transform(data), ~data.new_mask
    inputs = data.x, data.edge_index, data.edge_weight, data.new_mask
    assert_near(out.x, DepthLap().fit(*inputs).predict(*inputs).x, 1e-5)
    assert error_on_new_nodes(out) < 0.2 and torch.equal(out.x[old], data.x[old])
    assert transform.model is None and torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(data.to_dict(), before.to_dict(), equal_nan=True)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("variant", ["auto", "full"])
def test_inside_an_evaluation_loop(mode, variant):
    def embed():
        data = grown_graph(nodes=300)
        return EmbedNewNodes(DepthLap(variant=variant, max_steps=3, patience=None)).fit(data)(data).x

    with mode():
        out = embed()
    assert_near(out, embed(), 1e-5)


def test_other_attribute_names(model):
    data = grown_graph()
    expected = model.predict(data.x, data.edge_index, data.edge_weight, data.new_mask)
    data = changed(data, x=torch.ones(60, 1), new_mask=None, emb=data.x, fresh=data.new_mask)
    out = EmbedNewNodes(model, attr="emb", out_attr="full", mask_attr="fresh", variance_attr="doubt")(data)
    assert torch.equal(out.full, expected.x) and torch.equal(out.doubt, expected.variance)
    assert out.emb is data.emb and out.x is data.x and "full" not in data


@pytest.mark.parametrize("sized_by", ["new_mask", "num_nodes", "edges", "x"])
def test_new_nodes_need_no_rows(sized_by):
    data = grown_graph(share_new=0)
    new = torch.arange(60) >= 57
    expected = EmbedNewNodes()(changed(data, new_mask=new)).x
    extra = {"new_mask": new, "num_nodes": 60, "edges": None, "x": torch.ones(60, 1)}[sized_by]
    short = Data(
        emb=data.x[:57], edge_index=data.edge_index, edge_weight=data.edge_weight, **{sized_by: extra}
    )
    out = EmbedNewNodes(attr="emb", mask_attr="new_mask" if sized_by == "new_mask" else None)(short)
    assert_near(out.emb, expected, 1e-5)


def test_features_and_old_edges_reach_the_model():
    data = grown_graph()
    data.old_edge_index, data.old_edge_weight = subgraph(~data.new_mask, data.edge_index, data.edge_weight)
    data.old_edge_index, data.old_edge_weight = data.old_edge_index[:, 30:], data.old_edge_weight[30:]
    model = DepthLap().fit(
        data.x, data.old_edge_index, data.old_edge_weight, data.new_mask, features=data.truth
    )
    expected = model.predict(data.x, data.edge_index, data.edge_weight, data.new_mask, features=data.truth)
    out = EmbedNewNodes(features_attr="truth", old_edges_attr="old_edge_index")(data)
    assert torch.equal(out.x, expected.x)
    for fewer in (EmbedNewNodes(features_attr="truth"), EmbedNewNodes(old_edges_attr="old_edge_index")):
        assert not torch.equal(fewer(data).x, out.x)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_weights_under_another_name(shape, model):
    data = grown_graph()
    moved = changed(data, edge_weight=None, edge_attr=data.edge_weight.view(shape))
    unweighted = EmbedNewNodes(model)(changed(data, edge_weight=None)).x
    assert torch.equal(EmbedNewNodes(model, weight_attr="edge_attr")(moved).x, EmbedNewNodes(model)(data).x)
    with pytest.raises(InputError, match="weight_attr='edge_attr'"):
        EmbedNewNodes(model)(moved)
    ones = changed(moved, edge_attr=torch.ones_like(moved.edge_attr))
    assert torch.equal(EmbedNewNodes(model)(ones).x, unweighted)
    for given in (moved, data):
        assert torch.equal(EmbedNewNodes(model, weight_attr=None)(given).x, unweighted)
    wide = changed(moved, edge_attr=torch.ones(data.num_edges, 2))
    assert torch.equal(EmbedNewNodes(model)(wide).x, unweighted)
    with pytest.raises(InputError, match="one real number for each"):
        EmbedNewNodes(model, weight_attr="edge_attr")(wide)


def test_the_repr_that_processed_data_sets_have_stored():
    assert repr(EmbedNewNodes()) == "EmbedNewNodes(attr='x', mask_attr='new_mask', out_attr='x')"
    assert "weight_attr=None" in repr(EmbedNewNodes(weight_attr=None))


def test_a_batch_warns_once_for_all_its_graphs():
    data = grown_graph()
    lone = int(data.new_mask.nonzero()[0])
    kept = (data.edge_index != lone).all(0)
    data = changed(data, edge_index=data.edge_index[:, kept], edge_weight=data.edge_weight[kept])
    with pytest.warns(UnreachedWarning) as caught:
        EmbedNewNodes()(Batch.from_data_list([data] * 3))
    unreached = [str(one.message) for one in caught if one.category is UnreachedWarning]
    assert len(unreached) == 1 and unreached[0].startswith("3 of")


def test_no_new_nodes():
    data = grown_graph(share_new=0)
    out = EmbedNewNodes(variance_attr="variance")(data)
    assert torch.equal(out.x, data.x) and not out.variance.any()


def test_an_unreached_node_warns_once(model):
    data = grown_graph()
    with pytest.warns(UnreachedWarning) as caught:
        out = EmbedNewNodes(model)(changed(data, num_nodes=61))
    assert out.x.shape == (61, 6) and out.x.isfinite().all()
    assert [one.category for one in caught].count(UnreachedWarning) == 1


@pytest.mark.parametrize(
    "sparse",
    [
        [],
        [T.ToSparseTensor()],
        [T.ToSparseTensor(layout=torch.sparse_coo)],
        [T.ToSparseTensor(remove_edge_index=False)],
    ],
)
def test_compose(sparse, model):
    data = grown_graph()
    upper = data.edge_index[0] < data.edge_index[1]
    steps = [T.ToUndirected(), T.AddSelfLoops(), T.RandomNodeSplit(num_val=5, num_test=5, key=None), *sparse]
    out = T.Compose([*steps, EmbedNewNodes(model)])(data.edge_subgraph(upper))
    assert_near(out.x, EmbedNewNodes(model)(data).x, 1e-5)


def test_a_random_split_picks_the_new_nodes():
    split = T.RandomNodeSplit(num_val=0, num_test=10, key=None)
    data = grown_graph(share_new=0)
    out = T.Compose([split, EmbedNewNodes(mask_attr="test_mask")])(data)
    assert torch.equal((out.x != data.x).any(1), out.test_mask) and out.test_mask.sum() == 10


class Graphs(InMemoryDataset):
    processed_file_names = "graphs.pt"

    def __init__(self, root, seeds=(0,), **transforms):
        self.seeds = seeds
        super().__init__(str(root), **transforms)
        self.load(self.processed_paths[0])

    def process(self):
        self.save(
            [(self.pre_transform or copy.copy)(grown_graph(s)) for s in self.seeds], self.processed_paths[0]
        )


@pytest.mark.parametrize("role", ["transform", "pre_transform"])
def test_in_a_dataset(tmp_path, role):
    dataset = Graphs(tmp_path, (0, 1), **{role: EmbedNewNodes()})
    for seed in (0, 1):
        assert torch.equal(dataset[seed].x, EmbedNewNodes()(grown_graph(seed)).x)


@pytest.mark.filterwarnings("error:The `pre_transform` argument differs")
def test_a_dataset_notices_another_pre_transform(tmp_path, model):
    Graphs(tmp_path, pre_transform=EmbedNewNodes(model))
    model.save(tmp_path / "model")
    Graphs(tmp_path, pre_transform=EmbedNewNodes(DepthLap.load(tmp_path / "model")))
    retrained = copy.deepcopy(model)
    next(retrained.parameters()).data += 1e-3
    stretched = EmbedNewNodes(DepthLap(stretch=0)).fit(grown_graph())
    for other in (EmbedNewNodes(retrained), stretched, EmbedNewNodes(model, out_attr="z"), EmbedNewNodes()):
        with pytest.warns(UserWarning, match="pre_transform"):
            Graphs(tmp_path, pre_transform=other)


def test_pickle(model):
    transform = EmbedNewNodes(model, out_attr="z")
    assert torch.equal(pickle.loads(pickle.dumps(transform))(grown_graph()).z, transform(grown_graph()).z)


def use_threaded_kernels(data):
    """Work that is large enough for the fused kernels to share among threads."""
    torch.manual_seed(0)
    x, edge_index = torch.randn(2000, 64), torch.randint(2000, (2, 10_000))
    with torch.no_grad(), mock.patch("torch.get_num_threads", return_value=2):  # Workers get one thread.
        return changed(data, z=DepthLapConv(64, zeta=0.0)(x, edge_index)[:60])


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_in_workers_after_the_parent_used_the_kernels(tmp_path, start):
    if start not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {start}")
    dataset = Graphs(tmp_path, range(4), transform=T.Compose([use_threaded_kernels, EmbedNewNodes()]))
    expected = Batch.from_data_list(list(dataset))
    loader = DataLoader(dataset, batch_size=2, num_workers=2, multiprocessing_context=start, timeout=600)
    batches = list(loader)
    # A spawned worker solves its tiny graphs without kernels, so x agrees only to the solver's tolerance.
    for name, tol in (("x", 2e-3), ("z", 1e-4)):
        assert_near(torch.cat([batch[name] for batch in batches]), expected[name], tol)


@pytest.mark.parametrize("fitted", [False, True])
def test_from_several_threads_at_once(fitted, model):
    data, transform = grown_graph(), EmbedNewNodes(model if fitted else None, variance_attr="variance")
    graphs = [changed(data, edge_weight=data.edge_weight * scale) for scale in (0.5, 1, 2, 4)]
    expected = list(map(transform, graphs))
    repeats = 5 if fitted else 1
    with ThreadPoolExecutor(4) as pool:
        for out, alone in zip(pool.map(transform, graphs * repeats), expected * repeats, strict=True):
            assert_near(out.x, alone.x, 1e-5)
            assert_near(out.variance, alone.variance, 1e-5)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_batch_equals_its_graphs(sparse):
    graphs = [grown_graph(0), grown_graph(1, 30, share_new=0), grown_graph(2, 40)]
    graphs.append(grown_graph(3, 5, share_new=0).edge_subgraph(torch.arange(0)))
    graphs = list(map(T.ToSparseTensor(), graphs)) if sparse else graphs
    batch, transform = Batch.from_data_list(graphs), EmbedNewNodes(out_attr="z", variance_attr="variance")
    out = transform(batch)
    for name in ("z", "variance"):
        assert_near(out[name], torch.cat([transform(graph)[name] for graph in graphs]), 1e-5)
    if not sparse:
        assert torch.equal(out[2].z, out.z[90:130]) and "z" not in batch[2]


def test_a_batch_may_change_after_batching(model):
    data = grown_graph(weighted=False)
    half = changed(data.edge_subgraph(data.edge_index[0] < data.edge_index[1]), new_mask=None)
    batch = T.ToUndirected()(Batch.from_data_list([half, half]))
    batch.new_mask = data.new_mask.repeat(2)
    assert_near(EmbedNewNodes(model)(batch).x, EmbedNewNodes(model)(data).x.repeat(2, 1), 1e-5)


@pytest.mark.parametrize(
    ("mask_attr", "message"), [("new_mask", "a row for every node"), (None, "joins two graphs")]
)
def test_a_batch_of_short_tables_is_refused(mask_attr, message):
    short, full = changed(grown_graph(), x=grown_graph().truth[:50]), grown_graph(1)
    with pytest.raises(InputError, match=message):
        EmbedNewNodes(mask_attr=mask_attr)(Batch.from_data_list([short, full]))


@pytest.mark.parametrize("argument", ["attr", "mask_attr", "features_attr", "old_edges_attr", "weight_attr"])
def test_a_missing_attribute_lists_what_the_data_has(argument):
    has = "edge_index, edge_weight, new_mask, truth, x"
    with pytest.raises(InputError, match=f"^{argument}='emb' is not in the data, which has {has}"):
        EmbedNewNodes(**{argument: "emb"})(grown_graph())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": None}, "has no 'edge_index' or 'adj_t'"),
        ({"new_mask": torch.arange(3)}, "new_mask must be a bool tensor"),
        ({"new_mask": torch.ones(50, dtype=torch.bool)}, "new_mask must cover 60 nodes"),
        ({"new_mask": torch.ones(60, dtype=torch.bool)}, "no old nodes"),
        ({"new_mask": torch.zeros(60, dtype=torch.bool)}, "x has NaN"),
        ({"x": torch.ones(60)}, "x must be a floating-point tensor"),
        ({"n_id": torch.arange(59)}, "n_id must cover 60 nodes"),
        ({"num_nodes": 2 * 10**9}, "num_nodes gives 2,000,000,000 nodes"),
        ({"num_nodes": 50}, "60 rows, but num_nodes gives only 50"),
        ({"edge_index": torch.tensor([[0], [10**12]]), "edge_weight": None}, "edge_index must be below"),
    ],
)
def test_bad_data(change, message):
    with pytest.raises(InputError, match=message):
        EmbedNewNodes()(changed(grown_graph(), **change))


def test_bad_arguments(model):
    for options in ({"model": "model.safetensors"}, {"attr": None}, {"mask_attr": torch.ones(3)}):
        with pytest.raises(InputError, match=f"^{next(iter(options))} must be"):
            EmbedNewNodes(**options)
    with pytest.raises(InputError, match="variance_attr='x' would overwrite"):
        EmbedNewNodes(variance_attr="x")
    with pytest.raises(InputError, match="data must be a Data"):
        EmbedNewNodes()(torch.ones(3, 3))
    with pytest.raises(InputError, match="data is a Batch"):
        EmbedNewNodes().fit(Batch.from_data_list([grown_graph()]))
    with pytest.raises(NotFittedError):
        EmbedNewNodes(DepthLap())(grown_graph())
