"""A folder's `stream.json`, which names the table in use. Replacing this file commits another table."""

import json
import zlib
from pathlib import Path
from typing import Any

from ..errors import StorageError
from ..utils.atomic import atomic_path
from . import modes
from .storage_errors import damaged, unreadable

FORMAT = "depthlap_pyg.stream"
FORMAT_VERSION = 2
DESCRIPTION = "stream.json"

Description = dict[str, Any]  # The file's content. `table_files.write_table` shows its keys.


def sealed(content: Description) -> Description:
    """Return the content with the format and with a checksum, which the table's log continues."""
    description = {"format": FORMAT, "format_version": FORMAT_VERSION} | content
    return description | {"checksum": _checksum(description)}


def write_description(folder: Path, description: Description) -> None:
    path = folder / DESCRIPTION
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps(description, indent=1) + "\n")
    modes.inherit(folder, path, predecessor=path)  # The folder may have been closed to others since.


def read_description(folder: Path) -> Description:
    """Return the folder's description, or raise `StorageError` if it is missing, damaged or too new."""
    path = folder / DESCRIPTION
    try:
        description = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError) as error:
        raise StorageError(
            f"{folder} has no {DESCRIPTION}. Pass a folder that NodeStream.save or `depthlap stream create` "
            "wrote."
        ) from error
    except OSError as error:
        raise unreadable(folder, error) from error
    except ValueError as error:
        raise damaged(path, "it is not JSON") from error
    is_ours = isinstance(description, dict) and description.get("format") == FORMAT
    if not is_ours or type(description.get("format_version")) is not int:
        raise damaged(path, "it does not describe a stream")
    if description["format_version"] > FORMAT_VERSION:
        raise StorageError(
            f"{folder} has format version {description['format_version']}, newer than the {FORMAT_VERSION} "
            "that this release reads. Upgrade depthlap_pyg."
        )
    if description.get("checksum") != _checksum(description):
        raise damaged(path, "it does not match its checksum")
    return description


def _checksum(description: Description) -> int:
    content = {key: value for key, value in description.items() if key != "checksum"}
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
