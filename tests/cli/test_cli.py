import csv
import json
import re
import shlex
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from click.testing import CliRunner
from gensim.models import KeyedVectors

from depthlap_pyg.cli import main
from depthlap_pyg.io import write
from depthlap_pyg.io.read import read_vectors
from depthlap_pyg.io.write import write_vectors
from depthlap_pyg.models.embed import embed
from tests.support.lines import write_lines

OLD, ALL = 100, 120
NAMES = [f"n{node}" for node in range(ALL)]
GROUP = np.arange(ALL) % 3
X = (np.eye(3, 6)[GROUP] + 0.2 * np.random.default_rng(0).normal(size=(ALL, 6))).astype(np.float32)
PAIRS = [(NAMES[node], NAMES[(node + step) % ALL]) for node in range(ALL) for step in (3, 9, 30)]
HEADLINE = "embed --vectors old.emb --edges grown.edgelist --out all.emb"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_vectors(Path("old.emb"), NAMES[:OLD], X[:OLD])
    write_lines("grown.edgelist", PAIRS)


def run(command, status=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def all_scores(path):
    """DepthLap's mean over all hidden nodes, by measure, from the JSON of `evaluate`."""
    scores = json.loads(Path(path).read_text())["scores"]
    return {measure: by_group["all"]["depthlap"]["mean"] for measure, by_group in scores.items()}


def by_id(path):
    table = read_vectors(path)
    return dict(zip(table.ids, table.x, strict=True))


def test_the_headline_command():
    result = run(HEADLINE)
    grown = KeyedVectors.load_word2vec_format("all.emb")
    assert grown.index_to_key[:OLD] == NAMES[:OLD]
    assert np.array_equal(grown.vectors[:OLD], X[:OLD])
    assert grown[NAMES[OLD:]].argmax(axis=1).tolist() == GROUP[OLD:].tolist()
    assert np.allclose(grown.vectors, list(embed(by_id("old.emb"), PAIRS).values()), atol=1e-3)
    assert result.stdout == ""
    assert re.fullmatch(
        r"read old.emb: 100 rows of 6 numbers \(word2vec text\)\n"
        r"read grown.edgelist: 360 edges, 120 nodes \(.*\)\n"
        r"20 new nodes: 0 unreached, 0 uncertain\nwrote all.emb: 120 vectors\n"
        r"disagreement of their neighbours: 0.[0-4]\d .*\ndone in [\d.]+ s\n",
        result.stderr,
    )


def test_only_new_with_a_report():
    write_lines("grown.edgelist", [*PAIRS, ("=1+1", "island")])
    result = run("embed --vectors old.emb --edges grown.edgelist --only-new --out new.csv --report nodes.csv")
    assert sorted(by_id("new.csv")) == sorted([*NAMES[OLD:], "=1+1", "island"])
    report = {row["id"]: row for row in csv.DictReader(Path("nodes.csv").read_text().splitlines())}
    assert (report["'=1+1"]["reached"], report["n100"]["reached"], len(report)) == ("false", "true", 22)
    assert float(report["island"]["variance"]) > float(report["n100"]["variance"]) > 0
    assert "22 new nodes: 2 unreached, 2 uncertain" in result.stderr


def test_a_command_prints_warnings_without_touching_the_filters_or_signals(monkeypatch):
    write_lines("grown.edgelist", [*PAIRS, ("far", "away")])
    run(HEADLINE)  # Libraries set filters when they are imported.
    before = signal.getsignal(signal.SIGTERM)
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "simplefilter")
        assert "warning: 2 new nodes" in run(HEADLINE).stderr
    assert signal.getsignal(signal.SIGTERM) is before


def test_a_saved_model_serves_a_table_in_another_order_and_refuses_another_table():
    run(HEADLINE)
    run("fit --vectors old.emb --edges grown.edgelist --out model.safetensors")
    write_vectors(Path("old.emb"), NAMES[:OLD][::-1], X[:OLD][::-1])
    command = "embed --vectors old.emb --edges grown.edgelist --model model.safetensors --out again.emb"
    run(command)
    first, again = by_id("all.emb"), by_id("again.emb")
    assert all(np.allclose(first[name], again[name], atol=1e-2) for name in NAMES)
    write_vectors(Path("old.emb"), NAMES[:OLD], X[:OLD][::-1])
    assert "model.safetensors: does not go with these files" in run(command, 2).stderr


def test_old_edges_and_arrivals_are_the_grown_graph():
    run(HEADLINE)
    old = [pair for pair in PAIRS if set(pair) <= set(NAMES[:OLD])]
    write_lines("old.txt", old)
    write_lines("arrivals.txt", [pair for pair in PAIRS if pair not in old])
    run("embed --vectors old.emb --old-edges old.txt --edges arrivals.txt --out joined.emb")
    first, joined = by_id("all.emb"), by_id("joined.emb")
    assert all(np.allclose(first[name], joined[name], atol=1e-2) for name in NAMES)


