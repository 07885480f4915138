"""A table of columns as edges: which columns hold the ends, and which the weight."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..named import headers
from ..named.graphs import are_facts, could_be_facts, with_relations
from ..named.headers import is_relation, is_time_name, like_weight, named_ends, names_a_kind, plain
from ..named.records import EdgeOptions, NamedEdges
from .cells import is_counter, is_integer, is_number, mostly_numbers, to_number
from .formulas import unescaped
from .source import Source
from .tables import Table, checked_ids, encode_ends, find_column, is_index_name, listed

_SINCE_1970 = [(1e8 * unit, 4e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]
_TIMES = [(1800, 2100), (18e6, 21e6), (18e12, 21e12), *_SINCE_1970]
"""Years, dates such as 20240131, and seconds or their fractions since 1970."""


def edges_from(table: Table, options: EdgeOptions) -> NamedEdges:
    names, sample, source, known = table.names, table.sample, table.source, options.known
    options = _as_earlier(table, options)
    relation = choose_relation(names, source, options)
    unnamed = names[2:] and not (any(names) or options.typed or options.endpoints or options.weights == "3")
    if as_facts := unnamed and not mostly_numbers(sample[1]) and are_facts(sample[:3], known):
        source.note("took column 2 for the relations (see --relations, or --endpoints 1,2)")
        options, relation = replace(options, endpoints=("1", "3")), None if options.relations else 1
    ends = _choose_ends(table, options, relation)
    texts = [*ends] if relation is None else [*ends, relation]
    weight = choose_weight(names, {c: s for c, s in enumerate(sample) if c not in texts}, source, options)
    columns = list(zip(*table.blocks(texts, [] if weight is None else [weight]), strict=True))
    if not columns:
        raise source.empty("holds no edges.")
    sources, targets, *relations = (checked_ids(blocks, table) for blocks in columns[: len(texts)])
    values = None if weight is None else pa.chunked_array(columns[-1]).to_numpy().astype(float)
    layout = f"{table.layout}, ends in columns {listed(ends, names)}, {weights_in(weight, names)}"
    ids, index = encode_ends(sources, targets)
    if table.is_spreadsheet:
        ids, index = _unescaped_ends(ids, index, known)
    edges = NamedEdges(ids, index, values, source.name, layout, locate=table.locate)
    edges.end_names = [names[end] for end in ends]
    edges.reading |= {"columns": names, "endpoints": [*ends], "weights": weight, "relations": relation}
    edges = with_relations(edges, relations[0].to_pylist()) if relations else edges
    if table.is_spreadsheet:
        edges.relation_names = unescaped(list(map(str, edges.relation_names))) or ()
    if as_facts and options.two_sided:  # Items without a table look like relations.
        in_doubt = known.isdisjoint(sample[2]) or len(edges.relation_names) > len(targets.unique())
    else:
        in_doubt = bool(unnamed and ends == (0, 1) and could_be_facts(edges, known, options.two_sided))
    if in_doubt:
        raise source.fault("column 2 may hold relations or ends. Pass --relations 2, or --endpoints 1,2.")
    return edges


def _unescaped_ends(ids: list[str], index: np.ndarray, known: Set[str]) -> tuple[list[str], np.ndarray]:
    """Take the apostrophes off formulas.

    A file may spell one node both ways, so `index` [2, E] may change.
    """
    meant = unescaped(ids, known)
    if meant is ids:
        return ids, index
    position = {name: at for at, name in enumerate(dict.fromkeys(meant))}
    return list(position), np.array([position[name] for name in meant])[index]


def _as_earlier(table: Table, options: EdgeOptions) -> EdgeOptions:
    """Flags for the columns of `options.like`: by name under a header, else by position."""
    if "columns" not in (like := options.like) or options.endpoints:
        return options
    names, earlier = ([plain(name) for name in header] for header in (table.names, like["columns"]))
    if not (any(earlier) and set(earlier) <= set(names) if any(names) else len(names) == len(earlier)):
        if any(names) or len(names) == 2:  # Nothing is left to guess.
            return options
        raise table.source.fault(f"lacks the {len(earlier)} columns of the earlier edges. Pass --endpoints.")
    source, target, weights, relations = (
        "none" if c is None else str(1 + (names.index(earlier[c]) if any(names) else c))
        for c in (*like["endpoints"], like["weights"], like["relations"])
    )
    weights, relations = options.weights or weights, options.relations or relations
    return replace(options, endpoints=(source, target), weights=weights, relations=relations)


def choose_relation(names: Sequence[str], source: Source, options: EdgeOptions) -> int | None:
    if options.relations is None:
        return headers.relation_column(names)
    return find_column(options.relations, names, "--relations", source.name) if options.typed else None


def weights_in(column: int | None, names: Sequence[str]) -> str:
    return "no weights" if column is None else f"weights in {listed([column], names)}"


def choose_weight(
    names: Sequence[str], rest: Mapping[int, Sequence[str]], source: Source, options: EdgeOptions
) -> int | None:
    """`rest` has a sample of each column or attribute but the ends. Numbers are never dropped on a guess."""
    weight = _flagged_weight(names, source, options) if options.weights else _find_weight(names, rest, source)
    if weight is not None and weight not in rest:
        raise source.fault(f"--weights names column {weight + 1}, which holds an end or the relation.")
    if ignored := [c for c in rest if any(rest[c]) and c != weight]:
        source.note(f"ignored column {listed(ignored, names)} (see --weights and --relations)")
    return weight


def _flagged_weight(names: Sequence[str], source: Source, options: EdgeOptions) -> int | None:
    choice = None if options.unweighted else options.weights
    return find_column(choice, names, "--weights", source.name) if choice else None


def _find_weight(names: Sequence[str], rest: Mapping[int, Sequence[str]], source: Source) -> int | None:
    headed = any(names)
    indices = [c for c in rest if (is_index_name(names[c]) if headed else c < 2)]
    used = [c for c in rest if any(rest[c]) and not (c in indices and all(map(is_integer, rest[c])))]
    numbers = [c for c in used if mostly_numbers(rest[c]) and not _is_no_weight(names[c], rest[c])]
    named = [c for c in rest if headers.WEIGHT.fullmatch(plain(names[c]))][:1]
    likely = named or [c for c in used if like_weight(names[c]) and mostly_numbers(rest[c])]
    if len(likely or numbers) > 1 or (headed and numbers and not likely):
        cause = f"cannot tell whether column {listed(likely or numbers, names)} holds the weights"
        other = " If a row is no edge, pass --edge-layout adjacency or matrix." * (len(numbers) > 1)
        raise source.fault(f"{cause}. Name their column with --weights, or pass --weights none.{other}")
    found = next(iter(likely or numbers), None)
    if found is not None and not named:
        remedy = "pass --weights none if not (see also --relations and --edge-layout)"
        source.note(f"took column {listed([found], names)} for weights; {remedy}")
    return found


def _is_no_weight(name: str, cells: Sequence[str]) -> bool:
    if name and any(test(name) for test in (is_time_name, is_relation, names_a_kind, _is_row_number)):
        return True
    numbers = [to_number(cell) for cell in cells if is_number(cell)] or [0.0]
    whole = all(number.is_integer() or number > 1e8 for number in numbers)
    return whole and any(low <= min(numbers) and max(numbers) <= high for low, high in _TIMES)


def _is_row_number(name: str) -> bool:
    return re.fullmatch(r"(edge|link|row)?(id|no|nr|number|key)?", plain(name)) is not None


def _choose_ends(table: Table, options: EdgeOptions, relation: int | None) -> tuple[int, int]:
    names, sample, source, known = table.names, table.sample, table.source, options.known
    if len(names) < 2:
        raise source.fault("has one column. Separate an edge's ends with a comma, a tab or spaces.")
    if options.endpoints:
        first, second = (find_column(end, names, "--endpoints", source.name) for end in options.endpoints)
        if len({first, second, relation}) < 3:
            raise source.fault("--endpoints names one column twice, or that of the relations.")
        return first, second
    ends = named_ends(names) or (headers.two_kinds(names) if options.two_sided else None)
    if ends and relation not in ends:
        return ends
    if len(names) == 2 and relation is None and not any(map(like_weight, names)):
        return 0, 1
    headed, is_list = any(names), options.layout or relation is not None
    no_ends = (like_weight, is_index_name, is_time_name, is_relation) if headed else ()
    taken = relation, _flagged_weight(names, source, options)
    free = [c for c, name in enumerate(names) if c not in taken and not any(test(name) for test in no_ends)]
    if len(free) > 2:
        row_numbers = headed and _is_row_number(names[free[0]]) and is_counter(sample[free[0]])
        free = free[1:] if row_numbers or _starts_with_index([sample[c] for c in free], known) else free
    has_known = [not known.isdisjoint(cells) for cells in sample]
    if len(free) < 2 or ({"source", "target"} & set(map(plain, names)) and not has_known[free[1]]):
        columns = listed(range(len(names)), names)
        raise source.fault(f"cannot find the two ends of an edge among {columns}. Pass --endpoints.")
    first, second, *others = free
    named_others = [c for c in others if has_known[c] and not mostly_numbers(sample[c])]
    if named_others and not (has_known[first] and has_known[second] and (headed or is_list)):
        cause = f"column {listed(named_others[:1], names)} holds ids of nodes too. Pass --endpoints"
        raise source.fault(f"{cause}, or --edge-layout adjacency if a row is a node and its neighbours.")
    if first or headed:
        source.note(f"took columns {listed([first, second], names)} for the ends (see --endpoints)")
    return first, second


def _starts_with_index(sample: list[list[str]], known: Set[str]) -> bool:
    """Tell `0,alice,bob` from a tree's `0,parent,weight`."""
    counter, second, third = sample[:3]
    if not is_counter(counter):
        return False
    if not mostly_numbers(third):
        return not mostly_numbers(second) and (known.isdisjoint(counter) or not known.isdisjoint(third))
    ends = {*second, *third}
    alike = all(map(is_integer, ends)) and 2 * len(set(third)) >= len(set(second))
    return alike and len(counter) > len(ends) and known.isdisjoint(set(counter) - ends)
