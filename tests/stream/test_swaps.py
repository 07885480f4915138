"""A folder that is swapped, restored or linked anew under a stream that has it open."""

import os
import shutil

import pytest
import torch

from depthlap_pyg import NodeStream, StorageError
from depthlap_pyg.stream import folder as files
from depthlap_pyg.stream import snapshot
from tests.support.lives import assert_same_stream, change, grow
from tests.support.worlds import stream_of

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
REPLACED = "no longer holds the stream that was opened"


@pytest.fixture
def live(tmp_path):
    """A link to a folder. Beside it lies an exact copy, which no stored id could tell from it."""
    stream_of().save(tmp_path / "monday")
    shutil.copytree(tmp_path / "monday", tmp_path / "copy")
    (tmp_path / "live").symlink_to("monday")
    return tmp_path / "live"


def swap(live):
    live.resolve().rename(live.with_name("yesterday"))
    live.with_name("copy").rename(live.resolve())


def move_link(live):
    live.unlink()
    live.symlink_to("copy")


def refill(live):
    for path in live.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.copytree(live.with_name("copy"), live, dirs_exist_ok=True)


def restore_log(live):
    """In place, so that it is the same file."""
    shutil.copyfile(live.with_name("copy") / "table-1" / "log.sqlite", live / "table-1" / "log.sqlite")


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("replace", [swap, move_link, refill, restore_log])
@pytest.mark.parametrize("call", [NodeStream.compact, change, lambda stream: grow(stream, 0, batch_id="a")])
def test_a_former_writer_writes_and_deletes_nothing(live, replace, call):
    with NodeStream.open(live) as former:
        grow(former, 0)
        replace(live)
        before = files_of(live)
        with pytest.raises(StorageError, match=REPLACED):
            call(former)
        assert len(former.export().x) == former.info()["nodes"]
    assert files_of(live) == before
    assert NodeStream.open(live, read_only=True).version == 0


def test_a_writer_notices_a_backup_of_an_earlier_table_that_is_copied_over_its_own(live):
    os.utime(live.with_name("copy") / "stream.json", (0, 0))
    with NodeStream.open(live) as former:
        former.compact()
        shutil.copytree(live.with_name("copy"), live, dirs_exist_ok=True)
        with pytest.raises(StorageError, match=REPLACED):
            grow(former, 0)


@pytest.mark.parametrize("step", ["is_weighted", "write_description", "sweep"])
def test_a_swap_during_compact_spares_the_successor(live, monkeypatch, step):
    with NodeStream.open(live.with_name("copy")) as successor:
        if step != "sweep":  # Its table has the name that the former writer is about to use, or to delete.
            successor.compact()
        grow(successor, 1)
    module = snapshot if step == "is_weighted" else files
    former, original, before = NodeStream.open(live), getattr(module, step), {}

    def swapping(*arguments):
        result = None if step == "sweep" else original(*arguments)
        swap(live)
        before.update(files_of(live))
        return original(*arguments) if step == "sweep" else result

    with former, monkeypatch.context() as patch, pytest.raises(StorageError, match=REPLACED):
        patch.setattr(module, step, swapping)
        former.compact()
    assert files_of(live) == before
    with NodeStream.open(live.with_name("yesterday")) as old:
        assert_same_stream(old, stream_of(), tolerance=1e-5)
    assert len(list(live.with_name("yesterday").glob("table-*"))) == 1


@pytest.mark.parametrize("replace", [swap, move_link, refill, restore_log])
@pytest.mark.parametrize(("changes", "compacts"), [(0, False), (1, False), (2, False), (2, True)])
def test_a_reader_says_that_it_cannot_follow(live, replace, changes, compacts):
    with NodeStream.open(live) as writer:
        grow(writer, 0)
    reader = NodeStream.open(live, read_only=True)
    before = reader.export().x
    replace(live)
    with NodeStream.open(live) as writer:
        for seed in range(changes):
            grow(writer, seed + 3)
        if compacts:
            writer.compact()
    for _ in range(2):
        with pytest.raises(StorageError, match=REPLACED):
            reader.catch_up()
    assert torch.equal(reader.export().x, before)


def test_a_reader_follows_only_so_many_compactions_at_once(live, monkeypatch):
    monkeypatch.setattr(files, "_EARLIER_LOGS", 2)
    prompt, late = (NodeStream.open(live, read_only=True) for _ in range(2))
    with NodeStream.open(live) as writer:
        for count in (2, 1):
            for _ in range(count):
                change(writer)
                writer.compact()
            prompt.catch_up()
        assert_same_stream(prompt, writer)
    with pytest.raises(StorageError, match=REPLACED):
        late.catch_up()
