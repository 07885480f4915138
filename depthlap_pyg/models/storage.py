"""A model as tensors and a description in JSON: in a safetensors file, or in a `state_dict`. No pickle."""

import hashlib
import json
import os
from dataclasses import asdict
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ..errors import NotFittedError, StorageError
from ..fitting.settings import Settings
from ..inference.encoder import Recipe
from ..inference.predictor import PARTS, Predictor
from ..utils.atomic import atomic_path

FORMAT = "depthlap_pyg.model"
FORMAT_VERSION = 4  # Earlier ones only lack keywords and tensors, so they need no migration.
DESCRIPTION = "description"  # Its key in a `state_dict`.
_NAMES = "names.json"  # A file's metadata is limited in size, so the names are a tensor.


def describe(predictor: Predictor) -> dict[str, Any]:
    tensors = sorted(predictor.state_dict())
    return {"recipe": asdict(predictor.recipe), "channels": predictor.conv.channels, "tensors": tensors}


def assembled(
    tensors: dict[str, Tensor], description: dict[str, Any], settings: Settings, present: Predictor | None
) -> Predictor | None:
    """The stored predictor. If the `present` one has its form, that stays, for optimisers that hold it."""
    if lacking := set(description.get("tensors", ())) - tensors.keys():
        raise StorageError(
            f"The stored model lacks its tensor {min(lacking)}. Load all of its keys, or none."
        )
    if "recipe" not in description:
        return None
    stored: dict[str, dict[str, Tensor]] = {}
    for key in description.get("tensors", tensors):
        part, name = key.split(".")
        stored.setdefault(part, {})[name] = tensors[key]
    layer, recipe = stored["conv"], Recipe(**description["recipe"])
    conv = settings.layer(description["channels"], layer["eta_start"], layer["zeta_start"])
    if present is not None and _form(present.state_dict()) == _form(tensors):
        present.recipe, present.conv.solver, present.conv.backend = recipe, conv.solver, conv.backend
        return present
    conv.load_state_dict(layer, assign=True)
    return Predictor(
        recipe, conv, **{name: kind(**stored[name]) for name, kind in PARTS.items() if name in stored}
    )


def check_fitted_alike(present: Predictor | None, tensors: dict[str, Tensor]) -> None:
    """Before 0.3.0 a `state_dict` had no description, so the model must have the right one already."""
    own = {} if present is None else present.state_dict()
    widths = [{key: value.shape[-1:] for key, value in parts.items()} for parts in (own, tensors)]
    if widths[0] != widths[1] or not all(
        torch.allclose(own[key], tensors[key].to(own[key]), 1e-3, 1e-4, equal_nan=True)
        for key in ("conv.eta_start", "nodes.signature")
    ):
        raise NotFittedError(
            "This state_dict of a DepthLap is from before release 0.3.0, and loads only into a model that "
            "was fitted alike. First fit one on the same table and graph, with the same seed and choices."
        )


def _form(tensors: dict[str, Tensor]) -> dict[str, Any]:
    return {key: (value.shape, value.dtype) for key, value in tensors.items()}


def packed(description: dict[str, Any]) -> Tensor:
    return _to_bytes(description | {"format_version": FORMAT_VERSION})


def unpacked(data: Tensor) -> dict[str, Any]:
    try:
        description = _from_bytes(data)
    except ValueError as error:
        raise StorageError(
            f"The state_dict's {DESCRIPTION} is damaged. It is text: leave it out of any cast or average."
        ) from error
    _check_version("The state_dict", description["format_version"])
    return description


def _to_bytes(value: Any) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)


def _from_bytes(data: Tensor) -> Any:
    return json.loads(data.to(torch.uint8).numpy(force=True).tobytes())


def write(path: str | os.PathLike[str], tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
    tensors = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    if description["names"] is not None:
        tensors[_NAMES] = _to_bytes(description["names"])
    text = json.dumps(description | {"names": None}, sort_keys=True)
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
    names = _from_bytes(tensors.pop(_NAMES)) if _NAMES in tensors else None
    return tensors, json.loads(text) | {"names": names}


def _check_format(path: str | os.PathLike[str], metadata: dict[str, str]) -> None:
    version = metadata.get("format_version", "")
    if metadata.get("format") != FORMAT or not version.isdecimal():
        raise StorageError(f"{path} is not a DepthLap model. Pass a file written by DepthLap.save.")
    _check_version(path, int(version))


def _check_version(path: str | os.PathLike[str], version: int) -> None:
    if version > FORMAT_VERSION:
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
