"""An exception at any line, as a signal's handler raises it, leaves a stream whole or closed."""

import functools
import itertools
import shutil
import sys
from pathlib import Path

import pytest
import torch

from depthlap_pyg import DepthLap, NodeStream, StorageError, embed
from depthlap_pyg import stream as package
from depthlap_pyg.stream import description, home, log, storage_errors, table_files, updates
from depthlap_pyg.stream import folder as files
from depthlap_pyg.stream.store import DamageError
from depthlap_pyg.utils import atomic

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnseenRelationWarning")
ALL = str(Path(package.__file__).parent), atomic.__file__
ON_DISK = tuple(
    module.__file__ for module in (atomic, description, files, home, log, storage_errors, table_files)
)
CALLS = {
    "add": lambda stream: stream.add([("oak", 1), (2, 9)], batch_id="a"),
    "add a relation": lambda stream: stream.add([("oak", "near", 1)], batch_id="a"),
    "remove": lambda stream: stream.remove([3, "elm"], batch_id="a"),
    "remove_edges": lambda stream: stream.remove_edges([(4, 5)], batch_id="a"),
    "refresh": NodeStream.refresh,
    "compact": NodeStream.compact,
    "replace_table": lambda stream: stream.replace_table({i: [i % 3, 1.0] for i in range(12)}, force=True),
    "query": lambda stream: stream.query([("oak", 1)]),
}


@pytest.fixture(autouse=True)
def quick_and_contained(monkeypatch):
    monkeypatch.setattr(atomic.os, "fsync", lambda _: None)
    with torch.enable_grad():  # An interrupt can skip the end of a `no_grad`.
        yield


@functools.cache
def fitted(*relation):
    vectors = dict(enumerate(torch.randn(12, 3, generator=torch.Generator().manual_seed(0))))
    graph, model = [(i, *relation, (i + 1) % 12) for i in range(12)], DepthLap(variant="plain", seed=0)
    embed(vectors, graph, model=model)
    return model, vectors, graph


def start(*relation):
    """With a stale row and a removed node."""
    stream = NodeStream(*fitted(*relation))
    for other in (6, 7):
        stream.add([("elm", *relation, other)], batch_id=other)
    stream.remove([11])
    return stream


def seen(stream):
    found = [name in stream for name in ("oak", "elm", 3)]
    arrays = [part.tolist() for part in (stream.export().x, *stream.edges()) if part is not None]
    return repr([stream.version, stream.names, found, stream.relation_names, stream.stale, arrays])


class Interrupts:
    """Raises at each line in turn, once for each of its callers, and only `after` a function has begun."""

    def __init__(self, after=None, within=ALL):
        self.after, self.within, self.done = after, within, set()

    def hit(self, call, *arguments):
        """Whether there was a line left."""
        before, self.functions = sys.gettrace(), {None}
        sys.settrace(self._trace)
        try:
            call(*arguments)
        except KeyboardInterrupt as error:
            self.error = error  # Its frames live on, as in a notebook, so nothing is freed by chance.
            return True
        finally:
            sys.settrace(before)
        return False

    def _trace(self, frame, event, _):
        code = frame.f_code
        if not code.co_filename.startswith(self.within):
            return None
        self.functions.add(code.co_qualname)
        place = code, frame.f_lasti, frame.f_back.f_code
        if event == "line" and self.after in self.functions and place not in self.done:
            self.done.add(place)
            raise KeyboardInterrupt
        return self._trace


def assert_at_rest(stream):
    for lock in (stream._state.lock, stream._state.long_lock):
        assert not any(one.locked() for one in (stream._writer, lock._gate, *lock._readers))
    assert not stream._home.log._database.in_transaction


@pytest.mark.parametrize(
    ("name", "stored"), [(name, False) for name in CALLS if name != "replace_table"] + [("add", True)]
)
def test_a_call_happens_whole_or_not_at_all_and_a_retry_counts_once(tmp_path, name, stored):
    call, relation, copies = CALLS[name], ["next"] * (name == "add a relation"), itertools.count()
    start().save(tmp_path / "first")

    def fresh():
        if stored:
            return NodeStream.open(shutil.copytree(tmp_path / "first", tmp_path / str(next(copies))))
        return start(*relation)

    def go_on(stream):
        """Another change comes before the retry."""
        with stream:
            stream.remove([0])
            call(stream)
        return seen(NodeStream.open(stream._home.path, read_only=True) if stored else stream)

    endings = {}
    for happened in (False, True):
        stream = fresh()
        if happened:
            call(stream)
        endings |= {seen(stream): go_on(stream)}

    stream, outcomes = fresh(), set()
    interrupts = Interrupts("NodeStream._commit" if stored or relation else None)
    while interrupts.hit(call, stream):
        assert_at_rest(stream)
        outcomes.add(outcome := seen(stream))
        assert outcome in endings
        if "Log.append" in interrupts.functions:  # Before that, the next round serves as the retry.
            assert go_on(stream) == endings[outcome]
            stream = fresh()
    assert go_on(stream) == [*endings.values()][-1]
    assert len(interrupts.done) > 50 and (not stored or len(outcomes) == 2)


