"""Where a file could mean two things, the error names a flag for each, and each flag works."""

import re
from pathlib import Path

import numpy as np
import pytest

from depthlap_pyg import InputError
from depthlap_pyg.cli import commands
from depthlap_pyg.cli.inputs import InputFiles
from tests.cli.test_cli import run
from tests.support.model_cases import communities, two_towers

HEADS = np.arange(20)
FACTS = np.stack([HEADS, HEADS % 2, (HEADS * 7 + 3) % 20], axis=1)
SQUARE = np.array([[0, 5, 1], [7, 0, 2], [9, 3, 0]])
REMARKS = "".join(f"{user} {item} note{user}{item}\n" for user in range(9) for item in ("tea", "jam"))


def lines(rows):
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


SEEN = lines((f"u{user}", "saw", 99 + user) for user in HEADS)


@pytest.fixture
def first_edge(tmp_path, monkeypatch):
    """Runs the command as far as reading the edges. Gives the first, or the error."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.ones((20, 2)))

    def fit(say, out, **flags):
        edges = InputFiles(say, **flags).graph(flags["edges"], set(map(str, range(20))))
        ends = [edges.ids[end] for end in edges.index[:, 0]]
        relation = [] if edges.relation is None else [f"by {edges.relation_names[edges.relation[0]]}"]
        weight = [] if edges.weight is None else [f"x{edges.weight[0]:g}"]
        raise InputError(" ".join(["read", *map(str, ends), *relation, *weight]))

    monkeypatch.setattr(commands, "fit", fit)
    return lambda flags: re.search("Error: (.*)", run(f"fit --vectors x.npy --out m {flags}", 2).stderr)[1]


@pytest.mark.parametrize(
    ("edges", "given", "readings"),
    [
        (lines(FACTS), "", {"--relations 2": "0 3 by 0", "--endpoints 1,2": "0 0 x3"}),
        (lines(FACTS), "--two-sided", {"--relations 2": "source:0 target:3 by 0"}),
        (lines([[20], *FACTS[:, [0, 2, 1]]]), "", {"--relations 3": "0 3 by 0", "--weights 3": "0 3 x0"}),
        (
            SEEN,
            "--two-sided",
            {"--relations 2": "source:u0 target:99 by saw"},
        ),
        (lines(SQUARE), "", {"--edge-layout matrix": "0 1 x5", "--edge-layout list": "0 5 x1"}),
        (FACTS, "--two-sided", {"--edge-layout matrix": "source:0 target:2 x3"}),
        (FACTS, "", {"--relations 2": "0 3 by 0", "--relations 3": "0 0 by 3"}),
        (FACTS + np.array([0, 0, 0.5]), "", {"--weights 3": "0 0 x3.5"}),
        (
            REMARKS,
            "--two-sided",
            {"--relations 2": "source:0 target:note0tea by tea", "--endpoints 1,2": "source:0 target:tea"},
        ),
        ("1 2 5 7\n2 3 6 8\n", "", {"--weights 4": "1 2 x7", "--edge-layout adjacency": "1 2"}),
        ("a,b,km\n1,2,5\n", "", {"--weights km": "1 2 x5", "--weights none": "1 2"}),
        ("1 2 -3\n2 3 4\n", "", {"--negative-weights abs": "1 2 x3", "--negative-weights drop": "2 3 x4"}),
        ("Ann,Bo\n1x,2x\n2x,3x\n", "", {"--edge-header": "1x 2x", "--no-edge-header": "Ann Bo"}),
        ("1 2 x\n2 3 y\n3 4\n", "", {"--edge-layout adjacency": "1 2"}),
        ("source,time,weight\n1,2,3\n", "", {"--endpoints 1,2": "1 2 x3"}),
        (
            "source,target\nsource,1\n1,2\n2,3\n",
            "",
            {"--edge-header": "source 1", "--no-edge-header": "source target"},
        ),
        ("1 2 -3\n", "", {"--weights none": "1 2"}),
        ("% bip\n1 1\n", "", {"--two-sided": "source:1 target:1"}),
        ("*Vertices 2\n*Arcs\n1 2\n*Arcs :1\n2 1\n", "", {"--relations none": "1 2"}),
    ],
    ids=lambda value: " or ".join(value) if isinstance(value, dict) else "",
)
def test_each_flag_that_an_error_names_gives_its_reading(first_edge, edges, given, readings):
    path = Path("edges.txt" if isinstance(edges, str) else "edges.npy")
    path.write_text(edges) if isinstance(edges, str) else np.save(path, edges)
    advice = first_edge(command := f"--edges {path} {given}")
    for flag, expected in readings.items():
        assert flag.split()[0] in advice
        assert first_edge(f"{command} {flag}") == f"read {expected}"


def test_a_command_that_would_write_the_mean_row_stops_unless_told_to_go_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case = communities(nodes=480)
    np.save("x.npy", case.truth[:400])
    np.savetxt("right.txt", case.edges.T, fmt="%d")
    np.savetxt("other.txt", np.random.default_rng(0).permutation(480)[case.edges.T], fmt="%d")
    for name in ("right", "other"):
        run(f"fit --vectors x.npy --edges {name}.txt --out {name}.model --set max_steps=10")
    for command in ("embed --out out.npy", "stream create out.npy"):
        for model in ("--set max_steps=10", "--model right.model", "--model other.model"):
            advice = run(f"{command} --vectors x.npy --edges other.txt {model}", 2).stderr
            assert "says nothing about the vectors" in advice and "--set strict=false" in advice
            assert not Path("out.npy").exists()
    run("embed --out out.npy --vectors x.npy --edges other.txt --set max_steps=10 --set strict=false")
    assert np.abs(np.load("out.npy")[400:] - case.truth[:400].mean(0).numpy()).mean() < 0.15


@pytest.mark.parametrize("side", [0, 1])
def test_one_side_in_another_numbering_stops_the_command(side, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case = two_towers(nodes=1600)
    is_user = case.labels % 2 == 0
    np.save("users.npy", case.truth[is_user][:700])
    order = np.random.default_rng(1).permutation(800)  # So that the items' ids say nothing of the users'.
    np.save("items.npy", case.truth[~is_user][order.argsort()][:700])
    pairs = np.where(is_user[case.edges[0]], case.edges, case.edges.flip(0)) // 2
    pairs[1] = order[pairs[1]]
    np.savetxt("right.txt", pairs.T, fmt="%d")
    pairs[side] = np.random.default_rng(0).permutation(800)[pairs[side]]
    np.savetxt("other.txt", pairs.T, fmt="%d")
    tables = "--vectors users.npy --target-vectors items.npy"
    run(f"fit {tables} --edges right.txt --out model")
    run(f"embed {tables} --edges right.txt --out out.npy --model model")
    for model in ("--set max_steps=10", "--model model"):
        assert "says nothing" in run(f"embed {tables} --edges other.txt --out out.npy {model}", 2).stderr


ROWS = np.array([[0.5, 1.5], [2.5, 3.5], [4.5, 5.5]])


@pytest.mark.parametrize("side", ["", "target-"])
@pytest.mark.parametrize(
    ("table", "names", "readings"),
    [
        ("id,x_0,x_1,bias\na,.5,1.5,.25\n", None, {"--{}vector-columns x_0..bias": "a [0.5, 1.5, 0.25]"}),
        ("id,x_0,x_1,y_0,y_1\na,.5,1.5,2.5,3.5\n", None, {"--{}vector-columns y_0,y_1": "a [2.5, 3.5]"}),
        ("id,p,q,degree\na,.5,1.5,7\n", None, {"--{}vector-columns p,q": "a [0.5, 1.5]"}),
        ('id,u,v\na,"[1, 2]","[3, 4]"\n', None, {"--{}vector-columns v": "a [3.0, 4.0]"}),
        ("a .5 1.5\na 2.5 3.5\n", None, {"--repeated-ids last": "a [2.5, 3.5]"}),
        (b"1 1\n\xe6 " + np.float32(0.5).tobytes(), None, {"--encoding cp1251": "ж [0.5]"}),
        ({"u": ROWS, "v": -ROWS}, None, {"--{}vector-columns v": "0 [-0.5, -1.5]"}),
        ({"x": ROWS, "p": [*"abc"], "q": [*"def"]}, None, {"--{}id-column q": "d [0.5, 1.5]"}),
        ({"x": ROWS}, "p,q\na,d\nb,e\nc,f\n", {"--{}id-column q": "d [0.5, 1.5]"}),
        ({"x": ROWS}, "a\nb\na\n", {"--repeated-ids last": "a [4.5, 5.5]"}),
    ],
    ids=lambda value: "",
)
def test_each_flag_that_an_error_names_gives_its_table(tmp_path, monkeypatch, side, table, names, readings):
    def fit(say, out, **flags):
        found = InputFiles(say, **flags).table(int(bool(side)))
        raise InputError(f"read {found.row_ids[0]} {found.x[0].tolist()}")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(commands, "fit", fit)
    with open("table", "wb") as file:
        if isinstance(table, dict):
            np.savez(file, **table)
        else:
            file.write(table.encode() if isinstance(table, str) else table)
    Path("names").write_text(names or "")
    command = f"fit --{side}vectors table --edges names --out m" + f" --{side}ids names" * bool(names)
    advice = run(command, 2).stderr
    for flag, expected in readings.items():
        assert flag.format(side).split()[0] in advice
        assert f"Error: read {expected}" in run(f"{command} {flag.format(side)}", 2).stderr
