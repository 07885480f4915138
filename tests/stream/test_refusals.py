"""What the model or its solver refuses leaves a stream as it was."""

import functools

import pytest
import torch

from depthlap_pyg import DepthLap, DepthLapWarning, InputError, NodeStream
from depthlap_pyg.errors import ConvergenceError

OLD = 200
NODES = torch.arange(OLD)
EDGES = torch.cat([torch.stack([NODES, (NODES + step) % OLD]) for step in (1, 2)], 1)
ANGLE = 2 * torch.pi * NODES / OLD
X = torch.stack([ANGLE.cos(), ANGLE.sin()], 1)


@functools.cache
def model():
    """Its solver stops after one step, which is enough for nodes that are not tied to each other."""
    fitted = DepthLap(variant="plain", zeta=0.0).fit(X, EDGES)
    fitted.predictor.conv.max_iter = 1
    return fitted


def chain(length, weight=1.0):
    """New nodes that hang in a row on node 10, and the edges' weights, most of which are 1."""
    new = torch.arange(OLD, OLD + length)
    ties = [torch.stack([new[:-step], new[step:]]) for step in (3, 2, 1)]
    edges = torch.cat([torch.tensor([[OLD], [10]]), *ties], 1)
    weights = torch.ones(edges.size(1))
    weights[-(length - 1) :] = weight
    return edges, weights


def tangle():
    """Edges that hang 2,000 new nodes on old ones, and edges among the new ones."""
    new = torch.arange(OLD, OLD + 2000)
    return torch.stack([new, new % OLD]), OLD + torch.randint(2000, (2, 10_000))


def seen(stream):
    return stream.version, stream.export().x.tolist(), stream.edges()[0].tolist(), stream.stale.tolist()


def test_the_direct_solve_is_exact_however_stiff_the_system():
    rows = NodeStream(model(), X, EDGES).add(*chain(128, 1e9)).x
    assert (rows - rows[0]).abs().max() < 1e-4
    assert torch.cosine_similarity(rows, X[10:11]).min() > 0.9999


@pytest.mark.parametrize("path", ["indirect", "local"])
def test_an_unfinished_solve_gives_and_stores_no_rows(tmp_path, path):
    stream = NodeStream(model(), X, EDGES)
    stream._state.kernels.know_the_model = path == "indirect"
    before = seen(stream)
    for call in (stream.query, functools.partial(stream.add, batch_id="a")):
        with pytest.raises(ConvergenceError):
            call(torch.cat(tangle(), 1))
    assert seen(stream) == before
    assert len(stream.add(torch.tensor([[OLD], [3]]), batch_id="a").x) == 1


def test_nor_does_one_in_a_refresh():
    stream = NodeStream(model(), X, EDGES)
    for edges in tangle():
        stream.add(edges)
    before = seen(stream)
    with pytest.raises(ConvergenceError):
        stream.refresh()
    assert seen(stream) == before


@pytest.mark.parametrize("stored", [False, True])
def test_weights_in_another_unit_are_refused_and_leave_no_trace(tmp_path, stored):
    stream = NodeStream(model(), X, EDGES)
    if stored:
        stream.save(tmp_path)
        stream = NodeStream.open(tmp_path)
    before = seen(stream)
    edges = torch.stack([OLD + NODES[:20], NODES[:20]])
    with stream:
        with pytest.raises(InputError, match="same unit"):
            stream.add(edges, torch.full((20,), 3600.0), batch_id="a")
        assert seen(stream) == before
        assert len(stream.add(edges, batch_id="a").x) == 20
    with pytest.raises(InputError, match="same unit"):
        NodeStream(model(), X, EDGES, torch.full((EDGES.size(1),), 3600.0))


def test_repeats_and_zeros_are_no_other_unit():
    """Each weight is 40, whether it comes as one number or as forty events."""
    weight = torch.full((EDGES.size(1),), 40.0)
    stream = NodeStream(DepthLap(variant="plain").fit(X, EDGES, weight), X, EDGES, weight)
    edges = torch.stack([OLD + NODES[:20], NODES[:20]])
    expected = stream.query(edges, weight[:20]).x
    torch.testing.assert_close(stream.query(edges.repeat(1, 40)).x, expected)
    mostly_zero = torch.cat([weight[:20], torch.zeros(40)])
    torch.testing.assert_close(stream.query(edges.repeat(1, 3), mostly_zero).x, expected)


def test_a_trained_row_is_not_refreshed_from_a_graph_that_says_nothing():
    x = torch.randn(OLD, 8)
    blind = DepthLap().fit(x, EDGES)
    stream = NodeStream(blind, x, EDGES)
    stream.add(torch.tensor([[OLD], [100]]))
    stream.refresh([OLD])
    before = seen(stream)
    with pytest.raises(InputError, match=r"says nothing.*that of 3.*force=True"):
        stream.refresh([3, OLD])
    assert seen(stream) == before
    expected = blind.predict(x, EDGES, new_mask=NODES == 3, only_new=True)
    torch.testing.assert_close(stream.refresh([3], force=True).x, expected.x, atol=1e-3, rtol=0)


@pytest.mark.parametrize("path", ["direct", "indirect", "local"])
def test_wild_rows_count_as_little_as_in_predict(tmp_path, path):
    clean = X.repeat(1, 4) + 0.05 * torch.randn(OLD, 8)
    x = clean.clone()
    x[[10, 50], [0, 3]] = -9999
    arriving = torch.tensor([[OLD, OLD, OLD + 1], [10, 11, 50]])
    with pytest.warns(DepthLapWarning, match="do not count as evidence"):
        fitted = DepthLap(tol=1e-6).fit(x, EDGES)
    expected = fitted.predict(x, torch.cat([EDGES, arriving], 1)).x
    assert torch.cosine_similarity(expected[OLD:], clean[[10, 50]]).min() > 0.95

    NodeStream(fitted, x, EDGES).save(tmp_path)
    with NodeStream.open(tmp_path) as stream:
        stream._state.kernels.most_unknowns *= path == "direct"
        stream._state.kernels.know_the_model = path != "local"
        stream.add(arriving)
        torch.testing.assert_close(stream.export().x, expected, atol=1e-3, rtol=0)
        stream.refresh()
        torch.testing.assert_close(stream.export().x, expected, atol=1e-3, rtol=0)
        with pytest.warns(DepthLapWarning, match="do not count as evidence"):
            stream.replace_table(x.flip(1))
        torch.testing.assert_close(stream.export().x.flip(1), expected, atol=0.05, rtol=0)
