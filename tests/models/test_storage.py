import pickle
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

from depthlap_pyg import DepthLap, StorageError
from depthlap_pyg.models import storage
from tests.support.model_cases import allow_unreached, communities, fitted, on_every_model, two_towers


@pytest.fixture
def saved(tmp_path):
    fitted("plain").save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@on_every_model
def test_round_trip(kind, tmp_path):
    case, model = communities(), fitted(kind, True)
    model.save(tmp_path / "model")
    expected = case.predict(model, features=case.features)
    for loaded in (DepthLap.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        result = case.predict(loaded, features=case.features)
        assert torch.equal(result.x, expected.x) and torch.equal(result.variance, expected.variance)
        assert (loaded.choices, loaded.scores, repr(loaded)) == (model.choices, model.scores, repr(model))
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_sides_and_names_are_kept(tmp_path):
    case = two_towers()
    model = case.fit(DepthLap())
    model.names = [f"né {i}" for i in range(640)]
    model.save(str(tmp_path / "model"))
    loaded = DepthLap.load(str(tmp_path / "model"))
    assert loaded.names == model.names and torch.equal(case.predict(loaded).x, case.predict(model).x)


@allow_unreached
@pytest.mark.parametrize(
    ("version", "name"),
    [
        (1, "plain"),
        (1, "sides"),
        (1, "latent"),
        (1, "published"),
        (2, "shifted"),
        (3, "fold_in"),
        (3, "relations"),
        (4, "ratings"),
        (5, "outside"),
        (5, "stand_back"),
    ],
)
def test_each_format_gives_what_it_gave_when_written(version, name):
    samples = Path(__file__).parent / f"format_{version}"
    stored = safetensors.torch.load_file(samples / f"{name}.case.safetensors")
    rows, variance = stored.pop("rows"), stored.pop("variance")
    result = DepthLap.load(samples / f"{name}.safetensors").predict(**stored)
    assert_close(result.x, rows, atol=1e-4, rtol=1e-4)
    assert_close(result.variance, variance, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("stored", "number"), [(True, 0.6), (False, 0.0)])
def test_a_stored_boolean_stretch_loads_as_a_number(stored, number, saved):
    tensors, description = storage.read(saved)
    description["settings"]["stretch"] = stored
    storage.write(saved, tensors, description)
    assert f"stretch={number}" in repr(DepthLap.load(saved))


def test_a_new_file_follows_the_umask(tmp_path):
    (tmp_path / "other").touch()
    fitted("plain").save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "other").stat().st_mode


@pytest.mark.parametrize("keep", [0, 5, 200, -1])
def test_truncated(saved, keep):
    saved.write_bytes(saved.read_bytes()[:keep])
    with pytest.raises(StorageError, match="truncated"):
        DepthLap.load(saved)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:], lambda b: b.replace(b"0.6", b"0.7")]
)
def test_damaged(saved, damage):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(StorageError, match="damaged"):
        DepthLap.load(saved)


def test_foreign_missing_and_newer(saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        fitted("plain").save(saved)
    with pytest.raises(StorageError, match=r"newer .* Upgrade"):
        DepthLap.load(saved)
    safetensors.torch.save_file({"weight": torch.ones(1)}, saved)
    with pytest.raises(StorageError, match="not a DepthLap model"):
        DepthLap.load(saved)
    torch.save({}, saved)
    with pytest.raises(StorageError, match="not a safetensors file"):
        DepthLap.load(saved)
    with pytest.raises(StorageError, match="Check the path"):
        DepthLap.load(saved.parent / "missing")


def test_a_failed_save_keeps_the_earlier_file(saved, monkeypatch):
    def fill_the_disk(tensors, path, metadata):
        Path(path).write_bytes(b"half")
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(safetensors.torch, "save_file", fill_the_disk)
    with pytest.raises(StorageError, match="No space left"):
        fitted("linear").save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
