"""The layer against the dense reference: values, gradients, invariances and bad input."""

import numpy as np
import pytest
import torch
from torch.func import functional_call

from depthlap_pyg import DepthLapConv, InputError
from tests.support import reference
from tests.support.problems import (
    affordable_width,
    assert_near,
    expected_of,
    in_both_modes,
    in_mode,
    on_every_backend,
    path,
    random_problem,
    without,
)


def exact_layer(backend="auto", device="cpu", eta=2.0, zeta=0.5, **options):
    return DepthLapConv(3, eta, zeta, tol=1e-11, backend=backend, **options).to(device, torch.float64)


def layer_and_problem(backend, device, mode, per_column, seed=0, **sizes):
    problem, options = random_problem(seed, device=device, **sizes), {}
    if "a" in per_column:
        problem["node_weight"] = 0.1 + 0.8 * torch.rand_like(problem["x"])
    if "eta" in per_column:
        options["eta"] = torch.tensor([0.0, 1.0, 5.0])
    if "zeta" in per_column:
        options["zeta"] = torch.tensor([2.0, 0.0, 0.25])
    return exact_layer(backend, device, **options), in_mode(problem, mode)


@on_every_backend
@in_both_modes
@pytest.mark.parametrize("per_column", [(), ("eta",), ("zeta",), ("a",), ("eta", "zeta", "a")], ids="+".join)
def test_values_and_gradients_match_the_reference(backend, device, mode, per_column):
    conv, problem = layer_and_problem(backend, device, mode, per_column)
    leaves = [*conv.parameters(), *(t.requires_grad_() for t in problem.values() if t.is_floating_point())]
    out, expected = conv(**problem), expected_of(conv, **problem)
    assert_near(out, expected)
    direction = torch.randn_like(expected)
    gradients = torch.autograd.grad(out, leaves, direction.to(device))
    for actual, wanted in zip(gradients, torch.autograd.grad(expected, leaves, direction), strict=True):
        assert wanted.abs().max() > 1e-3
        assert_near(actual, wanted)


@on_every_backend
@in_both_modes
@pytest.mark.parametrize("left_out", ["edge_weight", "node_weight", "prior", "edge_weight node_weight prior"])
def test_float32_with_default_settings(backend, device, mode, left_out):
    width = affordable_width(backend, 17)
    problem = in_mode(random_problem(1, 120, 400, width, torch.float32, device), mode)
    problem = without(problem, *left_out.split())
    conv = DepthLapConv(width, backend=backend).to(device)
    with torch.no_grad():
        out = conv(**problem)
    assert out.dtype == torch.float32
    assert_near(out, expected_of(conv, **problem), 5e-5)


@on_every_backend
@in_both_modes
@pytest.mark.parametrize("per_column", [(), ("eta", "zeta", "a")], ids="+".join)
def test_gradcheck(backend, device, mode, per_column):
    conv, problem = layer_and_problem(backend, device, mode, per_column, nodes=9, edges=14)
    conv.normalize = True
    given = {name: value for name, value in problem.items() if value.is_floating_point()}

    def run(eta_log_gain, zeta_log_gain, *values):
        parameters = {"eta_log_gain": eta_log_gain, "zeta_log_gain": zeta_log_gain}
        return functional_call(conv, parameters, kwargs=problem | dict(zip(given, values, strict=True)))

    inputs = [value.detach().requires_grad_() for value in (*conv.parameters(), *given.values())]
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True, nondet_tol=1e-9)


def test_an_edge_of_weight_zero_has_a_gradient():
    conv, problem = exact_layer(), random_problem(0)
    weight = problem["edge_weight"].index_fill_(0, torch.arange(30), 0).requires_grad_()
    actual, wanted = (
        torch.autograd.grad(out.square().sum(), weight)[0]
        for out in (conv(**problem), expected_of(conv, **problem))
    )
    assert wanted[:30].abs().max() > 1e-3
    assert_near(actual, wanted)


@in_both_modes
def test_normalize_damps_nodes_by_their_degree(mode):
    conv, problem = exact_layer(normalize=True), in_mode(random_problem(0), mode)
    degree = reference.adjacency(problem["edge_index"], problem["edge_weight"], 24).sum(1)
    damped = problem | {"node_weight": problem["node_weight"] / (1 + degree).sqrt()}
    assert_near(conv(**problem), expected_of(conv, **damped))


def test_training_keeps_a_zero_and_stays_positive():
    conv, problem = exact_layer(eta=torch.tensor([0.0, 1.0, 1.0]), zeta=0.0), random_problem(0)
    optimizer = torch.optim.Adam(conv.parameters(), lr=1.0)
    for _ in range(10):
        optimizer.zero_grad()
        (conv(problem["x"], problem["edge_index"]) - problem["x"]).square().sum().backward()
        optimizer.step()
    assert conv.zeta == 0 and conv.eta[0] == 0
    assert ((conv.eta[1:] > 0) & (conv.eta[1:] < 0.1)).all()


