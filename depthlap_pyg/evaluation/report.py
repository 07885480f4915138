"""The result of an evaluation, as text, JSON and a figure."""

import json
import os
from dataclasses import dataclass
from typing import Any

from .figure import save_figure
from .terms import ALL, CHANCE, LEAD, MEASURES, METHODS, OURS, REFERENCES, TRUE_ROWS, Estimate, Row

FORMAT_VERSION = 1

_LEAK = (
    "If the embedding was trained on this graph, the neighbours' rows have seen each hidden node.\n"
    "That flatters every method, and the rivals most: really new nodes will score lower. A stand-in is\n"
    "a table made from the graph without the hidden nodes, so its scores are largely free of that leak."
)


@dataclass(frozen=True, repr=False)
class Report:
    """What `evaluate` found. `print` gives a table that ends in the verdict.

    Attributes:
        setup: How many nodes were trusted and hidden, the rounds, the seed, and what was given.
        scores: `scores[measure][degrees][method]` has a `mean`, its 95 % interval from `low` to `high`, and
            the number of `nodes`. Except for "rmse", scores are in percent, and higher is better.
        outcome: The verdict as a key, for programs.
        verdict: A sentence or two, for people.
    """

    setup: dict[str, Any]
    scores: dict[str, dict[str, Row]]
    outcome: str
    verdict: str

    def __repr__(self) -> str:
        setup = self.setup
        per_round = setup["hidden"] // setup["rounds"]
        features = "the" if setup["features"] else "no"
        head = (
            f"Hid {setup['hidden']:,} of {setup['nodes']:,} nodes, {per_round:,} at a time. "
            f"DepthLap had {features} node features.\n"
            "Scores in percent, with 95 % intervals. The lead is DepthLap's over the best rival."
        )
        if "rmse" in self.scores:
            head += (
                "\nThe edges' numbers were taken for ratings. The RMSE is in their unit, and lower is better."
            )
        tables = [_table(measure, by_group) for measure, by_group in self._shown.items()]
        return "\n\n".join([head, *tables, _LEAK, self.verdict])

    @property
    def _shown(self) -> dict[str, dict[str, Row]]:
        """The scores to print and to draw. The link AUC is left out where it is the stand-in's."""
        shown = dict(self.scores)
        own = shown.get("link_auc")
        stand_in = shown.get("stand_in_auc")
        if own and stand_in and own[ALL][OURS] == stand_in[ALL][OURS]:
            del shown["link_auc"]
        return shown

    def to_json(self) -> str:
        """Return the whole report as JSON text, with a `format_version`. Numbers have three decimals."""
        scores = {}
        for measure, by_group in self.scores.items():
            scores[measure] = {group: _rounded(row) for group, row in by_group.items()}
        content = {
            "format_version": FORMAT_VERSION,
            "outcome": self.outcome,
            "verdict": self.verdict,
            "setup": self.setup,
            "scores": scores,
        }
        return json.dumps(content, indent=2, allow_nan=False)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the scores by degree. The extension sets the format, such as .png, .svg or .pdf."""
        save_figure(self._shown, self.verdict, path)


def _rounded(row: Row) -> dict[str, dict[str, float]]:
    """Return each method's estimate as a dict of its fields, rounded to three decimals."""
    return {
        method: {field: round(value, 3) for field, value in found._asdict().items()}
        for method, found in row.items()
    }


def _table(measure: str, by_group: dict[str, Row]) -> str:
    """Lay one measure out as text: a column for each method, and a line for each range of degrees."""
    overall = by_group[ALL]
    digits = 3 if measure == "rmse" else 1
    methods = {method: title for method, title in METHODS.items() if method in overall}
    lines = [_line(MEASURES[measure], "nodes", [*methods.values(), LEAD])]
    for group, row in by_group.items():
        title = "  all" if group == ALL else f"  degree {group}"
        cells = [_cell(row[method], digits) for method in methods]
        cells.append(_cell(row[LEAD], digits, sign="+"))
        lines.append(_line(title, f"{row[LEAD].nodes:,}", cells))

    remarks = [
        f"{title} {overall[key].mean:.{digits}f}" for key, title in REFERENCES.items() if key in overall
    ]
    true_rows = overall.get(TRUE_ROWS)
    chance = overall.get(CHANCE)
    if true_rows and chance and measure != "rmse" and true_rows.low <= chance.high:
        remarks.append("so even the true rows fail this test")
    lines.append(f"  ({', '.join(remarks)})")
    return "\n".join(lines)


def _line(title: str, nodes: str, cells: list[str]) -> str:
    return f"{title:22}{nodes:>7}" + "".join(f"{cell:>16}" for cell in cells)


def _cell(found: Estimate, digits: int, sign: str = "") -> str:
    return f"{found.mean:{sign}z.{digits}f} +- {found.high - found.mean:.{digits}f}"
