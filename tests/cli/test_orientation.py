"""A table with a column for each node is refused, and one that is merely wide is not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from depthlap_pyg import InputError
from depthlap_pyg.cli.inputs import InputFiles
from depthlap_pyg.io.write import write_vectors
from tests.support.lines import write_lines

NUM_NODES = 200
RING = [(node, (node + step) % NUM_NODES) for node in range(NUM_NODES) for step in (1, 2)]
NAMES = [f"n{node}" for node in range(NUM_NODES)]


def smooth(num_rows, width):
    """Rows that are alike for neighbours in the ring."""
    angles = np.arange(num_rows)[:, None] * np.arange(1, 5) * 2 * np.pi / NUM_NODES
    return np.c_[np.sin(angles), np.cos(angles)] @ np.random.default_rng(0).normal(size=(8, width))


def noise(num_rows, width):
    return np.random.default_rng(0).normal(size=(num_rows, width))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines("ring.txt", RING)
    write_lines("named.txt", [(NAMES[u], NAMES[v]) for u, v in RING])


def matched(vectors="x.npy", edges="ring.txt", **flags):
    table = {"vectors": Path(vectors)} if vectors else {}
    return InputFiles(lambda line: None, edges=Path(edges), **table, **flags).embedded()


@pytest.mark.parametrize(
    "x", [smooth(190, 8), noise(190, 8), smooth(190, 128), smooth(190, 256)], ids=np.shape
)
def test_a_transposed_array_is_refused_until_a_flag_insists(x):
    np.save("x.npy", x.T)
    with pytest.raises(InputError, match=r"x\.npy: has \d+ rows of 190 numbers.*Transpose it.*--first-id"):
        matched()
    assert len(matched(first_id=0).x) == x.shape[1]


@pytest.mark.parametrize(
    "x", [smooth(190, 256), smooth(60, 128), noise(190, 200), noise(30, 1536)], ids=np.shape
)
def test_a_wide_table_is_no_fault(x):
    np.save("x.npy", x)
    assert len(matched().names) == NUM_NODES


def test_a_few_wide_rows_that_have_ids_or_named_columns_are_nodes():
    write_vectors(Path("x.emb"), list("01234567"), noise(8, 190))
    pd.DataFrame(noise(8, 190)).add_prefix("x_").to_csv("x.csv", index=False)
    assert len(matched("x.emb").x) == len(matched("x.csv").x) == 8


def test_a_transposed_frame():
    pd.DataFrame(smooth(190, 8)).T.to_csv("numbered.csv")
    pd.DataFrame(smooth(190, 8), NAMES[:190]).add_prefix("x_").T.to_csv("named.csv")
    pd.DataFrame(smooth(190, 8).T).add_prefix("x_").to_csv("renamed.csv", index=False)
    for vectors, edges in {
        "numbered.csv": "ring.txt",
        "named.csv": "named.txt",
        "renamed.csv": "ring.txt",
    }.items():
        with pytest.raises(InputError, match="Transpose it"):
            matched(vectors, edges)


@pytest.mark.parametrize("rows", [list(zip(NAMES[:190])), list(enumerate(NAMES))], ids=["listed", "numbered"])
def test_a_transposed_array_with_its_names_in_a_second_file(rows):
    np.save("x.npy", smooth(190, 8).T)
    write_lines("names.txt", rows)
    with pytest.raises(InputError, match="Transpose"):
        matched(edges="named.txt", ids=Path("names.txt"))


def test_transposed_items_and_transposed_features():
    np.save("x.npy", smooth(190, 8))
    np.save("wide.npy", smooth(NUM_NODES, 8).T)
    with pytest.raises(InputError, match=r"Transpose it.*--target-first-id"):
        matched(None, target_vectors=Path("wide.npy"))
    with pytest.raises(InputError, match=r"wide\.npy: .*Transpose it"):
        matched(features=Path("wide.npy"))


def test_edges_use_the_numbers_of_a_file_of_names_that_counts_from_one():
    np.save("x.npy", noise(3, 2))
    write_lines("names.txt", enumerate("abcde", 1))
    write_lines("edges.txt", [(1, 2), (4, 3)])
    found = matched(edges="edges.txt", ids=Path("names.txt"))
    assert np.array(found.names)[found.edges.index.T].tolist() == [["a", "b"], ["d", "c"]]
