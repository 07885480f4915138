"""Edges in files of arrays."""

from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..named.graphs import from_ends, from_matrix
from ..named.headers import named_ends
from ..named.records import EdgeOptions, NamedEdges, checked_edges, shown
from . import limits
from .arrays import Arrays, as_sparse, describe, first_present, ids_as_text, load_arrays
from .source import Source

_EDGE_KEYS = ("edge_index", "edges", "edge_list", "edgelist")
_WEIGHT_KEYS = ("edge_weight", "edge_weights", "weight", "weights")


def read_array_edges(source: Source, options: EdgeOptions) -> NamedEdges:
    arrays = load_arrays(source)
    if (matrix := as_sparse(arrays, source.name)) is not None:
        edges = replace(from_matrix(matrix, source.name), layout="SciPy sparse matrix")
    else:
        ends, keys = _find_ends(arrays, source, options)
        weight_key = _weight_key(arrays, source, options)
        edges = from_ends(ends, arrays[weight_key] if weight_key else None, source.name)
        edges = _with_all_nodes(edges, arrays, ends.dtype.kind in "iu")
        edges.layout = f"ends in {keys}, " + (
            f"weights in {shown(weight_key)}" if weight_key else "no weights"
        )
    if options.unweighted:
        edges.weight = None
    edges = replace(edges, ids=ids_as_text(edges.ids, source.name), notes=source.notes)
    return checked_edges(edges, negative=options.negative)


def _find_ends(arrays: Arrays, source: Source, options: EdgeOptions) -> tuple[np.ndarray, str]:
    keys = list(arrays)
    named = named_ends(keys)
    pair = options.endpoints or (named and (keys[named[0]], keys[named[1]]))
    if pair and all(key in arrays and arrays[key].shape == (arrays[pair[0]].size,) for key in pair):
        return np.stack([arrays[key] for key in pair]), " and ".join(map(shown, pair))
    key = keys[0] if len(keys) == 1 else first_present(_EDGE_KEYS, arrays)
    if key and not pair and arrays[key].ndim == 2 and 2 in arrays[key].shape:
        by_rows = arrays[key].shape[1] == 2 and (key != "edge_index" or len(arrays[key]) != 2)
        return arrays[key].T if by_rows else arrays[key], shown(key)
    raise InputError(
        f"{source.name}: found no edges among {describe(arrays)}. Save them as 'edge_index' [2, E], as "
        "'edges' [E, 2], as two arrays that --endpoints names, or with scipy.sparse.save_npz."
    )


def _weight_key(arrays: Arrays, source: Source, options: EdgeOptions) -> str | None:
    if options.unweighted:
        return None
    if options.weights is not None and options.weights not in arrays:
        raise InputError(
            f"{source.name}: --weights asks for {shown(options.weights)}, but it has {describe(arrays)}."
        )
    key = options.weights or first_present(_WEIGHT_KEYS, arrays)
    if key is None and "edge_attr" in arrays:
        source.notes.append("ignored the array 'edge_attr' (see --weights)")
    return key


def _with_all_nodes(edges: NamedEdges, arrays: Arrays, numbered: bool) -> NamedEdges:
    """Apply `ids`, which names the nodes that the edges number, or `num_nodes`."""
    id_key = first_present(("ids", "node_ids", "names"), arrays)
    declared = arrays.get("num_nodes", np.empty(0))
    if not numbered or not (id_key or (declared.size == 1 and declared.dtype.kind in "iu")):
        return edges
    count = arrays[id_key].size if id_key else int(declared.item())
    limits.check_nodes(count, edges.index.shape[1], edges.origin)
    numbers = np.array(edges.ids, np.int64)
    if len(numbers) and (numbers[0] < 0 or numbers[-1] >= count):
        raise InputError(
            f"{edges.origin}: the edges number their nodes from {numbers[0]} to {numbers[-1]}, "
            f"but {id_key or 'num_nodes'!r} allows 0 to {count - 1}."
        )
    return replace(
        edges, ids=arrays[id_key].ravel().tolist() if id_key else range(count), index=numbers[edges.index]
    )
