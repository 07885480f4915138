"""Nodes that have names."""

import lazy_loader

# Release 0.1.0 defined `embed` here. It needs torch, which the file readers must not wait for.
__getattr__, _, _ = lazy_loader.attach(__name__, submod_attrs={"embedding": ["embed"]})
