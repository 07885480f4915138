"""Removing, catching up, and looking inside."""

import random
import threading

import pytest
import torch

from depthlap_pyg import DepthLap, InputError, NodeStream
from depthlap_pyg.stream.adjacency import Adjacency
from tests.support.lives import assert_same_stream, draw_present, grow
from tests.support.worlds import OLD, Reference, assert_same, canonical, stream_of, world

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")


def links(*pairs):
    return torch.tensor(pairs).T


@pytest.mark.parametrize(
    ("variant", "steps"), [("plain", 600), ("unweighted", 60), ("sides", 60), ("per_column", 60)]
)
def test_a_long_random_life_equals_predict_on_what_is_left(variant, steps):
    stream, reference, rng = stream_of(variant), Reference.of(variant), random.Random(0)
    for step in range(steps):
        present, kind = stream.export().n_id.tolist(), rng.random()
        if kind < 0.4:
            batch = draw_present(stream, step, variant, rng.randint(0, 3), edges_per_node=5)
            reference.add(stream.add(**batch), **batch)
        elif kind < 0.65:
            # Mostly inferred nodes, so that some trained ones are left.
            ids = rng.sample(present[-10:] if rng.random() < 0.85 else present, 2)
            assert stream.remove(ids).tolist() == sorted(ids)
            reference.remove(ids)
        elif kind < 0.9:
            edges = reference.index[:, rng.sample(range(reference.index.size(1)), 2)]
            stream.remove_edges(edges)
            reference.remove_edges(edges)
        elif kind < 0.98 and reference.inferred:
            expected = reference.predict(torch.tensor(sorted(reference.inferred)))
            changed = stream.refresh()
            torch.testing.assert_close(stream.vectors(expected.n_id), expected.x, atol=2e-4, rtol=2e-4)
            reference.refresh(changed)
        else:
            version = stream.version
            stream.compact()
            reference.refresh_as(stream, stream.export(since=version).n_id)
        if step % 20 == 19:
            batch = draw_present(stream, step, variant, 12, edges_per_node=20)
            assert_same(stream.query(**batch), reference.query(**batch))
    rows = stream.export()
    assert torch.equal(rows.x, reference.x[rows.n_id])
    found, expected = (
        canonical(*e, stream.num_nodes) for e in (stream.edges(), (reference.index, reference.weight))
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("weight", [0.7, 1e12])
def test_sums_that_are_subtracted_from_do_not_drift(weight):
    stream, probe = stream_of(), links((OLD, 0))
    expected = stream.query(probe)
    for _ in range(500):
        stream.remove(stream.add(links((stream.num_nodes, 0)), torch.tensor([weight])).n_id)
        stream.add(links((0, 2)), torch.tensor([weight]))
        stream.remove_edges(links((2, 0)))
    torch.testing.assert_close(stream.query(probe, first_id=OLD).x, expected.x, atol=1e-5, rtol=1e-5)


def test_refresh_returns_the_rows_that_changed_and_no_others():
    stream = stream_of()
    stream.add(links((OLD, 0), (OLD + 1, 40)))
    stream.refresh()
    before, version = stream.export(), stream.version
    assert len(stream.refresh().x) == 0 and stream.version == version
    stream.add(links((OLD, 7)))
    assert stream.stale.tolist() == [OLD]
    assert torch.equal(stream.export().x, before.x)
    changed = stream.refresh()
    assert (
        changed.n_id.tolist() == (stream.export().x != before.x).any(1).nonzero().view(-1).tolist() == [OLD]
    )
    assert torch.equal(changed.x, stream.vectors([OLD])) and len(stream.stale) == 0


def test_each_change_to_an_inferred_nodes_edges_makes_it_stale_and_adds_to_drift():
    changes = [
        lambda stream: stream.add(links((OLD + 1, OLD))),
        lambda stream: stream.add(links((OLD, 0))),
        lambda stream: stream.remove([0]),
        lambda stream: stream.remove_edges(links((0, OLD))),
    ]
    for change in changes:
        stream = stream_of()
        stream.add(links((OLD, 0), (OLD, 3)))
        drift = stream.drift
        assert len(stream.stale) == 0
        change(stream)
        assert stream.stale.tolist() == [OLD] and stream.drift > drift


def test_losing_a_trained_node_adds_to_drift_and_losing_a_guest_undoes_it():
    stream = stream_of()
    stream.remove(stream.add(links((OLD, 0), (OLD, 3))).n_id)
    assert stream.drift == pytest.approx(0, abs=1e-12)
    stream.remove([0])
    edges = canonical(*world()[2:4], OLD)[0]
    neighbours = edges[1, edges[0] == 0]
    shares = 1 / (edges[0].bincount()[neighbours] + 1)
    assert stream.drift == pytest.approx(float(shares.sum()) / (OLD - 1)) and len(stream.stale) == 0


def test_asking_for_a_removed_node_is_an_error():
    stream = stream_of()
    stream.remove([4])
    for _ in range(2):
        assert 4 not in stream and 5 in stream and stream.num_nodes == OLD
        for call in (stream.vectors, stream.refresh, stream.remove):
            with pytest.raises(InputError, match="1 removed node, such as 4"):
                call([6, 4])
        for call in (stream.query, stream.add, stream.remove_edges):
            with pytest.raises(InputError, match="1 removed node, such as 4"):
                call(links((6, 4)))
        stream.compact()


def test_a_removal_that_is_refused_removes_nothing():
    stream = stream_of()
    with pytest.raises(InputError, match="1 edge that the stream lacks, such as one between 0 and 2"):
        stream.remove_edges(torch.cat([world()[2][:, :3], links((0, 2))], 1))
    with pytest.raises(InputError, match="below 120"):
        stream.remove_edges(links((0, OLD)))
    with pytest.raises(InputError, match="ids must be"):
        stream.remove([0, OLD])
    assert_same_stream(stream, stream_of())


def test_every_node_may_leave():
    stream = stream_of()
    stream.remove(range(OLD))
    stream.compact()
    assert stream.info()["nodes"] == stream.drift == stream.edges()[0].numel() == len(stream.refresh().x) == 0


def test_edges_have_weights_only_if_some_are_not_1():
    x, path = torch.randn(3, 2), links((0, 1), (1, 2))
    stream = NodeStream(DepthLap(variant="plain").fit(x, path), x, path)
    stream.add(links((3, 0)))
    assert stream.edges()[0].tolist() == [[0, 0, 1, 1, 2, 3], [1, 3, 0, 2, 1, 0]]
    assert stream.edges()[1] is None
    stream.add(links((3, 0)))
    assert stream.edges()[1].tolist() == [1, 2, 1, 1, 1, 2]


def test_export_since_a_version_keeps_a_copy_in_step():
    stream, copy, version = stream_of(), dict(enumerate(world()[1].tolist())), 0
    for seed in range(4):
        added = grow(stream, seed)
        stream.remove([seed, int(added.n_id[0])])
        stream.refresh()
        if seed % 2:
            stream.compact()
        changes = stream.export(since=version)
        copy |= zip(changes.n_id.tolist(), changes.x.tolist(), strict=True)
        for node in changes.removed.tolist():
            copy.pop(node, None)
        assert changes.n_id.min() >= OLD and len(changes.removed) == 2
        version, rows = changes.version, stream.export()
        assert copy == dict(zip(rows.n_id.tolist(), rows.x.tolist(), strict=True))
    with pytest.raises(InputError, match="since must be"):
        stream.export(since=version + 1)


def test_a_row_of_zeros_that_gains_an_edge_is_stale_and_gets_a_row():
    distrusted = world()[1].any(1).index_fill(0, torch.tensor(6), False)
    stream = stream_of(trusted=distrusted)
    stream.add(links((5, 0), (6, 0)))
    assert stream.stale.tolist() == [5] and not stream.vectors([5]).any()
    model, x = world()[:2]
    new = torch.arange(OLD) == 5
    expected = model.predict(x, *stream.edges(), new, trusted=distrusted).x[5:6]
    assert stream.refresh().n_id.tolist() == [5]
    torch.testing.assert_close(stream.vectors([5]), expected, atol=2e-4, rtol=2e-4)


def test_absent_nodes_and_edges_may_be_declared_fine():
    stream, expected, edges = stream_of(), stream_of(), world()[2][:, :2]
    for each in (stream, expected):
        each.remove([4])
    assert stream.remove([4, 6, OLD + 50], missing_ok=True).tolist() == expected.remove([6]).tolist()
    stream.remove_edges(torch.cat([edges, links((0, 2), (4, 1), (OLD, 1))], 1), missing_ok=True)
    expected.remove_edges(edges)
    assert len(stream.remove([4], missing_ok=True)) == 0 and stream.version == expected.version
    assert_same_stream(stream, expected)


@pytest.mark.parametrize("solver", ["direct", "iterative", "local"])
@pytest.mark.parametrize("variant", ["plain", "sides", "types"])
def test_a_preview_of_old_nodes_with_new_edges_equals_predict(variant, solver):
    stream, reference = stream_of(variant), Reference.of(variant)
    stream._state.kernels.most_unknowns *= solver == "direct"
    stream._state.kernels.know_the_model = solver != "local"
    batch = draw_present(stream, 2, variant, 2)
    batch["edge_index"][0, 1:3] = 8
    found = stream.query(**batch, refresh=[8, 3])
    reference.add(stream.query(**batch), **batch)
    assert_same(found, reference.predict(torch.tensor([3, 8, OLD, OLD + 1])))
    assert stream.version == 0


def test_the_error_column_is_that_of_the_result():
    stream = stream_of("types")
    added = grow(stream, 0, "types")
    expected = torch.cat([torch.nn.functional.pad(world()[1], (0, 1)), added.with_error_column()])
    torch.testing.assert_close(stream.export(error_column=True).x, expected)
    torch.testing.assert_close(stream.vectors([OLD, 0], error_column=True), expected[[OLD, 0]])


def test_a_sample_of_an_unreached_hubs_edges_stands_for_all():
    size, generator = 3000, torch.Generator().manual_seed(0)
    x = torch.randn(size, 8, generator=generator) + 2 * torch.eye(8)[torch.arange(size) % 2]
    edges = torch.stack([torch.arange(size), (torch.arange(size) + 2) % size])
    stream = NodeStream(model := DepthLap(variant="plain").fit(x, edges), x, edges)
    bought, asked = (
        links(*((size, buyer) for buyer in range(0, size, 2))),
        links((size + 1, size), (size + 1, 1)),
    )
    stream.add(links((size, size)))
    stream.add(bought)
    expected = model.predict(x, torch.cat([edges, bought, asked], 1)).x[-1]
    for _ in range(2):
        assert 1e-5 < (stream.query(asked).x[0] - expected).norm() < 0.15 * (x - x.mean(0)).norm(dim=1).mean()
        stream.compact()


@pytest.mark.parametrize("view", [NodeStream.info, NodeStream.edges])
def test_changes_and_queries_go_on_while_the_graph_is_put_in_order(monkeypatch, view):
    stream, merged = stream_of(), Adjacency.merged

    def meanwhile(edges):
        thread = threading.Thread(target=lambda: stream.add(links((OLD, 0))))
        thread.start()
        thread.join(60)
        assert OLD in stream
        return merged(edges)

    monkeypatch.setattr(Adjacency, "merged", meanwhile)
    view(stream)
    assert stream.version == 1


def test_a_change_that_waits_for_a_long_read_holds_no_query_back():
    stream = stream_of()
    adding = threading.Thread(target=lambda: stream.add(links((OLD, 0))))

    def long_read():
        adding.start()
        while not stream._state.long_lock._gate.locked():
            adding.join(0.001)
        assert len(stream.query(links((OLD, 3))).x) == 1 and stream.version == 0

    stream._state.long_lock.shared(long_read)
    adding.join()
    assert stream.version == 1


def groups(size=400):
    """Ten groups, by the last digit of an id."""
    nodes = torch.arange(size).repeat(3)
    edges = torch.stack([nodes, (nodes + 10 * torch.randint(1, size // 10, nodes.shape)) % size])
    x = torch.eye(10)[torch.arange(size) % 10] + 0.1 * torch.randn(size, 10)
    return NodeStream(DepthLap().fit(x, edges), x, edges)


@pytest.mark.parametrize("is_broken", [False, True])
def test_a_broken_feed_shows_in_drift_and_in_a_batchs_disagreement(is_broken):
    stream, new = groups(), torch.arange(400, 500).repeat(4)
    others = torch.randint(400, new.shape) if is_broken else new % 10 + 10 * torch.randint(40, new.shape)
    figure = stream.query(edges := torch.stack([new, others])).disagreement
    added = [stream.add(edges[:, new == node]) for node in range(400, 500)]
    from_variance = (
        sum(float(one.variance) for one in added) / float(stream._state.typical_variance(None)) / 500
    )
    assert figure == pytest.approx(1.0 if is_broken else 0.1, abs=0.2)
    assert stream.drift - from_variance == pytest.approx(0.17 * is_broken, abs=0.05 if is_broken else 1e-6)


def test_a_batch_with_weights_in_another_unit_is_refused():
    stream, new = groups(), torch.arange(400, 410)
    with pytest.raises(InputError, match="same unit"):
        stream.query(torch.stack([new, new - 400]), torch.full((10,), 0.01))
