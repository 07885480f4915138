"""The figures of docs/recommenders.md."""
