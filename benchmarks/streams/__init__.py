"""The figures of docs/streams.md and of this folder's README."""
