"""Accuracy and time of a method, with its setting chosen on validation nodes."""

import statistics
from typing import Any

import numpy as np
import torch

from ..common import measure
from ..common.cache import source_digest
from ..common.cases import Case
from . import sage
from .cases import correct
from .methods import METHODS, OURS, fitted_model, retraining_uncached

_TIMING_SECONDS, _TIMING_CALLS = 0.3, 15


def outcomes(name: str, case: Case) -> dict[str, np.ndarray]:
    """For each protocol, a [settings, new nodes] matrix that says which nodes were classified rightly."""
    method = METHODS[name]

    def compute() -> dict[str, np.ndarray]:
        tables = [method.fit(case, **setting)() for setting in method.settings]
        return {
            protocol: np.stack([correct(case, x, refit=protocol == "refitted") for x in tables])
            for protocol in method.protocols
        }

    return case.cache.get(
        name, [case.x, method.settings, *([source_digest()] if name in OURS else [])], compute
    )


def cross_validated(outcomes: list[np.ndarray], halves: list[np.ndarray]) -> tuple[list[float], list[int]]:
    """Each seed's accuracy in percent, and the two settings behind it.

    The nodes fall into two halves, the same for every seed. Each half is scored with the setting that did
    best on the other, over all seeds, so no node is scored with a setting that it helped to choose.
    """
    runs = list(zip(outcomes, halves, strict=True))
    chosen = [int(sum(run[:, half != side].sum(1) for run, half in runs).argmax()) for side in (0, 1)]
    return [100 * float(np.where(half, run[chosen[1]], run[chosen[0]]).mean()) for run, half in runs], chosen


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
    """One fit, and the median prediction. The baselines are timed once, and DepthLap on every run."""
    fit = retraining_uncached if name == "retraining" else METHODS[name].fit

    def compute() -> dict[str, float]:
        if name not in ("retraining", "sage"):
            fit(case, **setting)()  # Loads compiled kernels.
        fitted_model.cache_clear()
        sage.train.cache_clear()
        fitted, calls = [], []
        (fitting,) = measure.seconds(lambda: fitted.append(fit(case, **setting)))
        while sum(calls) < _TIMING_SECONDS and len(calls) < _TIMING_CALLS:
            calls.extend(measure.seconds(fitted[0]))
        return {"fit": fitting, "predict": statistics.median(calls)}

    inputs = [case.split.graph if name == "retraining" else case.x, setting, torch.get_num_threads()]
    stored = case.cache.get(f"seconds-{name}", inputs, compute, redo=name in OURS)
    return {step: round(float(value), 5) for step, value in stored.items()}
