"""The figures of docs/files.md."""
