"""The figures of docs/knowledge_graphs.md."""
