"""Run methods on cases whose nodes arrive with few or with all of their edges, and tabulate the scores."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from tqdm import tqdm

from depthlap_pyg.errors import UnreachedWarning

from . import output
from .arrivals import Arrivals
from .cache import source_digest
from .cases import Case
from .measure import timed
from .tables import duration, markdown, mean_and_spread

SIZES = {"3 edges": 3, "all edges": None}

Predict = Callable[[Tensor], Tensor]  # From the edges of a grown graph to a table with the new nodes' rows.
Score = Callable[[Case[Arrivals], Tensor, Tensor], dict[str, float]]  # Of those edges and that table.
Results = dict[str, dict[str, dict[str, dict[str, list[float]]]]]  # By trainer, method, size and measure.


@dataclass(frozen=True)
class Method:
    fit: Callable[..., Predict]  # It takes a case and the keywords of a setting.
    settings: tuple[dict[str, Any], ...] = ({},)
    ours: bool = False


def run(cases: dict[str, list[Case]], methods: dict[str, Method], score: Score) -> Results:
    """`cases` has one for each trainer and seed. Everything runs on one thread, and is cached."""
    results: Results = {}
    torch.set_num_threads(1)
    steps = [(trainer, name, size) for trainer in cases for name in methods for size in SIZES]
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UnreachedWarning):
        for trainer, name, size in tqdm(steps, leave=False, disable=None):
            runs = [
                [_scores(case, name, methods[name], setting, size, score) for case in cases[trainer]]
                for setting in methods[name].settings
            ]
            results.setdefault(trainer, {}).setdefault(name, {})[size] = at_best_settings(runs)
    return results


def _scores(case: Case, name: str, method: Method, setting: dict, size: str, score: Score) -> dict[str, Any]:
    edges, inputs = case.split.shown(SIZES[size]), [case.x, setting]

    def compute() -> dict[str, float]:
        if method.ours:
            method.fit(case, **setting)(edges)  # Loads compiled kernels.
        predict, fitting = timed(method.fit, case, **setting)
        table, seconds = timed(predict, edges)
        return score(case, edges, table) | {"seconds": seconds, "fit_seconds": fitting}

    inputs += [edges, source_digest()] if method.ours else [edges]
    return case.cache.get(f"scores/{name}/{case.name}", inputs, compute)


def at_best_settings(runs: list[list[dict[str, Any]]]) -> dict[str, list[float]]:
    """From runs by setting and seed, each measure at the setting that is best for it. This favours rivals.

    Times are those of the setting that is best for the first measure.
    """
    keys = list(runs[0][0])
    values = np.array([[[one[key] for key in keys] for one in by_seed] for by_seed in runs])
    best = values.mean(1).argmax(0)
    return {
        key: values[best[0 if key.endswith("seconds") else i], :, i].round(4).tolist()
        for i, key in enumerate(keys)
    }


def score_table(results: Results, measures: dict[str, str]) -> str:
    columns = [(size, measure) for measure in measures for size in SIZES]
    rows = [
        [trainer, name, *(mean_and_spread(found[size][measure]) for size, measure in columns)]
        for trainer, by_method in results.items()
        for name, found in by_method.items()
    ]
    return markdown(["Table", "Method", *(f"{measures[key]}, {size}" for size, key in columns)], rows)


def time_table(results: Results) -> str:
    def cell(found: dict[str, list[float]]) -> str:
        predicting, fitting = np.median(found["seconds"]), np.median(found["fit_seconds"])
        return duration(predicting) + (f" (fit {duration(fitting)})" if fitting >= 0.005 else "")

    rows = [
        [name, *(cell(by_method[name]["all edges"]) for by_method in results.values())]
        for name in next(iter(results.values()))
    ]
    return markdown(["Method", *results], rows)


def main(
    description: str | None,
    page: str,
    draw_cases: Callable[[str | None, int], dict[str, list[Case]]],
    methods: dict[str, Method],
    score: Score,
    tables: Callable[[Results], dict[str, str]],
) -> None:
    parser = output.argument_parser(description)
    parser.add_argument("--seeds", type=int, default=3, choices=range(1, 101), metavar="N")
    parser.add_argument("--rivals-only", action="store_true", help="leave DepthLap out")
    output.add_write_flag(parser)
    arguments = parser.parse_args()
    chosen = {name: method for name, method in methods.items() if not (method.ours and arguments.rivals_only)}
    results = run(draw_cases(arguments.data_dir, arguments.seeds), chosen, score)
    print("\n\n".join(tables(results).values()))
    if arguments.write:
        output.save(results, output.RESULTS / f"{page}.json")
        output.update_pages(page, tables(results))


def retraining(case: Case) -> Predict:
    return partial(case.embedder, num_nodes=case.split.num_nodes, **case.settings)
