"""The way back: from the rows of a prediction to the containers that the caller's tables came in."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.embedded_graph import Block, EmbeddedGraph, as_complex, as_real
from ..errors import UnreachedWarning, warn
from ..inference.result import Prediction, with_error_column
from ..named.containers import as_array, grown_like, is_a, spelled_like
from ..named.records import NewRows, counted, shown
from ..utils import checks
from ..utils.waits import marked

_UNCERTAIN_SHARE = 0.5  # Of the error of guessing the mean row.
_SAMPLED_ROWS = 20_000


class Share(NamedTuple):
    """The part of a prediction that is about the nodes of one block."""

    result: Prediction
    block: Block
    chosen: Tensor | slice  # Their places in the prediction.

    def rows(self, error_column: bool = False) -> Tensor:
        """Return their rows in the columns and the dtype of their own table, perhaps with an error column."""
        own, is_complex = as_real(self.block.table.x[:0])
        rows = as_real(self.result.x)[0][self.chosen, self.block.columns]
        rows = rows.to(checks.tensor("x", own).dtype).contiguous()
        if is_complex:
            rows = as_complex(rows)
        return with_error_column(rows, self.variance(), self.result.to_means) if error_column else rows

    def variance(self) -> Tensor:
        """Return their expected squared error, as a mean over the columns of their own table."""
        width = as_real(self.result.x)[0].size(1)
        return self.block.own_variance(self.result.variance[self.chosen], width)


def like_the_tables(graph: EmbeddedGraph, values: Sequence[Any]) -> Any:
    """Return a value for each block as the tables came: alone, as a pair, or as a dict by node type."""
    if not graph.type_keys:
        return values[0]
    return dict(zip(graph.type_keys, values, strict=True)) if graph.names is None else tuple(values)


def in_container(graph: EmbeddedGraph, block: Block, new: NewRows, only_new: bool) -> Any:
    """Return the table of a `block` with the `new` rows, or those alone, in a container like the caller's.

    A side that had no table gets the kind of container of one that had.
    """
    example = block.table.container
    if example is None:
        other = next(one.table for one in graph.blocks if one.table.container is not None)
        example = other.container
        only_new = True
        if block.table.ids is not None and other.ids is None:  # An array cannot hold names.
            example = {"": example[0]}
        elif is_a(example, "pandas", "DataFrame"):
            example = example.iloc[:0].reset_index(drop=True)
    return grown_like(example, block.table, new, only_new)


def handed_back(graph: EmbeddedGraph, result: Prediction, only_new: bool) -> Prediction:
    """Return `result`, which has all nodes or `only_new` ones, in the form of the graph's tables."""
    if graph.names is None and not graph.type_keys:
        return result
    return _ByTable(graph, result, only_new)


class _ByTable(Prediction):
    """A `Prediction` for tables with names, a pair of tables or a dict of them. See `DepthLap.predict`."""

    def __init__(self, graph: EmbeddedGraph, result: Prediction, only_new: bool) -> None:
        self._graph = graph
        self._result = result
        ids = marked(graph.new) if only_new else torch.arange(graph.num_nodes, device=graph.x.device)
        self._shares = [Share(result, block, _places_in(block, ids)) for block in graph.blocks]
        self._ids = [ids[share.chosen] - share.block.rows.start for share in self._shares]
        self.x = self._tables(error_column=False)
        self.reached = like_the_tables(graph, [result.reached[share.chosen] for share in self._shares])
        self.n_id = like_the_tables(graph, self._ids)

    @property
    def variance(self) -> Any:
        return like_the_tables(self._graph, [share.variance() for share in self._shares])

    @property
    def disagreement(self) -> float:
        return self._result.disagreement

    def with_error_column(self) -> Any:
        return self._tables(error_column=True)

    def _tables(self, error_column: bool) -> Any:
        """Return the rows, perhaps with an error column, in containers like the caller's."""
        tables = []
        for share, ids in zip(self._shares, self._ids, strict=True):
            rows = share.rows(error_column)
            if not isinstance(share.block.table.x, Tensor):
                new = NewRows(
                    _names(self._graph, share.block, ids.tolist()), as_array(ids), as_array(rows), {}
                )
                rows = in_container(self._graph, share.block, new, only_new=True)
            tables.append(rows)
        return like_the_tables(self._graph, tables)

    def __repr__(self) -> str:
        return repr(self._result)


def new_rows(
    graph: EmbeddedGraph, result: Prediction, refreshed: Tensor, error_column: bool, uses_features: bool
) -> list[NewRows]:
    """Return each block's inferred rows with a report on them, and warn of the nodes that were not reached.

    `result` has a row for each node that is new in `graph` or marked in `refreshed`, [N]. A refreshed node
    that was not reached is left out, and so keeps its vector.
    """
    ids = marked(graph.new | refreshed)
    is_new = graph.new[ids]
    report = {"reached": result.reached}
    is_placed = result.reached
    if graph.features is not None and uses_features:
        report["from_features"] = ~result.reached & graph.features.present(ids)
        is_placed = is_placed | (is_new & report["from_features"])
    for chosen, noun, outcome in (
        (~is_placed & is_new, "new node", "cannot reach a trained vector. Give them an edge to one"),
        (
            is_placed & ~result.reached,
            "new node",
            "got a vector from features, as no path leads to a trained one",
        ),
        (~is_placed & ~is_new, "node", "kept the old vector, as no path leads to another to refresh it from"),
    ):
        if bool(chosen.any()):
            first = int(ids[chosen][0])
            example = graph.row_name(first) if graph.names is None else shown(graph.names[first])
            warn(f"{counted(int(chosen.sum()), noun)}, such as {example}, {outcome}.", UnreachedWarning)

    found = []
    for block in graph.blocks:
        places = torch.arange(len(ids), device=ids.device)[_places_in(block, ids)]
        share = Share(result, block, places[(result.reached | is_new)[places]])
        rows = as_array(share.rows(error_column))
        own = {"variance": share.variance()} | {name: marks[share.chosen] for name, marks in report.items()}
        bound = _UNCERTAIN_SHARE * _error_of_the_mean(block.table.x if len(block.table.x) else share.rows())
        own["uncertain"] = ~is_placed[share.chosen] | (own["variance"] > bound)
        own_ids = as_array(ids[share.chosen] - block.rows.start)
        columns = {name: as_array(values) for name, values in own.items()}
        found.append(
            NewRows(_names(graph, block, own_ids.tolist()), own_ids, rows, columns, result.disagreement)
        )
    return found


def _places_in(block: Block, ids: Tensor) -> slice:
    """Return where the nodes of a `block` lie among ascending `ids`."""
    return slice(*torch.searchsorted(ids, ids.new_tensor([block.rows.start, block.rows.stop])).tolist())


def _names(graph: EmbeddedGraph, block: Block, ids: list[int]) -> list[Hashable]:
    """Return the names of a block's nodes `ids`, spelled as those of its table are."""
    names = graph.names_in(block)
    return spelled_like([names[node] for node in ids], block.table.row_ids)


def _error_of_the_mean(x: Tensor | np.ndarray) -> float:
    """Return the squared error per column of guessing the mean row of the table `x` for every node."""
    sample = as_array(as_real(x[:: len(x) // _SAMPLED_ROWS + 1])[0]).astype(np.float64)
    trained = sample[sample.any(axis=1) & np.isfinite(sample).all(axis=1)]
    return float(trained.var(axis=0).mean()) if len(trained) else 0.0
