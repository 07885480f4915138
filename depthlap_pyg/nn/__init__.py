"""The layer of the paper, and the one place that solves with its precision matrix."""

import lazy_loader

# The stub beside this file lists the exports. Each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
