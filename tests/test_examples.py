"""Each example runs as a script, at a small size, and prints a score far above chance."""

import runpy
import sys
from pathlib import Path

import pytest

from benchmarks.common.datasets import cache_dir, planetoid

EXAMPLES = Path(__file__).parent.parent / "examples"
pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")


@pytest.fixture
def score(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return float(capsys.readouterr().out.split()[-1])

    return run


def test_extend_node2vec(score):
    assert score("extend_node2vec", "--nodes", 200) > 0.9


def test_few_rows(score):
    assert score("few_rows", "--nodes", 1000) > 0.85


def test_new_users(score):
    assert score("new_users", "--users", 300) > 0.9


def test_extend_lightgcn(score):
    assert score("extend_lightgcn", "--users", 300) > 0.9


@pytest.mark.filterwarnings("ignore:OpenBLAS")
def test_extend_implicit(score):
    assert score("extend_implicit", "--users", 600) > 0.9


def test_extend_kge(score):
    assert score("extend_kge", "--entities", 300, "--epochs", 40) > 0.7


@pytest.mark.parametrize(
    ("name", "least"), [("extend_gcn", 0.6), ("cora_classifier", 0.75), ("fill_features", 0.65)]
)
def test_on_cora(score, data_dir, name, least):
    planetoid("Cora", data_dir)
    assert score(name, "--root", cache_dir() / "planetoid", "--epochs", 15) > least
