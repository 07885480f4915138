"""Where a file could mean two things, the error names a flag for each, and each flag works."""

import re
from pathlib import Path

import numpy as np
import pytest

from depthlap_pyg import InputError
from depthlap_pyg.cli import commands
from depthlap_pyg.cli.inputs import InputFiles
from tests.cli.test_cli import run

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
