import itertools
import os
import shutil
import threading
from pathlib import Path

import pytest
import torch

from depthlap_pyg import DepthLap, NodeStream, StorageError, embed
from tests.support.lives import assert_same_stream, change, forks, grow, in_child, retrain, stored_bytes
from tests.support.worlds import OLD, stream_of, world

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
KILLED = 9
REWRITES = [NodeStream.compact, lambda stream: retrain(stream, 1)]


@pytest.fixture
def folder(tmp_path):
    """With every kind of change in its log."""
    stream_of().save(tmp_path / "stream")
    with NodeStream.open(tmp_path / "stream") as stream:
        for _ in range(6):
            change(stream)
    return tmp_path / "stream"


def listing(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("writer."))


def test_after_a_refresh_it_empties_the_log_and_changes_nothing_else(folder):
    with NodeStream.open(folder) as stream:
        stream.refresh()
    before = NodeStream.open(folder, read_only=True)
    kept = ["model.safetensors", "table-2024.csv"]
    for name in kept:
        (folder / name).write_text("the user's own")
    with NodeStream.open(folder) as stream:
        assert stream.info()["log_bytes"] > 0
        stream.compact()
        assert stream.info() == before.info() | {"log_bytes": 0}
    assert listing(folder) == sorted(["stream.json", "table-2", *kept])
    assert_same_stream(NodeStream.open(folder, read_only=True), before, tolerance=1e-5)


def test_readers_go_on_and_catch_up(folder):
    reader, before = (NodeStream.open(folder, read_only=True) for _ in range(2))
    with NodeStream.open(folder) as writer:
        for _ in range(2):
            change(writer)
            writer.compact()
        change(writer)
        assert_same_stream(reader, before)
        reader.catch_up()
        assert_same_stream(reader, writer)


def test_a_reader_that_races_the_writer_sees_only_whole_versions(folder):
    reader, done, seen, errors = NodeStream.open(folder, read_only=True), threading.Event(), {}, []

    def follow():
        try:
            while not done.is_set():
                reader.catch_up()
                seen[reader.version] = reader.export().x
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=follow)
    with NodeStream.open(folder) as writer:
        tables = {writer.version: writer.export().x}
        thread.start()
        try:
            for _ in range(20):
                change(writer)
                tables[writer.version] = writer.export().x
                writer.compact()
                tables[writer.version] = writer.export().x
        finally:
            done.set()
            thread.join()
    assert not errors and len(seen) > 1
    assert all(torch.equal(x, tables[version]) for version, x in seen.items())


@pytest.mark.parametrize("variant", ["words", "per_column"])
def test_it_erases_names_rows_features_and_edges(tmp_path, variant):
    fitted, x, edges, weight, features = world(variant)
    names = [f"person-{i:03}" for i in range(OLD)]
    table, words = (dict(zip(names, rows.numpy(), strict=True)) for rows in (x, features))
    graph = [(names[u], names[v], w) for (u, v), w in zip(edges.T.tolist(), weight.tolist(), strict=True)]
    edge = int(features[edges[0]].any(1).nonzero()[0])
    model, gone = fitted.unfitted(), int(edges[0, edge])
    embed(table, graph, features=words, model=model)
    NodeStream(model, table, graph, features=words).save(tmp_path)
    with NodeStream.open(tmp_path) as stream:
        arriving = [("guest-one", names[1], 0.123), ("guest-two", "guest-one", 0.456)]
        own = {"guest-one": features[0] + 1}
        added = stream.add(arriving, features=own, batch_id="for guest-one")
        state = stream._state
        guesses = state.numbers(torch.tensor([gone, OLD]).numpy(), state.layout.total - 6)
        traces = [
            x[gone],
            added.x[0],
            model.predictor.nodes.signature[gone],
            weight[edge],
            *guesses,
        ]
        traces = [torch.as_tensor(trace).numpy().tobytes() for trace in traces]
        traces += [
            names[gone].encode(),
            b"guest-one",
            torch.tensor(0.456, dtype=torch.float64).numpy().tobytes(),
        ]
        stream.remove([names[gone], "guest-one"], batch_id="forget guest-one")
        assert all(trace in stored_bytes(tmp_path) for trace in traces)
        stream.compact()
        traces.append(torch.tensor(0.456).numpy().tobytes())
        assert [trace for trace in traces if trace in stored_bytes(tmp_path)] == []
        assert stream.add(arriving, features=own, batch_id="for guest-one").names == ["guest-two"]


