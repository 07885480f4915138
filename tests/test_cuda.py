"""Each way into the package gives on a GPU what it gives on a CPU."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
import torch.distributed as dist

from depthlap_pyg import DepthLap, NodeStream, distributed, embed, evaluate
from tests.support.growing import grown_graph
from tests.support.problems import CUDA, assert_near
from tests.support.trained_tables import Grown, factorised, rotations

pytestmark = [*CUDA, pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")]


def ring(nodes=4000, **more):
    """By default, with too many new nodes for a dense solve."""
    data = grown_graph(nodes=nodes)
    extras = {name: make(data.truth) for name, make in more.items()}
    return Grown(data.truth, data.edge_index, data.new_mask, {"edge_weight": data.edge_weight} | extras)


def on_cuda(case):
    tensors = (part.to("cuda") for part in (case.truth, case.edges, case.new))
    return Grown(*tensors, {name: part.to("cuda") for name, part in case.types.items()})


def assert_alike(found, expected, tol=2e-3):
    assert found.x.is_cuda and found.variance.is_cuda
    assert_near(torch.view_as_real(found.x.cfloat()), torch.view_as_real(expected.x.cfloat()), tol)
    assert_near(found.variance, expected.variance, 10 * tol)
    assert found.reached.tolist() == expected.reached.tolist()
    assert found.n_id.tolist() == expected.n_id.tolist()


def complex_rotations():
    case = rotations()
    return Grown(torch.complex(*case.truth.chunk(2, dim=1)), case.edges, case.new, case.types)


CASES = {
    "small": (partial(ring, 400), DepthLap),
    "large": (ring, DepthLap),
    "csr": (ring, partial(DepthLap, backend="csr")),
    "linear": (ring, partial(DepthLap, variant="linear")),
    "full": (ring, partial(DepthLap, variant="full", max_steps=3, patience=None)),
    "published": (ring, partial(DepthLap.published, max_steps=3, patience=None)),
    "features": (partial(ring, features=torch.sin), DepthLap),
    "words": (partial(ring, features=lambda rows: (rows > 1.9).float().to_sparse()), DepthLap),
    "sides": (factorised, DepthLap),
    "types": (partial(factorised, typed=True), DepthLap),
    "relations": (rotations, DepthLap),
    "complex": (complex_rotations, DepthLap),
}


@pytest.mark.parametrize(("make_case", "make_model"), CASES.values(), ids=CASES)
def test_a_model_fits_and_predicts_as_on_a_cpu_and_its_file_opens_there(make_case, make_model, tmp_path):
    case = make_case()
    moved, reference = on_cuda(case), case.fit(make_model(tol=1e-5, backend="scatter"))
    model = moved.fit(make_model(tol=1e-5))
    found = moved.predict(model)
    assert all(model.choices[name] == reference.choices[name] for name in ("variant", "linear_map"))
    assert torch.equal(found.x[~moved.new], moved.x[~moved.new])
    assert_alike(found, case.predict(reference), 0.02)
    model.save(tmp_path / "model")
    assert_alike(found, case.predict(DepthLap.load(tmp_path / "model")))


@pytest.fixture(scope="module")
def fitted():
    case = ring()
    model = case.fit(DepthLap(tol=1e-5))
    return case, model, on_cuda(case), copy.deepcopy(model).to("cuda")


@pytest.mark.parametrize("options", [{"only_new": True}, {"memory_budget": 20_000}, {"smooth_old": True}])
def test_the_options_of_predict(fitted, options):
    case, model, moved, moved_model = fitted
    assert_alike(moved.predict(moved_model, **options), case.predict(model, **options))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_tables_of_other_precisions(fitted, dtype):
    *_, moved, moved_model = fitted
    found = moved.predict(moved_model).x
    with torch.autocast("cuda"):
        cast = Grown(moved.truth.to(dtype), moved.edges, moved.new, moved.types).predict(moved_model).x
    assert cast.dtype == dtype
    assert_near(cast, found, 0.02)


def test_reduced_precision_in_matrix_products_does_not_make_rows_look_changed():
    case = ring()
    case = on_cuda(Grown(case.truth @ torch.randn(6, 128) + 20, case.edges, case.new, case.types))
    model = case.fit(DepthLap(variant="linear", tol=1e-5))
    expected = case.predict(model)
    torch.set_float32_matmul_precision("high")
    try:
        assert_alike(case.predict(model), expected, 0.01)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_torchs_deterministic_mode_gives_the_same_bits_twice(fitted):
    *_, moved, model = fitted
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.equal(moved.predict(model).x, moved.predict(model).x)
    finally:
        torch.use_deterministic_algorithms(False)


def test_gradients_reach_the_table(fitted):
    def gradient(case, model):
        x = case.truth.clone().requires_grad_()
        model(x, case.edges, new_mask=case.new, **case.types)[case.new].square().sum().backward()
        return x.grad

    assert_near(gradient(*fitted[2:]), gradient(*fitted[:2]), 2e-3)


def test_a_stream_takes_a_model_and_a_graph_from_the_gpu(fitted):
    case, model, moved, moved_model = fitted
    stream = NodeStream(moved_model, moved.x, moved.edges, new_mask=moved.new, **moved.types)
    assert_near(stream.vectors(moved.new.nonzero()[:, 0]), case.predict(model).x[case.new], 2e-3)


def test_one_rank_under_nccl(fitted, tmp_path, monkeypatch):
    case, model, moved, moved_model = fitted
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    backend = "nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(backend, store=dist.FileStore(str(tmp_path / "store"), 1), rank=0, world_size=1)
    try:
        found = distributed.predict(moved_model, moved.x, moved.edges, new_mask=moved.new, **moved.types)
        assert_alike(found, case.predict(model))
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("make", [partial(ring, 600), partial(factorised, typed=True), rotations])
def test_evaluate(make):
    case = make()
    found, expected = (
        evaluate(c.x, c.edges, new_mask=c.new, share=0.6, **c.types) for c in (on_cuda(case), case)
    )
    assert found.outcome == expected.outcome


def test_embed():
    case = ring(600)
    vectors = {node: row.numpy() for node, row in enumerate(case.truth) if not case.new[node]}
    expected = embed(vectors, case.edges)
    found = embed(vectors, case.edges, device="cuda")
    np.testing.assert_allclose([found[node] for node in expected], list(expected.values()), atol=0.01)
