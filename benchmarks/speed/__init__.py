"""The figures of docs/speed.md and of this folder's README."""
