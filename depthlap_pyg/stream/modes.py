"""Who may read and write what a stream puts into its folder."""

import stat
from dataclasses import replace
from pathlib import Path

from ..utils.permissions import Permissions

_READ_AND_WRITE = 0o666


def inherit(folder: Path, path: Path, predecessor: Path | None = None) -> None:
    """Give a new file or subfolder of a stream's `folder` the permissions of the one that it replaces.

    It gets the folder's if it replaces none. If the folder has been closed to the group or to others and its
    `predecessor` has not, it gets only what both allow.
    """
    of_folder = Permissions.of(folder)
    wanted = of_folder if path.is_dir() else replace(of_folder, mode=of_folder.mode & _READ_AND_WRITE)
    if predecessor is not None and predecessor.exists():
        earlier = Permissions.of(predecessor)
        if earlier.mode & _shut_out_by(of_folder.mode):
            wanted = replace(wanted, mode=wanted.mode & earlier.mode)
        else:
            wanted = earlier
    wanted.give_to(path)


def _shut_out_by(folder_mode: int) -> int:
    """Return the mode bits of the group and of others, as far as those cannot enter a folder of this mode."""
    bits = 0
    if not folder_mode & stat.S_IXGRP:
        bits |= stat.S_IRWXG
    if not folder_mode & stat.S_IXOTH:
        bits |= stat.S_IRWXO
    return bits
