"""A table of columns as edges: which columns hold the two ends, and the edges that they give."""

import re
from collections.abc import Set
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..named.graphs import are_facts, could_be_facts, with_relations
from ..named.headers import is_relation, is_time_name, like_weight, named_ends, plain, two_kinds
from ..named.records import EdgeOptions, NamedEdges
from .cells import is_counter, is_integer, mostly_numbers
from .edge_ids import numbered_ends
from .formulas import unescaped
from .tables import Table, find_column, is_index_name, listed
from .weights import choose_relation, choose_weight, flagged_weight, weights_in

_NAMES_OF_NO_END = (like_weight, is_index_name, is_time_name, is_relation)
_ROW_NUMBER = re.compile(r"(edge|link|row)?(id|no|nr|number|key)?")


def edges_from(table: Table, options: EdgeOptions) -> NamedEdges:
    """Read a table that has an edge in each row, with perhaps a weight and a relation."""
    source = table.source
    options = _like_earlier_edges(table, options)
    relation = choose_relation(table.names, source, options)
    flags_settle_it = options.typed or options.endpoints or options.weights == "3"
    may_be_facts = len(table.names) > 2 and not any(table.names) and not flags_settle_it
    seem_facts = (
        may_be_facts and not mostly_numbers(table.sample[1]) and are_facts(table.sample[:3], options.known)
    )
    if seem_facts:
        source.note("took column 2 for the relations (see --relations, or --endpoints 1,2)")
        options = replace(options, endpoints=("1", "3"))
        relation = None if options.relations else 1  # The only flag left is --relations none.

    ends = _choose_ends(table, options, relation)
    strays = set() if options.weights else table.stray_columns("--weights")
    others = {c: cells for c, cells in enumerate(table.sample) if c not in (*ends, relation, *strays)}
    weight = choose_weight(table.names, others, source, options)
    remarks = [column for column in sorted(strays) if any(table.sample[column])]
    if remarks:
        source.note(f"ignored column {listed(remarks, table.names)}, which most rows leave empty")
    edges = _read_columns(table, ends, relation, weight, options)

    if seem_facts and options.two_sided:
        # Items that have no table look like relations.
        num_targets = len(np.unique(edges.index[1]))
        in_doubt = options.known.isdisjoint(table.sample[2]) or len(edges.relation_names) > num_targets
    else:
        in_doubt = may_be_facts and ends == (0, 1) and could_be_facts(edges, options.known, options.two_sided)
    if in_doubt:
        raise source.fault("column 2 may hold relations or ends. Pass --relations 2, or --endpoints 1,2.")
    return edges


def _read_columns(
    table: Table, ends: tuple[int, int], relation: int | None, weight: int | None, options: EdgeOptions
) -> NamedEdges:
    """Read all the rows, from the columns at these positions."""
    texts = [*ends] if relation is None else [*ends, relation]
    blocks = list(table.blocks(texts, [] if weight is None else [weight]))
    if not blocks:
        raise table.source.empty("holds no edges.")
    blocks_by_column = zip(*(block.texts for block in blocks), strict=True)
    sources, targets, *relations = map(table.checked_ids, blocks_by_column)
    # Without a header, a first column of 4.0 and 5.0 beside integers may be the weights, and no end.
    ends_are_sure = weight is None or any(table.names)
    ids, index = numbered_ends(sources, targets, table, options, ends_are_sure)
    weights = None
    if weight is not None:
        weights = pa.chunked_array([block.numbers[0] for block in blocks]).to_numpy().astype(float)

    names = table.names
    layout = f"{table.layout}, ends in columns {listed(ends, names)}, {weights_in(weight, names)}"
    edges = NamedEdges(ids, index, weights, table.source.name, layout, locate=table.locate)
    edges.end_names = [names[end] for end in ends]
    edges.reading |= {"columns": names, "endpoints": [*ends], "weights": weight, "relations": relation}
    if not relations:
        return edges
    relation_of_edge = relations[0].to_pylist()
    return with_relations(edges, unescaped(relation_of_edge) if table.is_spreadsheet else relation_of_edge)