@in_both_modes
@pytest.mark.parametrize("seed", range(8))
def test_relabelling_nodes_and_reordering_edges_change_nothing(mode, seed):
    conv, problem = exact_layer(), in_mode(random_problem(seed, 20 + 9 * seed, 90), mode)
    nodes, edges = torch.randperm(len(problem["x"])), torch.randperm(90)
    shuffled = {name: value[nodes] for name, value in without(problem, "edge_index", "edge_weight").items()}
    edge_index = nodes.argsort()[problem["edge_index"][:, edges]]
    out = conv(edge_index=edge_index, edge_weight=problem["edge_weight"][edges], **shuffled)
    assert_near(out, conv(**problem)[nodes])


@pytest.mark.parametrize("seed", range(8))
def test_one_direction_equals_both(seed):
    conv, problem = exact_layer(), random_problem(seed)
    matrix = reference.adjacency(problem["edge_index"], problem["edge_weight"], 24)
    for listed in (matrix, matrix.triu(), matrix.tril()):
        edges = {"edge_index": listed.nonzero().t(), "edge_weight": listed[listed > 0]}
        assert_near(conv(**problem | edges), conv(**problem))


@on_every_backend
@pytest.mark.parametrize("per_column", [(), ("a",)], ids="+".join)
def test_what_is_ignored_may_be_nan(backend, device, per_column):
    conv, problem = layer_and_problem(backend, device, "posterior", per_column)

    def values_and_gradients():
        given = {
            name: part.clone().requires_grad_(part.is_floating_point()) for name, part in problem.items()
        }
        leaves = [*conv.parameters(), *(part for part in given.values() if part.requires_grad)]
        out = conv(**given)
        return [out, *torch.autograd.grad(out.sum(), leaves)]

    expected = values_and_gradients()
    new = problem["new_mask"]
    problem["x"][new] = problem["node_weight"][new] = problem["prior"][~new] = torch.nan
    for found, wanted in zip(values_and_gradients(), expected, strict=True):
        assert_near(found, wanted)


@on_every_backend
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_old_rows_come_back_bit_for_bit_and_no_input_changes(backend, device, dtype):
    problem = random_problem(0, dtype=dtype, device=device)
    before, old = {name: value.clone() for name, value in problem.items()}, ~problem["new_mask"]
    out = DepthLapConv(3, backend=backend).to(device)(**problem)
    assert out.dtype == dtype and torch.equal(out[old], problem["x"][old])
    assert all(torch.equal(problem[name], value) for name, value in before.items())


@on_every_backend
@in_both_modes
def test_non_contiguous_inputs(backend, device, mode):
    conv, problem = layer_and_problem(backend, device, mode, ("a",))
    strided = {name: torch.stack([value, value], -1)[..., 0] for name, value in problem.items()}
    assert not any(value.is_contiguous() for value in strided.values())
    assert_near(conv(**strided), conv(**problem))


def test_no_new_nodes_is_the_identity():
    problem = random_problem(0) | {"new_mask": torch.zeros(24, dtype=torch.bool)}
    out = exact_layer()(**problem)
    assert torch.equal(out, problem["x"]) and out.data_ptr() != problem["x"].data_ptr()


@on_every_backend
def test_without_edges_new_nodes_get_their_prior(backend, device):
    conv, problem = exact_layer(backend, device), without(random_problem(0, device=device), "edge_weight")
    problem["edge_index"] = problem["edge_index"][:, :0]
    out = conv(**problem)
    assert_near(out, torch.where(problem["new_mask"][:, None], problem["prior"], problem["x"]))
    out.sum().backward()
    assert conv.eta_log_gain.grad == 0
    assert_near(conv(problem["x"], problem["edge_index"]), problem["x"])
    assert conv(problem["x"][:0], problem["edge_index"]).shape == (0, 3)


def test_a_prior_stands_in_for_old_nodes():
    conv, problem = exact_layer(), random_problem(0) | {"new_mask": torch.ones(24, dtype=torch.bool)}
    assert_near(conv(**problem), expected_of(conv, **problem))


def test_a_chain_of_a_thousand_new_nodes():
    conv, x, new = DepthLapConv(2, eta=100.0), torch.ones(1001, 2), torch.arange(1001) > 0
    assert_near(
        conv(x, path(1001), new_mask=new), expected_of(conv, x=x, edge_index=path(1001), new_mask=new), 1e-5
    )


