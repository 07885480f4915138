import errno
import os
import stat
import struct
import sys
from types import SimpleNamespace

import pytest

from depthlap_pyg.utils.atomic import atomic_path
from depthlap_pyg.utils.permissions import Permissions
from tests.support.modes import umask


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


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def in_place(scratch):
    scratch.write_text("new")


def made_again(scratch):
    scratch.unlink()
    scratch.write_text("new")


def made_private(scratch):
    scratch.write_text("new")
    scratch.chmod(0o600)


posix = pytest.mark.skipif(os.name == "nt", reason="has no modes")
writers = pytest.mark.parametrize("writer", [in_place, made_again, made_private, write])


@posix
@writers
@pytest.mark.parametrize("kept", [0o600, 0o640, 0o664, 0o444])
def test_the_result_keeps_the_mode_of_what_it_replaces(tmp_path, writer, kept):
    path = tmp_path / "file"
    path.write_text("old")
    path.chmod(kept)
    with umask(0o022), atomic_path(path) as scratch:
        assert mode(scratch) == 0o600
        writer(scratch)
        assert mode(scratch.parent) == 0o700
    assert mode(path) == kept
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


@posix
@writers
@pytest.mark.parametrize("mask", [0o022, 0o002, 0o077, 0o177])
def test_a_new_file_follows_the_umask(tmp_path, writer, mask):
    with umask(mask), atomic_path(tmp_path / "file") as scratch:
        writer(scratch)
    assert mode(tmp_path / "file") == 0o666 & ~mask


@posix
def test_the_group_is_kept(tmp_path):
    path = tmp_path / "file"
    path.touch()
    groups = {1} if os.geteuid() == 0 else set(os.getgroups()) - {path.stat().st_gid}
    if not groups:
        pytest.skip("needs a user with two groups")
    os.chown(path, -1, min(groups))
    write(path)
    assert path.stat().st_gid == min(groups)


@posix
def test_another_group_gets_no_more_than_everybody(tmp_path, monkeypatch):
    path = tmp_path / "file"
    path.touch()
    monkeypatch.setattr(os, "chown", lambda *_: fail(errno.EPERM))
    Permissions(0o664, path.stat().st_uid, path.stat().st_gid + 1).give_to(path)
    assert mode(path) == 0o644


@pytest.mark.skipif(sys.platform != "linux", reason="keeps access lists otherwise")
def test_an_access_list_is_kept(tmp_path):
    """Its mask shows as the group's bits, so the mode alone would let the whole group in."""
    nobody = 2**32 - 1
    entries = [
        (0x01, 6, nobody),
        (0x02, 4, os.getuid()),
        (0x04, 0, nobody),
        (0x10, 4, nobody),
        (0x20, 0, nobody),
    ]
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    path = tmp_path / "file"
    path.touch()
    try:
        os.setxattr(path, "system.posix_acl_access", listed)
    except OSError:
        pytest.skip("this file system keeps no access lists")
    write(path)
    assert os.getxattr(path, "system.posix_acl_access") == listed


def test_a_mount_without_modes_is_no_error(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "chmod", lambda *_, **__: fail(errno.EPERM))
    write(tmp_path / "file")
    assert (tmp_path / "file").read_text() == "new"
