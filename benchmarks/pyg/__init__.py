"""The figures of docs/pyg.md."""
