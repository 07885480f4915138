"""Measure the rows of a plan, taking from the cache what is there."""

import sys
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from depthlap_pyg.errors import DepthLapError
from depthlap_pyg.models.node2vec import node2vec

from ..common.cache import Cache
from ..common.cases import Case
from ..common.datasets import Folder
from .grarep import grarep
from .line import line
from .methods import METHODS
from .plan import Row
from .results import MEASURES, Result
from .splits import draw_split, load_graph

EMBEDDERS = {"LINE": line, "GraRep": grarep, "node2vec": node2vec}


def measure(
    row: Row, data_dir: Folder, cache: Cache, redo: Collection[str] = (), *, cached_only: bool = False
) -> Result:
    """With `cached_only`, each method has the seeds that are in the cache, and nothing else is computed."""
    data = load_graph(row.graph, data_dir)
    splits = [draw_split(row.graph, data, seed) for seed in range(row.seeds)]
    cases = [
        Case(split, EMBEDDERS[row.embedder], row.settings, cache, row.model_settings) for split in splits
    ]
    methods = {}
    for method, seeds in ({"rerun": row.seeds} | row.methods).items():
        chosen = cases[:seeds]
        while cached_only and not all(cache.path(*_key(method, case)).exists() for case in chosen):
            chosen.pop()
        if chosen:
            methods[method] = _over_seeds(method, chosen, method in redo)
        if (
            chosen
            and method == "rerun"
            and (reached := np.mean(methods[method]["micro_f1"])) < row.least_rerun
        ):
            raise DepthLapError(
                f"{row.embedder} is not properly trained on {row.graph}: rerun reaches a Micro-F1 of "
                f"{reached:.1f}, below {row.least_rerun:.1f}. Give it more training in plan.py."
            )
    if "rerun, links" in methods:
        methods.setdefault("rerun", {}).update(methods.pop("rerun, links"))
    return Result(row.graph, row.embedder, row.settings, methods)


def _key(method: str, case: Case) -> tuple[str, list[Any]]:
    split = case.split
    inputs = [case.settings, split.seed, split.old_edges, split.visible_edges, split.absent_pairs]
    return f"scores/{method}/{case.name}", [*inputs, *case.model_settings.items(), *MEASURES]


def _over_seeds(method: str, cases: list[Case], redo: bool) -> dict[str, list[float]]:
    values: dict[str, list[float]] = {}
    for case in cases:
        scores = case.cache.get(*_key(method, case), partial(METHODS[method], case), redo=redo)
        for name, value in scores.items():
            values.setdefault(name, []).append(round(float(value), 4))
    means = ", ".join(f"{name} {np.mean(seeds):.1f}" for name, seeds in values.items())
    print(f"{cases[0].name}, {method}: {means}", file=sys.stderr, flush=True)
    return values
