"""word2vec's binary format: a line with two counts, and then each id, a space and float32 bytes."""

import re
from contextlib import suppress

import numpy as np

from ..named.records import VectorOptions, Vectors, by_row, shown
from . import limits
from .source import Source

_HEADER = re.compile(rb"(?P<rows>[0-9]{1,18}) +(?P<width>[0-9]{1,18}) *\r?\n")
_BYTES_PER_NUMBER = 4
_LONGEST_ID = 100_000
_SAMPLE_BYTES = 10_000
_NOT_ASCII_TEXT = re.compile(rb"[\0-\x08\x0e-\x1f\x7f-\xff]")
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a]")
_CONTROL_SHARE_OF_NOISE = 1 / 40


def is_word2vec_binary(source: Source) -> bool:
    """Tell whether a header of two counts is followed by something other than a line of text with numbers."""
    header = _HEADER.match(source.head)
    if not header:
        return False
    width = int(header["width"])
    body = source.head[header.end() :]
    row_of_text = rb"[^\r\n]+?(?:[ \t]+[-+.,0-9eE]+){%d}[ \t]*(?:[\r\n]|$)" % min(width, 2)
    if re.match(row_of_text, body):
        return False
    if source.suffix == ".bin":
        _, _, after_first_id = body.partition(b" ")
        return _NOT_ASCII_TEXT.search(after_first_id[: _BYTES_PER_NUMBER * width]) is not None
    # Under another name, accents are no evidence: it takes bytes that no text has.
    sample = body[:_SAMPLE_BYTES]
    return b"\0" in body or len(_CONTROL.findall(sample)) > _CONTROL_SHARE_OF_NOISE * len(sample)


def read_word2vec_binary(source: Source, options: VectorOptions) -> Vectors:
    """Read a file for which `is_word2vec_binary` holds."""
    header = _HEADER.match(source.head)
    assert header
    width = int(header["width"])
    limits.check_columns(width, f"{source.name}, line 1")
    row_bytes = _BYTES_PER_NUMBER * width
    ids: list[str] = []
    numbers = bytearray()
    data = b""
    start = header.end()  # Of the next row, in `data`.
    for chunk in source.chunks():
        if data:
            data = data[start:] + chunk
            start = 0
        else:
            data = chunk
        space = data.find(b" ", start)
        while 0 <= space < len(data) - row_bytes:
            ids.append(_decoded(data[start:space].lstrip(b"\n"), len(ids), source, options))
            start = space + 1 + row_bytes
            numbers += data[space + 1 : start]
            space = data.find(b" ", start)
        if len(data) - start > _LONGEST_ID + row_bytes:
            break
    source.check_promise(int(header["rows"]), len(ids))
    if data[start:].strip():
        raise source.fault(f"the bytes after {len(ids):,} rows are not a row of {width} numbers.")
    x = np.frombuffer(numbers, "<f4").reshape(len(ids), width)
    return Vectors(ids, x, source.name, "word2vec binary")


def _decoded(name: bytes, row: int, source: Source, options: VectorOptions) -> str:
    """Return a row's id as text, from UTF-8 or else from the encoding that the user gave."""
    if name and b"\0" not in name:
        for encoding in filter(None, ("utf-8", options.encoding)):
            with suppress(UnicodeDecodeError):
                return name.decode(encoding)
    cause = "Either the file is damaged, or an earlier id holds a space, or it needs --encoding."
    raise source.fault(f"the id {shown(name)} of {by_row(row)} is not UTF-8 text. {cause}")
