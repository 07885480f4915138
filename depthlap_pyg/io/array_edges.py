"""Edges in files of arrays."""

from dataclasses import replace

import numpy as np
import scipy.sparse

from ..named.graphs import from_ends, from_matrix, with_relations
from ..named.headers import like_weight, named_ends, two_kinds
from ..named.records import EdgeOptions, NamedEdges, shown
from . import limits
from .array_vectors import ID_KEYS
from .arrays import Arrays, describe, first_present, ids_as_text
from .edge_columns import choose_relation, choose_weight, weights_in
from .matrices import FEW_COLUMNS, MAY_BE_MATRIX, is_no_list
from .source import Source

_EDGE_KEYS = ("edge_index", "edges", "edge_list", "edgelist")
_MATRIX_KEYS = ("matrix", "adjacency", "adj", "data")


def read_array_edges(arrays: Arrays, source: Source, options: EdgeOptions) -> NamedEdges:
    key = next(iter(arrays)) if len(arrays) == 1 else first_present(_EDGE_KEYS + _MATRIX_KEYS, arrays)
    array = arrays[key] if key else np.empty(0)
    third, column = ("relation", options.relations) if options.typed else ("weight", options.weights)
    if column in ("2", "3") and array.shape[1:] == (3,):
        ends, key = np.delete(array, int(column) - 1, axis=1), "edges"
        is_whole = ends.dtype.kind == "f" and (ends == ends.round()).all()
        arrays = {key: ends.astype(int) if is_whole else ends, third: array[:, int(column) - 1]}
        array, options = ends, replace(options, relations=None, weights=None)
    is_narrow = isinstance(array, np.ndarray) and 2 < min(array.shape, default=0) <= FEW_COLUMNS
    if is_narrow and options.layout != "matrix" and not is_no_list(array):
        raise source.fault(f"{MAY_BE_MATRIX}, or for three columns --relations 2 or 3, or --weights 3.")
    is_matrix = scipy.sparse.issparse(array) or options.layout == "matrix" or min(array.shape, default=0) > 2
    if is_matrix and array.ndim == 2:
        edges = replace(from_matrix(array, source.name), layout="matrix")
    else:
        edges = _from_arrays_of_ends(arrays, key, source, options)
    edges = _with_all_nodes(edges, arrays, source)
    return replace(edges, ids=ids_as_text(edges.ids, source.name))


def _from_arrays_of_ends(arrays: Arrays, key: str | None, source: Source, options: EdgeOptions) -> NamedEdges:
    keys = list(arrays)
    pair = options.endpoints or [keys[column] for column in named_ends(keys) or two_kinds(keys) or ()]
    if pair and all(end in arrays and arrays[end].shape == (arrays[pair[0]].size,) for end in pair):
        ends = np.stack([arrays[end] for end in pair])
    elif key and not pair and arrays[key].ndim == 2 and 2 in arrays[key].shape:
        by_rows = arrays[key].shape[1] == 2 and (key not in ("edge_index", "tensor") or len(arrays[key]) != 2)
        ends, pair = arrays[key].T if by_rows else arrays[key], [key]
    else:
        wanted = "'edge_index' [2, E], 'edges' [E, 2], two arrays for --endpoints, or a matrix"
        raise source.fault(f"found no edges among {describe(arrays)}. Save {wanted}.")
    # A node's attribute may have one entry for each edge by chance.
    fitting = [k for k in keys if arrays[k].size == ends.shape[1] and (k.startswith("edge") or pair[1:])]
    rest = {k for k in keys if k in fitting or like_weight(k) or k == options.weights} - {*pair, *ID_KEYS}
    sample = {c: list(map(str, arrays[k].ravel()[:1000].tolist())) for c, k in enumerate(keys) if k in rest}
    relation = choose_relation(keys, source, options)
    column = choose_weight(keys, {c: sample[c] for c in sample if c != relation}, source, options)
    edges = from_ends(ends, None if column is None else arrays[keys[column]].ravel(), source.name)
    if relation is not None:
        edges = with_relations(edges, ids_as_text(arrays[keys[relation]], source.name))
    layout = f"ends in {' and '.join(map(shown, pair))}, {weights_in(column, keys)}"
    return replace(edges, layout=layout, end_names=pair)


def _with_all_nodes(edges: NamedEdges, arrays: Arrays, source: Source) -> NamedEdges:
    """Apply `ids`, which names the nodes that the edges number, or `num_nodes`."""
    id_key = first_present(ID_KEYS[:4], arrays)
    declared = arrays.get("num_nodes", np.empty(0))
    numbers = np.array(edges.ids, None if edges.ids else np.int64)
    if numbers.dtype.kind not in "iu" or not (id_key or (declared.size == 1 and declared.dtype.kind in "iu")):
        return edges
    count = arrays[id_key].size if id_key else int(declared.item())
    limits.check_nodes(count, edges.index.shape[1], edges.origin)
    if len(numbers) and (numbers[0] < 0 or numbers[-1] >= count):
        cause = f"the edges number their nodes from {numbers[0]} to {numbers[-1]}"
        raise source.fault(f"{cause}, but {id_key or 'num_nodes'!r} allows 0 to {count - 1}.")
    ids = arrays[id_key].ravel().tolist() if id_key else range(count)
    return replace(edges, ids=ids, index=numbers[edges.index])
