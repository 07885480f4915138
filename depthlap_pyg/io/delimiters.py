"""Which delimiter a sample of lines has between its cells."""

import re

from .cells import is_number

SPACES = " "
"""As a delimiter, this stands for any run of spaces and tabs."""
DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "::": "colons", SPACES: "spaces", "|": "bars"}
"""The delimiters, and what the summary calls each."""
BLANKS = " \t\v\f\r\n"

_RARE_IN_NAMES = ("\t", ";", ",", "::")
_QUOTED_CELL = re.compile(r'(?<![^\s,;|])"(?:[^"]++|"")*+("|$)')
_ID_AND_LIST = re.compile(
    r"[^;]*?(?<!,)(?P<delimiter>[ ,])[+-]?(?:\d*\.\d+|\d+(?=e))(?:e[+-]?\d+)?(?!(?P=delimiter))[;,][-+.\d]"
)
"""Matches a line such as `a,0.5;0.2` or `a 0.5,0.2`, whose commoner mark is not the delimiter."""


def split_line(line: str, delimiter: str) -> list[str]:
    """Split one line into cells without outer blanks, taking quotes for ordinary characters."""
    if delimiter == SPACES:
        return re.split(r"[ \t\v\f]+", line.strip(BLANKS))
    return [cell.strip(BLANKS) for cell in line.split(delimiter)]


def words_of(line: str) -> list[str]:
    """Return the words of a line, which any delimiter or quote separates."""
    return re.findall(r'[^\s,;|"]+', line.replace("::", " "))


def likely_delimiters(sample: list[str]) -> list[str]:
    """Return the likeliest delimiter of a file's first lines, and then the others that occur in them."""
    # A quoted cell may hold any delimiter, and may span lines.
    unquoted = _QUOTED_CELL.sub("q", "\n".join(sample)).split("\n")
    below_titles = unquoted[len(unquoted) // 4 :]
    lines = [_without_decimal_commas(line) for line in below_titles]
    share = {mark: sum(mark in line for line in lines) / len(lines) for mark in DELIMITERS}
    best = _likeliest(lines, share)
    return [best, *(mark for mark in DELIMITERS if mark != best and share[mark])]


def _likeliest(lines: list[str], share: dict[str, float]) -> str:
    """Return the delimiter of these lines.

    `share` has, for each delimiter, the share of lines that hold it.
    """
    best = max(_RARE_IN_NAMES, key=lambda mark: share[mark])
    colons_are_in_names = best == "::" and all(len(line.split()) > 1 for line in lines)
    if share[best] < 0.5 or colons_are_in_names:
        has_bars = share["|"] > max(share[SPACES], 0.5) or all(" | " in line for line in lines)
        return "|" if has_bars else SPACES
    if best == "\t" and _tabs_are_padding(lines):
        return SPACES
    if best in (";", ","):
        with_lists = [found for found in map(_ID_AND_LIST.match, lines) if found]
        if 2 * len(with_lists) > len(lines):
            return with_lists[0]["delimiter"]
    return best


def _without_decimal_commas(line: str) -> str:
    """Turn a line's commas into points if it has another delimiter and each comma is in a number."""
    words = re.split(r"[;\t| ]+|::", line)
    # A name may hold a space, so it takes two spaces to show a delimiter.
    least_words = 2 if ";" in line or "\t" in line else 3
    if len(words) < least_words or "," in words[0]:
        return line
    if all(is_number(word) and not word.endswith(",") for word in words if "," in word):
        return line.replace(",", ".")
    return line


def _tabs_are_padding(lines: list[str]) -> bool:
    """Tell whether tabs are mixed with spaces between numbers, or are repeated to line the columns up."""
    cells = [cell for line in lines if "\t" in line for cell in split_line(line, "\t")]
    words_in_cells = [word for cell in cells if " " in cell for word in cell.split()]
    if words_in_cells:
        return all(map(is_number, words_in_cells))
    counts_of_tabs = {line.count("\t") for line in lines}
    counts_of_words = {len(line.split()) for line in lines}
    return len(counts_of_tabs) > 1 and len(counts_of_words) == 1
