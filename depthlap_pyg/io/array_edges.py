"""Edges among a file's arrays: an adjacency matrix, an array of pairs, or an array for each end."""

from dataclasses import replace

import numpy as np
import scipy.sparse

from ..named.graphs import from_ends, from_matrix, with_relations
from ..named.headers import like_weight, named_ends, two_kinds
from ..named.records import EdgeOptions, NamedEdges, shown
from . import limits
from .array_vectors import ID_KEYS, NODE_NAME_KEYS
from .arrays import Arrays, describe, first_present, ids_as_text
from .source import Source
from .text_matrix import MATRIX_OR_LIST, MOST_COLUMNS_OF_A_LIST, is_surely_matrix
from .weights import choose_relation, choose_weight, weights_in

_EDGE_KEYS = ("edge_index", "edges", "edge_list", "edgelist", "edge")
_MATRIX_KEYS = ("matrix", "adjacency", "adj", "data")
_KEYS_WITH_A_ROW_PER_END = ("edge_index", "tensor")
"""Under these keys, a [2, 2] array is read as PyG's `edge_index`."""
_SAMPLED_EDGES = 1000


def read_array_edges(arrays: Arrays, source: Source, options: EdgeOptions) -> NamedEdges:
    """Read the edges in a file's only array, in one with a usual name, or in one for each end."""
    key = next(iter(arrays)) if len(arrays) == 1 else first_present(_EDGE_KEYS + _MATRIX_KEYS, arrays)
    array = arrays[key] if key else np.empty(0)
    flagged_column = options.relations if options.typed else options.weights
    if flagged_column in ("2", "3") and array.shape[1:] == (3,):
        role = "relation" if options.typed else "weight"
        arrays = _split_off_column(array, int(flagged_column) - 1, role)
        edges = _from_arrays_of_ends(arrays, "edges", source, replace(options, relations=None, weights=None))
    elif _is_matrix(array, source, options):
        edges = replace(from_matrix(array, source.name), layout="matrix")
    else:
        edges = _from_arrays_of_ends(arrays, key, source, options)
    edges = _with_all_nodes(edges, arrays, source)
    return replace(edges, ids=ids_as_text(edges.ids, source.name))


def _split_off_column(array: np.ndarray, column: int, role: str) -> Arrays:
    """Return an [E, 3] array as "edges" [E, 2], and its `column` [E] under the key `role`."""
    ends = np.delete(array, column, axis=1)
    if ends.dtype.kind == "f" and (ends == ends.round()).all():  # They are floats for the weights' sake.
        ends = ends.astype(int)
    return {"edges": ends, role: array[:, column]}


def _is_matrix(array: np.ndarray | scipy.sparse.sparray, source: Source, options: EdgeOptions) -> bool:
    """Tell whether an array is an adjacency matrix. Refuse a narrow one that may as well list edges."""
    if scipy.sparse.issparse(array) or options.layout == "matrix":
        return array.ndim == 2
    shortest_side = min(array.shape, default=0)
    if 2 < shortest_side <= MOST_COLUMNS_OF_A_LIST and not is_surely_matrix(array):
        raise source.fault(f"{MATRIX_OR_LIST}, or for three columns --relations 2 or 3, or --weights 3.")
    return array.ndim == 2 and shortest_side > 2


def _from_arrays_of_ends(arrays: Arrays, key: str | None, source: Source, options: EdgeOptions) -> NamedEdges:
    """Read edges whose ends are in two arrays or in the array `key`, with any weights and relations."""
    keys = list(arrays)
    end_keys, ends = _find_ends(arrays, key, source, options)
    relation = choose_relation(keys, source, options)

    others = {}
    for position, name in enumerate(keys):
        # Beside `edge_index` there may be arrays for the nodes, which can be as long as the edges by chance.
        is_for_edges = name.startswith("edge") or len(end_keys) == 2
        fits = is_for_edges and arrays[name].size == ends.shape[1]
        is_taken = name in end_keys or name in ID_KEYS or position == relation
        if not is_taken and (fits or like_weight(name) or name == options.weights):
            others[position] = [str(value) for value in arrays[name].ravel()[:_SAMPLED_EDGES].tolist()]
    weight = choose_weight(keys, others, source, options)

    edges = from_ends(ends, None if weight is None else arrays[keys[weight]].ravel(), source.name)
    if relation is not None:
        edges = with_relations(edges, ids_as_text(arrays[keys[relation]], source.name))
    layout = f"ends in {' and '.join(map(shown, end_keys))}, {weights_in(weight, keys)}"
    return replace(edges, layout=layout, end_names=end_keys)


def _find_ends(
    arrays: Arrays, key: str | None, source: Source, options: EdgeOptions
) -> tuple[list[str], np.ndarray]:
    """Return the keys of the one or two arrays that hold the ends, and those as a [2, E] array."""
    keys = list(arrays)
    if options.endpoints:
        pair = list(options.endpoints)
    else:
        pair = [keys[position] for position in named_ends(keys) or two_kinds(keys) or ()]
    if pair:
        ends = [arrays[name] for name in pair if name in arrays]
        if len(ends) == 2 and all(end.shape == (ends[0].size,) for end in ends):
            return pair, np.stack(ends)
    elif key and arrays[key].ndim == 2 and 2 in arrays[key].shape:
        num_rows, num_columns = arrays[key].shape
        has_row_per_end = num_rows == 2 and (num_columns != 2 or key in _KEYS_WITH_A_ROW_PER_END)
        return [key], arrays[key] if has_row_per_end else arrays[key].T
    wanted = "'edge_index' [2, E], 'edges' [E, 2], two arrays for --endpoints, or a matrix"
    raise source.fault(f"found no edges among {describe(arrays)}. Save {wanted}.")


def _with_all_nodes(edges: NamedEdges, arrays: Arrays, source: Source) -> NamedEdges:
    """Give edges between numbers the file's names for those, or add the nodes that `num_nodes` declares."""
    names_key = first_present(NODE_NAME_KEYS, arrays)
    declared = arrays.get("num_nodes", np.empty(0))
    declares_count = declared.size == 1 and declared.dtype.kind in "iu"
    if not names_key and not declares_count:
        return edges
    numbers = np.array(edges.ids) if edges.ids else np.empty(0, np.int64)  # They are sorted.
    if numbers.dtype.kind not in "iu":
        return edges
    count = arrays[names_key].size if names_key else int(declared.item())
    limits.check_nodes(count, edges.index.shape[1], edges.origin)
    if len(numbers) and (numbers[0] < 0 or numbers[-1] >= count):
        cause = f"the edges number their nodes from {numbers[0]} to {numbers[-1]}"
        raise source.fault(f"{cause}, but {names_key or 'num_nodes'!r} allows 0 to {count - 1}.")
    ids = arrays[names_key].ravel().tolist() if names_key else range(count)
    return replace(edges, ids=ids, index=numbers[edges.index])
