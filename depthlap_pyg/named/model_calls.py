"""Run the model on a table and a graph that were matched by their ids."""

import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import InputError, UnreachedWarning, warn
from ..models.depthlap import DepthLap
from .matching import Matched, places_in_fit, take_rows
from .records import counted, shown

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
    features = None if matched.features is None else matched.features[: len(matched.x)]
    arrays = (matched.x, matched.old_edges.index, matched.old_edges.weight)
    return tuple(as_tensor(values, device) for values in arrays), {"features": as_tensor(features, device)}


def fit_by_name(model: DepthLap, matched: Matched, device: torch.device) -> None:
    arguments, keywords = old_graph(matched, device)
    model.to(device).fit(*arguments, **keywords)
    model.names = [str(name) for name in matched.ids[: len(matched.x)]]


def predict_by_name(model: DepthLap, matched: Matched, device: torch.device) -> NewRows:
    num_old = len(matched.x)
    place = places_in_fit(matched.ids, num_old, model.names)
    size = max(int(place.max()) + 1, len(model.names or ()))
    new_mask = np.ones(size, bool)
    new_mask[place[:num_old]] = False
    edges = (place[matched.edges.index], matched.edges.weight)
    x, features = _moved(matched.x, place, size), _moved(matched.features, place, size)
    arguments: list = [as_tensor(values, device) for values in (x, *edges, new_mask)]
    with warnings.catch_warnings(
        action="ignore", category=UnreachedWarning
    ):  # It counts by number, not name.
        result = model.to(device).predict(*arguments, features=as_tensor(features, device), only_new=True)
    rows = np.searchsorted(result.n_id.cpu().numpy(), place[num_old:])
    new_x, variance, reached = (
        values.cpu().numpy()[rows] for values in (result.x, result.variance, result.reached)
    )
    ids = matched.ids[num_old:]
    if not reached.all():
        count, example = counted(int((~reached).sum()), "new node"), shown(ids[int(reached.argmin())])
        warn(
            f"{count}, such as {example}, cannot reach a node that has a trained vector, so the graph says "
            "nothing about them. Give them an edge to one.",
            UnreachedWarning,
        )
    uncertain = ~reached | (variance > _UNCERTAIN_SHARE * _error_of_the_mean(matched.x))
    return NewRows(ids, new_x, {"variance": variance, "reached": reached, "uncertain": uncertain})


def _moved(table: Any, place: np.ndarray, size: int) -> Any:
    if table is None or (size == len(place) and (place == np.arange(size)).all()):
        return table
    rows = np.full(size, -1)
    rows[place[: table.shape[0]]] = np.arange(table.shape[0])
    return take_rows(table, rows)


def _error_of_the_mean(x: np.ndarray) -> float:
    """The squared error per column of guessing the mean vector for every node."""
    sample = x[:: len(x) // 20_000 + 1].astype(np.float64)
    trained = sample[sample.any(axis=1)]
    return float(trained.var(axis=0).mean()) if len(trained) else 0.0
