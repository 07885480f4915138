"""Running a method on a trained model, on one thread. Models and results are cached."""

import argparse
import copy
import warnings
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch_geometric.nn.kge import KGEModel, RotatE

from depthlap_pyg.errors import UnreachedWarning, UnseenRelationWarning, silenced

from ..common import datasets, output
from ..common.arrivals import Arrivals
from ..common.cache import Cache, source_digest
from ..common.measure import extra_peak_bytes, timed
from ..common.tables import duration
from . import methods, trainers
from .exam import Exam
from .methods import Method

NEW_SHARE = 0.1
Scores = dict[str, list[float]]  # By measure and seed.


@dataclass(frozen=True, eq=False)
class Case:
    name: str  # One of `MODELS`.
    split: Arrivals
    exam: Exam
    seed: int
    cache: Cache

    @cached_property
    def model(self) -> KGEModel:
        """Trained on the old facts. It numbers the old entities alone."""
        old, facts = ~self.split.new_mask, self.split.old_edges
        facts = torch.cat([old.cumsum(0)[facts[:2]] - 1, facts[2:]])
        relations = int(max(self.split.given[2].max(), self.split.held[2].max())) + 1
        model = trainers.MODELS[self.name](int(old.sum()), relations)

        def train() -> dict[str, Any]:
            torch.manual_seed(self.seed)
            return {"values": parameters_to_vector(trainers.train(model, facts).parameters()).detach()}

        stored = self.cache.get(f"models/{self.name}", [facts, self.seed], train)
        vector_to_parameters(torch.from_numpy(stored["values"]), model.parameters())
        return model

    def before(self) -> dict[str, float]:
        model = copy.deepcopy(self.model)
        methods.zeros(model, self.split.given, self.split.new_mask)
        return self.exam.mrr(model, old_only=True)

    def run(self, method: Method, setting: dict[str, Any], facts: Tensor) -> dict[str, float]:
        def compute() -> dict[str, float]:
            model, found = copy.deepcopy(self.model), []
            warm_up(method.ours)
            torch.manual_seed(self.seed)
            with silenced(UnreachedWarning, UnseenRelationWarning):
                memory = extra_peak_bytes(
                    lambda: found.extend(timed(method.run, model, facts, self.split.new_mask, **setting))
                )
            return self.exam.mrr(model, found[0]) | {"seconds": found[1], "megabytes": memory / 1e6}

        inputs = [facts, self.split.new_mask, self.seed, setting, method.ours and source_digest()]
        stored = self.cache.get(f"scores/{self.name}-{method.run.__name__}", inputs, compute)
        return {measure: float(value) for measure, value in stored.items()}


def contest(cases: list[Case], chosen: dict[str, Method], most: int | None = None) -> dict[str, Scores]:
    """Each method at the setting that is best on the scored facts, which favours those that have several."""
    results = {"Before growing": _by_seed([case.before() for case in cases])}
    for name, method in chosen.items():
        if trainers.by_distance(cases[0].model) or not method.needs_distance:
            runs = [
                _by_seed([case.run(method, setting, case.split.shown(most)) for case in cases])
                for setting in method.settings
            ]
            results[name] = max(runs, key=lambda run: np.mean(run["all"]))
    return results


def cost(found: Scores) -> list[str]:
    """The median CPU time, and how far the process's memory rose."""
    return [duration(np.median(found["seconds"])), f"{np.median(found['megabytes']):,.0f} MB"]


def _by_seed(runs: list[dict[str, float]]) -> Scores:
    return {measure: [round(run[measure], 4) for run in runs] for measure in runs[0]}


@cache
def warm_up(ours: bool) -> None:
    """Imports and compiled kernels are loaded once in a process, and are no method's cost."""
    facts, new = torch.randint(400, (3, 4000)) % torch.tensor([[400], [400], [3]]), torch.arange(400) >= 360
    with warnings.catch_warnings(action="ignore"):
        methods.plain_mean(RotatE(360, 3, 8), facts, new)
        methods.descent(RotatE(360, 3, 8), facts, new, 1, 0.1)
        if ours:
            methods.grown(RotatE(360, 3, 8), facts, new, 1)


def start(description: str | None) -> tuple[argparse.Namespace, list[Arrivals], Cache]:
    """The command line, a split of CoDEx-S for each seed, and the cache."""
    parser = output.argument_parser(description)
    parser.add_argument("--seeds", type=int, default=3, choices=range(1, 101), metavar="N")
    parser.add_argument("--rivals-only", action="store_true", help="leave DepthLap out")
    output.add_write_flag(parser)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    facts = datasets.codex(arguments.data_dir)
    splits = [Arrivals.draw("codex_s", facts, NEW_SHARE, seed) for seed in range(arguments.seeds)]
    return arguments, splits, Cache(datasets.cache_dir() / "knowledge_graphs")
