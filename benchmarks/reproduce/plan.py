"""What is run: the graphs, each embedder's settings on them, the methods and the seeds."""

from dataclasses import dataclass, field, replace
from typing import Any

from .methods import DEFAULT_ABLATION, PUBLISHED_ABLATION
from .paper import PUBLISHED

# An embedder counts as trained if retraining on the whole graph comes within this much of the paper's
# Micro-F1. The paper has no citation graphs, so those have floors.
_RERUN_SLACK = 3.0
_RERUN_FLOOR = {"Cora": 75.0, "CiteSeer": 55.0, "PubMed": 75.0}
_SEEDS = 10
_SLOW_SEEDS = 5  # For the paper's model, whose training takes longer than all else, and the slowest embedder.
_COSTLY_SEEDS = 3  # For methods that train an embedding of their own on every seed.
_ALWAYS = {
    **dict.fromkeys(("LocalAvg", "MRG", "LabelProp", "default", "zero-filled mean"), _SEEDS),
    **dict.fromkeys(("hLGP", "DepthLGP"), _SLOW_SEEDS),
    "rerun, links": _COSTLY_SEEDS,
}
_ABLATION = dict.fromkeys(DEFAULT_ABLATION, _SEEDS) | dict.fromkeys(PUBLISHED_ABLATION, _SLOW_SEEDS)


@dataclass(frozen=True)
class Row:
    graph: str
    embedder: str
    settings: dict[str, Any]
    seeds: int
    least_rerun: float
    methods: dict[str, int]  # How many of the seeds each method runs.
    model_settings: dict[str, Any] = field(default_factory=dict)


def _row(graph: str, embedder: str, seeds: int, more: dict[str, int] | None = None, **settings: Any) -> Row:
    least = _RERUN_FLOOR.get(graph) or PUBLISHED[graph, embedder, "rerun"]["micro_f1"] - _RERUN_SLACK
    methods = {method: min(seeds, most) for method, most in (_ALWAYS | (more or {})).items()}
    return Row(graph, embedder, settings, seeds, least, methods)


_FEATURES = "default, with features"

# p and q on PPI and BlogCatalog are those of Grover and Leskovec (2016).
FULL = [
    _row("DBLP", "LINE", _SEEDS, _ABLATION, samples=30_000_000),
    _row("DBLP", "GraRep", _SEEDS, floor=1e-3),
    _row("DBLP", "node2vec", _SEEDS, {"node2vec++": _COSTLY_SEEDS}, window=5),
    _row("PPI", "LINE", _SEEDS, samples=8_000_000),
    _row("PPI", "GraRep", _SEEDS, _ABLATION, floor=0.0),
    _row("PPI", "node2vec", _SEEDS, p=4.0),
    _row("BlogCatalog", "LINE", _SEEDS, samples=20_000_000),
    _row("BlogCatalog", "GraRep", _SEEDS, floor=0.0),
    _row("BlogCatalog", "node2vec", _SLOW_SEEDS, walks_per_node=20, walk_length=80, p=0.25, q=0.25),
    _row("Cora", "LINE", _SEEDS, samples=4_000_000),
    _row("Cora", "GraRep", _SEEDS, floor=0.0),
    _row("Cora", "node2vec", _SEEDS, window=5),
    _row("CiteSeer", "LINE", _SEEDS, samples=4_000_000),
    _row("CiteSeer", "GraRep", _SEEDS, floor=0.0),
    _row("CiteSeer", "node2vec", _SEEDS, _ABLATION | {_FEATURES: _SEEDS}, window=5),
    _row("PubMed", "LINE", _SEEDS, samples=15_000_000),
    _row("PubMed", "GraRep", _SEEDS, floor=1e-3),
    _row("PubMed", "node2vec", _SEEDS, walks_per_node=5, window=5),
]

QUICK = [
    replace(row, model_settings={"max_steps": 10})
    for row in (
        _row("Cora", "LINE", 1, _ABLATION | {_FEATURES: 1}, samples=3_000_000),
        _row("Cora", "node2vec", 1, {"node2vec++": 1}, walks_per_node=5, window=5),
        _row("PPI", "GraRep", 1, floor=1e-3),
    )
]
