"""The figures of docs/streams.md."""
