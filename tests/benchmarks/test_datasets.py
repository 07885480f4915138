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


def test_without_a_network_planetoid_says_which_files_to_put_where(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(datasets.Planetoid, "url", str(tmp_path / "nowhere"))
    with pytest.raises(InputError, match=r"files ind\.cora\.\* from .* into .*Cora.raw"):
        datasets.planetoid("Cora", None)


def test_published_text_files_are_numbered_from_zero(tmp_path):
    files = {"lastfm/data1.txt": "7\t2\t99\n3\t2\t1\n", "lastfm/test1.txt": "3\t10\t5\n"}
    files |= {f"codex-s/{name}.txt": "Q5\tP9\tQ2\n" for name in ("train", "valid")}
    for name, text in (files | {"codex-s/test.txt": "Q2\tP1\tQ7\n"}).items():
        (path := tmp_path / "original" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert datasets.lastfm(tmp_path).tolist() == [[1, 0, 0], [0, 0, 1]]
    assert datasets.codex(tmp_path).tolist() == [[1, 1, 0], [0, 0, 2], [1, 1, 0]]


def test_snapshots_number_their_entities_as_they_come(tmp_path):
    for snapshot in range(datasets.SNAPSHOTS):
        folder = tmp_path / "original" / "fb-entity" / str(snapshot)
        folder.mkdir(parents=True)
        for part in datasets.PARTS:
            (folder / f"{part}.txt").write_text(f"/m/{9 - snapshot}\t/film/{part}\t/m/hub\n")
    facts, snapshot, part = datasets.fb_entity(tmp_path)
    assert facts[:, ::3].tolist() == [[0, 2, 3, 4, 5], [1] * 5, [1] * 5]
    assert snapshot.tolist() == [i // 3 for i in range(15)] and part.tolist() == [0, 1, 2] * 5
