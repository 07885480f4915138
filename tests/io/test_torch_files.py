"""Files of `torch.save` are read as torch reads them, and nothing in them is run."""

import os
import zipfile

import numpy as np
import pytest
import scipy.sparse
import torch

from depthlap_pyg import InputError
from depthlap_pyg.io.read import read_edges, read_vectors
from depthlap_pyg.io.torch_files import load_torch
from depthlap_pyg.named.containers import as_array
from tests.io.test_text_edges import triples

TABLE = torch.arange(-12.0, 12).view(4, 6) / 4


def with_attribute(tensor):
    tensor.note = "kept by torch.save"
    return tensor


TENSORS = {
    **{str(dtype): TABLE.to(dtype) for dtype in (torch.half, torch.bfloat16, torch.double, torch.int8)},
    "bool": TABLE > 0,
    "uint16": TABLE.abs().to(torch.uint16),
    "conjugate": torch.complex(TABLE, 2 * TABLE).conj(),
    "negated": torch.complex(TABLE, 2 * TABLE).conj().imag,
    "view": TABLE.T[1::2, 1:],
    "repeated": TABLE[1].expand(3, 6),
    "scalar": TABLE[2, 3].bfloat16(),
    "empty": TABLE[4:],
    "parameter": torch.nn.Parameter(TABLE),
    "parameter with an attribute": with_attribute(torch.nn.Parameter(TABLE)),
    "tensor with an attribute": with_attribute(TABLE.clone()),
}
ARRAYS = {
    "fortran": np.asfortranarray(TABLE.numpy()),
    "big-endian": TABLE.numpy().astype(">f8"),
    "text": np.array(["ash", "Zoë"]),
    "objects": np.array(["ash", 7], object),
    "no rows": np.empty((0, 2)),
    "number": np.int64(7),
    "list of scalars": [np.str_("ash"), np.str_("é")],
}


@pytest.fixture(autouse=True)
def torch_loads_nothing(monkeypatch):
    """Before torch 2.10, `weights_only=True` does not keep a file from running code."""
    monkeypatch.delattr(torch, "load")


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("is_zip", [True, False])
def test_every_kind_of_tensor_and_array_comes_back(tmp_path, protocol, is_zip):
    sparse = {"coo": TABLE.to_sparse(), "csr": TABLE.to_sparse_csr(), "csc": TABLE.half().to_sparse_csc()}
    others = {"device": torch.device("cpu"), "dtype": torch.half, "shape": TABLE.shape, "rate": 0.1}
    path = tmp_path / "all.pt"
    content = TENSORS | ARRAYS | sparse | others
    torch.save(content, path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    arrays = load_torch(path, "all.pt")
    assert arrays.keys() == content.keys() - others.keys()
    for name, tensor in TENSORS.items():
        expected = as_array(tensor.resolve_neg())
        assert arrays[name].dtype == expected.dtype and np.array_equal(arrays[name], expected), name
    for name, array in ARRAYS.items():
        assert arrays[name].tolist() == np.asarray(array).tolist(), name
    for name in sparse:
        assert scipy.sparse.issparse(arrays[name]) and np.array_equal(arrays[name].toarray(), TABLE), name


def test_edges_as_ogb_saves_a_split(tmp_path):
    split = {
        "edge": np.array([[0, 1], [1, 2], [2, 0]]),
        "weight": np.array([3, 1, 2]),
        "year": np.full(3, 2004),
    }
    torch.save(split, tmp_path / "train.pt")
    assert triples(read_edges(tmp_path / "train.pt")) == [("0", "1", 3), ("1", "2", 1), ("2", "0", 2)]


def test_a_call_in_the_file_is_refused_and_not_made(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"vectors": TABLE, "extra": MakesAFolder()}, tmp_path / "a.pt")
    with pytest.raises(InputError, match=r"mkdir.*could run code\. Save the plain tensor"):
        read_vectors(tmp_path / "a.pt")
    assert not (tmp_path / "made").exists()


def test_a_repacked_file_is_read_unless_a_tensor_reaches_past_its_data(tmp_path):
    torch.save(TABLE, tmp_path / "a.pt")

    def repacked(kept_bytes):
        with (
            zipfile.ZipFile(tmp_path / "a.pt") as old,
            zipfile.ZipFile(tmp_path / "b.pt", "w", zipfile.ZIP_DEFLATED) as new,
        ):
            for name in old.namelist():
                new.writestr(name, old.read(name)[: kept_bytes if name.endswith("data/0") else None])
        return tmp_path / "b.pt"

    assert np.array_equal(read_vectors(repacked(TABLE.nbytes)).x, TABLE)
    with pytest.raises(InputError, match="reaches past its data"):
        read_vectors(repacked(TABLE.nbytes - 4))
