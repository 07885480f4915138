"""The figures of docs/knowledge_graphs.md and of this folder's README."""
