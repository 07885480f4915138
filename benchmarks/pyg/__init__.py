"""The figures of docs/pyg.md and of this folder's README."""
