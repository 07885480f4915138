"""What other systems and devices do, simulated."""

import copy
import errno
import os
import shutil
import stat
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor

from depthlap_pyg import DepthLapWarning, NodeStream
from depthlap_pyg.utils import atomic
from tests.support.lives import assert_same_stream, change
from tests.support.simulated_device import SimulatedDevice
from tests.support.worlds import OLD, assert_same, draw_batch, stream_of, types_of, world

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
MAPS = Path("/proc/self/maps")


def tables(folder):
    return sorted(path.name for path in folder.glob("table-*"))


def test_a_mount_that_refuses_to_sync_a_folder(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    stream_of().save(tmp_path)
    with NodeStream.open(tmp_path) as stream:
        stream.compact()
    assert tables(tmp_path) == ["table-2"]


@pytest.fixture
def windows(monkeypatch):
    """It deletes no file that is mapped."""
    if not MAPS.exists():
        pytest.skip("needs Linux's list of mapped files")
    unlink = os.unlink

    def unlink_unless_mapped(path, *, dir_fd=None):
        whole = path if dir_fd is None else f"{os.readlink(f'/proc/self/fd/{dir_fd}')}/{path}"
        if f"{whole}\n" in MAPS.read_text():
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", unlink_unless_mapped)


def test_a_readers_mapped_table_stops_neither_compact_nor_the_next_writer(tmp_path, windows):
    stream_of().save(tmp_path)
    reader = NodeStream.open(tmp_path, read_only=True)
    for _ in range(2):
        kept = pytest.warns(DepthLapWarning, match="table-1, which may still hold removed nodes")
        with kept, NodeStream.open(tmp_path) as writer:
            change(writer)
            writer.compact()
            change(writer)
    assert tables(tmp_path) == ["table-1", "table-3"]
    reader.catch_up()
    assert_same_stream(reader, writer)
    NodeStream.open(tmp_path).close()
    assert tables(tmp_path) == ["table-3"]


def test_nor_do_those_of_format_1_which_go_later(tmp_path, windows):
    folder = shutil.copytree(Path(__file__).parent / "format_1" / "stream", tmp_path / "stream")
    reader = NodeStream.open(folder, read_only=True)
    with pytest.warns(DepthLapWarning, match="may still hold removed nodes"):
        NodeStream.open(folder).close()
    reader.catch_up()
    NodeStream.open(folder).close()
    assert not list(folder.glob("*.bin"))


@pytest.mark.skipif(os.name == "nt", reason="syncs no folder")
def test_macos_has_the_new_table_on_the_drive_before_the_old_one_goes(tmp_path, monkeypatch):
    flushed = set()

    def full_sync(descriptor, command):
        assert command == 51
        if (tmp_path / "table-1" / "nodes.bin").exists():
            flushed.add((os.fstat(descriptor).st_ino, "table-2" in tables(tmp_path)))

    stream_of().save(tmp_path)
    with NodeStream.open(tmp_path) as stream, monkeypatch.context() as patch:
        patch.setattr(atomic, "sys", SimpleNamespace(platform="darwin"))
        patch.setitem(sys.modules, "fcntl", SimpleNamespace(F_FULLFSYNC=51, fcntl=full_sync))
        stream.compact()
    assert {(path.stat().st_ino, False) for path in (tmp_path / "table-2").iterdir()} <= flushed
    assert {(path.stat().st_ino, True) for path in (tmp_path, tmp_path / "stream.json")} <= flushed


class Cuda(SimulatedDevice):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func == Tensor.is_cpu.__get__:
            return super().__torch_function__(Tensor.device.__get__, types, args).type == "cpu"
        return super().__torch_function__(func, types, args, kwargs)


@pytest.mark.parametrize("variant", ["words", "types"])
def test_tensors_on_cuda_are_copied_to_the_cpu(variant):
    def life(device):
        def moved(value):
            return value.to(device) if isinstance(value, Tensor) else value

        model, *given, features = map(moved, world(variant))
        by_node = {"node_type": types_of(variant, 0, OLD), "new_mask": torch.arange(OLD) == 7}
        by_node = {name: moved(value) for name, value in by_node.items()}
        stream = NodeStream(copy.deepcopy(model).to(device), *given, features=features, **by_node)
        added = stream.add(**{name: moved(value) for name, value in batch.items()}, batch_id="a")
        stream.remove_edges(given[1][:, :1])
        stream.remove(moved(torch.tensor([2])))
        return stream, added, stream.vectors(moved(added.n_id))

    batch = draw_batch(variant, OLD, 3, 0)
    expected = life("cpu")
    with Cuda():
        stream, added, rows = life("cuda")
        assert rows.device.type == "cpu"
    assert_same(added, expected[1], tolerance=0)
    assert torch.equal(rows, expected[2])
    assert_same_stream(stream, expected[0], variant)
