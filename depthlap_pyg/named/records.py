"""Tables and edges whose nodes have names, as they are read from files and from Python's containers."""

import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ..errors import InputError

Locate = Callable[[int], str]
"""Turns a row's position into words such as "line 7"."""

Ids = Sequence[Hashable]
SIDES = ("source", "target")


def by_row(row: int) -> str:
    return f"row {row} (counting from 0)"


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
    """A table with a row for each of some nodes."""

    ids: Ids | None
    """None when the table has no ids, and a row's position is its id."""
    x: Any
    """[rows, d]: a NumPy array, a SciPy CSR array of features, or a tensor whose row i is node i."""
    origin: str
    """The file or the argument that it came from, for messages."""
    layout: str = ""
    notes: list[str] = field(default_factory=list)
    locate: Locate = by_row
    first_id: int = 0
    coming: Ids = ()
    """New nodes that must get the next rows."""
    container: Any = None
    """The Python object that it was read from, to hand rows back in one like it."""
    form: dict[str, Any] = field(default_factory=dict)
    """What it takes to write a file like the one that it came from, fit for JSON."""
    mismatches: list[str] = field(default_factory=list)
    """Signs that it does not go with the graph that it was matched to. A strict model refuses these."""

    @property
    def row_ids(self) -> Ids:
        return range(self.first_id, self.first_id + self.x.shape[0]) if self.ids is None else self.ids


class NewRows(NamedTuple):
    """The n rows that were inferred for one table."""

    ids: list[Hashable]
    places: np.ndarray  # [n]: their ascending places in the grown table. A refreshed row keeps its own.
    x: np.ndarray  # [n, d], or [n, d + 1] with an error column.
    report: dict[str, np.ndarray]  # What is known of each, such as its "variance", [n].
    disagreement: float = np.nan  # As in a `Prediction`, of all tables together.

    def grown(self, old: np.ndarray) -> np.ndarray:
        """Return the table `old`, [rows, d], with these rows in it. Old ones have 0 in an error column."""
        num_rows = self.places.max(initial=len(old) - 1) + 1
        x = np.zeros((num_rows, self.x.shape[1]), old.dtype)
        x[: len(old), : old.shape[1]] = old
        x[self.places] = self.x
        return x


@dataclass
class NamedEdges:
    """Edges before their nodes have been looked up in a table. Files are read into these without torch."""

    ids: Ids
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
    relation_names: Ids = ()
    end_names: Sequence[str] = ("", "")
    sides: Sequence[Sequence[int]] = ()
    """Where the format tells: the positions in `ids` of each side's nodes, those without edges included."""
    locate: Locate | None = None
    refusal: str = ""
    """The error to raise unless `weight` turns out to hold ratings."""
    reading: dict[str, Any] = field(default_factory=lambda: {"layout": "list"})
    """What the reader settled on, fit for JSON."""

    def names_on(self, side: int) -> list[Hashable]:
        """Return the names of the sources (0) or the targets (1) of a graph with two sides."""
        return [node.name for node in self.ids if isinstance(node, SideId) and node.side == side]


@dataclass(frozen=True)
class VectorOptions:
    """How to read a file of vectors. None leaves a choice to the reader."""

    id_column: str | None = None
    header: bool | None = None
    repeated: str | None = None
    encoding: str | None = None
    features: bool = False
    columns: str | None = None
    id_flag: str = "--id-column"
    columns_flag: str = "--vector-columns"

    @property
    def without_ids(self) -> bool:
        return (self.id_column or "").casefold() == "none"


@dataclass(frozen=True)
class EdgeOptions:
    """How to read a file of edges. None leaves a choice to the reader."""

    layout: str | None = None
    endpoints: tuple[str, str] | None = None
    weights: str | None = None
    negative: str | None = None
    header: bool | None = None
    encoding: str | None = None
    relations: str | None = None
    two_sided: bool | None = None
    like: dict[str, Any] = field(default_factory=dict)
    """An earlier file's `NamedEdges.reading`, in place of guesses."""
    known: Set[str] = frozenset()
    """The ids with a vector, which help to tell a header from an edge."""

    @property
    def has_columns(self) -> bool:
        return bool(self.endpoints or self.typed or (self.weights and not self.unweighted))

    @property
    def typed(self) -> bool:
        return (self.relations or "none").casefold() != "none"

    @property
    def unweighted(self) -> bool:
        return (self.weights or "").casefold() == "none"


def as_text(name: Hashable) -> str:
    """Return what two ids must share to be one node: 7 is "7", and an accent's encoding does not matter."""
    text = str(name)
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def find_rows(wanted: Iterable[Hashable], ids: Ids) -> np.ndarray:
    """Return the position in `ids` of each wanted id, or -1. An exact match comes before one as text."""
    exact = {name: row for row, name in enumerate(ids)}
    wanted = list(wanted)
    rows = np.array([exact.get(name, -1) for name in wanted], np.int64)
    missing = np.flatnonzero(rows < 0)
    if len(missing):
        by_text = {as_text(name): row for row, name in enumerate(ids)}
        rows[missing] = [by_text.get(as_text(wanted[at]), -1) for at in missing]
    return rows


