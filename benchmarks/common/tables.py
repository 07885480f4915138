"""Markdown tables: as text, printed row by row, or put into a page of the docs."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

Cells = list[list[str]]  # A header, and then the rows.
PRINTED: list[Cells] = []


def markdown(names: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    names = list(names)
    return "\n".join(map(_line, [names, ["---"] * len(names), *rows]))


def header(*names: str) -> None:
    """Start a printed table, for a benchmark that shows each `row` as soon as it is measured."""
    PRINTED.append([list(names)])
    print(f"\n{markdown(names, [])}", flush=True)


def row(*cells: Any) -> None:
    if PRINTED:
        PRINTED[-1].append(list(map(str, cells)))
    print(_line(cells), flush=True)


def as_printed(tables: list[Cells]) -> str:
    return "\n\n".join(markdown(names, rows) for names, *rows in tables)


def _line(cells: Iterable[Any]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def spread(values: Any) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def mean_and_spread(values: Any, sign: str = "") -> str:
    return f"{np.mean(values):{sign}z.1f}" + (f" ± {spread(values):.1f}" if np.ptp(values) else "")


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"


def fill(page: str, tables: dict[str, str]) -> str:
    """Put each table between its `<!-- table NAME -->` in the page and the next `<!-- end -->`."""
    for name, table in tables.items():
        place = re.search(rf"<!-- table {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if place is None:
            raise ValueError(f"The page has no place for the table {name!r}. Add its two markers.")
        page = f"{page[: place.start(1)]}\n{table}\n\n{page[place.end(1) :]}"
    return page
