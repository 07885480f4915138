"""Tables and graphs whose nodes have names, as files and Python's containers hold them. It needs no torch."""
