"""File modes in tests."""

import os
from contextlib import contextmanager


@contextmanager
def umask(mask):
    earlier = os.umask(mask)
    try:
        yield
    finally:
        os.umask(earlier)
