"""Delimited text as rows of cells: its comments, its delimiter and its quotes."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from ..named.records import counted, shown
from .cells import is_number
from .source import AsRun, Source

SPACES = " "
"""As a delimiter: any run of spaces and tabs."""
DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "::": "colons", SPACES: "spaces", "|": "bars"}
COMMENT_MARKS = ("#", "%")
BLANKS = " \t\v\f\r\n"

_SAMPLE_LINES = (20, 1000)
_SAMPLE_CHARACTERS = 200_000
_KEPT_COMMENTS = 10_000
_ID_AND_LIST = re.compile(r"[^;]*?(?<!,)([ ,])[+-]?(?:\d*\.\d+|\d+(?=e))(?:e[+-]?\d+)?(?!\1)[;,][-+.\d]")
"""Such as a,0.5;0.2 or a 0.5,0.2: the commoner mark is not the delimiter."""
QUOTED = r'"((?:[^"]++|"")*+)'
_CELLS = {
    mark: re.compile(rf'(?s) *+(?:{QUOTED}" *[{mark}]|(?!")([^{mark}]*+)[{mark}]|(.+))') for mark in "\t;, |"
}
"""A quoted cell, a bare one, or the rest of a broken row. (csv's limit on a cell is process-wide.)"""

Lines = Iterator[tuple[int, str]]


class Row(NamedTuple):
    line: int
    cells: list[str]


class TextFile:
    """A reader settles the attributes from a sample, and then goes through all the rows."""

    def __init__(self, source: Source, is_data: Callable[[str], bool] = lambda line: False) -> None:
        self.source = source
        self.is_data = is_data
        """Whether the # or % that begins a line is part of an id."""
        self.rewrite: Callable[[str], str] | None = None
        self.quotes = True
        self.delimiter = ","
        self.comments: dict[int, str] = {}
        number, first = next(source.lines(), (0, ""))
        hint = re.fullmatch(r'"?sep=([\t;,|])"?[\t;,|]*', first)  # Excel reads such a line.
        self._declared, self._start = (str(hint[1]), number + 1) if hint else ("", 0)

    def lines(self, start: int = 0, as_run: AsRun = lambda numbers, block: None) -> Lines:
        start = max(start, self._start)
        for number, line in self.source.lines(as_run):
            if line[0] in COMMENT_MARKS and not self.is_data(line):
                if len(self.comments) < _KEPT_COMMENTS:
                    self.comments[number] = line[:1000]
            elif number >= start:
                yield number, self.rewrite(line) if self.rewrite else line

    def rows(self, start: int = 0) -> Iterator[Row]:
        lines = self.lines(start)
        return (Row(number, cells) for number, line in lines if any(cells := self.split(number, line, lines)))

    def sample_lines(self) -> list[str]:
        return [line[:_SAMPLE_CHARACTERS] for line in _sampled((line for _, line in self.lines()), len)]

    def sample(self, delimiter: str) -> list[Row]:
        """The first rows under this delimiter, which then holds."""
        self.delimiter = delimiter
        return _sampled(self.rows(), lambda row: sum(map(len, row.cells)) + len(row.cells))

    def delimiters(self) -> list[str]:
        if not (lines := self.sample_lines()):
            raise self.source.empty()
        return [self._declared] if self._declared else _by_likelihood(lines)

    def note_titles(self, titles: list[Row]) -> None:
        if titles:
            example = shown(" ".join(filter(None, titles[0].cells)))
            self.source.note(f"skipped {counted(len(titles), 'title line')} ({example})")

    def split(self, number: int, line: str, rest: Lines) -> list[str]:
        """The cells of a row, which takes more lines from `rest` if a quote is open."""
        delimiter = self.delimiter
        if not self.quotes or '"' not in line or len(delimiter) > 1:
            return split_line(line, delimiter)
        parts = [line.replace("\t", " ").strip() if delimiter == SPACES else line]
        while broken := (cells := _CELLS[delimiter].findall("\n".join(parts) + delimiter))[-1][2]:
            count = len(parts)
            for _, more in rest if delimiter != SPACES and re.fullmatch(QUOTED, broken) else ():
                parts.append(more)
                if not re.fullmatch(QUOTED, f'"{more}'):
                    break
            if len(parts) == 1 and delimiter in (SPACES, "\t"):
                return split_line(line, delimiter)  # Such files are often written with no quoting at all.
            if len(parts) == count:
                cause = 'a quote opens here and is not closed where its cell ends. Write one in a name as "".'
                raise self.source.fault(cause, number)
        return [(bare or quoted.replace('""', '"')).strip(BLANKS) for quoted, bare, _ in cells]


def split_line(line: str, delimiter: str) -> list[str]:
    """Split one line, taking quotes for ordinary characters."""
    if delimiter == SPACES:
        return re.split(r"[ \t\v\f]+", line.strip(BLANKS))
    return [cell.strip(BLANKS) for cell in line.split(delimiter)]


def words_of(line: str) -> list[str]:
    """The cells of a line under any delimiter."""
    return re.findall(r'[^\s,;|"]+', line.replace("::", " "))


def _sampled(items: Iterator, size_of: Callable) -> list:
    sample, size = [], 0
    for item in islice(items, _SAMPLE_LINES[1]):
        sample.append(item)
        size += size_of(item)
        if size > _SAMPLE_CHARACTERS * (1 if len(sample) >= _SAMPLE_LINES[0] else 10):
            break
    return sample


def _by_likelihood(lines: list[str]) -> list[str]:
    # A quote may span lines, and titles are on top.
    unquoted = re.sub(r'(?<![^\s,;|])"(?:[^"]++|"")*+("|$)', "q", "\n".join(lines)).split("\n")
    bare = [_without_decimal_commas(line) for line in unquoted[len(unquoted) // 4 :]]
    share = {mark: sum(mark in line for line in bare) / len(bare) for mark in DELIMITERS}
    best = max(["\t", ";", ",", "::"], key=share.__getitem__)
    if share[best] < 0.5 or (best == "::" and all(len(line.split()) > 1 for line in bare)):
        best = "|" if share["|"] > max(share[SPACES], 0.5) or all(" | " in line for line in bare) else SPACES
    elif best == "\t" and _tabs_are_padding(bare):
        best = SPACES
    elif best in ";," and 2 * len(lists := list(filter(None, map(_ID_AND_LIST.match, bare)))) > len(bare):
        best = lists[0][1]
    return [best, *(mark for mark in DELIMITERS if mark != best and share[mark])]


def _without_decimal_commas(line: str) -> str:
    words = re.split(r"[;\t| ]+|::", line)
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
