import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from depthlap_pyg import NodeStream, StorageError
from tests.support.worlds import stream_of


def sample(version, tmp_path):
    source = Path(__file__).parent / f"format_{version}"
    folder = shutil.copytree(source / "stream", tmp_path / "stream")
    return folder, json.loads((source / "expected.json").read_text())


def version_of(folder):
    return json.loads((folder / "stream.json").read_text())["format_version"]


@pytest.mark.parametrize("version", [1, 2])
def test_a_sample_gives_what_it_gave(tmp_path, version):
    folder, expected = sample(version, tmp_path)
    for read_only in (True, False, True):
        with NodeStream.open(folder, read_only=read_only) as stream:
            assert stream.names == expected["names"]
            assert stream.export().x.tolist() == expected["vectors"]
            found = stream.query(expected["edges"], features=expected["features"])
        np.testing.assert_allclose(found.x, expected["x"], atol=1e-5)
        np.testing.assert_allclose(found.variance, expected["variance"], atol=1e-5)


def test_a_sample_of_format_2_keeps_its_receipts_and_what_is_stale(tmp_path):
    folder, expected = sample(2, tmp_path)
    with NodeStream.open(folder) as stream:
        assert stream.stale == expected["stale"]
        assert stream.info() == pytest.approx(expected["info"])
        for batch_id, (batch, x) in expected["receipts"].items():
            assert stream.add(**batch, batch_id=batch_id).x.tolist() == x
        assert stream.version == expected["info"]["version"]


@pytest.mark.parametrize("kind", ["facts", "sides"])
def test_samples_with_relations_and_with_two_sides(kind):
    source = Path(__file__).parent / "format_2"
    expected = json.loads((source / "kinds.json").read_text())[kind]
    stream = NodeStream.open(source / kind, read_only=True)
    assert (stream.names, stream.relation_names) == (expected["names"], expected["relation_names"])
    assert [None if part is None else part.tolist() for part in stream.edges(return_type=True)] == expected[
        "edges"
    ]
    found = stream.query(expected["query"]).x
    np.testing.assert_allclose(
        torch.view_as_real(found) if kind == "facts" else found, expected["x"], atol=1e-5
    )


def test_only_a_writer_brings_format_1_up_to_date(tmp_path):
    folder, expected = sample(1, tmp_path)
    reader = NodeStream.open(folder, read_only=True)
    assert version_of(folder) == 1
    assert reader.drift >= expected["drift"] - 1e-6  # It now counts stale rows too.
    with NodeStream.open(folder) as writer:
        assert version_of(folder) == 2
        assert not [*folder.glob("*.bin"), *folder.glob("*.sqlite*"), *folder.glob("*.safetensors")]
        writer.remove(expected["names"][:1])
    reader.catch_up()
    assert reader.names == [None, *expected["names"][1:]]


def test_a_newer_format_is_refused(tmp_path):
    stream_of().save(tmp_path)
    about = json.loads((tmp_path / "stream.json").read_text())
    (tmp_path / "stream.json").write_text(json.dumps(about | {"format_version": 3}))
    with pytest.raises(StorageError, match=r"format version 3.*Upgrade"):
        NodeStream.open(tmp_path)
