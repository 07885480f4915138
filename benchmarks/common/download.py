"""Download the public files that the tests and benchmarks read, from where their authors published them."""

import argparse
import io
import tarfile
from pathlib import Path
from urllib.request import urlopen

from torch_geometric.datasets import Planetoid

from benchmarks.common.datasets import PLANETOID_NAMES, SOURCES
from depthlap_pyg.utils.atomic import atomic_path


def fetch(name: str, url: str, folder: Path) -> None:
    if (folder / name).exists():
        return
    with urlopen(url, timeout=120) as response:
        content = response.read()
    if url.endswith(".tar.xz"):
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            content = archive.extractfile(f"DepthLGPv1/data/{name}").read()
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(folder / name) as scratch:
        scratch.write_bytes(content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name, source in SOURCES.items():
        fetch(name, source.split()[0], folder / "original")
    for name in PLANETOID_NAMES.values():
        Planetoid(str(folder / "planetoid"), name)


if __name__ == "__main__":
    main()
