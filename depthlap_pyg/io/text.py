"""Delimited text as rows of cells, without its comments and with its quotes undone."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from ..named.records import counted, shown
from .delimiters import BLANKS, SPACES, likely_delimiters, split_line
from .source import Lines, Source

COMMENT_MARKS = ("#", "%")
QUOTED = r'"((?:[^"]++|"")*+)'
"""A pattern for an opening quote and the text after it, up to the closing quote."""

_CELL = {
    mark: re.compile(rf'(?s) *+(?:{QUOTED}" *[{mark}]|(?!")([^{mark}]*+)[{mark}]|(.+))') for mark in "\t;, |"
}
"""By delimiter, matches a cell and the delimiter after it.

Its three groups are a quoted cell, a bare cell, and the rest of a row that is neither. The csv module would
do, but its limit on a cell's length can only be raised for the whole process.
"""
_OPEN_QUOTE = re.compile(rf"(?:^|[\t,;|] *){QUOTED}$")
_EXCEL_HINT = re.compile(r'"?sep=(?P<delimiter>[\t;,|])"?[\t;,|]*')

_MOST_SAMPLED_ROWS = 1000
_ENOUGH_SAMPLED_ROWS = 20
_SAMPLED_CHARACTERS = 200_000
_KEPT_COMMENTS = 10_000

_Item = TypeVar("_Item")


class Row(NamedTuple):
    line: int
    """The number of its first line."""
    cells: list[str]


class TextFile:
    """A reader settles the attributes from a sample, and then goes through all the rows."""

    def __init__(self, source: Source, is_data: Callable[[str], bool] = lambda line: False) -> None:
        self.source = source
        self.is_data = is_data
        """Tells of a line that begins with # or % whether that mark is part of an id."""
        self.rewrite: Callable[[str], str] | None = None
        """Is applied to each line before it is split."""
        self.has_quotes = True
        """If False, a quote is a character like any other."""
        self.delimiter = ","
        self.comments: dict[int, str] = {}
        """The comments that were passed so far, by the numbers of their lines."""
        self._declared_delimiter = ""
        self._first_line = 0
        number, line = next(source.lines(), (0, ""))
        hint = _EXCEL_HINT.fullmatch(line)
        if hint:
            self._declared_delimiter = hint["delimiter"]
            self._first_line = number + 1

    def without_comments(self, all_lines: Lines, start: int = 0) -> Lines:
        """Yield the rewritten lines that are no comments, from the line numbered `start` on."""
        start = max(start, self._first_line)
        for number, line in all_lines:
            if line[0] in COMMENT_MARKS and not self.is_data(line):
                if len(self.comments) < _KEPT_COMMENTS:
                    self.comments[number] = line
            elif number >= start:
                yield number, self.rewrite(line) if self.rewrite else line

    def comments_above(self, line: int) -> dict[int, str]:
        return {number: comment for number, comment in sorted(self.comments.items()) if number < line}

    def rows(self, start: int = 0) -> Iterator[Row]:
        """Yield the rows that are not empty, from the line numbered `start` on."""
        all_lines = self.source.lines()
        for number, line in self.without_comments(all_lines, start):
            cells = self.split(number, line, all_lines)
            if any(cells):
                yield Row(number, cells)

    def sample(self, delimiter: str) -> list[Row]:
        """Make `delimiter` the file's own, and return the first rows."""
        self.delimiter = delimiter
        return _sampled(self.rows(), lambda row: sum(map(len, row.cells)) + len(row.cells))

    def sample_lines(self) -> list[str]:
        """Return the first lines without the comments, for as long as the delimiter is not known."""
        return [line[:_SAMPLED_CHARACTERS] for line in _sampled(self._lines_of_rows(), len)]

    def _lines_of_rows(self) -> Iterator[str]:
        """Yield the lines that are no comments. A line inside a quoted cell is none, however it begins."""
        all_lines = self.source.lines()
        for _, line in self.without_comments(all_lines):
            yield line
            if line.count('"') % 2 and _OPEN_QUOTE.search(line):
                for _, inner_line in all_lines:
                    yield inner_line
                    if inner_line.count('"') % 2:
                        break

    def delimiters(self) -> list[str]:
        """Return the delimiters that the file may have, the likeliest first."""
        lines = self.sample_lines()
        if not lines:
            raise self.source.empty()
        return [self._declared_delimiter] if self._declared_delimiter else likely_delimiters(lines)

    def note_titles(self, titles: list[Row]) -> None:
        """Say in the summary that these rows were skipped."""
        if titles:
            example = shown(" ".join(filter(None, titles[0].cells)))
            self.source.note(f"skipped {counted(len(titles), 'title line')} ({example})")

    def split(self, number: int, line: str, following: Lines) -> list[str]:
        """Return the cells of the row that begins with `line`, whose number is `number`.

        While a quote is open, the row goes on in the `following` lines, which must still have their comments.
        """
        delimiter = self.delimiter
        if not self.has_quotes or '"' not in line or delimiter not in _CELL:
            return split_line(line, delimiter)
        row = line.replace("\t", " ").strip() if delimiter == SPACES else line
        while True:
            cells = _CELL[delimiter].findall(row + delimiter)
            _, _, unfinished = cells[-1]
            if not unfinished:
                return [(bare or quoted.replace('""', '"')).strip(BLANKS) for quoted, bare, _ in cells]
            may_go_on = delimiter != SPACES and re.fullmatch(QUOTED, unfinished)
            more_lines = self._lines_until_quote(following) if may_go_on else []
            if more_lines:
                row = "\n".join([row, *more_lines])
            elif "\n" not in row and delimiter in (SPACES, "\t"):
                return split_line(line, delimiter)  # Such files are often written with no quoting at all.
            else:
                cause = 'a quote opens here and is not closed where its cell ends. Write one in a name as "".'
                raise self.source.fault(cause, number)

    def _lines_until_quote(self, following: Lines) -> list[str]:
        """Take lines up to the one that closes an open quote, or all that are left."""
        lines = []
        for number, line in following:
            self.comments.pop(number, None)  # An earlier pass may have taken it for one.
            lines.append(line)
            if not re.fullmatch(QUOTED, f'"{line}'):
                break
        return lines


def _sampled(items: Iterator[_Item], size_of: Callable[[_Item], int]) -> list[_Item]:
    """Return the first lines or rows: many if they are short, and some even if they are long."""
    sample = []
    size = 0
    for item in islice(items, _MOST_SAMPLED_ROWS):
        sample.append(item)
        size += size_of(item)
        limit = _SAMPLED_CHARACTERS if len(sample) >= _ENOUGH_SAMPLED_ROWS else 10 * _SAMPLED_CHARACTERS
        if size > limit:
            break
    return sample
