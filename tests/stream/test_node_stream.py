import copy
import threading
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from depthlap_pyg import DepthLap, DepthLapWarning, InputError, NodeStream, NotFittedError, UnreachedWarning
from tests.support.worlds import FEATURES, OLD, Reference, assert_same, draw_batch, stream_of, world

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
ONE = torch.tensor([[OLD, OLD], [0, 3]])


def test_vectors_that_were_handed_out_change_only_by_refresh():
    stream = stream_of()
    first = stream.add(ONE).x
    for seed in range(5):
        stream.add(**draw_batch("plain", stream.num_nodes, 20, seed))
    assert torch.equal(stream.vectors(range(OLD + 1)), torch.cat([world()[1], first]))
    before, refreshed = stream.vectors(range(stream.num_nodes)), stream.refresh([OLD, 4, OLD])
    after = stream.vectors(range(stream.num_nodes))
    assert (before != after).any(1).nonzero().view(-1).tolist() == [4, OLD]
    assert refreshed.n_id.tolist() == [OLD, 4, OLD]
    assert torch.equal(refreshed.x, after[[OLD, 4, OLD]])


def test_nothing_that_the_caller_holds_can_reach_the_stream():
    model, x, edges, weight, features = copy.deepcopy(world("narrow"))
    reference = Reference.of("narrow")
    edges, weight = reference.index.clone(), reference.weight.clone()  # Canonical, so `Graph` shares them.
    stream = NodeStream(model, x, edges, weight, features=features)
    batch = draw_batch("narrow", OLD, 6, 1)
    added = stream.add(**batch)
    reference.add(added, **batch)
    held = [x, edges, weight, features, added.x, added.variance, added.reached, added.n_id]
    for tensor in (*held, batch["edge_index"], stream.vectors([0, OLD]), *model.state_dict().values()):
        tensor.zero_()
    batch = draw_batch("narrow", OLD + 6, 30, 2)
    assert_same(stream.query(**batch), reference.query(**batch))


@pytest.mark.parametrize("num_new", [2, 200])
def test_variance_is_as_of_the_call(num_new):
    stream, batch = stream_of(), draw_batch("plain", OLD, num_new, 0)
    unread, expected = stream.query(**batch), stream.query(**batch).variance
    stream.add(**draw_batch("plain", OLD, 50, 1))
    assert torch.equal(unread.variance, expected)


def test_every_form_of_edges_gives_the_same():
    stream, weight = stream_of(), torch.tensor([2.0, 3.0])
    expected = stream.query(ONE, weight)
    matrix = sp.coo_array((weight.numpy(), ONE.numpy()), shape=(OLD + 1, OLD + 1))
    forms = [
        (ONE.flip(0).int(), weight.double()),
        (ONE.t().contiguous().t(), weight.clone().requires_grad_()),
        (ONE.numpy(), np.array([2, 3])),
        (torch.cat([ONE, ONE.flip(0)], 1), torch.tensor([1.0, 3.0, 3.0, 3.0])),
        (ONE[:, [0, 0, 1, 1, 1]], None),
        (matrix, None),
    ]
    for form in forms:
        assert_same(stream.query(*form), expected, tolerance=1e-6)


