"""What the model or its solver refuses leaves a stream as it was."""

import functools

import pytest
import torch

from depthlap_pyg import DepthLap, NodeStream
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
