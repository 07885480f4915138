import contextlib
import multiprocessing
import os
import random
import re
import shutil
import signal
import sqlite3
import time

import pytest
import torch

from depthlap_pyg import NodeStream, StorageError
from depthlap_pyg.stream import receipts
from tests.support.lives import assert_same_stream, change, forks, grow, in_child
from tests.support.worlds import OLD, assert_same, draw_batch, stream_of, world

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
FILES = ["nodes.bin", "numbers.bin", "neighbours.bin", "weights.bin", "seals.bin"]
FILES += ["log.sqlite", "model.safetensors", "stream.json"]


@pytest.fixture
def folder(tmp_path):
    stream_of().save(tmp_path / "stream")
    return tmp_path / "stream"


def table(stream):
    return stream.export().x


def file_of(folder, name):
    [path] = folder.rglob(name)
    return path


@pytest.mark.parametrize("variant", ["unweighted", "sides", "per_column", "narrow", "types"])
def test_saving_and_reopening_lose_nothing(tmp_path, variant):
    memory = stream_of(variant)
    grow(memory, 0, variant)
    memory.save(tmp_path / "first")
    with NodeStream.open(tmp_path / "first") as durable:
        assert_same_stream(durable, memory, variant, 1e-5)
        for stream in (durable, memory):
            grow(stream, 1, variant)
            stream.refresh([2, 5, OLD + 1])
            stream.add(torch.tensor([[0, 0], [1, 7]]))
            stream.remove([3, OLD + 2])
            stream.remove_edges(torch.tensor([[7], [0]]))
            grow(stream, 2, variant, num_new=40)
    with NodeStream.open(tmp_path / "first") as reopened:
        assert_same_stream(reopened, durable, variant)
        reopened.save(tmp_path / "second")
    memory.compact()
    assert_same_stream(NodeStream.open(tmp_path / "second", read_only=True), memory, variant, 1e-4)


def test_a_bfloat16_table_comes_back_bit_for_bit(tmp_path):
    model, x, edges, weight, _ = world()
    NodeStream(model, x.bfloat16(), edges, weight).save(tmp_path)
    rows = table(NodeStream.open(tmp_path, read_only=True))
    assert rows.dtype == torch.bfloat16
    assert torch.equal(rows, x.bfloat16())


def test_save_replaces_nothing_and_open_needs_a_stream(folder):
    with pytest.raises(StorageError, match="exists already"):
        stream_of().save(folder)
    with pytest.raises(StorageError, match=r"has no stream\.json"):
        NodeStream.open(folder.parent)
    assert [path.name for path in folder.parent.iterdir()] == ["stream"]


@forks
def test_a_writer_that_is_killed_loses_no_acknowledged_change(folder):
    rng, context, expected = random.Random(0), multiprocessing.get_context("fork"), stream_of()
    with NodeStream.open(folder) as stream:  # The kernels compile here, and not in each child.
        for _ in range(7):
            change(stream)
        stream.compact()
    # An erasure is a change of its own, so the children compact only where nothing is left to erase.
    nothing_to_erase = (0, 1)

    def write(pipe):
        torch.set_num_threads(1)
        stream = NodeStream.open(folder)
        while True:
            pipe.send(stream.version)
            if stream.version % 7 in nothing_to_erase and stream.info()["log_bytes"]:
                stream.compact()
            change(stream)

    for _ in range(40):
        ours, theirs = context.Pipe(duplex=False)
        writer = context.Process(target=write, args=(theirs,))
        writer.start()
        theirs.close()
        try:
            for _ in range(rng.randint(1, 3)):
                assert ours.poll(120)
                acknowledged = ours.recv()
            time.sleep(rng.uniform(0, 0.005))
        finally:
            writer.kill()
            writer.join()
        assert writer.exitcode == -signal.SIGKILL
        with contextlib.suppress(EOFError), ours:
            while True:
                acknowledged = ours.recv()
        with NodeStream.open(folder) as found:
            assert found.version in (acknowledged, acknowledged + 1)
            while expected.version < found.version:
                change(expected)
            assert_same_stream(found, expected, tolerance=1e-4)
    assert expected.version > 30


