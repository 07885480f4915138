"""A model's tables as one row for each node, and the way back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData

from ..data.embedded_graph import Block, EmbeddedGraph, Key
from ..errors import InputError
from ..reading.graphs import blaming
from ..reading.pyg_data import node_store
from ..utils.waits import marked
from .description import Tables, as_list
from .resizing import RowMap
from .table import Table

_MOST_VARIANCE_OF_A_BIAS = 0.5  # As a share of that of all other columns together.
_SAMPLED_ROWS = 10_000


@dataclass(frozen=True)
class Share:
    """The part of the new rows, `rows[nodes, columns]`, that one table holds at its `ids`.

    Inference sees the table's entries divided by `unit`, which is 1 unless it is a bias on a large scale.
    """

    table: Table
    ids: Tensor
    nodes: slice
    columns: slice
    unit: float = 1.0

    def in_own_unit(self, rows: Tensor) -> Tensor:
        """This table's columns of some `rows`, [rows, columns], as it stores them."""
        own = rows[:, self.columns]
        return own if self.unit == 1 else own * self.unit


class Layout:
    """The checked tables of a model, by node type.

    Attributes:
        description: What the model's class says of itself.
        in_row: For each type, the trained tables, whose columns make a node's row side by side.
        beside_row: For each type, the other tensors with an entry for each node, such as buffers.
        relations: The tables with a row for each relation.
        sizes: How many rows each type has before it grows.
        device: Where the first table lies.
    """

    def __init__(self, description: Tables) -> None:
        self.description = description
        self.in_row: dict[Key, list[Table]] = {}
        self.beside_row: dict[Key, list[Table]] = {}
        self.sizes: dict[Key, int] = {}
        given = description.embeddings
        for key, own in given.items() if isinstance(given, Mapping) else [(None, given)]:
            with blaming(key):
                tables = [self._checked(one) for one in as_list(own)]
                self.in_row[key] = _making_the_row(tables)
            self.beside_row[key] = [table for table in tables if table not in self.in_row[key]]
            self.sizes[key] = len(tables[0])
        if description.sizes is not None:
            self.sizes = dict(description.sizes.items())
        self.relations = [self._checked(one) for one in description.relations]

        if not self.tensors or (description.sizes is None and len(set(self.tensors)) < len(self.tensors)):
            raise InputError(
                "Each node type needs a table of its own. Pass a shared one alone, with one graph."
            )
        if description.score and None not in self.sizes:
            raise InputError("A score cannot go with node types. Leave it out, and the loss will judge.")
        self.device = self.tensors[0].device
        self._units = {bias: unit for key in self.in_row for bias, unit in self._units_of_biases(key).items()}
        vector_widths = {sum(table.width for table in self._vectors(key)) for key in self.in_row}
        self._pairs_biases = len(self.in_row) > 1 and len(vector_widths) == 1 and description.sizes is None

    @property
    def tensors(self) -> list[Tensor]:
        """All tensors that have an entry for each node of some type."""
        return [table.tensor for key in self.in_row for table in self._tables_of(key)]

    @property
    def width(self) -> int:
        """The most columns that a type's row has."""
        return max(sum(table.width for table in self._columns_of(key)) for key in self.in_row)

    def biases(self, key: Key) -> list[Table]:
        """Those tables in a type's row that have one column, if there is a wider one too."""
        narrow = [table for table in self.in_row[key] if table.width == 1]
        return narrow if len(narrow) < len(self.in_row[key]) else []

    def is_bias(self, graph: EmbeddedGraph) -> Tensor | None:
        """Which of the `graph`'s columns are biases, as [columns]. None with node types, or if none is."""
        if None not in self.in_row or not self.biases(None):
            return None
        marks = [table in self._units for table in self.in_row[None] for _ in range(table.width)]
        return torch.tensor(marks, device=graph.x.device)

    def units(self, graph: EmbeddedGraph) -> Tensor:
        """What the entries in each column of a `graph` without node types were divided by, as [columns]."""
        units = [self._units.get(table, 1.0) for table in self.in_row[None] for _ in range(table.width)]
        return torch.tensor(units, device=graph.x.device)

    def _vectors(self, key: Key) -> list[Table]:
        return [table for table in self.in_row[key] if table not in self.biases(key)]

    def _columns_of(self, key: Key) -> list[Table]:
        """The tables whose columns make a type's row, in order.

        Where types are equally wide but for their biases, each bias has a column in all of them. In the other
        types it is constant, so that an inner product of two rows adds both biases.
        """
        if not self._pairs_biases:
            return self.in_row[key]
        return self._vectors(key) + list(self._units)

    def row_map(self, data: Data | HeteroData, key: Key) -> RowMap:
        """Where the rows of one type go in the grown graph `data`."""
        return RowMap.of_mask(node_store(data, key).new_mask, self.sizes[key])

    def row_maps(self, data: Data | HeteroData, gets_a_row: Mapping[Key, Tensor]) -> dict[Tensor, RowMap]:
        """Where the rows of each tensor go in the grown graph `data`.

        `gets_a_row` marks each type's new nodes, and those whose rows are replaced but not their buffers.
        """
        beside = {key: self.row_map(data, key) for key in self.sizes}
        of_type = {key: replace(beside[key], new_mask=gets_a_row[key]) for key in self.sizes}
        if self.description.sizes is None:
            maps = {table.tensor: of_type[key] for key in self.sizes for table in self.in_row[key]}
            return maps | {table.tensor: beside[key] for key in self.sizes for table in self.beside_row[key]}
        maps = {}
        for tensor in self.tensors:
            num_further = len(tensor) - sum(self.sizes.values())
            further = RowMap.appending(num_further, num_further, self.device)
            maps[tensor] = RowMap.end_to_end([*of_type.values(), further])
        return maps

    def shares(self, data: Data | HeteroData, blocks: Sequence[Block], new_mask: Tensor) -> list[Share]:
        """Which table holds which part of the new rows. `new_mask` covers the nodes of all blocks."""
        found = []
        for block in blocks:
            if block.key not in self.in_row or not bool(new_mask[block.rows].any()):
                continue
            ids = self.first_row(data, block.key) + marked(new_mask[block.rows])
            first_node = int(new_mask[: block.rows.start].sum())
            nodes = slice(first_node, first_node + len(ids))
            column = block.columns.start
            for table in self._columns_of(block.key):
                columns = slice(column, column + table.width)
                if table in self.in_row[block.key]:
                    found.append(Share(table, ids, nodes, columns, self._units.get(table, 1.0)))
                column += table.width
        return found

    def first_row(self, data: Data | HeteroData, key: Key) -> int:
        """Where a type's rows begin in its grown tables."""
        return sum(data[earlier].num_nodes for earlier in self._types_ahead_of(key))

    def _types_ahead_of(self, key: Key) -> list[Key]:
        """The types whose rows come first in a table that this type shares."""
        keys = list(self.sizes)
        return [] if self.description.sizes is None else keys[: keys.index(key)]

    def _tables_of(self, key: Key) -> list[Table]:
        return self.in_row[key] + self.beside_row[key]

    def _checked(self, given: object) -> Table:
        constraints = self.description.constraints or {}
        return Table.of(given, next((rule for table, rule in constraints.items() if table is given), None))

    def old_rows(self, key: Key, new_mask: Tensor | None) -> Tensor:
        """A type's rows as the model uses them, as [rows, columns], with each bias over its unit.

        If its `new_mask` puts new nodes among them, those get rows of zeros. Call it before any resizing.
        """
        start = sum(self.sizes[earlier] for earlier in self._types_ahead_of(key))
        own_rows = slice(start, start + self.sizes[key])
        pieces = {table: table.as_looked_up()[own_rows].to(self.device) for table in self.in_row[key]}
        biases = self.biases(key)
        if self.description.norm is not None:
            vectors = {table: piece for table, piece in pieces.items() if table not in biases}
            factor = _to_median_length(torch.cat([*vectors.values()], 1), self.description.norm)
            pieces |= {table: piece * factor for table, piece in vectors.items()}
        pieces |= {bias: pieces[bias] / self._units[bias] for bias in biases}
        like = next(iter(pieces.values()))
        columns = [
            pieces[table] if table in pieces else like.new_full((len(like), 1), self._units[table])
            for table in self._columns_of(key)
        ]
        rows = columns[0] if len(columns) == 1 else torch.cat(columns, 1)
        if new_mask is None:
            return rows
        row_map = RowMap.of_mask(new_mask, len(rows))
        return row_map.spread(rows) if row_map.lengthens and not row_map.only_appends else rows

    def _units_of_biases(self, key: Key) -> dict[Table, float]:
        """What to divide each bias by for inference, so that one on a large scale does not drown the row."""
        biases = self.biases(key)
        if not biases:
            return {}
        vector_variance = sum(_variance(table) for table in self.in_row[key] if table not in biases)
        if not vector_variance > 0:
            return dict.fromkeys(biases, 1.0)
        most = _MOST_VARIANCE_OF_A_BIAS * vector_variance
        return {bias: max(1.0, _variance(bias) / most) ** 0.5 for bias in biases}


