"""The citation benchmark's results as Markdown."""

from typing import Any

import numpy as np

from ..common.tables import duration, markdown, mean_and_spread
from .methods import BASELINES, METHODS, OURS, PROTOCOLS

Results = dict[str, dict[str, dict[str, Any]]]  # By split, then method, then protocol or "seconds".

# A protocol, one of our methods, and what to call the pair.
_CONTESTS = [
    ("frozen", "depthlap", "Frozen, graph only"),
    ("frozen", "depthlap-features", "Frozen, features"),
    ("refitted", "depthlap", "Refitted, graph only"),
    ("refitted", "depthlap-smooth", "Refitted, graph only, `smooth_old`"),
    ("refitted", "depthlap-features", "Refitted, features"),
    ("refitted", "depthlap-features-smooth", "Refitted, features, `smooth_old`"),
]


def tables(results: Results) -> dict[str, str]:
    found = {protocol: _accuracy(results, protocol) for protocol in PROTOCOLS if _names(results, protocol)}
    found["lead"] = _leads(results)
    if _names(results, "seconds"):
        found["time"] = _times(results)
    return found


def _names(results: Results, key: str) -> list[str]:
    """The methods that have this result on every split."""
    names = [name for name in METHODS if all(key in split.get(name, {}) for split in results.values())]
    return sorted(names, key=lambda name: METHODS[name].features)


def _titles(name: str) -> list[str]:
    return [METHODS[name].title, "yes" if METHODS[name].features else "no"]


def _accuracy(results: Results, protocol: str) -> str:
    rows = {name: _titles(name) for name in _names(results, protocol)}
    for split in results.values():
        by_seed = {name: np.array(split[name][protocol]["accuracy"]) for name in rows}
        for name, row in rows.items():
            peers = [other for other in rows if METHODS[other].features == METHODS[name].features]
            best = round(by_seed[name].mean(), 1) == max(round(by_seed[other].mean(), 1) for other in peers)
            row.append(f"**{mean_and_spread(by_seed[name])}**" if best else mean_and_spread(by_seed[name]))
    return markdown(["Method", "Features", *results], rows.values())


def _leads(results: Results) -> str:
    rows = []
    for protocol, ours, title in _CONTESTS:
        rivals = [
            name
            for name in _names(results, protocol)
            if name in BASELINES and METHODS[name].features <= OURS[ours].features
        ]
        rows.append([title, *(_lead(split, protocol, ours, rivals) for split in results.values())])
    for ours, title in (("depthlap", "graph only"), ("depthlap-features", "features")):
        cells = (_lead(split, "frozen", ours, ["retraining"]) for split in results.values())
        rows.append([f"Frozen, {title}, against retraining", *cells])
    return markdown(["DepthLap", *results], rows)


def _lead(split: dict[str, dict[str, Any]], protocol: str, ours: str, rivals: list[str]) -> str:
    by_seed = {
        name: split[name]["refitted" if name == "retraining" else protocol]["accuracy"]
        for name in [ours, *rivals]
    }
    rival = max(rivals, key=lambda name: sum(by_seed[name]))
    lead = np.subtract(by_seed[ours], by_seed[rival])
    text = mean_and_spread(lead, "+") + (f" ({rival})" if len(rivals) > 1 else "")
    return f"**behind** {text}" if round(lead.mean(), 1) < 0 else text


def _times(results: Results) -> str:
    rows = [
        [*_titles(name), *(_time(**split[name]["seconds"]) for split in results.values())]
        for name in _names(results, "seconds")
    ]
    return markdown(["Method", "Features", *results], rows)


def _time(fit: float, predict: float) -> str:
    return duration(predict) + (f" (fit {fit:.2f} s)" if fit >= 0.005 else "")