def test_a_neighbours_sums_keep_no_remainder_of_an_erased_row(tmp_path):
    x, star = torch.randn(20, 4), torch.stack([torch.zeros(19, dtype=torch.long), torch.arange(1, 20)])
    model, files = DepthLap(variant="plain").fit(x, star), []
    for shift in (0.0, 0.1):
        stream = NodeStream(model, x.index_add(0, torch.tensor([5]), torch.full((1, 4), shift)), star)
        stream.remove([5])
        stream.save(tmp_path / str(shift))
        files.append((tmp_path / str(shift) / "table-1" / "numbers.bin").read_bytes())
    assert files[0] == files[1]


def kill_at(step):
    """End this process before its `step`th call that syncs, renames or deletes a file."""
    calls = itertools.count()

    def guarded(call):
        return lambda *args, **keywords: os._exit(KILLED) if next(calls) == step else call(*args, **keywords)

    for name in ("fsync", "replace", "unlink", "rmdir"):
        setattr(os, name, guarded(getattr(os, name)))


@forks
@pytest.mark.parametrize("rewrite", [*REWRITES, None], ids=["compact", "replace", "migrate"])
def test_a_kill_at_any_step_loses_nothing(folder, rewrite):
    source = Path(__file__).parent / "format_1" / "stream" if rewrite is None else folder
    with NodeStream.open(shutil.copytree(source, folder.with_name("whole"))) as expected:
        tables = {expected.version: expected.export()[:2]}
        (rewrite or NodeStream.compact)(expected)
        tables[expected.version], versions = expected.export()[:2], set()
    for step in itertools.count():
        copy = shutil.copytree(source, folder.with_name(f"killed at {step}"))

        def compact(copy=copy, step=step):
            kill_at(step)
            with NodeStream.open(copy) as stream:
                return rewrite is None or rewrite(stream) or True

        finished = in_child(compact, (0, KILLED))
        for read_only in (True, False):
            with NodeStream.open(copy, read_only=read_only) as found:
                torch.testing.assert_close(found.export()[:2], tables[found.version], atol=0, rtol=0)
                versions.add(found.version)
                torch.testing.assert_close(found.edges(), expected.edges())
        assert len(listing(copy)) == 2
        if finished:
            break
    assert finished is True and step > 20 and max(tables) in versions
    assert rewrite is NodeStream.compact or versions == tables.keys()  # Its refresh precedes all these steps.


@forks
@pytest.mark.parametrize("limit", [1000, 8000, 10_000])
@pytest.mark.parametrize("rewrite", REWRITES, ids=["compact", "replace"])
def test_a_full_disk_leaves_the_stream_as_it_was_and_able_to_go_on(folder, rewrite, limit):
    resource = pytest.importorskip("resource")
    expected = stream_of()
    for _ in range(6):
        change(expected)
    expected.refresh()
    grow(expected, 0)
    with NodeStream.open(folder) as stream:
        stream.refresh()

    def compact():
        stream, limits = NodeStream.open(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
        with pytest.raises(StorageError, match="disk is"):
            rewrite(stream)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        grow(stream, 0)
        return listing(folder)

    assert in_child(compact) == ["stream.json", "table-1"]
    assert_same_stream(NodeStream.open(folder, read_only=True), expected, tolerance=1e-5)
