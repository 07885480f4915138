"""An input file, or a folder of parts, as bytes or as numbered lines. It can be read more than once."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

import chardet
import numpy as np
from xopen import xopen

from ..errors import DepthLapError, InputError
from ..named.records import counted
from ..utils.progress import progress_bar
from . import limits

CHUNK_SIZE = 2**16
PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")

AsRun = Callable[[range, str], str | None]
"""Given some lines' numbers and their text, may return a run: many lines that pass as one, for speed."""

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CONTAINERS = {
    "npy": rb"\x93NUMPY",
    "pt": rb"\x80\x02\x8a\x0a|PK\x03\x04.{26}[^\0]*?/data\.pkl",
    "npz": rb"PK\x03\x04",
    "parquet": rb"PAR1\x15",  # PAR1 alone is also a gene, and may be the first id of a text file.
    "safetensors": rb".{4}\0{4}\{",
}
_FOREIGN = {
    rb"\x80[\x02-\x05]": "a pickle, which can run code. Export it first: gensim has save_word2vec_format",
    rb"7z\xbc\xaf|.{257}ustar[ \0]": "an archive. Unpack it first",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    rb"\x89HDF|MATLAB \d": "an HDF5 or MATLAB file. Save its arrays as .npz",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the real file with git lfs pull",
    rb"\s*<(?i:!doctype html|html)": "a web page. Download the raw file",
}
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf|us-ascii))([\w.-]+)""")


class NoRowsError(InputError):
    """Which is none for a stream's batch."""


def suffix_of(path: Path) -> str:
    """The extension that tells the format: in lower case, and without that of packing."""
    name = Path(str(path).lower())
    return (name.with_suffix("") if name.suffix in PACKED_SUFFIXES else name).suffix


def count_of(character: str, text: str) -> int:
    """Several times as fast as `str.count`."""
    return int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord(character)))


