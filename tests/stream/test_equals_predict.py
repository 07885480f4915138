import copy
import dataclasses

import pytest
import torch

from depthlap_pyg import DepthLap, NodeStream
from depthlap_pyg.inference.encoder import Recipe
from depthlap_pyg.stream.constants import kernels_know
from tests.support.worlds import OLD, VARIANTS, Reference, assert_same, draw_batch, stream_of, types_of, world

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")


@pytest.mark.parametrize("solver", ["direct", "iterative", "local"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_queries_adds_and_refreshes_equal_predict(variant, solver):
    stream, reference = stream_of(variant), Reference.of(variant)
    stream._state.kernels.most_unknowns = 128 if solver == "direct" else 0
    stream._state.kernels.know_the_model &= solver != "local"
    for seed, (num_new, edges_per_node) in enumerate(
        [(1, 3), (8, 1), (0, 0), (1, 0), (30, 2), (1, 8), (3, 3)]
    ):
        batch = draw_batch(variant, stream.num_nodes, num_new, seed, edges_per_node)
        queried = stream.query(**batch)
        assert_same(queried, reference.query(**batch))
        added = stream.add(**batch)
        assert_same(added, queried, tolerance=0)
        reference.add(added, **batch)
        if seed in (1, 4):
            refreshed = stream.refresh([3, 5, 40, OLD, OLD + 2, OLD + 7])
            assert_same(refreshed, reference.refresh(refreshed))
    assert torch.equal(stream.vectors(range(stream.num_nodes)), reference.x)


@pytest.mark.parametrize("variant", VARIANTS)
def test_one_node_among_trusted_ones(variant):
    stream, reference = stream_of(variant, trusted="all"), Reference.of(variant)
    reference.trusted = torch.ones(OLD, dtype=torch.bool)
    for seed in range(3):
        batch = draw_batch(variant, OLD, 1, seed)
        assert_same(stream.query(**batch), reference.query(**batch))


@pytest.mark.parametrize("variant", ["plain", "words", "sides"])
def test_a_group_too_large_for_exact_variance(variant):
    batch = draw_batch(variant, OLD, 300, 1)
    assert_same(stream_of(variant).query(**batch), Reference.of(variant).query(**batch))


@pytest.mark.parametrize("weight", [torch.ones(6), torch.tensor([1.0, 2.0, 1.0, 2.0, 2.0, 1.0])])
def test_old_nodes_with_the_same_new_neighbours(weight):
    stream = stream_of()
    stream._state.kernels.most_unknowns = 0
    index = torch.tensor([[OLD, OLD + 1] * 3, [0, 0, 1, 1, 2, 2]])
    batch = {"edge_index": index, "edge_weight": weight, "num_new": 2}
    assert_same(stream.query(**batch), Reference.of().query(**batch))


@pytest.mark.parametrize("variant", ["words", "narrow"])
def test_sparse_features(variant):
    stream, batch = stream_of(variant), draw_batch(variant, OLD, 5, 1)
    assert_same(stream.query(**batch | {"features": batch["features"].to_sparse()}), stream.query(**batch))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_tables_keep_their_dtype(dtype):
    model, x, edges, weight, _ = world()
    stream, reference = NodeStream(model, x.to(dtype), edges, weight), Reference.of(dtype=dtype)
    for seed in range(2):
        batch = draw_batch("plain", stream.num_nodes, 10, seed)
        added = stream.add(**batch)
        assert_same(added, reference.query(**batch), tolerance=torch.finfo(dtype).eps)
        reference.add(added, **batch)
    assert torch.equal(stream.vectors(torch.arange(stream.num_nodes)), reference.x)


def test_a_float64_table_is_computed_in_float64():
    _, x, edges, _, _ = world()
    x = x.double() / 3
    model = DepthLap(variant="plain", tol=1e-13).fit(x, edges)
    arriving = torch.tensor([[OLD, OLD, OLD + 1], [0, OLD + 1, 7]])
    expected = model.predict(x, torch.cat([edges, arriving], 1), only_new=True)
    assert_same(NodeStream(model, x, edges).query(arriving), expected, tolerance=1e-10)


def test_an_unreached_node_stays_untrusted_until_it_is_refreshed():
    stream, reference, lone = stream_of(), Reference.of(), OLD
    batches = [
        {"edge_index": torch.empty(2, 0, dtype=torch.long), "num_new": 1},
        {"edge_index": torch.tensor([[lone + 1], [lone]]), "num_new": 1},
        {"edge_index": torch.tensor([[lone], [0]]), "num_new": 0},
    ]
    for batch in batches:
        added = stream.add(**batch)
        assert not added.reached.any()
        reference.add(added, **batch)
    later = {"edge_index": torch.tensor([[lone + 2], [lone + 1]]), "num_new": 1}
    assert stream.query(**later).reached.all()
    assert_same(stream.query(**later), reference.query(**later))
    refreshed = stream.refresh([lone, lone + 1])
    assert refreshed.reached.all()
    assert_same(refreshed, reference.refresh(refreshed))
    assert_same(stream.query(**later), reference.query(**later))


def test_sums_that_are_updated_for_ever_do_not_drift():
    stream, reference, rounds = stream_of(), Reference.of(), 20_000
    edge, weight = torch.tensor([[0], [2]]), torch.tensor([0.7])
    for _ in range(rounds):
        stream.add(edge, weight)
    reference.add(stream.query(edge), edge_index=edge, edge_weight=rounds * weight)
    batch = {"edge_index": torch.tensor([[OLD], [0]]), "num_new": 1}
    assert_same(stream.query(**batch), reference.query(**batch), tolerance=1e-5)
    refreshed = stream.refresh([2])
    reference.refresh(refreshed)
    reference.add(stream.add(edge, weight), edge_index=edge, edge_weight=weight)
    assert_same(stream.query(**batch), reference.query(**batch), tolerance=1e-5)


@pytest.mark.parametrize("variant", ["words", "types"])
def test_nodes_may_start_as_inferred_ones(variant):
    model, x, edges, weight, features = world(variant)
    new = (torch.arange(OLD) % 7 == 0) | (torch.arange(OLD) >= OLD - 10)
    given = {"features": features, "node_type": types_of(variant, 0, OLD), "new_mask": new}
    x = x.masked_fill(new[:, None], torch.nan)[:-10]
    stream = NodeStream(model, x, edges, weight, **given)
    torch.testing.assert_close(
        stream.export().x, model.predict(x, edges, weight, **given).x, atol=2e-4, rtol=2e-4
    )
    assert stream.info()["inferred"] == new.sum() and len(stream.stale) == 0


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_kernel_knows_every_variant(variant):
    assert kernels_know(world(variant)[0].predictor)


@pytest.mark.parametrize("unknown", ["part", "tensor", "field"])
def test_the_kernel_declines_a_model_with_something_that_it_does_not_know(unknown):
    predictor = copy.deepcopy(world()[0].predictor)
    later = dataclasses.make_dataclass("Later", [("tilt", float, 0.0)], bases=(Recipe,), frozen=True)
    predictor.recipe = later(**dataclasses.asdict(predictor.recipe))
    assert kernels_know(predictor)
    if unknown == "part":
        predictor.add_module("tilt", torch.nn.Identity())
    elif unknown == "tensor":
        predictor.space.register_buffer("tilt", torch.ones(1))
    else:
        predictor.recipe = dataclasses.replace(predictor.recipe, tilt=1.0)
    assert not kernels_know(predictor)
