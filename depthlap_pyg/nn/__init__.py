"""The layer of the paper, and the one place that solves with its precision matrix."""
