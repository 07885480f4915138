"""The figures of docs/pyg.md and docs/embedding.md."""