def test_query_accepts_an_overtaken_first_id_and_add_refuses_it():
    stream = stream_of()
    stream.add(torch.tensor([[OLD, OLD + 1], [0, 0]]))
    late, renumbered = stream.query(ONE, first_id=OLD), stream.query(ONE + torch.tensor([[2], [0]]))
    assert late.n_id.tolist() == [OLD]
    assert torch.equal(late.x, renumbered.x)
    with pytest.raises(InputError, match="another add has taken"):
        stream.add(ONE, first_id=OLD)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_index": torch.tensor([[OLD], [-1]])}, ">= 0"),
        ({"edge_index": ONE.float()}, "integer tensor"),
        ({"edge_index": ONE.repeat(2, 1)}, r"shape \[2, E\]"),
        ({"edge_index": [("ann", 0)]}, "have no names"),
        ({"edge_index": torch.tensor([[10**6], [0]])}, "pass num_new"),
        ({"edge_index": torch.tensor([[2**63 - 1], [0]]), "num_new": 1}, "Number new nodes from 120"),
        ({"edge_weight": torch.tensor([1.0, torch.nan])}, "finite and >= 0"),
        ({"edge_weight": torch.tensor([1.0, -1.0])}, "finite and >= 0"),
        ({"edge_weight": torch.tensor([1.0, 1e30])}, "at most 1e18"),
        ({"edge_weight": torch.ones(3)}, "one real number for each"),
        ({"num_new": 0}, "Number new nodes from 120"),
        ({"num_new": -1}, "num_new must be an integer"),
        ({"num_new": 2**31}, "2,147,483,647"),
        ({"first_id": OLD + 1}, "first_id must be"),
        ({"first_id": OLD - 1}, "first_id must be"),
        ({"features": torch.ones(1, FEATURES + 1)}, "the 20 columns"),
        ({"features": torch.ones(FEATURES)}, "real matrix"),
        ({"features": torch.full((1, FEATURES), torch.nan)}, "NaN"),
        ({"features": torch.ones(OLD + 1, FEATURES)}, "new nodes only"),
        ({"features": torch.ones(2, FEATURES), "num_new": 1}, "one row per new node"),
    ],
)
def test_a_rejected_batch_changes_nothing(arguments, message):
    stream, batch = stream_of("words"), draw_batch("words", OLD, 5, 0)
    for call in (stream.query, stream.add):
        with pytest.raises(InputError, match=message):
            call(**{"edge_index": ONE} | arguments)
    assert (stream.num_nodes, stream.drift) == (OLD, 0)
    assert_same(stream.add(**batch), stream_of("words").add(**batch), tolerance=0)


def test_a_warning_that_is_an_error_rejects_the_batch():
    stream = stream_of()
    with warnings.catch_warnings(action="error"), pytest.raises(UnreachedWarning, match="1 of 2 new"):
        stream.add(ONE, num_new=2)
    assert stream.num_nodes == OLD


def test_features_may_be_left_out_with_a_warning():
    model, x, edges, weight, _ = world("words")
    with pytest.warns(DepthLapWarning, match="this batch has none"):
        found = stream_of("words").query(ONE)
    assert_same(found, stream_of("words").query(ONE, features=torch.zeros(1, FEATURES)))
    with pytest.warns(DepthLapWarning, match="called without them"):
        stream = NodeStream(model, x, edges, weight)
    with pytest.warns(DepthLapWarning, match="called without them"):
        expected = model.predict(
            x, torch.cat([edges, ONE], 1), torch.cat([weight, torch.ones(2)]), only_new=True
        )
    assert_same(stream.query(ONE), expected)
    with pytest.raises(InputError, match="fitted without"):
        stream_of().query(ONE, features=torch.ones(1, FEATURES))


def test_unusable_starts_are_refused():
    model, x, edges, _, _ = world()
    with pytest.raises(NotFittedError):
        NodeStream(DepthLap(), x, edges)
    with pytest.raises(InputError, match="must be a DepthLap"):
        NodeStream("model.safetensors", x, edges)
    with pytest.raises(InputError, match="add the others"):
        NodeStream(model, x, torch.cat([edges, ONE], 1))
    with pytest.raises(InputError, match="not the table"):
        NodeStream(model, x.flip(0), edges)
    with pytest.raises(InputError, match="node_type"):
        NodeStream(world("types")[0], x, edges)


@pytest.mark.parametrize(
    ("variant", "node_type", "message"),
    [
        ("types", None, "Pass the type of each new node"),
        ("types", [3], "from 0 to 2"),
        ("types", [0] * (OLD + 1), "new nodes alone"),
        ("plain", [0], "fitted without"),
    ],
)
def test_unusable_types_are_refused(variant, node_type, message):
    with pytest.raises(InputError, match=message):
        stream_of(variant).add(ONE, node_type=node_type)


