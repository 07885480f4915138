"""The command line, and the files that the benchmarks write."""

import argparse
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
RESULTS, PAGE, FIGURES = (
    CHECKOUT / path for path in ("benchmarks/results", "docs/accuracy.md", "docs/figures")
)
FORMAT_VERSION = 1


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data-dir",
        default=os.environ.get("DEPTHLAP_DATA"),
        help="a folder with planetoid/NAME/raw (default: $DEPTHLAP_DATA, else PyG downloads the files)",
    )
    return parser


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def load(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))["results"]


def publish(name: str, results: dict[str, Any], tables: dict[str, str]) -> None:
    """Write the results, and put each table between its markers in the page."""
    RESULTS.mkdir(exist_ok=True)
    text = json.dumps({"format_version": FORMAT_VERSION, "results": results}, indent=1)
    text = re.sub(r"\[[^][{}]*\]", lambda numbers: " ".join(numbers[0].split()), text)  # A list to a line.
    (RESULTS / f"{name}.json").write_text(text + "\n", encoding="utf-8")
    page = PAGE.read_text(encoding="utf-8")
    for key, table in tables.items():
        before, marker, rest = page.partition(f"<!-- table {key} -->")
        page = f"{before}{marker}\n\n{table}\n\n{rest[rest.index('<!-- end -->') :]}"
    PAGE.write_text(page, encoding="utf-8")
