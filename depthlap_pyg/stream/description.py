"""The file that says what a folder holds. Replacing it is what commits a new table."""

import json
import zlib
from pathlib import Path
from typing import Any

from ..errors import StorageError
from ..utils.atomic import atomic_path
from .database import damaged

FORMAT = "depthlap_pyg.stream"
FORMAT_VERSION = 2
DESCRIPTION = "stream.json"

About = dict[str, Any]


def sealed(about: About) -> About:
    """With the format, and with the checksum from which the log continues."""
    about = {"format": FORMAT, "format_version": FORMAT_VERSION} | about
    return about | {"checksum": _checksum(about)}


def write(folder: Path, about: About) -> None:
    with atomic_path(folder / DESCRIPTION) as scratch:
        scratch.write_text(json.dumps(about, indent=1) + "\n")


def read(folder: Path) -> About:
    path = folder / DESCRIPTION
    try:
        about = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError) as error:
        raise StorageError(
            f"{folder} has no {DESCRIPTION}. Pass a folder that NodeStream.save or `depthlap stream create` "
            "wrote."
        ) from error
    except OSError as error:
        raise unreadable(folder, error) from error
    except ValueError as error:
        raise damaged(path, "it is not JSON") from error
    if (
        not isinstance(about, dict)
        or about.get("format") != FORMAT
        or type(about.get("format_version")) is not int
    ):
        raise damaged(path, "it does not describe a stream")
    if about["format_version"] > FORMAT_VERSION:
        raise StorageError(
            f"{folder} has format version {about['format_version']}, newer than the {FORMAT_VERSION} that "
            "this release reads. Upgrade depthlap_pyg."
        )
    if about.get("checksum") != _checksum(about):
        raise damaged(path, "it does not match its checksum")
    return about


def unreadable(folder: Path, error: OSError) -> StorageError:
    return StorageError(f"Could not read the stream {folder}: {error}. Check its permissions.")


def _checksum(about: About) -> int:
    rest = {key: value for key, value in about.items() if key != "checksum"}
    return zlib.crc32(json.dumps(rest, sort_keys=True).encode())