@pytest.mark.parametrize(
    "ids", [[OLD], [-1], [0.5], ["a"], [[0], [1, 2]], 3, torch.ones(OLD, dtype=torch.bool)]
)
def test_unusable_ids_are_refused(ids):
    stream = stream_of()
    for call in (stream.vectors, stream.refresh):
        with pytest.raises(InputError, match="ids must be"):
            call(ids)


def test_refreshing_no_node_or_all():
    stream = stream_of()
    assert stream.refresh([]).x.shape == stream.vectors([]).shape == (0, 6)
    with pytest.raises(InputError, match="every node"):
        stream.refresh(range(OLD))


def test_drift_without_stale_rows_is_the_share_of_inferred_nodes_times_their_relative_variance():
    stream, x = stream_of(), world()[1]
    typical = x[x.any(1)].var(0, correction=0).mean().item()
    variance = torch.zeros(OLD + 210)
    for num_new in (10, 200):
        new = torch.arange(stream.num_nodes, stream.num_nodes + num_new)
        added = stream.add(torch.stack([new, 2 * new % OLD]))
        variance[added.n_id] = added.variance
        assert stream.drift == pytest.approx(variance.sum().item() / typical / stream.num_nodes, rel=1e-4)
    refreshed = stream.refresh([0, *range(OLD, OLD + 10)])
    variance[refreshed.n_id] = refreshed.variance
    assert stream.drift == pytest.approx(variance.mean().item() / typical, rel=1e-4)


def test_adds_allocate_nothing_of_the_size_of_the_table():
    size = 50_000
    x, edges = torch.rand(size, 16), torch.stack([torch.zeros(size, dtype=torch.long), torch.arange(size)])
    stream = NodeStream(DepthLap(variant="plain").fit(x[:50], edges[:, :50]), x, edges)
    stream.add(torch.tensor([[size], [0]]))
    peaks = []
    for new in range(size + 1, size + 100):
        tracemalloc.start()
        stream.add(torch.tensor([[new], [0]]))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert np.median(peaks) < size / 2  # Less than a byte for each node.
    assert max(peaks) < x.nbytes / 20


def test_threads_see_each_add_whole_or_not_at_all():
    rounds = 60
    batches = [draw_batch("plain", OLD + 20 * i, 20, i) for i in range(rounds)]
    probe = torch.stack([torch.full((OLD,), OLD), torch.arange(OLD)])
    alone = stream_of()
    states = [alone.query(probe).x.numpy().tobytes()]
    for batch in batches:
        alone.add(**batch)
        states.append(alone.query(probe, first_id=OLD).x.numpy().tobytes())
    stream, done, seen = stream_of(), threading.Event(), [[] for _ in range(4)]
    answered = threading.Semaphore(0)

    def read(found):
        while not done.is_set():
            found.append(stream.query(probe, first_id=OLD).x.numpy().tobytes())
            answered.release()

    readers = [threading.Thread(target=read, args=(found,)) for found in seen]
    for reader in readers:
        reader.start()
    try:
        for batch in batches:
            assert answered.acquire(timeout=60)
            stream.add(**batch)
    finally:
        done.set()
        for reader in readers:
            reader.join()
    steps = [[states.index(answer) for answer in found] for found in seen]
    assert all(found == sorted(found) for found in steps)
    assert len({step for found in steps for step in found}) > 1


def test_torch_modes_of_the_caller_do_not_matter():
    batch = draw_batch("per_column", OLD, 40, 0)
    expected = stream_of("per_column").add(**batch)
    for mode in (torch.inference_mode(), torch.autocast("cpu"), torch.device("meta")):
        with mode:
            stream = stream_of("per_column")
            found = stream.add(**batch)
            assert not stream.refresh([0]).x.requires_grad
        assert_same(found, expected, tolerance=0)
