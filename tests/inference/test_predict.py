import copy
import pickle
from unittest import mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from benchmarks.common.datasets import planetoid
from depthlap_pyg import DepthLap, InputError, UnreachedWarning
from depthlap_pyg.data.embedded_graph import EmbeddedGraph
from depthlap_pyg.data.graph import Graph
from depthlap_pyg.data.region import Region
from depthlap_pyg.inference.grown_table import read_table
from depthlap_pyg.inference.messages import Reader
from depthlap_pyg.kernels import two_steps
from tests.support import reference
from tests.support.model_cases import MODELS, allow_unreached, communities, fitted, on_every_model
from tests.support.problems import BACKENDS, path, slopes


def near(actual, expected, tol=5e-3):
    assert_close(actual, expected, atol=tol, rtol=tol, check_dtype=False)


@on_every_model
def test_old_rows_and_inputs_are_untouched(kind):
    case = communities()
    x, edges, new = case.x, case.edges.clone(), case.new.clone()
    result = fitted(kind).predict(x, edges, new_mask=new)
    assert torch.equal(result.x[~new], case.truth[~new])
    assert result.x.isfinite().all() and not result.x.requires_grad
    assert x[new].isnan().all() and torch.equal(edges, case.edges) and torch.equal(new, case.new)
    assert (result.variance[~new] == 0).all() and (result.variance[new] > 0).all()
    assert result.reached.all() and torch.equal(result.n_id, torch.arange(len(x)))
    assert case.accuracy(result.x) > 0.9


def test_plain_model_is_the_centered_and_stretched_posterior():
    case = communities()
    model = case.fit(DepthLap(variant="plain", eta=2.0, zeta=0.3, degree_power=0, stretch=1, tol=1e-6))
    old = case.truth[~case.new].double()
    center = old.mean(0)
    z = reference.posterior_mean(case.truth - center, case.edges, None, case.new, eta=2.0, zeta=0.3)[case.new]
    length = (old - center).square().sum(1).mean().sqrt()
    expected = center + z * (length / z.norm(dim=1, keepdim=True)).clamp_max(10)
    near(case.predict(model).x[case.new], expected, 1e-4)


@pytest.mark.parametrize("make", [DepthLap.published, DepthLap.hlgp])
def test_published_model_is_algorithm_1(make):
    case = communities(nodes=80, width=3)
    model = case.fit(make(max_steps=5, patience=None, tol=1e-6))
    parts = model.predictor
    slot = parts.latent.slot[:-1]
    h, a = case.truth + parts.latent.unit * parts.latent.shift[slot], 1 - parts.latent.damping[slot]
    assert a.shape == h.shape and a.min() < 1 and not torch.equal(h, case.truth)
    assert len(parts.conv.eta.unique()) == len(parts.conv.zeta.unique()) == 3
    z = reference.posterior_mean(h, case.edges, None, case.new, a, eta=parts.conv.eta, zeta=parts.conv.zeta)
    assert (parts.network is None) == (make == DepthLap.hlgp)
    expected = z if parts.network is None else parts.network(z)
    near(case.predict(model).x[case.new], expected[case.new].detach(), 1e-4)


@pytest.mark.parametrize("backend", BACKENDS[:2])
@pytest.mark.parametrize("kind", ["linear", "published"])
def test_backends_agree(kind, backend):
    case = communities()
    ours, fused = case.predict(case.fit(MODELS[kind](backend=backend))), case.predict(fitted(kind))
    near(ours.x, fused.x, 2e-2)
    near(ours.variance, fused.variance, 2e-2)


@pytest.mark.parametrize("kind", ["plain", "full"])
def test_edge_order_and_direction_do_not_matter(kind):
    case = communities()
    shuffled = torch.cat([case.edges, case.edges.flip(0)], 1).unique(dim=1)
    shuffled = shuffled[:, torch.randperm(shuffled.size(1), generator=torch.Generator().manual_seed(0))]
    results = [
        MODELS[kind]().fit(case.x, edges, new_mask=case.new).predict(case.x, edges, new_mask=case.new).x
        for edges in (shuffled, shuffled[:, shuffled[0] < shuffled[1]], shuffled[:, shuffled[0].argsort()])
    ]
    near(results[0], results[1])
    near(results[0], results[2])


