import errno
import os
import stat
import sys
from types import SimpleNamespace

import pytest

from depthlap_pyg.utils.atomic import atomic_path


def fail(code):
    raise OSError(code, os.strerror(code))


def write(path):
    with atomic_path(path) as scratch:
        scratch.write_text("new")


def fail_to_sync(monkeypatch, is_kind, code):
    monkeypatch.setattr(os, "fsync", lambda descriptor: is_kind(os.fstat(descriptor).st_mode) and fail(code))


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP, errno.EACCES])
def test_a_mount_that_refuses_to_sync_a_folder_is_no_error(tmp_path, monkeypatch, code):
    fail_to_sync(monkeypatch, stat.S_ISDIR, code)
    write(tmp_path / "file")
    assert (tmp_path / "file").read_text() == "new"


@pytest.mark.skipif(os.name == "nt", reason="syncs no folder")
@pytest.mark.parametrize(("is_kind", "code"), [(stat.S_ISDIR, errno.EIO), (stat.S_ISREG, errno.EINVAL)])
def test_a_failing_disk_or_a_file_that_is_not_synced_is_one(tmp_path, monkeypatch, is_kind, code):
    fail_to_sync(monkeypatch, is_kind, code)
    with pytest.raises(OSError, match=os.strerror(code)):
        write(tmp_path / "file")


def test_macos_goes_without_the_full_sync_only_where_there_is_none(tmp_path, monkeypatch):
    fcntl = SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda *_: fail(errno.ENOTSUP))
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setitem(sys.modules, "fcntl", fcntl)
    write(tmp_path / "file")
    fcntl.fcntl = lambda *_: fail(errno.EIO)
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        write(tmp_path / "other")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
