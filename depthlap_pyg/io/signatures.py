"""What a file's first bytes say: which binary format it is, or that it is nothing that can be read."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

CONTAINERS = {
    "npy": rb"\x93NUMPY",
    "pt": rb"\x80\x02\x8a\x0a|PK\x03\x04.{26}[^\0]*?/data\.pkl",
    "npz": rb"PK\x03\x04",
    "parquet": rb"PAR1\x15",  # PAR1 alone is also a gene, and may be the first id of a text file.
    "safetensors": rb".{4}\0{4}\{",
}
"""The binary formats that are read, by their extensions, and how each begins. The first match counts."""

_WORKBOOK = "a workbook of Excel or another spreadsheet. Save the sheet as CSV"
_ARCHIVE = "an archive. Unpack it first"
_FOREIGN = {
    rb"\x80[\x02-\x05]": "a pickle, which can run code. Export it first: gensim has save_word2vec_format",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[ \0]": _ARCHIVE,
    rb"\xd0\xcf\x11\xe0|\s*<\?xml.*urn:schemas-microsoft-com:office:spreadsheet": _WORKBOOK,
    rb"\x89HDF|MATLAB \d": "an HDF5 or MATLAB file. Save its arrays as .npz",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the real file with git lfs pull",
    rb"\s*<(?i:!doctype html|html)": "a web page. Download the raw file",
}
_WORKBOOK_MEMBER = re.compile(r"xl/workbook\.(xml|bin)|content\.xml|Index/Document\.iwa")
"""Matches a member that the zip archive of an Excel, OpenDocument or Numbers workbook has."""
_SIGNATURE_BYTES = 1000


def container_of(head: bytes) -> str | None:
    """Return the key in `CONTAINERS` of a file that begins with `head`, or None if it may be text."""
    return next((kind for kind, signature in CONTAINERS.items() if _begins(head, signature)), None)


def foreign_kind(head: bytes, path: Path) -> str | None:
    """If a file is of a kind that is not read, return what it is and what to do, to follow "this is"."""
    container = container_of(head)
    if container == "npz":
        return _foreign_zip(path)
    if container:
        return None
    return next((kind for signature, kind in _FOREIGN.items() if _begins(head, signature)), None)


def _foreign_zip(path: Path) -> str | None:
    """Tell a workbook or an archive from an .npz file, which is a zip archive too."""
    # A damaged archive is reported by the reader of arrays.
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        if any(map(_WORKBOOK_MEMBER.fullmatch, members)):
            return _WORKBOOK
        if not any(member.endswith(".npy") for member in members):
            return _ARCHIVE
    return None


def _begins(head: bytes, signature: bytes) -> bool:
    return re.match(signature, head[:_SIGNATURE_BYTES], re.DOTALL) is not None
