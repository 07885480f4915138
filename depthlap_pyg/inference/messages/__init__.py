"""The kinds of message."""
