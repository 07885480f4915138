"""The model on PyG's `Data`."""
