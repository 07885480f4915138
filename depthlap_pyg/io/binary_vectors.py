"""Vectors in word2vec's binary format."""

import re
from contextlib import suppress

import numpy as np

from ..named.records import VectorOptions, Vectors, by_row, shown
from . import limits
from .source import Source

_HEADER = re.compile(rb"([0-9]{1,18}) +([0-9]{1,18}) *\r?\n")
_LONGEST_ID = 100_000


def is_word2vec_binary(source: Source) -> bool:
    """Whether a header of two counts is followed by something other than a line of text with numbers."""
    header = _HEADER.match(source.head)
    if source.container or not header:
        return False
    rest = source.head[header.end() :]
    vector = rest.partition(b" ")[2][: 4 * int(header[2])]
    text_row = re.match(
        rb"[^\r\n]+?(?:[ \t]+[-+.,0-9eE]+){%d}[ \t]*(?:[\r\n]|$)" % min(int(header[2]), 2), rest
    )
    looks_binary = re.search(rb"[\0-\x08\x0e-\x1f\x7f-\xff]", vector) is not None
    is_noise = 40 * len(re.findall(rb"[\x01-\x08\x0e-\x1a]", rest[:10_000])) > len(rest[:10_000])
    return not text_row and (looks_binary if source.suffix == ".bin" else b"\0" in rest or is_noise)


def read_word2vec_binary(source: Source, options: VectorOptions) -> Vectors:
    header = _HEADER.match(source.head)
    assert header
    promised, dim = int(header[1]), int(header[2])
    limits.check_columns(dim, f"{source.name}, line 1")
    ids: list[str] = []
    values, data, at = bytearray(), b"", header.end()
    for chunk in source.chunks():
        data, at = (data[at:] + chunk, 0) if data else (chunk, at)
        while 0 <= (space := data.find(b" ", at)) < len(data) - 4 * dim:
            ids.append(_decoded(data[at:space].lstrip(b"\n"), len(ids), source, options))
            at = space + 1 + 4 * dim
            values += data[space + 1 : at]
        if len(data) - at > _LONGEST_ID + 4 * dim:
            break
    source.check_promise(promised, len(ids))
    if data[at:].strip():
        raise source.fault(f"the bytes after {len(ids):,} rows are not a row of {dim} numbers.")
    x = np.frombuffer(values, "<f4").reshape(len(ids), dim)
    return Vectors(ids, x, source.name, "word2vec binary")


def _decoded(name: bytes, row: int, source: Source, options: VectorOptions) -> str:
    for encoding in filter(None, ("utf-8", options.encoding)):
        with suppress(UnicodeDecodeError):
            if name and b"\0" not in name:
                return name.decode(encoding)
    cause = "Either the file is damaged, or an earlier id holds a space, or it needs --encoding."
    raise source.fault(f"the id {shown(name)} of {by_row(row)} is not UTF-8 text. {cause}")
