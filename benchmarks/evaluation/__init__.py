"""The figures of docs/evaluate.md."""
