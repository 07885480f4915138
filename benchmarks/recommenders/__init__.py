"""The figures of docs/recommenders.md and of this folder's README."""
