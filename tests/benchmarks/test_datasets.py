import pickle

import pytest

from benchmarks.common import datasets
from depthlap_pyg import InputError


@pytest.mark.parametrize(
    ("load", "nodes", "edges", "labels"),
    [(datasets.ppi, 3_890, 37_845, 50), (datasets.blogcatalog, 10_312, 333_983, 39)],
)
def test_mat_files_give_the_published_graphs(data_dir, load, nodes, edges, labels):
    data = load(data_dir)
    assert (data.num_edges, data.y.shape) == (2 * edges, (nodes, labels))


def test_dblp_is_split_by_year(data_dir):
    data = datasets.dblp(data_dir)
    assert (data.num_edges, data.y.shape) == (2 * 231_416, (64_221, 10))
    assert data.new_mask.sum() == 4_944
    assert data.old_edge_index.unique().tolist() == (~data.new_mask).nonzero().ravel().tolist()


def test_planetoid_is_processed_in_the_cache(data_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    data = datasets.planetoid("cora", data_dir)
    assert data.x.shape == (2_708, 1_433)
    assert (tmp_path / "depthlap/planetoid/Cora/processed/data.pt").exists()
    same = datasets.citation_graph("Cora", data_dir)
    assert same.edge_index.equal(data.sort().edge_index)
    assert same.y.equal(data.y)


def test_a_missing_file_is_named_with_its_source(tmp_path):
    with pytest.raises(InputError, match=r"original/blogcatalog.mat is not in .*phanein/deepwalk"):
        datasets.blogcatalog(tmp_path)


def test_a_pickle_of_anything_else_is_refused(tmp_path):
    (tmp_path / "original").mkdir()
    (tmp_path / "original/dblp_cs_coauthor.pkl").write_bytes(pickle.dumps(print))
    with pytest.raises(InputError, match=r"asks for builtins\.print"):
        datasets.dblp(tmp_path)
