"""A model's tables as one row for each node, and the way back."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData

from ..errors import InputError
from ..transforms import pyg_data
from ..transforms.flat_graph import Block, FlatGraph
from ..utils import checks
from .classes import Tables


@dataclass(frozen=True)
class Share:
    """The part of the new rows, `rows[nodes, columns]`, that one table holds at its `ids`."""

    table: nn.Embedding
    ids: Tensor
    nodes: slice
    columns: slice


class Layout:
    def __init__(self, tables: Tables) -> None:
        given: Any = (
            tables.embeddings if isinstance(tables.embeddings, Mapping) else {None: tables.embeddings}
        )
        self.of_type = {key: _checked(key, value) for key, value in given.items()}
        self.tables = [*dict.fromkeys(table for own in self.of_type.values() for table in own)]
        self.sizes = tables.sizes or {key: len(own[0].weight) for key, own in self.of_type.items()}
        self._norm, self._end_to_end = tables.norm, tables.sizes is not None
        distinct = {id(table.weight) for table in self.tables}
        if not distinct or (not self._end_to_end and len(distinct) < sum(map(len, self.of_type.values()))):
            raise InputError(
                "Each node type needs a table of its own. Pass a shared one alone, with one graph."
            )
        if tables.score and None not in given:
            raise InputError("A score cannot go with node types. Leave it out, and the loss will judge.")
        self.device = self.tables[0].weight.device

    def masks(self, data: Data | HeteroData) -> dict[nn.Embedding, Tensor]:
        """Which rows of each grown table are new."""
        of_type = {key: pyg_data.node_store(data, key).new_mask for key in self.sizes}
        if not self._end_to_end:
            return {table: of_type[key] for key, own in self.of_type.items() for table in own}
        joined, nodes = torch.cat([*of_type.values()]), sum(self.sizes.values())
        return {table: nn.functional.pad(joined, (0, len(table.weight) - nodes)) for table in self.tables}

    def flattened(self, data: Data | HeteroData) -> tuple[FlatGraph, list[Block]]:
        """The graph with the grown tables' rows. All nodes of a type without a table are unknown in it."""
        data = copy.copy(data)
        for key in self.sizes:
            pyg_data.node_store(data, key).x = self._rows(data, key)
        features = "features" if any("features" in store for store in data.node_stores) else None
        return pyg_data.read(data, pyg_data.Attributes("x", "new_mask", features))

    def _rows(self, data: Data | HeteroData, key: str | None) -> Tensor:
        """A type's rows in the grown tables, as the model uses them. A padding row is no evidence."""
        start, count, parts = self._start(data, key), pyg_data.node_store(data, key).num_nodes, []
        for table in self.of_type[key]:
            x = table.weight.detach()
            if table.padding_idx is not None:
                x = x.index_fill(0, torch.tensor(table.padding_idx, device=x.device), 0)
            parts.append(x[start : start + count])
        x = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        if self._norm is None:
            return x
        length = x.norm(self._norm, dim=1, keepdim=True)
        return x * (length[length > 0].median() / length).nan_to_num(posinf=0)

    def shares(self, data: Data | HeteroData, blocks: list[Block], new: Tensor) -> list[Share]:
        found = []
        for block in (block for block in blocks if block.key in self.of_type):
            ids = self._start(data, block.key) + new[block.rows].nonzero().view(-1)
            first, column = int(new[: block.rows.start].sum()), block.columns.start
            for table in self.of_type[block.key]:
                columns = slice(column, column := column + table.weight.size(1))
                found.append(Share(table, ids, slice(first, first + len(ids)), columns))
        return [share for share in found if len(share.ids)]

    def _start(self, data: Data | HeteroData, key: str | None) -> int:
        keys = list[Any](self.sizes)
        return sum(data[earlier].num_nodes for earlier in keys[: keys.index(key)]) if self._end_to_end else 0


def write(shares: list[Share], rows: Tensor) -> None:
    for share in shares:
        share.table.weight.data[share.ids] = rows[share.nodes, share.columns].to(share.table.weight)


def _checked(key: str | None, given: Any) -> list[nn.Embedding]:
    tables = [*given] if isinstance(given, list | tuple) else [given]
    with pyg_data.blaming(key):
        for table in tables:
            if not isinstance(table, nn.Embedding) or not isinstance(table.weight, nn.Parameter):
                raise InputError(
                    f"A table must be an nn.Embedding whose weight is a parameter, but is "
                    f"{checks.describe(table)}. Wrap a tensor with nn.Embedding.from_pretrained."
                )
            checks.table("The table", table.weight)
        if len({len(table.weight) for table in tables}) != 1:
            raise InputError("Tables that make one row side by side must have the same number of rows.")
    return tables
