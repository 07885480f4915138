"""The benchmarks' shared flag, and the files that they write."""

import argparse
import json
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from depthlap_pyg.errors import InputError
from depthlap_pyg.utils.atomic import atomic_path

from .tables import PRINTED, as_printed, fill

CHECKOUT = Path(__file__).resolve().parents[2]
RESULTS, DOCS = CHECKOUT / "benchmarks" / "results", CHECKOUT / "docs"
FIGURES = DOCS / "figures"
FORMAT_VERSION = 1
_PACKAGES = ("depthlap_pyg", "torch", "torch_geometric", "gensim", "scikit-learn", "numpy", "scipy", "numba")


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data-dir",
        default=os.environ.get("DEPTHLAP_DATA"),
        help="the folder that `make data` fills (default: $DEPTHLAP_DATA)",
    )
    return parser


def save(results: Any, path: Path, packages: tuple[str, ...] = _PACKAGES) -> None:
    content = {
        "format_version": FORMAT_VERSION,
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "versions": {"python": platform.python_version()} | {name: version(name) for name in packages},
        "results": results,
    }
    text = json.dumps(content, indent=1)
    _write(re.sub(r"\[[-\d\s.,e]+\]", lambda seeds: json.dumps(json.loads(seeds[0])), text) + "\n", path)


def load(path: Path) -> Any:
    content = json.loads(path.read_text(encoding="utf-8"))
    if content.get("format_version") != FORMAT_VERSION:
        raise InputError(f"{path} is not in format {FORMAT_VERSION}. Write it again with this checkout.")
    return content["results"]


def filled_pages(topic: str, tables: dict[str, str]) -> dict[Path, str]:
    """The text of a topic's pages, with each of the `tables` in the one that has a place for it.

    A topic has a page in the manual, or a README beside its scripts, or both.
    """
    paths = [DOCS / f"{topic}.md", CHECKOUT / "benchmarks" / topic / "README.md"]
    pages = {path: path.read_text(encoding="utf-8") for path in paths if path.exists()}
    for name, table in tables.items():
        path = next((path for path, text in pages.items() if f"<!-- table {name} -->" in text), None)
        if path is None:
            raise ValueError(f"No page on {topic} has a place for the table {name!r}. Add its two markers.")
        pages[path] = fill(pages[path], {name: table})
    return pages


def update_pages(topic: str, tables: dict[str, str]) -> None:
    for path, text in filled_pages(topic, tables).items():
        _write(text, path)


def add_write_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--write", action="store_true", help="store the results, and update their page")


@contextmanager
def published(topic: str, name: str, write: bool, packages: tuple[str, ...] = _PACKAGES) -> Iterator[None]:
    """With `write`, store the tables that the block prints, and put them at their place in a page."""
    before = len(PRINTED)
    yield
    if write:
        save(PRINTED[before:], RESULTS / topic / f"{name}.json", packages)
        update_pages(topic, {name: as_printed(PRINTED[before:])})


def _write(text: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
