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
from .signatures import CONTAINERS, container_of, foreign_kind

CHUNK_SIZE = 2**16
PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")

Lines = Iterator[tuple[int, str]]
"""Lines of text, each after its number."""
AsRun = Callable[[range, str], str | None]
"""Given the numbers and the text of a block of lines, returns them as a run, or None to have them one by one.

A run is many lines that are passed on as if they were one, so that Python need not look at each.
"""

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_WINDOWS = "cp1252"
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf|us-ascii))([\w.-]+)""")
_UNDECODED = "[\0\udc80-\udcff]"
"""A pattern for a zero byte, or a byte that could not be decoded."""
_UTF8_AS_WINDOWS = "[ÂÃ][\xa0-\xbf]"
"""A pattern for an accent in UTF-8 that was decoded as Windows-1252."""
_WHOLE_LINE = -1
_LONGEST_CAUSE = 300


class NoRowsError(InputError):
    """The file has no rows. A stream accepts that of a batch."""


def suffix_of(path: Path) -> str:
    """Return the extension that tells a file's format, in lower case: ".csv" for Table.CSV.gz."""
    name = Path(str(path).lower())
    if name.suffix in PACKED_SUFFIXES:
        name = name.with_suffix("")
    return name.suffix


def count_of(character: str, text: str) -> int:
    """Count an ASCII character in a long text, several times as fast as `str.count`."""
    return int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord(character)))


