"""The readers and writers behind the command line. Their interface is not public; docs/files.md is.

`read.py` opens a file as a `Source` and picks its reader. Formats with columns become a `Table`, in which
`vector_columns.py` or `edge_columns.py` then finds what each column holds. `write.py` is the way out.
"""
