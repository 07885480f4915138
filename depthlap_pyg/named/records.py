"""What the readers return, and the checks that every format shares."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ..errors import InputError

Locate = Callable[[int], str]
"""Turns a row's position into words such as "line 7"."""

SIDES = ("source", "target")


class SideId(NamedTuple):
    """A node of a two-sided graph. A model keeps it as text, such as "target:7"."""

    side: int
    name: Hashable

    def __str__(self) -> str:
        return f"{SIDES[self.side]}:{self.name}"

    def __repr__(self) -> str:
        return f"{SIDES[self.side]} {shown(self.name)}"


@dataclass
class Vectors:
    """A table with a row for each node."""

    ids: Sequence[Hashable] | None
    """None when the table has no ids, and a row's position is its id."""
    x: Any
    """A NumPy array. Features may be a SciPy CSR array."""
    origin: str
    """The file or the argument that it came from, for messages."""
    layout: str = ""
    notes: list[str] = field(default_factory=list)
    """What the reader assumed."""


@dataclass
class NamedEdges:
    """A graph whose nodes have ids."""

    ids: Sequence[Hashable]
    index: np.ndarray
    """[2, E] positions in `ids`."""
    weight: np.ndarray | None
    origin: str
    layout: str = ""
    notes: list[str] = field(default_factory=list)
    first_id: int = 0
    """The id that this format gives to the first row of a table without ids."""
    relation: np.ndarray | None = None
    """[E] positions in `relation_names`. With them, an edge is a directed fact."""
    relation_names: Sequence[Hashable] = ()
    end_names: Sequence[str] = ("", "")
    """Of the columns that hold the ends."""
    sides: Sequence[Sequence[int]] = ()
    """Where the format tells: the positions in `ids` of each side's nodes, those without edges included."""


@dataclass(frozen=True)
class VectorOptions:
    """The flags that settle how a table is read. None leaves the choice to the reader."""

    id_column: str | None = None
    header: bool | None = None
    repeated: str | None = None
    encoding: str | None = None
    features: bool = False
    columns: str | None = None

    @property
    def without_ids(self) -> bool:
        return (self.id_column or "").casefold() == "none"

    @property
    def id_flag(self) -> str:
        return "--feature-id-column" if self.features else "--id-column"

    @property
    def columns_flag(self) -> str:
        return "--feature-columns" if self.features else "--vector-columns"


@dataclass(frozen=True)
class EdgeOptions:
    """The flags that settle how a graph is read. None leaves the choice to the reader."""

    layout: str | None = None
    endpoints: tuple[str, str] | None = None
    weights: str | None = None
    negative: str | None = None
    header: bool | None = None
    encoding: str | None = None
    relations: str | None = None
    two_sided: bool | None = None

    @property
    def typed(self) -> bool:
        return (self.relations or "none").casefold() != "none"

    @property
    def unweighted(self) -> bool:
        return (self.weights or "").casefold() == "none"


def by_row(row: int) -> str:
    return f"row {row} (counting from 0)"


def shown(value: Any) -> str:
    """A value as a message quotes it: short, and with control characters escaped."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 60 else f"{text[:56]}...{text[-1]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_real(x: np.ndarray) -> np.ndarray:
    """A complex table as twice as many real columns."""
    return x.view(x.real.dtype)


def checked_vectors(table: Vectors, locate: Locate = by_row) -> Vectors:
    """Require a finite, non-empty matrix with an id for each row. Integers become floats."""
    x = table.x
    if x.ndim != 2 or x.dtype.kind not in "fiubc":
        raise InputError(
            f"{table.origin}: expected a table of numbers with a row for each node, "
            f"but found {x.dtype} of shape {list(x.shape)}."
        )
    if 0 in x.shape:
        raise InputError(f"{table.origin}: holds no vectors.")
    if table.ids is not None and len(table.ids) != x.shape[0]:
        raise InputError(f"{table.origin}: has {len(table.ids):,} ids for {x.shape[0]:,} rows.")
    dtype = np.dtype(np.float32)
    if x.dtype.kind in "fc":
        dtype = np.dtype(f"{x.dtype.kind}{min(x.dtype.itemsize, 8 if x.dtype.kind == 'f' else 16)}")
    if scipy.sparse.issparse(x):
        x = scipy.sparse.csr_array(x, dtype=np.complex64 if x.dtype.kind == "c" else np.float32)
        extremes = [x.sum(axis=1, dtype=complex)]
    else:
        x = np.ascontiguousarray(x, dtype)
        # NaN and infinity both reach a row's extremes, which need no second table in memory.
        extremes = [as_real(x).min(axis=1), as_real(x).max(axis=1)]
    bad = ~np.isfinite(extremes).all(axis=0)
    if bad.any():
        row = int(bad.argmax())
        name = "" if table.ids is None else f" of {shown(table.ids[row])}"
        raise InputError(
            f"{table.origin}, {locate(row)}: the vector{name} holds NaN, infinity or a number too large "
            f"for {dtype} ({counted(int(bad.sum()), 'such row')}). Remove a row to have its node embedded."
        )
    return replace(table, x=x)


def without_repeats(table: Vectors, locate: Locate = by_row, keep: str | None = None) -> Vectors:
    """Leave one row for each id. Rows that differ are an error unless `keep` is "first" or "last"."""
    if table.ids is None or len(set(table.ids)) == len(table.ids):
        return table
    row_of: dict[Hashable, int] = {}
    for row, name in enumerate(table.ids):
        earlier = row_of.setdefault(name, row)
        if keep == "last":
            row_of[name] = row
        elif keep is None and earlier != row and (table.x[[earlier]] != table.x[[row]]).sum():
            raise InputError(
                f"{table.origin}, {locate(row)}: the id {shown(name)} is repeated with another vector than "
                f"on {locate(earlier)}. Remove one (on the command line: --repeated-ids first or last)."
            )
    dropped = counted(len(table.ids) - len(row_of), "row")
    note = f"left out {dropped} with a repeated id, keeping " + (
        f"each id's {keep} vector (see --repeated-ids)" if keep else "one of the equal vectors"
    )
    return replace(table, ids=list(row_of), x=table.x[list(row_of.values())], notes=[*table.notes, note])


def checked_edges(
    edges: NamedEdges, locate: Locate | None = None, negative: str | None = None, remedy: str = ""
) -> NamedEdges:
    """Require finite weights that are not negative, unless `negative` is "drop" or "abs"."""
    weight = edges.weight
    if weight is None:
        return edges

    def place(entry: int) -> str:
        source, target = (shown(edges.ids[end]) for end in edges.index[:, entry])
        return f"{edges.origin}, {locate(entry) if locate else f'edge {source} - {target}'}"

    if (bad := ~np.isfinite(weight)).any():
        entry = int(bad.argmax())
        raise InputError(f"{place(entry)}: the weight is {weight[entry]}. Give it a finite value.")
    below = weight < 0
    if not below.any():
        return edges
    count = counted(int(below.sum()), "negative weight")
    if negative == "abs":
        return replace(edges, weight=np.abs(weight), notes=[*edges.notes, f"made {count} positive"])
    if negative == "drop":
        notes = [*edges.notes, f"dropped the edges of {count}"]
        index, relation = edges.index[:, ~below], None if edges.relation is None else edges.relation[~below]
        return replace(edges, index=index, weight=weight[~below], relation=relation, notes=notes)
    entry = int(below.argmax())
    remedy = remedy or "Pass --negative-weights drop or abs, or --weights none to count every edge as 1."
    raise InputError(f"{place(entry)}: the weight {weight[entry]:g} is negative ({count} in all). {remedy}")
