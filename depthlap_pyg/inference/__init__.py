"""What `fit` learns, and the path from old rows to new ones."""