def spoiled(value, entry):
    return lambda tensor: tensor.index_fill(0, torch.tensor(entry % len(tensor)), value)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("x", lambda x: x[:, 0], r"x must be .* shape \[nodes, columns\]"),
        ("x", lambda x: x[:, :2], "x must have 3 columns, but has 2"),
        ("x", torch.Tensor.long, r"x must be a floating-point .* \.float\(\)"),
        ("x", torch.Tensor.to_sparse, "x must be dense"),
        ("x", torch.Tensor.tolist, "x must be a tensor, but is a list"),
        ("x", lambda x: (x, x), "x is a pair"),
        ("x", spoiled(torch.nan, -2), r"x has NaN or infinity in 1 rows .*row 22.*new_mask"),
        ("x", spoiled(torch.inf, -2), "x has NaN or infinity"),
        ("x", lambda x: x.to("meta"), "The layer is on cpu, but the other inputs are on meta"),
        ("edge_index", torch.Tensor.t, r"edge_index must be .*\[2, E\].*Transpose"),
        ("edge_index", torch.Tensor.float, "edge_index must be an integer tensor"),
        ("edge_index", lambda _: None, "edge_index must be a tensor"),
        ("edge_index", spoiled(-1, 0), "edge_index must be >= 0, but 60 of 120"),
        ("edge_index", spoiled(24, 0), "edge_index must be below the number of nodes, 24"),
        ("edge_index", spoiled(10**12, 0), "edge_index must be below the number of nodes, 24"),
        ("edge_index", lambda _: torch.eye(24).to_sparse(), "edge_weight cannot go with a sparse matrix"),
        ("edge_weight", lambda w: w[1:], "edge_weight must hold one real number for each of the 60 edges"),
        ("edge_weight", spoiled(-1, 17), r"edge_weight must be finite and >= 0.*entry 17 is -1\.0"),
        ("edge_weight", spoiled(torch.nan, 17), "edge_weight must be finite"),
        ("edge_weight", spoiled(torch.inf, 17), "edge_weight must be finite"),
        ("edge_weight", lambda w: w * 1e200, "not finite: edge_weight, eta or zeta is too large"),
        ("new_mask", lambda m: m[1:], "new_mask must cover 24 nodes, but covers 23"),
        ("new_mask", lambda m: m.nonzero().view(-1), "new_mask must be a bool tensor.*index_to_mask"),
        ("new_mask", lambda _: None, "prior needs new_mask"),
        ("node_weight", lambda a: a[1:], r"node_weight must have shape \[24\] or \[24, 3\]"),
        ("node_weight", spoiled(-0.5, -2), "node_weight must be from 0 to 1"),
        ("node_weight", spoiled(1.5, -2), "node_weight must be from 0 to 1"),
        ("node_weight", spoiled(torch.nan, -2), "node_weight must be from 0 to 1"),
        ("node_weight", lambda a: a * 1j, "node_weight must .* complex"),
        ("prior", lambda p: p[1:], "prior must cover 24 nodes"),
        ("prior", lambda p: p[:, :1], "prior must have 3 columns"),
        ("prior", spoiled(torch.nan, -1), "prior has NaN or infinity"),
        *[
            (name, lambda t: t.to("meta"), f"{name} is on meta, but the other inputs are on cpu")
            for name in ("edge_index", "edge_weight", "new_mask", "node_weight", "prior")
        ],
    ],
)
def test_bad_input_is_named(name, change, message):
    problem = random_problem(0)
    with pytest.raises(InputError, match=message):
        exact_layer()(**problem | {name: change(problem[name])})


def test_no_old_nodes():
    with pytest.raises(InputError, match="no old nodes"):
        DepthLapConv(1)(torch.ones(3, 1), path(3), new_mask=torch.ones(3, dtype=torch.bool))


@pytest.mark.parametrize(
    ("shape", "message"),
    [((3, 4), "must be a square matrix"), ((5, 5), "a matrix over 5 nodes, but there are 4")],
)
def test_a_matrix_of_the_wrong_size(shape, message):
    with pytest.raises(InputError, match=message):
        DepthLapConv(1)(torch.ones(4, 1), torch.ones(shape).to_sparse())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("channels", 0),
        ("channels", -2),
        ("eta", -1.0),
        ("eta", np.nan),
        ("eta", 1e300),
        ("eta", torch.ones(2)),
        ("zeta", torch.tensor([1.0, -1.0, 1.0])),
        ("zeta", "big"),
        ("tol", 0),
        ("tol", 1.0),
        ("max_iter", 2.5),
        ("backend", "cuda"),
        ("normalize", "sym"),
        ("cached", None),
        ("message_budget", 0),
    ],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(InputError, match=f"^{name} must be"):
        DepthLapConv(**{"channels": 3, name: value})