def test_a_full_disk_rejects_the_batch_and_the_stream_goes_on(folder):
    expected = stream_of()
    with NodeStream.open(folder) as stream:
        stream._home.log._database.execute("PRAGMA max_page_count = 1")  # SQLite then reports a full disk.
        with pytest.raises(StorageError, match="disk is full"):
            grow(stream, 0, num_new=100)
        assert_same_stream(stream, expected, tolerance=1e-5)
        stream._home.log._database.execute("PRAGMA max_page_count = 1000")
        assert_same(grow(stream, 1), grow(expected, 1))
    assert_same_stream(NodeStream.open(folder, read_only=True), expected, tolerance=1e-5)


@forks
def test_writes_that_the_system_refuses_leave_nothing_behind(folder):
    resource = pytest.importorskip("resource")
    stream_of().query(**draw_batch("plain", OLD, 1, 0))

    def limited(size, work):
        stream = NodeStream.open(folder)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        work(stream)

    error = in_child(lambda: limited(16_000, lambda stream: grow(stream, 0, num_new=60)))
    assert isinstance(error, StorageError) and "disk is full" in str(error)
    error = in_child(lambda: limited(1000, lambda stream: stream.save(folder.parent / "copy")))
    assert isinstance(error, StorageError) and "disk is not full" in str(error)
    assert [path.name for path in folder.parent.iterdir()] == ["stream"]
    assert_same_stream(NodeStream.open(folder, read_only=True), stream_of(), tolerance=1e-5)


@pytest.mark.parametrize("fault", ["missing", "empty", "cut", "garbage"])
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_an_error(folder, name, fault):
    with NodeStream.open(folder) as stream:
        grow(stream, 0, num_new=30)
    path = file_of(folder, name)
    data = path.read_bytes()
    path.unlink()
    if fault != "missing":
        faulty = {
            "empty": b"",
            "cut": data[: len(data) // 2],
            "garbage": random.Random(0).randbytes(len(data)),
        }
        path.write_bytes(faulty[fault])
    with pytest.raises(StorageError, match=r"is damaged|has no stream\.json"):
        NodeStream.open(folder)


@pytest.mark.parametrize("name", FILES[:5])
def test_one_wrong_bit_shows_when_its_node_is_read_and_not_before(folder, name):
    data = bytearray(file_of(folder, name).read_bytes())
    data[len(data) // 2] ^= 1
    file_of(folder, name).write_bytes(data)
    everyone = torch.stack([torch.full((OLD,), OLD), torch.arange(OLD)])
    with NodeStream.open(folder) as stream:
        assert torch.equal(stream.vectors([0]), world()[1][:1])
        calls = [
            table,
            NodeStream.compact,
            lambda s: s.query(everyone),
            lambda s: s.add(everyone),
            lambda s: s.refresh(range(1, OLD)),
        ]
        for call in (*calls, lambda s: s.save(folder.parent / "copy")):
            with pytest.raises(StorageError, match="is damaged"):
                call(stream)
        assert stream.num_nodes == OLD


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM changes WHERE number = 1",
        "DELETE FROM changes WHERE number = 2",
        "UPDATE changes SET piece = zeroblob(length(piece))",
        "UPDATE changes SET piece = NULL",
        "UPDATE head SET count = 2",
        "DELETE FROM head",
    ],
)
def test_a_log_that_lost_something_is_an_error(folder, statement):
    with NodeStream.open(folder) as stream:
        for seed in range(3):
            grow(stream, seed)
    with contextlib.closing(sqlite3.connect(file_of(folder, "log.sqlite"))) as database, database:
        database.execute(statement)
    with pytest.raises(StorageError, match="is damaged"):
        NodeStream.open(folder)


