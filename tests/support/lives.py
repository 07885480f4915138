"""Streams that go through every kind of change, and ways to compare them."""

import multiprocessing
import os
import random

import pytest
import torch

from depthlap_pyg.errors import DepthLapWarning, silenced
from tests.support.worlds import assert_same, draw_batch

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def grow(stream, seed, variant="plain", num_new=4, **options):
    return stream.add(**draw_present(stream, seed, variant, num_new), **options)


def draw_present(stream, seed, variant="plain", num_new=4, edges_per_node=3):
    """A batch without the edges of removed nodes."""
    batch = draw_batch(variant, stream.num_nodes, num_new, seed, edges_per_node)
    index, weight = batch["edge_index"], batch["edge_weight"]
    kept = (torch.isin(index, stream.export().n_id) | (index >= stream.num_nodes)).all(0)
    return batch | {"edge_index": index[:, kept], "edge_weight": None if weight is None else weight[kept]}


def retrain(stream, seed):
    """With a table of another width, which lacks the latest nodes."""
    size = stream.num_nodes - 2
    with silenced(DepthLapWarning):
        x = torch.randn(size, 4 + seed % 2, generator=torch.Generator().manual_seed(seed))
        stream.replace_table(x, missing_ok=True, force=True)


def change(stream):
    """One change, which depends on the stream's version alone."""
    version = stream.version
    rng, present = random.Random(version), stream.export().n_id.tolist()
    match version % 7:
        case 0 | 3:
            grow(stream, version, batch_id=version)
        case 1:
            stream.refresh()
        case 2:
            stream.remove(rng.sample(present, 2), batch_id=version)
        case 4:
            edges = stream.edges()[0]
            stream.remove_edges(edges[:, rng.sample(range(edges.size(1)), 3)], batch_id=version)
        case 5:
            stream.refresh(rng.sample(present[-8:], 2))
        case 6:
            retrain(stream, version)
    if stream.version == version:  # There was nothing to refresh.
        grow(stream, version)


def assert_same_stream(found, expected, variant="plain", tolerance=0):
    close = {"atol": tolerance, "rtol": tolerance}
    torch.testing.assert_close(found.export()[:2], expected.export()[:2], **close)
    torch.testing.assert_close(found.edges(), expected.edges(), **close)
    assert torch.equal(found.stale, expected.stale)
    assert found.drift == pytest.approx(expected.drift, rel=1e-4)
    batch = draw_present(expected, 99, variant, 12, edges_per_node=20)
    assert_same(found.query(**batch), expected.query(**batch), tolerance)


def in_child(work, exit_codes=(0,)):
    """What `work` returns or raises in a forked process; None if that ends before."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def run():
        torch.set_num_threads(1)
        try:
            results.put(work())
        except Exception as error:
            results.put(error)

    child = context.Process(target=run)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode in exit_codes
    return None if results.empty() else results.get()


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
