import tarfile

from benchmarks.common.download import fetch


def test_files_are_fetched_unpacked_and_kept(tmp_path):
    (tmp_path / "graph.mat").write_bytes(b"edges")
    with tarfile.open(tmp_path / "code.tar.xz", "w:xz") as archive:
        archive.add(tmp_path / "graph.mat", "DepthLGPv1/data/graph.pkl")
    for name, source in [("graph.mat", "graph.mat"), ("graph.pkl", "code.tar.xz"), ("graph.mat", "gone")]:
        fetch(name, (tmp_path / source).as_uri(), tmp_path / "data")
        assert (tmp_path / "data" / name).read_bytes() == b"edges"
