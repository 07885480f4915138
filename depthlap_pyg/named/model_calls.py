"""Run the model on a table and a graph that were matched by their ids."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import InputError, UnreachedWarning, UnseenRelationWarning, warn
from ..models.depthlap import DepthLap, predictor_of, takes_relations
from .kinds import TWO_SIDED
from .matching import Matched, find_rows, places_in_fit, take_rows
from .records import SIDES, as_real, counted, shown

_UNCERTAIN_SHARE = 0.5


class NewRows(NamedTuple):
    ids: list[Hashable]
    x: np.ndarray
    report: dict[str, np.ndarray]
    """The columns variance, reached and uncertain."""


def checked_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).splitlines()[0][:200].rstrip(".")
        raise InputError(
            f"The device {shown(str(name))} cannot be used: {cause}. Choose cpu, or such as cuda:0."
        ) from error
    return device


def as_tensor(values: Any, device: torch.device) -> Any:
    """None and sparse features, which the model takes as they are, pass through."""
    if not isinstance(values, np.ndarray):
        return values
    # torch warns about an array that is read-only, though nothing is written.
    return torch.from_numpy(np.require(values, requirements=["C", "W"])).to(device)


def old_graph(matched: Matched, device: torch.device) -> tuple[tuple, dict]:
    """The arguments of `fit` and `evaluate`."""
    edges, count = matched.old_edges, matched.num_fitted
    if matched.node_type is not None and not edges.index.size:
        raise InputError(
            "No edge joins two nodes that have a vector, so there is nothing to learn from. Include the "
            "interactions that the tables were trained on, and spell each side's ids as its table does."
        )
    by_node = {"features": matched.features, "node_type": matched.node_type}
    keywords = {name: values[:count] for name, values in by_node.items() if values is not None}
    if edges.relation is not None:
        keywords["edge_type"] = find_rows(matched.relation_names, _old_relations(matched))[edges.relation]
    arguments = tuple(as_tensor(values, device) for values in (matched.x, edges.index, edges.weight))
    return arguments, {name: as_tensor(values, device) for name, values in keywords.items()}


def _old_relations(matched: Matched) -> list[str]:
    """Sorted, so that the order of the facts does not change the model."""
    assert matched.old_edges.relation is not None
    return sorted({str(matched.relation_names[at]) for at in np.unique(matched.old_edges.relation)})


def fit_by_name(model: DepthLap, matched: Matched, device: torch.device) -> None:
    if not takes_relations(model):
        matched = _merged(matched, "the model's keywords cannot go with them")
    arguments, keywords = old_graph(matched, device)
    model.to(device).fit(*arguments, **keywords)
    model.names = [str(name) for name in matched.ids[: len(matched.x)]]
    if matched.old_edges.relation is not None:
        model.relation_names = _old_relations(matched)


def predict_by_name(model: DepthLap, matched: Matched, device: torch.device) -> list[NewRows]:
    """The new rows of each table."""
    matched = as_in_fit(model, matched)
    num_old, edges = len(matched.x), matched.edges
    place = places_in_fit(matched.ids, num_old, model.names)
    size = max(int(place.max()) + 1, len(model.names or ()))
    new_mask = np.ones(size, bool)
    new_mask[place[:num_old]] = False
    given = {"features": _moved(matched.features, place, size)}
    if matched.node_type is not None:
        given["node_type"] = np.zeros(size, np.int64)
        given["node_type"][: len(model.names or ())] = [n.startswith(SIDES[1]) for n in model.names or ()]
        given["node_type"][place] = matched.node_type
    if edges.relation is not None:
        given["edge_type"] = relations_in_fit(matched.relation_names, model)[edges.relation]
        _warn_of_unseen(matched, given["edge_type"], model)
    arrays = _moved(matched.x, place, size), place[edges.index], edges.weight, new_mask
    arguments: list = [as_tensor(values, device) for values in arrays]
    keywords = {name: as_tensor(values, device) for name, values in given.items()}
    with warnings.catch_warnings(action="ignore", category=UnreachedWarning):  # The model knows no names.
        warnings.simplefilter("ignore", UnseenRelationWarning)
        result = model.to(device).predict(*arguments, **keywords, only_new=True)
    rows = np.searchsorted(result.n_id.cpu().numpy(), place[num_old:])
    x, variance, reached = (v.cpu().numpy()[rows] for v in (result.x, result.variance, result.reached))
    _warn_of_unreached(matched.ids[num_old:], reached)
    sides = np.zeros(len(x)) if matched.node_type is None else matched.node_type[num_old:]
    found = []
    for side, table in enumerate(matched.tables):
        own = slice(None) if matched.node_type is None else sides == side
        bound = _UNCERTAIN_SHARE * _error_of_the_mean(table.x if len(table.x) else x[own])
        report = {"variance": variance[own], "reached": reached[own]}
        report["uncertain"] = ~reached[own] | (variance[own] > bound)
        found.append(NewRows(matched.names_on(side)[len(table.x) :], x[own], report))
    return found


def relations_in_fit(names: Sequence[Hashable], model: DepthLap) -> np.ndarray:
    """Each relation's number in the model. Those that it has not seen count on from its last."""
    if model.relation_names is None:
        if not all(str(name).isdecimal() for name in names):
            raise InputError(
                f"The graph has relations, such as {shown(names[0])}, and the model was fitted without their "
                "names. Fit one on this graph, or leave them out (on the command line: --relations none)."
            )
        return np.array([int(str(name)) for name in names], np.int64)
    numbers = find_rows(map(str, names), model.relation_names)
    numbers[numbers < 0] = len(model.relation_names) + np.arange((numbers < 0).sum())
    return numbers