@pytest.mark.parametrize("kind", ["plain", "linear", "full"])
@pytest.mark.parametrize(("scale", "weight"), [(1e-6, 1e3), (1e6, 1e-3)])
def test_units_of_rows_and_weights_do_not_matter(kind, scale, weight):
    case = communities()
    arguments = case.x * scale, case.edges, torch.full((case.edges.size(1),), weight), case.new
    result, expected = MODELS[kind]().fit(*arguments).predict(*arguments), case.predict(fitted(kind))
    near(result.x / scale, expected.x, 2e-2)
    near(result.variance / scale**2, expected.variance, 2e-2)


@on_every_model
def test_a_relabelled_subgraph_follows_n_id(kind):
    case, order = communities(), torch.randperm(240, generator=torch.Generator().manual_seed(1))
    result = fitted(kind).predict(
        case.x[order], order.argsort()[case.edges], new_mask=case.new[order], n_id=order
    )
    near(result.x, case.predict(fitted(kind)).x[order])
    assert torch.equal(result.n_id, order)


@on_every_model
def test_calling_the_model_gives_the_same_rows_with_gradients(kind):
    case, model = communities(), copy.deepcopy(fitted(kind))
    x, weight = case.x.requires_grad_(), torch.ones(case.edges.size(1), requires_grad=True)
    rows = model(x, case.edges, weight, case.new)
    near(rows.detach(), case.predict(model).x)
    rows[case.new].square().sum().backward()
    for gradient in (x.grad, weight.grad, *(parameter.grad for parameter in model.parameters())):
        assert gradient.isfinite().all() and gradient.any()

    model.predictor.conv.tol = 1e-12
    by_gradient, by_difference = slopes(
        lambda x, weight: model(x, case.edges, weight, case.new)[case.new].square().sum(),
        case.truth.double(),
        weight.detach().double(),
    )
    assert by_gradient == pytest.approx(by_difference, rel=1e-3)


def test_model_gradients_are_right():
    case = communities(nodes=24, width=2, degree=2)
    x = case.truth.double()
    model = MODELS["full"](tol=1e-12).fit(x, case.edges, new_mask=case.new)
    weight = torch.ones(case.edges.size(1), dtype=torch.float64)
    inputs = x.clone().requires_grad_(), weight.requires_grad_()
    assert torch.autograd.gradcheck(lambda x, w: model(x, case.edges, w, case.new), inputs, fast_mode=True)


@on_every_model
def test_a_result_can_be_fed_back_and_an_old_node_refreshed(kind):
    case, model = communities(), fitted(kind)
    first = case.predict(model).x
    anchor = int(case.new.nonzero()[0])
    second = model.predict(first, torch.cat([case.edges, torch.tensor([[240], [anchor]])], 1)).x
    assert torch.equal(second[:240], first)
    assert torch.cosine_similarity(second[240] - 2, first[anchor] - 2, dim=0) > 0.8
    marked = torch.arange(240) == int((~case.new).nonzero()[0])
    refreshed = [
        model.predict(first.masked_fill(marked[:, None], v), case.edges, new_mask=marked).x for v in (0, 9)
    ]
    assert torch.equal(*refreshed)


def test_unreached_nodes_get_the_mean_and_one_warning():
    case, model = communities(), fitted("full")
    edges = torch.cat([case.edges, torch.tensor([[240], [241]])], 1)
    new = torch.cat([case.new, torch.ones(3, dtype=torch.bool)])
    with pytest.warns(UnreachedWarning, match="3 of") as caught:
        result = model.predict(case.x, edges, new_mask=new)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert result.reached.tolist() == [True] * 240 + [False] * 3
    near(result.x[240:], case.truth[~case.new].mean(0).expand(3, -1), 1e-5)
    assert result.variance[240:].min() > result.variance[:240].max()


