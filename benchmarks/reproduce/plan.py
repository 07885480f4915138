"""What is run: the graphs, each embedder's settings on them, the methods and the seeds."""

from dataclasses import dataclass, field, replace
from typing import Any

from .methods import DEFAULT_ABLATION, PUBLISHED_ABLATION
from .paper import PUBLISHED

# An embedder counts as trained if retraining on the whole graph comes within this much of the paper's
# Micro-F1. The paper has no citation graphs, so those have floors.
_RERUN_SLACK = 3.0
_RERUN_FLOOR = {"Cora": 75.0, "CiteSeer": 55.0, "PubMed": 75.0}
_ALWAYS = ("LocalAvg", "MRG", "LabelProp", "hLGP", "DepthLGP", "default", "zero-filled mean")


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
    methods = dict.fromkeys(_ALWAYS, seeds) | {"rerun, links": 1} | (more or {})
    return Row(graph, embedder, settings, seeds, least, methods)


def _ablation(default: int, published: int = 0) -> dict[str, int]:
    return dict.fromkeys(DEFAULT_ABLATION, default) | dict.fromkeys(PUBLISHED_ABLATION, published)


SEEDS = 10
_FEATURES = "default, with features"

# p and q on PPI and BlogCatalog are those of Grover and Leskovec (2016).
FULL = [
    _row("DBLP", "LINE", SEEDS, _ablation(SEEDS, 3), samples=30_000_000),
    _row("DBLP", "GraRep", SEEDS, floor=1e-3),
    _row("DBLP", "node2vec", SEEDS, {"node2vec++": 1}, window=5),
    _row("PPI", "LINE", SEEDS, samples=8_000_000),
    _row("PPI", "GraRep", SEEDS, _ablation(SEEDS, 3), floor=0.0),
    _row("PPI", "node2vec", SEEDS, p=4.0),
    _row("BlogCatalog", "LINE", SEEDS, samples=20_000_000),
    _row("BlogCatalog", "GraRep", SEEDS, floor=0.0),
    _row("BlogCatalog", "node2vec", SEEDS, walks_per_node=20, walk_length=80, p=0.25, q=0.25),
    _row("Cora", "LINE", SEEDS, samples=4_000_000),
    _row("Cora", "GraRep", SEEDS, floor=0.0),
    _row("Cora", "node2vec", SEEDS, window=5),
    _row("CiteSeer", "LINE", SEEDS, samples=4_000_000),
    _row("CiteSeer", "GraRep", SEEDS, floor=0.0),
    _row("CiteSeer", "node2vec", SEEDS, _ablation(SEEDS, 3) | {_FEATURES: SEEDS}, window=5),
    _row("PubMed", "LINE", SEEDS, samples=15_000_000),
    _row("PubMed", "GraRep", SEEDS, floor=1e-3),
    _row("PubMed", "node2vec", SEEDS, walks_per_node=5, window=5),
]

QUICK = [
    replace(row, model_settings={"max_steps": 10})
    for row in (
        _row("Cora", "LINE", 1, _ablation(1, 1) | {_FEATURES: 1}, samples=3_000_000),
        _row("Cora", "node2vec", 1, {"node2vec++": 1}, walks_per_node=5, window=5),
        _row("PPI", "GraRep", 1, floor=1e-3),
    )
]
