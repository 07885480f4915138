import csv
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from gensim.models import KeyedVectors

from depthlap_pyg import InputError, StorageError
from depthlap_pyg.io.outputs import check_outputs, write_outputs
from depthlap_pyg.io.read import read_vectors
from depthlap_pyg.io.write import check_ids_fit, write_report, write_vectors

SUFFIXES = [
    ".emb",
    ".emb.gz",
    ".bin",
    ".bin.gz",
    ".csv",
    ".CSV.GZ",
    ".tsv",
    ".tsv.bz2",
    ".emb.xz",
    ".csv.zst",
    ".pt",
    ".npz",
    ".safetensors",
    ".parquet",
]
PIECES = [
    "007",
    "NA",
    "nan",
    "1",
    "0.5",
    "1e5",
    "9" * 20,
    "id",
    "x_0",
    "Total",
    "é",
    "名",
    "😀",
    "\xa0",
    *"#%\"',;|=-.{\\",
]


def random_table(rng, pieces):
    ids = list(
        dict.fromkeys(
            "".join(rng.choice(pieces, rng.integers(1, 4))).strip(" \t") or "a"
            for _ in range(rng.choice([1, 2, 5, 40]))
        )
    )
    shape = (len(ids), rng.choice([1, 2, 3, 17]))
    kind = rng.integers(3)
    if kind == 0:
        return ids, rng.integers(0, 4, shape).astype(np.float32)
    return ids, (rng.normal(size=shape) * (10.0 ** rng.integers(-44, 37, shape) if kind == 1 else 1)).astype(
        np.float32
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_writer_round_trips_through_its_reader(tmp_path, suffix):
    spaces = [] if suffix.startswith((".emb", ".bin")) else [" ", "\t", " # "]
    for seed in range(40):
        ids, x = random_table(np.random.default_rng(seed), PIECES + spaces)
        write_vectors(tmp_path / f"table{suffix}", ids, x)
        table = read_vectors(tmp_path / f"table{suffix}")
        assert table.ids == ids, seed
        assert table.x.tobytes() == x.tobytes(), seed


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".npy"])
def test_a_table_without_rows_can_be_written(tmp_path, suffix):
    write_vectors(tmp_path / f"a{suffix}", [], np.empty((0, 3), np.float32))
    with pytest.raises(
        InputError, match=r"holds no vectors|has no rows|no row of numbers"
    ):  # Nor is it damaged.
        read_vectors(tmp_path / f"a{suffix}")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_npy_round_trips_in_the_tables_own_precision(tmp_path, dtype):
    x = np.random.default_rng(0).normal(size=(3, 4)).astype(dtype)
    write_vectors(tmp_path / "a.npy", ["0", "1", "2"], x)
    assert read_vectors(tmp_path / "a.npy").x.tobytes() == x.tobytes()


@pytest.mark.parametrize("suffix", [".emb", ".emb.gz", ".bin"])
def test_gensim_opens_what_is_written(tmp_path, suffix):
    ids, x = PIECES, np.random.default_rng(0).normal(size=(len(PIECES), 5)).astype(np.float32)
    write_vectors(tmp_path / f"a{suffix}", ids, x)
    vectors = KeyedVectors.load_word2vec_format(str(tmp_path / f"a{suffix}"), binary=suffix == ".bin")
    assert vectors.index_to_key == ids
    assert np.array_equal(vectors.vectors, x)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".parquet", ".pt"])
def test_files_in_layout_1_stay_readable(suffix):
    table = read_vectors(Path(__file__).parent / "layout_1" / f"vectors{suffix}")
    assert (table.ids, table.x.tolist()) == (["007", "Zoë Lee"], [[0.5, -1], [2, 0.25]])


@pytest.mark.parametrize(
    ("name", "node", "remedy"),
    [
        ("a.emb", "Ann Lee", ".csv"),
        ("a.bin", "a\tb", ".csv"),
        ("a.csv", " a", ".parquet"),
        ("a.tsv", "a\nb", ".parquet"),
        ("a.npy", "ann", ".npz"),
    ],
)
def test_an_id_that_does_not_fit_names_a_format_that_holds_it(tmp_path, name, node, remedy):
    x = np.ones((1, 2), np.float32)
    with pytest.raises(InputError, match=f"Write {remedy}"):
        check_ids_fit(tmp_path / name, [node])
    check_ids_fit(tmp_path / f"a{remedy}", [node])
    write_vectors(tmp_path / f"a{remedy}", [node], x)
    assert read_vectors(tmp_path / f"a{remedy}").ids == [node]


def test_a_report_holds_no_formula(tmp_path):
    ids = ["=1+1", "+x", "-x", "@x", "-5", "a,b", "a;=1"]
    columns = {"variance": np.full(len(ids), 0.1, np.float32), "reached": np.ones(len(ids), bool)}
    write_report(tmp_path / "a.csv", ids, columns)
    header, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert header == ["id", "variance", "reached"]
    assert [row[0] for row in rows] == ["'=1+1", "'+x", "'-x", "'@x", "-5", "a,b", "a;=1"]
    assert rows[0][1:] == ["0.1", "true"]
    write_report(tmp_path / "a.parquet", ids, columns)
    assert pq.read_table(tmp_path / "a.parquet")["id"].to_pylist() == ids


def test_an_output_keeps_the_mode_of_what_it_replaces(save):
    path = save("earlier", "a.csv")
    path.chmod(0o600)
    write_outputs({path: lambda scratch: write_vectors(scratch, ["a"], np.ones((1, 2), np.float32))})
    assert path.stat().st_mode & 0o777 == 0o600 and read_vectors(path).ids == ["a"]


def test_no_output_is_an_input_under_any_name(save, tmp_path):
    original = save("data", "in.emb")
    (tmp_path / "soft.emb").symlink_to(original)
    (tmp_path / "hard.emb").hardlink_to(original)
    for name in ("in.emb", "soft.emb", "hard.emb", f"../{tmp_path.name}/in.emb"):
        with pytest.raises(InputError, match="is also an input"):
            check_outputs([tmp_path / name], [original])
    with pytest.raises(InputError, match="is also another output"):
        check_outputs([tmp_path / "a.csv", tmp_path / "a.csv"], [original])
    with pytest.raises(InputError, match="does not exist"):
        check_outputs([tmp_path / "absent" / "a.csv"], [original])


@pytest.mark.parametrize(
    ("fault", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space"), StorageError)]
)
def test_a_failed_write_changes_no_output(save, tmp_path, fault, raised):
    earlier = save("earlier", "a.emb")

    def fail(path):
        path.write_text("half")
        raise fault

    with pytest.raises(raised):
        write_outputs({earlier: lambda path: path.write_text("later"), tmp_path / "b.csv": fail})
    assert list(tmp_path.iterdir()) == [earlier]
    assert earlier.read_text() == "earlier"
