"""Accuracy and time of a method, with its setting chosen on validation nodes."""

import statistics
from typing import Any

import numpy as np

from ..common.cache import source_digest
from ..common.cases import Case
from ..common.measure import timed
from . import methods, sage
from .measures import OF_CLASSES, OF_LINKS
from .methods import METHODS, RETRAINED, fitted_model

_TIMING_SECONDS, _TIMING_CALLS = 0.3, 15


def outcomes(name: str, case: Case) -> dict[str, np.ndarray]:
    """For each protocol, a [settings, new nodes] matrix of scores."""
    method, split = METHODS[name], case.split

    def compute() -> dict[str, np.ndarray]:
        found: dict[str, list[np.ndarray]] = {protocol: [] for protocol in method.protocols}
        for setting in method.settings:
            predict = method.fit(case, **setting)
            for edges, measures in ((split.grown_edges, OF_CLASSES), (split.visible_edges, OF_LINKS)):
                if wanted := found.keys() & measures:
                    x = predict(edges)
                    for protocol in wanted:
                        found[protocol].append(measures[protocol](case, x))
        return {protocol: np.stack(scores) for protocol, scores in found.items()}

    version = (source_digest(), methods.our_device.type) if method.ours else None
    inputs = [case.x, method.settings, method.protocols, version]
    return case.cache.get(name, inputs, compute)


def cross_validated(outcomes: list[np.ndarray], halves: list[np.ndarray]) -> tuple[list[float], list[int]]:
    """Each seed's score in percent, and the two settings behind it.

    The nodes fall into two halves, the same for every seed. Each half is scored with the setting that did
    best on the other, over all seeds, so no node is scored with a setting that it helped to choose.
    """
    runs = list(zip(outcomes, halves, strict=True))
    chosen = [int(sum(np.nansum(run[:, half != side], 1) for run, half in runs).argmax()) for side in (0, 1)]
    return [
        100 * float(np.nanmean(np.where(half, run[chosen[1]], run[chosen[0]]))) for run, half in runs
    ], chosen


def accuracy(name: str, cases: list[Case]) -> dict[str, Any]:
    """Accuracy under each protocol, over the seeds of one graph and share of new nodes."""
    method, runs = METHODS[name], [outcomes(name, case) for case in cases]
    half = np.random.default_rng(0).permutation(cases[0].split.num_nodes) % 2
    halves, summary = [half[case.split.new_mask.numpy()] for case in cases], {}
    for protocol in method.protocols:
        by_seed, chosen = cross_validated([run[protocol] for run in runs], halves)
        summary[protocol] = {
            "accuracy": [round(value, 2) for value in by_seed],
            "settings": [method.settings[index] for index in chosen],
        }
    return summary


def seconds(name: str, case: Case, setting: dict[str, Any]) -> dict[str, float]:
    """CPU time of one fit and of the median prediction. Rivals are timed once, and DepthLap on every run."""
    method, edges = METHODS[name], case.split.grown_edges
    if name in RETRAINED:
        return {"fit": 0.0, "predict": round(case.embed(edges)[1], 2)}

    def compute() -> dict[str, float]:
        if name == "gensim":  # Its model is the old embedding, whose training is not counted.
            method.fit(case)
        elif name != "sage":
            method.fit(case, **setting)(edges)  # Loads compiled kernels.
        fitted_model.cache_clear()
        sage.train.cache_clear()
        (predict, fitting), calls = timed(method.fit, case, **setting), []
        while sum(calls) < _TIMING_SECONDS and len(calls) < _TIMING_CALLS:
            calls.append(timed(predict, edges)[1])
        return {"fit": fitting, "predict": statistics.median(calls)}

    inputs = [case.x, setting]
    stored = case.cache.get(f"seconds-{name}", inputs, compute, redo=method.ours)
    return {step: round(float(value), 5) for step, value in stored.items()}