def constrained(shares: list[Share], rows: Tensor) -> Tensor:
    """The nearest rows to the new `rows`, of shape [new nodes, columns], that the tables allow."""
    allowed = rows.clone()
    for share in shares:
        own = share.table.constrained(share.in_own_unit(rows[share.nodes]))
        allowed[share.nodes, share.columns] = own / share.unit
    return allowed


def write(shares: list[Share], rows: Tensor) -> None:
    """Store the new `rows`, of shape [new nodes, columns], in the tables."""
    for share in shares:
        share.table.write(share.ids, share.in_own_unit(rows[share.nodes]))


def _making_the_row(tables: list[Table]) -> list[Table]:
    """The trained ones among a type's tables. Buffers count only if no parameter is wider than a bias."""
    if len({len(table) for table in tables}) != 1:
        raise InputError("Tables that make one row side by side must have the same number of rows.")
    numeric = [table for table in tables if table.holds_numbers]
    if not numeric:
        raise InputError("A table must hold floating-point numbers. Convert integers with .float().")
    parameters = [table for table in numeric if isinstance(table.tensor, nn.Parameter)]
    if any(table.width > 1 for table in parameters):
        return parameters
    return [table for table in numeric if table in parameters or table.width > 1] or numeric


def _to_median_length(rows: Tensor, norm: float) -> Tensor:
    """The factors, as [rows, 1], that give all `rows` their median length. A row of zeros gets 0."""
    length = rows.norm(norm, dim=1, keepdim=True, dtype=torch.promote_types(rows.dtype, torch.float32))
    return (length[length > 0].median() / length).nan_to_num(posinf=0)


def _variance(table: Table) -> float:
    """The sum of the variances of a table's columns, on a sample of its rows."""
    sample = table.tensor.detach()[:: len(table) // _SAMPLED_ROWS + 1]
    return float(table.as_columns(sample).double().var(0, correction=0).sum())
