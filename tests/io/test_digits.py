"""Old rows come back bit for bit, whatever their dtype and the formats that they pass through."""

import json

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from depthlap_pyg import InputError
from depthlap_pyg.io.digits import for_text, is_float32
from depthlap_pyg.io.outputs import write_outputs
from depthlap_pyg.io.read import read_vectors
from depthlap_pyg.io.write import table_writers

DOUBLE = np.random.default_rng(0).normal(size=(30, 3)) * [1, 1e-20, 1e9]
SINGLE = DOUBLE.astype(np.float32)
IDS = [f"n{row}" for row in range(30)]

CELLS = {
    "float32, short": (SINGLE.astype(str), np.float32),
    "float32, long": (np.char.mod("%.18e", SINGLE), np.float32),
    "float32, nine digits": (np.char.mod("%.9g", SINGLE), np.float64),
    "float64": (DOUBLE.astype(str), np.float64),
    "short, then float64": (np.vstack([SINGLE[:-1].astype(str), [["1e-50", "1e300", "1"]]]), np.float64),
    "long, then short": (np.vstack([SINGLE[:-1].astype(float).astype(str), [["0.1"] * 3]]), np.float64),
    "large integers": (np.arange(2**24, 2**24 + 90).reshape(30, 3).astype(str), np.float64),
}
LINES = {
    "word2vec": ("30 3\n", "{} {} {} {}\n", ""),
    "csv": ("id,x_0,x_1,x_2\n", "{},{},{},{}\n", ""),
    "list in a cell": ("id,vector\n", '{},"[{}, {}, {}]"\n', ""),
    "json lines": ("", '{{"id": "{}", "vector": [{}, {}, {}]}}\n', ""),
    "json": ("{", '"{}": [{}, {}, {}],\n', "}"),
}


def rewritten(table, path, keep=False):
    ids = list(map(str, table.row_ids))
    write_outputs(table_writers(path, ids, table.x, first_id=0, form=table.form, ids_out=None, keep=keep))
    return path


def numbers_in(path):
    rows = [line.replace(",", " ").split()[1:] for line in path.read_text().splitlines()[1:]]
    return [list(map(float, row)) for row in rows]


@pytest.mark.parametrize("layout", LINES)
@pytest.mark.parametrize("kind", CELLS)
def test_text_comes_back_with_its_numbers(save, tmp_path, chunk_size, layout, kind):
    cells, dtype = CELLS[kind]
    start, line, end = LINES[layout]
    body = "".join(line.format(name, *row) for name, row in zip(IDS, cells, strict=True))
    table = read_vectors(save(start + body.removesuffix(",\n") + end))
    assert table.x.dtype == dtype
    for name in ("out.emb", "out.csv", "out.tsv"):
        assert numbers_in(rewritten(table, tmp_path / name)) == cells.astype(float).tolist()


@pytest.mark.parametrize("suffix", [".emb", ".csv", ".npy", ".npz", ".pt", ".safetensors", ".parquet"])
@pytest.mark.parametrize(
    "x", [DOUBLE, SINGLE, SINGLE[:, :2].astype(np.float16), np.array([[1, 2**24 + 1]])], ids=lambda x: x.dtype
)
def test_an_array_comes_back_from_every_format(tmp_path, x, suffix):
    np.save(tmp_path / "in.npy", x)
    path = rewritten(read_vectors(tmp_path / "in.npy"), tmp_path / f"out{suffix}")
    assert read_vectors(path).x.tolist() == x.tolist()


def test_a_sparse_table_keeps_its_digits(tmp_path):
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.csr_array(DOUBLE))
    scipy.io.mmwrite(tmp_path / "a.mtx", DOUBLE, precision=17)
    for name in ("a.npz", "a.mtx"):
        assert np.array_equal(read_vectors(tmp_path / name).x, DOUBLE)


def test_integers_that_no_float_holds_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", [[1, 2**53 + 1]])
    with pytest.raises(InputError, match="float64 would round"):
        read_vectors(tmp_path / "a.npy")


def test_word2vec_binary_takes_only_what_float32_holds(tmp_path):
    np.save(tmp_path / "double.npy", DOUBLE)
    with pytest.raises(InputError, match=r"holds float32.*Write \.emb"):
        rewritten(read_vectors(tmp_path / "double.npy"), tmp_path / "a.bin")
    np.save(tmp_path / "widened.npy", SINGLE.astype(float))
    table = read_vectors(tmp_path / "widened.npy")
    table.x = np.vstack([table.x, DOUBLE])  # New rows have no digits to keep.
    assert np.array_equal(read_vectors(rewritten(table, tmp_path / "a.bin")).x[:30], SINGLE)


def test_a_side_that_a_stream_has_widened_keeps_its_spelling():
    widened = np.array([[np.float32(0.1), 1 / 3]])
    assert json.dumps(for_text(widened, "short").tolist()) == json.dumps([[0.1, 1 / 3]])


def test_the_short_spelling_is_told_from_its_neighbours_at_every_size():
    single = np.random.default_rng(0).integers(2**32, size=3000, dtype=np.uint32).view(np.float32)
    short = single[np.isfinite(single)].astype(str).astype(float)
    assert is_float32(short, "short")
    nine_digits = np.char.mod("%.9g", short.astype(np.float32)).astype(float)
    others = [*nine_digits[nine_digits != short][:300], *np.nextafter(short[:300], np.inf)]
    assert not any(is_float32(np.array([number]), "short") for number in others)
