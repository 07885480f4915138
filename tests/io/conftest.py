import pytest

from depthlap_pyg.io import source, text_tables


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a file, and return its path."""

    def write(content, name="file.txt"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(params=[2**20, 61], ids=["one-chunk", "many-chunks"])
def chunk_size(request, monkeypatch):
    """Small chunks put a boundary inside lines, characters, line ends and quotes."""
    monkeypatch.setattr(source, "CHUNK_SIZE", request.param)
    monkeypatch.setattr(text_tables, "BLOCK_SIZE", request.param)
