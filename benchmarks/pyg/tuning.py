"""Train node classifiers, choose their settings on validation nodes, and report their test accuracy."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.common import output
from benchmarks.common.cache import Cache
from benchmarks.common.datasets import cache_dir

DATASETS = ("Cora", "CiteSeer")
TUNING_SEEDS = 3
_EPOCHS_PER_CHECK = 5

Scores = dict[str, float]  # Accuracy in per cent, under "validation" and "test".


def train(
    model: torch.nn.Module,
    step: Callable[[], None],
    score: Callable[[str], float],
    epochs: int,
    patience: int,
) -> Scores:
    """Call `step` once an epoch, and score the state that was best on validation nodes."""
    best, best_epoch, state = -1.0, 0, {}
    for epoch in range(1, epochs + 1):
        model.train()
        step()
        if epoch % _EPOCHS_PER_CHECK and epoch < epochs:
            continue
        model.eval()
        with torch.no_grad():
            if (validation := score("val")) > best:
                best, best_epoch = validation, epoch
                state = {name: value.clone() for name, value in model.state_dict().items()}
        if epoch - best_epoch >= patience:
            break
    model.load_state_dict(state)
    with torch.no_grad():
        return {"validation": best, "test": score("test")}


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return 100 * (logits.argmax(1) == labels).double().mean().item()


def tuned(name: str, run: Callable[..., Scores], grid: dict[str, list[Any]], seeds: int) -> dict[str, Any]:
    """Tune `run(seed, **settings)` one setting at a time, from each one's first value, and then test it.

    Every run is kept on disk under `name`, so an interrupted benchmark goes on where it stopped.
    """
    cache = Cache(cache_dir() / "classifiers")

    def scores(settings: dict[str, Any], part: str, count: int) -> list[float]:
        runs = [cache.get(name, [s, settings], lambda s=s: run(s, **settings)) for s in range(count)]
        return [round(float(one[part]), 2) for one in runs]

    best = {setting: values[0] for setting, values in grid.items()}
    for setting, values in grid.items():
        candidates = [best | {setting: value} for value in values]
        best = max(candidates, key=lambda c: sum(scores(c, "validation", min(seeds, TUNING_SEEDS))))
    result = {"settings": best, "validation": scores(best, "validation", seeds)}
    print(name, result, flush=True)
    return result | {"grid": grid, "test": scores(best, "test", seeds)}


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = output.argument_parser(description)
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--output", type=Path, help="write every seed's scores to this JSON file")
    output.add_write_flag(parser)
    return parser


def report(name: str, results: dict[str, Any], table: str, args: argparse.Namespace) -> None:
    print(table)
    if args.output:
        output.save(results, args.output)
    if args.write:
        output.save(results, output.RESULTS / f"{name}.json")
        output.update_pages("pyg", {name: table})
