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
FORMAT_VERSION = 5  # Earlier ones only lack keywords and tensors, so they need no migration.
DESCRIPTION = "description"  # Its key in a `state_dict`.
_NAMES = "names.json"  # A file's metadata is limited in size, so the names are a tensor.


def describe(predictor: Predictor) -> dict[str, Any]:
    """Return all of `predictor` that is no tensor, and the names of its tensors, fit for JSON."""
    return {
        "recipe": asdict(predictor.recipe),
        "channels": predictor.conv.channels,
        "weight_range": predictor.calibration.weight_range,
        "tensors": sorted(predictor.state_dict()),
    }


def assembled(
    tensors: dict[str, Tensor], description: dict[str, Any], settings: Settings, present: Predictor | None
) -> Predictor | None:
    """Build the stored predictor, or return None if the stored model was not fitted.

    If the `present` predictor has tensors of the same shapes, it is kept, for optimisers that hold them. The
    caller must then copy the stored values into it.
    """
    lacking = set(description.get("tensors", ())) - tensors.keys()
    if lacking:
        raise StorageError(
            f"The stored model lacks its tensor {min(lacking)}. Load all of its keys, or none."
        )
    if "recipe" not in description:
        return None

    by_part: dict[str, dict[str, Tensor]] = {}
    for key in description.get("tensors", tensors):
        part, name = key.split(".")
        by_part.setdefault(part, {})[name] = tensors[key]
    recipe = Recipe(**description["recipe"])
    layer = by_part["conv"]
    conv = settings.layer(description["channels"], layer["eta_start"], layer["zeta_start"])

    if present is not None and _form(present.state_dict()) == _form(tensors):
        predictor = present
        predictor.recipe = recipe
        predictor.conv.solver = conv.solver
        predictor.conv.backend = conv.backend
    else:
        conv.load_state_dict(layer, assign=True)
        parts = {name: part_class(**by_part[name]) for name, part_class in PARTS.items() if name in by_part}
        predictor = Predictor(recipe, conv, **parts)
    weight_range = description.get("weight_range")
    predictor.calibration.weight_range = None if weight_range is None else tuple(weight_range)
    return predictor


def widened(tensors: dict[str, Tensor], settings: Settings) -> dict[str, Tensor]:
    """Return a stored model's tensors with half precision as float32. Refuse any that it has ruined."""
    result = dict(tensors)
    for key, value in tensors.items():
        if not value.is_floating_point() or value.itemsize >= 4:
            continue
        result[key] = value.float()
        has_overflowed = bool(result[key].isinf().any())
        has_vanished = key == "conv.eta_start" and settings.eta != 0 and not bool(result[key].all())
        if has_overflowed or has_vanished:
            raise StorageError(
                f"The stored model's {key} was cast to {value.dtype}, which cannot hold it. Load a copy that "
                "was not cast, or fit again."
            )
    return result


def check_fitted_alike(present: Predictor | None, tensors: dict[str, Tensor]) -> None:
    """Refuse the `tensors` of a `state_dict` from before 0.3.0, unless `present` was fitted as they were.

    Such a `state_dict` has no description, so the model that loads it must have the right one already.
    """
    own = {} if present is None else present.state_dict()

    def widths(parts: dict[str, Tensor]) -> dict[str, torch.Size]:
        return {key: value.shape[-1:] for key, value in parts.items()}

    def is_close(key: str) -> bool:
        return torch.allclose(own[key], tensors[key].to(own[key]), rtol=1e-3, atol=1e-4, equal_nan=True)

    if not (widths(own) == widths(tensors) and is_close("conv.eta_start") and is_close("nodes.signature")):
        raise NotFittedError(
            "This state_dict of a DepthLap is from before release 0.3.0, and loads only into a model that "
            "was fitted alike. First fit one on the same table and graph, with the same seed and choices."
        )


def _form(tensors: dict[str, Tensor]) -> dict[str, tuple[torch.Size, torch.dtype, torch.device]]:
    return {key: (value.shape, value.dtype, value.device) for key, value in tensors.items()}


def packed(description: dict[str, Any]) -> Tensor:
    """Return a model's description, with the format's version, as a tensor of bytes for a `state_dict`."""
    return _to_bytes(description | {"format_version": FORMAT_VERSION})


def unpacked(data: Tensor) -> dict[str, Any]:
    """Read the description that `packed` made. Refuse one that is damaged, or from a newer release."""
    try:
        description = _from_bytes(data)
    except ValueError as error:
        raise StorageError(
            f"The state_dict's {DESCRIPTION} is damaged. It is text: leave it out of any cast or average."
        ) from error
    check_version("The state_dict", description["format_version"])
    return description


def _to_bytes(value: Any) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)


def _from_bytes(data: Tensor) -> Any:
    return json.loads(data.to(torch.uint8).numpy(force=True).tobytes())


def write(path: str | os.PathLike[str], tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
    """Write a model's tensors and description as one safetensors file, which appears whole or not at all."""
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
            safetensors.torch.save_file(tensors, scratch, metadata)
    except (OSError, safetensors.SafetensorError) as error:
        raise StorageError(
            f"Could not save the model to {path}: {getattr(error, 'strerror', None) or error}. Check that "
            "the folder exists, is writable and has room. An earlier file there is unchanged."
        ) from error


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors, on the CPU, and the description of a file that `write` made."""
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
    check_version(path, int(version))


def check_version(path: str | os.PathLike[str], version: int) -> None:
    """Refuse a stored model, which the error calls `path`, if its format is newer than this release."""
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this release reads. "
            "Upgrade depthlap_pyg."
        )


def digest(tensors: dict[str, Tensor], text: str) -> str:
    """Return the SHA-256 of a description's `text`, and of each tensor's name, dtype, shape and bytes."""
    checksum = hashlib.sha256(text.encode())
    for name, value in sorted(tensors.items()):
        checksum.update(f"{name} {value.dtype} {list(value.shape)}".encode())
        checksum.update(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return checksum.hexdigest()
