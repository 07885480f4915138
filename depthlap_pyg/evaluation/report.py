"""The result of an evaluation, as text, JSON and a figure."""

import json
import os
from dataclasses import dataclass
from typing import Any

from .estimate import Estimate
from .figure import save_figure
from .terms import ALL, CHANCE, LEAD, MEASURES, METHODS, REFERENCES, TRUE_ROWS

FORMAT_VERSION = 1

_LEAK = (
    "If the embedding was trained on this graph, the neighbours' rows have seen each hidden node.\n"
    "That flatters every method, and averaging and fold-in most. A stand-in is a table made from\n"
    "the graph without the hidden nodes, so its scores are largely free of that leak."
)


@dataclass(frozen=True, repr=False)
class Report:
    """What `evaluate` found. `print` gives a table that ends in the verdict.

    Attributes:
        setup: How many nodes were trusted and hidden, the rounds, the seed, and what was given.
        scores: `scores[measure][degrees][method]` has a `mean`, its 95 % interval from `low` to `high`, and
            the number of `nodes`. Scores are in percent, and higher is better.
        outcome: The verdict as a key, for programs.
        verdict: One sentence, for people.
    """

    setup: dict[str, Any]
    scores: dict[str, dict[str, dict[str, Estimate]]]
    outcome: str
    verdict: str

    def __repr__(self) -> str:
        setup = self.setup
        head = (
            f"Hid {setup['hidden']:,} of {setup['nodes']:,} nodes, {setup['hidden'] // setup['rounds']:,} at "
            f"a time. DepthLap had {'the' if setup['features'] else 'no'} node features.\n"
            "Scores in percent, with 95 % intervals. The lead is DepthLap's over the best rival."
        )
        return "\n\n".join([head, *map(self._block, self.scores), _LEAK, self.verdict])

    def _block(self, measure: str) -> str:
        overall = self.scores[measure][ALL]
        methods = {method: title for method, title in METHODS.items() if method in overall}
        lines = [_line(MEASURES[measure], "nodes", [*methods.values(), LEAD])]
        for group, row in self.scores[measure].items():
            cells = [*(_cell(row[method]) for method in methods), _cell(row[LEAD], "+")]
            lines.append(
                _line("  all" if group == ALL else f"  degree {group}", f"{row[LEAD].nodes:,}", cells)
            )
        beside = [f"{title} {overall[key].mean:.1f}" for key, title in REFERENCES.items() if key in overall]
        if {TRUE_ROWS, CHANCE} <= overall.keys() and overall[TRUE_ROWS].low <= overall[CHANCE].high:
            beside.append("so even the true rows fail this test")
        return "\n".join([*lines, f"  ({', '.join(beside)})"])

    def to_json(self) -> str:
        scores = {
            measure: {
                group: {
                    name: {k: round(v, 3) for k, v in found._asdict().items()} for name, found in row.items()
                }
                for group, row in by_group.items()
            }
            for measure, by_group in self.scores.items()
        }
        content = {"outcome": self.outcome, "verdict": self.verdict, "setup": self.setup, "scores": scores}
        return json.dumps({"format_version": FORMAT_VERSION} | content, indent=2, allow_nan=False)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the scores by degree. The extension sets the format, such as .png, .svg or .pdf."""
        save_figure(self.scores, self.verdict, path)


def _line(title: str, nodes: str, cells: list[str]) -> str:
    return f"{title:22}{nodes:>7}" + "".join(f"{cell:>16}" for cell in cells)


def _cell(found: Estimate, sign: str = "") -> str:
    return f"{found.mean:{sign}z.1f} +- {found.high - found.mean:.1f}"