def test_an_edge_of_weight_zero_reaches_nothing():
    x, edges = torch.randn(3, 2), torch.tensor([[0, 1, 2], [1, 2, 3]])
    with pytest.warns(UnreachedWarning):
        result = DepthLap().fit(x, edges).predict(x, edges, torch.tensor([1.0, 1.0, 0.0]))
    assert not result.reached[3]


@allow_unreached
@on_every_model
def test_degenerate_graphs(kind):
    x, none = torch.randn(5, 11), torch.zeros(2, 0, dtype=torch.long)
    model = MODELS[kind]().fit(x, none)
    assert torch.equal(model.predict(x, none).x, x) and not model.predict(x, none).variance.any()
    assert model.predict(x, none, num_nodes=7).reached.tolist() == [True] * 5 + [False] * 2
    chain = model.predict(x, path(1001) + 4)
    assert chain.x.isfinite().all() and chain.variance.isfinite().all() and chain.reached.all()
    # The chain starts at the last old node, and fades into the prior mean.
    has_center = kind != "published"
    center = x.mean(0) * has_center
    assert torch.cosine_similarity(chain.x[5] - center, x[4] - center, dim=0) > 0.99
    near(chain.x[-1], center)
    assert 0 < chain.variance[5] < chain.variance[6] < chain.variance[-1]
    for rows in (x[:1], x[:1].expand(4, -1)):
        inferred = MODELS[kind]().fit(rows, path(5)).predict(rows, path(5)).x
        assert torch.cosine_similarity(inferred, x[:1]).min() > 0.99
        if has_center:
            near(inferred, x[:1].expand(5, -1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_dtypes_and_layouts(dtype):
    case = communities()
    x = case.x.to(dtype).T.contiguous().T
    edges = case.edges.T.contiguous().T.int()
    expected = case.predict(fitted("linear")).x
    for model in (fitted("linear"), MODELS["linear"]().fit(x, edges, new_mask=case.new)):
        rows = model.predict(x, edges, new_mask=case.new).x
        assert rows.dtype == dtype and torch.equal(rows[~case.new], x[~case.new])
        near(rows.float(), expected, 5e-2)


@pytest.mark.parametrize("kind", ["plain", "linear", "published"])
def test_variance_is_as_of_the_call_and_survives_pickling(kind):
    case = communities()
    given = {"new_mask": case.new.clone(), "features": case.features.clone()}
    if kind == "linear":
        given["node_type"] = case.labels % 2
    x, edges = case.x, case.edges.clone()
    model = MODELS[kind](feature_weight=1.0).fit(x, edges, **given)
    expected = model.predict(x, edges, **given).variance
    result = model.predict(x, edges, **given)
    for changed in (x, edges, *given.values(), result.x, *model.state_dict().values()):
        changed.zero_()
    assert torch.equal(pickle.loads(pickle.dumps(result)).variance, expected)


def test_fit_leaves_global_generators_alone_and_works_in_inference_mode():
    case, before = communities(), (torch.get_rng_state(), np.random.get_state()[1].copy())
    with torch.inference_mode():
        rows = case.predict(case.fit(MODELS["full"]())).x
    assert torch.equal(torch.get_rng_state(), before[0]) and (np.random.get_state()[1] == before[1]).all()
    near(rows, case.predict(fitted("full")).x)


def test_smoothing_is_opt_in_and_denoises_old_rows():
    case = communities(noise=1.5, mixing=0.0)
    model = case.fit(DepthLap(variant="plain"))
    smooth = case.predict(model, smooth_old=True).x

    def spread(rows):
        return sum(rows[case.labels == c].var(0).sum() for c in range(4)) / rows.var(0).sum()

    assert not torch.equal(smooth[~case.new], case.truth[~case.new])
    assert spread(smooth) < 0.6 * spread(case.predict(model).x)


@allow_unreached
def test_coras_training_nodes_as_the_only_old_ones(data_dir):
    data = planetoid("Cora", data_dir)
    x = torch.nn.functional.one_hot(data.y).float() + 0.1 * torch.randn(data.num_nodes, 7)
    new = ~data.train_mask
    model = DepthLap().fit(x, data.edge_index, new_mask=new)
    assert torch.equal(model.trusted_rows(x, new), data.train_mask)
    rows = model.predict(x, data.edge_index, new_mask=new).x
    assert (rows.argmax(1) == data.y)[data.test_mask].float().mean() > 0.62


def test_a_large_table_is_copied_and_checked_in_one_pass():
    x = torch.randn(9000, 128)
    ring = torch.stack([torch.arange(9000), torch.arange(9000).roll(1)])
    model = DepthLap(variant="plain").fit(x, ring)
    edges = torch.cat([ring, torch.tensor([[9000], [5]])], 1)
    rows = model.predict(x, edges).x
    assert torch.equal(rows[:9000], x)
    near(rows[9000:], model.predict(x, edges, only_new=True).x, 1e-6)
    x[77, 3] = torch.inf
    with pytest.raises(InputError, match="row 77"):
        model.predict(x, edges)


@pytest.mark.parametrize("weighted", [False, True])
def test_both_orders_in_one_kernel_equal_their_twin(weighted, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    x, new = torch.randn(2900, 75), torch.rand(3000) < 0.2
    edges = (3000 * torch.rand(2, 12_000) ** 3).long()  # With hubs, old and new.
    new[0], new[1], new[2900:], weight = True, False, True, torch.rand(12_000) if weighted else None
    x[new[:2900]] = torch.nan
    model = DepthLap(variant="plain", degree_power=0.3 * weighted).fit(x, edges, weight, new)
    inputs = EmbeddedGraph.by_number(x, edges, weight, new)
    graph, table = Graph.of(inputs.edges, 3000), read_table(model.predictor, inputs)
    reader, region = Reader(model.predictor, graph, table), Region.of(graph, new.nonzero()[:, 0])
    with torch.no_grad(), mock.patch.object(two_steps, "_two_steps", wraps=two_steps._two_steps) as kernel:
        fused = model.predictor.evidence(reader, region)
        model.predictor.conv.register_propagate_forward_hook(lambda *_: None)  # A hook sees each product.
        plain = model.predictor.evidence(reader, region)
    assert kernel.call_count == 2
    for name in ("first", "second", "first_mass", "second_mass"):
        scale = getattr(plain, name).abs().amax(1, keepdim=True).clamp_min(1)
        near(getattr(fused, name) / scale, getattr(plain, name) / scale, 1e-5)


@pytest.mark.parametrize("kernels", ["always", "never"])
def test_a_few_new_rows_alone_read_only_the_rows_that_they_depend_on(kernels, monkeypatch):
    monkeypatch.setenv("DEPTHLAP_KERNELS", kernels)
    ring = torch.stack([torch.arange(60_000), torch.arange(60_000).roll(1)])
    x, edges = torch.randn(60_000, 4), torch.cat([ring, torch.tensor([[60_000], [500]])], 1)
    model = DepthLap(variant="plain", zeta=1.0, degree_power=0.5).fit(x, ring)

    def both_ways(row, value):
        changed = x.index_fill(0, torch.tensor(row), value)
        return model.predict(changed, edges, only_new=True).x, model.predict(changed.nan_to_num(), edges).x[
            -1:
        ]

    untouched = model.predict(x, edges).x[-1:]
    for rows in both_ways(9000, torch.nan):
        near(rows, untouched, 1e-6)
    for value in (0.0, 7.0):  # A zero row is no evidence, which brings in its own neighbours.
        alone, whole = both_ways(501, value)
        near(alone, whole, 1e-6)
        assert not torch.allclose(alone, untouched)
    with pytest.raises(InputError, match="row 501"):
        both_ways(501, torch.nan)
    with pytest.raises(InputError, match="not the table"):
        model.predict(x.flip(0), edges, only_new=True)
