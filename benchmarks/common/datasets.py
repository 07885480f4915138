"""Public graphs, read from the files that their authors published.

Under the data folder, the files of `SOURCES` go in `original/`, and Planetoid's raw files in
`planetoid/NAME/raw/`. A graph that is in `graphs/` as arrays is read from there instead. Nothing is written
to that folder: processed files go to `cache_dir()`.
"""

import os
import pickle
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import numpy as np
import scipy.io
import scipy.sparse as sp
import torch
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.utils import remove_self_loops, to_undirected

from depthlap_pyg.errors import InputError

SNAPSHOTS = 5
PARTS = ("train", "valid", "test")
_RAW = "https://raw.githubusercontent.com"
SOURCES = {
    "blogcatalog.mat": f"{_RAW}/phanein/deepwalk/6e6dff245e4692e9bea47e9017c1034e51afbf29"
    "/example_graphs/blogcatalog.mat",
    "Homo_sapiens.mat": f"{_RAW}/thunlp/OpenNE/c0507ca7ceb8da8761c24dc11ec0c0bbd530870d"
    "/data/PPI/Homo_sapiens.mat",
    "dblp_cs_coauthor.pkl": f"{_RAW}/JianxinMa/jianxinma.github.io/2e10d1d51d9515e457a7fb760760eaed1439b41c"
    "/assets/DepthLGPv1.tar.xz (it is in the archive's DepthLGPv1/data/)",
    **{
        f"lastfm/{name}": f"{_RAW}/gusye1234/LightGCN-PyTorch/ef7aae37fc51973feabfc7e534720ea51f9eedf6"
        f"/data/lastfm/{name}"
        for name in ("data1.txt", "test1.txt")
    },
    **{
        f"filmtrust/ratings_{part}.txt": f"{_RAW}/guoguibing/librec/296082c072ce7d973ebfccde793e59062d8a3add"
        f"/data/filmtrust/rating/ratings_{part}.txt"
        for part in range(4)
    },
    **{
        f"codex-s/{name}": f"{_RAW}/tsafavi/codex/e805ea2f512d7f0f8e44f213bc4db51dac0de118"
        f"/data/triples/codex-s/{name}"
        for name in ("train.txt", "valid.txt", "test.txt")
    },
    **{
        f"fb-entity/{snapshot}/{part}.txt": f"{_RAW}/seukgcode/FastKGE"
        f"/777b3d88f2adf3a47cc773072e1fc53aba558f38/data/ENTITY/{snapshot}/{part}.txt"
        for snapshot in range(SNAPSHOTS)
        for part in PARTS
    },
}
PLANETOID_NAMES = {name.lower(): name for name in ("Cora", "CiteSeer", "PubMed")}

Folder = str | os.PathLike[str] | None