def examples(ids: Ids) -> str:
    """Return the first few `ids` as a message quotes them."""
    return ", ".join(map(shown, ids[:3]))


def shown(value: object) -> str:
    """Return a value as a message quotes it: short, and with control characters escaped."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 60 else f"{text[:56]}...{text[-1]}"


def advice(read: Vectors | NamedEdges, in_python: str, on_the_command_line: str) -> str:
    """Return the wording that suits whoever gave `read`. Only a file has a layout, and comes with flags."""
    return on_the_command_line if read.layout else in_python


def counted(count: int, noun: str) -> str:
    """Return such as "1 node" or "1,200 nodes"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_real(x: np.ndarray) -> np.ndarray:
    """View a complex table, [rows, d], as a real one, [rows, 2 d]. A real one stays as it is."""
    return x.view(x.real.dtype)


def checked_vectors(table: Vectors, keep: str | None = None) -> Vectors:
    """Return `table` as finite floats with one row for each id. Of repeats, `keep` the "first" or "last"."""
    x = table.x
    if x.ndim != 2 or x.dtype.kind not in "fiubc":
        raise InputError(f"{table.origin}: expected a table of numbers, not {x.dtype} of shape {[*x.shape]}.")
    if 0 in x.shape:
        raise InputError(f"{table.origin}: holds no vectors.")
    if table.ids is not None and len(table.ids) != x.shape[0]:
        raise InputError(f"{table.origin}: has {len(table.ids):,} ids for {x.shape[0]:,} rows.")
    dtype = np.dtype(np.float32)
    if x.dtype.kind in "fc":
        most_bytes = 8 if x.dtype.kind == "f" else 16  # Torch has no longer numbers.
        dtype = np.dtype(f"{x.dtype.kind}{min(x.dtype.itemsize, most_bytes)}")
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
            f"{table.origin}, {table.locate(row)}: the vector{name} holds NaN, infinity or a number too "
            f"large for {dtype} ({bad.sum():,} in all). Remove a row to have its node embedded."
        )
    return replace(_without_repeats(replace(table, x=x), keep), locate=by_row)


def _without_repeats(table: Vectors, keep: str | None) -> Vectors:
    """Return `table` with each id once. Repeats that differ are refused unless `keep` says which."""
    if table.ids is None or len(set(table.ids)) == len(table.ids):
        return table
    row_of: dict[Hashable, int] = {}
    for row, name in enumerate(table.ids):
        earlier = row_of.setdefault(name, row)
        if keep == "last":
            row_of[name] = row
        elif keep is None and earlier != row and (table.x[[earlier]] != table.x[[row]]).sum():
            remedy = advice(table, "Remove one.", "Remove one, or see --repeated-ids.")
            raise InputError(
                f"{table.origin}, {table.locate(row)}: the id {shown(name)} is repeated with another vector "
                f"than on {table.locate(earlier)}. {remedy}"
            )
    dropped = counted(len(table.ids) - len(row_of), "row")
    note = f"left out {dropped} with a repeated id, keeping its {keep or 'first'} vector (see --repeated-ids)"
    return replace(table, ids=list(row_of), x=table.x[list(row_of.values())], notes=[*table.notes, note])


def checked_edges(edges: NamedEdges, negative: str | None, remedy: str) -> NamedEdges:
    """Return `edges` with finite weights. Negative ones are refused unless `negative` is "drop" or "abs".

    With "keep", that error, which ends in `remedy`, is left in `refusal`, since they may be ratings.
    """
    weight = edges.weight
    locate = edges.locate
    edges = replace(edges, locate=None)  # It may hold the file's whole text.
    if weight is None:
        return edges

    def fault(entry: int) -> str:
        source, target = (shown(edges.ids[end]) for end in edges.index[:, entry])
        place = locate(entry) if locate else f"edge {source} - {target}"
        return f"{edges.origin}, {place}: the weight {weight[entry]:g} is"

    bad = ~np.isfinite(weight)
    if bad.any():
        raise InputError(f"{fault(int(bad.argmax()))} not finite. Correct or remove it.")
    below = weight < 0
    if not below.any():
        return edges
    count = counted(int(below.sum()), "negative weight")
    if negative == "abs":
        return replace(edges, weight=np.abs(weight), notes=[*edges.notes, f"made {count} positive"])
    if negative == "drop":
        relation = None if edges.relation is None else edges.relation[~below]
        notes = [*edges.notes, f"dropped the edges of {count}"]
        return replace(
            edges, index=edges.index[:, ~below], weight=weight[~below], relation=relation, notes=notes
        )
    refusal = f"{fault(int(below.argmax()))} negative ({count} in all). {remedy}"
    if negative != "keep":
        raise InputError(refusal)
    return replace(edges, refusal=refusal)
