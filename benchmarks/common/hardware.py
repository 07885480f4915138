"""Naming a device, and timing calls on it."""

import argparse
import statistics
from collections.abc import Callable

import torch

from .measure import seconds

_SECONDS_PER_FIGURE = 3


def add_device_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", type=torch.device, default="cpu", help="cpu or cuda")


def device_name(device: torch.device) -> str:
    if device.type == "cuda" and not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA device. Install a CUDA build of torch, or pass --device cpu.")
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def wall_seconds(call: Callable[[], object], device: torch.device) -> float:
    """The time of one call, until the device has finished it."""

    def finished() -> None:
        call()
        torch.get_device_module(device).synchronize(device)

    return float(seconds(finished)[0])


def milliseconds(call: Callable[[], object], device: torch.device, repeats: int) -> float:
    """The median time of up to so many calls, after one that compiles kernels and fills caches."""
    wall_seconds(call, device)
    times: list[float] = []
    while len(times) < repeats and sum(times) < _SECONDS_PER_FIGURE:
        times.append(wall_seconds(call, device))
    return 1000 * statistics.median(times)


def peak_gigabytes(call: Callable[[], object], device: torch.device) -> float | None:
    """How far the memory in use on a GPU rises during a call. None on a CPU."""
    if device.type != "cuda" or not torch.cuda.is_available():
        return None
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    call()
    return (torch.cuda.max_memory_allocated(device) - before) / 1e9