def test_features_are_used():
    write_lines("grown.edgelist", [*PAIRS, ("red", "red"), ("blue", "blue")])
    write_vectors(Path("words.npz"), ["red", "blue", *NAMES], np.eye(3)[[2, 1, *GROUP]])
    summary = run(f"{HEADLINE} --features words.npz").stderr
    assert "22 new nodes: 2 from features, 0 unreached" in summary and "cannot" not in summary
    assert [by_id("all.emb")[name].argmax() for name in ("red", "blue")] == [2, 1]


def test_features_of_a_node_in_no_other_file_are_said_to_be_left_out():
    write_vectors(Path("words.npz"), ["red", *NAMES], np.eye(3)[[2, *GROUP]])
    assert "left out 1 row of words.npz" in run(f"{HEADLINE} --features words.npz").stderr


def test_refreshed_nodes_and_the_error_column():
    Path("stale.csv").write_text("id,why\nn7,moved\nn2,moved\n")
    summary = run(f"{HEADLINE} --refresh stale.csv --error-column --report nodes.csv").stderr
    grown, expected = (
        by_id("all.emb"),
        embed(by_id("old.emb"), PAIRS, refresh=["n2", "n7"], error_column=True),
    )
    assert "20 new nodes and 2 refreshed: 0 unreached" in summary and list(grown) == list(expected)
    assert np.allclose(list(grown.values()), list(expected.values()), atol=1e-3)
    report = list(csv.DictReader(Path("nodes.csv").read_text().splitlines()))
    assert [grown[row["id"]][-1] ** 2 / 6 for row in report] == pytest.approx(
        [float(row["variance"]) for row in report], rel=1e-4
    )
    assert grown["n3"].tolist() == [*X[3], 0]
    run(f"{HEADLINE} --refresh stale.csv --only-new")
    assert list(by_id("all.emb")) == [row["id"] for row in report] and report[0]["id"] == "n2"
    Path("stale.csv").write_text("")
    assert "20 new nodes: 0" in run(f"{HEADLINE} --refresh stale.csv").stderr


def test_wide_sparse_features_are_used():
    np.save("old.npy", X[:OLD])
    write_lines("grown.txt", [*((u[1:], v[1:]) for u, v in PAIRS), (ALL, ALL)])
    words = scipy.sparse.coo_array((np.ones(ALL + 1), (range(ALL + 1), 99_999 * np.r_[GROUP, 2])))
    scipy.sparse.save_npz("words.npz", words)
    run("embed --vectors old.npy --edges grown.txt --features words.npz --out all.npy")
    assert np.load("all.npy")[ALL].argmax() == 2


def test_an_array_goes_with_matrix_market_whose_ids_start_at_one():
    np.save("old.npy", X[:OLD])
    entries = [(NAMES.index(u) + 1, NAMES.index(v) + 1) for u, v in PAIRS]
    write_lines(
        "grown.mtx", [["%%MatrixMarket matrix coordinate pattern general"], [ALL, ALL, len(PAIRS)], *entries]
    )
    run("embed --vectors old.npy --edges grown.mtx --out all.npy")
    assert np.load("all.npy")[OLD:].argmax(axis=1).tolist() == GROUP[OLD:].tolist()
    write_lines("grown.txt", entries)
    assert "off by one" in run("embed --vectors old.npy --edges grown.txt --out b.npy").stderr
    run("embed --vectors old.npy --edges grown.txt --first-id 1 --out b.npy")
    assert np.allclose(np.load("b.npy"), np.load("all.npy"), atol=1e-3)


def test_a_tensor_with_its_names_in_a_second_file_and_edges_by_name_or_by_row():
    run(HEADLINE)
    torch.save(torch.tensor(X[:OLD]), "old.pt")
    write_lines("metadata.tsv", zip(NAMES[:OLD]))
    write_lines("entity2id.txt", [[ALL], *zip(NAMES, range(ALL), strict=True)])
    torch.save(torch.tensor([[NAMES.index(end) for end in pair] for pair in PAIRS]).T, "edge_index.pt")
    for ids, edges in (("metadata.tsv", "grown.edgelist"), ("entity2id.txt", "edge_index.pt")):
        run(f"embed --vectors old.pt --ids {ids} --edges {edges} --out all.pt")
        first, named = by_id("all.emb"), by_id("all.pt")
        assert all(np.allclose(first[name], named[name], atol=1e-2) for name in NAMES)
    command = "embed --vectors old.pt --edges edge_index.pt --out all.pt"
    assert "metadata.tsv names only 0 to 99" in run(f"{command} --ids metadata.tsv", 2).stderr
    run(command)
    assert np.array_equal(torch.load("all.pt", weights_only=True)[:OLD], X[:OLD])