def test_a_folder_takes_changes_after_compact(tmp_path):
    """The other modules run in memory too, where they are tested above."""
    expected = start()
    expected.save(tmp_path)
    reader, interrupts = NodeStream.open(tmp_path, read_only=True), Interrupts(within=ON_DISK)
    with NodeStream.open(tmp_path) as stream:
        while interrupts.hit(stream.compact):
            assert_at_rest(stream)
            for each in (stream, expected):
                each.add([(1, 9)])
            reader.catch_up()
            assert seen(reader) == seen(stream) == seen(expected)
    assert len(interrupts.done) > 100 and len(list(tmp_path.glob("table-*"))) == 1


@pytest.mark.parametrize("stored", [False, True])
def test_a_table_is_replaced_whole_or_not_at_all(tmp_path, stored):
    """Until the new state is handed to the stream's home, nothing that the stream holds has been touched."""
    call, expected, copies = CALLS["replace_table"], start(), itertools.count()
    expected.save(tmp_path / "first")
    before, _, after = seen(expected), call(expected), seen(expected)

    def fresh():
        return (
            NodeStream.open(shutil.copytree(tmp_path / "first", tmp_path / str(next(copies))))
            if stored
            else start()
        )

    stream, outcomes = fresh(), set()
    interrupts = Interrupts("Memory.replace", ON_DISK if stored else ALL)
    while interrupts.hit(call, stream):
        assert_at_rest(stream)
        outcomes.add(outcome := seen(stream))
        assert outcome in (before, after)
        assert torch.equal(stream.add([("elm", 6)], batch_id=6).x, stream.vectors(["elm"]))
        assert not stored or seen(NodeStream.open(stream._home.path, read_only=True)) == outcome
        if outcome == after:
            stream.close()
            stream = fresh()
    assert seen(stream) == after and len(interrupts.done) > 20 and len(outcomes) == 1 + stored


def test_save_leaves_a_whole_folder_or_none(tmp_path):
    stream, interrupts, made = start(), Interrupts(within=ON_DISK), set()
    expected = seen(stream)
    while interrupts.hit(stream.save, folder := tmp_path / str(len(interrupts.done))):
        assert_at_rest(stream)
        made.add(folder.exists())
        assert seen(NodeStream.open(folder, read_only=True) if folder.exists() else stream) == expected
    assert made == {False, True}


def test_a_second_close_frees_the_folder(tmp_path):
    start().save(tmp_path)
    interrupts = Interrupts()
    while interrupts.hit((stream := NodeStream.open(tmp_path)).close):
        assert_at_rest(stream)
        stream.close()
    assert len(interrupts.done) > 5


@pytest.mark.parametrize("compacts", [False, True])
def test_a_reader_shows_whole_versions_and_catches_up_afterwards(tmp_path, compacts):
    start().save(tmp_path)
    reader, interrupts = NodeStream.open(tmp_path, read_only=True), Interrupts()
    with NodeStream.open(tmp_path) as writer:
        versions = [seen(writer)]
        while True:
            if seen(reader) == versions[-1]:
                for change in (lambda: writer.add([("oak", 1)]), lambda: writer.remove(["oak"])):
                    change()
                    versions.append(seen(writer))
                if compacts:
                    writer.compact()
            if not interrupts.hit(reader.catch_up):
                break
            assert_at_rest(reader)
            assert seen(reader) in versions[-3:]
    assert len(interrupts.done) > 50 and seen(reader) == versions[-1]


def test_a_second_interrupt_closes_the_stream_and_the_retry_counts_once_after_reopening(
    tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    expected = start()
    expected.save(tmp_path)
    CALLS["add"](expected)
    stream = NodeStream.open(tmp_path)
    monkeypatch.setattr(stream._state.lock, "alone", interrupt)
    with pytest.raises(KeyboardInterrupt):
        CALLS["add"](stream)
    with pytest.raises(StorageError, match=r"closed the stream\. Open it again"):
        CALLS["add"](stream)
    with NodeStream.open(tmp_path) as stream:
        CALLS["add"](stream)
        assert seen(stream) == seen(expected)


def test_a_change_that_damage_stops_halfway_is_never_shown(tmp_path, monkeypatch):
    def halfway(store, *_):
        store.totals["removed"] += 1
        raise DamageError

    start().save(tmp_path)
    halfway.overloads = True
    monkeypatch.setattr(updates, "remove", halfway)
    with NodeStream.open(tmp_path) as stream:
        for call in (CALLS["remove"], CALLS["query"], NodeStream.export):
            with pytest.raises(StorageError, match="is damaged"):
                call(stream)