def _like_earlier_edges(table: Table, options: EdgeOptions) -> EdgeOptions:
    """Add the flags that read a stream's batch by the columns of its first file, which `options.like` has.

    Under a header the columns are found by their names, and otherwise by their positions.
    """
    like = options.like
    if "columns" not in like or options.endpoints:
        return options
    names = [plain(name) for name in table.names]
    earlier_names = [plain(name) for name in like["columns"]]
    has_header = any(names)
    if has_header and not (any(earlier_names) and set(earlier_names) <= set(names)):
        return options  # Its own header says what it holds.
    if not has_header and len(names) != len(earlier_names):
        if len(names) == 2:
            return options
        cause = f"lacks the {len(earlier_names)} columns of the earlier edges"
        raise table.source.fault(f"{cause}. Pass --endpoints.")

    def as_flag(earlier_column: int | None) -> str:
        if earlier_column is None:
            return "none"
        column = names.index(earlier_names[earlier_column]) if has_header else earlier_column
        return str(column + 1)

    first_end, second_end = like["endpoints"]
    return replace(
        options,
        endpoints=(as_flag(first_end), as_flag(second_end)),
        weights=options.weights or as_flag(like["weights"]),
        relations=options.relations or as_flag(like["relations"]),
    )


def _choose_ends(table: Table, options: EdgeOptions, relation: int | None) -> tuple[int, int]:
    """Return the columns of the sources and the targets: by --endpoints, by their names, or by the sample."""
    names = table.names
    source = table.source
    if len(names) < 2:
        raise source.fault("has one column. Separate an edge's ends with a comma, a tab or spaces.")
    if options.endpoints:
        first, second = (find_column(end, names, "--endpoints", source.name) for end in options.endpoints)
        if len({first, second, relation}) < 3:
            raise source.fault("--endpoints names one column twice, or that of the relations.")
        return first, second
    ends = named_ends(names)
    if not ends and options.two_sided:
        ends = two_kinds(names)
    if ends and relation not in ends:
        return ends
    if len(names) == 2 and relation is None and not any(map(like_weight, names)):
        return 0, 1
    return _first_free_columns(table, options, relation)


def _first_free_columns(table: Table, options: EdgeOptions, relation: int | None) -> tuple[int, int]:
    """Take the first two columns that have no other role for the ends, unless another holds nodes too."""
    names = table.names
    source = table.source
    has_header = any(names)
    taken = (relation, flagged_weight(names, source, options))
    free = [column for column in range(len(names)) if column not in taken]
    if has_header:
        free = [column for column in free if not any(test(names[column]) for test in _NAMES_OF_NO_END)]
    if len(free) > 2:
        is_named_number = has_header and _ROW_NUMBER.fullmatch(plain(names[free[0]]))
        cells = [table.sample[column] for column in free[:3]]
        if is_counter(cells[0]) and (is_named_number or _is_index_before_ends(*cells, known=options.known)):
            del free[0]

    holds_known = [not options.known.isdisjoint(cells) for cells in table.sample]
    names_one_end = not {"source", "target"}.isdisjoint(map(plain, names))
    if len(free) < 2 or (names_one_end and not holds_known[free[1]]):
        columns = listed(range(len(names)), names)
        raise source.fault(f"cannot find the two ends of an edge among {columns}. Pass --endpoints.")

    first, second, *rest = free
    also_nodes = [
        column for column in rest if holds_known[column] and not mostly_numbers(table.sample[column])
    ]
    is_surely_list = has_header or options.layout or relation is not None
    if also_nodes and not (holds_known[first] and holds_known[second] and is_surely_list):
        cause = f"column {listed(also_nodes[:1], names)} holds ids of nodes too. Pass --endpoints"
        raise source.fault(f"{cause}, or --edge-layout adjacency if a row is a node and its neighbours.")
    if first > 0 or has_header:
        source.note(f"took columns {listed([first, second], names)} for the ends (see --endpoints)")
    return first, second


def _is_index_before_ends(
    counter: list[str], second: list[str], third: list[str], *, known: Set[str]
) -> bool:
    """Tell whether a column that counts is an index, as in `0,alice,bob`, and not a tree's nodes.

    A tree is listed as `0,parent,weight`. The three arguments are samples of adjacent columns.
    """
    if not mostly_numbers(third):
        return not mostly_numbers(second) and (known.isdisjoint(counter) or not known.isdisjoint(third))
    ends = {*second, *third}
    columns_are_alike = all(map(is_integer, ends)) and 2 * len(set(third)) >= len(set(second))
    counts_past_the_nodes = len(counter) > len(ends) and known.isdisjoint(set(counter) - ends)
    return columns_are_alike and counts_past_the_nodes