def cache_dir() -> Path:
    """A writable folder for processed files and cached results."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "depthlap"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def planetoid(name: str, data_dir: Folder) -> Data:
    """Cora, CiteSeer or PubMed as PyG gives it. PyG downloads the raw files if `data_dir` has none."""
    if name.lower() not in PLANETOID_NAMES:
        raise InputError(f"name must be Cora, CiteSeer or PubMed, but is {name!r}.")
    name, root = PLANETOID_NAMES[name.lower()], cache_dir() / "planetoid"
    if data_dir is not None and not (root / name / "processed" / "data.pt").exists():
        for source in Path(data_dir, "planetoid", name, "raw").glob("ind.*"):
            (root / name / "raw").mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, root / name / "raw" / source.name)  # Leaves a read-only mode behind.
    try:
        return Planetoid(str(root), name)[0]
    except (OSError, aiohttp.ClientError) as error:
        raise InputError(
            f"Cannot download {name}: {error}. Copy the eight files ind.{name.lower()}.* from "
            f"{Planetoid.url} into {root / name / 'raw'}, and run this again."
        ) from error


def citation_graph(name: str, data_dir: Folder) -> Data:
    """A Planetoid graph and its classes, from `graphs/NAME.npz` if that is there.

    The archive holds `edge_index`, `num_nodes` and `y`, and may hold `x`.
    """
    if not (arrays := _arrays(name.lower(), data_dir)):
        return planetoid(name, data_dir)
    num_nodes = int(arrays["num_nodes"])
    return Data(
        x=torch.from_numpy(arrays["x"]).float() if "x" in arrays else None,
        edge_index=_undirected(arrays["edge_index"], num_nodes),
        y=torch.from_numpy(arrays["y"]).long(),
        num_nodes=num_nodes,
    )


def ppi(data_dir: Folder) -> Data:
    """Human protein interactions (Grover and Leskovec, 2016); `y` is a boolean matrix of 50 labels."""
    return _read_mat(_published("Homo_sapiens.mat", data_dir))


def blogcatalog(data_dir: Folder) -> Data:
    """Friendships of bloggers (Tang and Liu, 2009); `y` is a boolean matrix of 39 labels."""
    return _read_mat(_published("blogcatalog.mat", data_dir))


def dblp(data_dir: Folder) -> Data:
    """Co-authors up to 2016 (Ma, Cui and Zhu, 2018); `y` is a boolean matrix of 10 labels.

    `old_edge_index` is the graph up to 2015, and `new_mask` marks the authors that it lacks.
    """
    with _published("dblp_cs_coauthor.pkl", data_dir).open("rb") as file:
        grown, old, labels = _GraphUnpickler(file).load()
    num_nodes = len(grown._adj)
    new_mask = torch.ones(num_nodes, dtype=torch.bool)
    new_mask[list(old._adj)] = False
    return Data(
        edge_index=_undirected(grown.pairs(), num_nodes),
        old_edge_index=_undirected(old.pairs(), num_nodes),
        new_mask=new_mask,
        y=torch.from_numpy(labels.astype(bool)),
        num_nodes=num_nodes,
    )


def lastfm(data_dir: Folder) -> torch.Tensor:
    """Who listened to which artist (Cantador et al., 2011): a row of users and one of items, each from 0."""
    if arrays := _arrays("lastfm_listens", data_dir):
        return torch.from_numpy(np.stack([arrays["user"], arrays["item"]])).long()
    user, item, _ = _columns("lastfm/", data_dir, int)
    return torch.stack([_numbered(user), _numbered(item)])


def filmtrust(data_dir: Folder) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Users, films and ratings from 0.5 to 4 (Guo, Zhang and Yorke-Smith, 2013), with each pair once."""
    if arrays := _arrays("filmtrust", data_dir):
        user, film, rating = arrays["user"], arrays["item"], arrays["rating"]
    else:
        listed = _columns("filmtrust/", data_dir, float)
        user, film, rating = listed[:, np.sort(np.unique(listed[:2], axis=1, return_index=True)[1])]
    return _numbered(user), _numbered(film), torch.from_numpy(rating).float()


def codex(data_dir: Folder) -> torch.Tensor:
    """All facts of CoDEx-S (Safavi and Koutra, 2020): rows of heads, tails and relations."""
    if arrays := _arrays("codex_s", data_dir):
        return torch.from_numpy(np.vstack([arrays["edge_index"], arrays["edge_type"]])).long()
    head, relation, tail = _columns("codex-s/", data_dir, str)
    return torch.vstack([_numbered(np.stack([head, tail])), _numbered(relation)])


class GrowingFacts(NamedTuple):
    """Facts in the order of their snapshots. Entities are numbered as they are first mentioned."""

    facts: torch.Tensor  # [3, E]: heads, tails and relations.
    snapshot: torch.Tensor  # [E]
    part: torch.Tensor  # [E]: a place in `PARTS`.


