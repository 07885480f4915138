"""Vectors for a graph's new nodes, in the space of its old embedding."""

import lazy_loader

from . import migrations  # noqa: F401  (It must be ready before any pickle is opened.)

__version__ = "0.4.0"

# The stub beside this file lists the exports. Each is imported on first use, so `--help` needs no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
