"""Lines to cells: delimiters, quotes and comments."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import limits
from .lines import Lines, read_lines, to_mask
from .numbers import is_number
from .source import Source

SPACES = " "
"""As a delimiter: any run of spaces and tabs."""
DELIMITER_NAMES = {"\t": "tabs", ";": "semicolons", ",": "commas", SPACES: "spaces", "|": "bars"}
COMMENT_MARKS = ("#", "%")
BLANKS = " \t\v\f\r\n"

_SAMPLE_LINES = (20, 1000)
_SAMPLE_CHARACTERS = 200_000
_SPACES_NOTE = "split lines that have no tab at their spaces"


class Row(NamedTuple):
    line: int
    cells: list[str]


class Rows(NamedTuple):
    """A block of rows, which may differ in length."""

    numbers: np.ndarray
    cells: pa.ListArray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.cells.offsets.to_numpy())

    def pick(self, columns: list[int]) -> pa.Array:
        """The cells of some columns, row by row."""
        starts = self.cells.offsets.to_numpy()[:-1]
        return self.cells.values.take((starts[:, None] + np.array(columns, np.int32)).ravel())

    def where(self, mask: np.ndarray) -> "Rows":
        return self if mask.all() else Rows(self.numbers[mask], self.cells.filter(mask))


class TextFile:
    """A delimited file: a sample to work out its layout from, and then all its rows.

    A line that begins with # or % is a comment, unless `is_data` says that the mark begins an id.
    """

    def __init__(self, source: Source, encoding: str | None) -> None:
        self.source = source
        self.is_data: Callable[[str], bool] = lambda line: False
        self.rewrite: Callable[[pa.Array], pa.Array] = lambda text: text
        self.on_comments: Callable[[Lines], None] = lambda comments: None
        self._declared_delimiter: str | None = None
        self.spaces_for_tabs = False
        """Whether a line without a tab may have spaces in their place, as after an edit by hand."""
        self._rest = read_lines(source, encoding)
        self.head = Lines(np.empty(0, np.int64), pa.array([], pa.string()))
        for block in self._rest:
            self.head = self.head.followed_by(block)
            if (~_marked(self.head)).sum() >= _SAMPLE_LINES[0] or len(self.head.text) > 100_000:
                break
        first = self.head.text[0].as_py() if len(self.head.text) else ""
        if hint := re.fullmatch(r'"?sep=([\t;,|])"?[\t;,|]*', first):  # Excel reads such a line.
            self._declared_delimiter = hint[1]
            self.head = Lines(self.head.numbers[1:], self.head.text[1:])

    def sample(self) -> Lines:
        lines, _ = self._without_comments(self.head)
        size = np.cumsum(pc.binary_length(lines.text).to_numpy())
        count = np.clip(np.searchsorted(size, _SAMPLE_CHARACTERS), *_SAMPLE_LINES)
        return Lines(lines.numbers[:count], self.rewrite(lines.text[:count]))

    def sample_rows(self, delimiter: str, quotes: bool = True) -> list[Row]:
        rows, _ = self._split(self.sample(), delimiter, quotes)
        cells = pc.list_slice(rows.cells, 0, limits.COLUMNS + 1)  # Enough to show that there are too many.
        return [Row(*row) for row in zip(rows.numbers.tolist(), cells.to_pylist(), strict=True)]

    def sample_lines(self) -> list[str]:
        """The beginning of each line of the sample."""
        return pc.utf8_slice_codeunits(self.sample().text, 0, _SAMPLE_CHARACTERS).to_pylist()

    def delimiters(self) -> list[str]:
        """Those to try, the likeliest first."""
        return [self._declared_delimiter] if self._declared_delimiter else _by_likelihood(self.sample_lines())

    def comments_above(self, line: int) -> list[str]:
        _, comments = self._without_comments(self.head.where(self.head.numbers < line))
        return comments.text.to_pylist()

    def rows(self, delimiter: str, start: int, quotes: bool = True) -> Iterator[Rows]:
        """Yield the rows from line `start` on. A file can be gone through once."""
        unclosed = None
        for block in chain([self.head], self._rest):
            lines, comments = self._without_comments(block)
            self.on_comments(comments)
            lines = Lines(lines.numbers, self.rewrite(lines.text)).where(lines.numbers >= start)
            lines = self._with_tabs(lines) if self.spaces_for_tabs else lines
            rows, unclosed = self._split(
                unclosed.followed_by(lines) if unclosed else lines, delimiter, quotes
            )
            if len(rows.numbers):
                yield rows
        if unclosed:
            raise self.source.error(unclosed.numbers[0], "a quote opens here and is never closed.")

    def _with_tabs(self, lines: Lines) -> Lines:
        spaced = pc.match_substring_regex(lines.text, r'^[^\t"]* [^\t"]*$')
        if not pc.any(spaced).as_py():
            return lines
        if not any(note.startswith(_SPACES_NOTE) for note in self.source.notes):
            self.source.notes.append(
                f"{_SPACES_NOTE} (first: line {lines.numbers[to_mask(spaced).argmax()]})"
            )
        return Lines(
            lines.numbers, pc.if_else(spaced, pc.replace_substring_regex(lines.text, " +", "\t"), lines.text)
        )

    def _without_comments(self, lines: Lines) -> tuple[Lines, Lines]:
        comment = _marked(lines)
        comment[comment] = [not self.is_data(line) for line in lines.text.filter(comment).to_pylist()]
        return lines.where(~comment), lines.where(comment)

    def _split(self, lines: Lines, delimiter: str, quotes: bool) -> tuple[Rows, Lines | None]:
        """Return the rows that hold anything, and the lines from a quote that is still open."""
        unclosed = None
        if quotes and pc.any(pc.match_substring(lines.text, '"')).as_py():
            numbers, cells, unclosed = self._split_quoted(lines, delimiter)
        elif delimiter == SPACES:
            numbers, cells = lines.numbers, pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines.text))
        else:
            numbers, cells = lines.numbers, pc.split_pattern(lines.text, delimiter)
        if not len(numbers):
            return Rows(numbers, cells), unclosed
        if delimiter != SPACES:
            cells = pa.ListArray.from_arrays(cells.offsets, pc.ascii_trim_whitespace(cells.values))
        offsets = np.frombuffer(cells.values.buffers()[1], np.int32, len(cells.values) + 1)
        filled = np.diff(offsets[cells.offsets.to_numpy()]) > 0
        return Rows(numbers, cells).where(filled), unclosed

    def _split_quoted(self, lines: Lines, delimiter: str) -> tuple[np.ndarray, pa.ListArray, Lines | None]:
        texts = lines.text.to_pylist()
        starts, rows, at, unclosed = [], [], 0, None
        while at < len(texts):
            try:
                cells, used = _record((texts[i] for i in range(at, len(texts))), texts[at], delimiter)
            except csv.Error as error:
                if "end of data" in str(error):
                    unclosed = Lines(lines.numbers[at:], lines.text[at:])
                    break
                raise self.source.error(
                    lines.numbers[at],
                    'a quote is not closed where its cell ends. Write a quote in a name as "".',
                ) from error
            starts.append(at)
            rows.append(cells)
            at += used
        return lines.numbers[starts], pa.array(rows, pa.list_(pa.string())), unclosed


def split_line(line: str, delimiter: str) -> list[str]:
    """Split one line, taking quotes for ordinary characters."""
    if delimiter == SPACES:
        return re.split(r"[ \t\v\f]+", line.strip(BLANKS))
    return [cell.strip(BLANKS) for cell in line.split(delimiter)]


def _marked(lines: Lines) -> np.ndarray:
    return to_mask(pc.match_substring_regex(lines.text, r"^\s*[#%]"))


def _record(lines: Iterable[str], first: str, delimiter: str) -> tuple[list[str], int]:
    """The cells of the record that begins with `first`, and how many lines it takes."""
    if '"' not in first:
        return split_line(first, delimiter), 1
    if delimiter == SPACES:
        lines = [first.replace("\t", " ").strip(BLANKS)]
    reader = csv.reader(
        (f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        return next(reader), reader.line_num
    except csv.Error:
        if (tidy := re.sub(f'" +(?={re.escape(delimiter)})', '"', first)) != first:
            return _record([tidy], tidy, delimiter)
        if delimiter == SPACES or (delimiter == "\t" and first.count('"') % 2 == 0):
            return split_line(first, delimiter), 1  # Such files are often written with no quoting at all.
        raise


def _by_likelihood(lines: list[str]) -> list[str]:
    bare = [_without_decimal_commas(re.sub(r'"[^"]*"', "q", line)) for line in lines]
    bare = bare[len(bare) // 4 :]  # Titles are on top.
    share = {mark: sum(mark in line for line in bare) / max(len(bare), 1) for mark in DELIMITER_NAMES}
    best = max("\t;,", key=share.__getitem__)
    if share[best] < 0.5:
        best = "|" if share["|"] > max(share[SPACES], 0.5) or all(" | " in line for line in bare) else SPACES
    elif best == "\t" and _tabs_are_padding(bare):
        best = SPACES
    return [best, *(mark for mark in DELIMITER_NAMES if mark != best and share[mark])]


def _without_decimal_commas(line: str) -> str:
    words = re.split(r"[;\t| ]+", line)
    enough = len(words) > (1 if ";" in line or "\t" in line else 2)
    if enough and "," not in words[0] and all(is_number(w) and w[-1] != "," for w in words if "," in w):
        return line.replace(",", ".")
    return line


def _tabs_are_padding(lines: list[str]) -> bool:
    """Whether tabs are mixed with spaces, or repeated to line columns up."""
    tabbed = [split_line(line, "\t") for line in lines if "\t" in line]
    spaced = [cell.split() for cells in tabbed for cell in cells if " " in cell]
    if spaced:
        return all(is_number(word) for words in spaced for word in words)
    ragged = len({line.count("\t") for line in lines}) > 1
    return ragged and len({len(line.split()) for line in lines}) == 1
