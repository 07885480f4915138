"""Model files: one safetensors file with a format version, the settings and a checksum. No pickle."""

import hashlib
import json
import os
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ..errors import StorageError
from ..utils.atomic import atomic_path

FORMAT = "depthlap_pyg.model"
FORMAT_VERSION = 3  # Earlier ones only lack keywords and tensors, so they need no migration.


def write(path: str | os.PathLike[str], tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
    tensors = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    text = json.dumps(description, sort_keys=True)
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "description": text,
        "sha256": digest(tensors, text),
    }
    try:
        with atomic_path(path) as scratch:
            scratch.touch()
            mode = scratch.stat().st_mode  # safetensors would make the file private whatever the umask says.
            safetensors.torch.save_file(tensors, scratch, metadata)
            scratch.chmod(mode)
    except (OSError, safetensors.SafetensorError) as error:
        raise StorageError(
            f"Could not save the model to {path}: {getattr(error, 'strerror', None) or error}. Check that "
            "the folder exists, is writable and has room. An earlier file there is unchanged."
        ) from error


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with torch.device("cpu"), safetensors.safe_open(os.fspath(path), "pt") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            # Copies, so that the model does not depend on the file afterwards.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"Could not read the model {path}: {error}. Check the path.") from error
    except safetensors.SafetensorError as error:
        raise StorageError(
            f"{path} is truncated or is not a safetensors file ({error}). Pass a file written by "
            "DepthLap.save, or copy it again."
        ) from error
    text = metadata.get("description", "")
    if metadata.get("sha256") != digest(tensors, text):
        raise StorageError(f"{path} is damaged: its checksum does not match. Copy it again, or refit.")
    return tensors, json.loads(text)


def _check_format(path: str | os.PathLike[str], metadata: dict[str, str]) -> None:
    version = metadata.get("format_version", "")
    if metadata.get("format") != FORMAT or not version.isdecimal():
        raise StorageError(f"{path} is not a DepthLap model. Pass a file written by DepthLap.save.")
    if int(version) > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this release reads. "
            "Upgrade depthlap_pyg."
        )


def digest(tensors: dict[str, Tensor], text: str) -> str:
    checksum = hashlib.sha256(text.encode())
    for name, value in sorted(tensors.items()):
        checksum.update(f"{name} {value.dtype} {list(value.shape)}".encode())
        checksum.update(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return checksum.hexdigest()