def test_no_wrong_bit_in_the_index_of_batch_ids_lets_a_retry_count_twice(folder):
    edge, rng = torch.tensor([[0], [2]]), random.Random(0)
    with NodeStream.open(folder) as stream:
        stream.add(edge, batch_id="a")
    data = (path := file_of(folder, "log.sqlite")).read_bytes()
    key = receipts.key_of("a")
    places = [found.start() + rng.randrange(16) for found in re.finditer(re.escape(key), data)]
    assert len(places) == 2  # In its record, and in the index.
    for place in [*places, *(place // 4096 * 4096 + 4 for place in places)]:  # And each page's count.
        path.write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
        for call in (lambda: stream.add(edge, batch_id="a"), lambda: stream.compact()):
            with NodeStream.open(folder) as stream, pytest.raises(StorageError, match="is damaged"):
                call()


def test_the_log_of_another_stream_is_an_error(folder):
    stream_of("linear").save(folder.parent / "other")
    shutil.copy(file_of(folder.parent / "other", "log.sqlite"), file_of(folder, "log.sqlite"))
    with pytest.raises(StorageError, match="does not belong"):
        NodeStream.open(folder)


def test_one_writer_and_any_number_of_readers(folder):
    with NodeStream.open(folder) as writer:
        grow(writer, 0)
        with pytest.raises(StorageError, match="already has a writer"):
            NodeStream.open(folder)
        reader = NodeStream.open(folder, read_only=True)
        assert_same_stream(reader, writer)
        with pytest.raises(StorageError, match="read_only"):
            grow(reader, 1)
        change(writer)
        assert reader.version == 1
        reader.catch_up()
        assert_same_stream(reader, writer)
    with pytest.raises(StorageError, match="is closed"):
        writer.refresh([0])
    with NodeStream.open(folder) as second:
        assert_same_stream(second, writer)


@forks
def test_a_writer_in_another_process_is_refused(folder):
    context = multiprocessing.get_context("fork")
    opened, done = context.Event(), context.Event()

    def hold():
        with NodeStream.open(folder):
            opened.set()
            done.wait(120)

    holder = context.Process(target=hold)
    holder.start()
    try:
        assert opened.wait(120)
        with pytest.raises(StorageError, match="already has a writer"):
            NodeStream.open(folder)
    finally:
        done.set()
        holder.join()
    with NodeStream.open(folder) as stream:
        grow(stream, 0)
        assert "forked" in str(in_child(lambda: grow(stream, 1)))
        grow(stream, 1)


@forks
def test_a_writer_keeps_its_lock_when_it_copies_its_folder_or_forks(folder):
    with NodeStream.open(folder) as stream:
        shutil.copytree(folder, folder.parent / "copy")
        in_child(stream.close)
        assert "already has a writer" in str(in_child(lambda: NodeStream.open(folder).close()))


@forks
def test_a_child_that_outlives_its_writer_does_not_keep_the_lock(folder):
    ended, end = os.pipe()
    started, start = os.pipe()

    def fork_and_die():
        stream = NodeStream.open(folder)
        if not os.fork():
            os.write(start, b".")
            os.read(ended, 1)
            os._exit(0)
        os.read(started, 1)
        os._exit(stream.version)

    writer = os.fork()
    if not writer:
        try:
            fork_and_die()
        finally:
            os._exit(1)
    try:
        assert os.waitpid(writer, 0)[1] == 0
        with NodeStream.open(folder) as stream:
            assert len(grow(stream, 0).x) == 4
    finally:
        os.write(end, b".")
        for descriptor in (ended, end, started, start):
            os.close(descriptor)


def test_sqlite_gets_all_but_the_path_by_keyword(folder, monkeypatch):
    """Python 3.15 takes nothing else."""
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda database, **keywords: connect(database, **keywords))
    with NodeStream.open(folder) as stream:
        grow(stream, 0)
        stream.compact()
    assert NodeStream.open(folder, read_only=True).num_nodes == OLD + 4
