"""No cell of a CSV or TSV output is a formula, and each text comes back as it was."""

import csv
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from depthlap_pyg.io.ids import read_listed
from depthlap_pyg.io.read import read_edges, read_vectors
from depthlap_pyg.io.write import write_list
from depthlap_pyg.named.records import VectorOptions
from tests.cli.test_cli import run
from tests.io.test_other_formats import read_ids

OLD = ["@ash", "'@ash", "-5", "'tis"]
NEW = ["=1+1", "+49123", "-2+3", '=HYPERLINK("a","b")']

pytestmark = pytest.mark.parametrize("suffix", [".csv", ".tsv"])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old.emb").write_text("4 2\n" + "".join(f"{name} {at}.5 1\n" for at, name in enumerate(OLD)))
    pairs = [*pairwise(OLD), *zip(OLD, NEW, strict=True)]
    Path("edges.txt").write_text("".join(f"{u}\t{v}\n" for u, v in pairs))


def cells_in(name):
    rows = csv.reader(Path(name).read_text().splitlines(), delimiter="," if name.endswith(".csv") else "\t")
    return [cell for row in rows for cell in row]


def formulas_in(name):
    return [cell for cell in cells_in(name) if cell.lstrip().startswith(tuple("=+-@")) and cell != "-5"]


def test_a_table_and_its_report(suffix):
    run(f"embed --vectors old.emb --edges edges.txt --out all{suffix} --report new{suffix}")
    assert formulas_in(f"all{suffix}") == formulas_in(f"new{suffix}") == []
    assert read_vectors(Path(f"all{suffix}")).ids == OLD + NEW
    assert read_listed(Path(f"new{suffix}"), set(), None, None) == NEW
    assert "0 new nodes" in run(f"embed --vectors all{suffix} --edges edges.txt --out again.npz").stderr


def test_the_names_of_columns(suffix):
    Path("old.csv").write_text("id,=left,@right\n" + "".join(f"{n},{at}.5,1.5\n" for at, n in enumerate(OLD)))
    run(f"embed --vectors old.csv --edges edges.txt --out all{suffix} --keep-schema")
    assert formulas_in(f"all{suffix}") == []
    assert read_vectors(Path(f"all{suffix}")).form["schema"]["names"] == ["id", "=left", "@right"]


def test_names_and_the_lines_that_are_kept(suffix):
    mark = "," if suffix == ".csv" else "\t"
    np.save("old.npy", read_vectors(Path("old.emb")).x)
    Path("ids.txt").write_text(f"id{mark}=note\n" + "".join(f"{name}{mark}=2+2\n" for name in OLD))
    run(f"embed --vectors old.npy --ids ids.txt --edges edges.txt --out a.npy --ids-out a{suffix}")
    assert formulas_in(f"a{suffix}") == []
    assert read_ids(Path(f"a{suffix}"), 8, VectorOptions()) == OLD + NEW
    run(f"embed --vectors a.npy --ids a{suffix} --edges edges.txt --out b.npy --ids-out b{suffix}")
    assert cells_in(f"b{suffix}") == cells_in(f"a{suffix}")


def test_facts(suffix):
    write_list(Path(f"facts{suffix}"), {"head": OLD, "relation": ["=likes"] * 4, "tail": NEW})
    edges = read_edges(Path(f"facts{suffix}"), set(OLD))
    assert formulas_in(f"facts{suffix}") == []
    assert np.array(edges.ids)[edges.index].tolist() == [OLD, NEW] and edges.relation_names == ["=likes"]


def test_an_apostrophe_that_the_table_has_stays_in_the_edges(suffix):
    path = Path(f"edges{suffix}")
    path.write_text("'-,a\n'=b,a\n=b,a\n".replace(",", "," if suffix == ".csv" else "\t"))
    edges = read_edges(path, {"'-", "a", "=b"})
    assert edges.ids == ["'-", "a", "=b"] and edges.index[0].tolist() == [0, 2, 2]