class Source:
    """`encoding` is that of text that is not Unicode. Lines count on from one part to the next."""

    def __init__(self, name: str, parts: list[Path], encoding: str | None) -> None:
        self.name, self.parts, self.suffix = name, parts, suffix_of(parts[0])
        self.notes: list[str] = []
        self.note = self.notes.append
        self._given_encoding = encoding
        self._first_lines = {parts[0]: 1}
        self.head = next(self.chunks(), b"")
        if not self.head:
            raise self.empty("the file is empty.")
        self.container = next((kind for kind, magic in _CONTAINERS.items() if self._begins(magic)), None)
        for magic, what in _FOREIGN.items():
            if not self.container and self._begins(magic):
                raise self.fault(f"this is {what}.")
        if not self.container and self.suffix[1:] in _CONTAINERS:
            raise self.fault(f"is damaged, or not the {self.suffix} file that its name says.")
        if self.container and self.container != "parquet" and len(parts) > 1:
            raise self.fault("a folder must hold parts in Parquet or text. Name one file.")
        with open(parts[0], "rb") as file:
            if self.container and file.read(4) != self.head[:4]:
                raise self.fault(f"holds packed {self.container} data. Unpack it first.")

    def chunks(self) -> Iterator[bytes]:
        for part in self.parts:
            with self._unpacked(part) as (stream, file):
                size = 0
                while chunk := stream.read(CHUNK_SIZE):
                    size += len(chunk)
                    limits.check_unpacked(size, file.tell(), self.name)
                    yield chunk

    @cached_property
    def encoding(self) -> str:
        """Goes through all the bytes, so that damaged or oversized data fails before any is parsed."""
        detector = chardet.UniversalDetector(include_encodings=_UNICODE, no_match_encoding=None)
        for at, chunk in enumerate(self.chunks()):
            if not at or not chunk.isascii():
                detector.feed(chunk)
        found = detector.close()["encoding"] or self._given_encoding
        if not found and (declared := _DECLARED.match(self.head)):
            with parsed_as("the encoding that it declares (see --encoding)", self.name):
                "".encode(found := declared[1].decode())
        if not found:
            self.note("is not UTF-8, so read as Windows-1252 (see --encoding)")
        return found or "cp1252"

    @property
    def beginning(self) -> str:
        return self.head.decode(self.encoding, "replace").replace("\r", "\n").lstrip("\ufeff \t\n")

    def lines(self, as_run: AsRun = lambda numbers, block: None) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, without outer spaces, and their numbers."""
        for numbers, block in self._blocks(limits.LINE_LENGTH):
            if len(block) - block.rfind("\n") > limits.LINE_LENGTH:
                raise self.fault(f"is longer than the limit, {limits.LINE_LENGTH:,} characters.", numbers[-1])
            if run := as_run(numbers, block):
                yield numbers[0], run
            elif not block.isspace():
                for at, line in enumerate(block.split("\n"), numbers[0]):
                    if line := line.strip(" \ufeff"):  # Files joined by cat keep each one's mark.
                        yield at, line

    def text(self) -> str:
        return "\n".join(block for _, block in self._blocks(-1)).lstrip("\ufeff")

    def place(self, line: int) -> str:
        part, first = next(start for start in reversed(self._first_lines.items()) if start[1] <= line)
        return f"line {line - first + 1}" + (f" of {part.name}" if len(self.parts) > 1 else "")

    def fault(self, cause: str, line: int = 0) -> InputError:
        return InputError(f"{self.name}, {self.place(line)}: {cause}" if line else f"{self.name}: {cause}")

    def empty(self, cause: str = "has no rows.") -> NoRowsError:
        return NoRowsError(f"{self.name}: {cause}")

    def check_promise(self, promised: int, found: int, line: int = 0) -> None:
        claim = f"the header promises {counted(promised, 'row')}, but there are {found:,}"
        if found < promised:
            raise self.fault(f"{claim}. The file is cut short; if not, correct the header.", line)
        if found > promised:
            self.note(f"{claim}; read them all")

    def _begins(self, magic: bytes) -> bool:
        return re.match(magic, self.head[:1000], re.DOTALL) is not None

    def _blocks(self, longest_line: int) -> Iterator[tuple[range, str]]:
        number, encoding = 1, self.encoding
        for part in self.parts:
            self._first_lines[part] = number
            with (
                self._unpacked(part) as (stream, file),
                io.TextIOWrapper(stream, encoding, errors="surrogateescape") as text,
                progress_bar(f"reading {part.name}", part.stat().st_size, None, delay=1) as bar,
            ):
                while block := text.read(CHUNK_SIZE) + text.readline(longest_line):
                    self._check_text(block := block.removesuffix("\n"), number)
                    yield (numbers := range(number, number + count_of("\n", block) + 1)), block
                    number = numbers.stop
                    bar.update(file.tell() - bar.n)

    def _check_text(self, block: str, number: int) -> None:
        # Files joined from UTF-8 and Windows-1252 pass for the latter, and their accents would be garbled.
        mixed = "|[ÂÃ][\xa0-\xbf]" * (self.encoding == "cp1252" and not self._given_encoding)
        if ("\0" in block or not block.isascii()) and (odd := re.search(f"[\0\udc80-\udcff]{mixed}", block)):
            cause = f"has a zero byte, or is not {self.encoding} like the rest. Save the file again as UTF-8"
            raise self.fault(f"{cause}, or pass --encoding.", number + block.count("\n", 0, odd.start()))

    @contextmanager
    def _unpacked(self, part: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        # A file without a name, so that xopen goes by its content. It misses the frame that pzstd puts first.
        with (
            parsed_as("a complete file", self.name),
            open(os.open(part, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb") as file,
            xopen(file, "rb", threads=0, format="zst" if file.peek()[1:4] == b"*M\x18" else None) as stream,
        ):
            yield stream, file


@contextmanager
def open_source(path: Path, encoding: str | None = None) -> Iterator[Source]:
    name, place = str(path), Path(path)
    with ExitStack() as stack:
        try:
            parts = _parts_of(place) if place.is_dir() else [place]
            if place.is_fifo():
                parts = [Path(stack.enter_context(tempfile.TemporaryDirectory()), place.name)]
                with open(place, "rb") as pipe, open(parts[0], "wb") as copy:
                    shutil.copyfileobj(pipe, copy)
        except OSError as error:
            raise InputError(f"{name}: cannot be read: {error.strerror or error}.") from error
        yield Source(name, parts, encoding)


def _parts_of(folder: Path) -> list[Path]:
    """Spark's own files begin with _ or a dot, and its own folders mean that some parts do not count."""
    entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
    parts = [entry for entry in entries if entry.is_dir() or not entry.name.startswith("_")]
    kinds = {(re.split(r"\d", part.name)[0], suffix_of(part)) for part in parts}
    if len(kinds) != 1 or any(part.is_dir() for part in parts):
        names = sorted(entry.name for entry in entries)[:4]
        raise InputError(f"{folder}: must hold the numbered parts of one table alone, not {names}. Name one.")
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda number: number[0].zfill(20), part.name))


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
