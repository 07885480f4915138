"""Edges in arrays and matrices, be they binary, Matrix Market or rows of text."""

import io
import re
from dataclasses import replace
from itertools import dropwhile, islice

import numpy as np
import scipy.io
import scipy.sparse

from ..named.graphs import from_ends, from_matrix, with_relations
from ..named.headers import is_id_name, like_weight, named_ends, two_kinds
from ..named.records import EdgeOptions, NamedEdges, shown
from . import limits
from .array_vectors import ID_KEYS
from .arrays import Arrays, describe, first_present, ids_as_text
from .cells import NUMBER, filled_length, is_counter, is_number, to_number
from .edge_columns import choose_relation, choose_weight, weights_in
from .source import Source, parsed_as
from .tables import checked_ids, delimited_table
from .text import Row, TextFile

_FEW = 5  # Columns, as a list of edges has.
_DOUBT = "may be a small matrix, or have an edge in each row. Pass --edge-layout matrix"

_VALUE = {"pattern": "", "integer": r"[+-]?\d+", "unsigned-integer": r"\d+", "real": NUMBER.replace(",", "")}
_EDGE_KEYS = ("edge_index", "edges", "edge_list", "edgelist", "edge")
_MATRIX_KEYS = ("matrix", "adjacency", "adj", "data")


def load_matrix_market(source: Source) -> tuple[scipy.sparse.coo_array, list[str]]:
    first, _, text = source.text().lstrip().partition("\n")
    banner = first.lower().replace("double", "real").split()[1:5]
    if len(banner) < 4 or banner[1] not in ("coordinate", "array") or banner[2] not in _VALUE:
        raise source.fault("expected a real, integer or pattern matrix: 'matrix coordinate real general'.", 1)
    sparse = banner[1] == "coordinate"
    text = re.sub(r"(?m)^ *[%#].*", "", text.replace("\t", " "))
    if not (size := re.match(r"\s*" + " +".join([r"\d{1,18}"] * (2 + sparse)) + " *$", text, re.M)):
        raise source.fault("expected the counts of rows, columns and entries under the banner.")
    # SciPy reads what it can of an entry such as 1,5 and drops the rest without a word.
    entry = " +".join(filter(None, [r"\d+"] * 2 * sparse + [_VALUE[banner[2]]]))
    if odd := re.compile(rf"(?m)^(?! *+(?:{entry})? *$).+").search(text, size.end()):
        raise source.fault(f"{shown(odd[0])} is not a valid entry.", 2 + text.count("\n", 0, odd.start()))
    (rows, columns, *entries), found = map(int, size[0].split()), len(re.findall(r"(?m)^ *\S", text)) - 1
    promised = entries[0] if sparse else rows * columns if banner[3] == "general" else rows * (rows + 1) // 2
    source.check_promise(promised, found)
    limits.check_nodes(max(rows, columns), found, source.name)
    with parsed_as("Matrix Market, whose ids count from 1", source.name):
        data = io.BytesIO(f"%%MatrixMarket {' '.join(banner)}\n{text}\n".encode())
        return scipy.sparse.coo_array(scipy.io.mmread(data)), banner


def read_matrix_market(source: Source, options: EdgeOptions) -> NamedEdges:
    matrix, banner = load_matrix_market(source)
    if banner[3] != "general" and not options.two_sided:
        matrix = scipy.sparse.tril(matrix)  # SciPy mirrors each entry.
    edges = from_matrix(matrix, source.name, [str(node + 1) for node in range(max(matrix.shape))])
    weight = None if banner[2] == "pattern" else edges.weight
    return replace(edges, weight=weight, layout=f"Matrix Market, {banner[2]}, ids from 1", first_id=1)


def read_text_matrix(text: TextFile, sample: list[Row], options: EdgeOptions) -> NamedEdges | None:
    """Read an adjacency matrix, with or without its nodes' names around it. None if it is not one."""
    source, forced, width = text.source, options.layout == "matrix", filled_length(sample[-1].cells)
    rows = list(dropwhile(lambda row: filled_length(row.cells) < min(width - 1, 2), sample))
    top, labels = rows[0].cells[: filled_length(rows[0].cells)], [row.cells[0] for row in rows[1:]]
    named = len(set(labels)) == len(labels) > 1 and set(labels) <= set(top[1 - width :])
    named |= forced and not (
        len(top) == width and top[0] and not is_id_name(top[0]) and is_number(rows[-1].cells[0])
    )
    has_words = not all(map(is_number, top))
    headed = named or has_words or (is_counter(top) and width > 3)
    body, size = rows[headed if options.header is None else options.header :], width - named
    names_columns = has_words and not named and (options.known.isdisjoint(top) or like_weight(top[-1]))
    if not body or size < 1 or not (forced or (not names_columns and _is_square(text, body, named, size))):
        return None
    table, blocks, names = delimited_table(text, None, body, [""] * width), [], []
    for block in table.blocks([0] * named, list(range(named, width))):
        names += block[:named]
        blocks.append(scipy.sparse.coo_array(np.array([column.to_numpy() for column in block[named:]]).T))
    matrix = scipy.sparse.vstack(blocks)
    if size <= _FEW and not (forced or headed or _is_no_list(matrix.toarray())):
        raise source.fault(f"{_DOUBT} or list.")
    row_ids, columns = ([str(node) for node in range(count)] for count in matrix.shape)
    columns = columns if body[0] is rows[0] else top[-size:]
    square = len(row_ids) == size and not options.two_sided
    row_ids = checked_ids(names, table).to_pylist() if named else columns if square else row_ids
    if len(set(columns)) < size or len(set(row_ids)) < len(row_ids):
        raise source.fault("the matrix must name each of its rows and columns once.", rows[0].line)
    text.note_titles(sample[: len(sample) - len(rows)])
    return replace(from_matrix(matrix, source.name, row_ids, columns), layout="matrix")


def _is_no_list(values: np.ndarray) -> bool:
    return 2 * (values != 0).sum() <= values.size or np.array_equal(values, values.T)


def _is_square(text: TextFile, body: list[Row], named: bool, size: int) -> bool:
    """A few edges with weights and times can be square by chance, and so can a complete adjacency list."""
    cells = [row.cells[named : named + size] for row in body]
    if size < 3 or len(body) > size or any(len(row) < size or not all(map(is_number, row)) for row in cells):
        return False
    hollow = not any(to_number(row[at]) for at, row in enumerate(cells))
    likely = hollow or (size > _FEW and any(len(set(row)) < size for row in cells))
    return likely and sum(1 for _ in islice(text.rows(body[0].line), size + 1)) == size


def read_array_edges(arrays: Arrays, source: Source, options: EdgeOptions) -> NamedEdges:
    key = next(iter(arrays)) if len(arrays) == 1 else first_present(_EDGE_KEYS + _MATRIX_KEYS, arrays)
    array = arrays[key] if key else np.empty(0)
    third, column = ("relation", options.relations) if options.typed else ("weight", options.weights)
    if column in ("2", "3") and array.shape[1:] == (3,):
        ends, key = np.delete(array, int(column) - 1, axis=1), "edges"
        is_whole = ends.dtype.kind == "f" and (ends == ends.round()).all()
        arrays = {key: ends.astype(int) if is_whole else ends, third: array[:, int(column) - 1]}
        array, options = ends, replace(options, relations=None, weights=None)
    is_narrow = isinstance(array, np.ndarray) and 2 < min(array.shape, default=0) <= _FEW
    if is_narrow and options.layout != "matrix" and not _is_no_list(array):
        raise source.fault(f"{_DOUBT}, or for three columns --relations 2 or 3, or --weights 3.")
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
