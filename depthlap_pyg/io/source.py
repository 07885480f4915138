"""An input file as a stream of bytes: unpacked, recognised by its first bytes, and read once."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from tqdm import tqdm

from ..errors import DepthLapError, InputError
from ..named.records import counted
from . import limits

CHUNK_BYTES = 2**20

_KINDS = {b"\x93NUMPY": "npy", b"PK\x03\x04": "zip", b"PAR1": "parquet"}
_FOREIGN = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        "a pickle, which can run code when it is opened. Export it first: gensim has save_word2vec_format"
    ),
    (b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): "packed, and not by gzip. Unpack it first",
    (b"\xd0\xcf\x11\xe0",): "an Excel workbook. Save the sheet as CSV",
    (b"\x89HDF", b"MATLAB "): "an HDF5 or MATLAB file. Save its arrays as .npz",
    (b"version https://git-lfs",): "a Git LFS pointer. Fetch the real file with git lfs pull",
    (b"<!DOCTYPE html", b"<!doctype html", b"<html"): "a web page. Download the raw file",
}


def suffix_of(path: str | os.PathLike[str]) -> str:
    """The extension that tells the format: in lower case, and without .gz."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


class Source:
    """An open file or pipe."""

    def __init__(self, name: str, stream: BinaryIO, progress: tqdm) -> None:
        self.name = name
        self.suffix = suffix_of(name)
        self.notes: list[str] = []
        self._stream, self._progress = stream, progress
        packed = self._read()
        first = next(packed, b"")
        self._gzip = first.startswith(b"\x1f\x8b")
        self._rest = self._unpack(chain([first], packed)) if self._gzip else packed
        self.head = next(self._rest, b"") if self._gzip else first
        if not self.head:
            raise InputError(f"{name}: the file is empty.")
        for magic, what in _FOREIGN.items():
            if self.head.lstrip().startswith(magic):
                raise InputError(f"{name}: this is {what}.")

    @property
    def container(self) -> str | None:
        """The binary format that the file is in, if it is one that a library opens by its path."""
        kind = next((kind for magic, kind in _KINDS.items() if self.head.startswith(magic)), None)
        if kind == "parquet" and self.head[4:5] != b"\x15" and self.suffix != ".parquet":
            return None  # PAR1 is also a gene, and may be the first id of a text file.
        if self.head[4:9] == b"\0\0\0\0{":
            kind = "safetensors"
        if kind and (self._gzip or not self._stream.seekable()):
            raise InputError(f"{self.name}: {kind} data cannot be read through gzip or a pipe. Unpack it.")
        if not kind and self.suffix in (".npy", ".npz", ".parquet", ".safetensors"):
            raise InputError(f"{self.name}: is damaged, or not the {self.suffix} file that its name says.")
        return kind

    def chunks(self) -> Iterator[bytes]:
        return chain([self.head], self._rest)

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {cause}")

    def _read(self) -> Iterator[bytes]:
        while chunk := self._stream.read(CHUNK_BYTES):
            self._progress.update(len(chunk))
            yield chunk

    def _unpack(self, packed: Iterator[bytes]) -> Iterator[bytes]:
        # zlib, because the gzip module does not tell how much of its input it has used.
        unpacker, taken, given = zlib.decompressobj(wbits=31), 0, 0
        held: list[bytes] = []
        try:
            for data in packed:
                taken += len(data)
                while data:
                    if unpacker.eof:
                        unpacker = zlib.decompressobj(wbits=31)
                    chunk = unpacker.decompress(data, CHUNK_BYTES)
                    data = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail
                    given += len(chunk)
                    limits.check_unpacked(given, taken - len(data), self.name)
                    # Data that is heading for the limit waits, so that no time goes into parsing it.
                    held.append(chunk)
                    if given <= limits.UNPACKED_RATIO * (taken - len(data)):
                        yield from filter(None, held)
                        held.clear()
        except zlib.error as error:
            raise InputError(f"{self.name}: the gzip data is damaged ({error}). Fetch it again.") from error
        if not unpacker.eof:
            raise InputError(f"{self.name}: the gzip data is cut short. Fetch it again.")
        yield from filter(None, held)


@contextmanager
def open_source(path: str | os.PathLike[str]) -> Iterator[Source]:
    """Open a file. A bar shows on a terminal once reading has taken a second."""
    name = os.fspath(path)
    try:
        with (
            open(name, "rb") as stream,
            tqdm(
                desc=f"reading {Path(name).name}",
                total=os.fstat(stream.fileno()).st_size or None,
                unit="B",
                unit_scale=True,
                disable=None,
                leave=False,
                delay=1,
            ) as progress,
        ):
            yield Source(name, stream, progress)
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror or error}.") from error


@contextmanager
def parsed_as(kind: str, name: str) -> Iterator[None]:
    """Report whatever another library raises on a file as a fault of that file."""
    try:
        yield
    except (DepthLapError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(f"{name}: cannot be read as {kind}: {cause}") from error


def check_promise(source: Source, line: int, promised: int, found: int) -> None:
    claim = f"the header promises {counted(promised, 'row')}, but there are {found:,}"
    if found < promised:
        raise source.error(line, f"{claim}. The file is cut short; if rows were removed, correct the header.")
    if found > promised:
        source.notes.append(f"{claim}; read them all")
