"""The results file: for each graph, embedder, method and measure, one value per seed."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from depthlap_pyg.errors import InputError
from depthlap_pyg.utils.atomic import atomic_path

from .paper import PUBLISHED

FORMAT_VERSION = 1
BASELINES = ("LocalAvg", "MRG", "LabelProp")
MEASURES = {"micro_f1": "Micro-F1", "macro_f1": "Macro-F1", "auc": "Link AUC"}
_PACKAGES = ("depthlap_pyg", "torch", "torch_geometric", "gensim", "scikit-learn", "numpy", "scipy", "numba")


@dataclass(frozen=True)
class Result:
    graph: str
    embedder: str
    settings: dict[str, Any]
    methods: dict[str, dict[str, list[float]]]

    @property
    def seeds(self) -> int:
        return len(self.values("default", "micro_f1"))

    def values(self, method: str, measure: str) -> np.ndarray:
        return np.array(self.methods.get(method, {}).get(measure, []))

    def published(self, method: str, measure: str) -> float | None:
        return PUBLISHED.get((self.graph, self.embedder, method), {}).get(measure)

    def margin(self, method: str, measure: str, over: str | None = None) -> np.ndarray:
        """Seed by seed, how far `method` is ahead of another; by default, of the best baseline."""
        mine, other = self.values(method, measure), self.values(over or self.best_baseline(measure), measure)
        return mine[: len(other)] - other[: len(mine)]

    def best_baseline(self, measure: str) -> str:
        """On the seeds that all have run. Until each has one, it is one that has none, so no margin shows."""
        count = {name: len(self.values(name, measure)) for name in BASELINES}
        if (seeds := min(count.values())) == 0:
            return min(count, key=count.get)
        return max(BASELINES, key=lambda name: self.values(name, measure)[:seeds].mean())

    def published_margin(self, method: str, measure: str) -> float | None:
        if self.published(method, measure) is None:
            return None
        return self.published(method, measure) - max(self.published(name, measure) for name in BASELINES)


def mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def spread(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else 0.0


def shortfalls(results: list[Result]) -> list[tuple[Result, str]]:
    """Where the default is behind the best baseline by over 0.5 points, or over its own spread."""
    return [
        (result, measure)
        for result in results
        for measure in MEASURES
        if -mean(result.margin("default", measure)) > min(0.5, spread(result.values("default", measure)))
    ]


def save(results: list[Result], path: Path) -> None:
    content = {
        "format_version": FORMAT_VERSION,
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES},
        "results": [asdict(result) for result in results],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    # One line for each list of seeds.
    text = re.sub(
        r"\[[-\d\s.,e]+\]", lambda found: json.dumps(json.loads(found[0])), json.dumps(content, indent=1)
    )
    with atomic_path(path) as scratch:
        scratch.write_text(text + "\n")


def load(path: Path) -> list[Result]:
    content = json.loads(path.read_text())
    if content.get("format_version") != FORMAT_VERSION:
        raise InputError(f"{path} is not in format {FORMAT_VERSION}. Write it again with this checkout.")
    return [Result(**result) for result in content["results"]]