def fb_entity(data_dir: Folder) -> GrowingFacts:
    """FB15k-237 (Toutanova and Chen, 2015) as it gains entities in five snapshots (Cui et al., 2023)."""
    if arrays := _arrays("fb_entity", data_dir):
        facts = np.vstack([arrays["edge_index"], arrays["edge_type"]])
        columns = (facts, arrays["snapshot"], arrays["part"])
        return GrowingFacts(*(torch.from_numpy(column.astype(np.int64)) for column in columns))
    files = [_columns(name, data_dir, str) for name in SOURCES if name.startswith("fb-entity/")]
    file_of_fact = torch.repeat_interleave(torch.tensor([file.shape[1] for file in files]))
    head, relation, tail = np.hstack(files)
    ids: dict[str, int] = {}
    ends = [ids.setdefault(name, len(ids)) for name in np.stack([head, tail], 1).ravel()]
    facts = torch.vstack([torch.tensor(ends).view(-1, 2).T, _numbered(relation)])
    return GrowingFacts(facts, file_of_fact // len(PARTS), file_of_fact % len(PARTS))


def timed_graph(name: str, data_dir: Folder) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A graph's [2, E] edges, each edge's time and each node's class, from `graphs/NAME.npz`."""
    if not (arrays := _arrays(name, data_dir)):
        raise InputError(
            f"graphs/{name}.npz is not in the data folder. Save edge_index, edge_time and y there."
        )
    return arrays["edge_index"], arrays["edge_time"], arrays["y"]


def _arrays(name: str, data_dir: Folder) -> dict[str, np.ndarray]:
    if data_dir is None or not (path := Path(data_dir, "graphs", f"{name}.npz")).exists():
        return {}
    with np.load(path) as arrays:
        return dict(arrays)


def _columns(folder: str, data_dir: Folder, dtype: type) -> np.ndarray:
    paths = [_published(name, data_dir) for name in SOURCES if name.startswith(folder)]
    return np.vstack([np.loadtxt(path, dtype, ndmin=2) for path in paths]).T


def _numbered(names: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.unique(names, return_inverse=True)[1].reshape(names.shape))


def _published(name: str, data_dir: Folder) -> Path:
    if data_dir is None or not (path := Path(data_dir, "original", name)).is_file():
        where = "the folder that --data-dir or DEPTHLAP_DATA names" if data_dir is None else data_dir
        raise InputError(f"original/{name} is not in {where}. Download it from {SOURCES[name]}")
    return path


def _undirected(pairs: np.ndarray, num_nodes: int) -> torch.Tensor:
    edge_index, _ = remove_self_loops(torch.from_numpy(pairs.astype(np.int64)))
    return to_undirected(edge_index, num_nodes=num_nodes)


def _read_mat(path: Path) -> Data:
    matrices = scipy.io.loadmat(path)
    labels = sp.csr_array(matrices["group"]).toarray() > 0
    return Data(
        edge_index=_undirected(np.stack(matrices["network"].nonzero()), len(labels)),
        y=torch.from_numpy(labels),
        num_nodes=len(labels),
    )


class _PickledGraph:
    """Receives the attributes of a pickled NetworkX graph."""

    _adj: dict[int, dict[int, Any]]

    def pairs(self) -> np.ndarray:
        return np.array([(u, v) for u, neighbours in self._adj.items() for v in neighbours]).T


class _GraphUnpickler(pickle.Unpickler):
    """A pickle can name any function to call; this one builds graphs and arrays only."""

    def find_class(self, module: str, name: str) -> Any:
        reconstruct = np.empty(0).__reduce__()[0]  # Its module was renamed in NumPy 2.
        allowed = {
            "networkx.classes.graph.Graph": _PickledGraph,
            "builtins.dict": dict,
            "numpy.core.multiarray._reconstruct": reconstruct,
            "numpy._core.multiarray._reconstruct": reconstruct,
            "numpy.ndarray": np.ndarray,
            "numpy.dtype": np.dtype,
        }
        if f"{module}.{name}" not in allowed:
            raise InputError(
                f"The pickle asks for {module}.{name}, so it is not the published DBLP file. Download that "
                f"from {SOURCES['dblp_cs_coauthor.pkl']}"
            )
        return allowed[f"{module}.{name}"]
