import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from benchmarks.accuracy import citation
from benchmarks.accuracy.deepwalk import deepwalk
from benchmarks.accuracy.measures import OF_LINKS
from benchmarks.accuracy.methods import METHODS, in2v
from benchmarks.accuracy.scores import cross_validated, outcomes
from benchmarks.accuracy.tables import tables
from benchmarks.common import output
from benchmarks.common.cache import Cache
from benchmarks.common.cases import Case
from benchmarks.common.splits import split_at
from depthlap_pyg import node2vec
from tests.support.pages import assert_shown


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """Three classes, each with its own edges and words."""
    generator, y = torch.Generator().manual_seed(0), torch.arange(150) % 3
    pairs = torch.randint(150, (2, 1500), generator=generator)
    edges = to_undirected(pairs[:, (y[pairs[0]] == y[pairs[1]]) & (pairs[0] != pairs[1])])
    words = (
        torch.rand(150, 30, generator=generator) < 0.1 + 0.5 * (torch.arange(30) % 3 == y[:, None])
    ).float()
    new = torch.arange(150) >= 120
    split = split_at("planted", Data(words, edges, y=y), 0, new, np.random.default_rng(0))
    return Case(split, deepwalk, {"seed": 0}, Cache(tmp_path_factory.mktemp("cache")))


@pytest.mark.parametrize("name", METHODS)
def test_every_method_solves_an_easy_case(name, case, monkeypatch):
    monkeypatch.setitem(METHODS, name, replace(METHODS[name], settings=METHODS[name].settings[-1:]))
    found = outcomes(name, case)
    assert tuple(found) == METHODS[name].protocols
    for protocol, scores in found.items():
        assert np.nanmean(scores) > (0.7 if protocol in OF_LINKS or name == "gensim" else 0.9), protocol


def test_gensim_starts_from_the_default_embedding_and_leaves_it_alone(case):
    edges = case.split.old_edges
    assert case.x.equal(node2vec(edges, num_nodes=150))
    grown = METHODS["gensim"].fit(case)(case.split.grown_edges)
    assert grown[case.known].equal(case.x[case.known])


def test_in2v_rounds_by_hand():
    x, known = torch.tensor([[4.0], [8.0], [0], [0], [0]]), torch.arange(5) < 2
    path = torch.tensor([[0, 1, 2], [1, 2, 3]])
    assert in2v(x, path, known, keep=1.0, delay=3).view(-1).tolist() == [4, 8, 8, 8, 6]
    assert in2v(x, path, known, keep=0.5, delay=0).view(-1).tolist() == [6, 6.5, 7, 8, 6]
    assert in2v(x, path, known, keep=0.5, delay=1).view(-1).tolist() == [6.25, 6.5, 7.125, 7.5, 6]


def test_no_node_is_scored_with_a_setting_that_it_chose():
    each_fits_one_half = np.array([[1, 1, 0, 0], [0, 0, 1, 1]], bool)
    assert cross_validated([each_fits_one_half], [np.array([0, 0, 1, 1])]) == ([0], [1, 0])


def test_the_page_shows_the_stored_results():
    stored = tables(output.load(citation.RESULTS))
    assert list(stored) == ["frozen", "refitted", "links", "cosine", "lead", "time"]
    assert_shown("accuracy", stored)


def test_it_runs_as_a_file_from_another_folder(tmp_path):
    command = [sys.executable, output.CHECKOUT / "benchmarks" / "accuracy" / "citation.py", "--help"]
    assert "--data-dir" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_the_training_run_needs_no_gensim(data_dir):
    program = (
        "import sys, torch; sys.modules['gensim'] = None; from benchmarks.accuracy import citation; "
        f"citation.training.print_table({str(data_dir)!r}, torch.device('cpu'), seeds=1, epochs=40)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=output.CHECKOUT, text=True)
    accuracies = [float(line.split("|")[3]) for line in printed.splitlines()[3:]]
    assert len(accuracies) == 4 and min(accuracies) > 55
