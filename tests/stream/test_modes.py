"""A folder is as open after a change as its owner left it."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from depthlap_pyg import NodeStream
from tests.support.lives import grow, retrain
from tests.support.modes import umask
from tests.support.worlds import stream_of

pytestmark = [
    pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning"),
    pytest.mark.skipif(os.name == "nt", reason="has no modes"),
]


def modes(folder):
    """Those of the folders, and those of the files."""
    found = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in (folder, *folder.rglob("*"))}
    return {mode for is_dir, mode in found if is_dir}, {mode for is_dir, mode in found if not is_dir}


def chmod(folder, of_folders, of_files):
    for path in (folder, *folder.rglob("*")):
        path.chmod(of_folders if path.is_dir() else of_files)


@pytest.mark.parametrize("rewrite", [NodeStream.compact, lambda stream: retrain(stream, 0)])
@pytest.mark.parametrize(("of_folders", "of_files"), [(0o700, 0o600), (0o2770, 0o660), (0o711, 0o644)])
def test_a_new_table_has_the_modes_of_the_one_before(tmp_path, rewrite, of_folders, of_files):
    stream_of().save(tmp_path)
    (tmp_path / "writer.flock").touch()
    chmod(tmp_path, of_folders, of_files)
    with umask(0o022), NodeStream.open(tmp_path) as stream:
        rewrite(stream)
        grow(stream, 0)
    assert modes(tmp_path) == ({of_folders}, {of_files})


def test_a_private_file_in_an_open_folder_stays_private(tmp_path):
    with umask(0o022):
        stream_of().save(tmp_path / "stream")
        (tmp_path / "stream" / "table-1" / "numbers.bin").chmod(0o600)
        with NodeStream.open(tmp_path / "stream") as stream:
            stream.compact()
    private = [path.name for path in tmp_path.rglob("*") if not path.stat().st_mode & 0o044]
    assert private == ["numbers.bin"]


@pytest.mark.parametrize("version", [1, 2])
def test_the_new_files_of_a_folder_that_was_closed_are_closed(tmp_path, version):
    folder = shutil.copytree(Path(__file__).parent / f"format_{version}" / "stream", tmp_path / "stream")
    chmod(folder, 0o755, 0o644)
    folder.chmod(0o700)
    with umask(0o022), NodeStream.open(folder) as stream:
        stream.compact()
    assert modes(folder) == ({0o700}, {0o600})


def test_save_keeps_the_mode_of_an_empty_folder_and_else_follows_the_umask(tmp_path):
    (tmp_path / "empty").mkdir(0o700)
    with umask(0o027):
        stream_of().save(tmp_path / "empty")
        stream_of().save(tmp_path / "new" / "stream")
    assert modes(tmp_path / "empty") == ({0o700}, {0o600})
    assert modes(tmp_path / "new") == ({0o750}, {0o640})
