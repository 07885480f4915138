"""`DepthLap`, its file, and the embedders."""