def _merged(matched: Matched, cause: str) -> Matched:
    """Without its relations, for a model that has no use for them."""
    if matched.edges.relation is None:
        return matched
    warn(f"The graph has relations and {cause}, so they are merged into one undirected graph.")
    edges, old_edges = (replace(some, relation=None) for some in (matched.edges, matched.old_edges))
    return replace(matched, edges=edges, old_edges=old_edges, relation_names=[])


def as_in_fit(model: DepthLap, matched: Matched) -> Matched:
    """Checked against the kinds of node and edge that the model was fitted on."""
    if predictor_of(model).relations is None:
        matched = _merged(matched, "the model was fitted without")
    elif matched.edges.relation is None:
        raise InputError(
            "The model was fitted with relations, and the graph has none. Fit another, or read the graph "
            "alike (see --relations)."
        )
    has_sides = bool(model.nodes_per_type and model.names and model.names[0].startswith(SIDES))
    if model.names and has_sides != (matched.node_type is not None):
        remedy = TWO_SIDED if has_sides else "Fit one on both sides."
        raise InputError(
            f"The model was fitted on {'two kinds' if has_sides else 'one kind'} of node. {remedy}"
        )
    return matched


def _warn_of_unseen(matched: Matched, numbers: np.ndarray, model: DepthLap) -> None:
    relations, relation = predictor_of(model).relations, matched.edges.relation
    assert relations is not None and relation is not None
    if (unseen := ~np.isin(numbers, np.flatnonzero(relations.seen.cpu().numpy()))).any():
        warn(
            f"{counted(int(unseen.sum()), 'fact')} with a relation that the fit never saw between old nodes, "
            f"such as {shown(matched.relation_names[relation[unseen.argmax()]])}, got the map pooled over "
            "all relations. Check the spelling, or fit again once old nodes have it."
        )


def _warn_of_unreached(ids: Sequence[Hashable], reached: np.ndarray) -> None:
    if not reached.all():
        count, example = counted(int((~reached).sum()), "new node"), shown(ids[int(reached.argmin())])
        warn(
            f"{count}, such as {example}, cannot reach a node that has a trained vector, so the graph says "
            "nothing about them. Give them an edge to one.",
            UnreachedWarning,
        )


def _moved(table: Any, place: np.ndarray, size: int) -> Any:
    if table is None or (size == len(place) and (place == np.arange(size)).all()):
        return table
    rows = np.full(size, -1)
    rows[place[: table.shape[0]]] = np.arange(table.shape[0])
    return take_rows(table, rows)


def _error_of_the_mean(x: np.ndarray) -> float:
    """The squared error per column of guessing the mean vector for every node."""
    sample = as_real(x[:: len(x) // 20_000 + 1]).astype(np.float64)
    trained = sample[sample.any(axis=1)]
    return float(trained.var(axis=0).mean()) if len(trained) else 0.0
