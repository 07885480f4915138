"""The results: for each graph, embedder, method and measure, one value per seed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..common.tables import spread
from .paper import PUBLISHED

BASELINES = ("LocalAvg", "MRG", "LabelProp")
MEASURES = {"micro_f1": "Micro-F1", "macro_f1": "Macro-F1", "auc": "Link AUC", "auc_cosine": "Cosine AUC"}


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


def shortfalls(results: list[Result]) -> list[tuple[Result, str]]:
    """Where the default is behind the best baseline by over 0.5 points, or over its own spread."""
    return [
        (result, measure)
        for result in results
        for measure in MEASURES
        if -mean(result.margin("default", measure)) > min(0.5, spread(result.values("default", measure)))
    ]