def test_evaluate_prints_a_table_and_writes_json_and_a_figure():
    write_lines("labels.txt", zip(NAMES, GROUP, strict=True))
    result = run(
        "evaluate --vectors old.emb --edges grown.edgelist --labels labels.txt --json a.json --figure a.png"
    )
    assert "DepthLap" in result.stdout
    assert "3 classes, for 100 of 100 nodes" in result.stderr
    scores = all_scores("a.json")
    assert scores["accuracy"] > 95 and scores["cosine"] > 80
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_matches_retraining():
    ours, retrained = map(float, re.findall(r"([\d.]+)%", run("demo").stdout))
    assert ours > max(75, retrained - 5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--vectors absent.emb", "does not exist"),
        ("--vectors grown.edgelist", "grown.edgelist, line 2: expected an id and then numbers"),
        ("--edges old.emb", "old.emb"),
        ("--edges ragged.txt", "ragged.txt, line 2: this row has 1 cell"),
        ("--edges spaced.csv", "cannot hold the id 'Ann Lee'.*Write .csv"),
        ("--out old.emb", "is also an input"),
        ("--out all.xlsx", "must be one of .emb"),
        ("--out absent/all.emb", "does not exist"),
        ("--report all.emb", "is also another output"),
        ("--model old.emb", "old.emb"),
        ("--device abacus", "device 'abacus' cannot be used"),
        ("--refresh ragged.txt", "ragged.txt names 2 nodes with no vector"),
        ("--target-refresh ragged.txt", "goes with --target-vectors"),
        ("--error-column --keep-schema", "Drop one"),
        ("--seed -1", "--seed"),
        ("--encoding klingon", "not a text encoding"),
        ("--endpoints 1", "two columns"),
    ],
)
def test_bad_input_ends_with_status_2_and_changes_no_file(change, message):
    Path("ragged.txt").write_text("n1 n2\nn3\nn1 n3\n")
    Path("spaced.csv").write_text("n1,n2\nn1,Ann Lee\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    stderr = run(f"{HEADLINE} {change}", 2).stderr
    assert stderr.count("Error: ") == 1
    assert re.search(f"Error: .*{message}", stderr)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_file(monkeypatch, stop):
    def write_half(path, **_):
        path.write_text("half")
        signal.raise_signal(stop)

    monkeypatch.setattr(write, "write_vectors", write_half)
    before = set(Path().iterdir())
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores SIGINT.
    try:
        run(HEADLINE, 128 + stop)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("command", ["", "embed", "fit", "evaluate", "stream", "demo"])
def test_help_has_examples_and_does_not_import_torch(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "depthlap_pyg", *command.split(), "--help"]
    result = subprocess.run(
        arguments, capture_output=True, text=True, check=True, cwd=Path(__file__).parents[2]
    )
    assert re.search(r"Examples?:\n +depthlap ", result.stdout)
    assert "click" in result.stderr
    assert "torch" not in result.stderr


@pytest.mark.parametrize(
    ("vectors", "edges", "count"),
    [
        ("node2vec_karate.emb", "node2vec_karate.edgelist", 34),
        ("deepwalk_karate.embeddings", "deepwalk_karate.adjlist", 34),
        ("lesmis.emb", "out.moreno_lesmis_lesmis", 77),
        ("cleora_emb__Source__Target.out", "witcher_processed.tsv", 225),
        ("cleora_emb__Source__Target.out", "witcher.csv", 225),
        ("walklets_food_embedding.csv", "walklets_food_edges.csv", 620),
    ],
)
def test_published_pairs_come_back_complete(user_files, vectors, edges, count):
    header, *rows = (user_files / vectors).read_text(encoding="utf-8").splitlines()
    if vectors.endswith(".csv"):
        rows = rows[:-60]
        old = {str(node): row.split(",") for node, row in enumerate(rows)}
    else:
        removed = {row.split()[0] for row in rows[5::7]}
        rows = [row for row in rows if row.split()[0] not in removed]
        dim = int(header.split()[1])
        header = f"{len(rows)} {dim}"
        old = {row.split()[0]: row.split()[-dim:] for row in reversed(rows)}
    Path(vectors).write_text("\n".join([header, *rows]), encoding="utf-8")
    result = run(f"embed --vectors {vectors} --edges '{user_files / edges}' --out all.emb")
    grown = KeyedVectors.load_word2vec_format("all.emb")
    assert len(old) < len(grown) == count
    assert set(grown.index_to_key[: len(old)]) == set(old)
    assert all(np.array_equal(grown[name], np.array(row, np.float32)) for name, row in old.items())
    assert "mismatch" not in result.stderr


@pytest.mark.parametrize(
    ("name", "flags", "summary"),
    [
        ("CA-GrQc.txt", "", "28,980 edges, 5,242 nodes"),
        ("soc-dolphins.mtx", "", "159 edges, 62 nodes"),
        ("soc-sign-bitcoinalpha.csv.gz", "--negative-weights drop", "22,650 edges, 3,783 nodes"),
        ("soc-sign-bitcoinalpha.csv.gz", "--weights none", "24,186 edges, 3,783 nodes"),
    ],
)
def test_published_graphs_are_read(user_files, name, flags, summary):
    write_vectors(Path("old.emb"), [str(node) for node in range(1, 51)], X[:50])
    command = f"fit --vectors old.emb --edges '{user_files / name}' --out model.safetensors"
    command += " --set strict=false"  # The table is not of these graphs.
    assert summary in run(f"{command} {flags}").stderr
    if flags:
        assert "line 885: the weight -1 is negative" in run(command, 2).stderr