class Source:
    """The `parts` of an input that messages call `name`. Lines count on from one part to the next.

    `encoding` is that of text that is not Unicode, if the user gave one. A file that is empty, or of a kind
    that is not read, is refused at once.
    """

    def __init__(self, name: str, parts: list[Path], encoding: str | None) -> None:
        self.name = name
        self.parts = parts
        self.suffix = suffix_of(parts[0])
        self.notes: list[str] = []
        """What the readers assumed, for the summary."""
        self._given_encoding = encoding
        self._first_line_of_part = {parts[0]: 1}
        self.head = next(self.chunks(), b"")
        """The first bytes, unpacked."""
        self.container = container_of(self.head)
        """The binary format, such as "npz" or "parquet", or None for text and word2vec's binary format."""
        self._check_kind()

    def _check_kind(self) -> None:
        """Refuse a file that is empty, foreign or misnamed, and a binary one that is packed or in parts."""
        if not self.head:
            raise self.empty("the file is empty.")
        foreign = foreign_kind(self.head, self.parts[0])
        if foreign:
            raise self.fault(f"this is {foreign}.")
        if not self.container:
            if self.suffix.removeprefix(".") in CONTAINERS:
                raise self.fault(f"is damaged, or not the {self.suffix} file that its name says.")
            return
        if self.container != "parquet" and len(self.parts) > 1:
            raise self.fault("a folder must hold parts in Parquet or text. Name one file.")
        with open(self.parts[0], "rb") as file:
            is_packed = not self.head.startswith(file.read(4))
        if is_packed:
            raise self.fault(f"holds packed {self.container} data. Unpack it first.")

    def chunks(self) -> Iterator[bytes]:
        """Yield the unpacked bytes of all the parts."""
        for part in self.parts:
            with self._unpacked(part) as (stream, file):
                size = 0
                while chunk := stream.read(CHUNK_SIZE):
                    size += len(chunk)
                    limits.check_unpacked(size, file.tell(), self.name)
                    yield chunk

    @cached_property
    def encoding(self) -> str:
        """The text's encoding. Finding it reads all the bytes, so damaged data fails before any is parsed."""
        detector = chardet.UniversalDetector(include_encodings=_UNICODE, no_match_encoding=None)
        for number, chunk in enumerate(self.chunks()):
            if number == 0 or not chunk.isascii():
                detector.feed(chunk)
        found = detector.close()["encoding"] or self._given_encoding or self._declared_encoding()
        if not found:
            self.note("is not UTF-8, so read as Windows-1252 (see --encoding)")
        return found or _WINDOWS

    def _declared_encoding(self) -> str | None:
        """Return the encoding that an XML file declares, unless that is Unicode or ASCII."""
        declaration = _DECLARED_ENCODING.match(self.head)
        if not declaration:
            return None
        encoding = declaration[1].decode()
        with parsed_as("the encoding that it declares (see --encoding)", self.name):
            "".encode(encoding)
        return encoding

    @property
    def beginning(self) -> str:
        """The first bytes as text, from the first character that is not blank."""
        return self.head.decode(self.encoding, "replace").replace("\r", "\n").lstrip("\ufeff \t\n")

    def lines(self, as_run: AsRun | None = None) -> Lines:
        """Yield the lines that are not blank, without outer spaces.

        A run has the number of its first line.
        """
        for numbers, block in self._blocks(limits.LINE_LENGTH):
            last_line_length = len(block) - block.rfind("\n")
            if last_line_length > limits.LINE_LENGTH:
                raise self.fault(f"is longer than the limit, {limits.LINE_LENGTH:,} characters.", numbers[-1])
            run = as_run(numbers, block) if as_run else None
            if run:
                yield numbers.start, run
            elif not block.isspace():
                for number, padded_line in enumerate(block.split("\n"), numbers.start):
                    # Files that were joined by `cat` keep each one's byte-order mark.
                    line = padded_line.strip(" \ufeff")
                    if line:
                        yield number, line

    def text(self) -> str:
        """Return the whole text, with every line end as a line feed."""
        return "\n".join(block for _, block in self._blocks(_WHOLE_LINE)).lstrip("\ufeff")

    def place(self, line: int) -> str:
        """Return words for where a line is, such as "line 7", or "line 2 of part-1.csv" in a folder."""
        if len(self.parts) == 1:
            return f"line {line}"
        part = [part for part, first in self._first_line_of_part.items() if first <= line][-1]
        return f"line {line - self._first_line_of_part[part] + 1} of {part.name}"

    def note(self, remark: str) -> None:
        """Add a remark to the summary, once."""
        if remark not in self.notes:
            self.notes.append(remark)

    def fault(self, cause: str, line: int = 0) -> InputError:
        """Return an error that names the file, and the line if one is given."""
        place = f"{self.name}, {self.place(line)}" if line else self.name
        return InputError(f"{place}: {cause}")

    def empty(self, cause: str = "has no rows.") -> NoRowsError:
        return NoRowsError(f"{self.name}: {cause}")

    def check_promise(self, promised: int, found: int, line: int = 0) -> None:
        """Refuse a file with fewer rows than the header on `line` promises, and note one with more."""
        claim = f"the header promises {counted(promised, 'row')}, but there are {found:,}"
        if found < promised:
            raise self.fault(f"{claim}. The file is cut short; if not, correct the header.", line)
        if found > promised:
            self.note(f"{claim}; read them all")

    def _blocks(self, longest_line: int) -> Iterator[tuple[range, str]]:
        """Yield blocks of whole lines, without the last line end, each after the numbers of its lines."""
        encoding = self.encoding
        next_line = 1
        for part in self.parts:
            self._first_line_of_part[part] = next_line
            with (
                self._unpacked(part) as (stream, file),
                io.TextIOWrapper(stream, encoding, errors="surrogateescape") as text,
                progress_bar(f"reading {part.name}", part.stat().st_size, None, delay=1) as bar,
            ):
                while chunk := text.read(CHUNK_SIZE):
                    block = (chunk + text.readline(longest_line)).removesuffix("\n")
                    self._check_decoded(block, next_line)
                    numbers = range(next_line, next_line + count_of("\n", block) + 1)
                    yield numbers, block
                    next_line = numbers.stop
                    bar.update(file.tell() - bar.n)

    def _check_decoded(self, block: str, first_line: int) -> None:
        """Refuse a block of lines that holds bytes of another encoding than the file's."""
        if block.isascii() and "\0" not in block:
            return
        pattern = _UNDECODED
        if self.encoding == _WINDOWS and not self._given_encoding:
            # Files joined from UTF-8 and Windows-1252 pass for the latter, with their accents garbled.
            pattern += f"|{_UTF8_AS_WINDOWS}"
        odd = re.search(pattern, block)
        if odd:
            cause = f"has a zero byte, or is not {self.encoding} like the rest. Save the file again as UTF-8"
            raise self.fault(f"{cause}, or pass --encoding.", first_line + block.count("\n", 0, odd.start()))

    @contextmanager
    def _unpacked(self, part: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Yield a part's unpacked stream, and the file under it, whose position shows how much was read."""
        flags = os.O_RDONLY | getattr(os, "O_BINARY", 0)
        # Opened by its descriptor, the file has no name, so xopen goes by its content.
        with parsed_as("a complete file", self.name), open(os.open(part, flags), "rb") as file:
            # xopen does not know the skippable frame that pzstd puts first.
            is_pzstd = file.peek()[1:4] == b"*M\x18"
            with xopen(file, "rb", threads=0, format="zst" if is_pzstd else None) as stream:
                yield stream, file


@contextmanager
def open_source(path: Path, encoding: str | None = None) -> Iterator[Source]:
    """Open a file, a folder of parts or a pipe. A pipe is first copied to a temporary file."""
    place = Path(path)
    with ExitStack() as stack:
        try:
            if place.is_dir():
                parts = _parts_of(place)
            elif place.is_fifo():
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), place.name)
                with open(place, "rb") as pipe, open(copy, "wb") as file:
                    shutil.copyfileobj(pipe, file)
                parts = [copy]
            else:
                parts = [place]
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror or error}.") from error
        yield Source(str(path), parts, encoding)


def _parts_of(folder: Path) -> list[Path]:
    """Return the numbered parts of the one table in a folder, in the order of their numbers.

    Files that begin with _ or a dot are Spark's own, and are passed over. A subfolder is refused even so,
    since one such as _temporary means that some parts do not count.
    """
    entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
    parts = [entry for entry in entries if not entry.name.startswith("_")]
    stems_and_suffixes = {(re.sub(r"\d.*", "", part.name), suffix_of(part)) for part in parts}
    if len(stems_and_suffixes) != 1 or any(entry.is_dir() for entry in entries):
        names = sorted(entry.name for entry in entries)[:4]
        raise InputError(f"{folder}: must hold the numbered parts of one table alone, not {names}. Name one.")
    return sorted(parts, key=_with_padded_numbers)


def _with_padded_numbers(part: Path) -> str:
    """Return a file's name in a spelling by which part-9 sorts before part-10."""
    return re.sub(r"\d+", lambda number: number.group().zfill(20), part.name)


@contextmanager
def parsed_as(kind: str, name: str) -> Iterator[None]:
    """Report whatever another library raises in the block as a fault of the file `name`, read as `kind`."""
    try:
        yield
    except (DepthLapError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:_LONGEST_CAUSE] or type(error).__name__
        raise InputError(f"{name}: cannot be read as {kind}: {cause}") from error
